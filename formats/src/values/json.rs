//! Arrow values as JSON, in the spellings that writes accept.

use arrow::array::{Array, AsArray, RecordBatch, StructArray};
use arrow::compute::cast;
use arrow::datatypes::*;
use arrow::util::display::array_value_to_string;
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, NaiveDate, SecondsFormat};
use ferryline_protocol::{Error, Result};
use half::f16;
use serde_json::{Map, Number, Value};

use super::holds_json;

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
        object.insert(field.name().clone(), field_to_json(field, column, row)?);
    }
    Ok(object.into())
}

/// One value of a field, which may be marked as holding JSON.
pub fn field_to_json(field: &Field, array: &dyn Array, row: usize) -> Result<Value> {
    Ok(match cell_to_json(array, row)? {
        Value::String(text) if holds_json(field) => {
            serde_json::from_str(&text).unwrap_or(text.into())
        }
        value => value,
    })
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
        DataType::Float16 => float16(array.as_primitive::<Float16Type>().value(row)),
        DataType::Float32 => float32(array.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => float64(array.as_primitive::<Float64Type>().value(row)),
        DataType::Utf8 => array.as_string::<i32>().value(row).into(),
        DataType::Binary => binary(array.as_binary::<i32>().value(row)),
        DataType::FixedSizeBinary(_)
            if let Ok(id) = uuid::Uuid::from_slice(array.as_fixed_size_binary().value(row)) =>
        {
            id.to_string().into()
        }
        DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
            cell_to_json(&recast(&DataType::Binary)?, 0)?
        }
        DataType::Date32 => date(array.as_primitive::<Date32Type>().value(row).into()),
        DataType::Date64 => match integer()? {
            millis if millis % MILLIS_PER_DAY == 0 => date(millis / MILLIS_PER_DAY),
            millis => timestamp(millis, TimeUnit::Millisecond, true),
        },
        DataType::Timestamp(unit, zone) => timestamp(integer()?, *unit, zone.is_some()),
        DataType::List(item) => items(item, &array.as_list::<i32>().value(row))?,
        DataType::LargeList(item) => items(item, &array.as_list::<i64>().value(row))?,
        DataType::Map(entry, _) => entries(entry, &array.as_map().value(row))?,
        DataType::FixedSizeList(item, _) => items(item, &array.as_fixed_size_list().value(row))?,
        DataType::Struct(fields) => object(fields, array.as_struct().columns(), row)?,
        DataType::Dictionary(_, values) => cell_to_json(&recast(values)?, 0)?,
        // A decimal too: most readers of JSON would round a number.
        _ => (array_value_to_string(array, row).map_err(unreadable)?).into(),
    })
}

fn items(field: &Field, array: &dyn Array) -> Result<Value> {
    (0..array.len())
        .map(|item| field_to_json(field, array, item))
        .collect()
}

/// An object, unless its keys are no strings or repeat. Then it is an array of its entries.
fn entries(field: &Field, entries: &StructArray) -> Result<Value> {
    let mut object = Map::new();
    if let ([keys, values], [_, value]) = (entries.columns(), &entries.fields()[..])
        && keys.data_type().is_string()
    {
        for at in 0..entries.len() {
            if let Value::String(key) = cell_to_json(keys, at)? {
                object.insert(key, field_to_json(value, values, at)?);
            }
        }
        if object.len() == entries.len() {
            return Ok(object.into());
        }
    }
    items(field, entries)
}

fn binary(bytes: &[u8]) -> Value {
    BASE64_STANDARD.encode(bytes).into()
}

/// JSON has no numbers for NaN and the infinities, and null would hide them.
fn float64(value: f64) -> Value {
    match Number::from_f64(value) {
        Some(number) => number.into(),
        None if value.is_nan() => "NaN".into(),
        None if value > 0.0 => "Infinity".into(),
        None => "-Infinity".into(),
    }
}

/// The shortest digits that read back as the same single: 0.1, not 0.10000000149011612.
fn float32(value: f32) -> Value {
    let shortest = value.to_string().parse().ok();
    let shortest = shortest.filter(|double: &f64| *double as f32 == value);
    float64(shortest.unwrap_or(value.into()))
}

fn float16(value: f16) -> Value {
    let mut roundings =
        (0..5).filter_map(|places| format!("{:.places$e}", f64::from(value)).parse().ok());
    float64(
        roundings
            .find(|double| f16::from_f64(*double) == value)
            .unwrap_or(value.into()),
    )
}

/// A day outside the calendar's range stays a count of days.
fn date(days: i64) -> Value {
    let day = i32::try_from(days)
        .ok()
        .and_then(NaiveDate::from_epoch_days);
    day.map_or(days.into(), |day| day.to_string().into())
}

fn timestamp(count: i64, unit: TimeUnit, is_utc: bool) -> Value {
    let time = match unit {
        TimeUnit::Second => DateTime::from_timestamp(count, 0),
        TimeUnit::Millisecond => DateTime::from_timestamp_millis(count),
        TimeUnit::Microsecond => DateTime::from_timestamp_micros(count),
        TimeUnit::Nanosecond => Some(DateTime::from_timestamp_nanos(count)),
    };
    let text = time.map(|time| time.to_rfc3339_opts(SecondsFormat::AutoSi, true));
    text.map_or(count.into(), |text| {
        if is_utc {
            &text
        } else {
            text.trim_end_matches('Z')
        }
        .into()
    })
}
