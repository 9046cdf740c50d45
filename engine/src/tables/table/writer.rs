//! Encodes a new fragment, and indexes its rows while they are in memory.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use ferryline_formats::values::{KeyList, batch_bytes};

use super::caches::CachedIndex;
use super::{Caches, KeyFilter, KeyIndex, TableStore};
use crate::error::{Error, Result};
use crate::store::storage::Object;
use crate::tables::format::{
    DataFile, FileEncoder, IndexedGroup, LookupObjects, ORIGINS_FROM_BYTES, Origin, Packing,
    block_count, block_range, encode_origins,
};
use crate::tables::layout::Layout;

/// The least that a row weighs when fragments are sized, however well it compresses. It holds a
/// full fragment to about a million rows, which bounds its indexes and deletion files.
pub const ROW_WEIGHT: usize = 32;
/// The rows of a fragment are cached only up to this size.
const CACHED_ROWS_BYTES: usize = 1 << 20;

/// A larger file is looked up through its stored index, which takes a quarter of the memory.
const BUILT_INDEX_ROWS: u32 = 1 << 16;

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

    /// Each group's values so far.
    pub fn values(&self) -> &[KeyList] {
        &self.values
    }

    /// Those of the key and of each unique group.
    pub fn distinct_values(&self) -> Vec<&KeyList> {
        distinct_values(&self.layout, &self.values)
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
        let (file, object) = self.encoder.finish(&layout.shape, nonce).await?;
        let file = file.indexed_by(layout.distinct_names());
        let mut objects = file.objects(&layout.shape, object.bytes);
        let distinct = distinct_values(layout, &self.values);
        // Edges are found by their ends, and then go by their keys.
        let is_built = !file.is_filtered()
            || file.rows <= BUILT_INDEX_ROWS
            || layout.def.endpoints().next().is_some();
        if let Some(lookups) = file.lookups(&layout.shape, &distinct).await {
            cache_lookups(
                caches,
                layout,
                &file,
                &lookups,
                self.is_indexed && !is_built,
            );
            objects.extend(lookups.into_objects());
        }
        if is_built && (self.is_indexed || !file.is_filtered()) {
            for (group, values) in layout.def.groups.iter().zip(self.values) {
                let index = CachedIndex::Built(KeyIndex::of(values).await.freeze());
                caches
                    .indexes
                    .insert((layout.index_key(file.id, &group.columns), None), index);
            }
        }
        if !self.for_cache.is_empty() {
            // A lone batch would not be copied, and its memory may be the caller's to change.
            let empty = RecordBatch::new_empty(layout.shape.arrow.clone());
            let rows = arrow::compute::concat_batches(
                &layout.shape.arrow,
                self.for_cache.iter().chain([&empty]),
            );
            let rows = rows.map_err(Error::internal)?;
            caches.rows.insert(layout.rows_key(file.id), rows);
        }
        Ok((file, objects))
    }
}

fn distinct_values<'a>(layout: &Layout, values: &'a [KeyList]) -> Vec<&'a KeyList> {
    layout
        .distinct
        .iter()
        .map(|(group, _)| &values[group.index()])
        .collect()
}

/// They are copies, or each would keep the whole object in memory.
fn cache_lookups(
    caches: &Caches,
    layout: &Layout,
    file: &DataFile,
    lookups: &LookupObjects,
    with_blocks: bool,
) {
    let Some(index) = &lookups.index else { return };
    for (group, indexed) in layout
        .distinct
        .iter()
        .filter_map(|(group, name)| Some((*group, file.indexed(name)?)))
    {
        let (object, pages) = (
            if indexed == IndexedGroup::KEY {
                &lookups.keys
            } else {
                index
            },
            file.filter(indexed),
        );
        let bytes = Bytes::copy_from_slice(&object.bytes[pages.place()]);
        caches.filters.insert(
            (file.id, indexed),
            Arc::new(KeyFilter::new(object.path.clone(), pages, Some(bytes))),
        );
        let (key, pages) = (
            layout.index_key(file.id, layout.columns_of(group)),
            file.index(indexed),
        );
        for block in (0..block_count(pages)).filter(|_| with_blocks) {
            let bytes =
                Bytes::copy_from_slice(&index.bytes[pages.place()][block_range(pages, block)]);
            caches
                .indexes
                .insert((key, Some(block)), CachedIndex::Block(bytes));
        }
    }
}
