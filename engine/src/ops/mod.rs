//! Whole operations, built on everything below.

pub mod load;
pub mod maintenance;
pub mod merge;
pub mod migration;
pub mod open;
pub mod refs;
pub mod restore;
pub mod settle;
pub mod transaction;
pub mod write;
