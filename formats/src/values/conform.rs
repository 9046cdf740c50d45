//! Fits a caller's Arrow batch to a type: columns by name, values by the rules for any input.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float32Type};
use arrow::util::display::array_value_to_string;
use ferryline_protocol::{Column, ColumnType, Error, Random, Result, TypeDef};
use serde_json::Value;

use super::builder::{BATCH_BYTES, ColumnBuilder};
use super::json::cell_to_json;
use super::row::{Cell, MAX_ROW_BYTES, generated_id, row_too_large};
use super::{RowSchema, array_bytes, arrow_type, batch_bytes};
use crate::values::BATCH_ROWS;

/// The batch in the table's schema, piece by piece. Errors count its first row as `first_row`.
pub fn conform<'a>(
    batch: &'a RecordBatch,
    row_schema: &'a RowSchema,
    random: &'a Random,
    first_row: usize,
) -> Result<impl Iterator<Item = Result<RecordBatch>> + 'a> {
    let def = &row_schema.def.def;
    let sources = source_columns(batch, def)?;
    let piece = move |(start, rows): (usize, usize)| {
        let mut columns = Vec::with_capacity(sources.len());
        for (position, source) in sources.iter().enumerate() {
            let source = source.map(|array| array.slice(start, rows));
            columns.push(match source {
                Some(array) if fits(&array, &def.columns()[position]) => array,
                source => convert(source, def, position, rows, random)
                    .map_err(|(row, error)| error.with("row", first_row + start + row))?,
            });
        }
        let piece = RecordBatch::try_new(row_schema.arrow.clone(), columns);
        let piece = piece.map_err(Error::internal)?;
        match rows == 1 && batch_bytes(&piece) > MAX_ROW_BYTES {
            true => Err(row_too_large().with("row", first_row + start)),
            false => Ok(piece),
        }
    };
    Ok(pieces(batch).map(piece))
}

/// Runs of rows that are small enough for one batch, as starts and lengths.
fn pieces(batch: &RecordBatch) -> impl Iterator<Item = (usize, usize)> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let mut rows = (batch.num_rows() - start).min(BATCH_ROWS);
        let bytes = |rows| {
            let columns = batch.columns().iter();
            (columns.map(|array| array_bytes(&array.slice(start, rows)))).sum::<usize>()
        };
        while rows > 1 && bytes(rows) > BATCH_BYTES {
            rows /= 2;
        }
        start += rows;
        (rows > 0).then_some((start - rows, rows))
    })
}

/// For each of the type's columns, the batch's column of that name.
fn source_columns<'a>(batch: &'a RecordBatch, def: &TypeDef) -> Result<Vec<Option<&'a ArrayRef>>> {
    let mut sources = vec![None; def.columns().len()];
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let position = def.position(field.name())?;
        let column = &def.columns()[position];
        let refuse = |fault: String| {
            Error::invalid(format!("column {} of {} {fault}", column.name, def.name()))
                .with("type", def.name())
                .with("column", &*column.name)
        };
        if sources[position].replace(array).is_some() {
            return Err(refuse("is given twice".to_owned()));
        }
        if !converts(array.data_type(), &column.kind) {
            let fault = format!("is {}, not {}", column.kind, array.data_type());
            return Err(refuse(fault).with_hint(format!("give {}", arrow_type(&column.kind))));
        }
    }
    Ok(sources)
}

/// Whether values of this Arrow type mean something as `kind`. Each must still fit exactly.
fn converts(from: &DataType, kind: &ColumnType) -> bool {
    use DataType::*;
    let is_binary = matches!(from, Binary | LargeBinary | BinaryView | FixedSizeBinary(_));
    match (from, kind) {
        (Null, _) => true,
        (Dictionary(_, values), _) => converts(values, kind),
        (List(item) | LargeList(item) | FixedSizeList(item, _), _) => match kind {
            ColumnType::List(kind) => converts(item.data_type(), kind),
            ColumnType::Vector(_) => item.data_type().is_numeric(),
            _ => false,
        },
        (_, ColumnType::String) => from.is_string(),
        (_, ColumnType::Binary) => is_binary,
        (_, ColumnType::Bool) => *from == Boolean,
        (_, ColumnType::Date) => {
            matches!(from, Date32 | Date64 | Timestamp(..)) || from.is_string()
        }
        (_, ColumnType::Timestamp) => matches!(from, Timestamp(..) | Date32) || from.is_string(),
        (_, ColumnType::List(_) | ColumnType::Vector(_)) => false,
        _ => from.is_numeric(),
    }
}

/// Whether the array can be stored as it is.
fn fits(array: &ArrayRef, column: &Column) -> bool {
    *array.data_type() == arrow_type(&column.kind)
        && (column.nullable || array.null_count() == 0)
        && items_are_sound(array)
}

fn items_are_sound(array: &dyn Array) -> bool {
    if let Some(vectors) = array.as_fixed_size_list_opt() {
        let floats = vectors.values().as_primitive::<Float32Type>();
        return floats.null_count() == 0 && floats.values().iter().all(|float| float.is_finite());
    }
    array.as_list_opt::<i32>().is_none_or(|lists| {
        let offsets = lists.value_offsets();
        let (start, end) = (offsets[0] as usize, offsets[lists.len()] as usize);
        let items = lists.values().slice(start, end - start);
        items.null_count() == 0 && items_are_sound(&items)
    })
}

/// Such values are read from their digits, as a file's are, so that no float rounds them first.
fn holds_decimals(kind: &DataType) -> bool {
    use DataType::{Dictionary, FixedSizeList, LargeList, List};
    match kind {
        List(item) | LargeList(item) | FixedSizeList(item, _) => holds_decimals(item.data_type()),
        Dictionary(_, values) => holds_decimals(values),
        other => other.is_decimal(),
    }
}

/// The slow road, value by value. A failure comes with its row.
fn convert(
    source: Option<ArrayRef>,
    def: &TypeDef,
    position: usize,
    rows: usize,
    random: &Random,
) -> Result<ArrayRef, (usize, Error)> {
    let mut column = ColumnBuilder::new(&def.columns()[position].kind, rows);
    let mut bytes = 0;
    let as_digits = (source.as_ref()).is_some_and(|array| holds_decimals(array.data_type()));
    let mut push = |row| {
        let value = source
            .as_ref()
            .map(|array| match as_digits && array.is_valid(row) {
                true => Ok(array_value_to_string(array, row)
                    .map_err(Error::internal)?
                    .into()),
                false => cell_to_json(array, row),
            });
        let value = value.transpose()?;
        let datum = match &value {
            None if def.generates(position) => generated_id(random),
            None => Cell::Absent.datum(def, position)?,
            Some(Value::String(digits)) if as_digits => Cell::Text(digits).datum(def, position)?,
            Some(value) => Cell::of_json(value).datum(def, position)?,
        };
        bytes += datum.bytes();
        match bytes <= i32::MAX as usize {
            true => column.push(&datum),
            false => Err(row_too_large().with_hint("send smaller batches")),
        }
    };
    (0..rows).try_for_each(|row| push(row).map_err(|error| (row, error)))?;
    column.finish().map_err(|error| (0, error))
}
