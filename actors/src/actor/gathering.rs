//! The short wait after a commit for the writers that it has just answered.
//!
//! Without it, closed-loop writers split into two halves that take turns, and each waits two
//! round trips. It is no batching timer: it starts only when a commit ends, so a write to an idle
//! branch never meets it.

use std::time::Duration;

use tokio::time::Instant;

/// The resolution of tokio's timers.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const PAUSES_PER_LIMIT: u32 = 3;

pub struct Gathering {
    expected: usize,
    limit: Instant,
    pause: Duration,
    /// The line's length at the last look, and when to look again.
    seen: usize,
    next_look: Instant,
}

#[derive(Debug, PartialEq)]
pub struct Wait {
    pub arrivals: usize,
    pub until: Instant,
}

impl Gathering {
    /// Waits for the line to grow from `waiting` to `expected`, for `limit` at most.
    pub fn new(waiting: usize, expected: usize, limit: Duration, now: Instant) -> Self {
        let pause = (limit / PAUSES_PER_LIMIT).max(SHORTEST_PAUSE);
        Self {
            expected,
            limit: now + limit,
            pause,
            seen: waiting,
            next_look: now + pause,
        }
    }

    /// `None` once everyone is back, arrivals have paused, or the time is up.
    pub fn wait(&mut self, waiting: usize, now: Instant) -> Option<Wait> {
        if waiting >= self.expected || now >= self.limit {
            return None;
        }
        if now >= self.next_look {
            if waiting <= self.seen {
                return None;
            }
            (self.seen, self.next_look) = (waiting, now + self.pause);
        }
        Some(Wait {
            arrivals: self.expected - waiting,
            until: self.next_look.min(self.limit),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gathering() -> (Gathering, impl Fn(u64) -> Instant) {
        let start = Instant::now();
        let gathering = Gathering::new(2, 10, Duration::from_millis(6), start);
        (gathering, move |ms| start + Duration::from_millis(ms))
    }

    #[test]
    fn it_ends_at_once_when_everyone_is_back() {
        let (mut gathering, at) = gathering();
        let (arrivals, until) = (1, at(2));
        assert_eq!(gathering.wait(9, at(0)), Some(Wait { arrivals, until }));
        assert_eq!(gathering.wait(10, at(0)), None);
    }

    #[test]
    fn it_ends_when_arrivals_pause() {
        let (mut gathering, at) = gathering();
        assert!(gathering.wait(5, at(2)).is_some());
        assert_eq!(gathering.wait(5, at(4)), None);
    }

    #[test]
    fn a_trickle_cannot_hold_it_past_its_limit() {
        let (mut gathering, at) = gathering();
        assert!(gathering.wait(3, at(2)).is_some());
        assert_eq!(gathering.wait(4, at(5)).map(|wait| wait.until), Some(at(6)));
        assert_eq!(gathering.wait(5, at(6)), None);
    }
}
