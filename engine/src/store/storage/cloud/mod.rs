//! Clients for S3, Azure Blob Storage and Google Cloud Storage.

mod credentials;
mod http;
mod s3;

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};
use tokio::runtime::Handle;
use url::Url;

use http::Connector;

use crate::error::{Error, Result};

pub const SCHEMES: [&str; 3] = ["s3", "az", "gs"];

/// Options by name, which take precedence over the cloud's variables.
type Options = [(String, String)];

/// The store under a URL of one of the [`SCHEMES`]. Its connections live on `io`.
pub async fn connect(url: &Url, options: &Options, io: &Handle) -> Result<Arc<dyn ObjectStore>> {
    let prefix = Path::from_url_path(url.path()).map_err(unusable)?;
    let bucket = url.host_str().unwrap_or_default();
    let store = match url.scheme() {
        "az" => azure(bucket, options, io)?,
        "gs" => gcs(bucket, options, io)?,
        _ => s3::connect(bucket, options, io).await?,
    };
    Ok(Arc::new(PrefixStore::new(store, prefix)))
}

fn azure(container: &str, options: &Options, io: &Handle) -> Result<Arc<dyn ObjectStore>> {
    let mut builder = MicrosoftAzureBuilder::from_env()
        .with_container_name(container)
        .with_http_connector(Connector(io.clone()))
        .with_retry(no_retries());
    for (key, value) in parsed(options)? {
        builder = builder.with_config(key, value);
    }
    if let Some(endpoint) = builder.get_config_value(&AzureConfigKey::Endpoint) {
        builder = builder.with_allow_http(is_plain_http(&endpoint)?);
    }
    Ok(Arc::new(builder.build().map_err(unusable)?))
}

fn gcs(bucket: &str, options: &Options, io: &Handle) -> Result<Arc<dyn ObjectStore>> {
    let mut builder = GoogleCloudStorageBuilder::from_env()
        .with_bucket_name(bucket)
        .with_http_connector(Connector(io.clone()))
        .with_retry(no_retries());
    for (key, value) in parsed(options)? {
        builder = builder.with_config(key, value);
    }
    if let Some(endpoint) = builder.get_config_value(&GoogleConfigKey::BaseUrl) {
        let allow_http = GoogleConfigKey::Client(ClientConfigKey::AllowHttp);
        builder = builder.with_config(allow_http, is_plain_http(&endpoint)?.to_string());
    }
    Ok(Arc::new(builder.build().map_err(unusable)?))
}

/// A retry that the engine does not see would hide that an earlier attempt may still land.
fn no_retries() -> RetryConfig {
    RetryConfig {
        max_retries: 0,
        ..RetryConfig::default()
    }
}

fn parsed<Key: FromStr<Err: Display>>(options: &Options) -> Result<Vec<(Key, &str)>> {
    let parse = |name: &str| name.to_lowercase().parse().map_err(unusable);
    (options
        .iter()
        .map(|(name, value)| Ok((parse(name)?, &**value))))
    .collect()
}

/// Whoever writes `http://` in an endpoint has asked for plain HTTP.
fn is_plain_http(endpoint: &str) -> Result<bool> {
    let endpoint = Url::parse(endpoint).ok().filter(Url::has_host);
    let endpoint = endpoint.ok_or_else(|| unusable("the endpoint is no URL"))?;
    match endpoint.password().is_some() || !endpoint.username().is_empty() {
        true => Err(unusable("the endpoint holds credentials")),
        false => Ok(endpoint.scheme() == "http"),
    }
}

fn unusable(fault: impl Display) -> Error {
    Error::invalid(format!("the store's configuration cannot be used: {fault}"))
        .with_hint("check the storage options, and the AWS_*, AZURE_* or GOOGLE_* variables")
}
