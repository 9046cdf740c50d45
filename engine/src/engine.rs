//! One handle's connection to a store, and what all its branches share.

use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::runtime_env::RuntimeEnv;
use ferryline_protocol::{Error, ErrorCode, Result, Settings};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::ambient::Ambient;
use crate::cache::Caches;
use crate::lanes::Lanes;
use crate::registry::Registry;
use crate::storage::Storage;

/// An open store.
pub struct Engine {
    pub(crate) storage: Storage,
    pub(crate) settings: Settings,
    pub(crate) ambient: Ambient,
    pub(crate) caches: Caches,
    pub(crate) sql_runtime: Arc<RuntimeEnv>,
    pub(crate) compaction_lanes: Lanes,
    /// One index is built at a time.
    pub(crate) index_lane: Semaphore,
    pub(crate) index_requests: Semaphore,
    pub(crate) registry: Registry,
    pub(crate) safety_window: Duration,
    pub(crate) io: Handle,
}

impl Engine {
    /// The limits in force.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The store's root.
    pub fn uri(&self) -> &str {
        self.storage.uri()
    }

    /// Runs work whose result others may be waiting for, on the store's own threads. On a caller's
    /// task it would stand still, and they with it, for as long as that caller is not polled.
    pub(crate) async fn shared<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.start(work).await.map_err(Error::internal)?
    }

    /// Starts work on the store's own threads. Dropping the handle stops it.
    pub(crate) fn start<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> AbortOnDropHandle<T> {
        AbortOnDropHandle::new(self.io.spawn(work.in_current_span()))
    }

    /// Readies the store for a change. A backup becomes a store of its own.
    pub(crate) async fn require_writable(self: &Arc<Self>) -> Result<()> {
        if self.registry.known().refs.backup.is_some() {
            // It is no part of the write, which has not been sent.
            Box::pin(self.adopt_if_backup())
                .await
                .map_err(|error| match error.code() {
                    ErrorCode::InDoubt => Error::unavailable(error.message()),
                    _ => error,
                })?;
        }
        self.require_create_if_absent().await
    }

    /// [`Storage::require_create_if_absent`], for a caller's task.
    pub(crate) async fn require_create_if_absent(self: &Arc<Self>) -> Result<()> {
        if self.storage.is_known_to_enforce_create() {
            return Ok(());
        }
        let engine = self.clone();
        (self.shared(async move { engine.storage.require_create_if_absent().await })).await
    }
}
