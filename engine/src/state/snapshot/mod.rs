//! A branch at one commit: its projection, and the tables that have been opened at it.

mod completion;
mod open_tables;
mod refresh;

use std::sync::Arc;

use bytes::Bytes;
use ferryline_protocol::{CommitId, LifeId, Projection, TableId};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use open_tables::OpenTables;

use crate::error::{Error, Result};
use crate::resources::clock::Moment;
use crate::state::catalog::{self, Catalog, KnownCommit};
use crate::state::engine::Engine;
use crate::store::storage::Object;
use crate::tables::table::{Files, Stamp, Table};

/// An immutable view of a branch. Cloning it is cheap.
#[derive(Clone)]
pub struct Snapshot(Arc<State>);

struct State {
    engine: Arc<Engine>,
    files: Files,
    projection: Arc<Projection>,
    /// What it takes to publish the next version. A state from the cache lacks it.
    catalog: Option<Catalog>,
    tables: OpenTables,
    /// Set once the commit's objects are known to be in place.
    complete: OnceCell<()>,
    /// When this version last had no successor.
    confirmed: Mutex<Option<Moment>>,
}

impl State {
    fn new(
        engine: &Arc<Engine>,
        (projection, carried): (Arc<Projection>, Arc<[Object]>),
        earlier: Option<&Snapshot>,
        written: &[Arc<Table>],
    ) -> Self {
        let earlier = earlier.map(|earlier| (&*earlier.0.projection, &earlier.0.tables));
        Self {
            engine: engine.clone(),
            files: Files::new(engine.tables.clone(), carried),
            tables: OpenTables::new(&projection, earlier, written),
            projection,
            catalog: None,
            complete: OnceCell::new(),
            confirmed: Mutex::default(),
        }
    }

    fn finish(self, catalog: Option<Catalog>, is_complete: bool) -> Snapshot {
        let complete = OnceCell::new_with(is_complete.then_some(()));
        Snapshot(Arc::new(Self {
            catalog,
            complete,
            ..self
        }))
    }
}

/// Constructors.
impl Snapshot {
    /// Decodes a catalog version, reusing what it can of an `earlier` state.
    pub(crate) async fn load(
        engine: &Arc<Engine>,
        life: LifeId,
        slot: (u64, Bytes),
        earlier: Option<&Self>,
    ) -> Result<Self> {
        let known = earlier.and_then(|earlier| earlier.0.catalog.as_ref());
        let (catalog, carried) = Catalog::load(&engine.catalogs, life, slot, known).await?;
        let state = State::new(engine, (catalog.projection.clone(), carried), earlier, &[]);
        Ok(state.finish(Some(catalog), false))
    }

    /// The state after this one, from the bytes of its version.
    pub(crate) async fn successor(&self, bytes: Bytes) -> Result<Self> {
        let engine = self.engine();
        let (catalog, carried) =
            Catalog::load_next(&engine.catalogs, self.projection(), bytes).await?;
        let state = State::new(
            engine,
            (catalog.projection.clone(), carried),
            Some(self),
            &[],
        );
        Ok(state.finish(Some(catalog), false))
    }

    /// The state at a version, if it is cached.
    pub(crate) fn cached(engine: &Arc<Engine>, life: LifeId, version: u64) -> Option<Self> {
        let KnownCommit {
            projection,
            carried,
        } = engine.catalogs.cached(life, version)?;
        let is_complete = carried.is_none();
        let state = State::new(engine, (projection, carried.unwrap_or_default()), None, &[]);
        Some(state.finish(None, is_complete))
    }

    /// The state after this process's own commit, built from memory with no request.
    pub(crate) fn after_commit(
        &self,
        catalog: Catalog,
        carried: Arc<[Object]>,
        written: &[Arc<Table>],
        complete: bool,
    ) -> Self {
        let (engine, projection) = (self.engine(), catalog.projection.clone());
        (engine.catalogs).note_commit(&projection, (!complete).then(|| carried.clone()));
        for table in written {
            let key = (
                table.pin.table,
                table.pin.version,
                projection.tables().revision(),
            );
            engine.tables.caches.tables.insert(key, table.clone());
        }
        State::new(engine, (projection, carried), Some(self), written)
            .finish(Some(catalog), complete)
    }

    /// A provisional state with another projection. It is only used to compute a commit.
    pub(crate) fn overlaid(&self, projection: Projection, written: &[Arc<Table>]) -> Self {
        let content = (Arc::new(projection), self.files().carried().clone());
        State::new(self.engine(), content, Some(self), written).finish(None, false)
    }

    /// The state at a version that is retained.
    pub(crate) async fn of_version(
        engine: &Arc<Engine>,
        life: LifeId,
        version: u64,
    ) -> Result<Self> {
        if let Some(known) = Self::cached(engine, life, version) {
            return Ok(known);
        }
        let bytes = catalog::slots(&engine.storage, life).read(version).await?;
        Self::load(engine, life, (version, bytes), None).await
    }

    /// The state at a version of this life, from its floor up to this one's.
    pub(crate) async fn earlier(&self, version: u64) -> Result<Self> {
        match self.known_earlier(version) {
            Some(known) => Ok(known),
            None => Self::of_version(self.engine(), self.projection().life(), version).await,
        }
    }

    /// The same, if it costs no request.
    pub(crate) fn known_earlier(&self, version: u64) -> Option<Self> {
        match self.projection().version() == version {
            true => Some(self.clone()),
            false => Self::cached(self.engine(), self.projection().life(), version),
        }
    }
}

/// Accessors.
impl Snapshot {
    /// The decoded catalog.
    pub fn projection(&self) -> &Arc<Projection> {
        &self.0.projection
    }

    pub(crate) async fn table(&self, id: TableId) -> Result<&Arc<Table>> {
        match self.opened(id) {
            Some(table) => Ok(table),
            None => Box::pin(self.0.tables.open(id, self.projection(), self.files())).await,
        }
    }

    /// The table, if it is open already.
    pub(crate) fn opened(&self, id: TableId) -> Option<&Arc<Table>> {
        self.0.tables.get(id)
    }

    pub(crate) fn catalog(&self) -> Result<&Catalog> {
        (self.0.catalog.as_ref()).ok_or_else(|| Error::internal("a commit rests on a cached state"))
    }

    pub(crate) fn files(&self) -> &Files {
        &self.0.files
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    /// A fresh id for the commit after this one. Each attempt at it takes its own.
    pub fn next_commit_id(&self) -> CommitId {
        let (projection, nonce) = (self.projection(), self.engine().random.next());
        CommitId::new(projection.life(), projection.version() + 1, nonce)
    }

    /// For a table version that is only looked at, as if it were committed next.
    pub(crate) fn next_stamp(&self) -> Stamp {
        Stamp {
            commit: self.next_commit_id(),
            time: self.engine().clock.now(),
        }
    }

    /// Stores any object of this commit that its publisher did not. That must happen before
    /// anything is built on the commit, because readers use the carried copy of the newest version
    /// only.
    pub(crate) async fn complete(&self) -> Result<()> {
        if self.0.complete.initialized() {
            return Ok(());
        }
        let state = self.0.clone();
        let completing = async move {
            let (storage, commit) = (&state.engine.storage, state.projection.commit().id);
            let complete = || completion::complete(storage, commit, state.files.carried());
            state.complete.get_or_try_init(complete).await.copied()
        };
        self.engine().runtimes.shared(completing).await
    }

    /// Makes sure that this commit survives a power loss, before anyone is told that it holds their
    /// write. Its publisher may have died just short of that.
    pub async fn make_durable(&self) -> Result<()> {
        match self.0.complete.initialized() {
            true => Ok(()),
            false => {
                catalog::make_durable(&self.engine().storage, self.projection().commit().id).await
            }
        }
    }
}
