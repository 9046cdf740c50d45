//! Which functions SQL may call, and a check on those that can make a huge value out of small ones.
//! DataFusion's memory budget does not count them, and a failed allocation ends the process.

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
use ferryline_formats::values::array_bytes;

use super::rewrite_up;
use crate::query::sql::running::take_scratch;

/// The most that one call may make, for one batch of rows.
const MAX_BYTES: usize = 256 << 20;
const LARGE_LITERAL_BYTES: usize = 8 << 10;

/// The functions whose result is never much larger than their largest argument.
const SAFE: &str = "\
    abs acos acosh asin asinh atan atan2 atanh cbrt ceil cos cosh cot degrees exp factorial \
    floor gcd isnan iszero lcm ln log log10 log2 nanvl pi power radians random round signum sin \
    sinh sqrt tan tanh trunc \
    ascii bit_length btrim character_length chr contains decode digest ends_with find_in_set \
    initcap left lower ltrim md5 octet_length regexp_count regexp_instr regexp_like regexp_match \
    reverse right rtrim split_part starts_with strpos substr substr_index to_hex translate upper \
    uuid \
    sha224 sha256 sha384 sha512 \
    current_date current_time date_bin date_part date_trunc from_unixtime make_date make_time \
    now to_date to_local_time to_time to_timestamp to_timestamp_micros to_timestamp_millis \
    to_timestamp_nanos to_timestamp_seconds to_unixtime \
    arrow_cast arrow_field arrow_metadata arrow_try_cast arrow_typeof cast_to_type coalesce \
    get_field greatest least nullif nvl nvl2 try_cast_to_type union_extract union_tag version \
    with_metadata \
    array_any_value array_compact array_dims array_distance array_distinct array_element \
    array_except array_has array_has_all array_has_any array_intersect array_length array_max \
    array_min array_ndims array_normalize array_pop_back array_pop_front array_position \
    array_positions array_remove array_remove_all array_remove_n array_reverse array_slice \
    array_sort cardinality cosine_distance empty flatten inner_product map_entries map_extract \
    map_keys map_values";

/// A function that a later DataFusion adds stays out until it is listed here, as safe or as growing.
pub fn is_known(function: &str) -> bool {
    SAFE.split(' ').any(|safe| safe == function) || growth_of(function).is_some()
}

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
        | "array_prepend" | "overlay" | "encode" | "struct" | "named_struct" | "array_union"
        | "arrays_zip" | "array_replace" | "map" | "string_to_array" | "to_char" => Growth::Sum,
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

#[cfg(test)]
mod tests {
    use datafusion::execution::SessionStateDefaults;

    use super::*;

    #[test]
    fn every_function_of_datafusion_has_been_looked_at() {
        let functions = SessionStateDefaults::default_scalar_functions();
        let names = Vec::from_iter(functions.iter().map(|function| function.name()));
        let mut left_out = Vec::from_iter(names.iter().filter(|name| !is_known(name)));
        left_out.sort();
        assert_eq!(left_out, [&"generate_series", &"range"]);
        assert_eq!(SAFE.split(' ').find(|safe| !names.contains(safe)), None);
    }
}
