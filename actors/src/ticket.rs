//! An entry in a branch's queue, and the promise that its caller gets an answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ferryline_engine::telemetry::{QUEUE_BYTES, QUEUE_ENTRIES, Share};
use ferryline_engine::{Entry, Snapshot};
use ferryline_protocol::{CommitId, Error, Receipt, Refusal, Result};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use crate::actor::Wake;
use crate::link::{Lease, Link};

/// A write's place in line, which it keeps while it is prepared again.
pub struct Place {
    pub number: u64,
    link: Lease,
    reserved: AtomicBool,
    /// Kept between attempts, or a write could wait for room behind those that it holds back.
    bytes: Mutex<Option<OwnedSemaphorePermit>>,
    _permit: OwnedSemaphorePermit,
    _counted: Share,
}

impl Place {
    pub fn new(number: u64, link: Lease, permit: OwnedSemaphorePermit) -> Self {
        Self {
            number,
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

    pub fn mark_reserved(&self) {
        self.reserved.store(true, Ordering::Relaxed);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        // Writes may be waiting behind a reservation that nobody will come back for.
        if *self.reserved.get_mut() {
            self.link.actor.do_send(Wake);
        }
    }
}

/// One try of a write at admission.
#[derive(Clone)]
pub struct Attempt {
    pub place: Arc<Place>,
    /// How many earlier tries were refused.
    pub refusals: u32,
    pub deadline: Instant,
    /// How long preparing it again is likely to take.
    pub preparation: Duration,
}

/// The actor's word on an attempt. No word at all means that it was evicted before admitting it.
pub enum Reply {
    Answered(Result<Receipt>),
    /// What was asked to be confirmed holds at this state, which is current.
    Confirmed(Snapshot),
    Refused(Refusal),
    /// The deadline passed before admission.
    Expired,
}

pub struct Ticket {
    pub entry: Arc<Entry>,
    pub attempt: Attempt,
    pub arrived: Instant,
    /// The commit that is being published with this entry in it.
    pub aboard: Option<CommitId>,
    caller: Option<oneshot::Sender<Reply>>,
    _counted: Share,
}

impl Ticket {
    pub fn new(entry: Arc<Entry>, attempt: Attempt) -> (Self, oneshot::Receiver<Reply>) {
        let (caller, reply) = oneshot::channel();
        let ticket = Self {
            _counted: Share::of(metrics::gauge!(QUEUE_BYTES), entry.bytes),
            entry,
            attempt,
            arrived: Instant::now(),
            aboard: None,
            caller: Some(caller),
        };
        (ticket, reply)
    }

    /// The ticket of an entry whose commit is known not to exist.
    pub fn ashore(mut self) -> Self {
        self.aboard = None;
        self
    }

    pub fn caller_is_gone(&self) -> bool {
        self.caller.as_ref().is_none_or(oneshot::Sender::is_closed)
    }

    /// The ticket is gone before its caller wakes.
    pub fn reply(mut self, reply: Reply) {
        let caller = self.caller.take();
        drop(self);
        // A caller that went away after admission is owed nothing.
        drop(caller.map(|caller| caller.send(reply)));
    }
}

impl Drop for Ticket {
    /// However its actor dies, a write that may have been published is never reported as unsent.
    fn drop(&mut self) {
        if let Some((commit, caller)) = self.aboard.zip(self.caller.take()) {
            let error = Error::in_doubt(commit, "its publisher stopped");
            drop(caller.send(Reply::Answered(Err(error))));
        }
    }
}
