//! The handle on one branch.

use std::fmt;
use std::sync::Arc;

use ferryline_engine::telemetry::{WRITE_DURATION, WRITES};
use ferryline_engine::{Load, LoadPlan, Loaded, Plan, Transaction};
use ferryline_protocol::{Error, Receipt, Result, Write};
use futures::FutureExt;
use parking_lot::RwLock;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::submission::Submission;
use super::{Snapshot, Store, Transacted, TransactionBuilder};
use crate::actor::Read;
use crate::inbox::Link;
use crate::supervisor::{Find, closed};

/// How many actors one call outlasts before it gives up.
pub(super) const MAX_EVICTIONS: usize = 8;

/// A branch, by name.
#[derive(Clone)]
pub struct Branch(Arc<Shared>);

struct Shared {
    store: Store,
    name: Arc<str>,
    /// The actor that was last used, so that a write needs no word with the supervisor.
    link: RwLock<Option<Arc<Link>>>,
}

impl Branch {
    pub(super) fn new(store: Store, name: Arc<str>) -> Self {
        let link = RwLock::new(None);
        Self(Arc::new(Shared { store, name, link }))
    }

    /// The branch's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Commits a write, together with whatever other writes are waiting.
    ///
    /// A receipt means that it is durable. After any error but `in_doubt`, none of it was
    /// committed. If this future is dropped before the write is admitted, the write is dropped
    /// too; after that, it commits all the same.
    #[tracing::instrument(level = "debug", skip_all, fields(branch = ?self.name()))]
    pub async fn write(&self, write: Write) -> Result<Receipt> {
        let writing = async {
            let mut plan = Plan::new(write)?;
            let mut submission = Submission::new(self, plan.request_key().cloned());
            loop {
                let snapshot = submission.capture().await?;
                let prepared = plan.prepare(&snapshot).boxed().await?;
                drop(snapshot);
                if let Some(receipt) = submission.send(prepared).await? {
                    return Ok(receipt);
                }
            }
        };
        self.counted(writing, |_| "ok").await
    }

    /// Commits the rows of a file, all or none, as [`write`](Self::write) does.
    #[tracing::instrument(level = "debug", skip_all, fields(branch = ?self.name()))]
    pub async fn load(&self, load: Load) -> Result<Loaded> {
        let loading = async {
            let mut plan = LoadPlan::new(load)?;
            // The file is read once, so read it with the current schema.
            self.current().await?;
            let mut submission = Submission::new(self, plan.request_key().cloned());
            loop {
                let prepared = plan.prepare(&submission.capture().await?).await?;
                if let Some(receipt) = submission.send(prepared).await? {
                    return Ok(plan.finish(receipt));
                }
            }
        };
        self.counted(loading.boxed(), |_| "ok").await
    }

    /// Runs `body`, and commits its writes as if nothing else had happened since its first read.
    ///
    /// Whenever what it read has changed, a fresh clone of `body` runs again, so it should have no
    /// effect but through the [`Transaction`]. Its value, or its error, is returned only once the
    /// reads that led to it are known to be current.
    pub async fn transact<T, E: From<Error>>(
        &self,
        body: impl AsyncFnOnce(&mut Transaction) -> Result<T, E> + Clone,
    ) -> Result<Transacted<T>, E> {
        self.transaction().run(body).await
    }

    /// Starts on a [transaction](Self::transact) that has an author, a message or a condition.
    pub fn transaction<T>(&self) -> TransactionBuilder<T> {
        TransactionBuilder::new(self.clone())
    }

    /// The current state: it holds every write that was acknowledged before this call, by any
    /// process. That costs one small request, which concurrent callers share.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        let _call = self.store().begin_call()?;
        Ok(Snapshot::new(self.store().clone(), self.current().await?))
    }

    async fn current(&self) -> Result<ferryline_engine::Snapshot> {
        for _ in 0..MAX_EVICTIONS {
            let (caller, reply) = oneshot::channel();
            self.link().await?.actor.do_send(Read(caller));
            if let Ok(snapshot) = reply.await {
                return snapshot;
            }
        }
        Err(self.keeps_stopping())
    }

    /// Runs a write, with its metrics. `label` names an outcome that is not an [`Error`].
    pub(super) async fn counted<T>(
        &self,
        write: impl Future<Output = Result<T>>,
        label: fn(&T) -> &'static str,
    ) -> Result<T> {
        let started = Instant::now();
        let result = match self.store().begin_call() {
            Ok(_call) => write.await,
            Err(closed) => Err(closed),
        };
        let outcome = result.as_ref().map_or_else(|e| e.code().as_str(), label);
        metrics::counter!(WRITES, "outcome" => outcome).increment(1);
        metrics::histogram!(WRITE_DURATION).record(started.elapsed());
        result
    }

    pub(super) fn store(&self) -> &Store {
        &self.0.store
    }

    /// The branch's running actor.
    pub(super) async fn link(&self) -> Result<Arc<Link>> {
        let known = self.0.link.read().clone();
        if let Some(link) = known.filter(|link| !link.inbox.is_closed()) {
            return Ok(link);
        }
        let found = self.store().0.supervisor.send(Find(self.0.name.clone()));
        let link = found.await.map_err(|_| closed())??;
        *self.0.link.write() = Some(link.clone());
        Ok(link)
    }

    pub(super) fn keeps_stopping(&self) -> Error {
        let branch = ferryline_protocol::text::quoted(self.name());
        Error::unavailable(format!("the actor of branch {branch} keeps being evicted"))
    }
}

impl fmt::Debug for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Branch").field(&self.name()).finish()
    }
}
