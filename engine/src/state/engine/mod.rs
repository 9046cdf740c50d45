//! An open store: the parts that all its branches share.

mod jobs;
mod writable;

use std::sync::Arc;

use ferryline_protocol::{KeySet, LifeId, Random, Settings};

use jobs::Jobs;
pub use jobs::{Claim, MAX_INDEX_REQUESTS};

use crate::error::Result;
use crate::resources::clock::{Clock, Moment};
use crate::resources::memory::Memory;
use crate::resources::runtimes::Runtimes;
use crate::state::catalog::Catalogs;
use crate::store::folders;
use crate::store::peers::PeerEntries;
use crate::store::registry::{CleanupRetries, Registry, RegistryVersion};
use crate::store::storage::Storage;
use crate::store::turns::Turns;
use crate::tables::table::{Caches, TableStore};

/// What the process gives a store.
pub struct Environment {
    /// Stamps commits, and tells how long the process was paused.
    pub clock: Clock,
    /// Makes ids and file names.
    pub random: Random,
    /// Runs its work.
    pub runtimes: Runtimes,
}

/// An open store.
#[derive(Clone)]
pub struct Engine {
    /// The limits in force.
    pub settings: Arc<Settings>,
    /// The budget that work takes its memory from.
    pub memory: Arc<Memory>,
    /// The threads that work runs on.
    pub runtimes: Runtimes,
    /// The source of ids and of jitter.
    pub random: Random,
    /// The time of day.
    pub clock: Clock,
    pub(crate) storage: Arc<Storage>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) tables: Arc<TableStore>,
    pub(crate) catalogs: Arc<Catalogs>,
    pub(crate) jobs: Arc<Jobs>,
    /// For the hashes in footprints.
    seed: u64,
}

impl Engine {
    pub(crate) fn new(
        storage: Storage,
        (settings, memory): (Settings, Memory),
        Environment {
            clock,
            random,
            runtimes,
        }: Environment,
        known: (RegistryVersion, Moment),
    ) -> Result<Self> {
        let (storage, settings) = (Arc::new(storage), Arc::new(settings));
        let sources = (clock.clone(), random.clone());
        let registry = Registry::new(
            storage.clone(),
            settings.clone(),
            sources,
            runtimes.io.clone(),
            known,
        );
        let tables = TableStore {
            storage: storage.clone(),
            settings: settings.clone(),
            work: memory.work.clone(),
            random: random.clone(),
            runtimes: runtimes.clone(),
            caches: Caches::new(&settings)?,
        };
        Ok(Self {
            catalogs: Arc::new(Catalogs::new(storage.clone(), settings.clone())?),
            registry: Arc::new(registry),
            tables: Arc::new(tables),
            jobs: Arc::default(),
            seed: random.next(),
            settings,
            memory: Arc::new(memory),
            runtimes,
            random,
            clock,
            storage,
        })
    }

    /// The same store through a view that [caches](Storage::memoized) catalog versions.
    pub(crate) fn memoized(&self) -> Result<Self> {
        let storage = Arc::new(self.storage.memoized(self.settings.history_cache_bytes)?);
        Ok(Self {
            catalogs: Arc::new(Catalogs::new(storage.clone(), self.settings.clone())?),
            storage,
            ..self.clone()
        })
    }

    /// The store's root.
    pub fn uri(&self) -> &str {
        self.storage.uri()
    }

    /// This process's handle for taking turns with others at a life's catalog.
    pub fn turns(&self, life: LifeId) -> Turns {
        let (storage, settings) = (self.storage.clone(), self.settings.clone());
        Turns::new(
            storage,
            settings,
            self.random.clone(),
            folders::of_life(life),
        )
    }

    /// A view of the entries by which processes know each other.
    pub fn peer_entries(&self) -> PeerEntries {
        PeerEntries::new(self.storage.clone(), self.clock.clone())
    }

    /// The present, for telling later whether a cleanup can have freed what is stored after it.
    pub fn moment(&self) -> Moment {
        self.clock.moment()
    }

    /// An empty half of a footprint.
    pub(crate) fn key_set(&self) -> KeySet {
        KeySet::new(self.settings.max_footprint_keys, self.seed)
    }

    /// The retry budget of a call that begins now, for when a cleanup removes what it reads.
    pub fn cleanup_retries(&self) -> CleanupRetries<'_> {
        CleanupRetries::new(&self.registry)
    }
}
