//! A write in a branch's queue, and the promise that its caller gets an answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use ferryline_engine::Entry;
use ferryline_engine::telemetry::{QUEUE_BYTES, QUEUE_ENTRIES, Share};
use ferryline_protocol::{CommitId, Error, Footprint, Peer, RequestKey, TableId, Ticket};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::link::{Lease, Link};
use super::{Reply, now};
use crate::scheduler::{self, Attempt, Event, WriteKind};

/// A write's room in one actor's queue, which it keeps while it is prepared again.
pub struct Permit {
    sequence: u64,
    link: Lease,
    reserved: AtomicBool,
    /// Kept between attempts, or a write could wait for room behind those that it holds back.
    bytes: Mutex<Option<OwnedSemaphorePermit>>,
    _permit: OwnedSemaphorePermit,
    _counted: Share,
}

impl Permit {
    pub fn new(sequence: u64, link: Lease, permit: OwnedSemaphorePermit) -> Self {
        Self {
            sequence,
            link,
            reserved: AtomicBool::new(false),
            bytes: Mutex::new(None),
            _permit: permit,
            _counted: Share::of(metrics::gauge!(QUEUE_ENTRIES), 1),
        }
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    /// Leaves its reservation to the process that forwarded the write, which will prepare it again.
    pub fn leave_reserved(&self) {
        self.reserved.store(false, Ordering::Relaxed);
    }

    /// The bytes of the queue that it holds, once it has any.
    pub fn room(&self) -> Option<usize> {
        self.bytes.lock().as_ref().map(|held| held.num_permits())
    }

    pub fn add_room(&self, more: OwnedSemaphorePermit) {
        match &mut *self.bytes.lock() {
            Some(held) => held.merge(more),
            none => *none = Some(more),
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        // Writes may be waiting behind a reservation that nobody will come back for.
        if *self.reserved.get_mut() {
            self.link.actor.do_send(Event::Left(self.sequence));
        }
    }
}

/// Where a write comes from, as far as that decides where it may go.
#[derive(Clone)]
pub enum Origin {
    /// A call in this process.
    Here { can_be_forwarded: bool },
    /// Another process, which is named if it listens.
    Peer(Option<Arc<Peer>>),
}

pub struct QueuedWrite {
    pub entry: Arc<Entry>,
    attempt: Attempt,
    origin: Origin,
    permit: Arc<Permit>,
    pub arrived: Instant,
    /// The commit that may hold it.
    pub in_commit: Option<CommitId>,
    caller: Option<oneshot::Sender<Reply>>,
    _counted: Share,
}

impl QueuedWrite {
    pub fn new(
        entry: Arc<Entry>,
        attempt: Attempt,
        origin: Origin,
        permit: Arc<Permit>,
    ) -> (Self, oneshot::Receiver<Reply>) {
        let (caller, reply) = oneshot::channel();
        let write = Self {
            _counted: Share::of(metrics::gauge!(QUEUE_BYTES), entry.bytes),
            entry,
            attempt,
            origin,
            permit,
            arrived: now(),
            in_commit: None,
            caller: Some(caller),
        };
        (write, reply)
    }

    /// It has left the queue before its caller wakes.
    pub fn reply(mut self, reply: Reply) {
        if let Reply::Refused {
            is_reserved: true, ..
        } = reply
        {
            self.permit.reserved.store(true, Ordering::Relaxed);
        }
        let caller = self.caller.take();
        drop(self);
        // A caller that went away after admission is owed nothing.
        drop(caller.map(|caller| caller.send(reply)));
    }
}

impl scheduler::Write for QueuedWrite {
    fn footprint(&self) -> &Footprint {
        &self.entry.footprint
    }

    fn attempt(&self) -> &Attempt {
        &self.attempt
    }

    fn kind(&self) -> WriteKind {
        match (self.entry.writes_rows(), self.entry.is_a_fence()) {
            (true, _) => WriteKind::Rows,
            (_, true) => WriteKind::Fence,
            _ => WriteKind::Other,
        }
    }

    fn author(&self) -> &str {
        self.entry.terms.author()
    }

    fn idempotency_key(&self) -> Option<&RequestKey> {
        self.entry.request_key()
    }

    fn bytes(&self) -> usize {
        self.entry.bytes
    }

    fn needs(&self, table: TableId) -> bool {
        self.entry.needs(table)
    }

    fn is_abandoned(&self) -> bool {
        self.caller.as_ref().is_none_or(oneshot::Sender::is_closed)
    }

    fn can_be_forwarded(&self) -> bool {
        matches!(
            self.origin,
            Origin::Here {
                can_be_forwarded: true
            }
        )
    }

    fn ticket(&self) -> Option<Ticket> {
        self.entry.terms.ticket
    }

    fn sender(&self) -> Option<&Arc<Peer>> {
        match &self.origin {
            Origin::Peer(sender) => sender.as_ref(),
            Origin::Here { .. } => None,
        }
    }
}

impl Drop for QueuedWrite {
    /// However its actor dies, a write that may have been published is never reported as unsent.
    fn drop(&mut self) {
        if let Some((commit, caller)) = self.in_commit.zip(self.caller.take()) {
            drop(caller.send(Reply::Failed(Error::in_doubt(
                commit,
                "its publisher stopped",
            ))));
        }
    }
}
