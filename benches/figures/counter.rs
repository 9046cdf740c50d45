//! Counts a handle's requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use ferryline::sim::store::{Interceptor, Request, intercept};
use ferryline::{StoreBuilder, object_store};

#[derive(Debug, Default)]
pub struct Counter(AtomicUsize);

#[async_trait]
impl Interceptor for Counter {
    async fn before(&self, _: &Request) -> object_store::Result<()> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    async fn after(&self, _: &Request) -> object_store::Result<()> {
        Ok(())
    }
}

impl Counter {
    pub fn around(self: &Arc<Self>, builder: StoreBuilder) -> StoreBuilder {
        let counter = self.clone();
        builder.wrap(|store| intercept(store, counter))
    }

    /// The requests since the last call.
    pub fn take(&self) -> usize {
        self.0.swap(0, Ordering::Relaxed)
    }
}
