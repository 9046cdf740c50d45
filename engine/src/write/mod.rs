//! The stages of a change, from its preparation to its commit.

pub mod change;
pub mod commit;
pub mod idempotency;
pub mod prepare;
