//! One handle's connection to a store, and what all its branches share.

use std::sync::Arc;
use std::time::Duration;

use ferryline_protocol::{Error, ErrorCode, Result, Settings};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::ambient::Ambient;
use crate::cache::Caches;
use crate::lanes::Lanes;
use crate::memory::Memory;
use crate::registry::Registry;
use crate::storage::Storage;

/// The threads that a store's work runs on.
#[derive(Clone)]
pub struct Runtimes {
    /// For connections to the object store, and for the write path.
    pub io: Handle,
    /// For queries, searches and the encoding of their results.
    pub reads: Handle,
}

/// An open store.
pub struct Engine {
    pub(crate) storage: Storage,
    pub(crate) settings: Settings,
    pub(crate) ambient: Ambient,
    pub(crate) caches: Caches,
    pub(crate) memory: Memory,
    pub(crate) compaction_lanes: Lanes,
    /// One index is built at a time.
    pub(crate) index_lane: Semaphore,
    pub(crate) index_requests: Semaphore,
    /// The threads that the tasks of queries may have to themselves.
    pub(crate) query_threads: Arc<Semaphore>,
    pub(crate) registry: Registry,
    pub(crate) safety_window: Duration,
    pub(crate) io: Handle,
    pub(crate) reads: Handle,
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

    /// The budget that work takes its memory from.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Runs work on the threads of reads, where it cannot hold up a write. It ends with the call.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let task = AbortOnDropHandle::new(self.reads.spawn(work.in_current_span()));
        task.await.map_err(Error::internal)?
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
        self.storage.require_reserve(self.known_branches()).await?;
        self.require_create_if_absent().await
    }

    pub(crate) fn known_branches(&self) -> usize {
        self.registry.known().refs.branch_count()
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
