//! Read-only SQL over one snapshot, through DataFusion and Lance's own scanner.

use std::collections::BTreeSet;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::common::{DFSchema, DataFusionError};
use datafusion::execution::context::SQLOptions;
use datafusion::prelude::{SessionConfig, SessionContext};
use ferryline_protocol::{CommitId, Error, ErrorCode, Result};
use futures::FutureExt;
use lance::datafusion::LanceTableProvider;
use lance::dataset::builder::DatasetBuilder;
use lance_table::io::commit::ConditionalPutCommitHandler;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::ser::{Error as _, Serialize, SerializeStruct, Serializer};
use serde_json::Value;

use super::deserialize_row;
use crate::Snapshot;
use crate::storage::Reader;
use crate::table::Table;
use crate::values::rows_to_json;

const CATALOG: &str = "ferryline";
const SCHEMA: &str = "public";

/// The result of a query. It serializes as `{"commit", "rows", "types_read"}`.
#[derive(Debug, Clone)]
pub struct Answer {
    commit: CommitId,
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    types_read: Vec<String>,
}

impl Answer {
    /// The commit that was read.
    pub fn commit(&self) -> CommitId {
        self.commit
    }

    /// Each row as a `T`, such as a struct or a `serde_json::Value`.
    pub fn rows<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let rows = rows_to_json(&self.batches);
        rows.map(|row| deserialize_row(row?)).collect()
    }

    /// The columns. One whose name is used twice is qualified, as in `a.id`.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The rows as Arrow.
    pub fn batches(&self) -> &[RecordBatch] {
        &self.batches
    }

    /// The types that the query names. The answer holds until one of them changes.
    pub fn types_read(&self) -> &[String] {
        &self.types_read
    }
}

impl Serialize for Answer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut answer = serializer.serialize_struct("Answer", 3)?;
        answer.serialize_field("commit", &self.commit)?;
        answer.serialize_field("rows", &self.rows::<Value>().map_err(S::Error::custom)?)?;
        answer.serialize_field("types_read", &self.types_read)?;
        answer.end()
    }
}

impl Snapshot {
    /// Runs one query. Types and columns are spelled as in the schema.
    #[tracing::instrument(level = "debug", skip_all)]
    pub async fn sql(&self, query: &str) -> Result<Answer> {
        let types = Arc::new(Types {
            snapshot: self.clone(),
            reader: self.files().reader(),
            read: Mutex::default(),
            unknown: Mutex::default(),
        });
        let running = AssertUnwindSafe(Box::pin(run(types.clone(), query))).catch_unwind();
        let (schema, batches) = match running.await {
            Ok(result) => result.map_err(|fault| types.explain(&fault))?,
            Err(_) => return Err(types.reader.failure().unwrap_or_else(undecodable)),
        };
        let types_read = types.read.lock().iter().cloned().collect();
        Ok(Answer {
            commit: self.projection().head(),
            schema,
            batches,
            types_read,
        })
    }
}

async fn run(
    types: Arc<Types>,
    query: &str,
) -> Result<(SchemaRef, Vec<RecordBatch>), DataFusionError> {
    let mut config = SessionConfig::new().with_default_catalog_and_schema(CATALOG, SCHEMA);
    config.options_mut().sql_parser.enable_ident_normalization = false;
    let context = SessionContext::new_with_config(config);
    if let Some(catalog) = context.catalog(CATALOG) {
        catalog.register_schema(SCHEMA, types)?;
    }
    let read_only = SQLOptions::new()
        .with_allow_ddl(false)
        .with_allow_dml(false)
        .with_allow_statements(false);
    let frame = context.sql_with_options(query, read_only).await?;
    let names = distinct_names(frame.schema());
    let planned = renamed(frame.schema().as_arrow(), &names);
    let mut batches = frame.collect().await?;
    let schema = (batches.first()).map_or(planned, |batch| renamed(batch.schema_ref(), &names));
    for batch in &mut batches {
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let columns = batch.columns().to_vec();
        *batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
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

fn undecodable() -> Error {
    Error::corrupt("a file of the queried tables", "Lance cannot decode it")
}

/// The snapshot's types as SQL tables, each opened only if the query names it.
struct Types {
    snapshot: Snapshot,
    reader: Arc<Reader>,
    read: Mutex<BTreeSet<String>>,
    unknown: Mutex<Option<Error>>,
}

impl Types {
    async fn provider(&self, table: &Table) -> Result<Arc<dyn TableProvider>> {
        let (engine, folder) = (self.snapshot.engine(), &table.layout.shape.folder);
        let opening = DatasetBuilder::load_by_uri(
            engine.session.clone(),
            Some(table.manifest.clone()),
            None,
            format!("memory:///{folder}"),
            None,
            self.reader.for_lance()?,
            folder.clone(),
            Arc::new(ConditionalPutCommitHandler),
            None,
            None,
        );
        let dataset = Arc::new(self.reader.decode(folder, Box::pin(opening)).await?);
        Ok(Arc::new(LanceTableProvider::new(dataset, false, false)))
    }

    /// Sorts a failure into the store's fault, the data's and the query's.
    fn explain(&self, fault: &DataFusionError) -> Error {
        if let Some(failure) = self.reader.failure() {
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
        let message = root.strip_backtrace();
        match self.unknown.lock().take() {
            Some(unknown) if message.contains("not found") => unknown,
            _ => Error::new(ErrorCode::Invalid, format!("the query failed: {message}"))
                .with_hint("send one SELECT, with types and columns spelled as in the schema"),
        }
    }
}

impl fmt::Debug for Types {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "types at {}", self.snapshot.projection().head())
    }
}

#[async_trait]
impl SchemaProvider for Types {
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
        let provider = async { self.provider(self.snapshot.table(def.id).await?).await };
        let external = |error: Error| DataFusionError::External(error.into());
        provider.await.map(Some).map_err(external)
    }
}
