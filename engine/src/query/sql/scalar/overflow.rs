//! Arithmetic on integers and decimals gives the true value or an error. DataFusion's wraps around.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Datum, Int64Array};
use arrow::compute::kernels::numeric;
use arrow::compute::try_binary;
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Int64Type};
use arrow::error::ArrowError;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{BinaryExpr, ExprSchemable, Operator};
use datafusion::prelude::{Expr, cast, lit};

use super::kernel;

type Checked = fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>;

pub fn check(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let (operands, operation): (_, Option<(_, Checked)>) = match &expr {
        Expr::Negative(value) => (vec![value], None),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Plus => (vec![left, right], Some(("add", numeric::add))),
            Operator::Minus => (vec![left, right], Some(("subtract", numeric::sub))),
            Operator::Multiply => (vec![left, right], Some(("multiply", numeric::mul))),
            Operator::BitwiseShiftLeft => return Ok(on_integers("<<", left, right, shift_left)),
            Operator::BitwiseShiftRight => return Ok(on_integers(">>", left, right, shift_right)),
            _ => return Ok(expr),
        },
        _ => return Ok(expr),
    };
    let is_exact = |kind: DataType| kind.is_integer() || kind.is_decimal();
    if !is_exact(operands[0].get_type(schema)?) || !is_exact(expr.get_type(schema)?) {
        return Ok(expr);
    }
    let args = operands.into_iter().map(|side| (**side).clone()).collect();
    let returns = expr.get_type(schema)?;
    Ok(match operation {
        Some((name, run)) => kernel(name, args, returns, move |args| {
            within_precision(run(&args[0], &args[1])?)
        }),
        None => kernel("negate", args, returns, |args| Ok(numeric::neg(&args[0])?)),
    })
}

/// DataFusion rounds an integer as a float, which keeps only 53 bits.
pub fn round_integer(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let Expr::ScalarFunction(call) = &expr else {
        return Ok(expr);
    };
    let none = lit(0i64);
    let (value, digits) = match &call.args[..] {
        [value] => (value, &none),
        [value, digits] => (value, digits),
        _ => return Ok(expr),
    };
    let (name, run): (_, OnIntegers) = match call.name() {
        "round" => ("round_integer", |n, digits| rounded(n, digits, true)),
        "trunc" | "ceil" | "floor" => ("trunc_integer", |n, digits| rounded(n, digits, false)),
        _ => return Ok(expr),
    };
    Ok(match value.get_type(schema)?.is_integer() {
        true => on_integers(name, value, digits, run),
        false => expr,
    })
}

/// Gives `None` on overflow.
type OnIntegers = fn(i64, i64) -> Option<i64>;

fn on_integers(name: &'static str, left: &Expr, right: &Expr, run: OnIntegers) -> Expr {
    let args = [left, right].map(|side| cast(side.clone(), DataType::Int64));
    kernel(name, args.into(), DataType::Int64, move |args| {
        let [left, right] = [&args[0], &args[1]].map(|side| side.as_primitive::<Int64Type>());
        let overflow = || ArrowError::ArithmeticOverflow(format!("the result of {name}"));
        let results: Int64Array = try_binary(left, right, |a, b| run(a, b).ok_or_else(overflow))?;
        Ok(Arc::new(results))
    })
}

fn shift_left(value: i64, bits: i64) -> Option<i64> {
    let bits = u32::try_from(bits.min(64)).ok()?;
    (i128::from(value) << bits).try_into().ok()
}

fn shift_right(value: i64, bits: i64) -> Option<i64> {
    Some(value >> u32::try_from(bits.min(63)).ok()?)
}

fn rounded(value: i64, digits: i64, to_nearest: bool) -> Option<i64> {
    let step = 10i128.pow(digits.clamp(-20, 0).unsigned_abs() as u32);
    let half = i128::from(to_nearest) * i128::from(value.signum()) * (step / 2);
    ((i128::from(value) + half) / step * step).try_into().ok()
}

/// Arrow lets a decimal outgrow its precision, and then prints it with digits missing.
fn within_precision(values: ArrayRef) -> Result<ArrayRef> {
    let fits = match *values.data_type() {
        DataType::Decimal128(digits, _) => {
            (values.as_primitive::<Decimal128Type>()).validate_decimal_precision(digits)
        }
        DataType::Decimal256(digits, _) => {
            (values.as_primitive::<Decimal256Type>()).validate_decimal_precision(digits)
        }
        _ => Ok(()),
    };
    fits.map_err(|_| {
        ArrowError::ArithmeticOverflow(format!("the result does not fit {}", values.data_type()))
    })?;
    Ok(values)
}
