//! What the coordinators of a run share: the time, the seed, the faults and the store's memory.

use std::collections::{BTreeMap, HashMap};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, SystemTime};

use ferryline_protocol::Settings;
use object_store::PutPayload;
use object_store::path::Path;
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use tokio::time::Instant;

use crate::coverage::Coverage;
use crate::faults::{FaultPlan, Trouble};
use crate::{Simulation, settings};

/// What a virtual clock shows at first: the start of 2030.
const VIRTUAL_EPOCH: Duration = Duration::from_secs(1_893_456_000);

/// Each use of the seed has its own numbers, so that none disturbs another.
#[derive(Clone, Copy)]
pub enum Stream {
    Writer = 1,
    Faults,
    Settings,
    Link,
    Network,
}

#[derive(Debug)]
pub struct World {
    pub options: Simulation,
    pub settings: Settings,
    pub plan: FaultPlan,
    born: Instant,
    /// When the load began, and with it the faults.
    pub start: OnceLock<Instant>,
    /// Those made during the load.
    pub requests: AtomicU64,
    /// Every request, on a virtual clock.
    pub trace: Mutex<Vec<String>>,
    /// When each object was written, on a virtual clock.
    pub stamps: Mutex<HashMap<Path, SystemTime>>,
    /// The first bytes that each object had, if cleanup runs.
    pub archive: Mutex<BTreeMap<Path, PutPayload>>,
    pub coverage: Coverage,
}

impl World {
    pub fn new(options: Simulation) -> Self {
        let mut world = Self {
            settings: options.settings.clone(),
            options,
            plan: FaultPlan::default(),
            born: Instant::now(),
            start: OnceLock::new(),
            requests: AtomicU64::new(0),
            trace: Mutex::default(),
            stamps: Mutex::default(),
            archive: Mutex::default(),
            coverage: Coverage::default(),
        };
        let options = &world.options;
        if options.faults {
            world.plan = FaultPlan::draw(
                world.random(Stream::Faults, 0),
                options.duration,
                options.coordinators as usize,
            );
        }
        if options.vary_settings {
            let random = world.random(Stream::Settings, 0);
            world.settings = settings::vary(options.settings.clone(), random, options.round_trip());
        }
        world
    }

    pub fn random(&self, stream: Stream, index: u64) -> SmallRng {
        let parts = [self.options.seed, stream as u64, index].map(u64::to_le_bytes);
        SmallRng::seed_from_u64(ferryline_protocol::Checksum::of(parts.as_flattened()).0)
    }

    /// How far into the load an instant is.
    pub fn time_of(&self, instant: Instant) -> Duration {
        self.start.get().map_or(Duration::ZERO, |start| {
            instant.saturating_duration_since(*start)
        })
    }

    /// How far into the load it is, while that lasts.
    pub fn load_time(&self) -> Option<Duration> {
        self.start
            .get()
            .map(Instant::elapsed)
            .filter(|time| *time < self.options.duration)
    }

    /// The true time of day, which the store keeps.
    pub fn now(&self) -> SystemTime {
        match self.options.virtual_time {
            true => SystemTime::UNIX_EPOCH + VIRTUAL_EPOCH + self.born.elapsed(),
            false => SystemTime::now(),
        }
    }

    /// What a coordinator's clock shows.
    pub fn clock_of(&self, coordinator: usize) -> SystemTime {
        let episodes = self
            .load_time()
            .into_iter()
            .flat_map(|time| self.plan.at(time));
        episodes.fold(self.now(), |time, episode| match episode.trouble {
            Trouble::Skew(victim, millis) if victim == coordinator => {
                self.coverage.reach("episode", episode.trouble);
                let skew = Duration::from_millis(millis.unsigned_abs());
                if millis < 0 { time - skew } else { time + skew }
            }
            _ => time,
        })
    }
}
