//! A branch at one commit: its projection, and the tables that have been opened at it.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use ferryline_protocol::{CommitId, Error, LifeId, Pin, Projection, Result, SchemaId, TableId};
use futures::FutureExt;
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::ambient::Moment;
use crate::cache::KnownCommit;
use crate::catalog::{self, Catalog};
use crate::storage::Object;
use crate::table::{Files, Stamp, Table};
use crate::{Engine, telemetry};

/// An immutable view of a branch. Cloning it is cheap.
#[derive(Clone)]
pub struct Snapshot(Arc<State>);

struct State {
    files: Files,
    projection: Arc<Projection>,
    /// What it takes to publish the next version. A state from the cache lacks it.
    catalog: Option<Catalog>,
    /// A cell passes to the next snapshot while its pin stays, so a table is opened once.
    tables: HashMap<TableId, Arc<OnceCell<Arc<Table>>>>,
    /// Set once the commit's objects are known to be in place.
    complete: OnceCell<()>,
    confirmed: Mutex<Option<Moment>>,
}

impl State {
    fn new(
        files: Files,
        projection: Arc<Projection>,
        earlier: Option<&Snapshot>,
        written: &[Arc<Table>],
    ) -> Self {
        let inherited = |id| {
            let (earlier, is) = (earlier?, &projection);
            let was = earlier.projection();
            // A table knows its type, and the edge types that point at it.
            let same_type = || was.tables().get(id) == is.tables().get(id);
            let unchanged =
                was.pin(id) == is.pin(id) && (was.tables().same_as(is.tables()) || same_type());
            earlier.0.tables.get(&id).filter(|_| unchanged).cloned()
        };
        let ids = projection.pins().map(|pin| pin.table);
        let mut tables: HashMap<_, _> =
            (ids.map(|id| (id, inherited(id).unwrap_or_default()))).collect();
        for table in written {
            tables.insert(table.pin.table, Arc::new(OnceCell::from(table.clone())));
        }
        Self {
            files,
            projection,
            catalog: None,
            tables,
            complete: OnceCell::new(),
            confirmed: Mutex::default(),
        }
    }

    fn with_catalog(self, catalog: Catalog) -> Snapshot {
        let catalog = Some(catalog);
        Snapshot(Arc::new(Self { catalog, ..self }))
    }
}

fn table_key(state: &Projection, pin: &Pin) -> (TableId, u64, SchemaId) {
    (pin.table, pin.version, state.tables().revision())
}

impl Snapshot {
    /// Decodes a catalog version, reusing what it can of an `earlier` state.
    pub(crate) async fn load(
        engine: &Arc<Engine>,
        life: LifeId,
        slot: (u64, Bytes),
        earlier: Option<&Self>,
    ) -> Result<Self> {
        let known = earlier.and_then(|earlier| earlier.0.catalog.as_ref());
        let (catalog, carried) = Catalog::load(engine, life, slot, known).await?;
        let state = State::new(
            Files::new(engine.clone(), carried),
            catalog.projection.clone(),
            earlier,
            &[],
        );
        Ok(state.with_catalog(catalog))
    }

    /// The state after this one, from the bytes of its version.
    pub(crate) async fn successor(&self, bytes: Bytes) -> Result<Self> {
        let (catalog, carried) =
            Catalog::load_next(self.engine(), self.projection(), bytes).await?;
        let files = Files::new(self.engine().clone(), carried);
        Ok(State::new(files, catalog.projection.clone(), Some(self), &[]).with_catalog(catalog))
    }

    /// The state at a version, if it is cached.
    pub(crate) fn cached(engine: &Arc<Engine>, life: LifeId, version: u64) -> Option<Self> {
        let KnownCommit {
            projection,
            carried,
        } = engine.caches.commits.get(&(life, version))?;
        let complete = OnceCell::new_with(carried.is_none().then_some(()));
        let files = Files::new(engine.clone(), carried.unwrap_or_default());
        Some(Self(Arc::new(State {
            complete,
            ..State::new(files, projection, None, &[])
        })))
    }

    /// The state after this process's own commit, from what it has in hand.
    pub(crate) fn after_commit(
        &self,
        catalog: Catalog,
        carried: Arc<[Object]>,
        written: &[Arc<Table>],
        complete: bool,
    ) -> Self {
        let (caches, projection) = (&self.engine().caches, catalog.projection.clone());
        caches.note_commit(&projection, (!complete).then(|| carried.clone()));
        for table in written {
            caches
                .tables
                .insert(table_key(&projection, &table.pin), table.clone());
        }
        let state = State::new(
            Files::new(self.engine().clone(), carried),
            projection,
            Some(self),
            written,
        );
        State {
            complete: OnceCell::new_with(complete.then_some(())),
            ..state
        }
        .with_catalog(catalog)
    }

    /// A state that is no commit, and only serves to work one out.
    pub(crate) fn overlaid(&self, projection: Projection, written: &[Arc<Table>]) -> Self {
        Self(Arc::new(State::new(
            self.files().clone(),
            Arc::new(projection),
            Some(self),
            written,
        )))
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

    /// Notes that this version had no successor `at` that time, or later.
    pub(crate) fn confirm(&self, at: Moment) {
        *self.0.confirmed.lock() = Some(at);
    }

    /// Whether its successor's slot, if that is empty, has never been filled.
    pub(crate) fn is_recent(&self) -> bool {
        self.0
            .confirmed
            .lock()
            .is_some_and(|at| self.engine().is_recent(at))
    }

    /// Looks for a newer version. Only [`refresh`](Self::refresh) knows when to trust the result.
    pub(crate) async fn probe(&self) -> Result<Self> {
        let (life, version) = (self.projection().life(), self.projection().version());
        let slots = catalog::slots(&self.engine().storage, life);
        match slots.newer_than(version).await? {
            Some(newest) => Self::load(self.engine(), life, newest, Some(self)).await,
            None => Ok(self.clone()),
        }
    }

    /// Puts in place whatever this commit's publisher did not get to. Nothing may be built on a
    /// commit before that, because only the newest version's copy is ever consulted.
    pub(crate) async fn complete(&self) -> Result<()> {
        if self.0.complete.initialized() {
            return Ok(());
        }
        let this = self.clone();
        let completing = async move {
            let completed = this.0.complete.get_or_try_init(|| this.restore_missing());
            completed.await.copied()
        };
        self.engine().shared(completing).await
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

    async fn restore_missing(&self) -> Result<()> {
        let (storage, carried) = (&self.engine().storage, self.files().carried());
        let restore = async |object: &Object| {
            if !storage.exists(&object.path).await? {
                storage.put(object).await?;
                metrics::counter!(telemetry::COMPLETIONS).increment(1);
            }
            Ok::<_, Error>(())
        };
        try_join_all(carried.iter().map(restore)).await?;
        let projection = self.projection();
        let version = catalog::slots(storage, projection.life()).path(projection.version());
        let mut paths: Vec<_> = carried.iter().map(|object| &object.path).collect();
        paths.push(&version);
        storage.sync_folders(paths).await
    }

    /// The decoded catalog.
    pub fn projection(&self) -> &Arc<Projection> {
        &self.0.projection
    }

    /// A fresh id for the commit after this one. Each attempt at it takes its own.
    pub fn next_commit_id(&self) -> CommitId {
        let (projection, nonce) = (self.projection(), self.engine().ambient.random());
        CommitId::new(projection.life(), projection.version() + 1, nonce)
    }

    /// For a table version that is only looked at, as if it were committed next.
    pub(crate) fn next_stamp(&self) -> Stamp {
        Stamp {
            commit: self.next_commit_id(),
            time: self.engine().ambient.now(),
        }
    }

    pub(crate) async fn table(&self, id: TableId) -> Result<&Arc<Table>> {
        match self.opened(id) {
            Some(table) => Ok(table),
            None => Box::pin(self.open_table(id)).await,
        }
    }

    async fn open_table(&self, id: TableId) -> Result<&Arc<Table>> {
        let projection = self.projection();
        let (Some(cell), Some(pin), Some(def)) = (
            self.0.tables.get(&id),
            projection.pin(id),
            projection.tables().get(id),
        ) else {
            return Err(Error::internal(format!("table {id} is not in the schema")));
        };
        let (shared, files, def, pin) = (cell.clone(), self.files().clone(), def.clone(), *pin);
        let key = table_key(projection, &pin);
        let opening = async move {
            let open = async { Table::open(&files, &def, pin).await.map(Arc::new) };
            let cached = || files.engine.caches.tables.get_or_load(&key, open);
            shared.get_or_try_init(cached).await.map(drop)
        };
        self.engine().shared(opening.boxed()).await?;
        cell.get()
            .ok_or_else(|| Error::internal("an opened table is not there"))
    }

    /// The table, if it is open already.
    pub(crate) fn opened(&self, id: TableId) -> Option<&Arc<Table>> {
        self.0.tables.get(&id)?.get()
    }

    pub(crate) fn catalog(&self) -> Result<&Catalog> {
        (self.0.catalog.as_ref()).ok_or_else(|| Error::internal("a commit rests on a cached state"))
    }

    pub(crate) fn files(&self) -> &Files {
        &self.0.files
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.0.files.engine
    }
}
