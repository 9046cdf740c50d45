//! Backpressure: waiting for room in a branch's queue, and in the memory budget.

use std::sync::Arc;
use std::time::Instant;

use ferryline_engine::telemetry::{QUEUE_WAITERS, Share};
use ferryline_engine::{Engine, Error, Held, Result};
use ferryline_protocol::ErrorCode;
use futures::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout_at;

use crate::runtime::Permit;

/// Makes room for a prepared write. Its rows exist already, so they count whether or not they fit.
/// Only a first try waits: a later one that has grown takes what is free.
pub async fn take(
    engine: &Engine,
    permit: &Permit,
    bytes: usize,
    deadline: Instant,
) -> Result<Held> {
    let (pool, queue) = (&engine.memory.work, &permit.link().inbox.bytes);
    if permit.room().is_none() && pool.within_limit().now_or_never().is_none() {
        wait(pool.within_limit(), deadline).await?;
    }
    let memory = pool.hold();
    memory.overdraw(bytes);
    // A write that is larger than the whole queue gets it to itself.
    let bytes = bytes.min(engine.settings.max_queue_bytes);
    let more = match permit.room() {
        None => acquire(queue, bytes, deadline).await?,
        Some(held) => (queue
            .clone()
            .try_acquire_many_owned(bytes.saturating_sub(held) as u32))
        .ok(),
    };
    more.into_iter().for_each(|more| permit.add_room(more));
    Ok(memory)
}

/// `None` if the actor is gone.
pub async fn acquire(
    semaphore: &Arc<Semaphore>,
    permits: usize,
    deadline: Instant,
) -> Result<Option<OwnedSemaphorePermit>> {
    // It overtakes nobody: permits that are given back go to those who wait.
    match semaphore.clone().try_acquire_many_owned(permits as u32) {
        Ok(free) => Ok(Some(free)),
        Err(_) => Ok(wait(
            semaphore.clone().acquire_many_owned(permits as u32),
            deadline,
        )
        .await?
        .ok()),
    }
}

async fn wait<T>(room: impl Future<Output = T>, deadline: Instant) -> Result<T> {
    let _waiting = Share::of(metrics::gauge!(QUEUE_WAITERS), 1);
    let waited = Box::pin(timeout_at(deadline.into(), room)).await;
    waited.map_err(|_| overloaded())
}

pub fn overloaded() -> Error {
    let message = "the write was still waiting for its turn at its deadline";
    Error::new(ErrorCode::Overloaded, message)
        .with_hint("nothing was committed; send it again later, or raise write_timeout")
}
