//! Reading data files at one commit: from the caches, the carried copy, or the store.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use ferryline_protocol::{Error, GroupId, Result};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::{KeyFilter, KeyIndex};
use crate::Engine;
use crate::format::{DataFile, Selection, filter_path};
use crate::storage::{Object, Reader};
use crate::telemetry::INDEX_LOADS;
use crate::values::{Layout, batch_bytes};

#[derive(Clone)]
pub struct Files {
    pub engine: Arc<Engine>,
    carried: Arc<[Object]>,
}

impl Files {
    pub fn new(engine: Arc<Engine>, carried: Arc<[Object]>) -> Self {
        Self { engine, carried }
    }

    pub fn carried(&self) -> &[Object] {
        &self.carried
    }

    pub fn reader(&self) -> Arc<Reader> {
        Reader::new(&self.engine.storage, self.carried.clone())
    }

    /// Every row of a file, dead ones too. The file's checksum is checked first, so that damage
    /// is never copied into a new file under a good one.
    pub async fn all_rows(
        &self,
        layout: &Layout,
        file: &DataFile,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        if let Some(rows) = self.engine.caches.rows.get(&layout.rows_key(file.id)) {
            return Ok(stream::iter([Ok(rows)]).boxed());
        }
        let (shape, columns) = (&layout.shape, layout.shape.all_columns());
        let reader = self.reader().holding(file.path(shape)).await?;
        file.read(reader, shape, &columns, Selection::All).await
    }

    /// The size of a file's rows once they are decoded, if they are cached.
    pub fn cached_bytes(&self, layout: &Layout, file: &DataFile) -> Option<usize> {
        let rows = self.engine.caches.rows.get(&layout.rows_key(file.id));
        rows.as_ref().map(batch_bytes)
    }

    /// Some columns of every row of a file, dead ones too.
    pub async fn columns(
        &self,
        layout: &Layout,
        file: &DataFile,
        columns: &[usize],
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        if let Some(rows) = self.engine.caches.rows.get(&layout.rows_key(file.id)) {
            return Ok(stream::iter([rows.project(columns).map_err(Error::internal)]).boxed());
        }
        file.read(self.reader(), &layout.shape, columns, Selection::All)
            .await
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
        let (cache, key) = (&self.engine.caches.rows, layout.rows_key(file.id));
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
        let taken = rows
            .project(columns)
            .and_then(|rows| take_record_batch(&rows, &UInt32Array::from(offsets)));
        taken.map_err(Error::internal)
    }

    async fn read(
        &self,
        layout: &Layout,
        file: &DataFile,
        rows: Selection,
        columns: &[usize],
    ) -> Result<RecordBatch> {
        let batches = file
            .read(self.reader(), &layout.shape, columns, rows)
            .await?;
        let batches: Vec<_> = batches.try_collect().await?;
        let schema = layout
            .shape
            .arrow
            .project(columns)
            .map_err(Error::internal)?;
        concat_batches(&Arc::new(schema), &batches).map_err(Error::internal)
    }

    /// A large file's filter, of which nothing may have been read yet.
    pub fn filter(&self, layout: &Layout, file: &DataFile) -> Option<Arc<KeyFilter>> {
        let (pages, cache) = (file.filter()?, &self.engine.caches.filters);
        cache.get(&file.id).or_else(|| {
            let filter = Arc::new(KeyFilter::new(
                filter_path(&layout.shape.folder, file.id),
                pages,
                None,
            ));
            cache.insert(file.id, filter.clone());
            Some(filter)
        })
    }

    pub fn cached_index(
        &self,
        layout: &Layout,
        file: &DataFile,
        group: GroupId,
    ) -> Option<Arc<KeyIndex>> {
        let key = layout.index_key(file.id, group);
        self.engine.caches.indexes.get(&key)
    }

    /// A file's index of one group, built from that group's columns if it is not cached.
    pub async fn index(
        &self,
        layout: &Layout,
        file: &DataFile,
        group: GroupId,
    ) -> Result<Arc<KeyIndex>> {
        let build = async {
            metrics::counter!(INDEX_LOADS).increment(1);
            let columns = &layout.def.group(group).columns;
            let batches = file.read(self.reader(), &layout.shape, columns, Selection::All);
            let mut batches = batches.await?;
            let mut index = KeyIndex::with_capacity(file.rows as usize);
            while let Some(batch) = batches.try_next().await? {
                index.extend(batch.columns().iter())?;
                tokio::task::yield_now().await;
            }
            Ok(index.freeze())
        };
        let key = layout.index_key(file.id, group);
        self.engine.caches.indexes.get_or_load(&key, build).await
    }
}
