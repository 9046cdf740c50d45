//! Changing a schema.

pub mod changes;
mod races;
