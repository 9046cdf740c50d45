//! Hands a planned condition to Lance's scanner, without letting Lance reinterpret it.
//!
//! Lance simplifies a filter by rules of its own. So the condition goes in as one opaque call,
//! which decides. Beside it go plain comparisons that it implies, for an index to serve.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{cast, is_not_null};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{BinaryExpr, Operator, binary_expr};
use datafusion::prelude::{Expr, ident, lit};
use lance_core::ROW_ID;

use super::scalar::{floats, kernel, physical};
use crate::tables::format::with_json_as;

/// The filter that selects the rows for which `condition` holds. `columns` has those that it names,
/// and at least one.
///
/// A search shows its filter deleted rows too, with no id. Their values must not make it fail.
pub fn lance_filter(condition: Expr, columns: Schema, sees_dead_rows: bool) -> Result<Expr> {
    let (condition, columns) = (unnormalize_col(condition), Arc::new(columns));
    let holds = physical(&condition, &DFSchema::try_from(columns.clone())?)?;
    let names = columns.fields().iter().map(|field| &**field.name());
    let args = names
        .chain(sees_dead_rows.then_some(ROW_ID))
        .map(ident)
        .collect();
    let opaque = kernel("condition", args, DataType::Boolean, move |args| {
        let (values, ids) = args.split_at(columns.fields().len());
        let values = values
            .iter()
            .zip(columns.fields())
            .map(|(values, field)| with_json_as(values, field.data_type()));
        let rows = RecordBatch::try_new(columns.clone(), values.collect::<Result<_, _>>()?)?;
        let holds = match ids {
            [ids] => holds.evaluate_selection(&rows, &is_not_null(ids)?)?,
            _ => holds.evaluate(&rows)?,
        };
        // A bare NULL has a type of its own.
        Ok(cast(
            &holds.into_array(rows.num_rows())?,
            &DataType::Boolean,
        )?)
    });
    Ok(match implied(&condition) {
        Some(comparisons) => comparisons.and(opaque),
        None => opaque,
    })
}

/// Comparisons of columns with literals that are true wherever `condition` is.
fn implied(condition: &Expr) -> Option<Expr> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => conjunction([left, right].into_iter().filter_map(|c| implied(c))),
            Operator::Or => Some(implied(left)?.or(implied(right)?)),
            _ => comparison(left, *op, right),
        },
        Expr::Between(range) if !range.negated => {
            let low = comparison(&range.expr, Operator::GtEq, &range.low);
            let high = comparison(&range.expr, Operator::LtEq, &range.high);
            conjunction(low.into_iter().chain(high))
        }
        Expr::InList(list) if !list.negated => {
            let column = column(&list.expr)?;
            let values = list.list.iter().map(spellings);
            let values = values.collect::<Option<Vec<_>>>()?.concat();
            Some(column.in_list(values, false))
        }
        Expr::IsNull(value) => Some(column(value)?.is_null()),
        _ => None,
    }
}

fn column(expr: &Expr) -> Option<Expr> {
    let expr = floats::uncanonical(expr).unwrap_or(expr);
    matches!(expr, Expr::Column(_)).then(|| expr.clone())
}

/// The stored values that equal a literal, least first, as Lance orders floats by their bits.
fn spellings(literal: &Expr) -> Option<Vec<Expr>> {
    let value = literal.as_literal()?;
    Some(match value {
        ScalarValue::Float32(Some(float)) if float.is_nan() => return None,
        ScalarValue::Float64(Some(float)) if float.is_nan() => return None,
        ScalarValue::Float32(Some(0.0)) => vec![lit(-0.0f32), lit(0.0f32)],
        ScalarValue::Float64(Some(0.0)) => vec![lit(-0.0), lit(0.0)],
        _ if value.is_null() || value.data_type().is_nested() => return None,
        _ => vec![literal.clone()],
    })
}

fn comparison(left: &Expr, op: Operator, right: &Expr) -> Option<Expr> {
    let (column, mut values) = (column(left)?, spellings(right)?);
    let compare = |value| binary_expr(column.clone(), op, value);
    match op {
        Operator::Eq => values.into_iter().map(compare).reduce(Expr::or),
        Operator::Lt | Operator::LtEq => values.pop().map(compare),
        Operator::Gt | Operator::GtEq => {
            let above = compare(values.swap_remove(0));
            // A NaN whose sign bit is set sorts first there.
            Some(match right.as_literal()? {
                ScalarValue::Float32(_) => above.or(column.lt(lit(f32::NEG_INFINITY))),
                ScalarValue::Float64(_) => above.or(column.lt(lit(f64::NEG_INFINITY))),
                _ => above,
            })
        }
        _ => None,
    }
}
