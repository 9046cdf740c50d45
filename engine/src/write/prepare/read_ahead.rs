//! Reads at once what a write's operations would read one after another.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use ferryline_formats::values::BATCH_BYTES;
use ferryline_protocol::{ErrorCode, Key, TableId};
use futures::future::try_join_all;

use super::table_draft::TableDraft;
use super::{Draft, Step};
use crate::error::Result;
use crate::tables::format::Selection;
use crate::tables::table::{Address, Files};

/// An operation with more keys than this fills its round trips by itself.
const MAX_KEYS_OF_A_STEP: u32 = 1024;

/// Stored rows, by their ascending addresses.
pub struct ReadAhead(Vec<Address>, RecordBatch);

impl ReadAhead {
    /// The rows at ascending addresses, if it has them all.
    pub fn take(&self, addresses: impl Iterator<Item = Address>) -> Option<Result<RecordBatch>> {
        let rows = addresses.map(|address| Some(self.0.binary_search(&address).ok()? as u32));
        Some(Selection::Rows(rows.collect::<Option<_>>()?).of(self.1.clone()))
    }
}

/// The keys that a write names in one table.
#[derive(Default)]
struct Wanted<'a> {
    keys: Vec<&'a [u8]>,
    /// Those whose rows it reads.
    rows: Vec<&'a [u8]>,
    /// By the position of their group among the unique ones.
    unique: BTreeMap<usize, Vec<&'a [u8]>>,
}

impl Draft {
    /// Applies the operations of a write in order.
    pub async fn apply(&mut self, steps: &[Step]) -> Result<()> {
        if steps.len() > 1 {
            Box::pin(self.read_ahead(steps)).await?;
        }
        for step in steps {
            step.apply(self).await?;
        }
        Ok(())
    }

    /// It notes no read, since each operation does that when it uses one.
    async fn read_ahead(&mut self, steps: &[Step]) -> Result<()> {
        let mut wanted: BTreeMap<TableId, Wanted<'_>> = BTreeMap::new();
        for step in steps {
            let Some((keys, reads_rows)) = step
                .keys()
                .filter(|(keys, _)| keys.len() <= MAX_KEYS_OF_A_STEP)
            else {
                continue;
            };
            let (table, wanted) = (
                self.open(step.table()).await?,
                wanted.entry(step.table()).or_default(),
            );
            wanted.keys.extend(keys.all_encoded());
            wanted
                .rows
                .extend(keys.all_encoded().filter(|_| reads_rows));
            for (position, finder) in self.tables[table].by_unique.iter().enumerate() {
                let values = step
                    .put_rows()
                    .into_iter()
                    .flat_map(|run| run.values(finder.group()).present());
                wanted
                    .unique
                    .entry(position)
                    .or_default()
                    .extend(values.map(|(_, value)| value));
            }
        }
        let files = self.snapshot.files();
        let reads = self
            .tables
            .iter_mut()
            .filter_map(|table| Some((wanted.get(&table.change.table)?, table)));
        try_join_all(Vec::from_iter(
            reads.map(|(wanted, table)| table.fetch(files, wanted)),
        ))
        .await
        .map(drop)
    }
}

impl TableDraft {
    async fn fetch(&mut self, files: &Files, wanted: &Wanted<'_>) -> Result<()> {
        let unique = Vec::from_iter(
            wanted
                .unique
                .iter()
                .map(|(at, values)| self.by_unique[*at].prefetch(values.iter().copied())),
        );
        futures::try_join!(
            self.by_key.prefetch(wanted.keys.iter().copied()),
            try_join_all(unique)
        )?;
        let mut addresses = Vec::new();
        for key in &wanted.rows {
            addresses.extend(self.by_key.find(Key::new(key)).await?);
        }
        addresses.retain(|address| !self.stored.fragments[address.fragment].file.is_inline());
        addresses.sort_unstable();
        addresses.dedup();
        if addresses.len() > 1 && self.stored.stored_bytes(&addresses) <= BATCH_BYTES {
            // Rows that turn out too large to hold together are read as they are wanted.
            match self.stored.take(files, &addresses).await {
                Err(error)
                    if matches!(error.code(), ErrorCode::TooLarge | ErrorCode::Overloaded) => {}
                rows => self.read_ahead = Some(Box::new(ReadAhead(addresses, rows?))),
            }
        }
        Ok(())
    }
}
