//! Objects in the store, and the registry that names its branches and tags.

pub mod folders;
pub mod peers;
pub mod registry;
pub mod storage;
pub mod turns;
