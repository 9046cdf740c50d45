//! Background work that changes a table's files and none of its rows.

pub mod checkpoint;
pub mod compaction;
pub mod indexing;
pub mod job;
