//! Works out a batch's commit: its table versions, its catalog rows and its receipts.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use ferryline_protocol::{
    CatalogRow, Commit, CommitKind, Counts, IndexDef, Pin, Receipt, Settled, TableId, type_changes,
};
use futures::FutureExt;
use indexmap::IndexMap;

use super::Batch;
use super::apply::{Applied, Part, apply};
use crate::error::{Error, Result};
use crate::state::catalog::{Addition, Forwarded};
use crate::state::snapshot::Snapshot;
use crate::store::storage::Object;
use crate::tables::table::{Stamp, Table, TableEdit};
use crate::upkeep::checkpoint::Checkpoint;
use crate::upkeep::job::Upkeep;
use crate::write::idempotency;
use crate::write::prepare::{Intent, Overlay};

/// A commit's content, in memory. Of several pins or versions of one table, the last counts.
#[derive(Default)]
pub struct Composed {
    pub addition: Addition,
    pub tables: Vec<Arc<Table>>,
    /// Data files that are too large for the version, and go ahead of it.
    pub objects: Vec<Object>,
    pub receipts: Vec<Receipt>,
}

/// Why a batch could not be composed.
pub enum Fault {
    InTable(TableId, Error),
    /// The entries at these positions must be prepared again.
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
pub async fn compose(
    head: &Snapshot,
    batch: &Batch,
    checkpoint: Option<&Checkpoint>,
) -> Result<Option<Composed>, Fault> {
    let adopted = match batch.intent() {
        Some(Intent::Overlay(overlay)) => &overlay.adopted[..],
        _ => &[],
    };
    let stamp = head.stamp(batch.id, adopted);
    if stamp.time < head.projection().commit().time {
        tracing::warn!(
            "this clock is over a minute behind the last commit's, so reads by time may be wrong"
        );
    }
    let composer = Composer {
        head: head.clone(),
        indexes: head.projection().indexes().clone(),
        batch,
        stamp,
        overlaid: Vec::new(),
        composed: Composed::default(),
    };
    // Nothing has been sent yet, so a panic here need not leave the writes in doubt.
    let composed = AssertUnwindSafe(composer.run(checkpoint))
        .catch_unwind()
        .await;
    let composed = composed.map_err(|_| Error::internal("encoding the batch panicked"))??;
    let only_upkeep = batch.entries.is_empty() && !batch.upkeep.is_empty();
    Ok(Some(composed).filter(|composed| {
        !only_upkeep || !composed.tables.is_empty() || composed.addition.cut.is_some()
    }))
}

struct Composer<'a> {
    /// Includes the checkpoint and the batch's overlay, once those have been applied.
    head: Snapshot,
    /// Those that the branch keeps after this commit.
    indexes: Arc<[IndexDef]>,
    batch: &'a Batch,
    stamp: Stamp,
    /// The tables whose rows the overlay has changed.
    overlaid: Vec<TableId>,
    composed: Composed,
}

impl Composer<'_> {
    async fn run(mut self, checkpoint: Option<&Checkpoint>) -> Result<Composed, Fault> {
        if let Some(checkpoint) = checkpoint {
            Box::pin(self.land(checkpoint)).await?;
        }
        let entries = self.batch.entries.iter();
        let mut counts: Vec<Counts> = entries.map(|entry| entry.counts).collect();
        let parent = Some(self.head.projection().head());
        let mut commit = Commit::new(self.batch.id, CommitKind::Write, parent, self.stamp.time);
        // Any intent but `Rows` publishes alone.
        match self.batch.intent() {
            Some(Intent::Overlay(overlay)) => {
                Box::pin(self.apply_overlay(overlay, &mut commit)).await?
            }
            Some(Intent::Delete) => commit.kind = CommitKind::Tombstone,
            Some(Intent::Fence(settled)) => self.fence(settled),
            Some(Intent::Land(done)) => self.redefine_indexes(done),
            _ => {}
        }
        self.composed.addition.tails = self.head.tails().await?.clone();
        let parts = parts_by_table(&self.head, self.batch, &mut commit);
        let is_shared = commit.by.len() > 1;
        commit
            .types
            .extend(self.write_rows(parts, is_shared, &mut counts).await?);
        // Writes that undo each other change no type, and still belong in the log.
        if commit.kind == CommitKind::Write
            && commit.types.is_empty()
            && !counts.iter().any(Counts::changed_rows)
        {
            commit.kind = CommitKind::Maintenance;
        }
        commit.number =
            self.head.projection().commit().number + u64::from(commit.kind.moves_the_head());
        commit.types.sort_unstable();
        commit.types.dedup();
        let head = commit.head().map_err(Error::from)?;
        self.composed.receipts = counts.into_iter().map(|c| c.receipt(head)).collect();
        let recorded = self.record_keys().await;
        recorded.map_err(|error| Fault::InTable(TableId::KEYS, error))?;
        (self.composed.addition.rows).insert(0, CatalogRow::Commit(Arc::new(commit.summarized())));
        self.record_peers();
        Ok(self.composed)
    }

    fn record_peers(&mut self) {
        let answered = self.batch.entries.iter().zip(&self.composed.receipts);
        self.composed.addition.forwarded = answered
            .filter_map(|(entry, receipt)| Some(Forwarded::new(entry.terms.ticket?, receipt)))
            .collect();
        self.composed
            .addition
            .rows
            .extend(self.batch.publisher.clone().map(CatalogRow::Publisher));
    }

    async fn land(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        if let Some((rebased, tables)) = checkpoint.land(&self.head, self.stamp).await? {
            (self.head, self.composed.addition.cut) = (rebased, Some(checkpoint.version()));
            (self.composed.addition.rows)
                .extend(tables.iter().map(|table| CatalogRow::Pin(table.pin)));
            self.composed.tables = tables;
        }
        Ok(())
    }

    /// Returns the types whose rows changed.
    async fn write_rows(
        &mut self,
        parts: Parts<'_>,
        is_shared: bool,
        counts: &mut [Counts],
    ) -> Result<Vec<String>, Fault> {
        let mut types = Vec::new();
        for (id, parts) in parts {
            let in_table = |error| Fault::InTable(id, error);
            let mut edit = TableEdit::new(self.head.table(id).await.map_err(in_table)?.clone());
            let applied = apply(&self.head, (&parts, is_shared), &mut edit, counts).await;
            match applied.map_err(in_table)? {
                Applied::Failed(entries) => return Err(Fault::InEntries(entries)),
                Applied::Rows(mut authorship) if edit.rows_changed() => {
                    authorship.has_unlisted |= self.overlaid.contains(&id);
                    types.push(edit.base().layout.def.name().to_owned());
                    self.composed.addition.authorship.push(authorship);
                }
                Applied::Rows(_) => {}
            }
            self.finish(edit).await.map_err(in_table)?;
        }
        Ok(types)
    }

    async fn apply_overlay(&mut self, overlay: &Overlay, commit: &mut Commit) -> Result<(), Fault> {
        let overlaid = overlay
            .commit_to(&self.head, self.stamp)
            .await?
            .ok_or(Fault::InEntries(vec![0]))?;
        let changes = type_changes(self.head.projection(), overlaid.state.projection());
        let differs = |pin: &&Pin| self.head.projection().content(pin.table) != Some(pin.content);
        self.overlaid = overlaid
            .state
            .projection()
            .pins()
            .filter(differs)
            .map(|pin| pin.table)
            .collect();
        commit.kind = overlay.kind;
        commit
            .parents
            .extend(overlay.merged.iter().map(|source| source.head()));
        commit
            .types
            .extend(changes.into_iter().map(|change| change.name));
        (self.head, self.indexes) = (overlaid.state, overlaid.indexes);
        // A table that the checkpoint has just rebased may be another by now.
        let state = self.head.projection();
        let is_current = |table: &Arc<Table>| {
            let id = table.pin.table;
            state.pin(id) == Some(&table.pin) && state.tables().get(id) == Some(&table.layout.def)
        };
        self.composed.tables.retain(is_current);
        self.composed.tables.extend(overlaid.tables);
        self.composed.addition.rows.extend(overlaid.rows);
        Ok(())
    }

    fn fence(&mut self, settled: &Settled) {
        let pruned = self.head.projection().ancestry().forgetting(settled);
        self.composed
            .addition
            .rows
            .push(CatalogRow::Fence(self.batch.id.version()));
        (self.composed.addition.rows).extend(pruned.map(Arc::new).map(CatalogRow::Ancestry));
    }

    fn redefine_indexes(&mut self, done: &Upkeep) {
        if let Upkeep::Indexed(done) = done
            && let Some(indexes) = done.redefine(&self.indexes)
        {
            self.composed
                .addition
                .rows
                .push(CatalogRow::Indexes(indexes.clone()));
            self.indexes = indexes;
        }
    }

    fn add_version(&mut self, table: Table, objects: Vec<Object>) {
        self.composed.addition.rows.push(CatalogRow::Pin(table.pin));
        self.composed
            .addition
            .tails
            .set(table.pin.table, table.tail.clone());
        self.composed.tables.push(Arc::new(table));
        self.composed.objects.extend(objects);
    }

    /// It comes last, because a key's row holds its receipt.
    async fn record_keys(&mut self) -> Result<()> {
        let entries = &self.batch.entries;
        let has_keys = entries.iter().any(|entry| entry.keyed.is_some());
        if !has_keys
            && self
                .batch
                .landings()
                .all(|done| done.table() != Some(TableId::KEYS))
        {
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
        for done in self
            .batch
            .landings()
            .filter(|done| done.table() == Some(id))
        {
            done.land(&self.head, &mut edit).await;
        }
        // A merge or a restore may have brought segments of an index that this branch lacks.
        edit.segments.retain(|segment| {
            self.indexes
                .iter()
                .any(|index| index.table == id && index.name() == segment.name)
        });
        if !edit.is_empty() {
            let (table, objects) = edit.finish(&self.head.engine().tables, self.stamp)?;
            self.add_version(table, objects);
        }
        Ok(())
    }
}

type Parts<'a> = IndexMap<TableId, Vec<Part<'a>>>;

/// Each type that the batch writes or maintains. It credits each write in `commit`.
fn parts_by_table<'a>(head: &Snapshot, batch: &'a Batch, commit: &mut Commit) -> Parts<'a> {
    let mut parts = Parts::new();
    for (entry, admitted) in batch.entries.iter().enumerate() {
        let terms = &admitted.terms;
        let by = commit.credit(terms.author(), terms.message.as_deref(), 1) as u32;
        for change in &admitted.changes {
            parts
                .entry(change.table)
                .or_default()
                .push(Part { entry, by, change });
        }
    }
    let compacted = batch.landings().filter_map(|done| done.table());
    let is_a_type = |id: &TableId| *id != TableId::KEYS && head.projection().pin(*id).is_some();
    for table in compacted.filter(is_a_type) {
        parts.entry(table).or_default();
    }
    parts
}
