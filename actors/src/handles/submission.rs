//! The caller's side of a write: capture a snapshot, send what was prepared at it, and start
//! again if that is refused.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferryline_engine::telemetry::{PREPARES, QUEUE_WAITERS, Share};
use ferryline_engine::{Entry, Held, MAX_CLEANUPS, Prepared, Snapshot};
use ferryline_protocol::{
    Claim, Error, ErrorCode, Projection, Receipt, Refusal, RequestKey, Result,
};
use futures::FutureExt;
use tokio::sync::oneshot::error::RecvError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{Instant, timeout_at};

use super::Branch;
use super::branch::MAX_EVICTIONS;
use super::life::{OneLife, branch_replaced};
use crate::actor::{Capture, Confirm};
use crate::ticket::{Attempt, Place, Reply, Ticket};

/// What a write carries from one attempt, and one actor, to the next.
pub struct Submission<'a> {
    branch: &'a Branch,
    key: Option<RequestKey>,
    number: u64,
    /// Absent until there is room in the queue, and again after its actor is evicted.
    place: Option<Arc<Place>>,
    life: Cow<'a, OneLife>,
    /// Whether a probe has returned during this call. Every state captured since was the head at
    /// some moment of the call, so what holds there needs no further probe.
    has_probed: bool,
    /// The latest such state.
    current: Option<Snapshot>,
    captured: Option<Arc<Projection>>,
    fences: usize,
    refusals: u32,
    evictions: usize,
    deadline: Instant,
    captured_at: Instant,
    was_prepared: bool,
    is_restaging: bool,
}

impl<'a> Submission<'a> {
    pub fn new(branch: &'a Branch, key: Option<RequestKey>) -> Self {
        let (store, now) = (branch.store(), Instant::now());
        Self {
            branch,
            key,
            number: store.0.arrivals.fetch_add(1, Ordering::Relaxed),
            place: None,
            life: Cow::default(),
            has_probed: false,
            current: None,
            captured: None,
            fences: 0,
            refusals: 0,
            evictions: 0,
            deadline: now + store.settings().write_timeout,
            captured_at: now,
            was_prepared: false,
            is_restaging: false,
        }
    }

    /// For a call that began before this submission, or may start again after it.
    pub fn held_to(self, life: &'a OneLife) -> Self {
        let life = Cow::Borrowed(life);
        Self { life, ..self }
    }

    /// The snapshot to prepare the next attempt at.
    pub async fn capture(&mut self) -> Result<Snapshot> {
        if self.was_prepared && Instant::now() >= self.deadline {
            return Err(self.timed_out());
        }
        loop {
            if let Some(snapshot) = self.try_capture().await? {
                let snapshot = self.life.require(snapshot)?;
                metrics::counter!(PREPARES).increment(1);
                self.current = self.has_probed.then(|| snapshot.clone());
                (self.captured, self.captured_at) =
                    (Some(snapshot.projection().clone()), Instant::now());
                return Ok(snapshot);
            }
            self.outlast_actor()?;
        }
    }

    /// What was prepared, or `None` if that must be done again: it missed a file that a cleanup may
    /// have removed since its snapshot.
    pub async fn survive<T>(&mut self, prepared: Result<T>) -> Result<Option<T>> {
        let is_missing =
            |error: &Error| matches!(error.code(), ErrorCode::Corrupt | ErrorCode::Expired);
        if let Some(captured) = self
            .captured
            .take_if(|_| prepared.as_ref().is_err_and(is_missing))
        {
            let claim = Claim {
                minds_fences: true,
                ..Claim::new(captured)
            };
            if self.confirm(claim).boxed().await?.is_none() {
                return Ok(None);
            }
        }
        prepared.map(Some)
    }

    /// [`survive`](Self::survive), and then [`send`](Self::send).
    pub async fn try_send(&mut self, prepared: Result<Prepared>) -> Result<Option<Receipt>> {
        match self.survive(prepared).await? {
            Some(prepared) => self.send(prepared).await,
            None => Ok(None),
        }
    }

    /// The write's outcome, or `None` if it must be prepared again.
    pub async fn send(&mut self, prepared: Prepared) -> Result<Option<Receipt>> {
        match prepared {
            Prepared::Entry(entry) => self.queue(entry).await,
            Prepared::Repeat(claim, answer) => self.repeat(claim, answer).boxed().await,
            Prepared::Answer(claim, answer) => {
                let head = self.stands(claim).boxed().await?;
                let receipt = |head: Snapshot| Ok(answer?.receipt(head.projection().head()));
                head.map(receipt).transpose()
            }
        }
    }

    async fn repeat(&mut self, claim: Claim, answer: Result<Receipt>) -> Result<Option<Receipt>> {
        let Some(head) = self.confirm(claim).await? else {
            return Ok(None);
        };
        head.make_durable().await?;
        answer.map(Some)
    }

    /// The current state, if an answer that rests on `claim` is still the right one there.
    pub async fn stands(&mut self, claim: Claim) -> Result<Option<Snapshot>> {
        let Some(head) = self.confirm(claim).await? else {
            return Ok(None);
        };
        // A key is in no footprint. If it has been used meanwhile, the answer is the first one's.
        let record = head.recall(self.key.as_ref()).boxed().await?;
        Ok(Some(head).filter(|_| record.is_none()))
    }

    /// `None` if the actor is gone.
    async fn try_capture(&mut self) -> Result<Option<Snapshot>> {
        if self.place.is_none() {
            let link = self.branch.lease().await?;
            if link.inbox.entries.available_permits() == 0 {
                // It belongs to this life already while it waits for room.
                if let Some(head) = link.inbox.head() {
                    self.life.require(head)?;
                }
            }
            let permit = self.acquire(&link.inbox.entries, 1).await?;
            self.place = permit.map(|permit| Arc::new(Place::new(self.number, link, permit)));
        }
        let Some(link) = self.place.as_deref().map(Place::link) else {
            return Ok(None);
        };
        if let Some(snapshot) = link.inbox.head() {
            return Ok(Some(snapshot));
        }
        let (caller, reply) = oneshot::channel();
        link.actor.do_send(Capture(caller));
        reply.await.ok().transpose()
    }

    async fn queue(&mut self, entry: Arc<Entry>) -> Result<Option<Receipt>> {
        let attempt = self.attempt()?;
        let place = attempt.place.clone();
        let _memory = self.take_memory(&place, entry.bytes).await?;
        self.make_room(&place, entry.bytes).await?;
        // The last reference stays here, so that the actor does not free a whole batch by itself.
        let (ticket, reply) = Ticket::new(entry.clone(), attempt);
        place.link().submit(ticket);
        match self.hear(reply.await)? {
            Some(Reply::Answered(answer)) => answer.map(Some),
            _ => Ok(None),
        }
    }

    async fn confirm(&mut self, claim: Claim) -> Result<Option<Snapshot>> {
        if let Some(current) = self.current.take().filter(|_| !claim.minds_fences) {
            return Ok(Some(current));
        }
        let (place, (caller, reply)) = (self.attempt()?.place, oneshot::channel());
        place.link().actor.do_send(Confirm { claim, caller });
        let reply = reply.await;
        self.has_probed |= matches!(reply, Ok(Reply::Refused(_)));
        match self.hear(reply)? {
            Some(Reply::Confirmed(head)) => Ok(Some(head)),
            Some(Reply::Answered(Err(error))) => Err(error),
            _ => Ok(None),
        }
    }

    fn attempt(&mut self) -> Result<Attempt> {
        let mut preparation = self.captured_at.elapsed();
        if !std::mem::replace(&mut self.was_prepared, true) {
            // Converting and staging a large input is work, not waiting, and is done only once.
            self.deadline += std::mem::replace(&mut preparation, Duration::ZERO);
        }
        if std::mem::take(&mut self.is_restaging) {
            self.deadline += preparation;
        }
        let place = self.place.clone();
        Ok(Attempt {
            place: place.ok_or_else(|| Error::internal("a write was sent with no snapshot"))?,
            refusals: self.refusals,
            deadline: self.deadline,
            preparation,
        })
    }

    /// The actor's reply, unless it calls for another attempt.
    fn hear(&mut self, reply: Result<Reply, RecvError>) -> Result<Option<Reply>> {
        match reply {
            Ok(Reply::Refused(Refusal::Life)) => return Err(branch_replaced()),
            Ok(Reply::Refused(why)) => {
                self.refusals += 1;
                self.fences += usize::from(why == Refusal::Fence);
                // Staging again is work too, and takes as long as it did at first.
                self.is_restaging = why == Refusal::Fence && self.fences < MAX_CLEANUPS;
            }
            Ok(Reply::Expired) => return Err(self.timed_out()),
            Ok(reply) => return Ok(Some(reply)),
            Err(_) => self.outlast_actor()?,
        }
        Ok(None)
    }

    fn outlast_actor(&mut self) -> Result<()> {
        (self.place, self.evictions) = (None, self.evictions + 1);
        match self.evictions < MAX_EVICTIONS {
            true => Ok(()),
            false => Err(self.branch.keeps_stopping()),
        }
    }

    /// The rows exist already, so they count whether or not they fit. While the queues of all
    /// branches together overdraw the budget, first attempts wait.
    async fn take_memory(&self, place: &Place, bytes: usize) -> Result<Held> {
        let pool = &self.branch.store().0.engine.memory().work;
        if place.room().is_none() && pool.solvent().now_or_never().is_none() {
            let _waiting = Share::of(metrics::gauge!(QUEUE_WAITERS), 1);
            let waited = Box::pin(timeout_at(self.deadline, pool.solvent())).await;
            waited.map_err(|_| overloaded())?;
        }
        let memory = pool.hold();
        memory.overdraw(bytes);
        Ok(memory)
    }

    /// Only a first attempt waits for room. A later one that has grown takes what is free.
    async fn make_room(&self, place: &Place, bytes: usize) -> Result<()> {
        // An entry larger than the whole queue gets it to itself.
        let bytes = bytes.min(self.branch.store().settings().max_queue_bytes);
        let queue = &place.link().inbox.bytes;
        let more = match place.room() {
            None => self.acquire(queue, bytes).await?,
            Some(held) => (queue
                .clone()
                .try_acquire_many_owned(bytes.saturating_sub(held) as u32))
            .ok(),
        };
        more.into_iter().for_each(|more| place.add_room(more));
        Ok(())
    }

    /// `None` if the actor is gone.
    async fn acquire(
        &self,
        semaphore: &Arc<Semaphore>,
        permits: usize,
    ) -> Result<Option<OwnedSemaphorePermit>> {
        // It overtakes nobody: permits that are given back go to those who wait.
        if let Ok(free) = semaphore.clone().try_acquire_many_owned(permits as u32) {
            return Ok(Some(free));
        }
        let _waiting = Share::of(metrics::gauge!(QUEUE_WAITERS), 1);
        let acquiring = semaphore.clone().acquire_many_owned(permits as u32);
        let acquired = Box::pin(timeout_at(self.deadline, acquiring)).await;
        Ok(acquired.map_err(|_| overloaded())?.ok())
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
