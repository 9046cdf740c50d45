//! Arrow values as JSON, in the spellings that writes accept.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::*;
use arrow::util::display::array_value_to_string;
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, NaiveDate, SecondsFormat};
use ferryline_protocol::{Error, Result};
use serde_json::{Map, Number, Value};

const MILLIS_PER_DAY: i64 = 86_400_000;

/// A row as an object, with its columns in order and its nulls written out.
pub fn row_to_json(batch: &RecordBatch, row: usize) -> Result<Value> {
    object(batch.schema_ref().fields(), batch.columns(), row)
}

/// Each row of each batch.
pub fn rows_to_json(batches: &[RecordBatch]) -> impl Iterator<Item = Result<Value>> {
    let rows = |batch| (0..RecordBatch::num_rows(batch)).map(move |row| row_to_json(batch, row));
    batches.iter().flat_map(rows)
}

fn object(fields: &Fields, columns: &[arrow::array::ArrayRef], row: usize) -> Result<Value> {
    let mut object = Map::with_capacity(fields.len());
    for (field, column) in fields.iter().zip(columns) {
        object.insert(field.name().clone(), cell_to_json(column, row)?);
    }
    Ok(object.into())
}

/// One value.
pub fn cell_to_json(array: &dyn Array, row: usize) -> Result<Value> {
    if array.is_null(row) {
        return Ok(Value::Null);
    }
    let unreadable = |fault| Error::invalid(format!("a value has no JSON form: {fault}"));
    let recast = |to: &DataType| cast(&array.slice(row, 1), to).map_err(unreadable);
    let integer = || {
        Ok::<_, Error>(
            recast(&DataType::Int64)?
                .as_primitive::<Int64Type>()
                .value(0),
        )
    };
    Ok(match array.data_type() {
        DataType::Null => Value::Null,
        DataType::Boolean => array.as_boolean().value(row).into(),
        DataType::Int32 => array.as_primitive::<Int32Type>().value(row).into(),
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row).into(),
        DataType::UInt64 => array.as_primitive::<UInt64Type>().value(row).into(),
        other if other.is_integer() => integer()?.into(),
        DataType::Float16 => cell_to_json(&recast(&DataType::Float32)?, 0)?,
        DataType::Float32 => float32(array.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => float64(array.as_primitive::<Float64Type>().value(row)),
        DataType::Utf8 => array.as_string::<i32>().value(row).into(),
        DataType::Binary => binary(array.as_binary::<i32>().value(row)),
        DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
            cell_to_json(&recast(&DataType::Binary)?, 0)?
        }
        DataType::Date32 => date(array.as_primitive::<Date32Type>().value(row).into()),
        DataType::Date64 => match integer()? {
            millis if millis % MILLIS_PER_DAY == 0 => date(millis / MILLIS_PER_DAY),
            millis => timestamp(millis, TimeUnit::Millisecond),
        },
        DataType::Timestamp(unit, _) => timestamp(integer()?, *unit),
        DataType::List(_) => items(&array.as_list::<i32>().value(row))?,
        DataType::LargeList(_) => items(&array.as_list::<i64>().value(row))?,
        DataType::FixedSizeList(..) => items(&array.as_fixed_size_list().value(row))?,
        DataType::Struct(fields) => object(fields, array.as_struct().columns(), row)?,
        DataType::Dictionary(_, values) => cell_to_json(&recast(values)?, 0)?,
        // A decimal too: most readers of JSON would round a number.
        _ => (array_value_to_string(array, row).map_err(unreadable)?).into(),
    })
}

fn items(array: &dyn Array) -> Result<Value> {
    let items = (0..array.len()).map(|item| cell_to_json(array, item));
    items.collect()
}

pub(super) fn binary(bytes: &[u8]) -> Value {
    BASE64_STANDARD.encode(bytes).into()
}

/// JSON has no numbers for NaN and the infinities, and null would hide them.
pub(super) fn float64(value: f64) -> Value {
    match Number::from_f64(value) {
        Some(number) => number.into(),
        None if value.is_nan() => "NaN".into(),
        None if value > 0.0 => "Infinity".into(),
        None => "-Infinity".into(),
    }
}

/// The shortest digits that read back as the same single: 0.1, not 0.10000000149011612.
pub(super) fn float32(value: f32) -> Value {
    let shortest = value.to_string().parse().ok();
    let shortest = shortest.filter(|double: &f64| *double as f32 == value);
    float64(shortest.unwrap_or(value.into()))
}

/// A day outside the calendar's range stays a count of days.
pub(super) fn date(days: i64) -> Value {
    let day = i32::try_from(days)
        .ok()
        .and_then(NaiveDate::from_epoch_days);
    day.map_or(days.into(), |day| day.to_string().into())
}

pub(super) fn timestamp(count: i64, unit: TimeUnit) -> Value {
    let time = match unit {
        TimeUnit::Second => DateTime::from_timestamp(count, 0),
        TimeUnit::Millisecond => DateTime::from_timestamp_millis(count),
        TimeUnit::Microsecond => DateTime::from_timestamp_micros(count),
        TimeUnit::Nanosecond => Some(DateTime::from_timestamp_nanos(count)),
    };
    let text = time.map(|time| time.to_rfc3339_opts(SecondsFormat::AutoSi, true));
    text.map_or(count.into(), Value::from)
}
