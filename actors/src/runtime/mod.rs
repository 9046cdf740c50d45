//! What runs the scheduler: a supervisor, one actor for each branch in use, and their threads.

mod activity;
mod actor;
mod client;
mod compactions;
mod forwarded;
mod inbox;
mod link;
mod queued;
#[cfg(feature = "simulation")]
mod simulation;
mod supervisor;
mod tasks;
mod threads;

use std::time::Instant;

pub use activity::{Activities, BranchStatus, LastError, Waiting};
pub use client::{BranchClient, MAX_EVICTIONS, Runtime};
pub use forwarded::{ForwardedWrite, Place};
pub use link::{Lease, Link};
pub use queued::{Origin, Permit, QueuedWrite};
#[cfg(feature = "simulation")]
pub use simulation::simulate;
pub use supervisor::{Created, Drain, Notify, Ping, Shutdown, Supervisor, closed};
pub use threads::{StopOnDrop, Threads};

pub type Reply = crate::scheduler::Reply<ferryline_engine::Snapshot>;

/// The time by tokio's clock, which a simulation controls.
pub fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}
