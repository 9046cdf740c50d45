//! Reading a table's rows by their addresses.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use ferryline_formats::values::{BATCH_BYTES, BATCH_ROWS};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Address, Files, Table};
use crate::error::{Error, Result};
use crate::resources::memory::Held;
use crate::resources::result_size::ResultSize;
use crate::store::storage::PARALLEL_REQUESTS;
use crate::tables::format::DataFile;

impl Table {
    /// How many of its rows make a batch.
    pub fn batch_rows(&self) -> usize {
        batch_rows(self.fragments.iter().map(|fragment| &fragment.file))
    }

    /// About what these rows take in their files.
    pub fn stored_bytes(&self, addresses: &[Address]) -> usize {
        let files = addresses.iter().map(|at| &self.fragments[at.fragment].file);
        files.map(|file| file.row_bytes() as usize).sum()
    }

    /// The rows at `addresses`, which ascend and do not repeat.
    pub async fn take(&self, files: &Files, addresses: &[Address]) -> Result<RecordBatch> {
        self.take_columns(files, addresses, &self.layout.shape.all_columns())
            .await
    }

    /// Some columns of those rows.
    pub async fn take_columns(
        &self,
        files: &Files,
        addresses: &[Address],
        columns: &[usize],
    ) -> Result<RecordBatch> {
        let memory = files.store.work.hold();
        self.take_within(files, addresses, columns, &memory).await
    }

    /// The same, in `memory`.
    pub async fn take_within(
        &self,
        files: &Files,
        addresses: &[Address],
        columns: &[usize],
        memory: &Held,
    ) -> Result<RecordBatch> {
        let take = |rows: &[Address]| {
            let (file, offsets) = (
                &self.fragments[rows[0].fragment].file,
                rows.iter().map(|row| row.offset),
            );
            self.note_read(files, file);
            files.take_columns(&self.layout, file, offsets.collect(), columns)
        };
        let by_fragment = addresses.chunk_by(|a, b| a.fragment == b.fragment);
        let reads: Vec<_> = by_fragment.map(take).collect();
        let mut reads = stream::iter(reads).buffered(PARALLEL_REQUESTS);
        let (mut size, mut batches, mut bytes) =
            (ResultSize::new(&files.store.settings), Vec::new(), 0);
        while let Some(batch) = reads.try_next().await? {
            bytes += size.add(&batch)?;
            batches.push(batch);
            // Joining them takes as much again.
            memory.try_grow((2 * bytes).saturating_sub(memory.bytes()))?;
        }
        concat_batches(&self.layout.shape.project(columns)?, &batches).map_err(Error::internal)
    }
}

/// How many rows of these files make a batch.
pub fn batch_rows<'a>(files: impl Iterator<Item = &'a DataFile>) -> usize {
    let widest = files.map(DataFile::row_bytes).max();
    (BATCH_BYTES / widest.unwrap_or(0).max(1) as usize).clamp(1, BATCH_ROWS)
}
