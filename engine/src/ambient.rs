//! The engine's only source of time and randomness.

use std::cell::Cell;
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
    /// Only a simulation may give a seed: two handles with the same one would overwrite each other's files.
    pub fn new(clock: Clock, seed: Option<u64>) -> Self {
        let random = Mutex::new(seed.map_or_else(StdRng::from_os_rng, StdRng::seed_from_u64));
        Self { random, clock }
    }

    pub(crate) fn random(&self) -> u64 {
        self.random.lock().next_u64()
    }

    pub(crate) fn now(&self) -> DateTime<Utc> {
        DateTime::<Utc>::from((self.clock)()).trunc_subsecs(6)
    }

    pub(crate) fn moment(&self) -> Moment {
        Moment {
            instant: Instant::now(),
            wall: (self.clock)(),
        }
    }

    /// Whether a slot that was empty at `since` cannot have been filled and freed again by now.
    /// Only a share of the `window` is trusted, since the store measures it by another clock.
    pub(crate) fn is_within(&self, window: Duration, since: Moment) -> bool {
        const TRUSTED_SHARE: u32 = 4;
        let by_wall = (self.clock)()
            .duration_since(since.wall)
            .unwrap_or_default();
        since.instant.elapsed().max(by_wall) < window / TRUSTED_SHARE
    }
}

thread_local! {
    static WAITS_FOR_ENCODING: Cell<bool> = const { Cell::new(false) };
}

/// From now on, this thread does nothing else while Lance's pool encodes for it. A virtual clock
/// then stands still meanwhile, and no task's turn depends on how long that takes.
pub fn wait_for_encoding_on_this_thread() {
    WAITS_FOR_ENCODING.set(true);
}

/// Runs a step of Lance's encoder, which awaits nothing but its pool.
pub(crate) async fn encoding<T>(step: impl Future<Output = T>) -> T {
    match WAITS_FOR_ENCODING.get() {
        true => futures::executor::block_on(tokio::task::unconstrained(step)),
        false => step.await,
    }
}
