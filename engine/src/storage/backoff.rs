//! Pauses between the attempts of a request.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(5);

/// Waits that double up to a cap.
pub struct Backoff {
    waits: usize,
    longest: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self::up_to(Duration::from_secs(1))
    }
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Self {
        Self { waits: 0, longest }
    }

    pub fn waits(&self) -> usize {
        self.waits
    }

    pub async fn wait(&mut self) {
        let pause = FIRST * (1 << self.waits.min(16));
        self.waits += 1;
        tokio::time::sleep(pause.min(self.longest)).await;
    }
}
