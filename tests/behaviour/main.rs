//! Ferryline's behaviour, through its public API and its command. One binary, since each links Lance.

mod support;

mod admission;
mod authors;
mod backpressure;
mod cli;
mod compaction;
mod crashes;
mod damage;
mod group_commit;
mod idempotency;
mod in_doubt;
mod loads;
mod opening;
mod overwrites;
mod preconditions;
mod reads;
mod requests;
mod serial_model;
mod starvation;
mod stock_lance;
mod telemetry;
mod transactions;
mod updates;
mod values;
mod writes;
