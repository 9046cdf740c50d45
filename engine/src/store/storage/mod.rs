//! The object store as the engine uses it: whole immutable objects, and numbered slots.

mod backoff;
mod block_sums;
mod cloud;
mod create_check;
mod failure;
mod file_id;
mod health;
mod hedge;
mod location;
mod memo;
mod metered;
mod reader;
mod reserve;
mod resilient;
mod slots;

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, TimeDelta, Utc};
use ferryline_protocol::Random;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use tokio::sync::OnceCell;

pub use backoff::Backoff;
pub use block_sums::{BlockSums, INDEX_FOLDER, is_index_file, sums_path};
pub use create_check::{CHECK_PREFIX, CREATE_CHECK};
pub use failure::{failure_behind, store_error};
pub use file_id::{FileId, checksum_in_name};
pub use location::{Location, StoreWrapper, is_cloud_uri};
pub use reader::{Reader, for_lance};
pub use reserve::Lent;
pub use slots::{Outcome, Slots};

use crate::error::{Error, Result};
use crate::resources::cache::ByteCache;
use crate::telemetry::STORE_REQUESTS;

/// Requests that one operation keeps in flight.
pub const PARALLEL_REQUESTS: usize = 256;
/// One page of an S3 listing.
const LISTED: usize = 1000;
/// What S3 removes in one request.
pub const BULK_DELETE: usize = 1000;
const FIRST_PAUSE: Duration = Duration::from_millis(5);

/// An encoded file and the place where it belongs.
#[derive(Debug, Clone, PartialEq)]
pub struct Object {
    pub path: Path,
    pub bytes: Bytes,
}

#[derive(Clone)]
pub struct Storage {
    store: Arc<dyn ObjectStore>,
    uri: String,
    /// The root folder, if the store is local.
    local_root: Option<PathBuf>,
    fsync: bool,
    sums: Arc<ByteCache<Path, BlockSums>>,
    recent_failures: Arc<parking_lot::Mutex<VecDeque<Error>>>,
    enforces_create: OnceCell<()>,
    health: Arc<health::Health>,
    random: Random,
    /// How long a request waits for throttling to end.
    patience: Duration,
    memo: Option<Arc<memo::Memo>>,
}

impl Storage {
    /// The root, as stock Lance would be given it.
    pub fn uri(&self) -> &str {
        &self.uri
    }

    /// The store itself, for Lance to read a dataset that is not Ferryline's.
    pub fn into_object_store(self) -> Arc<dyn ObjectStore> {
        self.store
    }

    /// The pauses between looks at the store, up to `longest`.
    pub fn pauses(&self, longest: Duration) -> Backoff {
        Backoff::new(FIRST_PAUSE, longest, self.random.next())
    }

    fn backoff(&self) -> Backoff {
        self.pauses(resilient::LONGEST_PAUSE)
    }

    pub async fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        let fetched = async { self.store.get(path).await?.bytes().await };
        absent_as_none(path, fetched.await)
    }

    pub async fn exists(&self, path: &Path) -> Result<bool> {
        Ok(absent_as_none(path, self.store.head(path).await)?.is_some())
    }

    /// A time that the object was written before, by the store's clock, if it is there.
    pub async fn written_before(&self, path: &Path) -> Result<Option<DateTime<Utc>>> {
        let time =
            absent_as_none(path, self.store.head(path).await)?.map(|meta| meta.last_modified);
        // S3 cuts the time to whole seconds.
        Ok(time.map(|time| time + TimeDelta::seconds((time.timestamp_subsec_nanos() == 0).into())))
    }

    /// The names of the objects and folders directly under a folder, or under the root.
    pub async fn names_in(&self, folder: Option<&Path>) -> Result<Vec<String>> {
        let listed = self.store.list_with_delimiter(folder).await;
        let listed = listed.map_err(|fault| store_error(&self.uri, &fault))?;
        let objects = listed.objects.iter().map(|object| &object.location);
        let paths = objects.chain(&listed.common_prefixes);
        Ok(paths
            .filter_map(Path::filename)
            .map(str::to_owned)
            .collect())
    }

    /// Every object under a folder. A local folder's come in no order.
    pub fn list(&self, folder: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        let (listing, folder) = (self.store.list(Some(folder)), folder.clone());
        listing
            .map_err(move |fault| store_error(&folder, &fault))
            .boxed()
    }

    /// Up to a page of them.
    pub async fn first_page(&self, folder: &Path) -> Result<Vec<Path>> {
        self.list(folder)
            .take(LISTED)
            .map_ok(|object| object.location)
            .try_collect()
            .await
    }

    /// Removes those of the objects that are there, in as few requests as the store can.
    pub async fn delete_all(&self, paths: Vec<Path>) -> Result<()> {
        let Some(first) = paths.first().cloned() else {
            return Ok(());
        };
        let deleted = self
            .store
            .delete_stream(stream::iter(paths).map(Ok).boxed());
        deleted
            .map(|result| absent_as_none(&first, result).map(drop))
            .try_collect()
            .await
    }

    /// Removes each of these folders of a local store that holds no file. Failing costs nothing.
    pub async fn remove_empty_folders(&self, folders: Vec<Path>) {
        let Some(root) = self.local_root.clone() else {
            return;
        };
        let remove = move || {
            for folder in folders.iter().map(|folder| root.join(folder.as_ref())) {
                let inner = std::fs::read_dir(&folder).into_iter().flatten().flatten();
                inner.for_each(|entry| drop(std::fs::remove_dir(entry.path())));
                std::fs::remove_dir(folder).ok();
            }
        };
        tokio::task::spawn_blocking(remove).await.ok();
    }

    /// Removes an object, if it is there.
    pub async fn delete(&self, path: &Path) -> Result<()> {
        absent_as_none(path, self.store.delete(path).await).map(drop)
    }

    /// Puts every object at once. Repeating a PUT is harmless, since a name has only one content.
    pub async fn put_all(&self, objects: &[Object]) -> Result<()> {
        let puts: Vec<_> = objects.iter().map(|object| self.put(object)).collect();
        let puts = stream::iter(puts).buffer_unordered(PARALLEL_REQUESTS);
        puts.try_collect().await
    }

    pub async fn put(&self, object: &Object) -> Result<()> {
        let put = self.store.put(&object.path, object.bytes.clone().into());
        (put.await.map(drop)).map_err(|fault| store_error(&object.path, &fault))
    }

    async fn create(&self, path: &Path, bytes: Bytes) -> object_store::Result<()> {
        let options = PutMode::Create.into();
        let created = self.store.put_opts(path, bytes.into(), options).await;
        created.map(drop)
    }

    /// Makes the names of these objects durable. A local file is visible before that, so one that
    /// another process wrote could still vanish with the power.
    pub async fn sync_folders(&self, objects: impl IntoIterator<Item = &Path>) -> Result<()> {
        let Some(root) = self.local_root.as_ref().filter(|_| self.fsync) else {
            return Ok(());
        };
        metrics::counter!(STORE_REQUESTS, "op" => "sync").increment(1);
        let mut folders = BTreeSet::new();
        for object in objects {
            let relative = std::path::Path::new(object.as_ref());
            folders.extend(relative.ancestors().skip(1).map(|folder| root.join(folder)));
        }
        let sync = move || folders.iter().try_for_each(|folder| sync_folder(folder));
        let synced = tokio::task::spawn_blocking(sync).await;
        synced.map_err(Error::internal)?
    }
}

fn sync_folder(folder: &std::path::Path) -> Result<()> {
    // Only Unix can open a folder in order to sync it.
    if cfg!(unix) {
        let synced = std::fs::File::open(folder).and_then(|folder| folder.sync_all());
        let failed = |fault| format!("cannot sync {}: {fault}", folder.display());
        synced.map_err(|fault| Error::unavailable(failed(fault)))?;
    }
    Ok(())
}

fn absent_as_none<T>(path: &Path, result: object_store::Result<T>) -> Result<Option<T>> {
    match result {
        Ok(found) => Ok(Some(found)),
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        Err(fault) => Err(store_error(path, &fault)),
    }
}
