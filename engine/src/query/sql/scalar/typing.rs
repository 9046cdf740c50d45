//! The type in which unlike operands meet, where DataFusion's own choice would lose something.
//!
//! A literal such as `0.7` has no type of its own. It is exact beside a decimal and in a comparison
//! with integers, a `float32` beside one, and otherwise a `float64`.

use std::sync::Arc;

use arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Field, TimeUnit,
};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::type_coercion::other::get_coerce_type_for_case_expression;
use datafusion::logical_expr::{
    BinaryExpr, Case, Cast, ExprSchemable, Operator, TryCast, WindowFunctionDefinition,
};
use datafusion::prelude::{Expr, cast, encode, lit};

use ferryline_formats::values::UUID;

use super::{floats, times};

/// Names the target of a cast that the query does not spell out.
const IMPLIED: &str = "implied";

/// What is done with a set of operands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Compare,
    /// One of them becomes the result, as in `CASE`.
    Choose,
    Calculate,
}

/// Adds the casts that one node needs. Its children have theirs.
pub fn assign(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    match &mut expr {
        Expr::BinaryExpr(binary) => assign_binary(binary, schema)?,
        Expr::Between(between) => {
            let operands = [&mut between.expr, &mut between.low, &mut between.high];
            unify(operands.map(Box::as_mut), Use::Compare, schema)?;
        }
        Expr::InList(list) => {
            let operands = [&mut *list.expr].into_iter().chain(&mut list.list);
            unify(operands, Use::Compare, schema)?;
        }
        Expr::Case(case) => assign_case(case, schema)?,
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
            if field.data_type().is_decimal()
                && let Some(exact) = exact(expr, schema)
            {
                **expr = exact;
            }
            *field = times::field_in_micros(field);
        }
        Expr::ScalarFunction(call) => assign_call(call, schema)?,
        Expr::AggregateFunction(call) => {
            assign_aggregate(call.func.name(), &mut call.params.args, schema)?;
        }
        Expr::WindowFunction(call) => {
            // DataFusion cannot find a row's peers by a binary key, and hex digits sort alike.
            for key in &mut call.params.order_by {
                if [DataType::Binary, UUID].contains(&key.expr.get_type(schema)?) {
                    key.expr = encode(
                        cast(std::mem::take(&mut key.expr), DataType::Binary),
                        lit("hex"),
                    );
                }
            }
            if let WindowFunctionDefinition::AggregateUDF(func) = &call.fun {
                assign_aggregate(func.name(), &mut call.params.args, schema)?;
            }
        }
        _ => {}
    }
    if matches!(expr, Expr::ScalarFunction(_)) && is_unsigned_count(&expr, &expr.get_type(schema)?)
    {
        recast(&mut expr, &DataType::Int64);
    }
    times::result_in_micros(expr, schema)
}

/// Beside a signed integer, such a result would turn both into decimals.
pub fn is_unsigned_count(call: &Expr, kind: &DataType) -> bool {
    let name = match call {
        Expr::ScalarFunction(call) => call.name(),
        Expr::AggregateFunction(call) => call.func.name(),
        Expr::WindowFunction(call) => call.fun.name(),
        _ => "",
    };
    let counts = [
        "approx_distinct",
        "array_length",
        "array_ndims",
        "array_position",
        "cardinality",
        "dense_rank",
        "ntile",
        "rank",
        "regr_count",
        "row_number",
    ];
    *kind == DataType::UInt64 && counts.contains(&name)
}

fn assign_binary(binary: &mut BinaryExpr, schema: &DFSchema) -> Result<()> {
    use Operator::{Divide, Minus, Modulo, Multiply, Plus};
    let (op, mut sides) = (binary.op, [&mut *binary.left, &mut *binary.right]);
    if matches!(op, Plus | Minus) {
        times::keep_time_of_day(&mut sides, schema)?;
    }
    match op {
        Plus | Minus | Multiply | Modulo => unify(sides, Use::Calculate, schema),
        Divide => {
            let types = [sides[0].get_type(schema)?, sides[1].get_type(schema)?];
            // A decimal quotient would be cut off after a few more digits.
            if types.iter().any(DataType::is_decimal) && !types.contains(&DataType::Float32) {
                sides.iter_mut().for_each(|s| recast(s, &DataType::Float64));
            }
            unify(sides, Use::Calculate, schema)
        }
        _ if floats::compares(op) => unify(sides, Use::Compare, schema),
        _ => Ok(()),
    }
}

fn assign_case(case: &mut Case, schema: &DFSchema) -> Result<()> {
    let arms = case.when_then_expr.iter_mut();
    let (whens, thens): (Vec<_>, Vec<_>) = arms.map(|(w, t)| (&mut **w, &mut **t)).unzip();
    if let Some(operand) = &mut case.expr {
        let operands = [&mut **operand].into_iter().chain(whens);
        unify(operands, Use::Compare, schema)?;
    }
    let results = thens.into_iter().chain(case.else_expr.as_deref_mut());
    unify(results, Use::Choose, schema)?;
    state_type(case, schema)
}

/// DataFusion takes the type of a `CASE`'s first result for that of the whole, until it adds its own
/// casts. The nodes above need the true one before that.
fn state_type(case: &mut Case, schema: &DFSchema) -> Result<()> {
    let thens = case.when_then_expr.iter_mut().map(|(_, then)| then);
    let mut results = Vec::from_iter(thens.chain(&mut case.else_expr));
    let types = results.iter().map(|result| result.get_type(schema));
    let types = types.collect::<Result<Vec<_>>>()?;
    if let Some(first) = types.iter().position(|kind| !kind.is_null())
        && let Some(common) = get_coerce_type_for_case_expression(&types, None)
        && types[first] != common
    {
        let field = Arc::new(Field::new(IMPLIED, common, true));
        let result = std::mem::take(results[first]);
        **results[first] = Expr::Cast(Cast::new_from_field(result, field));
    }
    Ok(())
}

/// The expression without a cast that [`state_type`] added.
fn as_written(expr: &Expr) -> &Expr {
    match expr {
        Expr::Cast(cast) if cast.field.name() == IMPLIED => &cast.expr,
        other => other,
    }
}

fn assign_call(call: &mut ScalarFunction, schema: &DFSchema) -> Result<()> {
    let name = call.func.name();
    if matches!(name, "greatest" | "least" | "nullif" | "make_array") {
        return unify(&mut call.args, Use::Choose, schema);
    }
    if let [list, others @ ..] = &mut call.args[..]
        && floats::compares_arguments(name)
        && let DataType::List(item) | DataType::FixedSizeList(item, _) = list.get_type(schema)?
    {
        let mut item = lit(ScalarValue::try_new_null(item.data_type())?);
        for other in others {
            match other {
                Expr::ScalarFunction(list) if list.name() == "make_array" => {
                    let operands = [&mut item].into_iter().chain(&mut list.args);
                    unify(operands, Use::Choose, schema)?;
                }
                Expr::Literal(ScalarValue::Float64(_), _) => {
                    unify([&mut item, other], Use::Choose, schema)?;
                }
                _ => {}
            }
        }
    }
    times::arguments_in_micros(call, schema)
}

/// The middle of exact numbers need not be one.
fn assign_aggregate(name: &str, args: &mut [Expr], schema: &DFSchema) -> Result<()> {
    if let ("avg" | "median", [value]) = (name, args) {
        let kind = value.get_type(schema)?;
        if kind.is_decimal() || kind.is_integer() {
            recast(value, &DataType::Float64);
        }
    }
    Ok(())
}

/// Casts those of the operands that DataFusion would bring together wrongly.
pub fn unify<'a>(
    operands: impl IntoIterator<Item = &'a mut Expr>,
    usage: Use,
    schema: &DFSchema,
) -> Result<()> {
    let typed = |expr: &'a mut Expr| Ok((expr.get_type(schema)?, expr));
    let mut operands: Vec<_> = operands.into_iter().map(typed).collect::<Result<_>>()?;
    adopt_type_of_others(&mut operands, usage);
    let is_number = |kind: &DataType| kind.is_numeric() || kind.is_null();
    if operands.iter().all(|(kind, _)| is_number(kind)) {
        return unify_numbers(&mut operands, usage, schema);
    }
    let types = Vec::from_iter(operands.iter().map(|(kind, _)| kind));
    if let Some(common) = common_time(&types, usage) {
        for (_, expr) in operands.iter_mut().filter(|(kind, _)| *kind != common) {
            recast(expr, &common);
        }
    }
    Ok(())
}

/// Text stands for a UUID, a duration or a decimal beside one, since JSON spells those so. Nothing
/// is calculated in half precision, though a literal is rounded as it would be when it is stored.
fn adopt_type_of_others(operands: &mut [Operand], usage: Use) {
    let is_spelt_as_text = |kind: &DataType| {
        *kind == UUID || matches!(kind, DataType::Duration(_) | DataType::Decimal128(..))
    };
    let spelt = operands
        .iter()
        .map(|(kind, _)| kind.clone())
        .find(is_spelt_as_text);
    let has_half = operands.iter().any(|(kind, _)| *kind == DataType::Float16);
    for (kind, expr) in operands {
        let text = expr.as_literal().and_then(|value| value.try_as_str()?);
        match (&spelt, expr.as_literal()) {
            (Some(DataType::Decimal128(..)), _) if let Some(exact) = text.and_then(decimal) => {
                (*kind, **expr) = (exact.data_type(), lit(exact))
            }
            (Some(spelt), _) if kind.is_string() && !spelt.is_decimal() => {
                recast(expr, spelt);
                *kind = spelt.clone();
            }
            (_, Some(ScalarValue::Float64(Some(value))))
                if has_half && usage == Use::Compare && (3e-8..=65504.0).contains(&value.abs()) =>
            {
                recast(expr, &DataType::Float16);
                *kind = DataType::Float16;
            }
            _ => {}
        }
        if *kind == DataType::Float16 {
            *kind = DataType::Float32;
            recast(expr, kind);
        }
    }
}

/// DataFusion would pick nanoseconds, which end in the year 2262, or else the coarser unit.
fn common_time(types: &[&DataType], usage: Use) -> Option<DataType> {
    let is_time = |kind: &&DataType| match kind {
        DataType::Timestamp(..) | DataType::Date32 | DataType::Null => true,
        other => other.is_string() && usage != Use::Calculate,
    };
    let zones = types.iter().filter_map(|kind| match kind {
        DataType::Timestamp(_, zone) => Some(zone),
        _ => None,
    });
    // A stored column's zone is "UTC", which sorts last, so the column itself needs no cast.
    let zone = zones.max().filter(|_| types.iter().all(is_time))?;
    Some(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
}

type Operand<'a> = (DataType, &'a mut Expr);

fn unify_numbers(operands: &mut [Operand], usage: Use, schema: &DFSchema) -> Result<()> {
    let has = |wanted: fn(&DataType) -> bool| operands.iter().any(|(kind, _)| wanted(kind));
    let (has_single, has_decimal) = (has(|k| *k == DataType::Float32), has(DataType::is_decimal));
    let is_untyped = |expr: &Expr| match (has_single, usage) {
        (true, Use::Compare) if is_single(expr) => true,
        // What is computed from integers would lose digits as a `float32`.
        (true, Use::Choose | Use::Calculate) if expr.as_literal().is_none() => false,
        _ => exact(expr, schema).is_some(),
    };
    let is_double = |(kind, expr): &Operand| *kind == DataType::Float64 && !is_untyped(expr);
    let float = match operands.iter().any(is_double) {
        true => Some(DataType::Float64),
        false => has_single.then_some(DataType::Float32),
    };
    for (kind, expr) in operands.iter_mut() {
        match &float {
            Some(float) if kind != float && !kind.is_integer() => recast(expr, float),
            None if has_decimal || usage == Use::Compare => {
                if let Some(exact) = exact(expr, schema) {
                    (*kind, **expr) = (exact.get_type(schema)?, exact);
                }
            }
            _ => {}
        }
    }
    if float.is_none() && usage == Use::Compare {
        narrow_literals(operands);
        widen_decimals(operands);
    }
    Ok(())
}

/// Whether it is a literal that a `float32` could have been written as.
fn is_single(expr: &Expr) -> bool {
    let fits = |value: f64| (value as f32).is_finite() && value as f32 != 0.0;
    matches!(expr, Expr::Literal(ScalarValue::Float64(Some(value)), _) if fits(*value))
}

/// An index serves a comparison only if its column is not cast.
fn narrow_literals(operands: &mut [Operand]) {
    let column = operands
        .iter()
        .find(|(_, expr)| expr.as_literal().is_none());
    let Some(narrow) = column.map(|(kind, _)| kind.clone()) else {
        return;
    };
    for (kind, expr) in operands.iter_mut() {
        if let Some(value) = expr.as_literal()
            && kind.is_integer()
            && narrow.is_integer()
            && let Ok(narrowed) = value.cast_to(&narrow)
        {
            (*kind, **expr) = (narrow.clone(), lit(narrowed));
        }
    }
}

/// Two numbers can be compared even if no 38 digits hold them both.
fn widen_decimals(operands: &mut [Operand]) {
    const INTEGER_DIGITS: i16 = 20;
    let digits = operands.iter().map(|(kind, _)| match *kind {
        DataType::Decimal128(precision, scale) => (i16::from(precision) - i16::from(scale), scale),
        _ => (INTEGER_DIGITS, 0),
    });
    let (whole, scale) = digits.fold((0, 0), |a, b| (a.0.max(b.0), a.1.max(b.1)));
    if whole + i16::from(scale) > DECIMAL128_MAX_PRECISION.into() {
        let wide = DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale);
        operands.iter_mut().for_each(|(_, e)| recast(e, &wide));
    }
}

/// The same in decimals, if it is made of nothing but fractions as written and integers.
fn exact(expr: &Expr, schema: &DFSchema) -> Option<Expr> {
    use Operator::{Minus, Modulo, Multiply, Plus};
    let operand = |operand: &Expr| match operand.get_type(schema).ok()? {
        DataType::Float64 => exact(operand, schema).map(Box::new),
        other => (other.is_integer() || other.is_null()).then(|| Box::new(operand.clone())),
    };
    let exact = match expr {
        Expr::Literal(ScalarValue::Float64(Some(value)), _) => lit(decimal(&value.to_string())?),
        _ if expr.get_type(schema).ok()? != DataType::Float64 => return None,
        Expr::Negative(inner) => Expr::Negative(operand(inner)?),
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if matches!(op, Plus | Minus | Multiply | Modulo) =>
        {
            Expr::BinaryExpr(BinaryExpr::new(operand(left)?, *op, operand(right)?))
        }
        Expr::Case(case) => {
            let mut case = case.clone();
            let results = case.when_then_expr.iter_mut().map(|(_, then)| then);
            for result in results.chain(&mut case.else_expr) {
                *result = operand(as_written(result))?;
            }
            state_type(&mut case, schema).ok()?;
            Expr::Case(case)
        }
        _ => return None,
    };
    // At the most digits it could overflow, where a float would not.
    let fits = |kind| matches!(kind, DataType::Decimal128(..DECIMAL128_MAX_PRECISION, _));
    fits(exact.get_type(schema).ok()?).then_some(exact)
}

/// Plain digits with an optional sign and point, as the narrowest decimal that holds them.
pub fn decimal(text: &str) -> Option<ScalarValue> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let unscaled: i128 = format!("{whole}{fraction}").parse().ok()?;
    let digits = whole.trim_start_matches(['-', '0']).len() + fraction.len();
    let precision = u8::try_from(digits.max(1)).ok()?;
    (precision <= DECIMAL128_MAX_PRECISION)
        .then(|| ScalarValue::Decimal128(Some(unscaled), precision, fraction.len() as i8))
}

pub fn recast(expr: &mut Expr, to: &DataType) {
    *expr = cast(std::mem::take(expr), to.clone());
}
