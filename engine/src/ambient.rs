//! The engine's only source of time and randomness.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, SubsecRound, Utc};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use tokio::time::Instant;

/// Tells the time of day.
pub type Clock = Arc<dyn Fn() -> SystemTime + Send + Sync>;

/// The clock and the random numbers behind every id and file name.
pub struct Ambient {
    random: Mutex<StdRng>,
    clock: Clock,
}

/// A point in time by both clocks. The monotonic one stands still while the machine is suspended,
/// and the other can be set back, so whichever has run further counts.
#[derive(Debug, Clone, Copy)]
pub struct Moment {
    instant: Instant,
    wall: SystemTime,
}

impl Ambient {
    pub fn new(clock: Clock) -> Self {
        let random = Mutex::new(StdRng::from_os_rng());
        Self { random, clock }
    }

    pub fn random(&self) -> u64 {
        self.random.lock().next_u64()
    }

    pub fn now(&self) -> DateTime<Utc> {
        DateTime::<Utc>::from((self.clock)()).trunc_subsecs(6)
    }

    pub fn moment(&self) -> Moment {
        Moment {
            instant: Instant::now(),
            wall: (self.clock)(),
        }
    }

    /// Whether a slot that was empty at `since` cannot have been filled and freed again by now.
    /// Only a share of the `window` is trusted, since the store measures it by another clock.
    pub fn is_within(&self, window: Duration, since: Moment) -> bool {
        const TRUSTED_SHARE: u32 = 4;
        let by_wall = (self.clock)()
            .duration_since(since.wall)
            .unwrap_or_default();
        since.instant.elapsed().max(by_wall) < window / TRUSTED_SHARE
    }
}
