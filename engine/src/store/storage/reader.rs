//! The read-only view of the store that Lance is given.
//!
//! It serves the objects that are only in memory, checks every other byte against a checksum, and
//! remembers why a request failed, which Lance's errors do not always say.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use ferryline_protocol::Checksum;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use lance_core::cache::LanceCache;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetRange, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload,
    PutResult,
};
use parking_lot::Mutex;

use super::failure::Failure;
use super::{BlockSums, Object, Storage, checksum_in_name, is_index_file, store_error, sums_path};
use crate::error::{Error, Result};
use crate::resources::cache::ByteCache;

const LANCE_PARALLELISM: usize = 64;
const RECENT_FAILURES: usize = 256;

#[derive(Clone)]
pub struct Reader {
    sums: Arc<ByteCache<Path, BlockSums>>,
    store: Arc<dyn ObjectStore>,
    preloaded: Arc<[Object]>,
    metadata: Option<LanceCache>,
    failure: Arc<Mutex<Option<Error>>>,
    recent_failures: Arc<Mutex<VecDeque<Error>>>,
}

impl Reader {
    /// A view for one operation, in which the objects `preloaded` cost no request.
    pub fn new(storage: &Storage, preloaded: Arc<[Object]>) -> Arc<Self> {
        Self::caching(storage, preloaded, None)
    }

    /// The same, with a cache for what Lance learns of a file's layout.
    pub fn caching(
        storage: &Storage,
        preloaded: Arc<[Object]>,
        metadata: Option<LanceCache>,
    ) -> Arc<Self> {
        Arc::new(Self {
            metadata,
            sums: storage.sums.clone(),
            store: storage.store.clone(),
            preloaded,
            recent_failures: storage.recent_failures.clone(),
            failure: Arc::default(),
        })
    }

    pub fn metadata_of(&self, file: &Path) -> LanceCache {
        self.metadata
            .as_ref()
            .map_or_else(LanceCache::no_cache, |cache| {
                cache.with_key_prefix(file.as_ref())
            })
    }

    /// Reads and checks a whole object that a commit names.
    pub async fn whole(&self, path: &Path) -> Result<Bytes> {
        if let Some(object) = self.held(path) {
            return Ok(object.bytes.clone());
        }
        let fetched = async { self.store.get(path).await?.bytes().await };
        let bytes = fetched.await.map_err(|fault| classify(path, &fault))?;
        let is_sound = match sums_path(path).filter(|_| is_index_file(path)) {
            Some(sums) => Box::pin(self.sums(&sums))
                .await?
                .matches(bytes.len() as u64, 0, &bytes),
            None => checksum_in_name(path).is_none_or(|expected| expected == Checksum::of(&bytes)),
        };
        match is_sound {
            true => Ok(bytes),
            false => Err(Error::corrupt(path, "its checksum does not match")),
        }
    }

    async fn sums(&self, path: &Path) -> Result<BlockSums> {
        let read = async { BlockSums::decode(path, &self.whole(path).await?) };
        self.sums.get_or_load(path, read).await
    }

    /// Reads a range of an object that holds its own checksums.
    pub async fn part(&self, path: &Path, range: Range<usize>) -> Result<Bytes> {
        if let Some(object) = self.held(path).filter(|held| range.end <= held.bytes.len()) {
            return Ok(object.bytes.slice(range));
        }
        let (start, end) = (range.start as u64, range.end as u64);
        Ok(self.range(path, start..end, end).await?.1)
    }

    /// This view with more objects that cost no request. Its failures count as this one's.
    pub fn with(self: &Arc<Self>, objects: &[Object]) -> Arc<Self> {
        if objects.is_empty() {
            return self.clone();
        }
        Arc::new(Self {
            preloaded: objects.iter().chain(&*self.preloaded).cloned().collect(),
            ..Self::clone(self)
        })
    }

    /// A view in which one object, of any size, has been read whole and checked.
    pub async fn holding(self: &Arc<Self>, path: Path) -> Result<Arc<Self>> {
        let bytes = self.whole(&path).await?;
        Ok(self.with(&[Object { path, bytes }]))
    }

    /// Why a request through this view failed, if one did.
    pub fn failure(&self) -> Option<Error> {
        self.failure.lock().clone()
    }

    /// The same, or the failure of another view that Lance's `fault` tells of. A cached index goes
    /// on reading through the view that first opened it.
    pub fn failure_behind(&self, fault: &dyn fmt::Display) -> Option<Error> {
        let text = fault.to_string();
        self.failure().or_else(|| {
            self.recent_failures
                .lock()
                .iter()
                .find(|error| text.contains(error.message()))
                .cloned()
        })
    }

    /// Runs one step of Lance's decoding. Unless the store failed, a failure means damaged
    /// bytes, and so does a panic.
    pub async fn decode<T>(
        &self,
        path: &Path,
        step: impl Future<Output = lance_core::Result<T>>,
    ) -> Result<T> {
        let fault = match AssertUnwindSafe(step).catch_unwind().await {
            Ok(Ok(decoded)) => return Ok(decoded),
            Ok(Err(fault)) => fault.to_string(),
            Err(_) => "Lance cannot decode it".to_owned(),
        };
        Err(self
            .failure()
            .unwrap_or_else(|| Error::corrupt(path, fault)))
    }

    fn held(&self, path: &Path) -> Option<&Object> {
        self.preloaded.iter().find(|object| object.path == *path)
    }

    async fn fetch(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        if self.held(path).is_some() || (options.range.is_none() && !options.head) {
            let bytes = self.whole(path).await?;
            let size = bytes.len() as u64;
            let range = options.range.map_or(Ok(0..size), |r| r.as_range(size));
            let range = range.map_err(|fault| Error::corrupt(path, fault))?;
            let bytes = bytes.slice(range.start as usize..range.end as usize);
            return Ok(in_memory(path, size, range, bytes));
        }
        let (Some(GetRange::Bounded(range)), Some(sums)) = (&options.range, sums_path(path)) else {
            return self
                .store
                .get_opts(path, options)
                .await
                .map_err(|fault| classify(path, &fault));
        };
        let blocks = BlockSums::blocks_of(range);
        let (read, sums) = futures::join!(
            self.range(path, blocks.clone(), range.end),
            self.sums(&sums)
        );
        let (size, bytes) = read?;
        if !sums?.matches(size, blocks.start, &bytes) {
            return Err(Error::corrupt(path, "its checksum does not match"));
        }
        let wanted = (range.start - blocks.start) as usize..(range.end - blocks.start) as usize;
        Ok(in_memory(path, size, range.clone(), bytes.slice(wanted)))
    }

    /// The object's size, and a range of it that must reach to `needed` at least.
    async fn range(&self, path: &Path, range: Range<u64>, needed: u64) -> Result<(u64, Bytes)> {
        let (start, truncated) = (range.start, || {
            Error::corrupt(path, "it is shorter than it should be")
        });
        let fetched = async {
            let result = self
                .store
                .get_opts(path, GetOptions::new().with_range(Some(range)))
                .await?;
            Ok((result.meta.size, result.bytes().await?))
        };
        match fetched.await {
            Ok((_, bytes)) if start + (bytes.len() as u64) < needed => Err(truncated()),
            Ok(found) => Ok(found),
            Err(fault) if Failure::of(&fault) != Failure::Other => Err(classify(path, &fault)),
            // A range past the end is reported like any other failure, so ask for the size.
            Err(fault) => match self.store.head(path).await {
                Ok(meta) if meta.size < needed => Err(truncated()),
                _ => Err(classify(path, &fault)),
            },
        }
    }
}

/// Lance fetches a file of up to `block_bytes` whole, and that much of a larger one's tail.
pub fn for_lance(
    view: Arc<dyn ObjectStore>,
    block_bytes: usize,
) -> Result<Arc<lance_io::object_store::ObjectStore>> {
    // With a `file` URL, Lance would go around the view, straight to the disk.
    let url = url::Url::parse("memory:///").map_err(Error::internal)?;
    let store = lance_io::object_store::ObjectStore::new(
        view,
        url,
        Some(block_bytes),
        None,
        false,
        false,
        LANCE_PARALLELISM,
        0,
        None,
    );
    Ok(Arc::new(store))
}

fn classify(path: &Path, fault: &object_store::Error) -> Error {
    match fault {
        object_store::Error::NotFound { .. } => Error::missing(path),
        _ => store_error(path, fault),
    }
}

fn in_memory(path: &Path, size: u64, range: Range<u64>, bytes: Bytes) -> GetResult {
    GetResult {
        payload: GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed()),
        meta: ObjectMeta {
            location: path.clone(),
            last_modified: Default::default(),
            size,
            e_tag: None,
            version: None,
        },
        range,
        attributes: Default::default(),
        extensions: Default::default(),
    }
}

fn read_only<T>() -> object_store::Result<T> {
    let source = "Lance only reads through this view".into();
    Err(object_store::Error::NotSupported { source })
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.store, f)
    }
}

impl fmt::Display for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.store, f)
    }
}

#[async_trait]
impl ObjectStore for Reader {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        self.fetch(path, options).await.map_err(|error| {
            *self.failure.lock() = Some(error.clone());
            let mut recent = self.recent_failures.lock();
            recent.truncate(RECENT_FAILURES - 1);
            recent.push_front(error.clone());
            object_store::Error::Generic {
                store: "Ferryline",
                source: error.into(),
            }
        })
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        self.store.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> object_store::Result<ListResult> {
        self.store.list_with_delimiter(prefix).await
    }

    async fn put_opts(
        &self,
        _: &Path,
        _: PutPayload,
        _: PutOptions,
    ) -> object_store::Result<PutResult> {
        read_only()
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        read_only()
    }

    fn delete_stream(
        &self,
        _: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        stream::iter([read_only()]).boxed()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> object_store::Result<()> {
        read_only()
    }
}
