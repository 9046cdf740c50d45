//! Lance's files, and one version of one table.

pub mod format;
pub mod key_index;
pub mod layout;
pub mod segment_build;
pub mod table;
pub mod words;
