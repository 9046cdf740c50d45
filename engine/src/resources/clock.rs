//! The engine's only source of the time of day.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, SubsecRound, Utc};
use tokio::time::Instant;

/// Tells the time of day.
#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> SystemTime + Send + Sync>);

/// A point in time by both clocks. The monotonic one stands still while the machine is suspended,
/// and the other can be set back, so whichever has run further counts.
#[derive(Debug, Clone, Copy)]
pub struct Moment {
    instant: Instant,
    wall: SystemTime,
}

impl Clock {
    /// A clock that asks `now`.
    pub fn new(now: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        Self(Arc::new(now))
    }

    /// The time, to the microsecond.
    pub fn now(&self) -> DateTime<Utc> {
        DateTime::<Utc>::from(self.0()).trunc_subsecs(6)
    }

    pub(crate) fn moment(&self) -> Moment {
        Moment {
            instant: Instant::now(),
            wall: self.0(),
        }
    }

    pub(crate) fn elapsed(&self, since: Moment) -> Duration {
        let by_wall = self.0().duration_since(since.wall).unwrap_or_default();
        since.instant.elapsed().max(by_wall)
    }
}
