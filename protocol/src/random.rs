//! The random numbers behind ids, file names and jitter.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};

/// One sequence of random numbers, which its clones share.
#[derive(Debug, Clone)]
pub struct Random(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    generator: StdRng,
    /// The upper half of the latest ascending id.
    latest: u64,
    follows_the_clock: bool,
}

impl Random {
    /// Only a simulation may give a store a seed: two handles with the same one would overwrite
    /// each other's files.
    pub fn new(seed: Option<u64>) -> Self {
        let generator = seed.map_or_else(StdRng::from_os_rng, StdRng::seed_from_u64);
        Self(Arc::new(Mutex::new(State {
            generator,
            latest: 0,
            follows_the_clock: seed.is_none(),
        })))
    }

    /// The next number.
    pub fn next(&self) -> u64 {
        self.0.lock().generator.next_u64()
    }

    /// An id above the earlier ones: the time in nanoseconds, and then 64 random bits.
    pub fn ascending(&self) -> u128 {
        let mut state = self.0.lock();
        let now = state
            .follows_the_clock
            .then(|| UNIX_EPOCH.elapsed().unwrap_or_default());
        state.latest = (now.unwrap_or_default().as_nanos() as u64).max(state.latest + 1);
        u128::from(state.latest) << u64::BITS | u128::from(state.generator.next_u64())
    }
}
