//! Works out a batch's commit: its table versions, its catalog rows and its receipts.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use ferryline_protocol::{
    CatalogRow, Commit, CommitKind, Counts, IndexDef, Receipt, Settled, TableId, type_changes,
};
use futures::FutureExt;
use indexmap::IndexMap;

use super::Batch;
use super::apply::{Part, apply};
use crate::error::{Error, Result};
use crate::state::snapshot::Snapshot;
use crate::store::storage::Object;
use crate::tables::table::{Stamp, Table, TableEdit};
use crate::upkeep::job::Upkeep;
use crate::write::idempotency;
use crate::write::prepare::{Intent, Overlay};

/// A commit's content, in memory.
#[derive(Default)]
pub struct Composed {
    pub rows: Vec<CatalogRow>,
    pub tables: Vec<Arc<Table>>,
    pub objects: Vec<Object>,
    pub receipts: Vec<Receipt>,
}

/// Why a batch could not be composed.
pub enum Fault {
    InTable(TableId, Error),
    /// The updates of the entries at these positions could not be redone.
    InEntries(Vec<usize>),
    General(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::General(error)
    }
}

/// `None` if the batch holds only maintenance, and none still applies.
#[tracing::instrument(level = "debug", skip_all)]
pub async fn compose(head: &Snapshot, batch: &Batch) -> Result<Option<Composed>, Fault> {
    let composer = Composer {
        head: head.clone(),
        indexes: head.projection().indexes().clone(),
        batch,
        stamp: Stamp {
            commit: batch.id,
            time: head.engine().clock.now(),
        },
        composed: Composed::default(),
    };
    // Nothing has been sent yet, so a panic here need not leave the writes in doubt.
    let composed = AssertUnwindSafe(composer.run()).catch_unwind().await;
    let composed = composed.map_err(|_| Error::internal("encoding the batch panicked"))??;
    let only_upkeep = batch.entries.is_empty() && !batch.upkeep.is_empty();
    Ok(Some(composed).filter(|composed| !only_upkeep || !composed.tables.is_empty()))
}

struct Composer<'a> {
    /// Includes the batch's overlay, once that has been applied.
    head: Snapshot,
    /// Those that the branch keeps after this commit.
    indexes: Arc<[IndexDef]>,
    batch: &'a Batch,
    stamp: Stamp,
    composed: Composed,
}

impl Composer<'_> {
    async fn run(mut self) -> Result<Composed, Fault> {
        let entries = self.batch.entries.iter();
        let mut counts: Vec<Counts> = entries.map(|entry| entry.counts).collect();
        let parent = Some(self.head.projection().head());
        let mut commit = Commit::new(self.batch.id, CommitKind::Write, parent, self.stamp.time);
        // Any intent but `Rows` publishes alone.
        match self.batch.entries.first().map(|entry| &entry.intent) {
            Some(Intent::Overlay(overlay)) => self.apply_overlay(overlay, &mut commit).await?,
            Some(Intent::Delete) => commit.kind = CommitKind::Tombstone,
            Some(Intent::Fence(settled)) => self.fence(settled),
            Some(Intent::Land(done)) => self.redefine_indexes(done),
            _ => {}
        }
        commit.types.extend(self.write_rows(&mut counts).await?);
        // Writes that undo each other change no type, and still belong in the log.
        if commit.kind == CommitKind::Write
            && commit.types.is_empty()
            && !counts.iter().any(Counts::changed_rows)
        {
            commit.kind = CommitKind::Maintenance;
        }
        commit.number =
            self.head.projection().commit().number + u64::from(commit.kind.moves_the_head());
        self.credit(&mut commit);
        let head = commit.head().map_err(Error::from)?;
        self.composed.receipts = counts.into_iter().map(|c| c.receipt(head)).collect();
        let recorded = self.record_keys().await;
        recorded.map_err(|error| Fault::InTable(TableId::KEYS, error))?;
        (self.composed.rows).insert(0, CatalogRow::Commit(Arc::new(commit)));
        Ok(self.composed)
    }

    /// Returns the types whose rows changed.
    async fn write_rows(&mut self, counts: &mut [Counts]) -> Result<Vec<String>, Fault> {
        let mut types = Vec::new();
        for (id, parts) in parts_by_table(&self.head, self.batch) {
            let written = async {
                let mut edit = TableEdit::new(self.head.table(id).await?.clone());
                let failed = apply(&self.head, &parts, &mut edit, counts).await?;
                if !failed.is_empty() {
                    return Ok(failed);
                }
                if edit.rows_changed() {
                    types.push(edit.base().layout.def.name().to_owned());
                }
                self.finish(edit).await.map(|()| failed)
            };
            let failed = written.await.map_err(|error| Fault::InTable(id, error))?;
            if !failed.is_empty() {
                return Err(Fault::InEntries(failed));
            }
        }
        Ok(types)
    }

    async fn apply_overlay(&mut self, overlay: &Overlay, commit: &mut Commit) -> Result<()> {
        let overlaid = overlay.apply_to(&self.head, self.stamp).await?;
        let changes = type_changes(self.head.projection(), overlaid.state.projection());
        commit.kind = overlay.kind;
        commit
            .parents
            .extend(overlay.merged.iter().map(|source| source.head()));
        commit
            .types
            .extend(changes.into_iter().map(|change| change.name));
        (self.head, self.indexes) = (overlaid.state, overlaid.indexes);
        (
            self.composed.rows,
            self.composed.tables,
            self.composed.objects,
        ) = (overlaid.rows, overlaid.tables, overlaid.objects);
        Ok(())
    }

    fn fence(&mut self, settled: &Settled) {
        let pruned = self.head.projection().ancestry().forgetting(settled);
        self.composed
            .rows
            .push(CatalogRow::Fence(self.batch.id.version()));
        (self.composed.rows).extend(pruned.map(Arc::new).map(CatalogRow::Ancestry));
    }

    fn redefine_indexes(&mut self, done: &Upkeep) {
        if let Upkeep::Indexed(done) = done
            && let Some(indexes) = done.redefine(&self.indexes)
        {
            self.composed
                .rows
                .push(CatalogRow::Indexes(indexes.clone()));
            self.indexes = indexes;
        }
    }

    fn add_version(&mut self, table: Table, objects: Vec<Object>) {
        self.composed.rows.push(CatalogRow::Pin(table.pin));
        self.composed.tables.push(Arc::new(table));
        self.composed.objects.extend(objects);
    }

    /// It comes last, because a key's row holds its receipt.
    async fn record_keys(&mut self) -> Result<()> {
        let Batch {
            entries, upkeep, ..
        } = self.batch;
        let has_keys = entries.iter().any(|entry| entry.keyed.is_some());
        if !has_keys && upkeep.iter().all(|done| done.table() != TableId::KEYS) {
            return Ok(());
        }
        let mut edit = TableEdit::new(self.head.table(TableId::KEYS).await?.clone());
        if has_keys {
            let answered = (entries.iter().zip(&self.composed.receipts))
                .filter_map(|(entry, receipt)| Some((entry.keyed.as_ref()?, receipt)));
            idempotency::record(&self.head, answered.collect(), &mut edit, self.stamp.time).await?;
        }
        self.finish(edit).await
    }

    /// Lands the table's maintenance, and makes its next version.
    async fn finish(&mut self, mut edit: TableEdit) -> Result<()> {
        let id = edit.base().pin.table;
        for done in self.batch.landings().filter(|done| done.table() == id) {
            done.land(&self.head, &mut edit).await;
        }
        // A merge or a restore may have brought segments of an index that this branch lacks.
        edit.segments.retain(|segment| {
            self.indexes
                .iter()
                .any(|index| index.table == id && index.name() == segment.name)
        });
        if !edit.is_empty() {
            let (table, objects) = edit.finish(&self.head.engine().tables, self.stamp).await?;
            self.add_version(table, objects);
        }
        Ok(())
    }

    fn credit(&self, commit: &mut Commit) {
        commit.types.sort_unstable();
        commit.types.dedup();
        commit.writes = self.batch.entries.len() as u64;
        for terms in self.batch.entries.iter().map(|entry| &entry.terms) {
            match commit.authors.get_mut(terms.author()) {
                Some(writes) => *writes += 1,
                None => drop(commit.authors.insert(terms.author().to_owned(), 1)),
            }
            commit.messages.extend(terms.message.clone());
        }
    }
}

/// Each type that the batch writes or maintains.
fn parts_by_table<'a>(head: &Snapshot, batch: &'a Batch) -> IndexMap<TableId, Vec<Part<'a>>> {
    let mut parts: IndexMap<TableId, Vec<Part<'_>>> = IndexMap::new();
    for (entry, admitted) in batch.entries.iter().enumerate() {
        for change in &admitted.changes {
            let of_table = parts.entry(change.table).or_default();
            of_table.push(Part { entry, change });
        }
    }
    let compacted = batch.landings().map(|done| done.table());
    let is_a_type = |id: &TableId| *id != TableId::KEYS && head.projection().pin(*id).is_some();
    for table in compacted.filter(is_a_type) {
        parts.entry(table).or_default();
    }
    parts
}
