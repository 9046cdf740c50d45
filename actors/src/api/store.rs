//! The handle on a whole store.

use std::fmt;
use std::sync::Arc;

use ferryline_engine::{self as engine, Engine};
use ferryline_protocol::{Commit, CommitId, Error, Result, Settings};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::example::example;
use super::{Branch, Snapshot, StoreBuilder};
use crate::host;
use crate::peers::{Listener, Peers};
use crate::runtime::{Activities, Drain, Ping, Runtime, Shutdown, Supervisor, Threads, closed};

/// An open store. Open it once in a process and share clones of it: writes are gathered into
/// commits within one `Store`, and across those that [`PeerSettings`](ferryline_protocol::PeerSettings) connect.
#[derive(Clone)]
pub struct Store(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub runtime: Arc<Runtime>,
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

    pub(super) fn new(
        engine: Arc<Engine>,
        threads: Threads,
        (peers, listener): (Arc<Peers>, Option<Listener>),
    ) -> Self {
        let (io, gone) = (threads.runtimes.io.clone(), CancellationToken::new());
        let activities = Arc::new(Activities::new(
            engine.clock.clone(),
            engine.settings.max_actors,
        ));
        let supervisor = Supervisor::launch(
            engine.clone(),
            peers.clone(),
            activities.clone(),
            threads,
            gone.clone().drop_guard(),
        );
        let store = Self(Arc::new(Shared {
            runtime: Arc::new(Runtime::new(engine, peers, supervisor, activities)),
            supervisor_is_gone: gone,
            calls: TaskTracker::new(),
            closing: CancellationToken::new(),
        }));
        if let Some(listener) = listener {
            host::start(store.0.runtime.clone(), listener);
        }
        store.start_retention(&io);
        store
    }

    /// The store's root.
    pub fn uri(&self) -> &str {
        self.engine().uri()
    }

    /// The address at which other processes forward their writes to this one, if it listens.
    pub fn peer_address(&self) -> Option<&str> {
        self.0.runtime.peers.own().map(|own| &*own.address)
    }

    /// The limits in force.
    pub fn settings(&self) -> &Settings {
        &self.engine().settings
    }

    /// A handle on a branch. It costs nothing until it is used, and the branch need not exist yet.
    pub fn branch(&self, name: impl AsRef<str>) -> Branch {
        Branch::new(self.clone(), name.as_ref().into())
    }

    /// The state that a REF points to: a branch, a tag, a commit id, or a branch at a [time](ferryline_protocol::When),
    /// such as `main@{2h}`.
    pub async fn snapshot(&self, reference: impl fmt::Display) -> Result<Snapshot> {
        let reference = reference.to_string();
        let state = self
            .call(self.resolve(&reference, self.settings().max_staleness))
            .await?;
        Ok(Snapshot::new(self.clone(), state))
    }

    /// One commit, of any branch. This is how to settle an `in_doubt` error: `not_found` means
    /// that the commit was not made and never will be. For a write that was forwarded, the error
    /// has an id of its own, and this gives the commit that holds the write.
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
        self.call_with_retries(|| engine::settle_commit(self.engine(), id).boxed())
            .await
    }

    /// The same without writing anything. Where only a commit could settle it, the answer is `in_doubt`.
    pub async fn find_commit(&self, id: CommitId) -> Result<Commit> {
        self.call(engine::find_commit(self.engine(), id)).await
    }

    /// Succeeds if this handle is open, its threads take work, and the store answers a request and
    /// is still there.
    pub async fn check(&self) -> Result<()> {
        let (_call, engine) = (self.begin_call()?, self.engine().clone());
        self.0
            .runtime
            .supervisor
            .send(Ping)
            .await
            .map_err(|_| broken())?;
        let checking = async move { engine::check_store(&engine).boxed().await };
        self.call(self.engine().runtimes.read(checking)).await
    }

    /// Resolves if this handle can never serve again, which only a bug can cause. A service should
    /// then exit, or open the store anew.
    pub async fn failed(&self) -> Error {
        self.0.supervisor_is_gone.cancelled().await;
        broken()
    }

    /// Refuses new calls, waits for the outcome of every write that has begun, and lets running
    /// compactions and a last checkpoint land. A branch that other processes forward to is handed over
    /// to one of them. Snapshots stay readable.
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
        self.0
            .runtime
            .supervisor
            .send(Drain)
            .await
            .map_err(|_| broken())
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.0.runtime.engine
    }

    /// Runs one call of the API, which [`close`](Self::close) waits for.
    pub(super) fn call<'a, T>(
        &'a self,
        work: impl Future<Output = engine::Result<T>> + Send + 'a,
    ) -> BoxFuture<'a, Result<T>> {
        let call = async move {
            let _call = self.begin_call()?;
            work.await.map_err(engine::Error::into_public)
        };
        call.boxed()
    }

    /// The same for one that starts again if a cleanup removes what its names led to.
    pub(super) async fn call_with_retries<'a, T: Send + 'a>(
        &'a self,
        attempt: impl Fn() -> BoxFuture<'a, engine::Result<T>> + Send + 'a,
    ) -> Result<T> {
        let mut retries = self.engine().cleanup_retries();
        let trying = async move {
            loop {
                let error = match attempt().await {
                    Ok(done) => return Ok(done),
                    Err(error) => error,
                };
                retries.allow(error).await?;
            }
        };
        self.call(trying).await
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
        self.runtime.supervisor.do_send(Shutdown);
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.uri()).finish()
    }
}
