//! One handle's connection to a store, and what all its branches share.

use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::runtime_env::RuntimeEnv;
use ferryline_protocol::text::quoted;
use ferryline_protocol::{Error, ErrorCode, LifeId, Refs, Result, Schema, Settings, Terms};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::ambient::{Ambient, Moment};
use crate::cache::Caches;
use crate::compaction::Lanes;
use crate::registry::{self, Registry, RegistryVersion};
use crate::search::MAX_INDEX_REQUESTS;
use crate::storage::{Location, Outcome, Storage};
use crate::{catalog, commit, maintenance, table};

/// An open store.
pub struct Engine {
    pub(crate) storage: Storage,
    pub(crate) settings: Settings,
    pub(crate) ambient: Ambient,
    pub(crate) caches: Caches,
    pub(crate) sql_runtime: Arc<RuntimeEnv>,
    pub(crate) compaction_lanes: Lanes,
    /// One index is built at a time.
    pub(crate) index_lane: Semaphore,
    pub(crate) index_requests: Semaphore,
    pub(crate) registry: Registry,
    pub(crate) safety_window: Duration,
    pub(crate) io: Handle,
}

impl Engine {
    /// Opens an existing store. Connections to it run on `io`.
    pub async fn open(
        location: Location,
        settings: Settings,
        ambient: Ambient,
        io: &Handle,
    ) -> Result<Arc<Self>> {
        settings.check()?;
        let asked = ambient.moment();
        let storage = location.connect(&settings, io, false)?;
        let Some(registry) = RegistryVersion::newest(&storage).await? else {
            let message = format!("{} is not a Ferryline store", storage.uri());
            return Err(Error::new(ErrorCode::NotFound, message).with_hint(
                "check the location, or create a store with `ferryline init --schema FILE`",
            ));
        };
        Self::assemble(storage, settings, ambient, (registry, asked), io)
    }

    /// Creates a store in an empty location. It exists once its registry does, which comes last.
    pub async fn create(
        location: Location,
        settings: Settings,
        ambient: Ambient,
        io: &Handle,
        schema: Schema,
        terms: Terms,
    ) -> Result<Arc<Self>> {
        settings.check()?;
        terms.check()?;
        let storage = location.connect(&settings, io, true)?;
        require_vacant(&storage).await?;
        let life = LifeId(ambient.random());
        let refs = Refs::first(life, settings.safety_window);
        let registry = RegistryVersion { number: 1, refs };
        let bytes = registry.encode(ambient.random())?;
        let known = (registry, ambient.moment());
        let engine = Self::assemble(storage, settings, ambient, known, io)?;
        let first = commit::first_life(&engine, life, schema, &terms).await?;
        let slots = registry::slots(&engine.storage);
        match slots.claim(1, bytes, engine.settings.publish_timeout).await {
            Outcome::Won => Ok(engine),
            Outcome::Lost(_) => Err(already_a_store(&engine.storage)),
            Outcome::Unknown(cause) => Err(Error::in_doubt(first, cause)
                .with_hint("create the store again; `already_exists` then means that it was made")),
        }
    }

    fn assemble(
        storage: Storage,
        settings: Settings,
        ambient: Ambient,
        (registry, confirmed): (RegistryVersion, Moment),
        io: &Handle,
    ) -> Result<Arc<Self>> {
        crate::telemetry::describe();
        Ok(Arc::new(Self {
            caches: Caches::new(&settings)?,
            sql_runtime: crate::sql::runtime(&settings)?,
            compaction_lanes: Lanes::default(),
            index_lane: Semaphore::new(1),
            index_requests: Semaphore::new(MAX_INDEX_REQUESTS),
            safety_window: registry.refs.safety_window,
            registry: Registry::new(registry, confirmed),
            io: io.clone(),
            storage,
            settings,
            ambient,
        }))
    }

    /// The limits in force.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The store's root.
    pub fn uri(&self) -> &str {
        self.storage.uri()
    }

    /// Runs work whose result others may be waiting for, on the store's own threads. On a caller's
    /// task it would stand still, and they with it, for as long as that caller is not polled.
    pub(crate) async fn shared<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.start(work).await.map_err(Error::internal)?
    }

    /// Starts work on the store's own threads. Dropping the handle stops it.
    pub(crate) fn start<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> AbortOnDropHandle<T> {
        AbortOnDropHandle::new(self.io.spawn(work.in_current_span()))
    }

    /// [`Storage::require_create_if_absent`], for a caller's task.
    pub(crate) async fn require_writable(self: &Arc<Self>) -> Result<()> {
        if self.registry.known().refs.backup.is_some() {
            // It is no part of the write, which has not been sent.
            Box::pin(self.adopt_if_backup())
                .await
                .map_err(|error| match error.code() {
                    ErrorCode::InDoubt => Error::unavailable(error.message()),
                    _ => error,
                })?;
        }
        if self.storage.is_known_to_enforce_create() {
            return Ok(());
        }
        let engine = self.clone();
        (self.shared(async move { engine.storage.require_create_if_absent().await })).await
    }
}

/// Allows what an interrupted creation leaves behind, and what file systems add by themselves.
pub(crate) async fn require_vacant(storage: &Storage) -> Result<()> {
    if RegistryVersion::newest(storage).await?.is_some() {
        return Err(already_a_store(storage));
    }
    let names = storage.names_in(None).await?;
    let begun = names.iter().any(|name| name == registry::FOLDER);
    let ours = [
        registry::FOLDER,
        catalog::FOLDER,
        table::FOLDER,
        maintenance::FOLDER,
    ];
    let harmless = |name: &str| {
        name.starts_with('.') || name == "lost+found" || (begun && ours.contains(&name))
    };
    if let Some(name) = names.iter().find(|name| !harmless(name)) {
        let message = format!("{} is not empty: it holds {}", storage.uri(), quoted(name));
        return Err(Error::invalid(message).with_hint("give the store a folder of its own"));
    }
    let checked = storage.require_create_if_absent().await;
    if checked.is_err() && !begun {
        storage.discard_create_check().await;
    }
    checked
}

fn already_a_store(storage: &Storage) -> Error {
    let message = format!("{} is already a store", storage.uri());
    Error::new(ErrorCode::AlreadyExists, message).with_hint("open it, or choose another location")
}
