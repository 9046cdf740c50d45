//! What preparing a write produces.

use std::sync::Arc;

use ferryline_protocol::{
    Authorship, Claim, Counts, Error, ErrorCode, Key, Marks, Result, TableId,
};

use super::Run;
use crate::Snapshot;
use crate::table::KeyIndex;

/// The outcome of preparing at one snapshot. Neither kind stands until its claim is admitted.
pub enum Prepared {
    /// Changes to publish.
    Entry(Entry),
    /// An error, or the counts of a write with nothing to do.
    Answer(Claim, Result<Counts>),
}

impl Prepared {
    /// An error that may be due to a stale snapshot becomes an answer. Any other is final.
    pub(crate) fn failed(snapshot: &Snapshot, reads: Marks, error: Error) -> Result<Self> {
        use ErrorCode::{Constraint, Invalid, NotFound};
        if !matches!(error.code(), Constraint | Invalid | NotFound) {
            return Err(error);
        }
        let claim = Claim {
            captured: snapshot.projection().clone(),
            reads,
            writes: Marks::default(),
        };
        Ok(Self::Answer(claim, Err(error)))
    }
}

/// A write that is ready to be admitted.
pub struct Entry {
    /// Its captured state and its footprint.
    pub claim: Claim,
    /// Who wrote it.
    pub authorship: Authorship,
    /// The size of the rows and keys that it holds in memory.
    pub bytes: usize,
    pub(crate) changes: Vec<TableChange>,
    /// The part of its receipt that does not depend on its place in the order.
    pub(crate) counts: Counts,
}

impl Entry {
    /// Whether it needs a commit of its own.
    pub fn publishes_alone(&self) -> bool {
        self.claim.writes.covers_a_table()
    }
}

/// One row of one of a change's runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowRef {
    pub run: u32,
    pub row: u32,
}

/// The first thing that a write did to a key. What an upsert or a delete met there is settled
/// only when the write has its place in the order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
    keys: KeyIndex,
    touches: Vec<Touch>,
}

impl TableChange {
    pub fn new(table: TableId) -> Self {
        Self {
            table,
            runs: Vec::new(),
            keys: KeyIndex::default(),
            touches: Vec::new(),
        }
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

    pub fn touches(&self) -> &[Touch] {
        &self.touches
    }

    /// The key of the touch at `position`.
    pub fn key(&self, position: usize) -> Key<'_> {
        self.keys.list().key(position as u32)
    }

    /// The rows that the write leaves in the table.
    pub fn rows(&self) -> impl Iterator<Item = RowRef> + use<'_> {
        self.touches.iter().filter_map(|touch| touch.row)
    }

    pub fn run(&self, row: RowRef) -> &Run {
        &self.runs[row.run as usize]
    }

    pub fn bytes(&self) -> usize {
        self.keys.bytes() + self.runs.iter().map(|run| run.bytes()).sum::<usize>()
    }
}
