//! What an expression means. Queries, searches, writes and loads all plan theirs through
//! [`Planner`], so a condition selects the same rows wherever it is used.
//!
//! DataFusion's simplifier stays out: it wraps constants around, unwraps casts that lose
//! precision, and forgets nulls when it merges `IN` lists.

mod casts;
pub mod floats;
pub mod growth;
pub mod json;
mod kernel;
mod overflow;
mod text;
mod times;
pub mod typing;

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Schema};
use chrono::{DateTime, Utc};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, Result, ScalarValue, resources_err};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{BinaryExpr, Case, Operator};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::prelude::{Expr, lit};

use super::running::check_cancelled;
pub use casts::cast;
pub use kernel::{kernel, row_id};

/// Functions that DataFusion cannot run, only rewrite.
const REWRITTEN: [&str; 11] = [
    super::syntax::NAMED_CAST,
    "arrow_cast",
    "arrow_try_cast",
    "cast_to_type",
    "try_cast_to_type",
    "coalesce",
    "nvl",
    "nvl2",
    "now",
    "current_date",
    "current_time",
];

/// `coalesce` repeats its arguments, so nesting it doubles the tree at each level.
const MAX_REWRITTEN_NODES: usize = 100_000;

/// Plans expressions over one schema.
pub struct Planner {
    schema: DFSchemaRef,
    rewrites: SimplifyContext,
}

impl Planner {
    /// `now` is what `now()` stands for.
    pub fn new(schema: DFSchemaRef, now: DateTime<Utc>) -> Self {
        let rewrites = SimplifyContext::builder()
            .with_schema(schema.clone())
            .with_query_execution_start_time(Some(now))
            .build();
        Self { schema, rewrites }
    }

    pub fn schema(&self) -> &DFSchema {
        &self.schema
    }

    /// From an expression as it was parsed to one that is ready to run.
    pub fn plan(&self, expr: Expr) -> Result<Expr> {
        let schema = self.schema();
        let expr = rewrite_up(expr.unalias_nested().data, |e| self.expand(e))?;
        let expr = rewrite_up(expr, |node| {
            typing::assign(overflow::round_integer(node, schema)?, schema)
        })?;
        let expr = expr.rewrite(&mut TypeCoercionRewriter::new(schema))?.data;
        rewrite_up(expr, |node| {
            let node = as_comparisons(floats::compare_by_value(normalize(node)?, schema)?)?;
            let node = casts::replace(overflow::check(node, schema)?, schema)?;
            let node = text::replace(times::replace(node, schema)?);
            Ok(fold(growth::bound_call(node)?))
        })
    }

    /// Like [`plan`](Self::plan), for an expression that must be true or false.
    pub fn condition(&self, expr: Expr) -> Result<Expr> {
        Ok(match self.plan(expr)? {
            Expr::Literal(ScalarValue::Null, _) => lit(ScalarValue::Boolean(None)),
            planned => planned,
        })
    }

    fn expand(&self, expr: Expr) -> Result<Expr> {
        let mut call = match expr {
            Expr::ScalarFunction(call) if REWRITTEN.contains(&call.name()) => call,
            Expr::ScalarFunction(call) if call.name() == "array_has" => {
                return Ok(as_in_list(call));
            }
            other => return Ok(other),
        };
        if call.args.iter().map(nodes).sum::<usize>() > MAX_REWRITTEN_NODES {
            return resources_err!("{} is nested too deeply", call.name());
        }
        if matches!(call.name(), "coalesce" | "nvl") && call.args.len() > 1 {
            return Ok(first_not_null(call.args));
        }
        Ok(match call.func.simplify(call.args, &self.rewrites)? {
            ExprSimplifyResult::Simplified(expanded) => expanded,
            ExprSimplifyResult::Original(args) => {
                call.args = args;
                Expr::ScalarFunction(call)
            }
        })
    }
}

pub fn physical(expr: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
    create_physical_expr(expr, schema, &ExecutionProps::new())
}

/// Rewrites each node after its children.
pub fn rewrite_up(expr: Expr, mut rewrite: impl FnMut(Expr) -> Result<Expr>) -> Result<Expr> {
    let rewrite = |node| {
        check_cancelled()
            .and_then(|()| rewrite(node))
            .map(Transformed::yes)
    };
    expr.transform_up(rewrite).data()
}

fn nodes(expr: &Expr) -> usize {
    let mut count = 0;
    _ = expr.apply(|_| {
        count += 1;
        Ok(TreeNodeRecursion::Continue)
    });
    count
}

/// DataFusion's own rewrite refuses literals of unlike types, before they can be cast.
fn first_not_null(mut values: Vec<Expr>) -> Expr {
    let last = values.pop().map(Box::new);
    let arm = |value: Expr| (Box::new(value.clone().is_not_null()), Box::new(value));
    Expr::Case(Case::new(None, values.into_iter().map(arm).collect(), last))
}

/// An `IN` list is hashed once and can use an index. It differs only if it holds a null.
fn as_in_list(call: ScalarFunction) -> Expr {
    let is_value = |item: &Expr| item.as_literal().is_some_and(|value| !value.is_null());
    match &call.args[..] {
        [Expr::ScalarFunction(list), wanted]
            if list.name() == "make_array"
                && !list.args.is_empty()
                && list.args.iter().all(is_value) =>
        {
            wanted.clone().in_list(list.args.clone(), false)
        }
        _ => Expr::ScalarFunction(call),
    }
}

/// DataFusion takes a list for constant if it is so on no rows, as a `CASE` of columns can be. The
/// optimizer may yet put one in the place of any column.
fn as_comparisons(expr: Expr) -> Result<Expr> {
    let is_suspect = |item: &Expr| item.any_column_refs();
    let Expr::InList(list) = expr else {
        return Ok(expr);
    };
    if !list.list.iter().any(is_suspect) {
        return Ok(Expr::InList(list));
    }
    if nodes(&list.expr) * list.list.len() > MAX_REWRITTEN_NODES {
        return resources_err!("an IN list is nested too deeply");
    }
    let equal = |item| normalize(list.expr.as_ref().clone().eq(item));
    let mut terms: Vec<Expr> = list
        .list
        .iter()
        .cloned()
        .map(equal)
        .collect::<Result<_>>()?;
    // Pairwise, since a chain as deep as the list is long would overflow the stack.
    while terms.len() > 1 {
        let pairs = terms
            .chunks(2)
            .filter_map(|pair| pair.iter().cloned().reduce(Expr::or));
        terms = pairs.collect();
    }
    let any = terms.pop().unwrap_or(lit(false));
    Ok(if list.negated { !any } else { any })
}

/// Puts a comparison's literal on the right, and settles one with null. DataFusion merges the
/// comparisons of one column as it pushes filters down, and gets every other shape wrong.
fn normalize(expr: Expr) -> Result<Expr> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq};
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else {
        return Ok(expr);
    };
    let is_null = |side: &Expr| side.as_literal().is_some_and(ScalarValue::is_null);
    Ok(match (op, op.swap()) {
        (Eq | Lt | LtEq | Gt | GtEq, _) if is_null(&left) || is_null(&right) => {
            lit(ScalarValue::try_new_null(&DataType::Boolean)?)
        }
        (Eq | Lt | LtEq | Gt | GtEq, Some(swapped)) if left.as_literal().is_some() => {
            Expr::BinaryExpr(BinaryExpr::new(right, swapped, left))
        }
        _ => Expr::BinaryExpr(BinaryExpr::new(left, op, right)),
    })
}

/// Computes a node whose operands are literals. One that fails stays, since no row may reach it.
fn fold(expr: Expr) -> Expr {
    let (mut operands, mut literals) = (0, 0);
    _ = expr.apply_children(|operand| {
        operands += 1;
        literals += usize::from(operand.as_literal().is_some());
        Ok(TreeNodeRecursion::Continue)
    });
    let is_call = matches!(expr, Expr::ScalarFunction(_));
    if literals < operands || (operands == 0 && !is_call) || expr.is_volatile_node() {
        return expr;
    }
    let value = || {
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        let row = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &one_row)?;
        let values = physical(&expr, &DFSchema::empty())?.evaluate(&row)?;
        ScalarValue::try_from_array(&values.into_array(1)?, 0)
    };
    value().map_or(expr, lit)
}
