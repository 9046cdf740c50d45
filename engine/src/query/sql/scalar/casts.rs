//! The casts for which Arrow's own gives a wrong value.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float32Array, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, Date32Type, Float64Type, Int64Type, TimeUnit, TimestampSecondType,
};
use datafusion::common::{DFSchema, Result, exec_err};
use datafusion::logical_expr::{Cast, ExprSchemable, TryCast};
use datafusion::prelude::Expr;

use ferryline_formats::values::{UUID, cell_to_json, holds_json, parse_texts};
use ferryline_protocol::ColumnType;

use super::{kernel, times};

/// Changes the values so that Arrow's cast then gives the right ones.
type Preparation = fn(&ArrayRef, &DataType, &CastOptions) -> Result<ArrayRef>;

pub fn replace(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let (value, to, null_on_failure) = match &expr {
        Expr::Cast(Cast { expr, field }) => (expr, field.data_type().clone(), false),
        Expr::TryCast(TryCast { expr, field }) => (expr, field.data_type().clone(), true),
        _ => return Ok(expr),
    };
    let prepare: Preparation = match (&value.get_type(schema)?, &to) {
        // The text of JSON is no longer marked as JSON.
        (DataType::Utf8, DataType::Utf8) if holds_json(&value.to_field(schema)?.1) => {
            |text, _, _| Ok(text.clone())
        }
        (from, to) if from == to => return Ok((**value).clone()),
        (from, to) if from.is_string() && *to == UUID => {
            |texts, _, options| parsed(texts, &ColumnType::Uuid, options)
        }
        (from, to) if *from == UUID && to.is_string() => uuid_texts,
        (from, DataType::Duration(_)) if from.is_string() => {
            |texts, _, options| parsed(texts, &ColumnType::Duration, options)
        }
        (from, to) if from.is_decimal() && to.is_floating() => as_digits,
        (from, to) if from.is_string() && to.is_decimal() => with_digits,
        (from, to) if from.is_string() && (to.is_numeric() || to.is_temporal()) => trimmed,
        // Arrow's would be all nanoseconds, and so 292 years at most.
        (DataType::Duration(TimeUnit::Microsecond), DataType::Interval(_)) => {
            |spans, _, _| times::in_days(spans)
        }
        (DataType::Float64, DataType::Float32) => narrowed,
        (DataType::Date32, DataType::Timestamp(..)) => in_seconds,
        (DataType::Timestamp(from, _), DataType::Timestamp(to, _)) if to < from => floored,
        _ => return Ok(expr),
    };
    let name = if null_on_failure { "try_cast" } else { "cast" };
    let options = CastOptions {
        safe: null_on_failure,
        ..CastOptions::default()
    };
    let args = vec![(**value).clone()];
    Ok(kernel(name, args, to.clone(), move |args| {
        let prepared = prepare(&args[0], &to, &options)?;
        Ok(cast_with_options(&prepared, &to, &options)?)
    }))
}

/// A cast of an expression that is already planned.
pub fn cast(expr: Expr, to: DataType, schema: &DFSchema) -> Result<Expr> {
    replace(datafusion::prelude::cast(expr, to), schema)
}

/// Reads texts as a write would.
fn parsed(values: &ArrayRef, kind: &ColumnType, options: &CastOptions) -> Result<ArrayRef> {
    let texts = cast_with_options(values, &DataType::Utf8, options)?;
    parse_texts(texts.as_string(), kind, options.safe)
        .or_else(|error| exec_err!("{}", error.message()))
}

fn uuid_texts(values: &ArrayRef, _: &DataType, _: &CastOptions) -> Result<ArrayRef> {
    let text = |row| cell_to_json(values, row).ok()?.as_str().map(str::to_owned);
    Ok(Arc::new(
        (0..values.len()).map(text).collect::<StringArray>(),
    ))
}

/// Arrow divides by a power of ten, which rounds twice. Parsing gives the nearest float.
fn as_digits(values: &ArrayRef, _: &DataType, options: &CastOptions) -> Result<ArrayRef> {
    Ok(cast_with_options(values, &DataType::Utf8, options)?)
}

fn trimmed(values: &ArrayRef, _: &DataType, options: &CastOptions) -> Result<ArrayRef> {
    let texts = cast_with_options(values, &DataType::Utf8, options)?;
    let texts = texts.as_string::<i32>().iter();
    let texts = texts.map(|text| text.map(str::trim_ascii));
    Ok(Arc::new(texts.collect::<StringArray>()))
}

/// Arrow reads an empty text, a lone sign and a lone point as zero.
fn with_digits(values: &ArrayRef, _: &DataType, options: &CastOptions) -> Result<ArrayRef> {
    let texts = cast_with_options(values, &DataType::Utf8, options)?;
    let checked = texts.as_string::<i32>().iter().map(|text| match text {
        Some(text) if !text.contains(|c: char| c.is_ascii_digit()) => match options.safe {
            true => Ok(None),
            false => exec_err!("a text with no digit cannot be cast to a decimal"),
        },
        other => Ok(other),
    });
    Ok(Arc::new(checked.collect::<Result<StringArray>>()?))
}

/// Arrow turns a number that is too large into an infinity.
fn narrowed(values: &ArrayRef, _: &DataType, options: &CastOptions) -> Result<ArrayRef> {
    let narrow = |double: Option<f64>| match double {
        Some(large) if large.is_finite() && (large as f32).is_infinite() => match options.safe {
            true => Ok(None),
            false => exec_err!("{large:e} is out of range for a cast to Float32"),
        },
        other => Ok(other.map(|double| double as f32)),
    };
    let singles = values.as_primitive::<Float64Type>().iter().map(narrow);
    Ok(Arc::new(singles.collect::<Result<Float32Array>>()?))
}

/// From days Arrow multiplies without a check for overflow, and from seconds with one.
fn in_seconds(values: &ArrayRef, _: &DataType, _: &CastOptions) -> Result<ArrayRef> {
    let days = values.as_primitive::<Date32Type>();
    Ok(Arc::new(days.unary::<_, TimestampSecondType>(|days| {
        i64::from(days) * 86_400
    })))
}

/// Arrow divides towards zero, which moves a time before 1970 forwards.
fn floored(values: &ArrayRef, to: &DataType, options: &CastOptions) -> Result<ArrayRef> {
    let per_second = |kind: &DataType| match kind {
        DataType::Timestamp(TimeUnit::Nanosecond, _) => 1_000_000_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000_000,
        DataType::Timestamp(TimeUnit::Millisecond, _) => 1_000,
        _ => 1,
    };
    let step: i64 = per_second(values.data_type()) / per_second(to);
    let counts = cast_with_options(values, &DataType::Int64, options)?;
    let floor = |count: i64| count.saturating_sub(count.rem_euclid(step));
    let counts = counts.as_primitive::<Int64Type>();
    let counts = counts.unary::<_, Int64Type>(floor);
    Ok(cast_with_options(&counts, values.data_type(), options)?)
}
