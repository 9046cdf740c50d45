//! Ferryline's simulator: workloads, a slow and faulty object store, and a checker.
//!
//! It drives the real actors, engine and Lance through the handles that any caller holds.

mod call;
mod check;
mod chores;
mod cluster;
mod coverage;
mod faults;
mod front;
mod history;
mod link;
mod network;
mod options;
mod report;
mod rows;
mod run;
mod settings;
pub mod store;
mod workload;
mod world;
mod writer;

pub use front::Front;
pub use options::Simulation;
pub use report::{Interval, Progress, Report};
pub use workload::Workload;
