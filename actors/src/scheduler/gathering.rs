//! The short wait after a commit for the writers that it has just answered.
//!
//! Without it, closed-loop writers split into two halves that take turns, and each waits two
//! round trips. It is no batching timer: it starts only when a commit ends, so a write to an idle
//! branch never meets it.

use std::time::{Duration, Instant};

/// The resolution of the timers.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const PAUSES_PER_LIMIT: u32 = 6;
/// At a steady rate of arrivals, waiting gains exactly what it costs. This tells a rush from that.
const MARGIN: f64 = 2.0;

#[derive(Debug, Clone)]
pub struct Gathering {
    expected: usize,
    /// How long the last publication took, which is what a write loses by missing the next.
    round_trip: Duration,
    limit: Instant,
    pause: Duration,
    /// The queue's length at the last look, and when that was.
    seen: usize,
    seen_at: Instant,
}

#[derive(Debug, PartialEq)]
pub struct Wait {
    pub arrivals: usize,
    pub until: Instant,
}

impl Gathering {
    /// Waits for the queue to grow from `waiting` to `expected`, for a `share` of `round_trip` at most.
    pub fn new(
        waiting: usize,
        expected: usize,
        round_trip: Duration,
        share: f64,
        now: Instant,
    ) -> Self {
        let limit = round_trip.mul_f64(share);
        Self {
            expected,
            round_trip,
            limit: now + limit,
            pause: (limit / PAUSES_PER_LIMIT).max(SHORTEST_PAUSE),
            seen: waiting,
            seen_at: now,
        }
    }

    /// `None` once everyone is back, the rush is over, or the time is up.
    pub fn wait(&mut self, waiting: usize, now: Instant) -> Option<Wait> {
        if waiting >= self.expected || now >= self.limit {
            return None;
        }
        if now >= self.seen_at + self.pause {
            if !self.has_paid(waiting, now) {
                return None;
            }
            (self.seen, self.seen_at) = (waiting, now);
        }
        Some(Wait {
            arrivals: self.expected - waiting,
            until: self.limit.min(self.seen_at + self.pause),
        })
    }

    /// Whether the last pause saved those who arrived in it more time than it cost those who waited.
    fn has_paid(&self, waiting: usize, now: Instant) -> bool {
        let saved = waiting.saturating_sub(self.seen) as f64 * self.round_trip.as_secs_f64();
        saved > MARGIN * self.seen as f64 * (now - self.seen_at).as_secs_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After a publication of 24 ms, with a limit of 12 ms and a look every 2 ms.
    fn gathering(waiting: usize, expected: usize) -> (Gathering, impl Fn(u64) -> Instant) {
        let start = Instant::now();
        let gathering = Gathering::new(waiting, expected, Duration::from_millis(24), 0.5, start);
        (gathering, move |ms| start + Duration::from_millis(ms))
    }

    #[test]
    fn it_ends_at_once_when_everyone_is_back() {
        let (mut gathering, at) = gathering(2, 10);
        let (arrivals, until) = (1, at(2));
        assert_eq!(gathering.wait(9, at(0)), Some(Wait { arrivals, until }));
        assert_eq!(gathering.wait(10, at(0)), None);
    }

    #[test]
    fn it_ends_when_arrivals_pause() {
        let (mut gathering, at) = gathering(2, 10);
        assert!(gathering.wait(5, at(2)).is_some());
        assert_eq!(gathering.wait(5, at(4)), None);
    }

    #[test]
    fn arrivals_at_a_steady_rate_end_it_at_the_first_look() {
        let (mut gathering, at) = gathering(240, 480);
        assert_eq!(gathering.wait(260, at(2)), None);
    }

    #[test]
    fn a_rush_cannot_hold_it_past_its_limit() {
        let (mut gathering, at) = gathering(0, 1000);
        assert!(gathering.wait(100, at(5)).is_some());
        assert_eq!(
            gathering.wait(900, at(11)).map(|wait| wait.until),
            Some(at(12))
        );
        assert_eq!(gathering.wait(990, at(12)), None);
    }
}
