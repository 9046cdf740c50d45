//! The type of a column that an Arrow or a Parquet file has typed.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, Field};
use ferryline_protocol::ColumnType::{self, *};
use ferryline_protocol::text::quoted;
use ferryline_protocol::{Column, Error, Result};

use super::guess::{MAX_DIGITS, VECTOR_FROM, survives};
use crate::values::{UUID, cell_to_json, holds_all, holds_json};

/// The column that holds the values of an Arrow field. Lists of `float32` or `float16` that have a fixed
/// length are vectors.
pub fn column_of(field: &Field) -> Result<Column> {
    let kind = match field.data_type() {
        DataType::FixedSizeList(item, length) if *item.data_type() == DataType::Float32 => {
            Some(Vector(*length as u32))
        }
        DataType::FixedSizeList(item, length) if *item.data_type() == DataType::Float16 => {
            Some(HalfVector(*length as u32))
        }
        _ => kind_of(field, true),
    };
    let kind = kind
        .filter(|kind| kind.to_string().parse().as_ref() == Ok(kind))
        .ok_or_else(|| {
            Error::invalid(format!(
                "no column type holds {}, which is {}",
                quoted(field.name()),
                field.data_type()
            ))
            .with_hint("cast it, and give the fields of a struct plain names")
            .with("column", &**field.name())
        })?;
    Ok(Column::new(field.name(), kind, field.is_nullable()))
}

/// The types to try, best first. The later ones are for values that the first cannot hold, and for
/// other files of the same rows.
pub fn kinds_of(field: &Field, array: &ArrayRef) -> Vec<ColumnType> {
    let own = [false, true]
        .into_iter()
        .filter_map(|allows_null| kind_of(field, allows_null));
    let others = match field.data_type() {
        whole if whole.is_integer() => vec![Int64, UInt64, Float64, Json],
        float if float.is_floating() => vec![Float64, Json],
        _ => vec![String, Json],
    };
    let all = vector_of(field, array).into_iter().chain(own).chain(others);
    all.filter(|kind| kind.to_string().parse().as_ref() == Ok(kind))
        .collect()
}

/// Whether a column of this type gives every value back.
pub fn keeps_all(field: &Field, array: &ArrayRef, kind: &ColumnType) -> bool {
    let is_own = || {
        [false, true]
            .into_iter()
            .any(|allows_null| kind_of(field, allows_null).as_ref() == Some(kind))
    };
    let survives = |row| {
        array.is_null(row) || cell_to_json(array, row).is_ok_and(|value| survives(&value, kind))
    };
    match (kind, float_in(field.data_type())) {
        (Json, _) if !field.data_type().is_string() => true,
        (Json, _) => holds_json(field) && holds_all(field, array, kind),
        (Vector(_), Some(DataType::Float16 | DataType::Float32))
        | (HalfVector(_), Some(DataType::Float16))
        | (_, None) => holds_all(field, array, kind),
        // A load would round to a narrower float.
        (HalfVector(_) | Float16, _) if !is_own() => false,
        _ => holds_all(field, array, kind) && (is_own() || (0..array.len()).all(survives)),
    }
}

/// The float type of a column, or of its items.
fn float_in(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            float_in(item.data_type())
        }
        other => other.is_floating().then_some(other),
    }
}

/// Parquet has no lists of a fixed length, so embeddings come as plain lists of floats.
fn vector_of(field: &Field, array: &ArrayRef) -> Option<ColumnType> {
    let (item, length) = match field.data_type() {
        DataType::FixedSizeList(item, length) => (item, *length as usize),
        DataType::List(item) | DataType::LargeList(item) => {
            let first = (0..array.len()).find(|row| array.is_valid(*row))?;
            let least = if *item.data_type() == DataType::Float64 {
                VECTOR_FROM
            } else {
                2
            };
            (
                item,
                Some(cell_to_json(array, first).ok()?.as_array()?.len())
                    .filter(|length| *length >= least)?,
            )
        }
        _ => return None,
    };
    match item.data_type() {
        DataType::Float16 => Some(HalfVector(length as u32)),
        other => other.is_floating().then_some(Vector(length as u32)),
    }
}

/// `allows_null` is about the items of lists and the values of maps.
fn kind_of(field: &Field, allows_null: bool) -> Option<ColumnType> {
    let item = |field: &Field| {
        let kind = kind_of(field, allows_null)?;
        Some(Box::new(if allows_null {
            Optional(kind.into())
        } else {
            kind
        }))
    };
    Some(match field.data_type() {
        _ if holds_json(field) => Json,
        DataType::Boolean => Bool,
        DataType::Int8 => Int8,
        DataType::Int16 => Int16,
        DataType::Int32 => Int32,
        DataType::Int64 => Int64,
        DataType::UInt8 => UInt8,
        DataType::UInt16 => UInt16,
        DataType::UInt32 => UInt32,
        DataType::UInt64 => UInt64,
        DataType::Float16 => Float16,
        DataType::Float32 => Float32,
        DataType::Float64 => Float64,
        DataType::Decimal32(digits, scale)
        | DataType::Decimal64(digits, scale)
        | DataType::Decimal128(digits, scale)
        | DataType::Decimal256(digits, scale) => {
            Decimal(MAX_DIGITS.min(*digits), (*scale).try_into().ok()?)
        }
        DataType::Date32 | DataType::Date64 => Date,
        DataType::Time32(_) | DataType::Time64(_) => Time,
        DataType::Timestamp(_, None) => DateTime,
        DataType::Timestamp(..) => Timestamp,
        DataType::Duration(_) | DataType::Interval(_) => Duration,
        uuid if *uuid == UUID => Uuid,
        DataType::Binary
        | DataType::LargeBinary
        | DataType::BinaryView
        | DataType::FixedSizeBinary(_) => Binary,
        DataType::Dictionary(_, values) => {
            kind_of(&Field::new("", (**values).clone(), true), allows_null)?
        }
        DataType::Map(entry, _)
            if let DataType::Struct(pair) = entry.data_type()
                && pair.first()?.data_type().is_string() =>
        {
            Map(item(pair.get(1)?)?)
        }
        DataType::List(field)
        | DataType::LargeList(field)
        | DataType::FixedSizeList(field, _)
        | DataType::Map(field, _) => List(item(field)?),
        DataType::Struct(fields) => {
            let part = |field: &Field| {
                Some(Column::new(
                    field.name(),
                    kind_of(field, allows_null)?,
                    true,
                ))
            };
            Struct(
                fields
                    .iter()
                    .map(|field| part(field))
                    .collect::<Option<_>>()?,
            )
        }
        other if other.is_string() || other.is_null() => String,
        _ => return None,
    })
}
