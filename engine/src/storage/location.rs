//! From a path or URI to a connected object store.

use std::path::PathBuf;
use std::sync::Arc;

use ferryline_protocol::text::quoted;
use ferryline_protocol::{Error, ErrorCode, Result, Settings};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::client::SpawnedReqwestConnector;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use url::Url;

use super::metered::Metered;
use super::{BlockSums, Storage, sync_folder};
use crate::byte_cache::ByteCache;

const S3_RETRIES: usize = 4;

/// Puts a layer, such as a throttle or a fault injector, around the object store.
pub type StoreWrapper = Box<dyn FnOnce(Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore> + Send + Sync>;

/// Where a store is and how to reach it.
pub struct Location {
    /// A folder, or a `file://` or `s3://` URI. With `object_store` set, it is only a name.
    pub uri: String,
    /// The caller's own object store, whose root is the store's root.
    pub object_store: Option<Arc<dyn ObjectStore>>,
    /// S3 options, which take precedence over the `AWS_*` variables.
    pub options: Vec<(String, String)>,
    /// Layers around the object store, innermost first.
    pub wrappers: Vec<StoreWrapper>,
}

enum Place {
    Folder(PathBuf),
    S3(Url),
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

    /// `create` makes a missing local folder. S3's connections live on the `io` runtime.
    pub(crate) fn connect(self, settings: &Settings, io: &Handle, create: bool) -> Result<Storage> {
        let mut uri = self.uri.trim_end_matches('/').to_owned();
        let mut local_root = None;
        let store: Arc<dyn ObjectStore> = match &self.object_store {
            Some(store) => store.clone(),
            None => match self.place()? {
                Place::S3(url) => self.connect_s3(&url, settings, io)?,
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
        Ok(Storage {
            store: Arc::new(Metered::new(store, settings.request_timeout)),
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
            Error::invalid(format!("the store's location {fault}"))
                .with_hint("give a folder or s3://bucket/prefix")
        };
        if self.uri.is_empty() {
            return Err(refuse("is empty"));
        }
        if !self.uri.contains("://") {
            return Ok(Place::Folder(PathBuf::from(&self.uri)));
        }
        let url = Url::parse(&self.uri).map_err(|fault| refuse(&format!("is no URI: {fault}")))?;
        if url.password().is_some() || !url.username().is_empty() {
            return Err(refuse("holds credentials, which belong in AWS_* variables"));
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err(refuse("holds a ? or a #"));
        }
        match url.scheme() {
            "s3" if url.has_host() => Ok(Place::S3(url)),
            "s3" => Err(refuse("names no bucket")),
            "file" => (url.to_file_path().map(Place::Folder))
                .map_err(|()| refuse("is not an absolute file URI")),
            other => Err(refuse(&format!("has the unknown scheme {other}"))),
        }
    }

    fn connect_s3(
        &self,
        url: &Url,
        settings: &Settings,
        io: &Handle,
    ) -> Result<Arc<dyn ObjectStore>> {
        let misconfigured = |fault: &dyn std::fmt::Display| {
            Error::invalid(format!("S3 is misconfigured: {fault}"))
                .with_hint("check the AWS_* variables and the storage options")
        };
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(url.host_str().unwrap_or_default())
            .with_http_connector(SpawnedReqwestConnector::new(io.clone()))
            .with_config(
                AmazonS3ConfigKey::Client(ClientConfigKey::Timeout),
                format!("{}ms", settings.request_timeout.as_millis()),
            )
            .with_retry(RetryConfig {
                max_retries: S3_RETRIES,
                retry_timeout: settings.request_timeout,
                ..RetryConfig::default()
            });
        for (name, value) in &self.options {
            let key = name.to_lowercase().parse();
            let key = key.map_err(|fault| misconfigured(&fault))?;
            builder = builder.with_config(key, value);
            if key == AmazonS3ConfigKey::Endpoint {
                // AWS_ENDPOINT_URL_S3 would otherwise outrank the caller's own choice.
                builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, value);
            }
        }
        for key in [AmazonS3ConfigKey::Endpoint, AmazonS3ConfigKey::S3Endpoint] {
            if let Some(endpoint) = builder.get_config_value(&key) {
                let endpoint = Url::parse(&endpoint).ok().filter(Url::has_host);
                let endpoint = endpoint.ok_or_else(|| misconfigured(&"the endpoint is no URL"))?;
                if endpoint.password().is_some() || !endpoint.username().is_empty() {
                    return Err(misconfigured(&"the endpoint holds credentials"));
                }
                // Whoever writes http:// in the endpoint has asked for plain HTTP.
                builder = builder.with_allow_http(endpoint.scheme() == "http");
            }
        }
        let prefix = Path::from_url_path(url.path()).map_err(|fault| misconfigured(&fault))?;
        let bucket = builder.build().map_err(|fault| misconfigured(&fault))?;
        Ok(Arc::new(PrefixStore::new(bucket, prefix)))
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
            .with_hint("check the path, or create a store with `ferryline init --schema FILE`"));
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
