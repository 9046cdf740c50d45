//! A table's values as searches read them: through a cache, a run of rows of one column at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{interleave, take};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use crate::error::{Error, Result};
use crate::resources::memory::Held;
use crate::resources::result_size::ResultSize;
use crate::store::storage::PARALLEL_REQUESTS;
use crate::tables::format::DataFile;
use crate::tables::table::{Address, Files, SearchCache, SearchKey, Table, Weighed};

/// About what a run of rows takes in its file. A store is no slower to give it than to give one row.
const RUN_BYTES: u64 = 256 << 10;
const MAX_RUN_ROWS: u64 = 8192;
/// How much of a scan is in memory at once.
const SCAN_BYTES: u64 = 16 << 20;

struct Values(ArrayRef);

impl Weighed for Values {
    fn bytes(&self) -> usize {
        self.0.get_array_memory_size()
    }
}

/// Some columns of consecutive rows of one fragment.
pub struct Run {
    pub fragment: usize,
    pub offsets: Range<u32>,
    pub columns: Vec<ArrayRef>,
}

#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub files: &'a Files,
    pub table: &'a Arc<Table>,
    pub memory: &'a Held,
}

impl Rows<'_> {
    pub fn cache(&self) -> &SearchCache {
        &self.files.store.caches.search
    }

    /// Whether this much can stay cached beside the indexes.
    pub fn can_keep(&self, bytes: u64) -> bool {
        bytes <= self.cache().budget as u64 / 3 * 2
    }

    fn file(&self, fragment: usize) -> &DataFile {
        &self.table.fragments[fragment].file
    }

    pub fn stored_bytes(&self, fragments: impl Iterator<Item = usize>) -> u64 {
        fragments.map(|fragment| self.file(fragment).size).sum()
    }

    /// Shows `visit` every row of these fragments in order, dead ones too.
    pub async fn scan(
        &self,
        fragments: &[usize],
        columns: &[usize],
        keeps: bool,
        mut visit: impl FnMut(Run) -> Result<()>,
    ) -> Result<()> {
        let mut runs = fragments.iter().flat_map(|&fragment| {
            let (rows, length) = (self.file(fragment).rows, run_rows(self.file(fragment)));
            (0..rows)
                .step_by(length as usize)
                .map(move |start| (fragment, start..rows.min(start + length)))
        });
        loop {
            let (mut wanted, mut bytes) = (Vec::new(), 0);
            while bytes < SCAN_BYTES
                && let Some((fragment, offsets)) = runs.next()
            {
                bytes += offsets.len() as u64 * self.file(fragment).row_bytes().max(1);
                wanted.push((fragment, offsets));
            }
            if wanted.is_empty() {
                return Ok(());
            }
            let reads = wanted
                .chunk_by(|one, next| one.0 == next.0)
                .map(|runs| self.read(runs, columns, keeps));
            try_join_all(Vec::from_iter(reads))
                .await?
                .into_iter()
                .flatten()
                .try_for_each(&mut visit)?;
            tokio::task::consume_budget().await;
            crate::query::sql::require_running()?;
        }
    }

    /// Some columns of these rows, in this order.
    pub async fn take(&self, addresses: &[Address], columns: &[usize]) -> Result<Vec<ArrayRef>> {
        // In a table that cannot all be cached, a row's neighbours would be read for nothing.
        let is_small = self.can_keep(self.table.file_bytes());
        let run_of = |&Address { fragment, offset }: &Address| {
            let length = if is_small || self.file(fragment).is_inline() {
                run_rows(self.file(fragment))
            } else {
                1
            };
            let start = offset - offset % length;
            (
                fragment,
                start..self.file(fragment).rows.min(start + length),
            )
        };
        let mut wanted = Vec::from_iter(addresses.iter().map(run_of));
        wanted.sort_unstable_by_key(|(fragment, offsets)| (*fragment, offsets.start));
        wanted.dedup();
        let reads = Vec::from_iter(
            wanted
                .chunk_by(|one, next| one.0 == next.0)
                .map(|runs| self.read(runs, columns, true)),
        );
        let (mut reads, mut runs) = (stream::iter(reads).buffered(PARALLEL_REQUESTS), Vec::new());
        let mut size = ResultSize::new(&self.files.store.settings);
        while let Some(more) = reads.try_next().await? {
            for run in more.iter().filter(|run| run.offsets.len() == 1) {
                self.memory
                    .try_grow(size.add(&self.batch_of(run, columns)?)?)?;
            }
            runs.extend(more);
        }
        let place = |row: &Address| {
            let run = runs.partition_point(|run| {
                (run.fragment, run.offsets.end) <= (row.fragment, row.offset)
            });
            (run, (row.offset - runs[run].offsets.start) as usize)
        };
        let places = Vec::from_iter(addresses.iter().map(place));
        let column = |(at, column): (usize, &usize)| match runs.is_empty() {
            true => Ok(arrow::array::new_empty_array(
                self.table.layout.shape.arrow.field(*column).data_type(),
            )),
            false => interleave(
                &Vec::from_iter(runs.iter().map(|run| &*run.columns[at])),
                &places,
            )
            .map_err(Error::internal),
        };
        columns.iter().enumerate().map(column).collect()
    }

    pub fn batch_of(&self, run: &Run, columns: &[usize]) -> Result<RecordBatch> {
        let schema = self.table.layout.shape.project(columns)?;
        let size = arrow::array::RecordBatchOptions::new().with_row_count(Some(run.offsets.len()));
        RecordBatch::try_new_with_options(schema, run.columns.clone(), &size)
            .map_err(Error::internal)
    }

    /// Ascending runs of one fragment. Those that are not cached take one read between them.
    async fn read(
        &self,
        wanted: &[(usize, Range<u32>)],
        columns: &[usize],
        keeps: bool,
    ) -> Result<Vec<Run>> {
        let (fragment, layout) = (wanted[0].0, &self.table.layout);
        let (file, run) = (self.file(fragment), |offsets: &Range<u32>, columns| Run {
            fragment,
            offsets: offsets.clone(),
            columns,
        });
        if let Some(inline) = &file.inline {
            let all = inline.columns(&layout.shape, columns)?;
            return Ok(wanted
                .iter()
                .map(|(_, offsets)| {
                    run(
                        offsets,
                        all.slice(offsets.start as usize, offsets.len())
                            .columns()
                            .to_vec(),
                    )
                })
                .collect());
        }
        let key = |column: usize, offsets: &Range<u32>| {
            SearchKey::Rows(
                layout.index_key(file.id, &[column]),
                offsets.start,
                offsets.end,
            )
        };
        let cached = |offsets| {
            columns
                .iter()
                .map(|column| {
                    Some(
                        self.cache()
                            .get::<Values>(&key(*column, offsets))?
                            .0
                            .clone(),
                    )
                })
                .collect::<Option<Vec<_>>>()
        };
        let found = Vec::from_iter(wanted.iter().map(|(_, offsets)| (offsets, cached(offsets))));
        let missing = Vec::from_iter(
            found
                .iter()
                .filter(|(_, found)| found.is_none())
                .flat_map(|(offsets, _)| (*offsets).clone()),
        );
        let (mut next, read) = (
            0,
            match missing.is_empty() {
                true => Vec::new(),
                false => Box::pin(self.files.take_columns(layout, file, missing, columns))
                    .await?
                    .columns()
                    .to_vec(),
            },
        );
        let mut copy = |offsets: &Range<u32>| {
            // A slice would keep the whole read in memory for as long as any run of it.
            let rows = UInt32Array::from_iter_values(next..next + offsets.len() as u32);
            next += offsets.len() as u32;
            let copies = read
                .iter()
                .map(|all| take(all, &rows, None))
                .collect::<Result<Vec<_>, _>>()
                .map_err(Error::internal)?;
            for (column, values) in columns.iter().zip(&copies).filter(|_| keeps) {
                self.cache()
                    .insert(key(*column, offsets), Arc::new(Values(values.clone())));
            }
            Ok::<_, Error>(copies)
        };
        found
            .into_iter()
            .map(|(offsets, found)| Ok(run(offsets, found.map_or_else(|| copy(offsets), Ok)?)))
            .collect()
    }
}

fn run_rows(file: &DataFile) -> u32 {
    (RUN_BYTES / file.row_bytes().max(1)).clamp(1, MAX_RUN_ROWS) as u32
}
