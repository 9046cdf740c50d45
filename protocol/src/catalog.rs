//! Catalog rows, and the one reduction that turns them into a branch's state.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::{
    Ancestry, Checksum, Commit, CommitId, CommitKind, ContentId, Error, IndexDef, KeySet, LifeId,
    Pin, Publisher, Result, Settings, TableDef, TableId, Tables,
};

/// What a checkpoint says of itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckpointRow {
    /// The version at which the tables were materialized for it.
    pub cut: u64,
    /// The highest number that a table version has had on the branch.
    pub highest_number: u64,
}

/// What has been committed since the last checkpoint, all of which a cold open reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Backlog {
    /// Catalog versions.
    pub commits: u64,
    /// Their size.
    pub bytes: u64,
}

impl Backlog {
    /// Whether it is at least `times` what makes a checkpoint due.
    pub fn reaches(self, times: u64, settings: &Settings) -> bool {
        self.commits >= times * settings.checkpoint_interval as u64
            || self.bytes >= times * settings.checkpoint_bytes as u64
    }
}

/// One row of a catalog. For each table, the schema and the ancestry, the newest row wins.
#[derive(Debug, Clone, PartialEq)]
pub enum CatalogRow {
    /// Exactly one for each commit.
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
    /// Who takes forwarded writes. Unlike the others, it holds for its own version alone.
    Publisher(Publisher),
    /// Makes its version a checkpoint, whose rows are the whole state.
    Checkpoint(CheckpointRow),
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
    /// The version of the last checkpoint. It is 0 in format 1.
    checkpoint: u64,
    cut: u64,
    highest_number: u64,
    backlog_bytes: u64,
    publisher: Option<Publisher>,
}

impl Projection {
    /// Applies one commit's rows to the state before it, or to nothing if it is a checkpoint.
    pub fn reduce(base: Option<&Self>, rows: &[CatalogRow]) -> Result<Self> {
        let mut commits = Vec::new();
        let mut tables = base.map(|base| &base.tables);
        let mut pins = base.map(|base| base.pins.clone()).unwrap_or_default();
        let mut ancestry = base.map(|base| &base.ancestry);
        let mut fence = base.map_or(0, |base| base.fence);
        let mut indexes = base.map(|base| base.indexes.clone()).unwrap_or_default();
        let (mut own_checkpoint, mut publisher) = (None, None);
        for row in rows {
            match row {
                CatalogRow::Commit(commit) => commits.push(commit),
                CatalogRow::Schema(schema) => tables = Some(schema),
                CatalogRow::Pin(pin) => drop(pins.insert(pin.table, *pin)),
                CatalogRow::Ancestry(newer) => ancestry = Some(newer),
                CatalogRow::Fence(version) => fence = *version,
                CatalogRow::Indexes(all) => indexes = all.clone(),
                CatalogRow::Name(_) => {}
                CatalogRow::Publisher(named) => publisher = Some(named.clone()),
                CatalogRow::Checkpoint(row) => own_checkpoint = Some(row),
            }
        }
        let [commit] = commits[..] else {
            return Err(broken("a version does not hold exactly one commit"));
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
        let (checkpoint, cut, highest, backlog_bytes) = match (own_checkpoint, base) {
            (Some(row), _) => (commit.id.version(), row.cut, row.highest_number, 0),
            (None, Some(base)) => (
                base.checkpoint,
                base.cut,
                base.highest_number,
                base.backlog_bytes,
            ),
            (None, None) => Default::default(),
        };
        let reduced = Self {
            highest_number: pins.values().map(Pin::number).fold(highest, u64::max),
            checkpoint,
            cut,
            backlog_bytes,
            indexes,
            head: commit.head()?,
            ancestry: ancestry.cloned().unwrap_or_default(),
            commit: commit.clone(),
            tables: tables.clone(),
            pins,
            fence,
            publisher,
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

    /// Counts the size of its own version into the backlog, unless that is a checkpoint.
    pub fn stored_in(mut self, bytes: usize) -> Self {
        if !self.is_a_checkpoint() {
            self.backlog_bytes = self.backlog_bytes.saturating_add(bytes as u64);
        }
        self
    }

    /// The rows of a checkpoint: reduced from nothing, they give this state.
    pub fn checkpoint_rows(&self, cut: u64) -> Vec<CatalogRow> {
        let highest_number = self.highest_number;
        let mut rows = vec![
            CatalogRow::Commit(self.commit.clone()),
            CatalogRow::Checkpoint(CheckpointRow {
                cut,
                highest_number,
            }),
            CatalogRow::Schema(self.tables.clone()),
            CatalogRow::Ancestry(self.ancestry.clone()),
            CatalogRow::Fence(self.fence),
        ];
        rows.extend((!self.indexes.is_empty()).then(|| CatalogRow::Indexes(self.indexes.clone())));
        rows.extend(self.publisher.clone().map(CatalogRow::Publisher));
        rows.extend(self.pins.values().copied().map(CatalogRow::Pin));
        rows
    }

    /// The first rows of a life that starts from this state, with these pins in place of its own.
    pub fn fork_rows(&self, id: CommitId, time: DateTime<Utc>, pins: Vec<Pin>) -> Vec<CatalogRow> {
        let commit = Commit::new(id, CommitKind::Fork, Some(self.head), time);
        let mut fork = self.overlaid(self.tables.clone(), pins);
        (fork.commit, fork.fence, fork.publisher) = (Arc::new(commit), 0, None);
        fork.ancestry = Arc::new(self.lineage());
        fork.checkpoint_rows(id.version())
    }

    /// The version of the last checkpoint, or 0 in format 1. This state needs all from there on.
    pub fn checkpoint(&self) -> u64 {
        self.checkpoint
    }

    /// Whether its own version is a checkpoint.
    pub fn is_a_checkpoint(&self) -> bool {
        self.checkpoint == self.version()
    }

    /// The version at which the last checkpoint materialized the tables.
    pub fn cut(&self) -> u64 {
        self.cut
    }

    /// What has been committed since the last checkpoint.
    pub fn backlog(&self) -> Backlog {
        Backlog {
            commits: match self.checkpoint {
                0 => 0,
                checkpoint => self.version() - checkpoint,
            },
            bytes: self.backlog_bytes,
        }
    }

    /// Whether any table is not plain Lance.
    pub fn has_a_tail(&self) -> bool {
        self.pins().any(|pin| pin.tail.is_some())
    }

    /// The highest number that a table version has had on the branch.
    pub fn highest_number(&self) -> u64 {
        self.highest_number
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

    /// The process that this commit names as the publisher.
    pub fn publisher(&self) -> Option<&Publisher> {
        self.publisher.as_ref()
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
