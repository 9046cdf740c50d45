//! What preparing a write produces.

use std::sync::Arc;

use arrow::array::RecordBatch;
use ferryline_formats::values::KeyList;
use ferryline_protocol::{Counts, Footprint, GroupId, Key, RequestKey, Settled, TableId, Terms};

use super::{Overlay, Redo, Run, Unlisted};
use crate::error::{Error, Result};
use crate::tables::table::{Files, KeyIndex, KeyLookups};
use crate::upkeep::job::Upkeep;
use crate::write::idempotency::KeyUse;

/// The outcome of preparing at one snapshot. Neither kind holds until its footprint is admitted.
pub enum Prepared {
    /// Changes to publish.
    Entry(Arc<Entry>),
    /// An error, or the counts of a write with nothing to do.
    Answer(Footprint, Result<Counts>),
}

/// A write that is ready to be admitted.
pub struct Entry {
    /// Its captured state and its footprint.
    pub footprint: Footprint,
    /// Who wrote it, and on what conditions.
    pub terms: Terms,
    /// The size of the rows and keys that it holds in memory.
    pub bytes: usize,
    pub(crate) keyed: Option<(RequestKey, KeyUse)>,
    pub(crate) intent: Intent,
    pub(crate) changes: Vec<TableChange>,
    /// The part of its receipt that does not depend on its place in the order.
    pub(crate) counts: Counts,
}

/// What an entry's commit does.
#[derive(Clone)]
pub enum Intent {
    /// Changes rows, and nothing else.
    Rows,
    /// Applies this overlay to the head, and then changes rows.
    Overlay(Box<Overlay>),
    /// Lands one checkpoint, one compaction, or one change to an index.
    Land(Arc<Upkeep>),
    /// Fences the life for a cleanup.
    Fence(Arc<Settled>),
    /// Ends the life with a tombstone.
    Delete,
}

impl Entry {
    pub(super) fn new(
        footprint: Footprint,
        terms: Terms,
        keyed: Option<(RequestKey, KeyUse)>,
        intent: Intent,
        changes: Vec<TableChange>,
        counts: Counts,
    ) -> Self {
        let note = terms.message.as_ref().map_or(0, String::len);
        let key_row = keyed
            .as_ref()
            .map_or(0, |(key, key_use)| key_use.row_bytes(key));
        Self {
            bytes: note + key_row + changes.iter().map(TableChange::bytes).sum::<usize>(),
            footprint,
            terms,
            keyed,
            intent,
            changes,
            counts,
        }
    }

    /// Whether it changes only rows, and so compactions may land with it.
    pub fn writes_rows(&self) -> bool {
        matches!(self.intent, Intent::Rows)
    }

    /// Whether committing it takes this table, which may be the hidden one.
    pub fn needs(&self, table: TableId) -> bool {
        (table == TableId::KEYS && self.keyed.is_some())
            || matches!(&self.intent, Intent::Land(done) if done.table() == Some(table))
            || self.changes.iter().any(|change| change.table == table)
    }

    /// Whether it is a fence, which refuses every entry that has staged or adopts files.
    pub fn is_a_fence(&self) -> bool {
        matches!(self.intent, Intent::Fence(_))
    }

    /// Its idempotency key.
    pub fn request_key(&self) -> Option<&RequestKey> {
        self.keyed.as_ref().map(|(key, _)| key)
    }
}

/// One row of one of a change's runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowRef {
    pub run: u32,
    pub row: u32,
}

/// The first thing that a write did to a key. Which row an upsert or a delete replaces is known
/// only when the commit is composed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum FirstTouch {
    Insert,
    Upsert,
    Delete,
}

#[derive(Clone, Copy)]
pub struct Touch {
    pub first: FirstTouch,
    /// The row that the key has now, or `None` if it is deleted.
    pub row: Option<RowRef>,
}

/// A write's net effect on one table: each key that it touched, once.
pub struct TableChange {
    pub table: TableId,
    pub runs: Vec<Arc<Run>>,
    /// Whether it also deletes every stored row that it does not touch.
    pub clears: bool,
    /// One for each touch if they can all be redone, and otherwise none.
    pub redos: Vec<Redo>,
    /// Held only for the writes that are prepared after this one.
    pub(super) lookups: Vec<Arc<KeyLookups>>,
    keys: KeyIndex,
    touches: Vec<Touch>,
}

impl TableChange {
    pub fn new(table: TableId) -> Self {
        Self {
            table,
            runs: Vec::new(),
            clears: false,
            redos: Vec::new(),
            lookups: Vec::new(),
            keys: KeyIndex::default(),
            touches: Vec::new(),
        }
    }

    /// Returns its position.
    pub fn add_run(&mut self, run: Arc<Run>) -> u32 {
        self.keys.reserve(run.len() as usize);
        self.touches.reserve(run.len() as usize);
        self.runs.push(run);
        self.runs.len() as u32 - 1
    }

    pub fn touch(&self, key: Key<'_>) -> Option<&Touch> {
        Some(&self.touches[self.keys.first(key)? as usize])
    }

    pub fn touch_mut(&mut self, key: Key<'_>) -> Option<&mut Touch> {
        Some(&mut self.touches[self.keys.first(key)? as usize])
    }

    /// Records the first touch of a key.
    pub fn add(&mut self, key: Key<'_>, first: FirstTouch, row: Option<RowRef>) -> Result<()> {
        self.keys.push(Some(key))?;
        self.touches.push(Touch { first, row });
        Ok(())
    }

    /// Leaves only the rows of one run. Returns how many of its own rows that deletes.
    pub fn clear_all_but(&mut self, run: u32) -> u64 {
        self.clears = true;
        let rows = self.touches.iter_mut().map(|touch| &mut touch.row);
        rows.filter_map(|row| row.take_if(|row| row.run != run))
            .count() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.touches.is_empty() && !self.clears && self.unlisted().is_none()
    }

    /// A large load's run, if it puts rows that have no touch.
    pub fn unlisted(&self) -> Option<(&Run, &Unlisted)> {
        self.runs.iter().find_map(|run| {
            Some((
                &**run,
                run.unlisted
                    .as_deref()
                    .filter(|unlisted| !unlisted.rows.is_empty())?,
            ))
        })
    }

    pub fn touches(&self) -> &[Touch] {
        &self.touches
    }

    /// The key of the touch at `position`.
    pub fn key(&self, position: usize) -> Key<'_> {
        self.keys.list().key(position as u32)
    }

    /// The keys of its touches, in order.
    pub fn keys(&self) -> &KeyList {
        self.keys.list()
    }

    /// The rows that the write leaves in the table.
    pub fn rows(&self) -> impl Iterator<Item = RowRef> + use<'_> {
        self.touches.iter().filter_map(|touch| touch.row)
    }

    /// The keys of those of its rows whose value in `group` is `wanted`.
    pub fn keys_where(
        &self,
        group: GroupId,
        wanted: impl Fn(Key<'_>) -> bool,
    ) -> impl Iterator<Item = Key<'_>> {
        let picks = move |row: &RowRef| self.run(*row).value(group, row.row).is_some_and(&wanted);
        self.rows()
            .filter(picks)
            .map(|row| self.run(row).key(row.row))
    }

    /// The row of the touch at `position`, which is no delete.
    pub async fn row(&self, files: &Files, position: u32) -> Result<RecordBatch> {
        let row = self.touches[position as usize].row;
        let row = row.ok_or_else(|| Error::internal("a deleted row is wanted"))?;
        self.run(row).take(files, &[row.row]).await
    }

    pub fn run(&self, row: RowRef) -> &Run {
        &self.runs[row.run as usize]
    }

    pub fn bytes(&self) -> usize {
        self.keys.bytes()
            + self.redos.iter().map(Redo::bytes).sum::<usize>()
            + self.runs.iter().map(|run| run.bytes()).sum::<usize>()
    }
}
