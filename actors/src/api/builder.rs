//! Opening and creating a store.

use std::sync::Arc;
use std::time::SystemTime;

use ferryline_engine::{self as engine, Clock, Environment, Location, create_store, open_store};
use ferryline_protocol::{Random, Result, Schema, Settings, Terms};
use futures::FutureExt;
use object_store::ObjectStore;

use super::Store;
use crate::peers::{Network, Peers, Tcp, listen};
use crate::runtime::{StopOnDrop, Threads};

/// Options for opening or creating a [`Store`].
#[must_use = "call `open` or `create`"]
pub struct StoreBuilder {
    location: Location,
    settings: Settings,
    terms: Terms,
    clock: Clock,
    pub(super) seed: Option<u64>,
    pub(super) network: Arc<dyn Network>,
}

impl<T: Into<String>> From<T> for StoreBuilder {
    fn from(location: T) -> Self {
        Self::new(location.into())
    }
}

impl StoreBuilder {
    pub(super) fn new(uri: String) -> Self {
        Self {
            location: Location::new(uri),
            settings: Settings::default(),
            terms: Terms::default(),
            clock: Clock::new(SystemTime::now),
            seed: None,
            network: Arc::new(Tcp),
        }
    }

    /// Replaces the default limits.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.settings = settings;
        self
    }

    /// Keeps the store at the root of an object store of your own. The builder's location is then
    /// only the prefix of the URIs that [`Snapshot::tables`](crate::Snapshot::tables) gives.
    ///
    /// The object store must enforce `PutMode::Create`, and make a PUT durable before it answers.
    pub fn object_store(mut self, store: Arc<dyn ObjectStore>) -> Self {
        self.location.object_store = Some(store);
        self
    }

    /// Sets an option of the store's cloud, such as `aws_endpoint`, in place of its variable.
    pub fn storage_option(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.location.options.push((name.into(), value.into()));
        self
    }

    /// Puts a layer, such as a throttle or a fault injector, around the object store.
    pub fn wrap(
        mut self,
        layer: impl FnOnce(Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore> + Send + Sync + 'static,
    ) -> Self {
        self.location.wrappers.push(Box::new(layer));
        self
    }

    /// Replaces the clock that stamps commits, expires idempotency keys and tells how long the
    /// process was suspended.
    pub fn clock(mut self, clock: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.clock = Clock::new(clock);
        self
    }

    pub(super) fn into_location(self) -> Location {
        self.location
    }

    /// Names the author of the commit that [`create`](Self::create) makes.
    pub fn author(mut self, author: impl Into<String>) -> Self {
        self.terms.author = Some(author.into());
        self
    }

    /// Opens an existing store. It writes nothing.
    pub async fn open(self) -> Result<Store> {
        self.start(None).await
    }

    /// Creates a store in an empty location, with one branch, `main`.
    pub async fn create(self, schema: Schema) -> Result<Store> {
        self.start(Some(schema)).await
    }

    async fn start(self, schema: Option<Schema>) -> Result<Store> {
        self.try_start(schema)
            .await
            .map_err(engine::Error::into_public)
    }

    async fn try_start(self, schema: Option<Schema>) -> engine::Result<Store> {
        self.settings.check()?;
        let threads = match self.seed {
            Some(_) => Threads::borrow()?,
            None => Threads::start().await?,
        };
        let guard = StopOnDrop::new(&threads);
        // First, so that a port which is taken leaves no new store behind.
        let (listener, address) = listen(&self.settings.peers, &*self.network, &threads.runtimes)
            .await?
            .unzip();
        let environment = Environment {
            clock: self.clock,
            random: Random::new(self.seed),
            runtimes: threads.runtimes.clone(),
        };
        let (location, settings) = (self.location, self.settings);
        let opening = match schema {
            None => open_store(location, settings, environment).boxed(),
            Some(schema) => {
                create_store(location, settings, environment, schema, self.terms).boxed()
            }
        };
        let engine = opening.await?;
        let peers = Peers::new(engine.clone(), self.network, address)?;
        guard.disarm();
        Ok(Store::new(engine, threads, (peers, listener)))
    }
}
