//! Time that a test can skip: for the store's clock, and for every handle's as if it were suspended.

use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

/// When each skip was made, and how long it is.
#[derive(Default)]
pub struct Timeline(Mutex<Vec<(SystemTime, Duration)>>);

impl Timeline {
    /// What the clocks show at a real time.
    pub fn shows(&self, real: SystemTime) -> SystemTime {
        let skips = self.0.lock();
        real + skips
            .iter()
            .filter(|(at, _)| *at <= real)
            .map(|(_, length)| *length)
            .sum::<Duration>()
    }

    pub async fn skip(&self, length: Duration) {
        self.0.lock().push((SystemTime::now(), length));
        // File systems round their times down by a few milliseconds.
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
