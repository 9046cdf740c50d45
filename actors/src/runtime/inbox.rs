//! What callers and a branch's actor share: the queue, its limits, and the newest snapshot.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicUsize, fence};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use ferryline_engine::Snapshot;
use ferryline_protocol::Settings;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{QueuedWrite, now};
use crate::scheduler::{Eviction, Route, Seen};

const NEVER: usize = usize::MAX;

pub struct Inbox {
    /// Each write holds permits from both semaphores, which is what bounds the queue. A channel
    /// with a capacity of its own would allocate all of it for every actor, however idle.
    pub entries: Arc<Semaphore>,
    pub bytes: Arc<Semaphore>,
    max_entries: usize,
    sender: Sender<QueuedWrite>,
    receiver: Receiver<QueuedWrite>,
    /// The queue length at which the actor wants to be woken.
    wake_at: AtomicUsize,
    head: RwLock<Option<(Seen<Snapshot>, Route)>>,
    /// The head's version, for feeds that wait.
    version: watch::Sender<u64>,
    /// When any actor of the store last committed after it had stopped taking calls. Its
    /// successor may have read the branch before that.
    stray_commit: Arc<Mutex<Instant>>,
    /// The calls that are using the actor. Once it is closed, the actor takes no new ones.
    calls: TaskTracker,
    last_call: Mutex<Instant>,
    retirement: OnceLock<Eviction>,
    eviction: OnceLock<Eviction>,
}

impl Inbox {
    pub fn new(settings: &Settings, stray_commit: Arc<Mutex<Instant>>) -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Self {
            entries: Arc::new(Semaphore::new(settings.max_queue_entries)),
            bytes: Arc::new(Semaphore::new(settings.max_queue_bytes)),
            max_entries: settings.max_queue_entries,
            sender,
            receiver,
            wake_at: AtomicUsize::new(1),
            head: RwLock::new(None),
            version: watch::Sender::new(0),
            stray_commit,
            calls: TaskTracker::new(),
            last_call: Mutex::new(Instant::now()),
            retirement: OnceLock::new(),
            eviction: OnceLock::new(),
        }
    }

    /// The actor's newest snapshot. It may be stale, which admission finds out.
    pub fn head(&self) -> Option<Snapshot> {
        self.head
            .read()
            .as_ref()
            .map(|(seen, _)| seen.state.clone())
    }

    /// Where its writes go. That too may be stale, which the scheduler finds out.
    pub fn route(&self) -> Route {
        self.head
            .read()
            .as_ref()
            .map(|(_, route)| route.clone())
            .unwrap_or_default()
    }

    /// Whether they go to another process, and whether a commit is known that the head lacks.
    pub fn forwards_and_lags(&self) -> (bool, bool) {
        self.head
            .read()
            .as_ref()
            .map_or((false, false), |(seen, route)| {
                (route.forwards, lags(seen, route))
            })
    }

    /// The head, if it was current less than `age` ago and has all of this store's writes.
    pub fn head_within(&self, age: Duration) -> Option<Snapshot> {
        let head = self.head.read();
        let (seen, route) = head.as_ref()?;
        let is_fresh = now() - seen.at < age && seen.at > self.stray_commit.lock().into_std();
        (is_fresh && !lags(seen, route)).then(|| seen.state.clone())
    }

    /// Call it before a commit is acknowledged.
    pub fn note_commit(&self) {
        if !self.takes_calls() {
            self.note_stray_commit();
        }
    }

    /// The same for one that no actor knows of.
    pub fn note_stray_commit(&self) {
        *self.stray_commit.lock() = Instant::now();
    }

    pub fn set_head(&self, seen: Option<(Seen<Snapshot>, Route)>) {
        let version = seen
            .as_ref()
            .map_or(u64::MAX, |(seen, _)| seen.state.projection().version());
        // The old snapshot is freed after the lock is released.
        let _old = std::mem::replace(&mut *self.head.write(), seen);
        self.version
            .send_if_modified(|known| std::mem::replace(known, version) != version);
    }

    /// Resolves once the head is newer than `version`, or the actor has none any more.
    pub async fn passes(&self, version: u64) {
        // The inbox holds the sender, so the wait cannot fail.
        drop(
            self.version
                .subscribe()
                .wait_for(|head| *head > version)
                .await,
        );
    }

    /// Queues a write. Returns whether it is the arrival that the actor is waiting for.
    pub fn push(&self, write: QueuedWrite) -> bool {
        // The inbox holds the receiver, so sending cannot fail.
        drop(self.sender.send(write));
        // With the one in `evict`, it lets one side find a write that races an eviction.
        fence(SeqCst);
        if self.is_evicted() {
            self.drain().for_each(drop);
            return false;
        }
        self.sender.len() >= self.wake_at.load(SeqCst) && self.wake_at.swap(NEVER, SeqCst) != NEVER
    }

    /// Everything that is queued. Further arrivals wake nobody.
    pub fn drain(&self) -> impl Iterator<Item = QueuedWrite> + '_ {
        self.wake_at.store(NEVER, SeqCst);
        self.receiver.try_iter()
    }

    /// Asks for a wake-up after this many arrivals. Returns false if they are here already.
    pub fn wake_after(&self, arrivals: usize) -> bool {
        self.wake_at.store(arrivals, SeqCst);
        self.receiver.len() < arrivals
    }

    /// Whether any write is being prepared, queued or in flight.
    pub fn has_writers(&self) -> bool {
        self.entries.available_permits() < self.max_entries
    }

    /// Keeps the actor from retiring while the token lives, unless it takes no more calls.
    pub fn begin_call(&self) -> Option<TaskTrackerToken> {
        let token = self.calls.token();
        *self.last_call.lock() = Instant::now();
        self.takes_calls().then_some(token)
    }

    pub fn takes_calls(&self) -> bool {
        !self.calls.is_closed()
    }

    /// Sorts the actors that can best be spared first: unused ones, and then by their last call.
    pub fn usage(&self) -> (bool, Instant) {
        (!self.calls.is_empty(), *self.last_call.lock())
    }

    /// Lets the calls that have begun finish, and sends later ones to another actor.
    pub fn retire(&self, reason: Eviction) {
        self.retirement.get_or_init(|| reason);
        self.calls.close();
    }

    /// Resolves once it is retired and its last call has ended.
    pub async fn retired(&self) -> Option<Eviction> {
        self.calls.wait().await;
        self.retirement.get().copied()
    }

    /// Sends every caller to another actor. Dropping the queued writes is what tells theirs.
    pub fn evict(&self, reason: Eviction) -> Eviction {
        let reason = *self.eviction.get_or_init(|| reason);
        self.calls.close();
        self.entries.close();
        self.bytes.close();
        self.set_head(None);
        fence(SeqCst);
        self.drain().for_each(drop);
        reason
    }

    /// Whether it stops, or has stopped, because of a failure.
    pub fn has_failed(&self) -> bool {
        let reasons = [&self.eviction, &self.retirement];
        reasons
            .into_iter()
            .filter_map(OnceLock::get)
            .any(|reason| reason.is_a_failure())
    }

    pub fn is_evicted(&self) -> bool {
        self.eviction.get().is_some()
    }
}

fn lags(seen: &Seen<Snapshot>, route: &Route) -> bool {
    seen.state.projection().version() < route.hint.version
}
