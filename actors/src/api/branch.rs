//! The handle on one branch.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ferryline_engine as engine;
use ferryline_engine::telemetry::{WRITE_DURATION, WRITES};
use ferryline_engine::{Load, LoadPlan, Loaded, Transaction, WritePlan};
use ferryline_protocol::{CommitId, Error, Receipt, Result, Schema, Write};
use futures::FutureExt;
use tokio::time::Instant;
use tracing::Instrument;

use super::example::example;
use super::{ApplySchema, DeleteBranch, Snapshot, Store, Transacted, TransactionBuilder};
use crate::runtime::BranchClient;
use crate::submit::submit;

/// A branch, by name.
#[derive(Clone)]
pub struct Branch {
    shared: Arc<Shared>,
    max_staleness: Duration,
}

struct Shared {
    store: Store,
    client: BranchClient,
}

impl Branch {
    pub(super) fn new(store: Store, name: Arc<str>) -> Self {
        let max_staleness = store.settings().max_staleness;
        let client = BranchClient::new(store.0.runtime.clone(), name);
        let shared = Arc::new(Shared { store, client });
        Self {
            shared,
            max_staleness,
        }
    }

    /// A handle whose [`snapshot`](Self::snapshot) makes no request if this store saw the head less
    /// than `age` ago. It may then lack other processes' writes of that time, but never this store's.
    pub fn max_staleness(&self, age: Duration) -> Self {
        let max_staleness = age;
        Self {
            max_staleness,
            ..self.clone()
        }
    }

    /// The branch's name.
    pub fn name(&self) -> &str {
        &self.client().name
    }

    /// Commits a write, together with whatever other writes are waiting.
    ///
    /// A receipt means that it is durable. After any error but `in_doubt`, none of it was
    /// committed. If this future is dropped before the write is admitted or forwarded, the write is
    /// dropped too; after that, it commits all the same.
    #[doc = example!()]
    /// let write = || Write::new().insert("Person", json!({"id": "cy"})).idempotency_key("order-17");
    /// let first = main.write(write()).await?;
    /// let again = main.write(write()).await?;
    /// assert_eq!((again.commit, again.replayed), (first.commit, true));
    #[doc = example!(end)]
    pub fn write(&self, write: Write) -> impl Future<Output = Result<Receipt>> + Send {
        // As an `async fn`, it would keep room for the write beside its plan.
        let mut plan = WritePlan::new(write);
        async move {
            let writing = async {
                let plan = plan.as_mut().map_err(|error| error.clone())?;
                Ok(submit(self.client(), plan).await?.0)
            };
            // Passed by value, or under the attribute, the future would take its size twice over.
            let span = tracing::debug_span!("write", branch = ?self.name());
            self.counted(pin!(writing.instrument(span)), |_| "ok").await
        }
    }

    /// Commits the rows of a file, all or none, as [`write`](Self::write) does.
    #[doc = example!()]
    /// let csv = "id,age\ncy,52\ndi,old\n".as_bytes();
    /// let load = Load::reader("Person", csv).format(Format::Csv).rejects(true);
    /// let loaded = main.load(load.fill_missing(true)).await?;
    /// assert_eq!((loaded.receipt.inserted, loaded.rejects[0].line), (1, 3));
    #[doc = example!(end)]
    #[tracing::instrument(level = "debug", skip_all, fields(branch = ?self.name()))]
    pub async fn load(&self, load: Load) -> Result<Loaded> {
        let loading = async {
            let mut plan = LoadPlan::new(load)?;
            // The file is read once, so read it with the current schema.
            self.read().await?;
            let (receipt, ()) = submit(self.client(), &mut plan).await?;
            Ok(plan.finish(receipt))
        };
        self.counted(loading.boxed(), |_| "ok").await
    }

    /// Runs `body`, and commits its writes as if nothing else had happened since its first read.
    ///
    /// Whenever what it read has changed, a fresh clone of `body` runs again, so it should have no
    /// effect but through the [`Transaction`]. Its value, or its error, is returned only once the
    /// reads that led to it are known to be current.
    #[doc = example!()]
    /// let done = main.transact(async |tx| {
    ///     let ada: Option<Value> = tx.get("Person", "ada").await?;
    ///     let age = ada.and_then(|ada| ada["age"].as_i64()).unwrap_or(0) + 1;
    ///     tx.update("Person", ["ada"], Set::new().value("age", age))?;
    ///     Ok::<_, Error>(age)
    /// });
    /// assert_eq!(done.await?.value, 37);
    #[doc = example!(end)]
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

    /// Changes the schema to this one, in a commit of its own. To widen a column, or to add one with a
    /// default, it first writes that table's files anew, beside the writers.
    #[doc = example!()]
    /// let narrower = Schema::from_toml("node.Person.columns = { id = 'string', age = 'int64?' }")?;
    /// let plan = main.apply_schema(narrower.clone()).dry_run(true).await?;
    /// assert!(plan.changes[0].drops_data());
    /// main.apply_schema(narrower).allow_drop(true).await?;
    #[doc = example!(end)]
    pub fn apply_schema(&self, schema: Schema) -> ApplySchema {
        self.alter_schema(move |_| Ok(schema.clone()))
    }

    /// The same for the schema that `edit` makes of the branch's own. If another change comes first, it
    /// is called again, so neither undoes the other.
    #[doc = example!()]
    /// # use ferryline_protocol::{Column, ColumnType};
    /// let adult = || Column::new("adult", ColumnType::Bool, true);
    /// let fill = Write::new().update("Person", Sql::new("true"), Set::new().expr("adult", "age >= 18"));
    /// main.alter_schema(move |schema| schema.add_column("Person", adult())).write(fill).await?;
    #[doc = example!(end)]
    pub fn alter_schema(
        &self,
        edit: impl Fn(Schema) -> Result<Schema> + Send + Sync + 'static,
    ) -> ApplySchema {
        ApplySchema::new(self.clone(), Box::new(edit))
    }

    /// Deletes the branch. Its commits stay readable until a cleanup removes them.
    pub fn delete(&self) -> DeleteBranch {
        DeleteBranch::new(self.clone())
    }

    /// The current state: it holds every write that was acknowledged before this call, by any
    /// process. That costs one small request, which concurrent callers share, unless
    /// [`max_staleness`](Self::max_staleness) is set.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        let _call = self.store().begin_call()?;
        let state = self.client().read(self.max_staleness).await;
        let state = state.map_err(engine::Error::into_public)?;
        Ok(Snapshot::new(self.store().clone(), state))
    }

    /// Whether a commit is the branch's head, or led to it.
    pub async fn contains(&self, commit: CommitId) -> Result<bool> {
        let head = self.store().call(self.read()).await?;
        Ok(head.projection().descends_from(commit))
    }

    /// The current state.
    pub(super) async fn read(&self) -> engine::Result<engine::Snapshot> {
        self.client().read(Duration::ZERO).await
    }

    /// Runs a write, with its metrics. `label` names an outcome that is not an [`Error`].
    pub(super) async fn counted<T>(
        &self,
        write: impl Future<Output = engine::Result<T>>,
        label: fn(&T) -> &'static str,
    ) -> Result<T> {
        let started = Instant::now();
        let result = match self.store().begin_call() {
            Ok(_call) => write.await.map_err(engine::Error::into_public),
            Err(closed) => Err(closed),
        };
        self.client()
            .activity()
            .note_outcome(result.as_ref().map(drop));
        let outcome = result.as_ref().map_or_else(|e| e.code().as_str(), label);
        metrics::counter!(WRITES, "outcome" => outcome).increment(1);
        metrics::histogram!(WRITE_DURATION).record(started.elapsed());
        result
    }

    pub(super) fn store(&self) -> &Store {
        &self.shared.store
    }

    pub(super) fn client(&self) -> &BranchClient {
        &self.shared.client
    }
}

impl fmt::Debug for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Branch").field(&self.name()).finish()
    }
}
