//! What survives crashes, damage and lost answers.

mod crashes;
mod damage;
mod fsync;
mod in_doubt;
