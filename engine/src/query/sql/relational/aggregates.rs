//! Aggregates that DataFusion gets wrong are computed in another type, and converted back.
//!
//! Its sums wrap around, and its `min` and `max` of floats lose infinities and NaN.

use std::sync::Arc;

use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Aggregate, ExprSchemable, LogicalPlan, Window};
use datafusion::prelude::{Expr, cast, lit, random};
use indexmap::IndexSet;

use super::{columns, keeping_name, project, sliding};
use crate::query::sql::scalar::{Planner, floats, growth, kernel, typing};

/// How a call's result gets the type that the query expects.
enum Conversion {
    None,
    Cast(DataType),
    FromRank(DataType),
}

pub fn group(node: Aggregate, planner: &Planner) -> Result<LogicalPlan> {
    let (calls, conversions) = plan_calls(node.aggr_expr, planner)?;
    // DataFusion gives a repeated key one column in the schema, and two in the rows.
    let keys = IndexSet::<Expr>::from_iter(node.group_expr);
    let node = Aggregate::try_new(node.input, Vec::from_iter(keys), calls)?;
    convert(LogicalPlan::Aggregate(node), conversions)
}

pub fn window(node: Window, planner: &Planner) -> Result<LogicalPlan> {
    let (calls, conversions) = plan_calls(node.window_expr, planner)?;
    let mut plan = Arc::unwrap_or_clone(node.input);
    // Calls of one node must sort alike, which these may no longer do.
    for call in calls {
        plan = LogicalPlan::Window(Window::try_new(vec![call], Arc::new(plan))?);
    }
    convert(plan, conversions)
}

fn plan_calls(calls: Vec<Expr>, planner: &Planner) -> Result<(Vec<Expr>, Vec<Conversion>)> {
    let mut conversions = Vec::new();
    let mut plan = |call| {
        let mut call = growth::bound_literals(planner.plan(call)?)?;
        conversions.push(change_type(&mut call, planner.schema())?);
        if let Expr::WindowFunction(call) = &mut call {
            let keys = std::mem::take(&mut call.params.partition_by);
            call.params.partition_by = partition_key(keys, planner.schema())?;
        }
        sliding::recompute(&mut call, planner.schema())?;
        Ok(call)
    };
    let calls = calls.into_iter().map(|call| keeping_name(call, &mut plan));
    Ok((calls.collect::<Result<_>>()?, conversions))
}

/// The same values, of which the optimizer can know nothing. It would take a key of grouping sets
/// that is constant, or equals another, to stay so, though each set puts nulls in some.
pub fn unpredictable(key: Expr, schema: &DFSchema) -> Result<Expr> {
    let (kind, name) = (key.get_type(schema)?, lit(key.to_string()));
    Ok(kernel(
        "unpredictable",
        vec![key, name, random()],
        kind,
        |args| Ok(args[0].clone()),
    ))
}

/// Several keys as one. DataFusion drops a key from a sort if it equals another, and then fails for
/// want of it.
pub fn partition_key(keys: Vec<Expr>, schema: &DFSchema) -> Result<Vec<Expr>> {
    let kinds: Vec<_> = keys
        .iter()
        .map(|key| key.get_type(schema))
        .collect::<Result<_>>()?;
    let typed = keys
        .into_iter()
        .zip(kinds)
        .filter(|(_, kind)| !kind.is_null());
    let keys = Vec::from_iter(typed.map(|(key, _)| key));
    if keys.len() < 2 {
        return Ok(keys);
    }
    Ok(vec![kernel(
        "partition_key",
        keys,
        DataType::Binary,
        |columns| {
            let fields = columns
                .iter()
                .map(|column| SortField::new(column.data_type().clone()));
            let rows = RowConverter::new(fields.collect())?.convert_columns(columns)?;
            Ok(Arc::new(rows.try_into_binary()?))
        },
    )])
}

fn change_type(call: &mut Expr, schema: &DFSchema) -> Result<Conversion> {
    const INTEGER_DIGITS: u8 = 20;
    let expected = call.get_type(schema)?;
    if typing::is_unsigned_count(call, &expected) {
        return Ok(Conversion::Cast(DataType::Int64));
    }
    let (name, args) = match call {
        Expr::AggregateFunction(call) => (call.func.name(), &mut call.params.args),
        Expr::WindowFunction(call) => (call.fun.name(), &mut call.params.args),
        _ => return Ok(Conversion::None),
    };
    let [value] = &mut args[..] else {
        return Ok(Conversion::None);
    };
    let wide = match (name, value.get_type(schema)?) {
        ("min" | "max", kind) if kind.is_floating() => {
            *value = floats::rank(std::mem::take(value));
            return Ok(Conversion::FromRank(expected));
        }
        ("min" | "max", DataType::Interval(_)) => {
            *value = floats::canonical(std::mem::take(value), schema)?;
            return Ok(Conversion::None);
        }
        ("sum", kind) if kind.is_integer() => DataType::Decimal128(INTEGER_DIGITS, 0),
        ("sum", DataType::Decimal128(digits, scale)) => DataType::Decimal256(digits, scale),
        _ => return Ok(Conversion::None),
    };
    *value = cast(std::mem::take(value), wide);
    Ok(Conversion::Cast(expected))
}

/// The calls are the node's last columns.
fn convert(node: LogicalPlan, conversions: Vec<Conversion>) -> Result<LogicalPlan> {
    if conversions.iter().all(|c| matches!(c, Conversion::None)) {
        return Ok(node);
    }
    let mut exprs = columns(&node);
    let results = exprs.split_off(exprs.len() - conversions.len());
    for (result, conversion) in results.into_iter().zip(conversions) {
        exprs.push(keeping_name(result, |result| {
            Ok(match conversion {
                Conversion::None => result,
                Conversion::Cast(kind) => cast(result, kind),
                Conversion::FromRank(kind) => floats::of_rank(result, kind),
            })
        })?);
    }
    project(node, exprs)
}
