//! An expression over one row: the condition of an update or a delete, or a column's new value.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use chrono::{DateTime, Utc};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DataFusionError, TableReference};
use datafusion::logical_expr::Volatility;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::prelude::Expr;
use datafusion::sql::sqlparser::ast::ExprWithAlias;
use ferryline_protocol::text::quoted;
use ferryline_protocol::{GroupId, Sql};
use parking_lot::Mutex;
use quick_cache::sync::Cache;

use super::running::{Operator, Running};
use super::session::FUNCTIONS;
use super::{
    Equalities, cause_of, exhausted, hint_for_value, pushdown, scalar, syntax, timed_out, untyped,
    with_deep_stack,
};
use crate::error::{Error, Result};
use crate::state::engine::Engine;
use crate::tables::layout::Layout;

/// What a condition may call the rows of a file.
const FILE: &str = "file";

/// The type of a syntax tree is so deep that a caller who spawned a write would overflow the
/// compiler's recursion limit. A trait object hides it.
type Opaque = Box<dyn Borrow<Expr> + Send + Sync>;

/// How many plans are kept, and the longest text, with its parameters, that has one kept.
const KEPT_PLANS: usize = 256;
const KEPT_TEXT_BYTES: usize = 1024;

/// Planning takes far longer than running on one row, and services send the same few expressions.
static PLANS: LazyLock<Cache<(Scope, String, String), Arc<Plan>>> =
    LazyLock::new(|| Cache::new(KEPT_PLANS));

/// The rows that an expression is about: their columns, once under each of some names.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Scope {
    names: Vec<String>,
    schema: SchemaRef,
    /// The column to read if it names none.
    counted: usize,
}

struct Plan {
    text: String,
    columns: Vec<usize>,
    parsed: Opaque,
    logical: Opaque,
    physical: Physical,
    /// The least stable of the functions that it calls.
    volatility: Volatility,
    equalities: Equalities,
}

pub struct Expression {
    plan: Arc<Plan>,
    /// The time that it has spent computing, and may spend.
    spent: Mutex<Duration>,
    limit: Duration,
    running: Arc<Running>,
}

impl Expression {
    /// `now` is what `now()` stands for.
    pub fn new(engine: &Engine, layout: &Layout, sql: &Sql, now: DateTime<Utc>) -> Result<Self> {
        Self::over(engine, Scope::of(layout, &[layout.def.name()]), sql, now)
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

    /// A condition on two rows. The columns of `old` come first, and then those of `new`.
    pub fn comparison(
        engine: &Engine,
        layout: &Layout,
        sql: &Sql,
        now: DateTime<Utc>,
    ) -> Result<Self> {
        let comparison = Self::over(engine, Scope::of(layout, &["old", "new"]), sql, now);
        let comparison = comparison.map_err(|error| {
            error.with_hint("name each column as old.x or new.x, as in new.version > old.version")
        })?;
        comparison.checked_as_condition(&layout.declared_schema())
    }

    /// A condition on rows that are not a table's.
    pub fn condition_over(engine: &Engine, schema: &SchemaRef, sql: &Sql) -> Result<Self> {
        let scope = Scope {
            names: vec![FILE.to_owned()],
            schema: schema.clone(),
            counted: 0,
        };
        Self::over(engine, scope, sql, engine.clock.now())?.checked_as_condition(schema)
    }

    fn over(engine: &Engine, scope: Scope, sql: &Sql, now: DateTime<Utc>) -> Result<Self> {
        let ((text, params), running) = (sql.parts()?, Running::new(engine, &engine.memory.work));
        let mut listed = [0; KEPT_TEXT_BYTES];
        let is_short =
            text.len() <= KEPT_TEXT_BYTES && serde_json::to_writer(&mut listed[..], params).is_ok();
        let key = is_short.then(|| {
            (
                scope.clone(),
                text.to_owned(),
                serde_json::json!(params).to_string(),
            )
        });
        let plan = match key.as_ref().and_then(|key| PLANS.get(key)) {
            Some(plan) => plan,
            None => {
                running.memory.try_grow(syntax::planning_bytes(sql)?)?;
                let plan = Arc::new(with_deep_stack(|| {
                    let parsed = syntax::expression(&FUNCTIONS, sql, |fault| failed(text, &fault))?;
                    guarded(text, || plan(text, &scope, parsed, now))
                })?);
                key.filter(|_| plan.volatility == Volatility::Immutable && plan.is_small())
                    .into_iter()
                    .for_each(|key| PLANS.insert(key, plan.clone()));
                plan
            }
        };
        Ok(Self {
            plan,
            spent: Mutex::default(),
            limit: engine.settings.sql_timeout,
            running: Arc::new(running),
        })
    }

    /// The columns that it needs, by position. Never none, so that there are rows to count.
    pub fn columns(&self) -> &[usize] {
        &self.plan.columns
    }

    /// The values that it requires columns to have.
    pub fn equalities(&self) -> &Equalities {
        &self.plan.equalities
    }

    /// Whether it depends on nothing but its row: not on the time, and not on chance.
    pub fn is_immutable(&self) -> bool {
        self.plan.volatility == Volatility::Immutable
    }

    fn checked_as_condition(self, schema: &SchemaRef) -> Result<Self> {
        let fields = self
            .columns()
            .iter()
            .map(|at| schema.fields()[at % schema.fields().len()].clone());
        self.holds(&RecordBatch::new_empty(
            Schema::new(Vec::from_iter(fields)).into(),
        ))?;
        Ok(self)
    }

    /// A condition on rows of `schema`, as the filter of a search.
    pub fn into_filter(self, schema: &Schema) -> Result<Expr> {
        let filter = || {
            pushdown::lance_filter(
                Expr::clone((*self.plan.logical).borrow()),
                schema.project(self.columns())?,
                true,
            )
        };
        with_deep_stack(|| guarded(&self.plan.text, filter))
    }

    /// One of the `untyped` columns of `schema` whose text it compares where a number may be meant.
    pub fn compared_as_text(&self, untyped: &[&str], schema: &Schema) -> Option<String> {
        let schema = DFSchema::try_from_qualified_schema(FILE, schema).ok()?;
        with_deep_stack(|| {
            untyped::compared_as_text((*self.plan.parsed).borrow(), untyped, &schema)
        })
    }

    /// Forgets the time that it has spent.
    pub fn renew_time(&self) {
        *self.spent.lock() = Duration::ZERO;
    }

    /// Its columns of whole rows.
    pub fn project(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        rows.project(self.columns()).map_err(Error::internal)
    }

    /// Its value in each row of a batch of its [`columns`](Self::columns).
    pub fn evaluate(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        let values = || {
            self.plan
                .physical
                .evaluate(rows)?
                .into_array(rows.num_rows())
        };
        let started = Instant::now();
        let values = Operator::of(&self.running).enter(|| guarded(&self.plan.text, values));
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
                let message = format!("the condition {} is {other}", quoted(&self.plan.text));
                Err(Error::invalid(message).with_hint("give one that is true or false"))
            }
        }
    }
}

type Physical = Arc<dyn PhysicalExpr>;
type Planned<T> = Result<T, DataFusionError>;

impl Scope {
    fn of(layout: &Layout, names: &[&str]) -> Self {
        let key = layout.columns_of(GroupId::KEY)[0];
        Self {
            names: names.iter().map(|name| (*name).to_owned()).collect(),
            schema: layout.declared_schema(),
            counted: if layout.def.def.is_keyless() { 0 } else { key },
        }
    }
}

impl Plan {
    /// A short text can fold into a huge constant.
    fn is_small(&self) -> bool {
        let is_large = |node: &Expr| {
            Ok(node
                .as_literal()
                .is_some_and(|value| value.size() > KEPT_TEXT_BYTES))
        };
        matches!(Expr::exists((*self.logical).borrow(), is_large), Ok(false))
    }
}

fn plan(text: &str, scope: &Scope, parsed: ExprWithAlias, now: DateTime<Utc>) -> Planned<Plan> {
    let qualified = |name: &String| {
        let name = Some(TableReference::bare(&**name));
        scope
            .schema
            .fields()
            .iter()
            .map(move |field| (name.clone(), field.clone()))
    };
    let fields = Vec::from_iter(scope.names.iter().flat_map(qualified));
    let whole = DFSchema::new_with_metadata(fields.clone(), Default::default())?;
    let logical = FUNCTIONS.create_logical_expr_from_sql_expr(parsed, &whole)?;
    let named = logical.column_refs().into_iter();
    if let Some(bare) = logical
        .column_refs()
        .into_iter()
        .filter(|column| column.relation.is_none() && scope.names.len() > 1)
        .min()
    {
        return datafusion::common::plan_err!("{bare} could be of either row");
    }
    let named: Planned<BTreeSet<usize>> = named.map(|c| whole.index_of_column(c)).collect();
    let mut columns = Vec::from_iter(named?);
    if columns.is_empty() {
        columns.push(scope.counted);
    }
    let schema = DFSchema::new_with_metadata(
        columns.iter().map(|at| fields[*at].clone()).collect(),
        Default::default(),
    )?;
    let planner = scalar::Planner::new(Arc::new(schema), now);
    let planned = planner.plan(logical.clone())?;
    Ok(Plan {
        text: text.to_owned(),
        physical: scalar::physical(&planned, planner.schema())?,
        volatility: volatility(&logical),
        equalities: Equalities::of(&planned, &whole),
        parsed: Box::new(logical),
        logical: Box::new(planned),
        columns,
    })
}

fn volatility(expr: &Expr) -> Volatility {
    let mut least_stable = Volatility::Immutable;
    _ = expr.apply(|node| {
        if let Expr::ScalarFunction(call) = node {
            least_stable = least_stable.max(call.func.signature().volatility);
        }
        Ok(TreeNodeRecursion::Continue)
    });
    least_stable
}

fn guarded<T>(text: &str, step: impl FnOnce() -> Planned<T>) -> Result<T> {
    let panicked = |_| Err(DataFusionError::Execution("a function panicked".into()));
    let result = catch_unwind(AssertUnwindSafe(step)).unwrap_or_else(panicked);
    result.map_err(|fault| exhausted(&fault).unwrap_or_else(|| failed(text, &fault)))
}

fn failed(text: &str, fault: &DataFusionError) -> Error {
    let fault = cause_of(fault);
    let hint = hint_for_value(&fault).unwrap_or(
        "give one SQL expression over the type's own columns; for a subquery, use a transaction",
    );
    Error::invalid(format!("the expression {} failed: {fault}", quoted(text))).with_hint(hint)
}
