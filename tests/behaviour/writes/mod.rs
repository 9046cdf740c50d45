//! Writes and transactions: what they do, and how they share commits.

mod admission;
mod authors;
mod backpressure;
mod group_commit;
mod hot_rows;
mod idempotency;
mod keyless;
mod operations;
mod overwrites;
mod preconditions;
mod predicates;
mod requests;
mod serial_model;
mod starvation;
mod transactions;
mod updates;
mod upserts;
pub mod values;
