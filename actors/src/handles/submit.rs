//! The caller's side of a write: prepare, queue, and prepare again if refused.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ferryline_engine::{LoadPlan, Plan, Prepared, Snapshot};
use ferryline_protocol::{Error, ErrorCode, Receipt, Refusal, Result};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{Instant, timeout_at};

use super::Branch;
use super::branch::MAX_EVICTIONS;
use crate::actor::{Capture, Confirm};
use crate::inbox::Link;
use crate::ticket::{Attempt, Place, Reply, Ticket};

/// Something that can be prepared at one snapshot after another.
pub trait Prepare {
    fn prepare<'a>(&'a mut self, at: &'a Snapshot) -> BoxFuture<'a, Result<Prepared>>;
}

impl Prepare for Plan {
    fn prepare<'a>(&'a mut self, at: &'a Snapshot) -> BoxFuture<'a, Result<Prepared>> {
        Plan::prepare(self, at).boxed()
    }
}

impl Prepare for LoadPlan {
    fn prepare<'a>(&'a mut self, at: &'a Snapshot) -> BoxFuture<'a, Result<Prepared>> {
        LoadPlan::prepare(self, at).boxed()
    }
}

/// Why a try at one actor ended without a receipt.
enum Stop {
    Failed(Error),
    /// The actor is gone and had not admitted the write.
    Evicted,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// What a write carries from one attempt, and one actor, to the next.
struct Progress {
    number: u64,
    refusals: u32,
    deadline: Instant,
    was_prepared: bool,
}

pub async fn submit(branch: &Branch, plan: &mut impl Prepare) -> Result<Receipt> {
    let store = branch.store();
    let mut progress = Progress {
        number: store.0.arrivals.fetch_add(1, Ordering::Relaxed),
        refusals: 0,
        deadline: Instant::now() + store.settings().write_timeout,
        was_prepared: false,
    };
    let max_bytes = store.settings().max_queue_bytes;
    for _ in 0..MAX_EVICTIONS {
        match progress.at(branch.link().await?, plan, max_bytes).await {
            Ok(receipt) => return Ok(receipt),
            Err(Stop::Failed(error)) => return Err(error),
            Err(Stop::Evicted) => {}
        }
    }
    Err(branch.keeps_stopping())
}

impl Progress {
    async fn at(
        &mut self,
        link: Arc<Link>,
        plan: &mut impl Prepare,
        max_bytes: usize,
    ) -> Result<Receipt, Stop> {
        let permit = self.acquire(&link.inbox.entries, 1).await?;
        let place = Arc::new(Place::new(self.number, link, permit));
        loop {
            let prepared = self.prepare(place.link(), plan).await?;
            match self.send(&place, prepared, max_bytes).await? {
                Reply::Answered(answer) => return Ok(answer?),
                Reply::Refused(Refusal::Life) => return Err(branch_replaced().into()),
                Reply::Refused(_) => self.refusals += 1,
                Reply::Expired => return Err(self.timed_out().into()),
            }
            if Instant::now() >= self.deadline {
                return Err(self.timed_out().into());
            }
        }
    }

    async fn prepare(&mut self, link: &Link, plan: &mut impl Prepare) -> Result<Prepared, Stop> {
        let snapshot = match link.inbox.head() {
            Some(snapshot) => snapshot,
            None => {
                let (caller, reply) = oneshot::channel();
                link.actor.do_send(Capture(caller));
                reply.await.map_err(|_| Stop::Evicted)??
            }
        };
        let started = Instant::now();
        let prepared = plan.prepare(&snapshot).await?;
        // Converting and staging a large input is work, not waiting.
        if !std::mem::replace(&mut self.was_prepared, true) {
            self.deadline += started.elapsed();
        }
        Ok(prepared)
    }

    async fn send(
        &self,
        place: &Arc<Place>,
        prepared: Prepared,
        max_bytes: usize,
    ) -> Result<Reply, Stop> {
        let attempt = Attempt {
            place: place.clone(),
            refusals: self.refusals,
            deadline: self.deadline,
        };
        let link = place.link();
        let reply = match prepared {
            Prepared::Entry(entry) => {
                // An entry larger than the whole queue gets it to itself.
                let bytes = self.acquire(&link.inbox.bytes, entry.bytes.min(max_bytes));
                let (ticket, reply) = Ticket::new(entry, attempt, bytes.await?);
                link.submit(ticket);
                reply
            }
            Prepared::Answer(claim, answer) => {
                let (caller, reply) = oneshot::channel();
                link.actor.do_send(Confirm {
                    claim,
                    answer,
                    attempt,
                    caller,
                });
                reply
            }
        };
        reply.await.map_err(|_| Stop::Evicted)
    }

    async fn acquire(
        &self,
        semaphore: &Arc<Semaphore>,
        permits: usize,
    ) -> Result<OwnedSemaphorePermit, Stop> {
        let acquiring = semaphore.clone().acquire_many_owned(permits as u32);
        let acquired = timeout_at(self.deadline, acquiring).await;
        let acquired = acquired.map_err(|_| overloaded())?;
        acquired.map_err(|_| Stop::Evicted)
    }

    fn timed_out(&self) -> Error {
        match self.refusals {
            0 => overloaded(),
            refusals => Error::new(
                ErrorCode::Conflict,
                format!("other writes changed what this one read, {refusals} times over"),
            ),
        }
    }
}

fn overloaded() -> Error {
    let message = "the write was still waiting for its turn at its deadline";
    Error::new(ErrorCode::Overloaded, message)
        .with_hint("nothing was committed; send it again later, or raise write_timeout")
}

fn branch_replaced() -> Error {
    let message = "the branch was deleted and created again during the write";
    Error::new(ErrorCode::BranchReplaced, message)
}
