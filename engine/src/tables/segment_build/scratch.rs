//! The view that Lance builds an index in: it reads the table from the store, and writes to memory.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use parking_lot::Mutex;

use crate::store::storage::{Object, Reader, is_index_file};

#[derive(Debug)]
pub struct Scratch {
    reader: Mutex<Arc<Reader>>,
    written: InMemory,
}

impl Scratch {
    pub fn new(reader: Arc<Reader>) -> Arc<Self> {
        Arc::new(Self {
            reader: Mutex::new(reader),
            written: InMemory::new(),
        })
    }

    pub fn reader(&self) -> Arc<Reader> {
        self.reader.lock().clone()
    }

    /// Has it read these from memory.
    pub fn hold(&self, objects: &[Object]) {
        let with = self.reader().with(objects);
        *self.reader.lock() = with;
    }

    pub async fn objects(&self) -> Result<Vec<Object>> {
        let read = async |listed: ObjectMeta| {
            let bytes = self.written.get(&listed.location).await?.bytes().await?;
            Ok(Object {
                path: listed.location,
                bytes,
            })
        };
        self.written.list(None).and_then(read).try_collect().await
    }
}

impl fmt::Display for Scratch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.reader(), f)
    }
}

#[async_trait]
impl ObjectStore for Scratch {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        match is_index_file(path) {
            true => self.written.get_opts(path, options).await,
            false => self.reader().get_opts(path, options).await,
        }
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.written.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.written.list_with_delimiter(prefix).await
    }

    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.written.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.written.put_multipart_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.written.delete_stream(paths)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.written.copy_opts(from, to, options).await
    }
}
