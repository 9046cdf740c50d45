//! Applies a batch's entries, in admission order, to the tables at the head.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::compute::interleave_record_batch;
use ferryline_protocol::{
    CatalogRow, Commit, CommitKind, Counts, Error, GroupId, Key, Receipt, Result, TableId,
};
use futures::FutureExt;
use indexmap::IndexMap;
use roaring::RoaringBitmap;

use super::Batch;
use crate::Snapshot;
use crate::storage::Object;
use crate::table::{FragmentWriter, Stamp, Table, TableEdit};
use crate::write::{FirstTouch, RowRef, TableChange, pace};

/// A commit's content, in memory.
#[derive(Default)]
pub struct Composed {
    pub rows: Vec<CatalogRow>,
    pub tables: Vec<Arc<Table>>,
    pub objects: Vec<Object>,
    pub receipts: Vec<Receipt>,
}

/// One entry's change to one table.
#[derive(Clone, Copy)]
struct Part<'a> {
    /// The entry's position in the batch.
    entry: usize,
    change: &'a TableChange,
}

/// `None` if there is nothing to commit.
#[tracing::instrument(level = "debug", skip_all)]
pub async fn compose(head: &Snapshot, batch: &Batch) -> Result<Option<Composed>> {
    // Nothing has been sent yet, so a panic here need not leave the writes in doubt.
    let composed = AssertUnwindSafe(compose_tables(head, batch)).catch_unwind();
    let composed = composed.await;
    let composed = composed.map_err(|_| Error::internal("encoding the batch panicked"))??;
    Ok(Some(composed).filter(|c| !c.tables.is_empty() || !c.receipts.is_empty()))
}

async fn compose_tables(head: &Snapshot, batch: &Batch) -> Result<Composed> {
    let stamp = Stamp {
        commit: batch.id,
        time: head.engine().ambient.now(),
    };
    let mut commit = commit_row(head, batch, stamp);
    let mut counts: Vec<Counts> = batch.entries.iter().map(|entry| entry.counts).collect();
    let mut composed = Composed::default();
    for (id, parts) in parts_by_table(batch) {
        let mut edit = TableEdit::new(head.table(id).await?.clone());
        let dropped = supersede(head, &parts, &mut edit, &mut counts).await?;
        add_rows(head, &parts, &dropped, &mut edit).await?;
        for compacted in batch.compactions.iter().filter(|c| c.table() == id) {
            compacted.land(head.files(), &mut edit).await;
        }
        if edit.rows_changed() {
            commit.types.push(edit.base().layout.def.name().to_owned());
        }
        if !edit.is_empty() {
            let (table, objects) = edit.finish(head.engine(), stamp).await?;
            composed.rows.push(CatalogRow::Pin(table.pin));
            composed.tables.push(Arc::new(table));
            composed.objects.extend(objects);
        }
    }
    commit.types.sort_unstable();
    (composed.rows).insert(0, CatalogRow::Commit(Arc::new(commit)));
    composed.receipts = counts.into_iter().map(|c| c.receipt(batch.id)).collect();
    Ok(composed)
}

fn commit_row(head: &Snapshot, batch: &Batch, stamp: Stamp) -> Commit {
    let kind = match batch.entries.is_empty() {
        true => CommitKind::Maintenance,
        false => CommitKind::Write,
    };
    let mut commit = Commit::new(batch.id, kind, Some(head.projection().head()), stamp.time);
    commit.writes = batch.entries.len() as u64;
    for authorship in batch.entries.iter().map(|entry| &entry.authorship) {
        match commit.authors.get_mut(authorship.author()) {
            Some(writes) => *writes += 1,
            None => drop(commit.authors.insert(authorship.author().to_owned(), 1)),
        }
        commit.messages.extend(authorship.message.clone());
    }
    commit
}

fn parts_by_table(batch: &Batch) -> IndexMap<TableId, Vec<Part<'_>>> {
    let mut parts: IndexMap<TableId, Vec<Part<'_>>> = IndexMap::new();
    for (entry, admitted) in batch.entries.iter().enumerate() {
        for change in &admitted.changes {
            let of_table = parts.entry(change.table).or_default();
            of_table.push(Part { entry, change });
        }
    }
    for compacted in &batch.compactions {
        parts.entry(compacted.table()).or_default();
    }
    parts
}

/// For each part, the positions of the touches whose rows a later part replaced or deleted.
type Dropped = Vec<RoaringBitmap>;

/// Finds what each upsert and delete meets, in the table or earlier in the batch, takes that
/// row out, and counts it. An insert meets nothing: admission has seen to that.
async fn supersede(
    head: &Snapshot,
    parts: &[Part<'_>],
    edit: &mut TableEdit,
    counts: &mut [Counts],
) -> Result<Dropped> {
    let mut dropped = vec![RoaringBitmap::new(); parts.len()];
    let is_blind = |part: &Part<'_>| {
        let mut touches = part.change.touches().iter();
        touches.any(|touch| touch.first != FirstTouch::Insert)
    };
    let Some(last_blind) = parts.iter().rposition(is_blind) else {
        return Ok(dropped);
    };
    let stored = edit.base().lookup(head.files(), GroupId::KEY).await?;
    // The part and touch that hold each key's newest row, or `None` after a delete.
    let mut newest: HashMap<Key<'_>, Option<(usize, u32)>> = HashMap::new();
    for (position, Part { entry, change }) in parts[..=last_blind].iter().enumerate() {
        for (index, touch) in change.touches().iter().enumerate() {
            let key = change.key(index);
            let earlier = match position < last_blind {
                true => newest.insert(key, touch.row.map(|_| (position, index as u32))),
                false => newest.get(&key).copied(),
            };
            let existed = match (touch.first, earlier) {
                (FirstTouch::Insert, _) | (_, Some(None)) => false,
                (_, Some(Some((part, touch)))) => dropped[part].insert(touch),
                (_, None) => match stored.find(key) {
                    Some(row) => edit.delete(head.files(), row).await.map(|()| true)?,
                    None => false,
                },
            };
            count(&mut counts[*entry], touch.first, existed);
            pace(index).await;
        }
    }
    Ok(dropped)
}

fn count(counts: &mut Counts, first: FirstTouch, existed: bool) {
    match (first, existed) {
        (FirstTouch::Upsert, true) => counts.updated += 1,
        (FirstTouch::Upsert, false) => counts.inserted += 1,
        (FirstTouch::Delete, true) => counts.deleted += 1,
        (FirstTouch::Delete, false) | (FirstTouch::Insert, _) => {}
    }
}

fn surviving_rows<'a>(
    change: &'a TableChange,
    dropped: &'a RoaringBitmap,
) -> impl Iterator<Item = RowRef> + 'a {
    let touches = (0..).zip(change.touches());
    touches.filter_map(|(index, touch)| touch.row.filter(|_| !dropped.contains(index)))
}

/// Adds the staged files as they are, and all the other rows as one new fragment.
async fn add_rows(
    head: &Snapshot,
    parts: &[Part<'_>],
    dropped: &Dropped,
    edit: &mut TableEdit,
) -> Result<()> {
    let (mut sources, mut picks) = (Vec::new(), Vec::new());
    let mut source_of_run = Vec::new();
    for (Part { change, .. }, dropped) in parts.iter().zip(dropped) {
        source_of_run.clear();
        for run in &change.runs {
            source_of_run.push(run.in_memory.as_ref().map(|_| sources.len()));
            sources.extend(&run.in_memory);
        }
        let pick = |row: RowRef| Some((source_of_run[row.run as usize]?, row.row as usize));
        picks.extend(surviving_rows(change, dropped).filter_map(pick));
        add_staged(change, dropped, edit);
    }
    if !picks.is_empty() {
        let rows = interleave_record_batch(&sources, &picks).map_err(Error::internal)?;
        let mut writer = FragmentWriter::new(&edit.base().layout)?;
        writer.push(rows).await?;
        let (file, object) = writer.finish(head.engine()).await?;
        edit.add(file, RoaringBitmap::new(), Some(object));
    }
    Ok(())
}

/// A staged file cannot be changed, so its rows that did not survive start out deleted.
fn add_staged(change: &TableChange, dropped: &RoaringBitmap, edit: &mut TableEdit) {
    let runs = (0..).zip(&change.runs);
    for (position, run) in runs.filter(|(_, run)| !run.staged.is_empty()) {
        let mut survives = vec![false; run.len() as usize];
        for row in surviving_rows(change, dropped).filter(|row| row.run == position) {
            survives[row.row as usize] = true;
        }
        let mut survives = survives.into_iter();
        for file in &run.staged {
            let offsets = (0..file.rows).zip(&mut survives);
            let dead = offsets.filter_map(|(offset, survives)| (!survives).then_some(offset));
            edit.add(file.clone(), dead.collect(), None);
        }
    }
}
