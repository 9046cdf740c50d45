//! The threads that a store's work runs on.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::error::{Error, PublicError, Result};

/// How many tasks of queries may have a thread to themselves. The allocator keeps a few MiB for
/// each thread, outside the memory budget.
pub const MAX_QUERY_THREADS: usize = 48;

/// A store's two tokio runtimes.
#[derive(Clone)]
pub struct Runtimes {
    /// For connections to the object store, and for the write path.
    pub io: Handle,
    reads: Handle,
    /// The threads that the tasks of queries may have to themselves.
    pub(crate) query_threads: Arc<Semaphore>,
}

impl Runtimes {
    /// `reads` is for queries, searches and the encoding of their results.
    pub fn new(io: Handle, reads: Handle) -> Self {
        let query_threads = Arc::new(Semaphore::new(MAX_QUERY_THREADS));
        Self {
            io,
            reads,
            query_threads,
        }
    }

    /// Runs work on the threads of reads, where it cannot hold up a write. It ends with the call.
    pub async fn read<T: Send + 'static, E: From<PublicError> + Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, E>> + Send + 'static,
    ) -> Result<T, E> {
        let task = AbortOnDropHandle::new(self.reads.spawn(work.in_current_span()));
        task.await.map_err(PublicError::internal)?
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
    pub fn start<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> AbortOnDropHandle<T> {
        AbortOnDropHandle::new(self.io.spawn(work.in_current_span()))
    }
}
