//! Arithmetic on integers and decimals gives the true value or an error. DataFusion's wraps around.

use arrow::array::{ArrayRef, AsArray, Datum};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type};
use arrow::error::ArrowError;
use datafusion::common::{DFSchema, Result, exec_datafusion_err};
use datafusion::logical_expr::{BinaryExpr, ExprSchemable, Operator};
use datafusion::prelude::Expr;

use super::kernel;

type Checked = fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>;

pub fn check(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let (operands, operation): (_, Option<(_, Checked)>) = match &expr {
        Expr::Negative(value) => (vec![value], None),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Plus => (vec![left, right], Some(("add", numeric::add))),
            Operator::Minus => (vec![left, right], Some(("subtract", numeric::sub))),
            Operator::Multiply => (vec![left, right], Some(("multiply", numeric::mul))),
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
    fits.map_err(|_| exec_datafusion_err!("overflow of {}", values.data_type()))?;
    Ok(values)
}
