//! A branch at one commit: its projection, and the tables that have been opened at it.

mod completion;
mod hand_out;
mod open_tables;
mod refresh;

use std::sync::Arc;

use bytes::Bytes;
use ferryline_protocol::{
    Commit, CommitId, LifeId, Pin, Projection, TableId, commit_time, next_table_number,
};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub use hand_out::HandOut;
use open_tables::OpenTables;

use crate::error::{Error, Result};
use crate::resources::clock::Moment;
use crate::state::catalog::{self, Catalog, Encoded, KnownCommit, Tails};
use crate::state::engine::Engine;
use crate::tables::table::{Files, Stamp, Table};

/// An immutable view of a branch. Cloning it is cheap.
#[derive(Clone)]
pub struct Snapshot(Arc<State>);

struct State {
    engine: Arc<Engine>,
    files: Files,
    projection: Arc<Projection>,
    /// A state from the cache reads them only once a table is opened.
    tails: OnceCell<Tails>,
    tables: OpenTables,
    /// Set once the commit's objects are known to be in place.
    complete: OnceCell<()>,
    /// Set once the store notes that this state was handed out.
    handed_out: OnceCell<()>,
    /// When this version last had no successor.
    confirmed: Mutex<Option<Moment>>,
}

impl State {
    async fn read_tails(&self) -> Result<Tails> {
        let commit = self.projection.commit().id;
        let read = self
            .engine
            .catalogs
            .reload(commit.life(), commit.version())
            .await?;
        let tails = read.tails.filter(|_| read.projection.commit().id == commit);
        tails.ok_or_else(|| Error::missing(format_args!("commit {commit}")))
    }
}

/// Constructors.
impl Snapshot {
    fn new(
        engine: &Arc<Engine>,
        catalog: Catalog,
        earlier: Option<&Self>,
        written: &[Arc<Table>],
    ) -> Self {
        let Catalog {
            projection,
            tails,
            carried,
        } = catalog;
        let earlier = earlier.map(|earlier| (&*earlier.0.projection, &earlier.0.tables));
        let has_no_delta = || projection.pins().all(|pin| pin.deltas() == 0);
        Self(Arc::new(State {
            engine: engine.clone(),
            files: Files::new(engine.tables.clone(), carried),
            tables: OpenTables::new(&projection, earlier, written),
            tails: OnceCell::new_with(tails.or_else(|| has_no_delta().then(Tails::default))),
            projection,
            complete: OnceCell::new(),
            handed_out: OnceCell::new(),
            confirmed: Mutex::default(),
        }))
    }

    fn known_to_be_complete(self, is_complete: bool) -> Self {
        if is_complete {
            self.0.complete.set(()).ok();
        }
        self
    }

    /// Decodes a catalog version, reusing what it can of an `earlier` state.
    pub(crate) async fn load(
        engine: &Arc<Engine>,
        life: LifeId,
        slot: (u64, Bytes),
        earlier: Option<&Self>,
    ) -> Result<Self> {
        let known = earlier.map(|earlier| Catalog {
            projection: earlier.projection().clone(),
            tails: earlier.0.tails.get().cloned(),
            carried: Arc::default(),
        });
        let catalog = engine.catalogs.load(life, slot, known.as_ref()).await?;
        Ok(Self::new(engine, catalog, earlier, &[]))
    }

    /// The state after this one, from the bytes of its version.
    pub(crate) async fn successor(&self, bytes: Bytes) -> Result<Self> {
        let (life, version) = (self.projection().life(), self.projection().version());
        Self::load(self.engine(), life, (version + 1, bytes), Some(self)).await
    }

    /// The state at a version, if it is cached.
    pub(crate) fn cached(engine: &Arc<Engine>, life: LifeId, version: u64) -> Option<Self> {
        let KnownCommit {
            projection,
            carried,
        } = engine.catalogs.cached(life, version)?;
        let is_complete = carried.is_none();
        let catalog = Catalog {
            projection,
            tails: None,
            carried: carried.unwrap_or_default(),
        };
        Some(Self::new(engine, catalog, None, &[]).known_to_be_complete(is_complete))
    }

    /// The state after this process's own commit, built from memory with no request.
    pub(crate) fn after_commit(&self, committed: Encoded, written: &[Arc<Table>]) -> Self {
        let engine = self.engine();
        engine.catalogs.note_version(&committed.version);
        engine.catalogs.note_state(&committed.catalog, true);
        Self::new(engine, committed.catalog, Some(self), written).known_to_be_complete(true)
    }

    /// A provisional state with another projection. It is only used to compute a commit.
    pub(crate) fn overlaid(
        &self,
        projection: Projection,
        mut tails: Tails,
        written: &[Arc<Table>],
    ) -> Self {
        (written.iter()).for_each(|table| tails.set(table.pin.table, table.tail.clone()));
        let catalog = Catalog {
            projection: Arc::new(projection),
            tails: Some(tails),
            carried: self.files().carried().clone(),
        };
        Self::new(self.engine(), catalog, Some(self), written)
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

    /// The commit at a version of this life, for one request at most.
    pub(crate) async fn commit_at(&self, version: u64) -> Result<Commit> {
        match self.known_earlier(version) {
            Some(known) => Ok(known.projection().commit().clone()),
            None => {
                catalog::commit_at(&self.engine().storage, self.projection().life(), version).await
            }
        }
    }

    /// The [earlier](Self::earlier) state, if it costs no request.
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
            None => Box::pin(self.open(id)).await,
        }
    }

    pub(crate) async fn table_named(&self, name: &str) -> Result<&Arc<Table>> {
        let id = self.projection().tables().named(name)?.id;
        self.table(id).await
    }

    async fn open(&self, id: TableId) -> Result<&Arc<Table>> {
        let tail = match self.projection().pin(id).map_or(0, Pin::deltas) {
            0 => Default::default(),
            _ => self.tails().await?.of(id),
        };
        self.0
            .tables
            .open(id, self.projection(), tail, self.files())
            .await
    }

    /// The table, if it is open already.
    pub(crate) fn opened(&self, id: TableId) -> Option<&Arc<Table>> {
        self.0.tables.get(id)
    }

    pub(crate) async fn tails(&self) -> Result<&Tails> {
        if !self.0.tails.initialized() {
            let state = self.0.clone();
            let loading = async move {
                state
                    .tails
                    .get_or_try_init(|| state.read_tails())
                    .await
                    .map(drop)
            };
            Box::pin(self.engine().runtimes.shared(Box::pin(loading))).await?;
        }
        (self.0.tails.get()).ok_or_else(|| Error::internal("tails that were read are not there"))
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

    /// For the table versions of the next commit. Their number is above those of any `adopted` ones too.
    pub(crate) fn stamp(&self, commit: CommitId, adopted: &[Pin]) -> Stamp {
        let highest = adopted
            .iter()
            .map(Pin::number)
            .fold(self.projection().highest_number(), u64::max);
        let time = commit_time(self.engine().clock.now(), self.projection().commit().time);
        let number = next_table_number(highest, time, commit.nonce());
        Stamp {
            commit,
            time,
            number,
        }
    }

    /// For a table version that is only looked at, as if it were committed next.
    pub(crate) fn next_stamp(&self) -> Stamp {
        self.stamp(self.next_commit_id(), &[])
    }

    /// Makes this commit durable, and in format 1 stores any object of it that its publisher did not.
    /// That must happen before anything is built on the commit, because readers use the carried
    /// copy of the newest version only.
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
