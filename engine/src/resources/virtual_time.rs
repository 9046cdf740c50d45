//! What a simulation needs of work on other threads: that its virtual clock stands still meanwhile,
//! and that no task's turn depends on how long the work takes. Elsewhere none of this does anything.

use std::cell::Cell;
use std::time::Duration;

use tokio::task::JoinHandle;

use crate::error::{Error, Result};

/// The resolution of the timers.
const TICK: Duration = Duration::from_millis(1);

thread_local! {
    static IS_VIRTUAL: Cell<bool> = const { Cell::new(false) };
}

/// Says that this thread runs a simulation on a virtual clock.
pub fn use_virtual_time_on_this_thread() {
    IS_VIRTUAL.set(true);
}

pub fn is_virtual() -> bool {
    IS_VIRTUAL.get()
}

/// Runs a step of Lance's encoder, which awaits nothing but its pool.
pub async fn encoding<T>(step: impl Future<Output = T>) -> T {
    match is_virtual() {
        true => futures::executor::block_on(tokio::task::unconstrained(step)),
        false => step.await,
    }
}

/// Lets every blocking task end. Tokio advances a virtual clock only once they have.
pub async fn after_blocking_tasks() {
    if is_virtual() {
        tokio::time::sleep(TICK).await;
    }
}

/// The result of a blocking task.
pub async fn joined<T>(task: JoinHandle<T>) -> Result<T> {
    after_blocking_tasks().await;
    task.await.map_err(Error::internal)
}
