//! Rows by key, through the per-fragment indexes.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use ferryline_protocol::{CommitId, Error, Result};
use futures::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use serde::ser::{Error as _, Serialize, SerializeStruct, Serializer};
use serde_json::Value;

use super::{ResultSize, deserialize_row};
use crate::Snapshot;
use crate::storage::PARALLEL_REQUESTS;
use crate::table::{Address, Files, Table};
use crate::values::{KeyList, row_to_json};

/// The rows that some keys have. It serializes as `{"commit", "rows"}`, with null for an absent key.
#[derive(Debug, Clone)]
pub struct Found {
    commit: CommitId,
    batch: RecordBatch,
    positions: Vec<Option<usize>>,
}

/// The places that exist, ascending and each once.
pub fn distinct<T: Ord + Copy>(places: &[Option<T>]) -> Vec<T> {
    let mut sorted: Vec<T> = places.iter().flatten().copied().collect();
    sorted.sort_unstable();
    sorted.dedup();
    sorted
}

impl Found {
    /// `batch` has the rows at `taken`, which is the [`distinct`] of `wanted`.
    pub(crate) fn new<T: Ord>(
        commit: CommitId,
        wanted: &[Option<T>],
        taken: &[T],
        batch: RecordBatch,
    ) -> Self {
        let position = |place: &Option<T>| taken.binary_search(place.as_ref()?).ok();
        Self {
            commit,
            batch,
            positions: wanted.iter().map(position).collect(),
        }
    }

    /// The commit that was read.
    pub fn commit(&self) -> CommitId {
        self.commit
    }

    /// One item for each key that was asked for, in order.
    pub fn rows<T: DeserializeOwned>(&self) -> Result<Vec<Option<T>>> {
        let row = |position| deserialize_row(row_to_json(&self.batch, position)?);
        let rows = self.positions.iter().map(|at| at.map(row).transpose());
        rows.collect()
    }

    /// The rows that exist, each once, in no particular order.
    pub fn batch(&self) -> &RecordBatch {
        &self.batch
    }

    /// For each key that was asked for, the position of its row in [`batch`](Self::batch).
    pub fn positions(&self) -> &[Option<usize>] {
        &self.positions
    }

    /// The row of the key that was asked for at `position`.
    pub(crate) fn row(&self, position: usize) -> Option<RecordBatch> {
        Some(self.batch.slice(self.positions[position]?, 1))
    }
}

impl Serialize for Found {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut found = serializer.serialize_struct("Found", 2)?;
        found.serialize_field("commit", &self.commit)?;
        found.serialize_field("rows", &self.rows::<Value>().map_err(S::Error::custom)?)?;
        found.end()
    }
}

impl Snapshot {
    /// The rows of a type that have these keys.
    #[tracing::instrument(level = "debug", skip_all)]
    pub async fn get(&self, type_name: &str, keys: &[Value]) -> Result<Found> {
        let def = self.projection().tables().named(type_name)?;
        let keys = KeyList::from_json(def, keys)?;
        let table = self.table(def.id).await?;
        let (finder, mut addresses) = (table.finder(self.files()), Vec::new());
        finder.expect(keys.all_encoded()).await?;
        for key in keys.keys() {
            addresses.push(finder.find(key).await?);
        }
        let (head, sorted) = (self.projection().head(), distinct(&addresses));
        let batch = table.take(self.files(), &sorted).await?;
        let found = Found::new(head, &addresses, &sorted, batch);
        if addresses.iter().flatten().count() > sorted.len() {
            // A key that repeats gets its row each time.
            let mut size = ResultSize::new(&self.engine().settings);
            let mut rows = (0..addresses.len()).filter_map(|position| found.row(position));
            rows.try_for_each(|row| size.add(&row))?;
        }
        Ok(found)
    }
}

impl Table {
    /// The rows at `addresses`, which ascend and do not repeat.
    pub(crate) async fn take(&self, files: &Files, addresses: &[Address]) -> Result<RecordBatch> {
        self.take_columns(files, addresses, &self.layout.shape.all_columns())
            .await
    }

    /// Some columns of those rows.
    pub(crate) async fn take_columns(
        &self,
        files: &Files,
        addresses: &[Address],
        columns: &[usize],
    ) -> Result<RecordBatch> {
        let take = |rows: &[Address]| {
            let (file, offsets) = (
                &self.fragments[rows[0].fragment].file,
                rows.iter().map(|row| row.offset),
            );
            files.take_columns(&self.layout, file, offsets.collect(), columns)
        };
        let by_fragment = addresses.chunk_by(|a, b| a.fragment == b.fragment);
        let reads: Vec<_> = by_fragment.map(take).collect();
        let batches = stream::iter(reads).buffered(PARALLEL_REQUESTS);
        let mut size = ResultSize::new(&files.engine.settings);
        let batches = batches.map(|batch| batch.and_then(|b| size.add(&b).map(|()| b)));
        let batches: Vec<_> = batches.try_collect().await?;
        let schema = self
            .layout
            .shape
            .arrow
            .project(columns)
            .map_err(Error::internal)?;
        concat_batches(&schema.into(), &batches).map_err(Error::internal)
    }
}
