//! The threads that a store owns, so that it works whatever the caller's runtime is doing.

use std::num::NonZero;

use actix::{ArbiterHandle, System};
use ferryline_protocol::{Error, Result};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

/// A local store's requests block, each on a thread. Further ones wait for one of these.
const MAX_FILE_THREADS: usize = 128;

/// An actix system for the actors, and a tokio runtime for storage I/O and encoding.
#[derive(Clone)]
pub struct Threads {
    system: System,
    pub io: Handle,
    /// Whether both are a simulation's, which has one thread for all its stores.
    pub are_borrowed: bool,
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

impl Threads {
    /// The threads run until the system is stopped.
    pub async fn start() -> Result<Self> {
        let (sender, started) = oneshot::channel();
        let thread = std::thread::Builder::new().name("ferryline-supervisor".to_owned());
        thread.spawn(move || run(sender)).map_err(no_threads)?;
        started.await.map_err(Error::internal)?
    }

    pub fn borrow() -> Result<Self> {
        let system = System::try_current().ok_or_else(|| Error::internal("not in a simulation"))?;
        Ok(Self {
            system,
            io: Handle::current(),
            are_borrowed: true,
        })
    }

    pub fn stop(&self) {
        if !self.are_borrowed {
            self.system.stop();
        }
    }

    /// Where the supervisor runs.
    pub fn main_arbiter(&self) -> &ArbiterHandle {
        self.system.arbiter()
    }
}

fn run(started: oneshot::Sender<Result<Threads>>) {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(cores()).thread_name("ferryline-io");
    builder.max_blocking_threads(MAX_FILE_THREADS);
    let io = match builder.enable_all().build() {
        Ok(io) => io,
        Err(fault) => return drop(started.send(Err(no_threads(fault)))),
    };
    let runner = System::new();
    let threads = Threads {
        system: System::current(),
        io: io.handle().clone(),
        are_borrowed: false,
    };
    if started.send(Ok(threads)).is_ok()
        && let Err(fault) = runner.run()
    {
        tracing::error!(%fault, "the actor system failed");
    }
    io.shutdown_background();
}

pub fn no_threads(fault: std::io::Error) -> Error {
    Error::unavailable(format!("cannot start threads: {fault}"))
}

/// Stops the threads unless it is disarmed, for an opening that fails or is cancelled.
pub struct StopOnDrop(Option<Threads>);

impl StopOnDrop {
    pub fn new(threads: &Threads) -> Self {
        Self(Some(threads.clone()))
    }

    pub fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(Threads::stop);
    }
}
