//! Reading at a commit: by key, by SQL, by search, and by comparison with another.

pub mod history;
pub mod read;
pub mod search;
pub mod sql;
