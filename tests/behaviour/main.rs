//! Ferryline's behaviour, through its public API and its command. One binary, since each links Lance.

mod support;

mod admission;
mod authors;
mod backpressure;
mod branches;
mod cli;
mod cli_refs;
mod compaction;
mod crashes;
mod damage;
mod group_commit;
mod idempotency;
mod in_doubt;
mod lives;
mod loads;
mod opening;
mod overwrites;
mod preconditions;
mod projection;
mod reads;
mod requests;
mod schema_changes;
mod schema_races;
mod serial_model;
mod starvation;
mod stock_lance;
mod supervision;
mod telemetry;
mod transactions;
mod turns;
mod updates;
mod values;
mod writes;
