//! Whole operations, built on the layers below: opening a store, writes, transactions, loads,
//! merges, restores, schema changes, branches and tags, and maintenance.

pub mod consumers;
pub mod load;
pub mod maintenance;
pub mod merge;
pub mod migration;
pub mod open;
pub mod refs;
pub mod restore;
pub mod settle;
pub mod transaction;
pub mod warm_up;
pub mod write;
