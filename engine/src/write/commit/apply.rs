//! Applies entries' changes to one table, in admission order.

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use ferryline_formats::values::{LooseRow, batch_of};
use ferryline_protocol::Counts;

use super::supersede::{Resolution, supersede};
use crate::error::{Error, Result};
use crate::state::snapshot::Snapshot;
use crate::store::storage::Object;
use crate::tables::layout::Layout;
use crate::tables::table::{Table, TableEdit};
use crate::write::prepare::{Held, RowRef, TableChange};

/// One entry's change to one table.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    /// The entry's position in the batch.
    pub entry: usize,
    pub change: &'a TableChange,
}

/// Makes the changes in `edit`, and adds to each entry's counts the rows that it inserted, replaced
/// or deleted. Returns the entries whose updates could not be redone. If there are any, discard
/// `edit`.
pub async fn apply(
    head: &Snapshot,
    parts: &[Part<'_>],
    edit: &mut TableEdit,
    counts: &mut [Counts],
) -> Result<Vec<usize>> {
    let resolutions = supersede(head, parts, edit, counts).await?;
    let failed = parts
        .iter()
        .zip(&resolutions)
        .filter(|(_, resolution)| resolution.has_failed);
    let failed: Vec<usize> = failed.map(|(part, _)| part.entry).collect();
    if !failed.is_empty() {
        return Ok(failed);
    }
    match parts {
        [only] if only.change.clears => counts[only.entry].deleted += edit.delete_all(),
        _ if parts.iter().any(|part| part.change.clears) => {
            return Err(Error::internal("an overwrite shares its commit"));
        }
        _ => {}
    }
    add_rows(head, parts, &resolutions, edit).await?;
    Ok(Vec::new())
}

/// The table as one change would leave it, unless that is as it is. Nothing is stored.
pub async fn preview(
    head: &Snapshot,
    change: &TableChange,
) -> Result<Option<(Table, Vec<Object>)>> {
    let mut edit = TableEdit::new(head.table(change.table).await?.clone());
    let part = Part { entry: 0, change };
    apply(head, &[part], &mut edit, &mut [Counts::default()]).await?;
    if edit.is_empty() {
        return Ok(None);
    }
    let stamp = head.next_stamp();
    edit.finish(&head.engine().tables, stamp).await.map(Some)
}

/// The touches whose rows stay, with those rows.
fn surviving_rows<'a>(
    change: &'a TableChange,
    resolution: &'a Resolution,
) -> impl Iterator<Item = (u32, RowRef)> + 'a {
    let touches = (0..)
        .zip(change.touches())
        .filter(|(index, _)| !resolution.dropped.contains(*index));
    touches.filter_map(|(index, touch)| Some((index, touch.row?)))
}

/// Adds the staged files as they are, and all the other rows as one new fragment.
async fn add_rows(
    head: &Snapshot,
    parts: &[Part<'_>],
    resolutions: &[Resolution],
    edit: &mut TableEdit,
) -> Result<()> {
    let mut rows = Gathered::default();
    for (Part { change, .. }, resolution) in parts.iter().zip(resolutions) {
        add_staged(change, resolution, edit);
        if change.runs.iter().all(|run| run.held.is_none()) {
            continue;
        }
        for (touch, row) in surviving_rows(change, resolution) {
            match (resolution.redone(touch), &change.run(row).held) {
                (Some(redone), _) => rows.pick(redone, 0),
                (None, Some(Held::Batch(batch))) => rows.pick(batch, row.row),
                (None, Some(Held::Loose(loose))) => rows.push(loose.row(row.row)),
                (None, None) => {}
            }
        }
    }
    match rows.finish(&edit.base().layout)? {
        Some(rows) => edit.append(&head.engine().tables, rows).await,
        None => Ok(()),
    }
}

/// Rows from many writes, in order.
#[derive(Default)]
struct Gathered<'a> {
    loose: Vec<LooseRow<'a>>,
    batches: Vec<&'a RecordBatch>,
    /// A source and a row of it. Source 0 is the loose rows, and the batches follow.
    picks: Vec<(usize, usize)>,
}

impl<'a> Gathered<'a> {
    fn push(&mut self, row: LooseRow<'a>) {
        self.picks.push((0, self.loose.len()));
        self.loose.push(row);
    }

    fn pick(&mut self, batch: &'a RecordBatch, row: u32) {
        if !(self.batches.last()).is_some_and(|last| std::ptr::eq(*last, batch)) {
            self.batches.push(batch);
        }
        self.picks.push((self.batches.len(), row as usize));
    }

    fn finish(self, layout: &Layout) -> Result<Option<RecordBatch>> {
        if self.picks.is_empty() {
            return Ok(None);
        }
        let loose = batch_of(&layout.rows, &self.loose)?;
        if self.batches.is_empty() {
            return Ok(Some(loose));
        }
        let sources = Vec::from_iter(std::iter::once(&loose).chain(self.batches));
        let rows = interleave_record_batch(&sources, &self.picks);
        rows.map(Some).map_err(Error::internal)
    }
}

/// A staged file cannot be changed, so its rows that did not survive start out deleted.
fn add_staged(change: &TableChange, resolution: &Resolution, edit: &mut TableEdit) {
    let runs = (0..).zip(&change.runs);
    for (position, run) in runs.filter(|(_, run)| !run.staged.is_empty()) {
        let mut survives = vec![false; run.len() as usize];
        for (_, row) in surviving_rows(change, resolution).filter(|(_, row)| row.run == position) {
            survives[row.row as usize] = true;
        }
        let mut survives = survives.into_iter();
        for file in &run.staged {
            let offsets = (0..file.rows).zip(&mut survives);
            let dead = offsets.filter_map(|(offset, survives)| (!survives).then_some(offset));
            edit.add(file.clone(), dead.collect(), Vec::new());
        }
    }
}
