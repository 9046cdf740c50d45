//! Updates by key that are applied in admission order.
//!
//! Such an update depends only on its rows existing. If one has changed by the time of the commit,
//! the publisher *redoes* the update from the new row. Any number of updates of one row can thus
//! share a commit.

use std::sync::Arc;

use arrow::array::RecordBatch;
use ferryline_formats::values::{KeyList, batch_bytes, conform};
use ferryline_protocol::Facet;

use super::Draft;
use super::draft::TableDraft;
use super::step::Step;
use super::update::Assignments;
use crate::error::Result;
use crate::state::engine::Engine;
use crate::store::storage::FileId;
use crate::tables::layout::Layout;
use crate::tables::table::{Address, Table};

/// The most keys that a write may update in one table, since a whole batch waits for each redo.
const MAX_KEYS: u32 = 16;
/// A redone row may be twice as large as the one that was queued, and this much more.
const SPARE_BYTES: usize = 1024;

/// How a write changed one row.
pub struct Redo {
    /// The row that it started from.
    origin: (FileId, u32),
    updates: Vec<Arc<Assignments>>,
}

impl Redo {
    /// Whether the prepared result follows from the row at `address`.
    pub fn started_from(&self, table: &Table, address: Address) -> bool {
        self.origin == place_of(table, address)
    }

    /// The result for another row, in place of one of `prepared_bytes`. After `None` the write must
    /// be prepared again. It then reads its rows like any other write, so that an error can be
    /// validated.
    pub fn apply(
        &self,
        engine: &Engine,
        layout: &Layout,
        row: RecordBatch,
        prepared_bytes: usize,
    ) -> Option<RecordBatch> {
        let update = |row, set: &Arc<Assignments>| {
            let changed = set.apply(&row).ok()?;
            conform(&changed, &layout.rows, &engine.random, 0)
                .ok()?
                .next()?
                .ok()
        };
        let redone = self.updates.iter().try_fold(row, update);
        let redone = redone.filter(|row| batch_bytes(row) <= 2 * prepared_bytes + SPARE_BYTES);
        if redone.is_none() {
            self.updates.iter().for_each(|set| set.forbid_redo());
        }
        redone
    }
}

fn place_of(table: &Table, address: Address) -> (FileId, u32) {
    (table.fragments[address.fragment].file.id, address.offset)
}

impl Draft {
    /// Narrows the reads of each table that `steps` only update by key. They must be all that has
    /// been applied or read.
    pub(crate) async fn allow_redos(&mut self, steps: &[Step]) -> Result<()> {
        for table in &mut self.tables {
            let Some(updates) = redoable_updates(table, steps) else {
                continue;
            };
            let (id, mut redos) = (table.change.table, Vec::new());
            for key in table.change.keys().keys() {
                let names_it = |(keys, _): &&(&KeyList, _)| {
                    keys.all_encoded().any(|other| other == key.bytes())
                };
                let updates = updates
                    .iter()
                    .filter(names_it)
                    .map(|(_, set)| Arc::clone(set))
                    .collect();
                let origin = table
                    .by_key
                    .find(key)
                    .await?
                    .map(|at| place_of(&table.stored, at));
                redos.extend(origin.map(|origin| Redo { origin, updates }));
            }
            self.reads.remove_table(id);
            for key in updates.iter().flat_map(|(keys, _)| keys.keys()) {
                // Only a delete can undo a row's presence, but any write can end its absence.
                let facet = table
                    .change
                    .touch(key)
                    .map_or(Facet::Row, |_| Facet::Presence);
                self.reads.add(id, facet, key);
            }
            table.change.redos = redos;
        }
        Ok(())
    }
}

fn redoable_updates<'a>(
    table: &TableDraft,
    steps: &'a [Step],
) -> Option<Vec<(&'a KeyList, &'a Arc<Assignments>)>> {
    let reaching = steps.iter().filter(|step| step.reaches(table.def()));
    let updates: Vec<_> = reaching
        .map(Step::as_update_by_key)
        .collect::<Option<_>>()?;
    let is_redoable = updates.iter().all(|(_, set)| set.may_be_redone())
        && updates
            .iter()
            .map(|(keys, _)| u64::from(keys.len()))
            .sum::<u64>()
            <= MAX_KEYS.into()
        && table.change.runs.iter().all(|run| run.staged.is_empty());
    is_redoable.then_some(updates)
}
