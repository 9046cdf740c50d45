//! Branches and tags, their actors, and several processes on one.

mod lives;
mod many;
mod names;
mod projection;
mod supervision;
mod turns;
