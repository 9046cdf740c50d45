//! Finds the row that each write of a batch replaces at each of its keys: a stored row, a row of an
//! earlier write in the batch, or none.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use ferryline_protocol::{Counts, GroupId, Key};
use roaring::RoaringBitmap;

use super::apply::Part;
use crate::error::Result;
use crate::resources::pacing::pace;
use crate::state::snapshot::Snapshot;
use crate::tables::table::{Address, TableEdit};
use crate::write::prepare::{FirstTouch, Redone, Run, Unlisted, addresses_of};

/// What becomes of one part's rows, by the positions of its touches.
#[derive(Clone, Default)]
pub struct Resolution {
    /// A later part replaced or deleted these, or their condition did not hold.
    pub dropped: RoaringBitmap,
    /// These deleted a row.
    pub deleting: Vec<u32>,
    /// A part with another credit replaced or deleted these.
    pub superseded: Vec<u32>,
    redone: Vec<(u32, RecordBatch)>,
    /// Whether an update could not be redone.
    pub has_failed: bool,
}

impl Resolution {
    /// Returns whether the touch still puts a row.
    fn note(&mut self, touch: u32, redone: Redone) -> bool {
        match redone {
            Redone::AsPrepared => {}
            Redone::Row(row) => self.redone.push((touch, row)),
            Redone::Skipped => return !self.dropped.insert(touch),
            Redone::Failed => self.has_failed = true,
        }
        true
    }

    /// The row that takes the place of the prepared one.
    pub fn redone(&self, touch: u32) -> Option<&RecordBatch> {
        self.redone
            .iter()
            .find(|(at, _)| *at == touch)
            .map(|(_, row)| row)
    }
}

#[derive(Clone, Copy)]
enum Existing {
    Stored(Address),
    /// The positions of a part and of its touch.
    Batched(usize, u32),
}

/// Finds the row that each upsert and delete replaces, removes it, and counts it. An insert
/// replaces nothing, since admission has checked that its key is absent.
pub async fn supersede(
    head: &Snapshot,
    parts: &[Part<'_>],
    edit: &mut TableEdit,
    counts: &mut [Counts],
) -> Result<Vec<Resolution>> {
    let mut resolutions = vec![Resolution::default(); parts.len()];
    for part in parts {
        if let Some((run, unlisted)) = part
            .change
            .unlisted()
            .filter(|(_, unlisted)| unlisted.may_replace)
        {
            Box::pin(supersede_unlisted(
                head,
                run,
                unlisted,
                edit,
                &mut counts[part.entry],
            ))
            .await?;
        }
    }
    let is_blind = |part: &Part<'_>| {
        let mut touches = part.change.touches().iter();
        touches.any(|touch| touch.first != FirstTouch::Insert)
    };
    let Some(last_blind) = parts.iter().rposition(is_blind) else {
        return Ok(resolutions);
    };
    let stored = edit.base().finder(head.files());
    let blind = parts.iter().filter(|part| is_blind(part));
    let keys: Vec<&[u8]> = blind
        .flat_map(|part| part.change.keys().all_encoded())
        .collect();
    stored.prefetch(keys.into_iter()).await?;
    // Each key's newest row in the batch, or `None` after a delete.
    let mut newest: HashMap<Key<'_>, Option<Existing>> = HashMap::new();
    for (position, Part { entry, change, by }) in parts[..=last_blind].iter().enumerate() {
        for (index, touch) in change.touches().iter().enumerate() {
            let key = change.key(index);
            let met = match (touch.first, newest.get(&key)) {
                (FirstTouch::Insert, _) => None,
                (_, Some(earlier)) => *earlier,
                (_, None) => stored.find(key).await?.map(Existing::Stored),
            };
            if !change.redos.is_empty() {
                let place = (position, index as u32);
                let redone = Box::pin(redo(
                    head,
                    parts,
                    &resolutions,
                    place,
                    met,
                    &mut counts[*entry],
                ))
                .await?;
                if !resolutions[position].note(index as u32, redone) {
                    continue;
                }
            }
            if position < last_blind {
                newest.insert(
                    key,
                    touch.row.map(|_| Existing::Batched(position, index as u32)),
                );
            }
            match met {
                Some(Existing::Stored(row)) => edit.delete(row),
                Some(Existing::Batched(part, touch)) => {
                    resolutions[part].dropped.insert(touch);
                    resolutions[part]
                        .superseded
                        .extend((parts[part].by != *by).then_some(touch));
                }
                None => {}
            }
            if met.is_some() && touch.row.is_none() {
                resolutions[position].deleting.push(index as u32);
            }
            count(&mut counts[*entry], touch.first, met.is_some());
            pace(index).await;
        }
    }
    Ok(resolutions)
}

/// The same for the rows of a large load, which has its commit to itself, a file at a time.
async fn supersede_unlisted(
    head: &Snapshot,
    run: &Run,
    unlisted: &Unlisted,
    edit: &mut TableEdit,
    counts: &mut Counts,
) -> Result<()> {
    let (base, mut replaced) = (edit.base().clone(), 0);
    for (start, file) in run.files().filter(|_| base.pin.rows > 0) {
        let keys = head
            .files()
            .values(&run.layout, file, &[GroupId::KEY])
            .await?;
        let stored = addresses_of(&base, head.files(), &keys[0]).await?;
        for address in unlisted
            .rows
            .range(start..start + file.rows)
            .filter_map(|row| stored[(row - start) as usize])
        {
            edit.delete(address);
            replaced += 1;
        }
    }
    counts.updated += replaced;
    counts.inserted += unlisted.rows.len() - replaced;
    Ok(())
}

/// Works one touch out again, if it does not meet the row that it was prepared from.
async fn redo(
    head: &Snapshot,
    parts: &[Part<'_>],
    resolutions: &[Resolution],
    (part, touch): (usize, u32),
    met: Option<Existing>,
    counts: &mut Counts,
) -> Result<Redone> {
    let change = parts[part].change;
    let (table, redo) = (
        head.table(change.table).await?,
        &change.redos[touch as usize],
    );
    let row = match met {
        None if let Some(same) = redo.if_unchanged(table, None) => return Ok(same),
        None => None,
        Some(Existing::Stored(address))
            if let Some(same) = redo.if_unchanged(table, Some(address)) =>
        {
            return Ok(same);
        }
        Some(Existing::Stored(address)) => Some(table.take(head.files(), &[address]).await?),
        // Its input row is unknown, so it is refused along with the write that failed.
        Some(Existing::Batched(earlier, _)) if resolutions[earlier].has_failed => {
            return Ok(Redone::Failed);
        }
        Some(Existing::Batched(part, touch)) => Some(match resolutions[part].redone(touch) {
            Some(row) => row.clone(),
            None => parts[part].change.row(head.files(), touch).await?,
        }),
    };
    Ok(redo.apply(head.engine(), &table.layout, row, change.bytes(), counts))
}

fn count(counts: &mut Counts, first: FirstTouch, existed: bool) {
    match (first, existed) {
        (FirstTouch::Upsert, true) => counts.updated += 1,
        (FirstTouch::Upsert, false) => counts.inserted += 1,
        (FirstTouch::Delete, true) => counts.deleted += 1,
        (FirstTouch::Delete, false) | (FirstTouch::Insert, _) => {}
    }
}
