//! Ferryline's behaviour, through its public API and its command. One binary, since each links Lance.

mod support;

mod cli;
mod compaction;
mod crashes;
mod damage;
mod group_commit;
mod loads;
mod opening;
mod reads;
mod requests;
mod stock_lance;
mod telemetry;
mod values;
mod writes;
