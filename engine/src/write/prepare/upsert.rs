//! An upsert with options: it finds the rows that the given ones match, and puts what its
//! [`Patch`] makes of them.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use ferryline_formats::values::{KeyEncoder, KeyList};
use ferryline_protocol::{GroupId, Mode};
use roaring::RoaringBitmap;

use super::patch::{Patch, Patched, Slot};
use super::redo::{MAX_KEYS, PatchedKey};
use super::rows::RowLocation;
use super::{Draft, Origin, Run, RunBuilder, Violation};
use crate::error::{Error, Result};
use crate::query::read::distinct;
use crate::state::engine::Engine;
use crate::tables::table::{KeyIndex, batch_rows};

/// A matched row, or else the room for a new one, with the given rows that go there.
struct Target {
    location: Option<RowLocation>,
    given: Vec<u32>,
}

/// What an upsert has come to so far.
struct Outcome<'a> {
    /// Rows that take the place of any with their key, and rows whose keys must be free.
    replacing: Output<'a>,
    adding: Output<'a>,
    /// The keys of the matched rows that get another.
    vacated: KeyList,
    /// The given rows that took effect, and those of them that were the last to do so somewhere.
    applied: RoaringBitmap,
    last: RoaringBitmap,
    incomplete: u64,
}

struct Output<'a> {
    rows: RunBuilder<'a>,
    /// For each row, the last given one that made it.
    sources: Vec<u32>,
}

impl Draft {
    /// Applies the rows of `given` that `include` picks. The others, and the `spared` keys, only keep
    /// their stored rows from being deleted as missing.
    pub(crate) async fn upsert(
        &mut self,
        patch: &Patch,
        given: &Arc<Run>,
        include: impl Fn(u32) -> bool,
        spared: &KeyList,
    ) -> Result<()> {
        let (table, engine) = (
            self.open(patch.layout.def.id).await?,
            self.snapshot.engine().clone(),
        );
        let (values, matches) = self.matches(table, patch, given).await?;
        let missing = self.missing(table, patch, &matches, spared).await?;
        let at_once = self.tables[table]
            .stored
            .batch_rows()
            .min(batch_rows(given.staged.iter()));
        let (mut targets, mut outcome) = (
            targets(&values, &matches, &include),
            Outcome::new(&engine, patch),
        );
        loop {
            let some = take_rows(&mut targets, at_once);
            if some.is_empty() {
                break;
            }
            self.patch(table, patch, given, &some, &mut outcome).await?;
        }
        let included = (0..given.len()).filter(|row| include(*row)).count() as u64;
        self.counts.skipped += included - outcome.applied.len() - outcome.incomplete;
        self.counts.duplicates += outcome.applied.len() - outcome.last.len();
        self.delete(table, &missing).await?;
        self.vacate(table, &outcome.vacated).await?;
        for (mode, output) in [
            (Mode::Upsert, outcome.replacing),
            (Mode::Insert, outcome.adding),
        ] {
            if !output.sources.is_empty() {
                let origin = Origin::Patched(Box::new(given.origin.clone()), output.sources.into());
                self.put(mode, &Arc::new(output.rows.finish(origin).await?), |_| true)
                    .await?;
            }
        }
        Ok(())
    }

    /// The values that the given rows match by, and for each match the first row with its value.
    async fn matches(
        &mut self,
        table: usize,
        patch: &Patch,
        given: &Run,
    ) -> Result<(KeyIndex, Vec<(u32, RowLocation)>)> {
        let Some(on) = &patch.on else {
            let (values, mut keys) = (KeyIndex::of(given.keys().clone()).await, KeyList::default());
            values
                .distinct()
                .try_for_each(|(_, key)| keys.push(Some(key.bytes())))?;
            let located = values.distinct().zip(self.locate(table, &keys).await?);
            let matches = located
                .filter_map(|((first, _), location)| Some((first, location?)))
                .collect();
            return Ok((values, matches));
        };
        let values = KeyIndex::of(given.values_in(self.snapshot.files(), on).await?).await;
        let mut matches = self.holding(table, on, given, &values).await?;
        matches.sort_unstable();
        Ok((values, matches))
    }

    /// The keys of the rows that `delete_missing` is about.
    async fn missing(
        &mut self,
        table: usize,
        patch: &Patch,
        matches: &[(u32, RowLocation)],
        spared: &KeyList,
    ) -> Result<KeyList> {
        let Some(condition) = &patch.delete_missing else {
            return Ok(KeyList::default());
        };
        let mut kept = self.locate(table, spared).await?;
        kept.extend(matches.iter().map(|(_, location)| Some(*location)));
        let (kept, mut locations) = (distinct(&kept), self.matching(table, condition).await?);
        locations.retain(|location| kept.binary_search(location).is_err());
        self.tables[table]
            .keys_at(self.snapshot.files(), &locations)
            .await
    }

    /// Works out one batch of targets.
    async fn patch(
        &mut self,
        table: usize,
        patch: &Patch,
        run: &Run,
        targets: &[Target],
        outcome: &mut Outcome<'_>,
    ) -> Result<()> {
        let locations = distinct(&Vec::from_iter(
            targets.iter().map(|target| target.location),
        ));
        let numbers = distinct(&Vec::from_iter(
            targets
                .iter()
                .flat_map(|target| &target.given)
                .copied()
                .map(Some),
        ));
        let files = self.snapshot.files();
        let (stored, given) = futures::try_join!(
            self.tables[table].batch_at(files, &locations),
            run.take(files, &numbers)
        )?;
        let slot = |target: &Target| Slot {
            stored: target
                .location
                .and_then(|location| locations.binary_search(&location).ok()),
            given: target
                .given
                .iter()
                .filter_map(|row| numbers.binary_search(row).ok())
                .collect(),
        };
        let slots = Vec::from_iter(targets.iter().map(slot));
        let patched = patch.apply(&stored, &given, &slots)?;
        for (row, column) in &patched.incomplete {
            self.violations
                .add(Violation::incomplete(run, numbers[*row], *column))?;
        }
        if patch.may_be_redone() && run.len() <= MAX_KEYS && run.staged.is_empty() {
            for (slot, applied) in slots
                .iter()
                .zip(&patched.applied)
                .filter(|(slot, _)| !slot.given.is_empty())
            {
                let key = run.key(numbers[slot.given[0]]).bytes().to_vec();
                self.tables[table].patched.push(PatchedKey::new(
                    key,
                    [&stored, &given],
                    slot,
                    applied.len(),
                )?);
            }
        }
        outcome.add(patch, &stored, &slots, &numbers, patched).await
    }
}

/// Every target, in the order of its first given row. A null matches nothing.
fn targets<'a>(
    values: &'a KeyIndex,
    matches: &'a [(u32, RowLocation)],
    include: &'a impl Fn(u32) -> bool,
) -> impl Iterator<Item = Target> + 'a {
    let of_row = move |row: u32| {
        let mut given = match values.list().value(row) {
            Some(value) if values.first(value) == Some(row) => {
                Vec::from_iter(values.holders(value))
            }
            Some(_) => Vec::new(),
            None => vec![row],
        };
        given.retain(|row| include(*row));
        given.sort_unstable();
        let later = &matches[matches.partition_point(|(first, _)| *first < row)..];
        let mut locations = Vec::from_iter(
            later
                .iter()
                .take_while(|(first, _)| *first == row)
                .map(|(_, at)| Some(*at)),
        );
        locations.extend(locations.is_empty().then_some(None));
        locations.retain(|_| !given.is_empty());
        locations.into_iter().map(move |location| Target {
            location,
            given: given.clone(),
        })
    };
    (0..values.list().len()).flat_map(of_row)
}

/// The next targets, until they have about this many given rows.
fn take_rows(targets: &mut impl Iterator<Item = Target>, rows: usize) -> Vec<Target> {
    let (mut taken, mut count) = (Vec::new(), 0);
    while count < rows
        && let Some(target) = targets.next()
    {
        count += target.given.len();
        taken.push(target);
    }
    taken
}

impl<'a> Outcome<'a> {
    fn new(engine: &'a Arc<Engine>, patch: &'a Patch) -> Self {
        let output = || Output {
            rows: RunBuilder::new(engine, &patch.layout),
            sources: Vec::new(),
        };
        Self {
            replacing: output(),
            adding: output(),
            vacated: KeyList::default(),
            applied: RoaringBitmap::new(),
            last: RoaringBitmap::new(),
            incomplete: 0,
        }
    }

    /// `numbers` has the position in the run of each row of the given batch.
    async fn add(
        &mut self,
        patch: &Patch,
        stored: &RecordBatch,
        slots: &[Slot],
        numbers: &[u32],
        patched: Patched,
    ) -> Result<()> {
        let key = patch.layout.columns_of(GroupId::KEY);
        let [old_keys, new_keys] = [stored, &patched.rows]
            .map(|rows| KeyEncoder::new(key.iter().map(|at| rows.column(*at))));
        let (mut adds, mut old, mut new) = (Vec::new(), Vec::new(), Vec::new());
        for (slot, applied) in slots.iter().zip(&patched.applied) {
            let Some(last) = applied.last().map(|row| numbers[*row]) else {
                continue;
            };
            let old = slot
                .stored
                .map(|row| old_keys.encode(row, &mut old))
                .transpose()?
                .flatten();
            let has_a_new_key =
                patch.on.is_some() && old != new_keys.encode(adds.len(), &mut new)?;
            if has_a_new_key && old.is_some() {
                self.vacated.push(old)?;
            }
            if has_a_new_key {
                &mut self.adding
            } else {
                &mut self.replacing
            }
            .sources
            .push(last);
            adds.push(has_a_new_key);
            self.applied.extend(applied.iter().map(|row| numbers[*row]));
            self.last.insert(last);
        }
        self.incomplete += patched.incomplete.len() as u64;
        for (output, wanted) in [(&mut self.replacing, false), (&mut self.adding, true)] {
            if adds.contains(&wanted) {
                let picks = BooleanArray::from_iter(adds.iter().map(|adds| Some(*adds == wanted)));
                output
                    .rows
                    .push(filter_record_batch(&patched.rows, &picks).map_err(Error::internal)?)
                    .await?;
            }
        }
        Ok(())
    }
}
