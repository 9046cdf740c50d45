//! The places where a benchmark keeps its data.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferryline::object_store::aws::AmazonS3Builder;
use ferryline::object_store::memory::InMemory;
use ferryline::object_store::{ObjectStore, PutMode};
use ferryline::sim::store::{Latency, intercept};
use ferryline::{Schema, Settings, Store, StoreBuilder};
use tempfile::TempDir;

use crate::{LATENCY, Outcome, median, proxy};

const BUCKET: &str = "ferryline-test";

#[derive(Clone, Copy)]
pub enum Medium {
    /// In memory, with [`LATENCY`] added to each request.
    Injected,
    /// A folder, with the same.
    SlowDisk,
    Disk,
    /// An S3 server behind a proxy at this address.
    S3(SocketAddr),
}

pub fn slow(store: Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore> {
    intercept(store, Arc::new(Latency(LATENCY)))
}

impl Medium {
    pub fn s3() -> Outcome<Self> {
        Self::s3_with(|| LATENCY)
    }

    pub fn s3_with(delay: proxy::Delay) -> Outcome<Self> {
        let server = std::env::var("FERRYLINE_TEST_S3")
            .map_err(|_| "it needs an S3 server: run benches/run")?;
        Ok(Self::S3(proxy::delaying(
            server.trim_start_matches("http://").parse()?,
            delay,
        )?))
    }

    /// Lower-case names, which are also those of the `AWS_*` variables.
    pub fn options(self) -> Vec<(String, String)> {
        let Self::S3(proxy) = self else {
            return Vec::new();
        };
        let options = [
            ("aws_endpoint", &*format!("http://{proxy}")),
            ("aws_access_key_id", "ferryline"),
            ("aws_secret_access_key", "not-a-secret"),
            ("aws_region", "us-east-1"),
            ("aws_allow_http", "true"),
        ];
        options
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .into()
    }

    pub fn variables(self) -> impl Iterator<Item = (String, String)> {
        self.options()
            .into_iter()
            .map(|(name, value)| (name.to_uppercase(), value))
    }

    /// The median time of a raw conditional PUT.
    pub async fn round_trip(self) -> Outcome<Duration> {
        let store = match self {
            Self::S3(_) => {
                let mut builder = AmazonS3Builder::new().with_bucket_name(BUCKET);
                for (name, value) in self.options() {
                    builder = builder.with_config(name.parse()?, value);
                }
                Arc::new(builder.build()?)
            }
            _ => slow(Arc::new(InMemory::new())),
        };
        let mut times = Vec::new();
        for _ in 0..101 {
            let (path, began) = (
                format!("raw/{:x}", rand::random::<u64>()).into(),
                Instant::now(),
            );
            store
                .put_opts(&path, vec![0; 1024].into(), PutMode::Create.into())
                .await?;
            times.push(began.elapsed());
        }
        Ok(median(&mut times))
    }

    pub fn site(self) -> Outcome<Site> {
        let folder = tempfile::tempdir()?;
        let uri = match self {
            Self::Injected => "memory://bench".to_owned(),
            Self::SlowDisk | Self::Disk => folder.path().display().to_string(),
            Self::S3(_) => format!("s3://{BUCKET}/bench-{:x}", rand::random::<u64>()),
        };
        Ok(Site {
            medium: self,
            uri,
            memory: Arc::default(),
            _folder: folder,
        })
    }
}

/// An empty place for one run.
pub struct Site {
    pub medium: Medium,
    pub uri: String,
    pub memory: Arc<InMemory>,
    _folder: TempDir,
}

impl Site {
    /// With no latency injected, for what is not timed.
    pub fn direct(&self) -> StoreBuilder {
        let options = self.medium.options().into_iter();
        let builder = options.fold(Store::builder(&self.uri), |builder, (name, value)| {
            builder.storage_option(name, value)
        });
        match self.medium {
            Medium::Injected => builder.object_store(self.memory.clone()),
            _ => builder,
        }
    }

    pub fn builder(&self) -> StoreBuilder {
        match self.medium {
            Medium::Injected | Medium::SlowDisk => self.direct().wrap(slow),
            Medium::Disk | Medium::S3(_) => self.direct(),
        }
    }

    pub async fn create(&self, settings: &str) -> Outcome<Store> {
        let builder = self.builder().settings(Settings::from_toml(settings)?);
        Ok(builder
            .create(Schema::from_toml(crate::rows::SCHEMA)?)
            .await?)
    }
}
