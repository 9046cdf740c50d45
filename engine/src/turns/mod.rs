//! Fairness between processes that race for the same slots.
//!
//! A busy process always wins, because a loser needs several round trips to catch up. So a loser
//! queues a marker, and the first marker has the turn. Whoever sees it stands back until it is gone,
//! or removes it once its time is up. Only the conditional PUT decides a commit: a marker that is
//! lost, stale or ignored costs time, and nothing else.

mod marker;

use std::time::Duration;

use ferryline_protocol::{LifeId, Result};
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::time::Instant;

use marker::Marker;

use crate::storage::Backoff;
use crate::telemetry::TURNS;
use crate::{Engine, folders};

/// A look also waits for this many wins, so that a quiet publisher hardly ever makes one.
const WINS_PER_LOOK: u32 = 4;
/// One loss may only mean that the head was stale.
const LOSSES_BEFORE_ASKING: u32 = 2;
const SLOWEST_POLL: Duration = Duration::from_millis(40);

/// One process's part in the turns at one sequence of slots. Run one of its futures at a time.
pub struct Turns {
    folder: Path,
    state: Mutex<State>,
}

struct State {
    held: Option<Held>,
    losses_in_a_row: u32,
    wins_since_look: u32,
    looked_at: Instant,
}

#[derive(Clone, Copy)]
struct Held {
    marker: Marker,
    first_win: Option<Instant>,
}

impl Turns {
    /// The turns at a life's catalog.
    pub fn of(life: LifeId) -> Self {
        Self::in_folder(folders::of_life(life))
    }

    pub(crate) fn in_folder(folder: Path) -> Self {
        let state = State {
            held: None,
            losses_in_a_row: 0,
            wins_since_look: 0,
            looked_at: Instant::now(),
        };
        Self {
            folder: folder.join("_turns"),
            state: Mutex::new(state),
        }
    }

    /// Notes a slot that this process got.
    pub fn won(&self) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.losses_in_a_row = 0;
        state.wins_since_look = state.wins_since_look.saturating_add(1);
        if let Some(held) = state.held.as_mut().filter(|held| held.first_win.is_none()) {
            held.first_win = Some(now);
            state.looked_at = now;
        }
    }

    /// Notes a lost race. Returns whether to [`wait`](Self::wait) for a turn before the next.
    pub fn lost(&self) -> bool {
        let mut state = self.state.lock();
        state.losses_in_a_row = state.losses_in_a_row.saturating_add(1);
        state.losses_in_a_row >= LOSSES_BEFORE_ASKING
    }

    /// Whether this process has a marker to [`give_up`](Self::give_up).
    pub fn is_held(&self) -> bool {
        self.held().is_some()
    }

    /// Whether it has published enough to be in someone's way.
    pub fn is_look_due(&self, engine: &Engine) -> bool {
        let (state, interval) = (self.state.lock(), engine.settings.turn_look_interval);
        state.wins_since_look >= WINS_PER_LOOK && state.looked_at.elapsed() >= interval
    }

    /// Ends a turn that is used up. Returns whether the turn is another process's.
    pub async fn look(&self, engine: &Engine) -> bool {
        {
            let mut state = self.state.lock();
            (state.wins_since_look, state.looked_at) = (0, Instant::now());
        }
        let is_used_up = |held: Held| {
            (held.first_win).is_some_and(|since| since.elapsed() >= held.marker.length())
        };
        if self.held().is_some_and(is_used_up) {
            self.give_up(engine).await;
        }
        let queue = advisory(Marker::queue(&engine.storage, &self.folder).await);
        let first = queue.and_then(|queue| queue.first().copied());
        first.is_some_and(|first| Some(first) != self.held().map(|held| held.marker))
    }

    /// Queues for a turn of at least `length`, and waits for it, for `write_timeout` at most.
    /// Returns whether another process's turn came first.
    pub async fn wait(&self, engine: &Engine, length: Duration) -> bool {
        // Markers count whole milliseconds.
        let length = Duration::from_millis(length.min(engine.settings.max_turn).as_millis() as u64);
        let waiting = self.reach_the_front(engine, length);
        let waited = tokio::time::timeout(engine.settings.write_timeout, waiting).await;
        waited.map_or(true, |waited| advisory(waited).unwrap_or(false))
    }

    /// Lets the next process go at once.
    pub async fn give_up(&self, engine: &Engine) {
        let held = self.state.lock().held.take();
        if let Some(held) = held {
            advisory(held.marker.remove(&engine.storage, &self.folder).await);
        }
    }

    fn held(&self) -> Option<Held> {
        self.state.lock().held
    }

    async fn reach_the_front(&self, engine: &Engine, length: Duration) -> Result<bool> {
        let storage = &engine.storage;
        let mut watched: Option<(Marker, Instant, Backoff)> = None;
        loop {
            let mut queue = Marker::queue(storage, &self.folder).await?;
            let own = self.join(engine, &mut queue, length).await?;
            let Some(first) = queue.first().copied().filter(|first| *first != own) else {
                return Ok(watched.is_some());
            };
            watched.take_if(|(marker, ..)| *marker != first);
            let (_, since, polls) = watched.get_or_insert_with(|| {
                metrics::counter!(TURNS, "event" => "waited").increment(1);
                (first, Instant::now(), storage.pauses(SLOWEST_POLL / 2))
            });
            if since.elapsed() >= first.length().min(engine.settings.max_turn) {
                metrics::counter!(TURNS, "event" => "expired").increment(1);
                first.remove(storage, &self.folder).await?;
            } else {
                polls.wait().await;
            }
        }
    }

    /// This process's marker. Unless `queue` has one that is long enough, a new one goes last.
    async fn join(
        &self,
        engine: &Engine,
        queue: &mut Vec<Marker>,
        mut length: Duration,
    ) -> Result<Marker> {
        match self.held() {
            Some(Held { marker, .. }) if queue.contains(&marker) => {
                if marker.length() >= length {
                    return Ok(marker);
                }
                queue.retain(|other| *other != marker);
                self.give_up(engine).await;
                // Some slack, or a slightly longer need would send it to the back again.
                length = length.saturating_mul(2);
            }
            // Its last turn ran out before it had published anything.
            Some(held) if held.first_win.is_none() => length = length.max(2 * held.marker.length()),
            _ => {}
        }
        let length = length.clamp(engine.settings.turn, engine.settings.max_turn);
        let marker = Marker::behind(queue, engine.ambient.random(), length);
        let first_win = None;
        self.state.lock().held = Some(Held { marker, first_win });
        metrics::counter!(TURNS, "event" => "asked").increment(1);
        marker.put(&engine.storage, &self.folder).await?;
        queue.push(marker);
        Ok(marker)
    }
}

fn advisory<T>(result: Result<T>) -> Option<T> {
    let failed = |error: &_| tracing::debug!(%error, "going on without taking turns");
    result.inspect_err(failed).ok()
}
