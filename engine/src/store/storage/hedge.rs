//! Hedging: a late request is sent a second time, and the copy is its *twin*. A cloud's slow
//! answers come from one connection or one server, so the twin usually takes no longer than any
//! other request.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use futures::TryFutureExt;
use futures::future::{Either, select};
use object_store::Result;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::failure::Failure;
use crate::telemetry::HEDGES;

/// How many recent requests of a class its median is taken from, and the fewest that it needs.
const SAMPLES: usize = 32;
const FEWEST_SAMPLES: usize = 8;
/// Below this, a delay is more likely this machine's than the store's.
const SHORTEST: Duration = Duration::from_millis(10);
/// The share of requests that may get a twin for being late, and how many can be saved up.
const SHARE: f64 = 0.03;
const MAX_CREDIT: f64 = 16.0;
/// A request that makes no progress for this long has stalled. Stalls have a small budget of their
/// own, so that they get a twin even in a new process, or when late requests have used up theirs.
const STALL: Duration = Duration::from_millis(750);
const STALL_INTERVAL: Duration = Duration::from_secs(1);
const STALL_BURST: u32 = 3;
/// The pace to expect of an upload before any of its size has been timed.
const BYTES_PER_SECOND: f64 = (4 << 20) as f64;
const QUIET_AFTER_THROTTLING: Duration = Duration::from_secs(5);
const WRITE_CLASSES: usize = 6;

/// Requests that take about as long as each other.
#[derive(Clone, Copy)]
pub enum Class {
    /// Until its answer begins.
    Read,
    List,
    /// Of so many bytes.
    Write(usize),
}

impl Class {
    fn index(self) -> usize {
        match self {
            Self::Read => WRITE_CLASSES,
            Self::List => WRITE_CLASSES + 1,
            // Up to 64 KiB, and then by factors of four.
            Self::Write(bytes) => ((bytes >> 14).max(1).ilog(4) as usize).min(WRITE_CLASSES - 1),
        }
    }
}

/// When an answer's first and latest bytes came.
#[derive(Default)]
pub struct Progress(Mutex<Option<(Instant, Instant)>>);

impl Progress {
    pub fn note(&self) {
        let now = Instant::now();
        self.0.lock().get_or_insert((now, now)).1 = now;
    }

    fn times(&self) -> Option<(Instant, Instant)> {
        *self.0.lock()
    }
}

#[derive(Debug)]
pub struct Hedger(Mutex<State>);

#[derive(Debug)]
struct State {
    recent: [VecDeque<Duration>; WRITE_CLASSES + 2],
    credit: f64,
    /// When the budget for stalls is full again.
    stall_budget_full_at: Instant,
    quiet_until: Instant,
}

impl Hedger {
    pub fn new() -> Self {
        Self(Mutex::new(State {
            recent: Default::default(),
            credit: 0.0,
            stall_budget_full_at: Instant::now(),
            quiet_until: Instant::now(),
        }))
    }

    /// Makes one `attempt`, and another beside it if that is late.
    pub async fn race<T, F: Future<Output = Result<T>>>(
        &self,
        class: Class,
        progress: &Progress,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let attempt = || attempt().inspect_err(|fault| self.note_fault(fault));
        let started = Instant::now();
        let result = with_twins(attempt, || self.twin_is_due(class, progress)).await;
        if decides(&result) {
            let answered = progress.times().map_or_else(Instant::now, |times| times.0);
            self.0.lock().record(class, answered - started);
        }
        result
    }

    fn note_fault(&self, fault: &object_store::Error) {
        if Failure::of(fault) == Failure::Throttled {
            self.0.lock().quiet_until = Instant::now() + QUIET_AFTER_THROTTLING;
        }
    }

    async fn twin_is_due(&self, class: Class, progress: &Progress) {
        let (started, (late, stalled)) = (Instant::now(), self.0.lock().thresholds(class));
        if let Some(late) = late {
            sleep_until(started + late).await;
            if progress.times().is_none() && self.0.lock().spend_credit() {
                return;
            }
        }
        let mut due = started + stalled;
        loop {
            sleep_until(due).await;
            due = match progress.times() {
                Some((_, latest)) if latest.elapsed() < stalled => latest + stalled,
                _ if self.0.lock().spend_on_stall() => return,
                _ => Instant::now() + STALL,
            };
        }
    }
}

impl State {
    /// After how long a request is late, if that is known yet, and after how long it has stalled.
    fn thresholds(&self, class: Class) -> (Option<Duration>, Duration) {
        let mut recent = Vec::from(self.recent[class.index()].clone());
        let count = recent.len();
        let late = match class {
            _ if count > 0 => 2 * *recent.select_nth_unstable(count / 2).1,
            Class::Write(bytes) => STALL + Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND),
            Class::Read | Class::List => STALL,
        };
        let is_known = count >= FEWEST_SAMPLES;
        (is_known.then_some(late.max(SHORTEST)), late.max(STALL))
    }

    fn record(&mut self, class: Class, took: Duration) {
        let recent = &mut self.recent[class.index()];
        recent.truncate(SAMPLES - 1);
        recent.push_front(took);
        self.credit = (self.credit + SHARE).min(MAX_CREDIT);
    }

    fn spend_credit(&mut self) -> bool {
        let may = self.credit >= 1.0 && self.quiet_until <= Instant::now();
        self.credit -= f64::from(may);
        may
    }

    fn spend_on_stall(&mut self) -> bool {
        let now = Instant::now();
        if now < self.quiet_until || self.stall_budget_full_at > now + STALL_BURST * STALL_INTERVAL
        {
            return self.spend_credit();
        }
        self.stall_budget_full_at = self.stall_budget_full_at.max(now) + STALL_INTERVAL;
        true
    }
}

/// "Already exists" decides too, though it may be about the other twin: the caller reads the slot.
fn decides<T>(result: &Result<T>) -> bool {
    (result.as_ref().err()).is_none_or(|fault| Failure::of(fault) == Failure::Answer)
}

/// One twin runs at a time. If it fails, another follows when that is due.
async fn with_twins<T, F: Future<Output = Result<T>>, Due: Future>(
    attempt: impl Fn() -> F,
    due: impl Fn() -> Due,
) -> Result<T> {
    let (mut first, mut failed) = (pin!(attempt()), None);
    let count = |outcome| metrics::counter!(HEDGES, "outcome" => outcome).increment(1);
    loop {
        if let Either::Left((result, _)) = select(&mut first, pin!(due())).await {
            return after(failed, result);
        }
        let (result, twin) = match select(&mut first, Box::pin(attempt())).await {
            Either::Left((result, twin)) => (after(failed.take(), result), Some(twin)),
            Either::Right((result, _)) => (after(failed.take(), result), None),
        };
        count(if twin.is_none() && decides(&result) {
            "won"
        } else {
            "lost"
        });
        if decides(&result) {
            return result;
        }
        failed = result.err();
        if let Some(twin) = twin {
            return after(failed, twin.await);
        }
    }
}

/// The refusal of one attempt does not show that another, which `failed` earlier, has not landed.
fn after<T>(failed: Option<object_store::Error>, result: Result<T>) -> Result<T> {
    result.map_err(|fault| {
        failed
            .filter(|_| !Failure::of(&fault).may_land())
            .unwrap_or(fault)
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    /// How long a request took, and how many attempts. The first takes `millis`, a twin 30 ms.
    async fn send(hedger: &Hedger, millis: u64) -> (u128, usize) {
        let (started, attempts) = (Instant::now(), AtomicUsize::new(0));
        let attempt = async || {
            let is_first = attempts.fetch_add(1, Relaxed) == 0;
            tokio::time::sleep(Duration::from_millis(if is_first { millis } else { 30 })).await;
            Ok(())
        };
        let progress = Progress::default();
        hedger.race(Class::Read, &progress, attempt).await.unwrap();
        (started.elapsed().as_millis(), attempts.into_inner())
    }

    #[tokio::test(start_paused = true)]
    async fn a_twin_leaves_at_twice_the_median_or_once_the_request_has_stalled() {
        let hedger = Hedger::new();
        assert_eq!(send(&hedger, 8000).await, (780, 2));
        for _ in 0..40 {
            assert_eq!(send(&hedger, 30).await, (30, 1));
        }
        assert_eq!(send(&hedger, 8000).await, (90, 2));
        assert_eq!(send(&hedger, 500).await, (500, 1));
        assert_eq!(send(&hedger, 8000).await, (780, 2));
    }

    #[tokio::test(start_paused = true)]
    async fn twins_are_a_few_percent_however_slow_the_tail_is() {
        let (hedger, mut attempts) = (Hedger::new(), 0);
        for request in 0..1000 {
            attempts += send(&hedger, if request % 3 == 0 { 200 } else { 30 })
                .await
                .1;
        }
        assert!((1020..=1030).contains(&attempts), "{attempts}");
    }

    #[tokio::test(start_paused = true)]
    async fn no_twin_leaves_while_the_store_throttles() {
        let hedger = Hedger::new();
        hedger.note_fault(&object_store::Error::Generic {
            store: "test",
            source: "SlowDown".into(),
        });
        assert_eq!(send(&hedger, 4000).await, (4000, 1));
        assert_eq!(send(&hedger, 20_000).await.1, 2);
    }
}
