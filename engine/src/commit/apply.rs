//! Applies entries' changes to one table, in admission order.

use std::collections::HashMap;

use arrow::compute::interleave_record_batch;
use ferryline_protocol::{Counts, Error, GroupId, Key, Result};
use roaring::RoaringBitmap;

use crate::Snapshot;
use crate::storage::Object;
use crate::table::{Stamp, Table, TableEdit};
use crate::write::{FirstTouch, RowRef, TableChange, pace};

/// One entry's change to one table.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    /// The entry's position in the batch.
    pub entry: usize,
    pub change: &'a TableChange,
}

/// Makes the changes in `edit`, and adds what each entry met to its counts.
pub async fn apply(
    head: &Snapshot,
    parts: &[Part<'_>],
    edit: &mut TableEdit,
    counts: &mut [Counts],
) -> Result<()> {
    let dropped = supersede(head, parts, edit, counts).await?;
    match parts {
        [only] if only.change.clears => counts[only.entry].deleted += edit.delete_all(),
        _ if parts.iter().any(|part| part.change.clears) => {
            return Err(Error::internal("an overwrite shares its commit"));
        }
        _ => {}
    }
    add_rows(head, parts, &dropped, edit).await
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
    let stamp = Stamp::next(head);
    edit.finish(head.engine(), stamp).await.map(Some)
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
        edit.append(head.engine(), rows).await?;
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
            edit.add(file.clone(), dead.collect(), Vec::new());
        }
    }
}
