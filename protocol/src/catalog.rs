//! Catalog rows, and the one reduction that turns them into a branch's state.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::{
    Ancestry, Checksum, CommitId, ContentId, Error, IndexDef, KeySet, LifeId, Result, TableDef,
    TableId, Tables,
};

/// What a commit did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CommitKind {
    /// Created the store.
    Init,
    /// Published a batch of writes.
    Write,
    /// Changed no row: it rearranged files, recorded idempotency keys, or filled a slot.
    Maintenance,
    /// Changed the schema.
    Schema,
    /// Took in its second parent.
    Merge,
    /// Gave its branch the content of another commit.
    Restore,
    /// Began a branch at its parent.
    Fork,
    /// Deleted its branch. Nothing follows it.
    Tombstone,
}

impl CommitKind {
    /// The kind as it appears in JSON and in metric labels.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Init => "init",
            Self::Write => "write",
            Self::Maintenance => "maintenance",
            Self::Schema => "schema",
            Self::Merge => "merge",
            Self::Restore => "restore",
            Self::Fork => "fork",
            Self::Tombstone => "tombstone",
        }
    }

    /// Whether such a commit becomes the head, and so shows in the log.
    pub fn moves_the_head(self) -> bool {
        !matches!(self, Self::Maintenance | Self::Fork | Self::Tombstone)
    }
}

/// One commit, as the log shows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Commit {
    /// Its id.
    pub id: CommitId,
    /// What it did.
    pub kind: CommitKind,
    /// Its place among its branch's own commits, from 1. Maintenance repeats the number before it.
    pub number: u64,
    /// The head that it was made on, and for a merge the source's. Empty for a store's first commit.
    pub parents: Vec<CommitId>,
    /// Each author, with the number of their writes in it.
    pub authors: BTreeMap<String, u64>,
    /// How many writes it holds.
    pub writes: u64,
    /// When it was made, by the writer's clock.
    pub time: DateTime<Utc>,
    /// The types whose rows or schema it changed.
    pub types: Vec<String>,
    /// The messages of its writes, in admission order.
    pub messages: Vec<String>,
}

impl Commit {
    /// A commit with no writes yet.
    pub fn new(
        id: CommitId,
        kind: CommitKind,
        parent: Option<CommitId>,
        time: DateTime<Utc>,
    ) -> Self {
        Self {
            id,
            kind,
            number: u64::from(kind.moves_the_head()),
            parents: parent.into_iter().collect(),
            authors: BTreeMap::new(),
            writes: 0,
            time,
            types: Vec::new(),
            messages: Vec::new(),
        }
    }

    /// The effective head once this commit is made.
    pub fn head(&self) -> Result<CommitId> {
        match (self.kind.moves_the_head(), self.parents.first()) {
            (true, _) => Ok(self.id),
            (false, Some(parent)) => Ok(*parent),
            (false, None) => Err(broken(format!("{} has no parent", self.id))),
        }
    }
}

/// Names one version of one table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    /// The table.
    pub table: TableId,
    /// Its detached Lance version.
    pub version: u64,
    /// The size of that version's manifest.
    pub manifest_size: u64,
    /// The checksum of that manifest.
    pub manifest_checksum: Checksum,
    /// Live rows.
    pub rows: u64,
    /// Lance fragments.
    pub fragments: u64,
    /// The fingerprint of the type's definition.
    pub schema: Checksum,
    /// Changes when the rows or the set of columns do, and not through compaction.
    pub content: ContentId,
}

/// One row of a catalog. For each table, the schema and the ancestry, the newest row wins.
#[derive(Debug, Clone, PartialEq)]
pub enum CatalogRow {
    /// Exactly one in each catalog fragment.
    Commit(Arc<Commit>),
    /// The schema, with each type's table id.
    Schema(Arc<Tables>),
    /// A table's new version.
    Pin(Pin),
    /// What the life descends from.
    Ancestry(Arc<Ancestry>),
    /// The version at which a cleanup last fenced the life.
    Fence(u64),
    /// All the indexes that the branch keeps.
    Indexes(Arc<[IndexDef]>),
    /// In a fork alone: the branch's name, which is still known here once it has been freed.
    Name(String),
}

/// A branch's state at one commit.
#[derive(Debug, Clone, PartialEq)]
pub struct Projection {
    commit: Arc<Commit>,
    head: CommitId,
    tables: Arc<Tables>,
    pins: BTreeMap<TableId, Pin>,
    ancestry: Arc<Ancestry>,
    fence: u64,
    indexes: Arc<[IndexDef]>,
}

impl Projection {
    /// Applies one catalog fragment to the state before it, or to nothing if it is a checkpoint.
    pub fn reduce(base: Option<&Self>, rows: &[CatalogRow]) -> Result<Self> {
        let mut commits = Vec::new();
        let mut tables = base.map(|base| &base.tables);
        let mut pins = base.map(|base| base.pins.clone()).unwrap_or_default();
        let mut ancestry = base.map(|base| &base.ancestry);
        let mut fence = base.map_or(0, |base| base.fence);
        let mut indexes = base.map(|base| base.indexes.clone()).unwrap_or_default();
        for row in rows {
            match row {
                CatalogRow::Commit(commit) => commits.push(commit),
                CatalogRow::Schema(schema) => tables = Some(schema),
                CatalogRow::Pin(pin) => drop(pins.insert(pin.table, *pin)),
                CatalogRow::Ancestry(newer) => ancestry = Some(newer),
                CatalogRow::Fence(version) => fence = *version,
                CatalogRow::Indexes(all) => indexes = all.clone(),
                CatalogRow::Name(_) => {}
            }
        }
        let [commit] = commits[..] else {
            return Err(broken("a fragment does not hold exactly one commit"));
        };
        let tables = tables.ok_or_else(|| broken("it has no schema"))?;
        if base.is_some_and(|base| !base.tables.same_as(tables)) {
            pins.retain(|table, _| tables.get(*table).is_some());
        }
        if !indexes.iter().all(|index| index.suits(tables)) {
            indexes = indexes
                .iter()
                .filter(|index| index.suits(tables))
                .cloned()
                .collect();
        }
        let reduced = Self {
            indexes,
            head: commit.head()?,
            ancestry: ancestry.cloned().unwrap_or_default(),
            commit: commit.clone(),
            tables: tables.clone(),
            pins,
            fence,
        };
        reduced.check(base)?;
        Ok(reduced)
    }

    fn check(&self, base: Option<&Self>) -> Result<()> {
        let follows = |base: &Self| {
            base.life() == self.life()
                && !base.is_deleted()
                && base.version().checked_add(1) == Some(self.version())
                && self.commit.parents.first() == Some(&base.head)
        };
        if !base.is_none_or(follows) {
            let id = self.commit.id;
            return Err(broken(format!("{id} does not follow the commit before it")));
        }
        let mut tables = self.tables.iter();
        match tables.find(|table| !self.pins.contains_key(&table.id)) {
            Some(table) => Err(broken(format!("type {} has no pin", table.name()))),
            None => Ok(()),
        }
    }

    /// The rows of a checkpoint: reduced from nothing, they give this state.
    pub fn live_rows(&self) -> Vec<CatalogRow> {
        let mut rows = vec![
            CatalogRow::Commit(self.commit.clone()),
            CatalogRow::Schema(self.tables.clone()),
            CatalogRow::Ancestry(self.ancestry.clone()),
            CatalogRow::Fence(self.fence),
        ];
        rows.extend((!self.indexes.is_empty()).then(|| CatalogRow::Indexes(self.indexes.clone())));
        rows.extend(self.pins.values().copied().map(CatalogRow::Pin));
        rows
    }

    /// The first rows of a life that starts from this state, with its own idempotency `keys`.
    pub fn fork_rows(&self, id: CommitId, time: DateTime<Utc>, keys: Pin) -> Vec<CatalogRow> {
        let commit = Commit::new(id, CommitKind::Fork, Some(self.head), time);
        let mut fork = self.clone();
        (fork.commit, fork.fence) = (Arc::new(commit), 0);
        fork.ancestry = Arc::new(self.lineage());
        fork.pins.insert(TableId::KEYS, keys);
        fork.live_rows()
    }

    /// Whether the commit, if it exists, is this one or led to it.
    pub fn descends_from(&self, commit: CommitId) -> bool {
        match commit.life() == self.life() {
            true => commit.version() <= self.version(),
            false => self.ancestry.includes(commit),
        }
    }

    /// The head, and its newest ancestor in each other life.
    pub fn lineage(&self) -> Ancestry {
        self.ancestry.with(self.head)
    }

    /// The version of the last fence, or 0. Files that were staged before it may be removed.
    pub fn fence(&self) -> u64 {
        self.fence
    }

    /// The indexes that the branch keeps.
    pub fn indexes(&self) -> &Arc<[IndexDef]> {
        &self.indexes
    }

    /// What it descends from in other lives.
    pub fn ancestry(&self) -> &Arc<Ancestry> {
        &self.ancestry
    }

    /// This commit as if it had another schema and these pins, for computing the next commit.
    pub fn overlaid(&self, tables: Arc<Tables>, pins: impl IntoIterator<Item = Pin>) -> Self {
        let mut overlaid = Self {
            tables,
            ..self.clone()
        };
        overlaid
            .pins
            .retain(|table, _| overlaid.tables.get(*table).is_some());
        overlaid
            .pins
            .extend(pins.into_iter().map(|pin| (pin.table, pin)));
        overlaid
    }

    /// Identifies a type's whole definition, except for the names of types.
    pub(crate) fn shape(&self, table: &TableDef) -> (Option<Checksum>, bool) {
        (
            self.pin(table.id).map(|pin| pin.schema),
            table.def.generates_key,
        )
    }

    /// Whether this is the tombstone of its life.
    pub fn is_deleted(&self) -> bool {
        self.commit.kind == CommitKind::Tombstone
    }

    /// The write set of the commits since `earlier`: all of each table whose rows differ.
    pub fn changes_since(&self, earlier: &Self) -> KeySet {
        let mut writes = KeySet::default();
        for pin in self.pins.values() {
            if earlier.content(pin.table) != Some(pin.content) {
                writes.add_table(pin.table);
            }
        }
        writes
    }

    /// The newest commit, which may be maintenance.
    pub fn commit(&self) -> &Commit {
        &self.commit
    }

    /// The effective head: the newest commit that changed rows or the schema, in any life.
    pub fn head(&self) -> CommitId {
        self.head
    }

    /// The life that this state belongs to.
    pub fn life(&self) -> LifeId {
        self.commit.id.life()
    }

    /// The catalog version.
    pub fn version(&self) -> u64 {
        self.commit.id.version()
    }

    /// The schema, bound to table ids.
    pub fn tables(&self) -> &Arc<Tables> {
        &self.tables
    }

    /// Every table's pin.
    pub fn pins(&self) -> impl Iterator<Item = &Pin> {
        self.pins.values()
    }

    /// One table's pin.
    pub fn pin(&self, table: TableId) -> Option<&Pin> {
        self.pins.get(&table)
    }

    /// One table's content id.
    pub fn content(&self, table: TableId) -> Option<ContentId> {
        self.pin(table).map(|pin| pin.content)
    }
}

fn broken(fault: impl std::fmt::Display) -> Error {
    Error::corrupt("the catalog", fault)
}

#[cfg(test)]
mod tests;
