//! S3, configured as AWS's own tools are: by variables first, and then by the profile.

use std::sync::Arc;

use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use object_store::ObjectStore;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, Checksum};
use tokio::runtime::Handle;

use super::credentials::Chain;
use super::{Connector, Options, is_plain_http, no_retries, parsed, unusable};
use crate::error::{Error, Result};

const DEFAULT_REGION: &str = "us-east-1";
/// Options that name a source of credentials. AWS's own chain does not see options.
const CREDENTIAL_SOURCES: [Key; 4] = [
    Key::WebIdentityTokenFile,
    Key::ContainerCredentialsRelativeUri,
    Key::ContainerCredentialsFullUri,
    Key::MetadataEndpoint,
];

pub async fn connect(bucket: &str, options: &Options, io: &Handle) -> Result<Arc<dyn ObjectStore>> {
    let options = parsed::<Key>(options)?;
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_http_connector(Connector(io.clone()))
        .with_retry(no_retries());
    for &(key, value) in &options {
        builder = builder.with_config(key, value);
        if key == Key::Endpoint {
            // AWS_ENDPOINT_URL_S3 would otherwise outrank the caller's own choice.
            builder = builder.with_config(Key::S3Endpoint, value);
        }
    }
    let loading = io.spawn(load(builder.get_config_value(&Key::Region)));
    let config = loading.await.map_err(Error::internal)?;
    let has_keys = [Key::AccessKeyId, Key::SecretAccessKey].map(|k| builder.get_config_value(&k));
    let has_source = has_keys.iter().any(Option::is_some)
        || (options.iter()).any(|(key, _)| CREDENTIAL_SOURCES.contains(key));
    if let Some(chain) = config.credentials_provider().filter(|_| !has_source) {
        builder = builder.with_credentials(Arc::new(Chain::new(chain, io.clone())));
    }
    let store = complete(builder, &config)?.build();
    Ok(Arc::new(store.map_err(unusable)?))
}

/// It only reads files. AWS's own chain of regions would also ask the instance metadata, and wait
/// for it on every machine that has none.
async fn load(region: Option<String>) -> SdkConfig {
    let region = RegionProviderChain::first_try(region.map(Region::new))
        .or_else(ProfileFileRegionProvider::new())
        .or_else(DEFAULT_REGION);
    let loader = aws_config::defaults(BehaviorVersion::latest());
    loader.region(region).load().await
}

/// Fills in what no variable and no option has set.
fn complete(mut builder: AmazonS3Builder, config: &SdkConfig) -> Result<AmazonS3Builder> {
    builder = builder.with_region(config.region().map_or(DEFAULT_REGION, Region::as_ref));
    let endpoint = [Key::S3Endpoint, Key::Endpoint].map(|key| builder.get_config_value(&key));
    if let Some(endpoint) = endpoint
        .iter()
        .flatten()
        .map(String::as_str)
        .next()
        .or(config.endpoint_url())
    {
        builder = (builder.with_endpoint(endpoint)).with_allow_http(is_plain_http(endpoint)?);
    }
    // A bucket with Object Lock refuses a PUT that has no checksum.
    let is_unwanted = config.request_checksum_calculation() == "when_required".parse().ok();
    if !is_unwanted && builder.get_config_value(&Key::Checksum).is_none() {
        builder = builder.with_checksum_algorithm(Checksum::SHA256);
    }
    Ok(builder)
}
