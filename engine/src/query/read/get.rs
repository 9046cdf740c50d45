//! Rows by key, through the per-fragment indexes.

use arrow::array::{RecordBatch, UInt64Array, new_null_array};
use arrow::compute::take_arrays;
use arrow::datatypes::{Schema, SchemaRef};
use ferryline_formats::values::{KeyList, array_bytes, batch_bytes, row_to_json};
use ferryline_protocol::{CommitId, TableId};
use serde::de::DeserializeOwned;
use serde::ser::{Error as _, Serialize, SerializeStruct, Serializer};
use serde_json::Value;

use super::deserialize_row;
use crate::error::{Error, PublicError, Result};
use crate::resources::result_size::ResultSize;
use crate::state::snapshot::Snapshot;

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
    pub fn rows<T: DeserializeOwned>(&self) -> Result<Vec<Option<T>>, PublicError> {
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

    /// One row for each key that was asked for, with only nulls for an absent one. They come in
    /// batches of about `bytes`, since together they can be far larger than the rows that exist.
    pub(super) fn row_for_each_key(
        self,
        bytes: usize,
    ) -> (SchemaRef, impl Iterator<Item = Result<RecordBatch>>) {
        let fields = self.batch.schema_ref().fields().iter();
        let fields = Vec::from_iter(fields.map(|field| (**field).clone().with_nullable(true)));
        let nulls = fields
            .iter()
            .map(|field| new_null_array(field.data_type(), 1));
        let null_bytes: usize = nulls.map(|null| array_bytes(&null)).sum();
        let (schema, mut next) = (SchemaRef::new(Schema::new(fields)), 0);
        let labels = schema.clone();
        let batches = std::iter::from_fn(move || {
            let (start, mut size) = (next, 0);
            while next < self.positions.len() && size < bytes {
                size += self.row(next).map_or(null_bytes, |row| batch_bytes(&row));
                next += 1;
            }
            let positions = self.positions[start..next]
                .iter()
                .map(|at| at.map(|at| at as u64));
            let columns = take_arrays(
                self.batch.columns(),
                &UInt64Array::from_iter(positions),
                None,
            );
            let batch = columns.and_then(|columns| RecordBatch::try_new(labels.clone(), columns));
            (start < next).then(|| batch.map_err(Error::internal))
        });
        (schema, batches)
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

/// The rows of a type that have these keys.
#[tracing::instrument(level = "debug", skip_all)]
pub async fn get_rows(snapshot: &Snapshot, type_name: &str, keys: &[Value]) -> Result<Found> {
    let def = snapshot.projection().tables().named(type_name)?;
    find_rows(snapshot, def.id, &KeyList::from_json(def, keys)?).await
}

/// The same for keys that are encoded.
pub async fn find_rows(snapshot: &Snapshot, table: TableId, keys: &KeyList) -> Result<Found> {
    let table = snapshot.table(table).await?;
    let (finder, mut addresses) = (table.finder(snapshot.files()), Vec::new());
    finder.prefetch(keys.all_encoded()).await?;
    for key in keys.keys() {
        addresses.push(finder.find(key).await?);
    }
    let (head, sorted) = (snapshot.projection().head(), distinct(&addresses));
    let memory = snapshot.engine().memory.reads.hold();
    let limit = snapshot.engine().settings.max_result_bytes;
    memory.admit(table.stored_bytes(&sorted).min(limit)).await?;
    let columns = Vec::from_iter(0..table.layout.def.def.columns().len());
    let batch = table
        .take_within(snapshot.files(), &sorted, &columns, &memory)
        .await?;
    let found = Found::new(head, &addresses, &sorted, batch);
    if addresses.iter().flatten().count() > sorted.len() {
        // A key that repeats gets its row each time.
        let mut size = ResultSize::new(&snapshot.engine().settings);
        let mut rows = (0..addresses.len()).filter_map(|position| found.row(position));
        rows.try_for_each(|row| size.add(&row).map(drop))?;
    }
    Ok(found)
}
