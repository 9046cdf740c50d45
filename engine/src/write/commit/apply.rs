//! Applies entries' changes to one table, in admission order.

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use ferryline_formats::values::{LooseRow, batch_of};
use ferryline_protocol::Counts;
use roaring::RoaringBitmap;

use super::supersede::{Resolution, supersede};
use crate::error::{Error, Result};
use crate::state::catalog::{Authorship, Puts, WrittenKeys};
use crate::state::snapshot::Snapshot;
use crate::store::storage::Object;
use crate::tables::layout::Layout;
use crate::tables::table::{Table, TableEdit};
use crate::write::prepare::{HeldRows, RowRef, TableChange};

/// A commit of one write lists no more keys than this as deleted, since it is plain whose they are.
const MAX_LISTED_DELETES: usize = 1024;

/// One entry's change to one table.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    /// The entry's position in the batch.
    pub entry: usize,
    /// Its position in the commit's `by`.
    pub by: u32,
    pub change: &'a TableChange,
}

/// What came of a table's parts.
pub enum Applied {
    Rows(Authorship),
    /// The updates of the entries at these positions could not be redone. Discard the edit.
    Failed(Vec<usize>),
}

/// Makes the changes in `edit`, and adds to each entry's counts the rows that it inserted, replaced
/// or deleted. `is_shared` says that the commit credits more than one write.
pub async fn apply(
    head: &Snapshot,
    (parts, is_shared): (&[Part<'_>], bool),
    edit: &mut TableEdit,
    counts: &mut [Counts],
) -> Result<Applied> {
    let resolutions = supersede(head, parts, edit, counts).await?;
    let failed = parts
        .iter()
        .zip(&resolutions)
        .filter(|(_, resolution)| resolution.has_failed);
    let failed: Vec<usize> = failed.map(|(part, _)| part.entry).collect();
    if !failed.is_empty() {
        return Ok(Applied::Failed(failed));
    }
    match parts {
        [only] if only.change.clears => counts[only.entry].deleted += edit.delete_all(),
        _ if parts.iter().any(|part| part.change.clears) => {
            return Err(Error::internal("an overwrite shares its commit"));
        }
        _ => {}
    }
    let deleted = resolutions
        .iter()
        .map(|resolution| resolution.deleting.len());
    let has_unlisted = parts.iter().any(|part| part.change.clears)
        || (!is_shared && deleted.sum::<usize>() > MAX_LISTED_DELETES);
    Ok(Applied::Rows(Authorship {
        table: edit.base().pin.table.0,
        puts: add_rows(head, parts, &resolutions, edit).await?,
        deletes: if has_unlisted {
            Vec::new()
        } else {
            listed_keys(parts, &resolutions, |resolution| &resolution.deleting)
        },
        superseded: listed_keys(parts, &resolutions, |resolution| &resolution.superseded),
        has_unlisted,
    }))
}

fn listed_keys(
    parts: &[Part<'_>],
    resolutions: &[Resolution],
    touches: fn(&Resolution) -> &[u32],
) -> Vec<WrittenKeys> {
    let list = |(part, touches): (&Part<'_>, &[u32])| {
        let key = |touch: &u32| part.change.key(*touch as usize).bytes().to_vec();
        (!touches.is_empty()).then(|| WrittenKeys {
            by: part.by,
            keys: touches.iter().map(key).collect(),
        })
    };
    parts
        .iter()
        .zip(resolutions.iter().map(touches))
        .filter_map(list)
        .collect()
}

/// The table as one change would leave it, unless that is as it is. Nothing is stored.
pub async fn preview(
    head: &Snapshot,
    change: &TableChange,
) -> Result<Option<(Table, Vec<Object>)>> {
    let mut edit = TableEdit::new(head.table(change.table).await?.clone());
    let part = Part {
        entry: 0,
        by: 0,
        change,
    };
    apply(head, (&[part], false), &mut edit, &mut [Counts::default()]).await?;
    if edit.is_empty() {
        return Ok(None);
    }
    let stamp = head.next_stamp();
    edit.finish(&head.engine().tables, stamp).map(Some)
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
) -> Result<Vec<Puts>> {
    let (mut rows, mut puts) = (Gathered::default(), Vec::new());
    for (part, resolution) in parts.iter().zip(resolutions) {
        add_staged(part, resolution, edit, &mut puts);
        rows.gather(part, resolution);
    }
    let fragment = edit.next_fragment();
    puts.extend(
        rows.runs
            .iter()
            .map(|&(by, rows)| Puts { by, fragment, rows }),
    );
    if let Some(rows) = rows.finish(&edit.base().layout)? {
        edit.append(&head.engine().tables, rows).await?;
    }
    Ok(puts)
}

/// Rows from many writes, in order.
#[derive(Default)]
struct Gathered<'a> {
    loose: Vec<LooseRow<'a>>,
    batches: Vec<&'a RecordBatch>,
    /// A source and a row of it. Source 0 is the loose rows, and the batches follow.
    picks: Vec<(usize, usize)>,
    /// A position in the commit's `by`, and how many of the next rows are that write's.
    runs: Vec<(u32, u32)>,
}

impl<'a> Gathered<'a> {
    fn gather(&mut self, Part { by, change, .. }: &Part<'a>, resolution: &'a Resolution) {
        if change.runs.iter().all(|run| run.held.is_none()) {
            return;
        }
        let before = self.picks.len();
        for (touch, row) in surviving_rows(change, resolution) {
            match (resolution.redone(touch), &change.run(row).held) {
                (Some(redone), _) => self.pick(redone, 0),
                (None, Some(HeldRows::Batch(batch))) => self.pick(batch, row.row),
                (None, Some(HeldRows::Loose(loose))) => self.push(loose.row(row.row)),
                (None, None) => {}
            }
        }
        let added = (self.picks.len() - before) as u32;
        match self.runs.last_mut() {
            Some((last, rows)) if last == by => *rows += added,
            _ => self.runs.extend((added > 0).then_some((*by, added))),
        }
    }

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
fn add_staged(
    &Part { by, change, .. }: &Part<'_>,
    resolution: &Resolution,
    edit: &mut TableEdit,
    puts: &mut Vec<Puts>,
) {
    let runs = (0..).zip(&change.runs);
    for (position, run) in runs.filter(|(_, run)| !run.staged.is_empty()) {
        let (unlisted, listed) = (
            run.unlisted.as_ref(),
            surviving_rows(change, resolution).filter(|(_, row)| row.run == position),
        );
        let mut survivors = unlisted
            .map(|unlisted| unlisted.rows.clone())
            .unwrap_or_default();
        survivors.extend(listed.map(|(_, row)| {
            unlisted.map_or(row.row, |unlisted| unlisted.listed[row.row as usize])
        }));
        for (start, file) in run.files() {
            let mut dead = RoaringBitmap::new();
            dead.insert_range(start..start + file.rows);
            let dead = (dead - &survivors).into_iter().map(|row| row - start);
            let (fragment, rows) = (edit.next_fragment(), file.rows);
            if edit.add(file.clone(), dead.collect()) {
                puts.push(Puts { by, fragment, rows });
            }
        }
    }
}
