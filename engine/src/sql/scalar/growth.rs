//! Stops the functions that can make a huge value out of small ones. DataFusion's memory budget
//! does not count them, and a failed allocation ends the process.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::{cast, max};
use arrow::datatypes::{DataType, FieldRef, Int64Type};
use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use datafusion::prelude::Expr;

use super::rewrite_up;
use crate::sql::running::take_scratch;
use crate::values::array_bytes;

/// The most that one call may make, for one batch of rows.
const MAX_BYTES: usize = 256 << 20;
const LARGE_LITERAL_BYTES: usize = 8 << 10;

/// How a function's result follows from its arguments, at worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Growth {
    Sum,
    /// The first argument, as many times as the second says.
    Repeat,
    /// As many characters or items as the second argument says.
    Pad,
    /// The argument at this position, once for each byte of the first.
    Substitute(usize),
}

fn growth_of(function: &str) -> Option<Growth> {
    Some(match function {
        "concat" | "concat_ws" | "make_array" | "array_concat" | "array_append"
        | "array_prepend" | "overlay" | "encode" | "struct" | "named_struct" => Growth::Sum,
        "repeat" | "array_repeat" => Growth::Repeat,
        "lpad" | "rpad" | "array_resize" => Growth::Pad,
        "array_to_string" | "levenshtein" => Growth::Substitute(1),
        "replace" | "regexp_replace" | "array_replace_n" | "array_replace_all" => {
            Growth::Substitute(2)
        }
        _ => return None,
    })
}

/// For an expression whose value every row gets a copy of, unlike a filter's.
pub fn bound_literals(expr: Expr) -> Result<Expr> {
    rewrite_up(expr, |node| match &node {
        Expr::Literal(value, _) if value.size() > LARGE_LITERAL_BYTES => Ok(measured(node)),
        _ => Ok(node),
    })
}

/// A constant is made volatile, or it would be folded, pass as one row, and then be copied to each.
fn measured(expr: Expr) -> Expr {
    let volatility = match expr.any_column_refs() {
        true => Volatility::Immutable,
        false => Volatility::Volatile,
    };
    ScalarUDF::from(Measured(Signature::any(1, volatility))).call(vec![expr])
}

pub fn bound_call(expr: Expr) -> Result<Expr> {
    let is_literal = |argument: &Expr| matches!(argument, Expr::Literal(..));
    Ok(match expr {
        // What only joins literals is no larger than the query.
        Expr::BinaryExpr(ref binary) if is_literal(&binary.left) && is_literal(&binary.right) => {
            expr
        }
        Expr::BinaryExpr(ref binary) if binary.op == Operator::StringConcat => measured(expr),
        Expr::ScalarFunction(call) if matches!(call.name(), "range" | "generate_series") => {
            return plan_err!("{} is allowed only after FROM", call.name());
        }
        Expr::ScalarFunction(mut call) => {
            let may_grow = |by: &Growth| *by != Growth::Sum || !call.args.iter().all(is_literal);
            let growth = growth_of(call.name()).filter(may_grow);
            if let Some(growth) = growth {
                call.func = Arc::new(Bounded(call.func.clone(), growth).into());
            }
            let is_constant = call.args.iter().all(|argument| !argument.any_column_refs());
            match (growth, Expr::ScalarFunction(call)) {
                (Some(_), call) if is_constant => measured(call),
                (_, call) => call,
            }
        }
        other => other,
    })
}

impl Growth {
    fn check(self, name: &str, call: &ScalarFunctionArgs) -> Result<()> {
        let rows = call.number_rows.max(1);
        let total = |position: usize| match call.args.get(position) {
            None => Ok(0),
            Some(ColumnarValue::Array(array)) => Ok(array_bytes(array)),
            Some(ColumnarValue::Scalar(one)) => one.to_array().map(|a| rows * array_bytes(&a)),
        };
        let bytes = match self {
            Self::Sum => (0..call.args.len()).map(total).sum::<Result<usize>>()?,
            Self::Repeat => total(0)?.saturating_mul(largest(call.args.get(1))?),
            Self::Pad => total(2)?
                .max(rows)
                .saturating_mul(largest(call.args.get(1))?),
            Self::Substitute(position) => total(0)?.saturating_mul(total(position)? / rows),
        };
        match bytes <= MAX_BYTES {
            true => take_scratch(bytes),
            false => Err(DataFusionError::ResourcesExhausted(format!(
                "{name} could make over {} MiB at once",
                MAX_BYTES >> 20
            ))),
        }
    }
}

fn largest(count: Option<&ColumnarValue>) -> Result<usize> {
    let Some(count) = count else {
        return Ok(0);
    };
    let counts = cast(&count.clone().into_array(1)?, &DataType::Int64)?;
    let largest = max(counts.as_primitive::<Int64Type>()).unwrap_or(0);
    Ok(largest.try_into().unwrap_or(0))
}

/// A function that checks its arguments first, and is otherwise the same.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded(Arc<ScalarUDF>, Growth);

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        self.0.schema_name(args)
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(args)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.1.check(self.name(), &call)?;
        self.0.invoke_with_args(call)
    }
}

/// Passes on its argument, unless that is too large for a batch of rows.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Measured(Signature);

impl ScalarUDFImpl for Measured {
    fn name(&self) -> &str {
        "bounded"
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        Ok(args
            .iter()
            .map(|arg| arg.schema_name().to_string())
            .collect())
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types.first().cloned().unwrap_or(DataType::Null))
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Growth::Sum.check("an expression", &call)?;
        call.args
            .pop()
            .map_or_else(|| plan_err!("an expression has no result"), Ok)
    }
}
