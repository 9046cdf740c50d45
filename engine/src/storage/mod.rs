//! The object store as the engine uses it: whole immutable objects, and numbered slots.

mod backoff;
mod block_sums;
mod file_id;
mod location;
mod metered;
mod reader;
mod slots;

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, TimeDelta, Utc};
use ferryline_protocol::{Error, ErrorCode, Result};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use tokio::sync::OnceCell;

pub use backoff::Backoff;
pub use block_sums::{BlockSums, INDEX_FOLDER, is_index_file, sums_path};
pub use file_id::{FileId, checksum_in_name};
pub use location::{Location, StoreWrapper};
pub use reader::{Reader, for_lance};
pub use slots::{Outcome, Slots};

use crate::byte_cache::ByteCache;
use crate::telemetry::{PUT_RETRIES, STORE_REQUESTS};

/// Requests that one operation keeps in flight.
pub const PARALLEL_REQUESTS: usize = 256;
/// One page of an S3 listing.
const LISTED: usize = 1000;
const PUT_ATTEMPTS: usize = 3;

/// The object that [`Storage::require_create_if_absent`] tries to create twice.
pub const CREATE_CHECK: &str = "_refs/create-check";

/// An encoded file and the place where it belongs.
#[derive(Debug, Clone, PartialEq)]
pub struct Object {
    pub path: Path,
    pub bytes: Bytes,
}

pub struct Storage {
    store: Arc<dyn ObjectStore>,
    uri: String,
    /// The root folder, if the store is local.
    local_root: Option<PathBuf>,
    fsync: bool,
    sums: Arc<ByteCache<Path, BlockSums>>,
    recent_failures: Arc<parking_lot::Mutex<VecDeque<Error>>>,
    enforces_create: OnceCell<()>,
}

impl Storage {
    /// The root, as stock Lance would be given it.
    pub fn uri(&self) -> &str {
        &self.uri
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
        let listed = listed.map_err(|fault| unreachable_store(&self.uri, &fault))?;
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
            .map_err(move |fault| unreachable_store(&folder, &fault))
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
        let mut backoff = Backoff::default();
        loop {
            let put = self.store.put(&object.path, object.bytes.clone().into());
            match put.await {
                Ok(_) => return Ok(()),
                Err(_) if backoff.waits() + 1 < PUT_ATTEMPTS => {
                    metrics::counter!(PUT_RETRIES).increment(1);
                    backoff.wait().await;
                }
                Err(fault) => return Err(unreachable_store(&object.path, &fault)),
            }
        }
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

    /// Proves, once for each handle, that the store refuses to create an object that exists.
    /// Some S3 servers accept the condition and ignore it, and would lose racing commits.
    pub async fn require_create_if_absent(&self) -> Result<()> {
        let checked = self.enforces_create.get_or_try_init(|| self.check_create());
        checked.await.copied()
    }

    pub fn is_known_to_enforce_create(&self) -> bool {
        self.enforces_create.initialized()
    }

    async fn check_create(&self) -> Result<()> {
        use object_store::Error::{AlreadyExists, NotImplemented, NotSupported, Precondition};
        let path = Path::from(CREATE_CHECK);
        for _ in 0..2 {
            match self.create(&path, Bytes::from_static(b"ferryline\n")).await {
                Ok(()) => {}
                Err(AlreadyExists { .. } | Precondition { .. }) => return Ok(()),
                Err(NotImplemented { .. } | NotSupported { .. }) => break,
                Err(fault) => return Err(unreachable_store(&path, &fault)),
            }
        }
        let message = format!("{} does not enforce create-if-absent", self.uri);
        Err(Error::new(ErrorCode::Unsupported, message).with_hint(
            "racing writers would lose commits there; use a store that honours If-None-Match, \
             such as Amazon S3, MinIO or a local folder",
        ))
    }

    /// Removes what a refused check left in a location that is not going to be a store.
    pub async fn discard_create_check(&self) {
        if let Err(fault) = self.delete(&Path::from(CREATE_CHECK)).await {
            tracing::debug!(%fault, "the create check stays behind");
        }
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
        Err(fault) => Err(unreachable_store(path, &fault)),
    }
}

fn unreachable_store(about: &dyn std::fmt::Display, fault: &object_store::Error) -> Error {
    let fault = without_echo(&fault.to_string());
    Error::unavailable(format!("the store failed a request for {about}: {fault}")).with_hint(
        "nothing was committed; check the store's address, credentials and space, then try again",
    )
}

/// S3's error documents repeat the request, with its key id and session token. Only their code
/// and message are kept.
fn without_echo(fault: &str) -> String {
    let Some(start) = fault.find("<?xml").or_else(|| fault.find("<Error")) else {
        return fault.to_owned();
    };
    let element = |name| {
        let (_, rest) = fault[start..].split_once(&format!("<{name}>"))?;
        rest.split('<').next()
    };
    let kept: Vec<&str> = ["Code", "Message"]
        .into_iter()
        .filter_map(element)
        .collect();
    format!("{}{}", &fault[..start], kept.join(": "))
}

/// The error for an object that a commit names and the store does not have.
pub fn missing(path: &Path) -> Error {
    Error::corrupt(path, "it is missing")
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_s3_error_keeps_its_cause_and_loses_the_credentials() {
        let fault = "403 Forbidden: <?xml version=\"1.0\"?><Error><Code>InvalidToken</Code>\
            <Message>It is malformed.</Message><Token-0>secret</Token-0></Error>";
        assert_eq!(
            super::without_echo(fault),
            "403 Forbidden: InvalidToken: It is malformed."
        );
    }
}
