//! One rule for floats wherever they are compared: `-0.0` equals `0.0`, and every NaN equals every
//! other and is above all numbers.
//!
//! Arrow compares and hashes their bits. That gives the rule once each value has one spelling. The
//! same goes for intervals, of which 24 hours are a day and 30 days a month.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, make_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type, IntervalUnit};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{ExprSchemable, Operator};
use datafusion::prelude::Expr;

use super::{fold, kernel, times};

const CANONICAL: &str = "canonical";

pub fn compares(op: Operator) -> bool {
    use Operator::*;
    matches!(
        op,
        Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
    )
}

pub fn compares_arguments(function: &str) -> bool {
    let of_lists = [
        "distinct",
        "except",
        "has",
        "intersect",
        "max",
        "min",
        "position",
        "remove",
        "replace",
        "sort",
        "union",
    ];
    match function.strip_prefix("array_") {
        Some(rest) => of_lists.iter().any(|start| rest.starts_with(start)),
        None => matches!(function, "greatest" | "least" | "nullif"),
    }
}

/// Gives one spelling to whatever this node compares.
pub fn compare_by_value(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let compared: Vec<&mut Expr> = match &mut expr {
        Expr::BinaryExpr(binary) if compares(binary.op) => {
            vec![&mut binary.left, &mut binary.right]
        }
        Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
        Expr::InList(list) => list.list.iter_mut().chain([&mut *list.expr]).collect(),
        Expr::Case(case) if case.expr.is_some() => {
            let whens = case.when_then_expr.iter_mut().map(|(when, _)| &mut **when);
            whens.chain(case.expr.as_deref_mut()).collect()
        }
        Expr::ScalarFunction(call) if compares_arguments(call.name()) => {
            call.args.iter_mut().collect()
        }
        Expr::AggregateFunction(call) => {
            let params = &mut call.params;
            let is_compared = params.distinct || call.func.name() == "approx_distinct";
            let args = params.args.iter_mut().filter(|_| is_compared);
            (args.chain(params.order_by.iter_mut().map(|key| &mut key.expr))).collect()
        }
        Expr::WindowFunction(call) => {
            let params = &mut call.params;
            let args = params.args.iter_mut().filter(|_| params.distinct);
            let order = params.order_by.iter_mut().map(|key| &mut key.expr);
            args.chain(&mut params.partition_by).chain(order).collect()
        }
        _ => Vec::new(),
    };
    for operand in compared {
        *operand = canonical(std::mem::take(operand), schema)?;
    }
    Ok(expr)
}

/// The same value, in a form whose bits can be compared.
pub fn canonical(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let kind = expr.get_type(schema)?;
    Ok(match has_spellings(&kind) && uncanonical(&expr).is_none() {
        true => fold(kernel(CANONICAL, vec![expr], kind, |args| {
            respell(&args[0])
        })),
        false => expr,
    })
}

/// What [`canonical`] was given, if it made this.
pub fn uncanonical(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::ScalarFunction(call) if call.name() == CANONICAL => call.args.first(),
        _ => None,
    }
}

fn has_spellings(kind: &DataType) -> bool {
    match kind {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            has_spellings(item.data_type())
        }
        DataType::Struct(fields) => fields.iter().any(|field| has_spellings(field.data_type())),
        DataType::Interval(IntervalUnit::MonthDayNano) => true,
        other => other.is_floating(),
    }
}

fn respell(array: &ArrayRef) -> Result<ArrayRef> {
    // Adding zero turns -0.0 into 0.0, and changes nothing else.
    Ok(match array.data_type() {
        DataType::Float64 => {
            let one = |value: f64| {
                if value.is_nan() {
                    f64::NAN
                } else {
                    value + 0.0
                }
            };
            Arc::new(
                array
                    .as_primitive::<Float64Type>()
                    .unary::<_, Float64Type>(one),
            )
        }
        DataType::Float32 => {
            let one = |value: f32| {
                if value.is_nan() {
                    f32::NAN
                } else {
                    value + 0.0
                }
            };
            Arc::new(
                array
                    .as_primitive::<Float32Type>()
                    .unary::<_, Float32Type>(one),
            )
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => times::in_days(array)?,
        half @ DataType::Float16 => cast(&respell(&cast(array, &DataType::Float32)?)?, half)?,
        nested if has_spellings(nested) => {
            let data = array.to_data();
            let children = data.child_data().iter();
            let children = children.map(|child| Ok(respell(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array.clone(),
    })
}

/// Flips all but the sign of a negative number's bits, so that they sort as an integer does. It is
/// its own inverse.
fn flip(bits: i64) -> i64 {
    bits ^ (((bits >> 63) as u64) >> 1) as i64
}

/// An integer that sorts as the float does.
pub fn rank(float: Expr) -> Expr {
    kernel("float_rank", vec![float], DataType::Int64, |args| {
        let doubles = respell(&cast(&args[0], &DataType::Float64)?)?;
        let doubles = doubles.as_primitive::<Float64Type>();
        let ranks = doubles.unary::<_, Int64Type>(|value| flip(value.to_bits() as i64));
        Ok(Arc::new(ranks))
    })
}

/// The float of this type that has the [`rank`].
pub fn of_rank(rank: Expr, kind: DataType) -> Expr {
    kernel("float_of_rank", vec![rank], kind.clone(), move |args| {
        let ranks = args[0].as_primitive::<Int64Type>();
        let doubles = ranks.unary::<_, Float64Type>(|rank| f64::from_bits(flip(rank) as u64));
        Ok(cast(&doubles, &kind)?)
    })
}
