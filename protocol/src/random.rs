//! The random numbers behind ids, file names and jitter.

use std::sync::Arc;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};

/// One sequence of random numbers, which its clones share.
#[derive(Debug, Clone)]
pub struct Random(Arc<Mutex<StdRng>>);

impl Random {
    /// Only a simulation may give a store a seed: two handles with the same one would overwrite
    /// each other's files.
    pub fn new(seed: Option<u64>) -> Self {
        let generator = seed.map_or_else(StdRng::from_os_rng, StdRng::seed_from_u64);
        Self(Arc::new(generator.into()))
    }

    /// The next number.
    pub fn next(&self) -> u64 {
        self.0.lock().next_u64()
    }
}
