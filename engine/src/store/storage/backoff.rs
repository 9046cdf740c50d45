//! Pauses between the attempts of a request.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Waits that double up to a cap. Each is stretched by a random share of itself, so that callers
/// who failed together do not return together.
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    /// The first wait is at least `first`, and none is over twice `longest`.
    pub fn new(first: Duration, longest: Duration, seed: u64) -> Self {
        let waits = ExponentialBuilder::new()
            .with_min_delay(first)
            .with_max_delay(longest)
            .without_max_times()
            .with_jitter()
            .with_jitter_seed(seed);
        Self(waits.build())
    }

    /// The next wait.
    pub fn pause(&mut self) -> Duration {
        self.0.next().unwrap_or_default()
    }

    pub(crate) async fn wait(&mut self) {
        tokio::time::sleep(self.pause()).await;
    }
}
