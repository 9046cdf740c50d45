//! Opening a store, and creating one.

use std::sync::Arc;

use ferryline_protocol::{Error, ErrorCode, LifeId, Refs, Result, Schema, Settings, Terms};
use tokio::sync::Semaphore;

use crate::ambient::{Ambient, Moment};
use crate::cache::Caches;
use crate::lanes::Lanes;
use crate::memory::Memory;
use crate::registry::{self, Registry, RegistryVersion, already_a_store, require_vacant};
use crate::search::MAX_INDEX_REQUESTS;
use crate::sql::MAX_QUERY_THREADS;
use crate::storage::{Location, Outcome, Storage};
use crate::{Engine, Runtimes, commit};

impl Engine {
    /// Opens an existing store.
    pub async fn open(
        location: Location,
        mut settings: Settings,
        ambient: Ambient,
        runtimes: &Runtimes,
    ) -> Result<Arc<Self>> {
        settings.check()?;
        let asked = ambient.moment();
        let memory = Memory::divide(&mut settings);
        let storage = location.connect(&settings, &runtimes.io, ambient.random(), false);
        let storage = storage.await?;
        let Some(registry) = RegistryVersion::newest(&storage).await? else {
            let message = format!("{} is not a Ferryline store", storage.uri());
            return Err(Error::new(ErrorCode::NotFound, message).with_hint(
                "check the location, or create a store with `ferryline init --schema FILE`",
            ));
        };
        Self::assemble(
            storage,
            (settings, memory),
            ambient,
            (registry, asked),
            runtimes,
        )
    }

    /// Creates a store in an empty location. It exists once its registry does, which comes last.
    pub async fn create(
        location: Location,
        mut settings: Settings,
        ambient: Ambient,
        runtimes: &Runtimes,
        schema: Schema,
        terms: Terms,
    ) -> Result<Arc<Self>> {
        settings.check()?;
        terms.check()?;
        let memory = Memory::divide(&mut settings);
        let storage = location.connect(&settings, &runtimes.io, ambient.random(), true);
        let storage = storage.await?;
        require_vacant(&storage).await?;
        let life = LifeId(ambient.random());
        let refs = Refs::first(life, settings.safety_window);
        let registry = RegistryVersion { number: 1, refs };
        let bytes = registry.encode(ambient.random())?;
        let known = (registry, ambient.moment());
        let engine = Self::assemble(storage, (settings, memory), ambient, known, runtimes)?;
        let first = commit::first_life(&engine, life, schema, &terms).await?;
        let slots = registry::slots(&engine.storage);
        match slots
            .claim(1, bytes, engine.settings.publish_timeout)
            .await?
        {
            Outcome::Won => Ok(engine),
            Outcome::Lost(_) => Err(already_a_store(&engine.storage)),
            Outcome::Unknown(cause) => Err(Error::in_doubt(first, cause)
                .with_hint("create the store again; `already_exists` then means that it was made")),
        }
    }

    fn assemble(
        storage: Storage,
        (settings, memory): (Settings, Memory),
        ambient: Ambient,
        (registry, confirmed): (RegistryVersion, Moment),
        runtimes: &Runtimes,
    ) -> Result<Arc<Self>> {
        crate::telemetry::describe();
        // Lance starts its threads on first use. It never recovers from failing to, and they would
        // inherit the low priority of a read.
        drop(lance_core::utils::tokio::spawn_cpu(|| Ok::<_, Error>(())));
        Ok(Arc::new(Self {
            caches: Caches::new(&settings)?,
            memory,
            compaction_lanes: Lanes::default(),
            index_lane: Semaphore::new(1),
            index_requests: Semaphore::new(MAX_INDEX_REQUESTS),
            query_threads: Arc::new(Semaphore::new(MAX_QUERY_THREADS)),
            safety_window: registry.refs.safety_window,
            registry: Registry::new(registry, confirmed),
            io: runtimes.io.clone(),
            reads: runtimes.reads.clone(),
            storage,
            settings,
            ambient,
        }))
    }
}
