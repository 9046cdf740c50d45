//! The one way that a change reaches a branch: take a snapshot, prepare the change at it, send that
//! to the actor, and start again if it is refused.
//!
//! Retries, idempotency keys, deadlines and lives are handled here and nowhere else.

mod forwarding;
mod hosting;
mod preparation;
mod room;

use std::sync::Arc;
use std::time::{Duration, Instant};

use ferryline_engine::telemetry::PREPARES;
use ferryline_engine::{
    Change, Entry, Error, MAX_CLEANUPS, Payload, Result, Snapshot, find_record,
};
use ferryline_protocol::{ErrorCode, Footprint, LifeId, Receipt, Refusal, RequestKey};
use futures::FutureExt;

use forwarding::Remote;
pub use hosting::{ForwardedCall, host_write, lease_after};
use preparation::{Preparation, prepare};

use crate::runtime::{
    BranchClient, MAX_EVICTIONS, Origin, Permit, QueuedWrite, Reply, Waiting, now,
};
use crate::scheduler::{Attempt, Fate, Question};

/// How many tries under a reservation a write gets before their preparation counts as waiting.
const RESERVED_TRIES: u32 = 2;

/// Commits a change, or gives the reason why not. A change that has nothing to commit gets the head
/// as its receipt's commit.
pub async fn submit<C: Change>(
    branch: &BranchClient,
    change: &mut C,
) -> Result<(Receipt, C::Output)> {
    change.terms().check()?;
    branch.runtime.peers.note_write();
    let (mut retries, mut life) = (branch.runtime.engine.cleanup_retries(), change.life());
    loop {
        change.begin().await?;
        let mut submission = Submission::new(branch, change.terms().request_key(), life);
        let error = match submission.run(change).await {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        life = submission.life;
        drop(submission);
        retries.allow(error).await?;
    }
}

/// Fails unless a snapshot is of the life that a call began with.
pub fn require_life(snapshot: Snapshot, life: LifeId) -> Result<Snapshot> {
    match snapshot.projection().life() == life {
        true => Ok(snapshot),
        false => Err(branch_replaced()),
    }
}

/// How one try ended.
enum Try<T> {
    Done(T),
    /// It must be prepared again.
    Again,
}

impl<T> Try<T> {
    fn and_then<U>(self, finish: impl FnOnce(T) -> Result<U>) -> Result<Try<U>> {
        match self {
            Self::Done(value) => finish(value).map(Try::Done),
            Self::Again => Ok(Try::Again),
        }
    }
}

/// What a change carries from one try, and one actor, to the next.
struct Submission<'a> {
    branch: &'a BranchClient,
    key: Option<RequestKey>,
    /// A change belongs to the first life that it meets under its branch's name.
    life: Option<LifeId>,
    /// Absent until there is room in the queue, and again after its actor is evicted.
    permit: Option<Arc<Permit>>,
    attempt: Attempt,
    /// When the current preparation began.
    captured_at: Instant,
    was_prepared: bool,
    /// Whether the current preparation is work that moves the deadline, and not waiting.
    extends_deadline: bool,
    /// Whether a probe has returned during this call. Every state captured since was the head at
    /// some moment of the call, so what holds there needs no further probe.
    has_probed: bool,
    /// The latest such state.
    current: Option<Snapshot>,
    fences: usize,
    evictions: usize,
    origin: Origin,
    /// What it has at a publisher that it was forwarded to.
    remote: Option<Box<Remote>>,
    /// How many of its tickets ran out before it was admitted there.
    expired_tickets: u8,
    /// Why the last try failed, in the terms of a process that forwarded it.
    last_failure: Option<Fate>,
    _waiting: Waiting<'a>,
}

impl<'a> Submission<'a> {
    fn new(branch: &'a BranchClient, key: Option<RequestKey>, life: Option<LifeId>) -> Self {
        let (runtime, now) = (&branch.runtime, now());
        let sequence = runtime.next_sequence();
        Self {
            branch,
            key,
            life,
            permit: None,
            attempt: Attempt {
                sequence,
                refusals: 0,
                deadline: now + runtime.engine.settings.write_timeout,
                preparation: Duration::ZERO,
            },
            captured_at: now,
            was_prepared: false,
            extends_deadline: true,
            has_probed: false,
            current: None,
            fences: 0,
            evictions: 0,
            origin: Origin::Here {
                can_be_forwarded: true,
            },
            remote: None,
            expired_tickets: 0,
            last_failure: None,
            _waiting: branch.activity().wait(sequence, now),
        }
    }

    async fn run<C: Change>(&mut self, change: &mut C) -> Result<(Receipt, C::Output)> {
        loop {
            let snapshot = self.capture().await?;
            let (forwards, lags) = self.permit()?.link().inbox.forwards_and_lags();
            let tried = match self
                .should_forward(forwards)
                .then(|| change.as_request())
                .flatten()
            {
                Some((request, output)) => self
                    .forward(request)
                    .boxed()
                    .await?
                    .and_then(|receipt| Ok((receipt, output)))?,
                None => match if lags {
                    self.catch_up().boxed().await?
                } else {
                    Try::Done(snapshot)
                } {
                    Try::Done(snapshot) => self.try_at(snapshot, change, forwards).await?,
                    Try::Again => Try::Again,
                },
            };
            if let Try::Done(done) = tried {
                return Ok(done);
            }
        }
    }

    /// Prepares the change here. With `forwards`, another process publishes.
    async fn try_at<C: Change>(
        &mut self,
        snapshot: Snapshot,
        change: &mut C,
        forwards: bool,
    ) -> Result<Try<(Receipt, C::Output)>> {
        metrics::counter!(PREPARES).increment(1);
        match prepare(change, snapshot, self.key.as_ref(), forwards).await? {
            Preparation::Commit(entry, output) => {
                let tried = match self
                    .should_forward(forwards)
                    .then(|| Payload::of_entry(&entry))
                    .flatten()
                {
                    Some(payload) => self.forward(payload).boxed().await?,
                    None => self.enqueue(entry, forwards).await?,
                };
                tried.and_then(|receipt| Ok((receipt, output)))
            }
            Preparation::Answer(footprint, answer) => self
                .confirm_unused_key(footprint)
                .boxed()
                .await?
                .and_then(|head| {
                    answer
                        .map(|(counts, output)| (counts.receipt(head.projection().head()), output))
                }),
            Preparation::Repeat(footprint, answer) => self
                .confirm_durable(footprint)
                .boxed()
                .await?
                .and_then(|()| answer),
        }
    }

    /// The newest state, for a process that has forwarded writes since it last read the branch.
    async fn catch_up(&mut self) -> Result<Try<Snapshot>> {
        let reply = self.permit()?.link().ask(Question::CurrentState).await;
        self.state_in(reply)?.and_then(|state| {
            (self.current, self.captured_at) = (Some(state.clone()), now());
            Ok(state)
        })
    }

    /// The snapshot to prepare the next try at.
    async fn capture(&mut self) -> Result<Snapshot> {
        if self.was_prepared && now() >= self.attempt.deadline {
            return Err(self.timed_out());
        }
        loop {
            if let Try::Done(snapshot) = self.try_capture().await? {
                let snapshot = self.pin_life(snapshot)?;
                (self.current, self.captured_at) =
                    (self.has_probed.then(|| snapshot.clone()), now());
                return Ok(snapshot);
            }
        }
    }

    async fn try_capture(&mut self) -> Result<Try<Snapshot>> {
        if self.permit.is_none() {
            let lease = self.branch.lease().await?;
            if lease.inbox.entries.available_permits() == 0
                && let Some(head) = lease.inbox.head()
            {
                // It belongs to this life already while it waits for room.
                self.pin_life(head)?;
            }
            let room = room::acquire(&lease.inbox.entries, 1, self.attempt.deadline).await?;
            self.permit =
                room.map(|room| Arc::new(Permit::new(self.attempt.sequence, lease, room)));
        }
        let reply = match self.permit.as_deref().map(Permit::link) {
            None => Reply::Evicted,
            Some(link) => match link.inbox.head() {
                Some(head) => Reply::State(head),
                None => link.ask(Question::AnyState).await,
            },
        };
        self.state_in(reply)
    }

    fn pin_life(&mut self, snapshot: Snapshot) -> Result<Snapshot> {
        let life = *self.life.get_or_insert(snapshot.projection().life());
        require_life(snapshot, life)
    }

    /// `cannot_forward` says that forwarding it has been ruled out.
    async fn enqueue(&mut self, entry: Arc<Entry>, cannot_forward: bool) -> Result<Try<Receipt>> {
        let (permit, engine) = (self.end_preparation()?.clone(), &self.branch.runtime.engine);
        let _memory = room::take(engine, &permit, entry.bytes, self.attempt.deadline).await?;
        if let Origin::Here { can_be_forwarded } = &mut self.origin {
            *can_be_forwarded &= entry.writes_rows() && !cannot_forward;
        }
        // The last reference stays here, so that the actor does not free a whole batch by itself.
        let (write, reply) = QueuedWrite::new(
            entry.clone(),
            self.attempt,
            self.origin.clone(),
            permit.clone(),
        );
        permit.link().enqueue(write);
        match reply.await.unwrap_or(Reply::Evicted) {
            Reply::Committed(receipt) => Ok(Try::Done(receipt)),
            other => self.retry_after(other),
        }
    }

    /// The current state, if what an answer rests on is still the same there.
    async fn confirm(&mut self, footprint: Footprint) -> Result<Try<Snapshot>> {
        if let Some(current) = self.current.take().filter(|_| !footprint.needs_same_fence) {
            return Ok(Try::Done(current));
        }
        let permit = self.end_preparation()?.clone();
        let reply = permit
            .link()
            .ask(Question::Confirm(Box::new(footprint)))
            .await;
        self.has_probed |= matches!(reply, Reply::Refused { .. });
        self.state_in(reply)
    }

    /// A key is in no footprint. If it has been used meanwhile, the answer is the first use's.
    async fn confirm_unused_key(&mut self, footprint: Footprint) -> Result<Try<Snapshot>> {
        match (self.confirm(footprint).await?, &self.key) {
            (Try::Done(head), Some(key)) if find_record(&head, key).await?.is_some() => {
                Ok(Try::Again)
            }
            (confirmed, _) => Ok(confirmed),
        }
    }

    /// Nobody may be told of an earlier commit that a power loss could still undo.
    async fn confirm_durable(&mut self, footprint: Footprint) -> Result<Try<()>> {
        match self.confirm(footprint).await? {
            Try::Done(head) => head.make_durable().await.map(Try::Done),
            Try::Again => Ok(Try::Again),
        }
    }

    fn end_preparation(&mut self) -> Result<&Arc<Permit>> {
        let took = now() - self.captured_at;
        // The first one converts and stages the input, which the next need not do.
        if std::mem::replace(&mut self.was_prepared, true) {
            self.attempt.preparation = took;
        }
        if std::mem::take(&mut self.extends_deadline) {
            self.attempt.deadline += took;
        }
        self.permit()
    }

    fn permit(&self) -> Result<&Arc<Permit>> {
        (self.permit.as_ref()).ok_or_else(|| Error::internal("a write was sent with no snapshot"))
    }

    fn state_in(&mut self, reply: Reply) -> Result<Try<Snapshot>> {
        match reply {
            Reply::State(state) => Ok(Try::Done(state)),
            other => self.retry_after(other),
        }
    }

    /// Fails unless the reply calls for another try.
    fn retry_after<T>(&mut self, reply: Reply) -> Result<Try<T>> {
        match reply {
            Reply::Refused {
                why: Refusal::Life, ..
            } => return Err(branch_replaced()),
            Reply::Refused { why, is_reserved } => {
                self.note_refusal(why);
                self.last_failure = Some(Fate::Refused { why, is_reserved });
            }
            Reply::Rerouted => self.last_failure = Some(Fate::Returned),
            Reply::Evicted if self.evictions + 1 < MAX_EVICTIONS => {
                (self.permit, self.evictions) = (None, self.evictions + 1)
            }
            Reply::Evicted => return Err(self.branch.keeps_stopping()),
            Reply::TimedOut => return Err(self.timed_out()),
            Reply::Failed(error) => return Err(error.into()),
            Reply::Committed(_) | Reply::State(_) => {
                return Err(Error::internal("the actor answered another question"));
            }
        }
        Ok(Try::Again)
    }

    /// A change that is slow to prepare must live long enough to use its reservation, and to stage
    /// its rows again after a fence.
    fn note_refusal(&mut self, why: Refusal) {
        let settings = &self.branch.runtime.engine.settings;
        self.attempt.refusals += 1;
        self.fences += usize::from(why == Refusal::Fence);
        self.extends_deadline = (why == Refusal::Fence && self.fences < MAX_CLEANUPS)
            || self.attempt.refusals
                <= settings
                    .refusals_before_reservation
                    .saturating_add(RESERVED_TRIES);
    }

    fn timed_out(&self) -> Error {
        match self.attempt.refusals {
            0 => room::overloaded(),
            refusals => Error::new(
                ErrorCode::Conflict,
                format!("other writes changed what this one read, {refusals} times over"),
            ),
        }
    }
}

fn branch_replaced() -> Error {
    let message = "the branch was deleted and created again during the write";
    Error::new(ErrorCode::BranchReplaced, message)
}
