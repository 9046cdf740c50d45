//! One handle's connection to a store, and what all its branches share.

use std::sync::Arc;

use ferryline_protocol::text::quoted;
use ferryline_protocol::{Error, ErrorCode, LifeId, Result, Schema, Settings, Terms};
use lance::session::Session;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::ambient::Ambient;
use crate::cache::Caches;
use crate::compaction::Lanes;
use crate::registry::{self, Registry};
use crate::storage::{Location, Outcome, Storage};
use crate::{Snapshot, catalog, commit, table};

/// An open store.
pub struct Engine {
    pub(crate) storage: Storage,
    pub(crate) settings: Settings,
    pub(crate) ambient: Ambient,
    pub(crate) caches: Caches,
    pub(crate) session: Arc<Session>,
    pub(crate) compaction_lanes: Lanes,
    registry: Mutex<Arc<Registry>>,
}

impl Engine {
    /// Opens an existing store. Connections to it run on `io`.
    pub async fn open(location: Location, settings: Settings, io: &Handle) -> Result<Arc<Self>> {
        settings.check()?;
        let storage = location.connect(&settings, io, false)?;
        let Some(registry) = Registry::newest(&storage).await? else {
            let message = format!("{} is not a Ferryline store", storage.uri());
            return Err(Error::new(ErrorCode::NotFound, message).with_hint(
                "check the location, or create a store with `ferryline init --schema FILE`",
            ));
        };
        Self::assemble(storage, settings, Ambient::from_system(), registry)
    }

    /// Creates a store in an empty location. It exists once its registry does, which comes last.
    pub async fn create(
        location: Location,
        settings: Settings,
        io: &Handle,
        schema: Schema,
        terms: Terms,
    ) -> Result<Arc<Self>> {
        settings.check()?;
        terms.check()?;
        let storage = location.connect(&settings, io, true)?;
        require_vacant(&storage).await?;
        let ambient = Ambient::from_system();
        let life = LifeId(ambient.random());
        let engine = Self::assemble(storage, settings, ambient, Registry::first(life))?;
        let first = commit::begin_life(&engine, life, schema, &terms).await?;
        let (slots, bytes) = (
            registry::slots(&engine.storage),
            Registry::first(life).encode()?,
        );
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
        registry: Registry,
    ) -> Result<Arc<Self>> {
        crate::telemetry::describe();
        Ok(Arc::new(Self {
            caches: Caches::new(&settings)?,
            session: Arc::new(Session::new(0, settings.lance_cache_bytes, Arc::default())),
            compaction_lanes: Lanes::default(),
            registry: Mutex::new(Arc::new(registry)),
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

    /// Reads a branch's newest state from storage.
    #[tracing::instrument(level = "debug", skip(self))]
    pub async fn open_branch(self: &Arc<Self>, branch: &str) -> Result<Snapshot> {
        let life = self.current_registry().await?.life(branch)?;
        let slots = catalog::slots(&self.storage, life);
        let newest = slots.newest().await?;
        let newest = newest.ok_or_else(|| crate::storage::missing(&slots.path(1)))?;
        Snapshot::load(self, life, newest, None).await
    }

    async fn current_registry(&self) -> Result<Arc<Registry>> {
        let known = self.registry.lock().clone();
        let Some(newer) = known.newer(&self.storage).await?.map(Arc::new) else {
            return Ok(known);
        };
        // Whichever version is kept, it is probed again before it is believed.
        *self.registry.lock() = newer.clone();
        Ok(newer)
    }
}

/// Allows what an interrupted creation leaves behind, and what file systems add by themselves.
async fn require_vacant(storage: &Storage) -> Result<()> {
    if Registry::newest(storage).await?.is_some() {
        return Err(already_a_store(storage));
    }
    let names = storage.top_level_names().await?;
    let begun = names.iter().any(|name| name == registry::FOLDER);
    let ours = [registry::FOLDER, catalog::FOLDER, table::FOLDER];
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
