//! The threads that a store owns, so that it works whatever the caller's runtime is doing.

use std::num::NonZero;

use actix::{ArbiterHandle, System};
use ferryline_engine::{MAX_QUERY_THREADS, Runtimes};
use ferryline_protocol::{Error, Result};
use thread_priority::{ThreadPriority, set_current_thread_priority};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;

/// A local store's requests block, each on a thread. Further ones wait for one of these.
const MAX_FILE_THREADS: usize = 128;
const MAX_QUERY_FILE_THREADS: usize = 16;
/// DataFusion recurses over expressions as it evaluates them.
const READ_STACK_BYTES: usize = 8 << 20;
/// Of 0 to 99. On Linux it is a niceness of 10, at which reads get a tenth of a core that a write
/// wants too.
const READ_PRIORITY: u8 = 22;

/// An actix system for the actors, a tokio runtime for storage I/O and commits, and one for reads.
#[derive(Clone)]
pub struct Threads {
    system: System,
    pub runtimes: Runtimes,
    /// Whether all are a simulation's, which has one thread for all its stores.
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
            runtimes: Runtimes::new(Handle::current(), Handle::current()),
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
    let (io, reads) = match runtimes() {
        Ok(both) => both,
        Err(fault) => return drop(started.send(Err(no_threads(fault)))),
    };
    let runner = System::new();
    let threads = Threads {
        system: System::current(),
        runtimes: Runtimes::new(io.handle().clone(), reads.handle().clone()),
        are_borrowed: false,
    };
    if started.send(Ok(threads)).is_ok()
        && let Err(fault) = runner.run()
    {
        tracing::error!(%fault, "the actor system failed");
    }
    reads.shutdown_background();
    io.shutdown_background();
}

fn runtimes() -> std::io::Result<(Runtime, Runtime)> {
    let (mut io, mut reads) = (Builder::new_multi_thread(), Builder::new_multi_thread());
    io.thread_name("ferryline-io")
        .max_blocking_threads(MAX_FILE_THREADS);
    reads
        .thread_name("ferryline-read")
        .max_blocking_threads(MAX_QUERY_FILE_THREADS + MAX_QUERY_THREADS);
    reads
        .thread_stack_size(READ_STACK_BYTES)
        .on_thread_start(yield_to_writes);
    let build = |mut builder: Builder| builder.worker_threads(cores()).enable_all().build();
    Ok((build(io)?, build(reads)?))
}

fn yield_to_writes() {
    let priority = READ_PRIORITY.try_into().map(ThreadPriority::Crossplatform);
    if let Ok(Err(fault)) = priority.map(set_current_thread_priority) {
        tracing::debug!(%fault, "reads run at the priority of writes");
    }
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
