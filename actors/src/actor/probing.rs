//! Answers that are not commits. Each waits for a probe that was sent after it was asked for.

use actix::prelude::*;
use ferryline_engine::Snapshot;
use ferryline_engine::telemetry::REFUSALS;
use ferryline_protocol::{Claim, Error, ErrorCode, Marks, Result};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::BranchActor;
use super::head::Head;
use crate::eviction::Eviction;
use crate::inbox::Seen;
use crate::ticket::Reply;

type SnapshotReply = oneshot::Sender<Result<Snapshot>>;

/// Asks for any snapshot to prepare a write at, however stale.
pub struct Capture(pub SnapshotReply);

/// Asks for a snapshot that is current.
pub struct Read(pub SnapshotReply);

/// Asks whether an error, or a write with nothing to do, still holds at the current head.
pub struct Confirm {
    pub claim: Claim,
    pub caller: oneshot::Sender<Reply>,
}

/// The callers who share one probe.
#[derive(Default)]
struct Askers {
    readers: Vec<SnapshotReply>,
    confirms: Vec<Confirm>,
}

impl Askers {
    fn is_empty(&self) -> bool {
        self.readers.is_empty() && self.confirms.is_empty()
    }
}

#[derive(Default)]
pub struct Probes {
    in_flight: bool,
    next: Askers,
    /// Content with a state from the probe in flight, unlike the others, but not with its error.
    captures: Vec<SnapshotReply>,
    /// Each with the version that its probe found, which the head has yet to reach.
    probed: Vec<(u64, Confirm)>,
    /// What a probe found during a publication, which may be that publication's own commit.
    found: Option<(Snapshot, Instant)>,
}

impl Probes {
    pub fn is_idle(&self) -> bool {
        !self.in_flight && self.probed.is_empty()
    }
}

impl BranchActor {
    fn probe(&mut self, ctx: &mut Context<Self>) {
        let nobody_asks = self.probes.next.is_empty() && self.probes.captures.is_empty();
        if self.probes.in_flight || nobody_asks {
            return;
        }
        let mut askers = std::mem::take(&mut self.probes.next);
        askers.readers.append(&mut self.probes.captures);
        if self.is_evicted() {
            // Dropped, they ask the next actor.
            return;
        }
        self.probes.in_flight = true;
        let head = self.head.as_ref().map(|head| head.snapshot().clone());
        let (engine, branch) = (self.around.engine.clone(), self.around.branch.clone());
        let probing = async move {
            match head {
                Some(head) => head.refresh().await,
                None => engine.open_branch(&branch).await,
            }
        };
        let sent = Instant::now();
        self.delegate(ctx, probing, move |actor, found, ctx| {
            actor.probes.in_flight = false;
            match found {
                Some(Ok(snapshot)) => actor.probe_succeeded(askers, snapshot, sent),
                Some(Err(error)) if error.code() == ErrorCode::BranchReplaced => {
                    actor.evict(Eviction::Tombstone)
                }
                Some(Err(error)) if error.code() == ErrorCode::NotFound => {
                    actor.probe_failed(askers, &error, Eviction::NotFound);
                }
                Some(Err(error)) => actor.probe_failed(askers, &error, Eviction::FailedRefresh),
                None => {
                    let error = Error::internal("reading the branch panicked");
                    actor.probe_failed(askers, &error, Eviction::Panic);
                }
            }
            actor.probe(ctx);
        });
    }

    fn probe_succeeded(&mut self, mut askers: Askers, snapshot: Snapshot, sent: Instant) {
        if snapshot.projection().is_deleted() {
            // The name may have passed to another life, which only the next actor can tell.
            return self.evict(Eviction::Tombstone);
        }
        let version = snapshot.projection().version();
        match self.is_publishing {
            true => self.probes.found = Some((snapshot.clone(), sent)),
            false => self.follow(snapshot.clone(), sent),
        }
        if !self.is_evicted() {
            askers.readers.append(&mut self.probes.captures);
        }
        for caller in askers.readers {
            drop(caller.send(Ok(snapshot.clone())));
        }
        let confirms = askers.confirms.into_iter();
        (self.probes.probed).extend(confirms.map(|confirm| (version, confirm)));
    }

    fn probe_failed(&mut self, askers: Askers, error: &Error, reason: Eviction) {
        match self.head {
            Some(_) => self.evict(reason),
            // It holds nothing to distrust, so it probes again for the callers who came too late
            // for this error. Sent from actor to actor, they could come too late every time.
            None => self.around.inbox.retire(reason),
        }
        for caller in askers.readers {
            drop(caller.send(Err(error.clone())));
        }
        for confirm in askers.confirms {
            drop(confirm.caller.send(Reply::Answered(Err(error.clone()))));
        }
    }

    /// Moves the head to a state that storage gave to a request sent `at` that time. No
    /// publication may be in flight.
    pub(super) fn follow(&mut self, snapshot: Snapshot, at: Instant) {
        let seen = Seen { snapshot, at };
        match &mut self.head {
            Some(head) => head.follow(seen),
            None => self.head = Some(Head::new(seen, self.settings())),
        }
        self.expose_head();
    }

    /// Shows callers the head. If that is a tombstone, it sends them away instead.
    pub(super) fn expose_head(&mut self) {
        match self.head.as_ref().filter(|_| !self.is_evicted()) {
            Some(head) if head.snapshot().projection().is_deleted() => {
                self.evict(Eviction::Tombstone);
            }
            head => (self.around.inbox).set_head(head.map(|head| head.seen().clone())),
        }
    }

    /// Answers each confirmation whose probe the head has caught up with.
    pub(super) fn settle_confirmations(&mut self) {
        if let Some((found, sent)) = self.probes.found.take_if(|_| !self.is_publishing) {
            self.follow(found, sent);
        }
        let Some(head) = self.head.as_ref().filter(|_| !self.is_evicted()) else {
            return;
        };
        let reached = |(version, _): &mut (u64, Confirm)| *version <= head.version();
        for (_, confirm) in self.probes.probed.extract_if(.., reached) {
            let reply = match head.admit(&confirm.claim, &Marks::default()) {
                Ok(()) => Reply::Confirmed(head.snapshot().clone()),
                Err(refusal) => {
                    metrics::counter!(REFUSALS, "reason" => refusal.as_str()).increment(1);
                    Reply::Refused(refusal)
                }
            };
            drop(confirm.caller.send(reply));
        }
    }
}

impl Message for Capture {
    type Result = ();
}

impl Handler<Capture> for BranchActor {
    type Result = ();

    fn handle(&mut self, Capture(caller): Capture, ctx: &mut Context<Self>) {
        match self.head.as_ref().filter(|_| !self.is_evicted()) {
            Some(head) => drop(caller.send(Ok(head.snapshot().clone()))),
            None => self.probes.captures.push(caller),
        }
        self.probe(ctx);
    }
}

impl Message for Read {
    type Result = ();
}

impl Handler<Read> for BranchActor {
    type Result = ();

    fn handle(&mut self, Read(caller): Read, ctx: &mut Context<Self>) {
        self.probes.next.readers.push(caller);
        self.probe(ctx);
    }
}

impl Message for Confirm {
    type Result = ();
}

impl Handler<Confirm> for BranchActor {
    type Result = ();

    fn handle(&mut self, confirm: Confirm, ctx: &mut Context<Self>) {
        self.probes.next.confirms.push(confirm);
        self.probe(ctx);
    }
}
