//! Finding and reading a draft's rows: the stored ones that it leaves alone, and its own.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use ferryline_formats::values::{BATCH_ROWS, KeyList};
use ferryline_protocol::Facet;
use futures::{StreamExt, TryStreamExt, stream};

use super::table_draft::TableDraft;
use super::{Draft, RowRef};
use crate::error::{Error, Result};
use crate::query::read::{Found, distinct};

use crate::tables::table::{Address, Files};

/// Files that are read at the same time.
pub(super) const PARALLEL_READS: usize = 32;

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
        table.by_key.prefetch(keys.all_encoded()).await?;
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
        let batch = table.batch_at(self.snapshot.files(), &sorted).await?;
        Ok(Found::new(
            self.snapshot.projection().head(),
            &locations,
            &sorted,
            batch,
        ))
    }
}

impl TableDraft {
    /// The keys of the rows at ascending locations.
    pub(super) async fn keys_at(
        &self,
        files: &Files,
        locations: &[RowLocation],
    ) -> Result<KeyList> {
        let (mut stored, mut drafted) = (Vec::new(), Vec::new());
        for location in locations {
            match *location {
                RowLocation::Stored(address) => stored.push(address),
                RowLocation::Drafted(row) => drafted.push(row),
            }
        }
        let mut keys = self.stored.keys_at(files, &stored).await?;
        drafted
            .into_iter()
            .try_for_each(|row| keys.push(Some(self.change.run(row).keys().bytes(row.row))))?;
        Ok(keys)
    }

    /// The rows at ascending locations.
    pub(super) async fn batch_at(
        &self,
        files: &Files,
        locations: &[RowLocation],
    ) -> Result<RecordBatch> {
        let batches: Vec<_> = self
            .rows(files, locations)
            .map_ok(|(_, rows)| rows)
            .try_collect()
            .await?;
        concat_batches(&self.stored.layout.shape.arrow, &batches).map_err(Error::internal)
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
            RowLocation::Stored(Address { fragment, .. }) => {
                let addresses = offsets.iter().map(|offset| Address {
                    fragment,
                    offset: *offset,
                });
                match self
                    .read_ahead
                    .as_ref()
                    .and_then(|ahead| ahead.take(addresses))
                {
                    Some(rows) => rows?,
                    None => {
                        let file = &self.stored.fragments[fragment].file;
                        self.stored.note_read(files, file);
                        files.take(&self.stored.layout, file, offsets).await?
                    }
                }
            }
        };
        Ok((locations, rows))
    }
}
