//! How long a branch whose actors keep failing waits for the next.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ferryline_engine::Backoff;
use ferryline_protocol::Random;
use tokio::time::Instant;

const FIRST_DELAY: Duration = Duration::from_millis(10);
/// A branch that goes this many of the longest delays without a failure starts afresh.
const DELAYS_TO_FORGET: u32 = 4;

pub struct Backoffs {
    longest: Duration,
    limit: usize,
    random: Random,
    failures: HashMap<Arc<str>, Failures>,
}

struct Failures {
    backoff: Backoff,
    last: Instant,
    delay: Duration,
}

impl Backoffs {
    /// It remembers `limit` branches at most.
    pub fn new(longest: Duration, limit: usize, random: Random) -> Self {
        Self {
            longest,
            limit,
            random,
            failures: HashMap::new(),
        }
    }

    pub fn note_failure(&mut self, branch: &Arc<str>, now: Instant) {
        let memory = self.longest * DELAYS_TO_FORGET;
        self.failures
            .retain(|_, failures| now < failures.last + memory);
        if let Some(failures) = self.failures.get_mut(branch) {
            (failures.delay, failures.last) = (failures.backoff.pause().min(self.longest), now);
        } else if self.failures.len() < self.limit {
            let backoff = Backoff::new(FIRST_DELAY, self.longest, self.random.next());
            let (last, delay) = (now, Duration::ZERO);
            self.failures.insert(
                branch.clone(),
                Failures {
                    backoff,
                    last,
                    delay,
                },
            );
        }
    }

    /// What is left of the branch's delay. A first failure has none.
    pub fn delay(&self, branch: &str, now: Instant) -> Option<Duration> {
        let failures = self.failures.get(branch)?;
        let end = failures.last + failures.delay;
        (now < end).then(|| end - now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_cap_for_that_branch_alone_and_are_forgotten() {
        let (mut backoffs, now) = (
            Backoffs::new(Duration::from_millis(50), 8, Random::new(Some(1))),
            Instant::now(),
        );
        let mut fail = |at| {
            backoffs.note_failure(&"a".into(), at);
            assert_eq!(backoffs.delay("b", at), None);
            backoffs.delay("a", at).map_or(0, |delay| delay.as_millis())
        };
        let delays = [now; 6].map(&mut fail);
        assert!(
            matches!(delays, [0, 10..20, 20..40, 40..=50, 50, 50]),
            "{delays:?}"
        );
        assert_eq!(fail(now + Duration::from_millis(200)), 0);
    }
}
