//! The engine's only source of time and randomness.

use chrono::{DateTime, SubsecRound, Utc};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};

/// The clock and the random numbers behind every id and file name.
pub struct Ambient {
    random: Mutex<StdRng>,
}

impl Ambient {
    pub fn from_system() -> Self {
        let random = Mutex::new(StdRng::from_os_rng());
        Self { random }
    }

    pub fn random(&self) -> u64 {
        self.random.lock().next_u64()
    }

    pub fn now(&self) -> DateTime<Utc> {
        Utc::now().trunc_subsecs(6)
    }
}
