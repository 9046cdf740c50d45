//! Records a handle's requests.

use std::sync::Arc;

use async_trait::async_trait;
use ferryline::StoreBuilder;
use ferryline::object_store::Result;
use ferryline::sim::store::{Interceptor, Request, Verb, intercept};
use parking_lot::Mutex;

#[derive(Debug, Default)]
pub struct Counter(Mutex<Seen>);

#[derive(Debug, Default)]
pub struct Seen {
    pub requests: Vec<Request>,
    pub bytes_written: usize,
}

impl Seen {
    pub fn commits(&self) -> usize {
        let is_a_commit = |put: &&Request| {
            put.verb == Verb::Create && put.path.as_ref().starts_with("__manifest")
        };
        self.requests.iter().filter(is_a_commit).count()
    }

    pub fn count(&self, verbs: &[Verb]) -> usize {
        self.requests
            .iter()
            .filter(|request| verbs.contains(&request.verb))
            .count()
    }
}

#[async_trait]
impl Interceptor for Counter {
    async fn before(&self, request: &Request) -> Result<()> {
        let mut seen = self.0.lock();
        seen.bytes_written += request.size;
        seen.requests.push(request.clone());
        Ok(())
    }

    async fn after(&self, _: &Request) -> Result<()> {
        Ok(())
    }
}

impl Counter {
    pub fn around(self: &Arc<Self>, builder: StoreBuilder) -> StoreBuilder {
        let counter = self.clone();
        builder.wrap(|store| intercept(store, counter))
    }

    /// What it has seen since the last call.
    pub fn take(&self) -> Seen {
        std::mem::take(&mut self.0.lock())
    }
}
