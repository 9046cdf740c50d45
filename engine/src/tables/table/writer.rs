//! Encodes a new fragment, and indexes its rows while they are in memory.

use std::sync::Arc;

use arrow::array::RecordBatch;
use ferryline_formats::values::{KeyList, batch_bytes};
use ferryline_protocol::GroupId;

use super::{KeyFilter, KeyIndex, TableStore};
use crate::error::{Error, Result};
use crate::store::storage::Object;
use crate::tables::format::{
    DataFile, FileEncoder, ORIGINS_FROM_BYTES, Origin, Packing, encode_origins,
};
use crate::tables::layout::Layout;

/// The least that a row weighs when fragments are sized, however well it compresses. It holds a
/// full fragment to about a million rows, which bounds its indexes and deletion files.
pub const ROW_WEIGHT: usize = 32;
/// The rows of a fragment are cached only up to this size.
const CACHED_ROWS_BYTES: usize = 1 << 20;

pub struct FragmentWriter {
    layout: Arc<Layout>,
    encoder: FileEncoder,
    /// Of each group.
    values: Vec<KeyList>,
    is_indexed: bool,
    rows: usize,
    input_bytes: usize,
    for_cache: Vec<RecordBatch>,
}

impl FragmentWriter {
    pub fn new(layout: &Arc<Layout>, packing: Packing) -> Result<Self> {
        Ok(Self {
            encoder: FileEncoder::new(&layout.shape, packing)?,
            values: (layout.def.groups.iter().map(|_| KeyList::default())).collect(),
            is_indexed: true,
            layout: layout.clone(),
            rows: 0,
            input_bytes: 0,
            for_cache: Vec::new(),
        })
    }

    pub async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        for (values, group) in self.values.iter_mut().zip(&self.layout.def.groups) {
            values.extend(group.columns.iter().map(|at| batch.column(*at)))?;
        }
        self.encoder.push(&batch).await?;
        self.rows += batch.num_rows();
        self.input_bytes += batch_bytes(&batch);
        self.for_cache.push(batch);
        if self.input_bytes > CACHED_ROWS_BYTES {
            self.for_cache.clear();
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// The size of the rows so far, before they are encoded.
    pub fn input_bytes(&self) -> usize {
        self.input_bytes.max(self.rows * ROW_WEIGHT)
    }

    /// The fragment's size so far, as [`Settings::fragment_bytes`] counts it.
    ///
    /// [`Settings::fragment_bytes`]: ferryline_protocol::Settings::fragment_bytes
    pub fn weight(&self) -> usize {
        self.encoder.encoded_bytes().max(self.rows * ROW_WEIGHT)
    }

    /// Leaves a file that has a filter without indexes, until a lookup needs them.
    pub fn indexed_on_demand(self) -> Self {
        Self {
            is_indexed: false,
            ..self
        }
    }

    /// The encoded file, which the caller still has to store.
    pub async fn finish(self, store: &TableStore) -> Result<(DataFile, Vec<Object>)> {
        self.finish_as(store, store.random.next() << u8::BITS).await
    }

    /// The same for a copy of the live rows of `origins`. The lowest byte of `nonce` is left for its
    /// [`level`](crate::store::storage::FileId::level).
    pub async fn finish_copy(
        self,
        store: &TableStore,
        nonce: u64,
        origins: &[Origin],
    ) -> Result<(DataFile, Vec<Object>)> {
        let levels = origins.iter().map(|origin| origin.file.level());
        let level = match self.input_bytes() < ORIGINS_FROM_BYTES {
            true => 1,
            false => levels.fold(1, u8::max).saturating_add(1),
        };
        let folder = self.layout.shape.folder.clone();
        let (file, mut objects) = self.finish_as(store, nonce | u64::from(level)).await?;
        if file.rows != origins.iter().map(Origin::copied_rows).sum::<u32>() {
            return Err(Error::internal("a copy lost or invented rows"));
        }
        if file.id.has_origins() {
            objects.push(encode_origins(&folder, file.id, origins)?);
        }
        Ok((file, objects))
    }

    async fn finish_as(self, store: &TableStore, nonce: u64) -> Result<(DataFile, Vec<Object>)> {
        let (layout, caches) = (&self.layout, &store.caches);
        let encoded = self.encoder.finish(&layout.shape, nonce);
        let (file, object) = encoded.await?;
        let keys = self.values[GroupId::KEY.index()].all_encoded();
        let objects = file.objects(&layout.shape, object.bytes, keys).await;
        if let Some((pages, Object { path, bytes })) = file.filter().zip(objects.last().cloned()) {
            caches
                .filters
                .insert(file.id, Arc::new(KeyFilter::new(path, pages, Some(bytes))));
        }
        if self.is_indexed || file.filter().is_none() {
            for (group, values) in layout.def.groups.iter().zip(self.values) {
                let index = KeyIndex::of(values).await.freeze();
                caches
                    .indexes
                    .insert(layout.index_key(file.id, &group.columns), index);
            }
        }
        if !self.for_cache.is_empty() {
            let rows = arrow::compute::concat_batches(&layout.shape.arrow, &self.for_cache);
            let rows = rows.map_err(Error::internal)?;
            caches.rows.insert(layout.rows_key(file.id), rows);
        }
        Ok((file, objects))
    }
}
