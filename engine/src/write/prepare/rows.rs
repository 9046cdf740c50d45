//! Finding and reading a draft's rows: the stored ones that it leaves alone, and its own.

use std::collections::HashMap;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};
use ferryline_formats::values::{BATCH_ROWS, KeyList};
use ferryline_protocol::{Facet, GroupId};
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringBitmap;

use super::draft::TableDraft;
use super::{Draft, RowRef};
use crate::error::{Error, Result};
use crate::query::read::{Found, distinct};
use crate::query::sql::Expression;
use crate::tables::table::{Address, Files};

/// Files that are read at the same time.
const PARALLEL_READS: usize = 32;

/// Where a draft has a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RowLocation {
    Stored(Address),
    Drafted(RowRef),
}

impl RowLocation {
    fn offset(self) -> u32 {
        match self {
            Self::Stored(address) => address.offset,
            Self::Drafted(row) => row.row,
        }
    }

    fn shares_source_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Stored(one), Self::Stored(other)) => one.fragment == other.fragment,
            (Self::Drafted(one), Self::Drafted(other)) => one.run == other.run,
            _ => false,
        }
    }
}

/// Ascending locations, in groups that one read of one file or run can serve.
fn by_source(locations: &[RowLocation]) -> impl Iterator<Item = &[RowLocation]> {
    let sources = locations.chunk_by(RowLocation::shares_source_with);
    sources.flat_map(|source| source.chunks(BATCH_ROWS))
}

impl Draft {
    /// Where each key has its row, if it has one.
    pub(super) async fn locate(
        &mut self,
        table: usize,
        keys: &KeyList,
    ) -> Result<Vec<Option<RowLocation>>> {
        let (table, mut locations) = (&self.tables[table], Vec::new());
        table.by_key.expect(keys.all_encoded()).await?;
        for key in keys.keys() {
            locations.push(match table.change.touch(key) {
                Some(touch) => touch.row.map(RowLocation::Drafted),
                None => {
                    table.read(&mut self.reads, Facet::Row, key);
                    table.by_key.find(key).await?.map(RowLocation::Stored)
                }
            });
        }
        Ok(locations)
    }

    pub(crate) async fn get(&mut self, table: usize, keys: &KeyList) -> Result<Found> {
        let locations = self.locate(table, keys).await?;
        let (table, sorted) = (&self.tables[table], distinct(&locations));
        let batches = table.rows(self.snapshot.files(), &sorted);
        let batches: Vec<_> = batches.map_ok(|(_, rows)| rows).try_collect().await?;
        let batch = concat_batches(&table.stored.layout.shape.arrow, &batches);
        let head = self.snapshot.projection().head();
        Ok(Found::new(
            head,
            &locations,
            &sorted,
            batch.map_err(Error::internal)?,
        ))
    }

    /// The rows for which `condition` is true, ascending.
    pub(super) async fn matching(
        &mut self,
        table: usize,
        condition: &Expression,
    ) -> Result<Vec<RowLocation>> {
        let (table, files) = (&self.tables[table], self.snapshot.files());
        table.read_all(&mut self.reads);
        let mut locations = table.matching_stored(files, condition).await?;
        let mut drafted: Vec<RowLocation> = table.change.rows().map(RowLocation::Drafted).collect();
        drafted.sort_unstable();
        let mut batches = table.rows(files, &drafted);
        while let Some((candidates, rows)) = batches.try_next().await? {
            let holds = condition.holds(&condition.project(&rows)?)?;
            locations.extend(picked(candidates.iter().copied(), &holds));
        }
        Ok(locations)
    }
}

impl TableDraft {
    /// The keys of the rows at these locations.
    pub(super) async fn keys_at(
        &self,
        files: &Files,
        locations: &[RowLocation],
    ) -> Result<KeyList> {
        let (by_key, mut keys) = (self.lookup(files, GroupId::KEY).await?, KeyList::default());
        for location in locations {
            let key = match *location {
                RowLocation::Stored(address) => by_key.key(address),
                RowLocation::Drafted(row) => self.change.run(row).key(row.row),
            };
            keys.push(Some(key.bytes()))?;
        }
        Ok(keys)
    }

    /// The rows at ascending locations, batch by batch.
    pub(super) fn rows<'a>(
        &'a self,
        files: &'a Files,
        locations: &'a [RowLocation],
    ) -> stream::BoxStream<'a, Result<(&'a [RowLocation], RecordBatch)>> {
        let reads: Vec<_> = by_source(locations).map(|s| self.take(files, s)).collect();
        stream::iter(reads).buffered(PARALLEL_READS).boxed()
    }

    async fn take<'a>(
        &self,
        files: &Files,
        locations: &'a [RowLocation],
    ) -> Result<(&'a [RowLocation], RecordBatch)> {
        let offsets: Vec<u32> = locations.iter().map(|location| location.offset()).collect();
        let rows = match locations[0] {
            RowLocation::Drafted(row) => self.change.run(row).take(files, &offsets).await?,
            RowLocation::Stored(address) => {
                let file = &self.stored.fragments[address.fragment].file;
                files.take(&self.stored.layout, file, offsets).await?
            }
        };
        Ok((locations, rows))
    }

    async fn matching_stored(
        &self,
        files: &Files,
        condition: &Expression,
    ) -> Result<Vec<RowLocation>> {
        if self.change.clears {
            return Ok(Vec::new());
        }
        let mut touched: HashMap<usize, RoaringBitmap> = HashMap::new();
        for key in self.change.keys().keys() {
            if let Some(address) = self.by_key.find(key).await? {
                (touched.entry(address.fragment).or_default()).insert(address.offset);
            }
        }
        let scan = |at| {
            self.scan(
                files,
                at,
                touched.remove(&at).unwrap_or_default(),
                condition,
            )
        };
        let scans: Vec<_> = (0..self.stored.fragments.len()).map(scan).collect();
        let scans = stream::iter(scans).buffered(PARALLEL_READS);
        scans.try_concat().await
    }

    /// Reads only the condition's columns. A row that is gone is left out before the condition
    /// sees it, or it could still cause a division by zero.
    async fn scan(
        &self,
        files: &Files,
        fragment: usize,
        touched: RoaringBitmap,
        condition: &Expression,
    ) -> Result<Vec<RowLocation>> {
        let stored = &self.stored.fragments[fragment];
        let gone = touched | stored.deletions(files).await?;
        let batches = files.columns(&self.stored.layout, &stored.file, &condition.columns);
        let (mut batches, mut start, mut locations) = (batches.await?, 0, Vec::new());
        while let Some(batch) = batches.try_next().await? {
            let offsets = start..start + batch.num_rows() as u32;
            start = offsets.end;
            let is_live: BooleanArray =
                offsets.clone().map(|at| Some(!gone.contains(at))).collect();
            let live = filter_record_batch(&batch, &is_live).map_err(Error::internal)?;
            let holds = condition.holds(&live)?;
            let offsets = picked(picked(offsets, &is_live), &holds);
            locations
                .extend(offsets.map(|offset| RowLocation::Stored(Address { fragment, offset })));
        }
        Ok(locations)
    }
}

fn picked<T>(items: impl Iterator<Item = T>, mask: &BooleanArray) -> impl Iterator<Item = T> {
    let pairs = items.zip(mask);
    pairs.filter_map(|(item, pick)| (pick == Some(true)).then_some(item))
}
