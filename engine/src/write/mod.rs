//! The stages of a change: `prepare` turns it into an entry, and `commit` publishes a batch of
//! entries.

pub mod change;
pub mod commit;
pub mod idempotency;
pub mod prepare;
