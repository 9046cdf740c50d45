//! Ferryline's load simulator, and the object store layers that make storage slow or faulty.
//!
//! It drives the real actors, engine and Lance through the handles that any caller holds.

mod check;
mod report;
mod run;
pub mod store;
mod workload;

pub use report::{Progress, Report};
pub use run::Simulation;
