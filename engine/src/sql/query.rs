//! Read-only queries over one snapshot, through Lance's own scanner.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::common::{DFSchema, DataFusionError};
use datafusion::execution::SessionState;
use datafusion::execution::context::SQLOptions;
use datafusion::physical_plan::execute_stream;
use datafusion::sql::parser::Statement;
use ferryline_protocol::{Error, ErrorCode, Result, Sql, TableId};
use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;

use super::pushdown::Source;
use super::{
    cause_of, exhausted, relabelled, relational, session, syntax, timed_out, unsupported,
    with_deep_stack,
};
use crate::read::ResultSize;
use crate::storage::{Object, Reader};
use crate::table::Table;
use crate::{Answer, Snapshot};

impl Snapshot {
    /// Runs one query. Types and columns are spelled as in the schema.
    pub async fn sql(&self, sql: &Sql) -> Result<Answer> {
        let answer = Query::new(self, Vec::new()).run(sql).await;
        self.engine().caches.report_lance().await;
        answer
    }
}

/// A snapshot's types as SQL tables, each opened only if the query names it.
pub struct Query {
    snapshot: Snapshot,
    drafted: HashMap<TableId, Table>,
    reader: Arc<Reader>,
    read: Mutex<BTreeSet<String>>,
    unknown: Mutex<Option<Error>>,
}

impl Query {
    /// `drafts` are table versions that exist only in memory, with their objects. The query sees
    /// them in place of the snapshot's.
    pub fn new(snapshot: &Snapshot, drafts: Vec<(Table, Vec<Object>)>) -> Arc<Self> {
        let (tables, objects): (Vec<_>, Vec<_>) = drafts.into_iter().unzip();
        let carried = snapshot.files().carried().iter().cloned();
        let indexed = snapshot
            .projection()
            .indexes()
            .iter()
            .filter_map(|index| snapshot.opened(index.table)?.in_hand());
        let in_hand = carried
            .chain(indexed)
            .chain(objects.into_iter().flatten())
            .collect();
        Arc::new(Self {
            snapshot: snapshot.clone(),
            drafted: (tables.into_iter().map(|table| (table.pin.table, table))).collect(),
            reader: Reader::new(&snapshot.engine().storage, in_hand),
            read: Mutex::default(),
            unknown: Mutex::default(),
        })
    }

    #[tracing::instrument(name = "sql", level = "debug", skip_all)]
    pub async fn run(self: &Arc<Self>, sql: &Sql) -> Result<Answer> {
        let mut answering = Box::pin(self.answer(sql));
        let answering = poll_fn(|context| with_deep_stack(|| answering.as_mut().poll(context)));
        let limit = self.snapshot.engine().settings.sql_timeout;
        let answer = tokio::time::timeout(limit, answering).await;
        answer.map_err(|_| timed_out(limit))?
    }

    async fn answer(self: &Arc<Self>, sql: &Sql) -> Result<Answer> {
        let parsed = syntax::statement(&session::FUNCTIONS, sql, |fault| self.explain(&fault));
        let (statement, using) = parsed?;
        let runtime = self.snapshot.engine().sql_runtime.clone();
        let state = session::for_query(self.clone(), using, runtime).map_err(Error::internal)?;
        let running = Box::pin(execute(state, &self.snapshot, statement));
        let (schema, batches) = match AssertUnwindSafe(running).catch_unwind().await {
            Ok(result) => result.map_err(|fault| self.explain(&fault))?,
            Err(_) => return Err(self.reader.failure().unwrap_or_else(panicked)),
        };
        Ok(Answer {
            commit: self.snapshot.projection().head(),
            schema,
            batches,
            types_read: self.types_read(),
        })
    }

    /// The types that the query has named, whether or not it succeeded.
    pub fn types_read(&self) -> Vec<String> {
        self.read.lock().iter().cloned().collect()
    }

    async fn open(&self, id: TableId) -> Result<Arc<dyn TableProvider>> {
        match self.drafted.get(&id) {
            Some(drafted) => self.provider(drafted).await,
            None => self.provider(self.snapshot.table(id).await?).await,
        }
    }

    async fn provider(&self, table: &Table) -> Result<Arc<dyn TableProvider>> {
        let dataset = table.dataset(
            self.snapshot.engine(),
            table.manifest.clone(),
            self.reader.clone(),
        );
        Ok(Arc::new(Source::new(dataset.await?)))
    }

    /// Sorts a failure into the store's fault, the data's and the query's.
    fn explain(&self, fault: &DataFusionError) -> Error {
        if let Some(failure) = self
            .reader
            .failure_behind(fault)
            .or_else(|| exhausted(fault))
        {
            return failure;
        }
        let root = fault.find_root();
        if let DataFusionError::External(cause) = root {
            if let Some(error) = cause.downcast_ref::<Error>() {
                return error.clone();
            }
            if let Some(lance_core::Error::CorruptFile { .. }) = cause.downcast_ref() {
                return Error::corrupt("a file of the queried tables", cause);
            }
        }
        if let DataFusionError::NotImplemented(construct) = root {
            return unsupported(construct);
        }
        let message = cause_of(fault);
        match self.unknown.lock().take() {
            Some(unknown) if message.contains("not found") => unknown,
            _ => Error::new(ErrorCode::Invalid, format!("the query failed: {message}"))
                .with_hint("send one SELECT, with types and columns spelled as in the schema"),
        }
    }
}

impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "types at {}", self.snapshot.projection().head())
    }
}

#[async_trait]
impl SchemaProvider for Query {
    fn table_names(&self) -> Vec<String> {
        let tables = self.snapshot.projection().tables().iter();
        tables.map(|table| table.name().to_owned()).collect()
    }

    fn table_exist(&self, name: &str) -> bool {
        self.snapshot.projection().tables().named(name).is_ok()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>, DataFusionError> {
        let def = match self.snapshot.projection().tables().named(name) {
            Ok(def) => def,
            // Not yet an error: the name may be a table function's.
            Err(unknown) => {
                *self.unknown.lock() = Some(unknown);
                return Ok(None);
            }
        };
        self.read.lock().insert(name.to_owned());
        let external = |error: Error| DataFusionError::External(error.into());
        self.open(def.id).await.map(Some).map_err(external)
    }
}

async fn execute(
    state: SessionState,
    snapshot: &Snapshot,
    statement: Statement,
) -> Result<(SchemaRef, Vec<RecordBatch>), DataFusionError> {
    let mut size = ResultSize::new(&snapshot.engine().settings);
    let read_only = SQLOptions::new()
        .with_allow_ddl(false)
        .with_allow_dml(false)
        .with_allow_statements(false);
    let plan = state.statement_to_plan(statement).await?;
    read_only.verify_plan(&plan)?;
    let plan = relational::plan(plan, &state, snapshot.engine().ambient.now())?;
    let names = distinct_names(plan.schema());
    let planned = renamed(plan.schema().as_arrow(), &names);
    let plan = state.create_physical_plan(&plan).await?;
    let (mut stream, mut batches) = (execute_stream(plan, state.task_ctx())?, Vec::new());
    while let Some(batch) = stream.try_next().await? {
        (size.add(&batch)).map_err(|error| DataFusionError::External(error.into()))?;
        batches.push(batch);
    }
    let schema = (batches.first()).map_or(planned, |batch| renamed(batch.schema_ref(), &names));
    for batch in &mut batches {
        *batch = relabelled(batch, &schema)?;
    }
    Ok((schema, batches))
}

/// In a JSON object, the second of two columns named `id` would replace the first.
fn distinct_names(schema: &DFSchema) -> Vec<String> {
    let uses = |name: &String| schema.fields().iter().filter(|f| f.name() == name).count();
    let names = schema.iter().map(|(table, field)| match table {
        Some(table) if uses(field.name()) > 1 => format!("{table}.{}", field.name()),
        _ => field.name().clone(),
    });
    names.collect()
}

fn renamed(schema: &Schema, names: &[String]) -> SchemaRef {
    let fields = schema.fields().iter().zip(names);
    let fields = fields.map(|(field, name)| (**field).clone().with_name(name).with_nullable(true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn panicked() -> Error {
    Error::internal("the query made DataFusion or Lance panic")
}
