//! Updates and upserts by key that are applied in admission order.
//!
//! Such a write depends at most on its rows existing. If one has changed by the time of the commit,
//! the publisher *redoes* the write from the new row. Any number of writes of one row can thus share
//! a commit.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::compute::take_record_batch;
use ferryline_formats::values::{KeyList, batch_bytes, conform_stored};
use ferryline_protocol::{ColumnSet, Counts, Facet, GroupId, Key};

use super::patch::{Patch, Slot};
use super::step::Step;
use super::table_draft::TableDraft;
use super::update::Assignments;
use super::{Checks, Draft, FirstTouch, Origin, RowRef, RunBuilder};
use crate::error::{Error, Result};
use crate::state::engine::Engine;
use crate::store::storage::FileId;
use crate::tables::layout::Layout;
use crate::tables::table::{Address, Table};

/// The most keys that a write may change in one table, since a whole batch waits for each redo.
pub(super) const MAX_KEYS: u32 = 16;
/// A redone row may be twice as large as what was queued, and this much more.
const SPARE_BYTES: usize = 1024;

/// One operation that can be redone.
#[derive(Clone)]
pub enum Redoable {
    Update(Arc<Assignments>),
    Upsert(Arc<Patch>),
}

/// What an upsert did at one key.
pub struct PatchedKey {
    key: Vec<u8>,
    given: RecordBatch,
    /// How many of the given rows took effect.
    applied: usize,
    /// The stored row, if none did.
    kept: Option<RecordBatch>,
}

impl PatchedKey {
    pub(super) fn new(
        key: Vec<u8>,
        [stored, given]: [&RecordBatch; 2],
        slot: &Slot,
        applied: usize,
    ) -> Result<Self> {
        let rows = UInt64Array::from_iter_values(slot.given.iter().map(|row| *row as u64));
        let kept = slot
            .stored
            .filter(|_| applied == 0)
            .map(|row| stored.slice(row, 1));
        Ok(Self {
            key,
            given: take_record_batch(given, &rows).map_err(Error::internal)?,
            applied,
            kept,
        })
    }
}

/// How a write changed one row.
pub struct Redo {
    /// The row that it started from, if there was one.
    origin: Option<(FileId, u32)>,
    work: Work,
}

enum Work {
    Updates(Vec<Arc<Assignments>>),
    Upsert(Arc<Patch>, PatchedKey),
}

/// What a write comes to at its place in the order.
pub enum Redone {
    AsPrepared,
    Row(RecordBatch),
    /// It leaves the row that it meets alone.
    Skipped,
    /// It must be prepared again. It then reads its rows like any other write, so that an error can
    /// be validated.
    Failed,
}

impl Redo {
    /// The result if the write meets the row that it started from, which is at `address`.
    pub fn if_unchanged(&self, table: &Table, address: Option<Address>) -> Option<Redone> {
        (self.origin == address.map(|address| place_of(table, address))).then(|| match &self.work {
            Work::Upsert(_, patched) if patched.applied == 0 => Redone::Skipped,
            _ => Redone::AsPrepared,
        })
    }

    /// The columns whose values it may change.
    pub(super) fn columns(&self) -> ColumnSet {
        match &self.work {
            Work::Updates(updates) => updates
                .iter()
                .fold(0, |columns, set| columns | set.columns()),
            Work::Upsert(..) => ColumnSet::MAX,
        }
    }

    /// The result for another row, in place of `prepared_bytes` of rows. It corrects `counts`.
    pub fn apply(
        &self,
        engine: &Engine,
        layout: &Layout,
        row: Option<RecordBatch>,
        prepared_bytes: usize,
        counts: &mut Counts,
    ) -> Redone {
        let redone = match &self.work {
            Work::Updates(updates) => row.and_then(|row| updated(engine, layout, updates, row)),
            Work::Upsert(patch, prepared) => upserted(patch, prepared, row, counts),
        };
        let is_sound = |row: &RecordBatch| {
            batch_bytes(row) <= 2 * prepared_bytes + SPARE_BYTES
                && Checks::of(engine, layout).is_ok_and(|checks| checks.hold_for(row))
        };
        match (redone, &self.work) {
            (Some(row), _) if row.num_rows() == 0 => return Redone::Skipped,
            (Some(row), _) if is_sound(&row) => return Redone::Row(row),
            (_, Work::Updates(updates)) => updates.iter().for_each(|set| set.forbid_redo()),
            (_, Work::Upsert(patch, _)) => patch.forbid_redo(),
        }
        Redone::Failed
    }

    /// The size of the rows that it holds.
    pub(super) fn bytes(&self) -> usize {
        match &self.work {
            Work::Updates(_) => 0,
            Work::Upsert(_, patched) => batch_bytes(&patched.given),
        }
    }
}

fn updated(
    engine: &Engine,
    layout: &Layout,
    updates: &[Arc<Assignments>],
    row: RecordBatch,
) -> Option<RecordBatch> {
    updates.iter().try_fold(row, |row, set| {
        let changed = set.apply(&row).ok()?;
        conform_stored(&changed, &layout.rows, &engine.random, 0)
            .ok()?
            .next()?
            .ok()
    })
}

/// It has no row if every given one is skipped.
fn upserted(
    patch: &Patch,
    prepared: &PatchedKey,
    row: Option<RecordBatch>,
    counts: &mut Counts,
) -> Option<RecordBatch> {
    let slot = Slot {
        stored: row.as_ref().map(|_| 0),
        given: (0..prepared.given.num_rows()).collect(),
    };
    let stored = row.unwrap_or_else(|| RecordBatch::new_empty(patch.layout.shape.arrow.clone()));
    let patched = patch
        .apply(&stored, &prepared.given, &[slot])
        .ok()
        .filter(|patched| patched.incomplete.is_empty())?;
    let (before, now) = (prepared.applied as u64, patched.applied[0].len() as u64);
    counts.skipped = counts.skipped + before - now;
    counts.duplicates = counts.duplicates + now.saturating_sub(1) - before.saturating_sub(1);
    Some(patched.rows)
}

fn place_of(table: &Table, address: Address) -> (FileId, u32) {
    (table.fragments[address.fragment].file.id, address.offset)
}

type Operations<'a> = Vec<(&'a KeyList, Redoable)>;

impl Draft {
    /// Narrows the reads of each table in which all of `steps` can be redone. They must be all that
    /// has been applied or read.
    pub(crate) async fn allow_redos(&mut self, steps: &[Step]) -> Result<()> {
        for table in &mut self.tables {
            let Some(operations) = redoable(table, steps).await? else {
                continue;
            };
            let id = table.change.table;
            table.touch_skipped_rows(self.snapshot.engine()).await?;
            table.change.redos = table.redos(&operations).await?;
            self.reads.remove_table(id);
            for (keys, operation) in &operations {
                // With no constraint but its key, an upsert can go on from whatever it meets.
                if matches!(operation, Redoable::Upsert(_)) && table.def().groups.len() == 1 {
                    continue;
                }
                for key in keys.keys() {
                    // Only a delete can undo a row's presence, but any write can end its absence.
                    self.reads.add(
                        id,
                        table
                            .change
                            .touch(key)
                            .map_or(Facet::Row, |_| Facet::Presence),
                        key,
                    );
                }
            }
        }
        Ok(())
    }
}

impl TableDraft {
    /// A row that is skipped now may not be at the commit, so it needs a place in the change.
    async fn touch_skipped_rows(&mut self, engine: &Arc<Engine>) -> Result<()> {
        for kept in Vec::from_iter(
            self.patched
                .iter_mut()
                .filter_map(|patched| patched.kept.take()),
        ) {
            let mut run = RunBuilder::new(engine, &self.stored.layout);
            run.push(kept).await?;
            let run = Arc::new(run.finish(Origin::Derived).await?);
            let row = RowRef {
                run: self.change.add_run(run.clone()),
                row: 0,
            };
            self.change.add(run.key(0), FirstTouch::Upsert, Some(row))?;
        }
        Ok(())
    }

    /// One for each touch.
    async fn redos(&mut self, operations: &Operations<'_>) -> Result<Vec<Redo>> {
        let mut redos = Vec::new();
        for key in self.change.keys().keys() {
            let (mut updates, mut upsert) = (Vec::new(), None);
            for operation in naming(operations, key) {
                match operation {
                    Redoable::Update(set) => updates.push(set.clone()),
                    Redoable::Upsert(patch) => upsert = Some(patch.clone()),
                }
            }
            let patched = self
                .patched
                .iter()
                .position(|patched| patched.key == key.bytes());
            let work = match upsert.zip(patched) {
                Some((patch, at)) => Work::Upsert(patch, self.patched.swap_remove(at)),
                None => Work::Updates(updates),
            };
            let origin = self
                .by_key
                .find(key)
                .await?
                .map(|at| place_of(&self.stored, at));
            redos.push(Redo { origin, work });
        }
        Ok(redos)
    }
}

fn naming<'a>(operations: &'a Operations<'_>, key: Key<'a>) -> impl Iterator<Item = &'a Redoable> {
    let named = operations
        .iter()
        .filter(move |(keys, _)| keys.all_encoded().any(|other| other == key.bytes()));
    named.map(|(_, operation)| operation)
}

/// All that the steps do to a table, if it can be redone.
async fn redoable<'a>(table: &TableDraft, steps: &'a [Step]) -> Result<Option<Operations<'a>>> {
    let reaching = steps.iter().filter(|step| step.reaches(table.def()));
    let Some(operations) = reaching
        .map(Step::as_redoable)
        .collect::<Option<Operations<'_>>>()
    else {
        return Ok(None);
    };
    let keys: u64 = operations
        .iter()
        .map(|(keys, _)| u64::from(keys.len()))
        .sum();
    if keys > MAX_KEYS.into() || table.change.runs.iter().any(|run| !run.staged.is_empty()) {
        return Ok(None);
    }
    for (keys, operation) in &operations {
        let Redoable::Upsert(patch) = operation else {
            continue;
        };
        for key in keys.keys() {
            let patched = table
                .patched
                .iter()
                .find(|patched| patched.key == key.bytes());
            let is_alone = naming(&operations, key).count() == 1;
            let exists = table.by_key.find(key).await?.is_some();
            if !patched
                .is_some_and(|patched| is_alone && keeps_constraints(table, patch, patched, exists))
            {
                return Ok(None);
            }
        }
    }
    Ok(Some(operations))
}

/// Whether an upsert cannot change a unique value or an endpoint, for as long as its row exists.
fn keeps_constraints(
    table: &TableDraft,
    patch: &Patch,
    patched: &PatchedKey,
    exists: bool,
) -> bool {
    let (groups, key) = (
        &table.def().groups,
        table.stored.layout.columns_of(GroupId::KEY),
    );
    let mut constrained = groups
        .iter()
        .flat_map(|group| &group.columns)
        .filter(|column| !key.contains(column));
    let is_replaced = |column: &usize| {
        (0..patched.given.num_rows()).any(|row| patch.replaces(&patched.given, row, *column))
    };
    groups.len() == 1 || (exists && !constrained.any(is_replaced))
}
