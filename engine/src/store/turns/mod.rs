//! Fairness between processes that race for the same slots.
//!
//! A busy process always wins, because a loser needs several round trips to catch up. So a loser
//! queues a marker, and the first marker has the turn. Whoever sees it waits until it is gone,
//! or removes it once its time is up. Only the conditional PUT decides a commit: a marker that is
//! lost, stale or ignored costs time, and nothing else.
//!
//! This is the storage side. When to look, wait and give up is for the caller to decide.

mod marker;

use std::sync::Arc;
use std::time::Duration;

use ferryline_protocol::{Random, Settings};
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::time::Instant;

use marker::Marker;

use crate::error::Result;
use crate::store::storage::{Backoff, Storage};
use crate::telemetry::TURNS;

const SLOWEST_POLL: Duration = Duration::from_millis(40);

/// One process's state in taking turns at one sequence of slots. Run one of its futures at a time.
pub struct Turns {
    storage: Arc<Storage>,
    settings: Arc<Settings>,
    random: Random,
    folder: Path,
    held: Mutex<Option<Held>>,
}

#[derive(Clone, Copy)]
struct Held {
    marker: Marker,
    first_win: Option<Instant>,
}

impl Turns {
    /// The turns at the slots in `folder`.
    pub(crate) fn new(
        storage: Arc<Storage>,
        settings: Arc<Settings>,
        random: Random,
        folder: Path,
    ) -> Self {
        Self {
            storage,
            settings,
            random,
            folder: folder.join("_turns"),
            held: Mutex::default(),
        }
    }

    /// Notes a slot that this process got. A turn's time runs from its first.
    pub fn won(&self) {
        if let Some(held) = &mut *self.held.lock() {
            held.first_win.get_or_insert_with(Instant::now);
        }
    }

    /// Whether this process has a marker to [`give_up`](Self::give_up).
    pub fn is_held(&self) -> bool {
        self.held().is_some()
    }

    /// Ends a turn that is used up. Returns whether the turn is another process's.
    pub async fn look(&self) -> bool {
        let is_used_up = |held: Held| {
            (held.first_win).is_some_and(|since| since.elapsed() >= held.marker.length())
        };
        if self.held().is_some_and(is_used_up) {
            self.give_up().await;
        }
        let queue = advisory(Marker::queue(&self.storage, &self.folder).await);
        let first = queue.and_then(|queue| queue.first().copied());
        first.is_some_and(|first| Some(first) != self.held().map(|held| held.marker))
    }

    /// Queues for a turn of at least `length`, and waits for it, for `write_timeout` at most.
    /// Returns whether another process's turn came first.
    pub async fn wait(&self, length: Duration) -> bool {
        // Markers count whole milliseconds.
        let length = Duration::from_millis(length.min(self.settings.max_turn).as_millis() as u64);
        let waiting = self.reach_the_front(length);
        let waited = tokio::time::timeout(self.settings.write_timeout, waiting).await;
        waited.map_or(true, |waited| advisory(waited).unwrap_or(false))
    }

    /// Lets the next process go at once.
    pub async fn give_up(&self) {
        let held = self.held.lock().take();
        if let Some(held) = held {
            advisory(held.marker.remove(&self.storage, &self.folder).await);
        }
    }

    fn held(&self) -> Option<Held> {
        *self.held.lock()
    }

    async fn reach_the_front(&self, length: Duration) -> Result<bool> {
        let storage = &self.storage;
        let mut watched: Option<(Marker, Instant, Backoff)> = None;
        loop {
            let mut queue = Marker::queue(storage, &self.folder).await?;
            let own = self.join(&mut queue, length).await?;
            let Some(first) = queue.first().copied().filter(|first| *first != own) else {
                return Ok(watched.is_some());
            };
            watched.take_if(|(marker, ..)| *marker != first);
            let (_, since, polls) = watched.get_or_insert_with(|| {
                metrics::counter!(TURNS, "event" => "waited").increment(1);
                (first, Instant::now(), storage.pauses(SLOWEST_POLL / 2))
            });
            if since.elapsed() >= first.length().min(self.settings.max_turn) {
                metrics::counter!(TURNS, "event" => "expired").increment(1);
                first.remove(storage, &self.folder).await?;
            } else {
                polls.wait().await;
            }
        }
    }

    /// This process's marker. Unless `queue` has one that is long enough, a new one goes last.
    async fn join(&self, queue: &mut Vec<Marker>, mut length: Duration) -> Result<Marker> {
        match self.held() {
            Some(Held { marker, .. }) if queue.contains(&marker) => {
                if marker.length() >= length {
                    return Ok(marker);
                }
                queue.retain(|other| *other != marker);
                self.give_up().await;
                // Some slack, or a slightly longer need would send it to the back again.
                length = length.saturating_mul(2);
            }
            // Its last turn ran out before it had published anything.
            Some(held) if held.first_win.is_none() => length = length.max(2 * held.marker.length()),
            _ => {}
        }
        let length = length.clamp(self.settings.turn, self.settings.max_turn);
        let marker = Marker::behind(queue, self.random.next(), length);
        let first_win = None;
        *self.held.lock() = Some(Held { marker, first_win });
        metrics::counter!(TURNS, "event" => "asked").increment(1);
        marker.put(&self.storage, &self.folder).await?;
        queue.push(marker);
        Ok(marker)
    }
}

fn advisory<T>(result: Result<T>) -> Option<T> {
    let failed = |error: &_| tracing::debug!(%error, "going on without taking turns");
    result.inspect_err(failed).ok()
}
