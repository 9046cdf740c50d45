//! The handle on a whole store.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use actix::Addr;
use ferryline_engine::{Engine, MAX_CLEANUPS};
use ferryline_protocol::{Commit, CommitId, Error, ErrorCode, Result, Settings};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::example::example;
use super::{Branch, Snapshot, StoreBuilder};
use crate::runtime::Threads;
use crate::supervisor::{Drain, Ping, Shutdown, Supervisor, closed};

/// An open store. Open it once in a process and share clones of it: writes are gathered into
/// commits only within one `Store`.
#[derive(Clone)]
pub struct Store(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub engine: Arc<Engine>,
    pub supervisor: Addr<Supervisor>,
    /// Numbers the places in line.
    pub arrivals: AtomicU64,
    calls: TaskTracker,
    /// Stops what the store does by itself.
    pub closing: CancellationToken,
    supervisor_is_gone: CancellationToken,
}

impl Store {
    /// Starts on the options for a store in a local folder, or at a `file://`, `s3://`, `az://` or
    /// `gs://` URI.
    pub fn builder(location: impl Into<String>) -> StoreBuilder {
        StoreBuilder::new(location.into())
    }

    /// Opens an existing store with the default settings.
    pub async fn open(location: impl Into<String>) -> Result<Self> {
        Self::builder(location).open().await
    }

    pub(super) fn new(engine: Arc<Engine>, threads: Threads) -> Self {
        let (io, gone) = (threads.runtimes.io.clone(), CancellationToken::new());
        let store = Self(Arc::new(Shared {
            supervisor: Supervisor::launch(engine.clone(), threads, gone.clone().drop_guard()),
            supervisor_is_gone: gone,
            engine,
            arrivals: AtomicU64::new(0),
            calls: TaskTracker::new(),
            closing: CancellationToken::new(),
        }));
        store.start_retention(&io);
        store
    }

    /// The store's root.
    pub fn uri(&self) -> &str {
        self.0.engine.uri()
    }

    /// The limits in force.
    pub fn settings(&self) -> &Settings {
        self.0.engine.settings()
    }

    /// A handle on a branch. It costs nothing until it is used, and the branch need not exist yet.
    pub fn branch(&self, name: impl AsRef<str>) -> Branch {
        Branch::new(self.clone(), name.as_ref().into())
    }

    /// The state that a branch, a tag or a commit id stands for.
    pub async fn snapshot(&self, reference: impl fmt::Display) -> Result<Snapshot> {
        let (_call, reference) = (self.begin_call()?, reference.to_string());
        let state = self.resolve(&reference, self.settings().max_staleness);
        Ok(Snapshot::new(self.clone(), state.boxed().await?))
    }

    /// One commit, of any branch. This is how to settle an `in_doubt` error: `not_found` means
    /// that the commit was not made and never will be.
    #[doc = example!()]
    /// let is_committed = match main.write(Write::new().delete("Person", ["bo"])).await {
    ///     Ok(_) => true,
    ///     Err(error) => match error.commit().filter(|_| error.code() == ErrorCode::InDoubt) {
    ///         None => false,
    ///         Some(id) => match store.commit(id).await {
    ///             Err(error) if error.code() == ErrorCode::NotFound => false,
    ///             found => found.map(|_| true)?,
    ///         },
    ///     },
    /// };
    /// assert!(is_committed);
    #[doc = example!(end)]
    pub async fn commit(&self, id: CommitId) -> Result<Commit> {
        let _call = self.begin_call()?;
        self.0.engine.find_commit(id, true).boxed().await
    }

    /// The same without writing anything. Where only a commit could settle it, the answer is `in_doubt`.
    pub async fn find_commit(&self, id: CommitId) -> Result<Commit> {
        let _call = self.begin_call()?;
        self.0.engine.find_commit(id, false).boxed().await
    }

    /// Succeeds if this handle is open, its threads take work, and the store answers a request and
    /// is still there.
    pub async fn check(&self) -> Result<()> {
        let (_call, engine) = (self.begin_call()?, self.0.engine.clone());
        self.0.supervisor.send(Ping).await.map_err(|_| broken())?;
        let checking = async move { engine.check().boxed().await };
        self.0.engine.read(checking).await
    }

    /// Resolves if this handle can never serve again, which only a bug can cause. A service should
    /// then exit, or open the store anew.
    pub async fn failed(&self) -> Error {
        self.0.supervisor_is_gone.cancelled().await;
        broken()
    }

    /// For the fronts, which share its memory budget and its threads.
    #[doc(hidden)]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    /// Refuses new calls, waits for the outcome of every write that has begun, and lets running
    /// compactions land. Snapshots stay readable.
    ///
    /// A write is durable once it has its receipt, whether or not the store is ever closed.
    pub async fn close(&self) -> Result<()> {
        self.0.calls.close();
        self.0.closing.cancel();
        // A call that its owner has stopped polling must not hold this up for ever.
        let patience = self.settings().write_timeout;
        if tokio::time::timeout(patience, self.0.calls.wait())
            .await
            .is_err()
        {
            tracing::warn!("closing without the calls that are not queued yet");
        }
        self.0.supervisor.send(Drain).await.map_err(|_| broken())
    }

    /// Starts a call again if a cleanup that began meanwhile has expired what its names led to.
    pub(super) async fn outlast_cleanups<'a, T>(
        &self,
        call: impl Fn() -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let mut attempts = 0..MAX_CLEANUPS;
        loop {
            let (cleanups, result) = (self.0.engine.known_cleanups(), call().await);
            let has_expired = result
                .as_ref()
                .is_err_and(|error| error.code() == ErrorCode::Expired);
            if !has_expired
                || self.0.engine.known_cleanups() == cleanups
                || attempts.next().is_none()
            {
                return result;
            }
        }
    }

    /// [`close`](Self::close) waits while the token lives.
    pub(super) fn begin_call(&self) -> Result<TaskTrackerToken> {
        let token = self.0.calls.token();
        match self.0.calls.is_closed() {
            true => Err(closed()),
            false => Ok(token),
        }
    }
}

fn broken() -> Error {
    Error::internal("the supervisor of the branches has stopped")
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.supervisor.do_send(Shutdown);
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.uri()).finish()
    }
}
