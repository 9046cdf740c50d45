//! Pauses between the attempts of a request.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(5);
const LONGEST: Duration = Duration::from_secs(1);

/// Waits that double up to a cap.
#[derive(Default)]
pub struct Backoff {
    waits: usize,
}

impl Backoff {
    pub fn waits(&self) -> usize {
        self.waits
    }

    pub async fn wait(&mut self) {
        let pause = FIRST * (1 << self.waits.min(16));
        self.waits += 1;
        tokio::time::sleep(pause.min(LONGEST)).await;
    }
}
