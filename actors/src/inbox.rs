//! What callers and a branch's actor share: the queue, its limits, and the newest snapshot.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use actix::Addr;
use crossbeam_channel::{Receiver, Sender};
use ferryline_engine::Snapshot;
use ferryline_protocol::Settings;
use parking_lot::RwLock;
use tokio::sync::Semaphore;

use crate::actor::{BranchActor, Wake};
use crate::ticket::Ticket;

const NEVER: usize = usize::MAX;

pub struct Inbox {
    /// Each ticket's place holds a permit from both semaphores, which is what bounds the queue. A channel
    /// with a capacity of its own would allocate all of it for every actor, however idle.
    pub entries: Arc<Semaphore>,
    pub bytes: Arc<Semaphore>,
    sender: Sender<Ticket>,
    receiver: Receiver<Ticket>,
    /// The queue length at which the actor wants to be woken.
    wake_at: AtomicUsize,
    head: RwLock<Option<Snapshot>>,
    closed: AtomicBool,
}

impl Inbox {
    pub fn new(settings: &Settings) -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Self {
            entries: Arc::new(Semaphore::new(settings.max_queue_entries)),
            bytes: Arc::new(Semaphore::new(settings.max_queue_bytes)),
            sender,
            receiver,
            wake_at: AtomicUsize::new(1),
            head: RwLock::new(None),
            closed: AtomicBool::new(false),
        }
    }

    /// The actor's newest snapshot. It may be stale, which admission finds out.
    pub fn head(&self) -> Option<Snapshot> {
        self.head.read().clone()
    }

    pub fn set_head(&self, snapshot: Option<Snapshot>) {
        // The old snapshot is freed after the lock is released.
        let _old = std::mem::replace(&mut *self.head.write(), snapshot);
    }

    /// Everything that is queued. Further arrivals wake nobody.
    pub fn drain(&self) -> impl Iterator<Item = Ticket> + '_ {
        self.wake_at.store(NEVER, SeqCst);
        self.receiver.try_iter()
    }

    /// Asks for a wake-up after this many arrivals. Returns false if they are here already.
    pub fn wake_after(&self, arrivals: usize) -> bool {
        self.wake_at.store(arrivals, SeqCst);
        self.receiver.len() < arrivals
    }

    /// Dropping the queued tickets tells their callers to find the next actor.
    pub fn close(&self) {
        self.closed.store(true, SeqCst);
        self.entries.close();
        self.bytes.close();
        self.set_head(None);
        self.drain().for_each(drop);
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }
}

/// A caller's way to one actor.
pub struct Link {
    pub inbox: Arc<Inbox>,
    pub actor: Addr<BranchActor>,
}

impl Link {
    /// Queues a ticket. Only the arrival that the actor is waiting for sends it a message.
    pub fn submit(&self, ticket: Ticket) {
        let inbox = &self.inbox;
        // The inbox holds the receiver, so sending cannot fail.
        drop(inbox.sender.send(ticket));
        if inbox.is_closed() {
            inbox.drain().for_each(drop);
        } else if inbox.sender.len() >= inbox.wake_at.load(SeqCst)
            && inbox.wake_at.swap(NEVER, SeqCst) != NEVER
        {
            self.actor.do_send(Wake);
        }
    }
}
