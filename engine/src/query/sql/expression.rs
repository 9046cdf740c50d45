//! An expression over one row: the condition of an update or a delete, or a column's new value.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use chrono::{DateTime, Utc};
use datafusion::common::{DFSchema, DataFusionError, TableReference};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::prelude::Expr;
use datafusion::sql::sqlparser::ast::ExprWithAlias;
use ferryline_protocol::text::quoted;
use ferryline_protocol::{GroupId, Sql};
use parking_lot::Mutex;

use super::running::{Operator, Running};
use super::session::FUNCTIONS;
use super::{cause_of, exhausted, pushdown, scalar, syntax, timed_out, untyped, with_deep_stack};
use crate::error::{Error, Result};
use crate::state::engine::Engine;
use crate::tables::layout::Layout;

/// What a condition may call the rows of a file.
const FILE: &str = "file";

/// The type of a syntax tree is so deep that a caller who spawned a write would overflow the
/// compiler's recursion limit. A trait object hides it.
type Opaque = Box<dyn Borrow<Expr> + Send + Sync>;

pub struct Expression {
    text: String,
    /// The columns that it needs, by position. Never none, so that there are rows to count.
    pub columns: Vec<usize>,
    parsed: Opaque,
    logical: Opaque,
    physical: Physical,
    /// The time that it has spent computing, and may spend.
    spent: Mutex<Duration>,
    limit: Duration,
    running: Arc<Running>,
}

impl Expression {
    /// `now` is what `now()` stands for.
    pub fn new(engine: &Engine, layout: &Layout, sql: &Sql, now: DateTime<Utc>) -> Result<Self> {
        Self::over(
            engine,
            layout.def.name(),
            &layout.shape.arrow,
            layout.def.group(GroupId::KEY).columns[0],
            sql,
            now,
        )
    }

    /// A condition on rows that are not a table's.
    pub fn condition_over(engine: &Engine, schema: &SchemaRef, sql: &Sql) -> Result<Self> {
        Self::over(engine, FILE, schema, 0, sql, engine.clock.now())?.checked_as_condition(schema)
    }

    /// `counted` is the column to read if it names none.
    fn over(
        engine: &Engine,
        name: &str,
        schema: &Schema,
        counted: usize,
        sql: &Sql,
        now: DateTime<Utc>,
    ) -> Result<Self> {
        let (text, running) = (sql.parts()?.0, Running::new(engine, &engine.memory.work));
        running.memory.try_grow(syntax::planning_bytes(sql)?)?;
        let (columns, [parsed, logical], physical) = with_deep_stack(|| {
            let parsed = syntax::expression(&FUNCTIONS, sql, |fault| failed(text, &fault))?;
            guarded(text, || {
                plan(TableReference::bare(name), schema, counted, parsed, now)
            })
        })?;
        Ok(Self {
            text: text.to_owned(),
            columns,
            parsed: Box::new(parsed),
            logical: Box::new(logical),
            physical,
            spent: Mutex::default(),
            limit: engine.settings.sql_timeout,
            running: Arc::new(running),
        })
    }

    /// An expression that is true or false.
    pub fn condition(
        engine: &Engine,
        layout: &Layout,
        sql: &Sql,
        now: DateTime<Utc>,
    ) -> Result<Self> {
        Self::new(engine, layout, sql, now)?.checked_as_condition(&layout.shape.arrow)
    }

    fn checked_as_condition(self, schema: &SchemaRef) -> Result<Self> {
        self.holds(&self.project(&RecordBatch::new_empty(schema.clone()))?)?;
        Ok(self)
    }

    /// A condition on rows of `schema`, as the filter of a search.
    pub fn into_filter(self, schema: &Schema) -> Result<Expr> {
        let filter = || {
            pushdown::lance_filter(
                Expr::clone((*self.logical).borrow()),
                schema.project(&self.columns)?,
                true,
            )
        };
        with_deep_stack(|| guarded(&self.text, filter))
    }

    /// One of the `untyped` columns of `schema` whose text it compares where a number may be meant.
    pub fn compared_as_text(&self, untyped: &[&str], schema: &Schema) -> Option<String> {
        let schema = DFSchema::try_from_qualified_schema(FILE, schema).ok()?;
        with_deep_stack(|| untyped::compared_as_text((*self.parsed).borrow(), untyped, &schema))
    }

    /// Forgets the time that it has spent.
    pub fn renew_time(&self) {
        *self.spent.lock() = Duration::ZERO;
    }

    /// Its columns of whole rows.
    pub fn project(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        rows.project(&self.columns).map_err(Error::internal)
    }

    /// Its value in each row of a batch of its [`columns`](Self::columns).
    pub fn evaluate(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        let values = || self.physical.evaluate(rows)?.into_array(rows.num_rows());
        let started = Instant::now();
        let values = Operator::of(&self.running).enter(|| guarded(&self.text, values));
        let values = values.map_err(|error| self.running.blame(error))?;
        let mut spent = self.spent.lock();
        *spent += started.elapsed();
        match *spent <= self.limit {
            true => Ok(values),
            false => Err(timed_out(self.limit)),
        }
    }

    /// Like [`evaluate`](Self::evaluate), for a condition.
    pub fn holds(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        let values = self.evaluate(rows)?;
        match values.data_type() {
            DataType::Boolean => Ok(values.as_boolean().clone()),
            DataType::Null => Ok(BooleanArray::new_null(rows.num_rows())),
            other => {
                let message = format!("the condition {} is {other}", quoted(&self.text));
                Err(Error::invalid(message).with_hint("give one that is true or false"))
            }
        }
    }
}

type Physical = Arc<dyn PhysicalExpr>;
type Planned<T> = Result<T, DataFusionError>;

fn plan(
    name: TableReference,
    arrow: &Schema,
    counted: usize,
    parsed: ExprWithAlias,
    now: DateTime<Utc>,
) -> Planned<(Vec<usize>, [Expr; 2], Physical)> {
    let whole = DFSchema::try_from_qualified_schema(name.clone(), arrow)?;
    let logical = FUNCTIONS.create_logical_expr_from_sql_expr(parsed, &whole)?;
    let named = logical.column_refs().into_iter();
    let named: Planned<BTreeSet<usize>> = named.map(|c| whole.index_of_column(c)).collect();
    let mut columns = Vec::from_iter(named?);
    if columns.is_empty() {
        columns.push(counted);
    }
    let schema = DFSchema::try_from_qualified_schema(name, &arrow.project(&columns)?)?;
    let planner = scalar::Planner::new(Arc::new(schema), now);
    let planned = planner.plan(logical.clone())?;
    let physical = scalar::physical(&planned, planner.schema())?;
    Ok((columns, [logical, planned], physical))
}

fn guarded<T>(text: &str, step: impl FnOnce() -> Planned<T>) -> Result<T> {
    let panicked = |_| Err(DataFusionError::Execution("a function panicked".into()));
    let result = catch_unwind(AssertUnwindSafe(step)).unwrap_or_else(panicked);
    result.map_err(|fault| exhausted(&fault).unwrap_or_else(|| failed(text, &fault)))
}

fn failed(text: &str, fault: &DataFusionError) -> Error {
    let fault = cause_of(fault);
    Error::invalid(format!("the expression {} failed: {fault}", quoted(text))).with_hint(
        "give one SQL expression over the type's own columns; for a subquery, use a transaction",
    )
}
