//! From a path or URI to a connected object store.

use std::path::PathBuf;
use std::sync::Arc;

use ferryline_protocol::text::quoted;
use ferryline_protocol::{ErrorCode, Random, Settings};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use url::Url;

use super::metered::Metered;
use super::resilient::Resilient;
use super::{BlockSums, Storage, cloud, sync_folder};
use crate::error::{Error, Result};
use crate::resources::cache::ByteCache;

/// Puts a layer, such as a throttle or a fault injector, around the object store.
pub type StoreWrapper = Box<dyn FnOnce(Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore> + Send + Sync>;

/// Where a store is and how to reach it.
pub struct Location {
    /// A folder, or a `file://`, `s3://`, `az://` or `gs://` URI. With `object_store` set, it is
    /// only a name.
    pub uri: String,
    /// The caller's own object store, whose root is the store's root.
    pub object_store: Option<Arc<dyn ObjectStore>>,
    /// The cloud's options, which take precedence over its variables.
    pub options: Vec<(String, String)>,
    /// Layers around the object store, innermost first.
    pub wrappers: Vec<StoreWrapper>,
}

enum Place {
    Folder(PathBuf),
    Cloud(Url),
}

/// Whether a location is in one of the clouds, and not a path.
pub fn is_cloud_uri(location: &str) -> bool {
    (location.split_once("://")).is_some_and(|(scheme, _)| cloud::SCHEMES.contains(&scheme))
}

impl Location {
    /// A location with no options.
    pub fn new(uri: String) -> Self {
        Self {
            uri,
            object_store: None,
            options: Vec::new(),
            wrappers: Vec::new(),
        }
    }

    /// `create` makes a missing local folder. A cloud's connections live on the `io` runtime.
    pub(crate) async fn connect(
        self,
        settings: &Settings,
        io: &Handle,
        seed: u64,
        create: bool,
    ) -> Result<Storage> {
        let mut uri = self.uri.trim_end_matches('/').to_owned();
        let mut local_root = None;
        let store: Arc<dyn ObjectStore> = match &self.object_store {
            Some(store) => store.clone(),
            None => match self.place()? {
                Place::Cloud(url) => cloud::connect(&url, &self.options, io).await?,
                Place::Folder(folder) => {
                    let root = resolve_folder(&folder, create, settings.fsync)?;
                    let local = LocalFileSystem::new_with_prefix(&root)
                        .map_err(|fault| Error::invalid(fault.to_string()))?;
                    uri = root.display().to_string();
                    local_root = Some(root);
                    Arc::new(local.with_fsync(settings.fsync))
                }
            },
        };
        let store = (self.wrappers.into_iter()).fold(store, |store, wrap| wrap(store));
        let (health, random) = (Arc::default(), Random::new(Some(seed)));
        let store = Arc::new(Metered::new(
            store,
            settings.request_timeout,
            Arc::clone(&health),
        ));
        let (hedges, patience) = (
            settings.hedge && local_root.is_none(),
            settings.write_timeout,
        );
        Ok(Storage {
            store: Arc::new(Resilient::new(store, hedges, patience, random.clone())),
            memo: None,
            health,
            random,
            patience,
            uri,
            local_root,
            fsync: settings.fsync,
            sums: Arc::new(ByteCache::new(
                "sums",
                settings.index_cache_bytes / 16,
                BlockSums::bytes,
            )?),
            recent_failures: Arc::default(),
            enforces_create: OnceCell::new(),
        })
    }

    fn place(&self) -> Result<Place> {
        let refuse = |fault: &str| {
            Error::invalid(format!("the store's location {fault}")).with_hint(
                "give a folder, s3://bucket/prefix, az://container/prefix or gs://bucket/prefix",
            )
        };
        if self.uri.is_empty() {
            return Err(refuse("is empty"));
        }
        if !self.uri.contains("://") {
            return Ok(Place::Folder(PathBuf::from(&self.uri)));
        }
        let url = Url::parse(&self.uri).map_err(|fault| refuse(&format!("is no URI: {fault}")))?;
        if url.password().is_some() || !url.username().is_empty() {
            return Err(refuse(
                "holds credentials, which belong in the cloud's variables",
            ));
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err(refuse("holds a ? or a #"));
        }
        match url.scheme() {
            scheme if cloud::SCHEMES.contains(&scheme) => match url.has_host() {
                true => Ok(Place::Cloud(url)),
                false => Err(refuse("names no bucket")),
            },
            "file" => (url.to_file_path().map(Place::Folder))
                .map_err(|()| refuse("is not an absolute file URI")),
            other => Err(refuse(&format!("has the unknown scheme {other}"))),
        }
    }
}

fn resolve_folder(folder: &std::path::Path, create: bool, fsync: bool) -> Result<PathBuf> {
    let shown = quoted(&folder.to_string_lossy());
    let unusable = |fault: std::io::Error| {
        Error::invalid(format!("cannot use the folder {shown}: {fault}"))
            .with_hint("check the path and its permissions")
    };
    let absolute = std::path::absolute(folder).map_err(unusable)?;
    let absent = absolute.ancestors().take_while(|dir| !dir.exists()).count();
    if absent > 0 && !create {
        let message = format!("there is no store at {shown}: the folder does not exist");
        return Err(Error::new(ErrorCode::NotFound, message)
            .with_hint("check the path, or create a store with `create`"));
    }
    if absent == 0 && !absolute.is_dir() {
        return Err(Error::invalid(format!("{shown} is a file, not a store"))
            .with_hint("give the store's folder"));
    }
    std::fs::create_dir_all(&absolute).map_err(unusable)?;
    if fsync {
        (absolute.ancestors().skip(1).take(absent)).try_for_each(sync_folder)?;
    }
    absolute.canonicalize().map_err(unusable)
}
