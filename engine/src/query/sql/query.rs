//! Read-only queries over one snapshot, through Lance's own scanner.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{MemTable, SchemaProvider, TableProvider};
use datafusion::common::{DFSchema, DataFusionError};
use datafusion::execution::context::SQLOptions;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::physical_plan::execute_stream;
use datafusion::sql::parser::Statement;
use ferryline_formats::ExportOptions;
use ferryline_protocol::{ErrorCode, Sql, TableId};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::provider::{Source, admit_scan};
use super::running::{Running, Watch};
use super::{
    BATCH_BYTES, cancellation, cause_of, exhausted, hint_for_value, relabelled, relational,
    session, syntax, unsupported,
};
use crate::error::{Error, Result};
use crate::query::read::{Answer, Export, export_batches};
use crate::resources::result_size::ResultSize;
use crate::state::snapshot::Snapshot;
use crate::store::storage::{Object, Reader};
use crate::tables::table::Table;

/// After a type's name, this names its table with the hidden key, if it has one.
const WITH_KEYS: &str = "$keys";

/// A caller's own rows, by the names that a query knows them by.
pub type GivenTables = HashMap<String, RecordBatch>;

/// Runs one query. Types and columns are spelled as in the schema.
pub async fn run_sql(snapshot: &Snapshot, given: &GivenTables, sql: &Sql) -> Result<Answer> {
    let answer = Query::begin(snapshot, Vec::new(), given.clone())
        .await?
        .run(sql)
        .await;
    snapshot.engine().tables.caches.report_lance().await;
    answer
}

/// Runs one query, and streams its result as a file.
pub async fn export_sql(
    snapshot: &Snapshot,
    given: &GivenTables,
    sql: &Sql,
    options: ExportOptions,
) -> Result<Export> {
    let query = Query::begin(snapshot, Vec::new(), given.clone()).await?;
    let running = query.watch.running.clone();
    let (schema, batches) = query.stream(sql).await?;
    running
        .memory
        .fall_back_on(&snapshot.engine().memory.reserve);
    export_batches(
        snapshot,
        &options,
        &schema,
        batches,
        snapshot.engine().memory.reads.hold(),
    )
}

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// One query, from before it is parsed.
pub struct Query {
    tables: Arc<Tables>,
    watch: Watch,
}

/// A snapshot's types as SQL tables, each opened only if the query names it.
struct Tables {
    snapshot: Snapshot,
    running: Arc<Running>,
    drafted: HashMap<TableId, Arc<Table>>,
    given: GivenTables,
    reader: Arc<Reader>,
    read: Mutex<BTreeSet<String>>,
    /// Of the opened table with the widest rows.
    row_bytes: AtomicUsize,
    unknown: Mutex<Option<Error>>,
}

impl Query {
    /// `drafts` are table versions that exist only in memory, with their objects. The query sees
    /// them in place of the snapshot's.
    pub async fn begin(
        snapshot: &Snapshot,
        drafts: Vec<(Table, Vec<Object>)>,
        given: GivenTables,
    ) -> Result<Self> {
        let watch = Watch::begin(snapshot.engine()).await?;
        let (tables, objects): (Vec<_>, Vec<_>) = drafts.into_iter().unzip();
        let tables = Arc::new(Tables {
            snapshot: snapshot.clone(),
            running: watch.running.clone(),
            drafted: (tables
                .into_iter()
                .map(|table| (table.pin.table, Arc::new(table))))
            .collect(),
            reader: snapshot.files().reader().with(&objects.concat()),
            given,
            read: Mutex::default(),
            row_bytes: AtomicUsize::new(1),
            unknown: Mutex::default(),
        });
        Ok(Self { tables, watch })
    }

    /// Tells the types that the query has named so far, whether or not it succeeds.
    pub fn types_read(&self) -> impl Fn() -> Vec<String> + use<> {
        let tables = self.tables.clone();
        move || tables.read.lock().iter().cloned().collect()
    }

    /// The whole result, within `max_result_bytes`.
    #[tracing::instrument(name = "sql", level = "debug", skip_all)]
    pub async fn run(self, sql: &Sql) -> Result<Answer> {
        let (tables, types_read) = (self.tables.clone(), self.types_read());
        let mut size = ResultSize::new(&tables.snapshot.engine().settings);
        let ((schema, mut stream), mut batches) = (self.stream(sql).await?, Vec::new());
        while let Some(batch) = stream.try_next().await? {
            tables.running.memory.grow(size.add(&batch)?).await?;
            batches.push(batch);
        }
        Ok(Answer {
            commit: tables.snapshot.projection().head(),
            schema,
            batches,
            types_read: types_read(),
        })
    }

    /// It runs up to the first batch, whose types are those of all the others.
    async fn stream(mut self, sql: &Sql) -> Result<(SchemaRef, Batches)> {
        let starting = self.tables.clone().start(sql.clone());
        let (planned, rest) = self.watch.step(starting).await?;
        let rest = stream::try_unfold((self, rest), |(mut query, rest)| async move {
            let next = query.watch.step(query.tables.clone().advance(rest)).await?;
            Ok(next.map(|(batch, rest)| (batch, (query, rest))))
        });
        let mut rest: Batches = rest.fuse().boxed();
        let first = rest.try_next().await?;
        let schema =
            (first.as_ref()).map_or(planned.clone(), |batch| with_types_of(batch, &planned));
        let labels = schema.clone();
        let batches = stream::iter(first.map(Ok)).chain(rest);
        let batches =
            batches.map(move |batch| relabelled(&batch?, &labels).map_err(Error::internal));
        Ok((schema, batches.boxed()))
    }
}

impl Tables {
    async fn start(self: Arc<Self>, sql: Sql) -> Result<(SchemaRef, SendableRecordBatchStream)> {
        self.running
            .memory
            .admit(syntax::planning_bytes(&sql)?)
            .await?;
        let parsed = syntax::statement(&session::FUNCTIONS, &sql, |fault| self.explain(&fault));
        let (statement, using) = parsed?;
        let state = session::for_query(self.clone(), using, self.running.clone());
        let state = state.map_err(Error::internal)?;
        self.guarded(Box::pin(self.execute(state, statement))).await
    }

    async fn execute(
        &self,
        mut state: SessionState,
        statement: Statement,
    ) -> Result<(SchemaRef, SendableRecordBatchStream), DataFusionError> {
        let read_only = SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false);
        let plan = state.statement_to_plan(statement).await?;
        read_only.verify_plan(&plan)?;
        let plan = relational::plan(plan, &state, self.snapshot.engine().clock.now())?;
        let planned = renamed(plan.schema().as_arrow(), &distinct_names(plan.schema()));
        // Operators gather this many rows into each batch, whatever their size.
        let rows = &mut state.config_mut().options_mut().execution.batch_size;
        *rows = (BATCH_BYTES / self.row_bytes.load(Relaxed)).clamp(1, *rows);
        let plan = cancellation::insert(state.create_physical_plan(&plan).await?, &self.running)?;
        Ok((planned, execute_stream(plan, state.task_ctx())?))
    }

    async fn advance(
        self: Arc<Self>,
        mut batches: SendableRecordBatchStream,
    ) -> Result<Option<(RecordBatch, SendableRecordBatchStream)>> {
        let next = self.guarded(batches.try_next()).await?;
        Ok(next.map(|batch| (batch, batches)))
    }

    async fn guarded<T>(
        &self,
        step: impl Future<Output = Result<T, DataFusionError>>,
    ) -> Result<T> {
        match AssertUnwindSafe(step).catch_unwind().await {
            Ok(result) => result.map_err(|fault| self.explain(&fault)),
            Err(_) => Err(self.reader.failure().unwrap_or_else(panicked)),
        }
    }

    async fn open(&self, id: TableId, with_keys: bool) -> Result<Arc<dyn TableProvider>> {
        let table = match self.drafted.get(&id) {
            Some(drafted) => drafted,
            None => self.snapshot.table(id).await?,
        };
        let read_ahead = admit_scan(table, &self.running.memory).await?;
        self.row_bytes.fetch_max(stored_row_bytes(table), Relaxed);
        let dataset = table.dataset(self.snapshot.files(), &self.reader);
        let schema = match with_keys {
            true => table.layout.shape.arrow.clone(),
            false => table.layout.declared_schema(),
        };
        Ok(Arc::new(Source::new(dataset.await?, schema, read_ahead)))
    }

    /// Sorts a failure into the store's fault, the data's and the query's.
    fn explain(&self, fault: &DataFusionError) -> Error {
        if let Some(failure) = self
            .reader
            .failure_behind(fault)
            .or_else(|| exhausted(fault).map(|error| self.running.refusal().unwrap_or(error)))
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
        let hint = hint_for_value(&message)
            .unwrap_or("send one SELECT, with types and columns spelled as in the schema");
        match self.unknown.lock().take() {
            Some(unknown) if message.contains("not found") => unknown,
            _ => Error::new(ErrorCode::Invalid, format!("the query failed: {message}"))
                .with_hint(hint),
        }
    }
}

impl fmt::Debug for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "types at {}", self.snapshot.projection().head())
    }
}

#[async_trait]
impl SchemaProvider for Tables {
    fn table_names(&self) -> Vec<String> {
        let tables = self.snapshot.projection().tables().iter();
        tables.map(|table| table.name().to_owned()).collect()
    }

    fn table_exist(&self, name: &str) -> bool {
        self.snapshot.projection().tables().named(name).is_ok()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>, DataFusionError> {
        if let Some(rows) = self.given.get(name) {
            return Ok(Some(Arc::new(MemTable::try_new(
                rows.schema(),
                vec![vec![rows.clone()]],
            )?)));
        }
        let (name, with_keys) = name
            .strip_suffix(WITH_KEYS)
            .map_or((name, false), |name| (name, true));
        let def = match self.snapshot.projection().tables().named(name) {
            Ok(def) => def,
            // Not yet an error: the name may be a table function's.
            Err(unknown) => {
                *self.unknown.lock() = Some(unknown.into());
                return Ok(None);
            }
        };
        self.read.lock().insert(name.to_owned());
        let external = |error: Error| DataFusionError::External(error.into());
        self.open(def.id, with_keys)
            .await
            .map(Some)
            .map_err(external)
    }
}

fn stored_row_bytes(table: &Table) -> usize {
    let files = table.fragments.iter().map(|part| &part.file);
    let rows: u64 = files.map(|file| u64::from(file.rows)).sum();
    (table.file_bytes() / rows.max(1)) as usize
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

/// Only the plan knows which columns are JSON.
fn with_types_of(batch: &RecordBatch, planned: &Schema) -> SchemaRef {
    let fields = planned.fields().iter().zip(batch.columns());
    let fields =
        fields.map(|(field, values)| (**field).clone().with_data_type(values.data_type().clone()));
    Arc::new(Schema::new(Vec::from_iter(fields)))
}

fn panicked() -> Error {
    Error::internal("the query made DataFusion or Lance panic")
}
