//! Reading data files at one commit: from the tail, the caches, or the store.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};
use ferryline_formats::values::{KeyList, batch_bytes};
use ferryline_protocol::{GroupId, Random, Settings};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use roaring::RoaringBitmap;

use super::caches::CachedIndex;
use super::{Caches, KeyFilter, KeyIndex};
use crate::error::{Error, Result};
use crate::resources::memory::Pool;
use crate::resources::runtimes::Runtimes;
use crate::store::storage::{Object, Reader, Storage};
use crate::tables::format::{DataFile, IndexedGroup, Selection};
use crate::tables::layout::Layout;
use crate::telemetry::INDEX_LOADS;

/// What reading and writing tables takes.
pub struct TableStore {
    pub storage: Arc<Storage>,
    pub settings: Arc<Settings>,
    /// The memory for rows that are read.
    pub work: Arc<Pool>,
    pub random: Random,
    pub runtimes: Runtimes,
    pub caches: Caches,
}

impl TableStore {
    pub fn with_empty_caches(&self) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            storage: self.storage.clone(),
            settings: self.settings.clone(),
            work: self.work.clone(),
            random: self.random.clone(),
            runtimes: self.runtimes.clone(),
            caches: Caches::new(&self.settings)?,
        }))
    }
}

/// The files of one commit.
#[derive(Clone)]
pub struct Files {
    pub store: Arc<TableStore>,
    /// The objects that a version of format 1 has a copy of. They may be nowhere else.
    carried: Arc<[Object]>,
}

impl Files {
    pub fn new(store: Arc<TableStore>, carried: Arc<[Object]>) -> Self {
        Self { store, carried }
    }

    pub fn carried(&self) -> &Arc<[Object]> {
        &self.carried
    }

    pub fn reader(&self) -> Arc<Reader> {
        let metadata = self.store.caches.lance.file_metadata_cache().clone();
        Reader::caching(&self.store.storage, self.carried.clone(), Some(metadata))
    }

    /// Every row of a file, dead ones too. Its checksum is checked first, so that damage
    /// is never copied into a new file under a good one.
    pub async fn all_rows(
        &self,
        layout: &Layout,
        file: &DataFile,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        if let Some(rows) = self.store.caches.rows.get(&layout.rows_key(file.id)) {
            return Ok(stream::iter([Ok(rows)]).boxed());
        }
        let (shape, columns) = (&layout.shape, layout.shape.all_columns());
        let reader = match file.is_inline() {
            true => self.reader(),
            false => self.reader().holding(file.path(shape)).await?,
        };
        file.read(reader, shape, &columns, Selection::All).await
    }

    /// The size of a file's rows once they are decoded, if they are cached.
    pub fn cached_bytes(&self, layout: &Layout, file: &DataFile) -> Option<usize> {
        let rows = self.store.caches.rows.get(&layout.rows_key(file.id));
        rows.as_ref().map(batch_bytes)
    }

    /// Some columns of every row of a file, dead ones too.
    pub async fn columns(
        &self,
        layout: &Layout,
        file: &DataFile,
        columns: &[usize],
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        if let Some(rows) = self.store.caches.rows.get(&layout.rows_key(file.id)) {
            return Ok(stream::iter([rows.project(columns).map_err(Error::internal)]).boxed());
        }
        file.read(self.reader(), &layout.shape, columns, Selection::All)
            .await
    }

    /// The values of some groups in every row of a file.
    pub async fn values(
        &self,
        layout: &Layout,
        file: &DataFile,
        groups: &[GroupId],
    ) -> Result<Vec<KeyList>> {
        let columns = groups
            .iter()
            .flat_map(|group| layout.columns_of(*group))
            .copied();
        let columns = Vec::from_iter(std::collections::BTreeSet::from_iter(columns));
        let (mut batches, mut lists) = (
            self.columns(layout, file, &columns).await?,
            vec![KeyList::default(); groups.len()],
        );
        while let Some(batch) = batches.try_next().await? {
            for (list, group) in lists.iter_mut().zip(groups) {
                let places = layout
                    .columns_of(*group)
                    .iter()
                    .filter_map(|at| columns.binary_search(at).ok());
                list.extend(places.map(|at| batch.column(at)))?;
            }
            tokio::task::yield_now().await;
        }
        Ok(lists)
    }

    /// The rows at `offsets`, which ascend and do not repeat.
    pub async fn take(
        &self,
        layout: &Layout,
        file: &DataFile,
        offsets: Vec<u32>,
    ) -> Result<RecordBatch> {
        self.take_columns(layout, file, offsets, &layout.shape.all_columns())
            .await
    }

    /// Some columns of those rows.
    pub async fn take_columns(
        &self,
        layout: &Layout,
        file: &DataFile,
        offsets: Vec<u32>,
        columns: &[usize],
    ) -> Result<RecordBatch> {
        if let Some(inline) = &file.inline {
            return Selection::Rows(offsets).of(inline.columns(&layout.shape, columns)?);
        }
        let (cache, key) = (&self.store.caches.rows, layout.rows_key(file.id));
        let rows = match cache.get(&key) {
            Some(rows) => rows,
            None if file.is_small() => {
                let rows = self
                    .read(layout, file, Selection::All, &layout.shape.all_columns())
                    .await?;
                cache.insert(key, rows.clone());
                rows
            }
            None => {
                return self
                    .read(layout, file, Selection::Rows(offsets), columns)
                    .await;
            }
        };
        Selection::Rows(offsets).of(rows.project(columns).map_err(Error::internal)?)
    }

    async fn read(
        &self,
        layout: &Layout,
        file: &DataFile,
        rows: Selection,
        columns: &[usize],
    ) -> Result<RecordBatch> {
        let reader = self
            .reader()
            .with(self.hot_file(&layout.shape, file).as_slice());
        let batches = file.read(reader, &layout.shape, columns, rows).await?;
        let batches: Vec<_> = batches.try_collect().await?;
        concat_batches(&layout.shape.project(columns)?, &batches).map_err(Error::internal)
    }

    /// A large file's filter, of which nothing may have been read yet.
    pub fn filter(&self, layout: &Layout, file: &DataFile, group: IndexedGroup) -> Arc<KeyFilter> {
        let cache = &self.store.caches.filters;
        cache.get(&(file.id, group)).unwrap_or_else(|| {
            let filter = Arc::new(KeyFilter::new(
                file.filter_path(&layout.shape, group),
                file.filter(group),
                None,
            ));
            cache.insert((file.id, group), filter.clone());
            filter
        })
    }

    pub fn cached_index(
        &self,
        layout: &Layout,
        file: &DataFile,
        columns: &[usize],
    ) -> Option<Arc<KeyIndex>> {
        match inline_index(layout, file, columns) {
            Some(index) => index.ok(),
            None => (self.store.caches.indexes)
                .get(&(layout.index_key(file.id, columns), None))?
                .built(),
        }
    }

    /// A file's index of some columns, built from those if it is not cached.
    pub async fn index(
        &self,
        layout: &Layout,
        file: &DataFile,
        columns: &[usize],
    ) -> Result<Arc<KeyIndex>> {
        if let Some(index) = inline_index(layout, file, columns) {
            return index;
        }
        let build = async {
            metrics::counter!(INDEX_LOADS).increment(1);
            let mut batches = self.columns(layout, file, columns).await?;
            let mut index = KeyIndex::with_capacity(file.rows as usize);
            while let Some(batch) = batches.try_next().await? {
                index.extend(batch.columns().iter())?;
                tokio::task::yield_now().await;
            }
            Ok(CachedIndex::Built(index.freeze()))
        };
        let key = (layout.index_key(file.id, columns), None);
        let index = self.store.caches.indexes.get_or_load(&key, build).await?;
        index
            .built()
            .ok_or_else(|| Error::internal("a block is cached as a whole index"))
    }
}

fn inline_index(
    layout: &Layout,
    file: &DataFile,
    columns: &[usize],
) -> Option<Result<Arc<KeyIndex>>> {
    Some(
        file.inline
            .as_ref()?
            .index(&layout.shape, columns, layout.index_key(file.id, columns).1),
    )
}

/// The rows of a batch that starts at offset `start`, without the `dead` ones.
pub fn live_rows(batch: &RecordBatch, start: u32, dead: &RoaringBitmap) -> Result<RecordBatch> {
    let offsets = start..start + batch.num_rows() as u32;
    if dead.range_cardinality(offsets.clone()) == 0 {
        return Ok(batch.clone());
    }
    let live: BooleanArray = offsets.map(|at| Some(!dead.contains(at))).collect();
    filter_record_batch(batch, &live).map_err(Error::internal)
}
