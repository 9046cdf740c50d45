//! Turns a whole Arrow array into the one that a column stores, without looking at values one by one.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeListArray, ListArray, MapArray, StructArray, UInt32Array,
    make_array, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, FieldRef, Float16Type, Float32Type, Float64Type,
    Time64MicrosecondType,
};
use arrow::error::ArrowError;
use ferryline_protocol::{Column, ColumnType};

use super::arrow_type;
use super::types::without_null;

const DAY_MICROS: i64 = 86_400_000_000;

/// `None` if a value may not fit, or has to be read by itself to tell. The array's type must be one
/// that converts to `kind`.
pub fn recast(array: &ArrayRef, kind: &ColumnType, nullable: bool) -> Option<ArrayRef> {
    let to = arrow_type(kind);
    let recast = match (array.data_type(), kind, &to) {
        (DataType::Null, ..) => new_null_array(&to, array.len()),
        (DataType::Dictionary(_, values), ..) => {
            return recast(&cast(array, values)?, kind, nullable);
        }
        (_, ColumnType::Json, _) => return None,
        (_, ColumnType::List(item), DataType::List(field)) => {
            let (offsets, items) = items_of(array)?;
            let (kind, nullable) = without_null(item);
            let items = recast(&items, kind, nullable)?;
            Arc::new(
                ListArray::try_new(field.clone(), offsets, items, array.nulls().cloned()).ok()?,
            )
        }
        (_, _, DataType::FixedSizeList(field, length)) => vectors(array, field, *length)?,
        (DataType::Struct(_), ColumnType::Struct(fields), DataType::Struct(to)) => {
            let parts = struct_parts(array.as_struct(), fields)?;
            Arc::new(StructArray::try_new(to.clone(), parts, array.nulls().cloned()).ok()?)
        }
        (DataType::Map(..), ColumnType::Map(value), DataType::Map(field, _)) => {
            maps(array, field, value)?
        }
        _ => Some(scalars(array, &to)?).filter(|values| is_in_range(values))?,
    };
    (nullable || recast.null_count() == 0).then_some(recast)
}

/// A cast that fails where Arrow's default would give null.
pub fn strict_cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let strict = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    cast_with_options(array, to, &strict)
}

fn cast(array: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    strict_cast(array, to).ok()
}

/// A cast has lost nothing if it can be undone.
fn scalars(array: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    use DataType::*;
    let from = array.data_type();
    match (from, to) {
        _ if from == to => Some(array.clone()),
        (_, Utf8) => cast(array, to).filter(|_| from.is_string()),
        (_, Binary) => cast(array, to),
        (BinaryView, FixedSizeBinary(_)) => cast(&cast(array, &Binary)?, to),
        // The count is of UTC in any zone, and with none it is taken as UTC.
        (Timestamp(unit, zone), Timestamp(_, wanted)) if zone != wanted => {
            let counts = array
                .to_data()
                .into_builder()
                .data_type(Timestamp(*unit, wanted.clone()));
            scalars(&make_array(counts.build().ok()?), to)
        }
        (Float16 | Float32 | Float64, Float16 | Float32 | Float64) => {
            cast(array, to).filter(|floats| finite_count(floats) == finite_count(array))
        }
        // Arrow would round these, or overflow, in ways that casting back does not show.
        _ if from.is_string() || from.is_floating() || (from.is_decimal() && to.is_floating()) => {
            None
        }
        (Timestamp(..), Date32) | (Date32, Timestamp(..)) | (Interval(_), _) => None,
        _ => cast(array, to).filter(|values| cast(values, from).as_ref() == Some(array)),
    }
}

/// Null slots count too.
fn finite_count(floats: &dyn Array) -> usize {
    fn count<T: ArrowPrimitiveType>(
        floats: &dyn Array,
        is_finite: impl Fn(T::Native) -> bool,
    ) -> usize {
        let values = floats.as_primitive::<T>().values().iter();
        values.filter(|float| is_finite(**float)).count()
    }
    match floats.data_type() {
        DataType::Float16 => count::<Float16Type>(floats, half::f16::is_finite),
        DataType::Float32 => count::<Float32Type>(floats, f32::is_finite),
        _ => count::<Float64Type>(floats, f64::is_finite),
    }
}

fn is_in_range(values: &dyn Array) -> bool {
    match values.data_type() {
        DataType::Decimal128(digits, _) => values
            .as_primitive::<Decimal128Type>()
            .validate_decimal_precision(*digits)
            .is_ok(),
        DataType::Time64(_) => {
            let times = values.as_primitive::<Time64MicrosecondType>();
            times
                .iter()
                .flatten()
                .all(|time| (0..DAY_MICROS).contains(&time))
        }
        _ => true,
    }
}

/// The offsets of any kind of list from zero, and just the items that they span.
fn items_of(array: &ArrayRef) -> Option<(OffsetBuffer<i32>, ArrayRef)> {
    let widened = |offsets: &[i32]| Vec::from_iter(offsets.iter().map(|at| i64::from(*at)));
    let (offsets, items): (Vec<i64>, &dyn Array) = match array.data_type() {
        DataType::List(_) => (
            widened(array.as_list::<i32>().offsets()),
            array.as_list::<i32>().values(),
        ),
        DataType::LargeList(_) => (
            array.as_list::<i64>().offsets().to_vec(),
            array.as_list::<i64>().values(),
        ),
        DataType::Map(..) => (widened(array.as_map().offsets()), array.as_map().entries()),
        DataType::FixedSizeList(_, length) => {
            let offsets = (0..=array.len() as i64).map(|row| row * i64::from(*length));
            (offsets.collect(), array.as_fixed_size_list().values())
        }
        _ => return None,
    };
    let (start, end) = (*offsets.first()?, *offsets.last()?);
    let from_zero = offsets.iter().map(|at| i32::try_from(at - start).ok());
    let offsets = OffsetBuffer::new(from_zero.collect::<Option<Vec<_>>>()?.into());
    Some((offsets, items.slice(start as usize, (end - start) as usize)))
}

fn vectors(array: &ArrayRef, field: &FieldRef, length: i32) -> Option<ArrayRef> {
    let (offsets, mut items) = items_of(array)?;
    let mut lengths = offsets.lengths().enumerate();
    lengths
        .all(|(row, found)| array.is_null(row) || found == length as usize)
        .then_some(())?;
    if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
        // A null vector needs numbers too, and borrows those of another.
        let donor = nulls.valid_indices().next()?;
        let start = |row| offsets[if nulls.is_valid(row) { row } else { donor }] as u32;
        let places = (0..array.len())
            .map(start)
            .flat_map(|start| start..start + length as u32);
        items = take(&items, &UInt32Array::from_iter_values(places), None).ok()?;
    }
    let items = scalars(&items, field.data_type())?;
    (items.null_count() == 0 && finite_count(&items) == items.len()).then_some(())?;
    let vectors = FixedSizeListArray::try_new(field.clone(), length, items, array.nulls().cloned());
    Some(Arc::new(vectors.ok()?))
}

fn struct_parts(given: &StructArray, fields: &[Column]) -> Option<Vec<ArrayRef>> {
    let part = |field: &Column| {
        let part = match given.column_by_name(&field.name) {
            Some(part) => recast(part, &field.kind, true)?,
            None => new_null_array(&arrow_type(&field.kind), given.len()),
        };
        let nulls = NullBuffer::union(given.nulls(), part.nulls());
        let own_nulls = nulls.as_ref().map_or(0, NullBuffer::null_count) - given.null_count();
        // SQL reads a field without looking at its struct.
        let part = part.to_data().into_builder().nulls(nulls).build().ok()?;
        (field.nullable || own_nulls == 0).then(|| make_array(part))
    };
    fields.iter().map(part).collect()
}

fn maps(array: &ArrayRef, field: &FieldRef, value: &ColumnType) -> Option<ArrayRef> {
    let ((offsets, entries), (kind, nullable)) = (items_of(array)?, without_null(value));
    let ([keys, values], DataType::Struct(fields)) =
        (entries.as_struct_opt()?.columns(), field.data_type())
    else {
        return None;
    };
    let keys = recast(keys, &ColumnType::String, false)?;
    let are_distinct = |ends: &[i32]| {
        let mut seen = std::collections::HashSet::new();
        (ends[0]..ends[1]).all(|at| seen.insert(keys.as_string::<i32>().value(at as usize)))
    };
    offsets.windows(2).all(are_distinct).then_some(())?;
    let entries = StructArray::try_new(
        fields.clone(),
        vec![keys, recast(values, kind, nullable)?],
        None,
    );
    let maps = MapArray::try_new(
        field.clone(),
        offsets,
        entries.ok()?,
        array.nulls().cloned(),
        false,
    );
    Some(Arc::new(maps.ok()?))
}
