//! Fits a caller's Arrow batch to a type: columns by name, values by the rules for any input.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{
    DataType, Field, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
};
use ferryline_protocol::{Column, ColumnType, Error, Random, Result, TypeDef};
use serde_json::Value;

use super::builder::BATCH_BYTES;
use super::column_builder::ColumnBuilder;
use super::datum::{Datum, Dialect};
use super::recast::recast;
use super::row::{Cell, MAX_ROW_BYTES, generate, row_too_large};
use super::types::without_null;
use super::{BATCH_ROWS, RowSchema, array_bytes, arrow_type, batch_bytes, field_to_json};

/// The batch in the table's schema, piece by piece. Errors count its first row as `first_row`.
pub fn conform<'a>(
    batch: &'a RecordBatch,
    row_schema: &'a RowSchema,
    random: &'a Random,
    first_row: usize,
) -> Result<impl Iterator<Item = Result<RecordBatch>> + 'a> {
    conform_pieces(batch, row_schema, random, first_row, false)
}

/// The same for rows that were stored or checked before, and so may have a hidden key.
pub fn conform_stored<'a>(
    batch: &'a RecordBatch,
    row_schema: &'a RowSchema,
    random: &'a Random,
    first_row: usize,
) -> Result<impl Iterator<Item = Result<RecordBatch>> + 'a> {
    conform_pieces(batch, row_schema, random, first_row, true)
}

fn conform_pieces<'a>(
    batch: &'a RecordBatch,
    row_schema: &'a RowSchema,
    random: &'a Random,
    first_row: usize,
    may_be_hidden: bool,
) -> Result<impl Iterator<Item = Result<RecordBatch>> + 'a> {
    let def = &row_schema.def.def;
    let sources = source_columns(batch, def, may_be_hidden)?;
    let piece = move |(start, rows): (usize, usize)| {
        let mut columns = Vec::with_capacity(sources.len());
        for (position, source) in sources.iter().enumerate() {
            let column = match source {
                Some(at) => convert(
                    batch.schema_ref().field(*at),
                    &batch.column(*at).slice(start, rows),
                    def,
                    position,
                ),
                None => build(def, position, rows, |_, push| {
                    match def.generated(position) {
                        Some(what) => {
                            push(&generate(what, random, sources.iter().map(Option::is_some)))
                        }
                        None => push(&Cell::Absent.datum(def, position)?),
                    }
                }),
            };
            columns
                .push(column.map_err(|(row, error)| error.with("row", first_row + start + row))?);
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

/// For each stored column, the position of its values in the batch.
fn source_columns(
    batch: &RecordBatch,
    def: &TypeDef,
    may_be_hidden: bool,
) -> Result<Vec<Option<usize>>> {
    let columns = def.stored_columns();
    let mut sources = vec![None; columns.len()];
    for (at, field) in batch.schema_ref().fields().iter().enumerate() {
        let stored = columns
            .iter()
            .position(|column| may_be_hidden && column.name == *field.name());
        let position = stored.map_or_else(|| def.position(field.name()), Ok)?;
        let column = &columns[position];
        let refuse = |fault: String| {
            Error::invalid(format!("column {} of {} {fault}", column.name, def.name()))
                .with("type", def.name())
                .with("column", &*column.name)
        };
        if sources[position].replace(at).is_some() {
            return Err(refuse("is given twice".to_owned()));
        }
        if !converts(field.data_type(), &column.kind) {
            let fault = format!("is {}, not {}", column.kind, field.data_type());
            return Err(refuse(fault).with_hint(format!("give {}", arrow_type(&column.kind))));
        }
    }
    Ok(sources)
}

/// Whether values of this Arrow type mean something as `kind`. Each must still fit exactly.
fn converts(from: &DataType, kind: &ColumnType) -> bool {
    use ColumnType as To;
    use DataType::*;
    let is_binary = matches!(from, Binary | LargeBinary | BinaryView | FixedSizeBinary(_));
    match (from, without_null(kind).0) {
        (Null, _) | (_, To::Json) => true,
        (Dictionary(_, values), _) => converts(values, kind),
        (List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _), To::List(kind)) => {
            converts(item.data_type(), kind)
        }
        (
            List(item) | LargeList(item) | FixedSizeList(item, _),
            To::Vector(_) | To::HalfVector(_),
        ) => item.data_type().is_numeric() || item.data_type().is_null(),
        (Struct(given), To::Struct(fields)) => given.iter().enumerate().all(|(at, part)| {
            let field = fields.iter().find(|field| field.name == *part.name());
            let is_first = given
                .find(part.name())
                .is_some_and(|(first, _)| first == at);
            is_first && field.is_some_and(|field| converts(part.data_type(), &field.kind))
        }),
        (Map(entry, _), To::Map(kind)) => matches!(entry.data_type(), Struct(pair)
            if pair.len() == 2 && pair[0].data_type().is_string() && converts(pair[1].data_type(), kind)),
        // A string holds the times and decimals that are too fine or too large for any other type.
        (_, To::String) => from.is_string() || from.is_temporal() || from.is_decimal(),
        (_, To::Binary) | (Binary | LargeBinary | BinaryView | FixedSizeBinary(16), To::Uuid) => {
            is_binary
        }
        (_, To::Bool) => *from == Boolean,
        (Date32 | Date64 | Timestamp(..), To::Date)
        | (Date32 | Timestamp(..), To::Timestamp)
        | (Date32 | Timestamp(_, None), To::DateTime)
        | (Time32(_) | Time64(_), To::Time)
        | (Duration(_) | Interval(_), To::Duration) => true,
        (_, To::Date | To::Timestamp | To::DateTime | To::Time | To::Duration | To::Uuid) => {
            from.is_string()
        }
        (_, To::Decimal(..)) => from.is_numeric() || from.is_string(),
        (_, kind) => kind.is_number() && from.is_numeric(),
    }
}

/// Whether a column of this type would take every value.
pub fn holds_all(field: &Field, array: &ArrayRef, kind: &ColumnType) -> bool {
    let holds = |row| {
        value_of(field, array, row, kind).is_ok_and(|value| match cell_of(&value, array, kind) {
            Cell::Json(value, dialect) => Datum::from_json(value, kind, dialect).is_some(),
            Cell::Text(text) => Datum::from_text(text, kind).is_some(),
            _ => true,
        })
    };
    converts(array.data_type(), kind)
        && (recast(array, kind, true).is_some() || (0..array.len()).all(holds))
}

/// A failure comes with its row.
type Built = Result<ArrayRef, (usize, Error)>;

/// Values are read one by one only where that is the way to tell whether they fit.
fn convert(field: &Field, array: &ArrayRef, def: &TypeDef, position: usize) -> Built {
    let Column { kind, nullable, .. } = &def.stored_columns()[position];
    recast(array, kind, *nullable).map(Ok).unwrap_or_else(|| {
        build(def, position, array.len(), |row, push| {
            push(&cell_of(&value_of(field, array, row, kind)?, array, kind).datum(def, position)?)
        })
    })
}

/// JSON is still its text.
fn value_of(field: &Field, array: &ArrayRef, row: usize, kind: &ColumnType) -> Result<Value> {
    if *kind == ColumnType::Duration
        && array.is_valid(row)
        && let DataType::Interval(_) = array.data_type()
    {
        let spans = arrow::compute::cast(
            &array.slice(row, 1),
            &DataType::Interval(IntervalUnit::MonthDayNano),
        );
        let IntervalMonthDayNano {
            months,
            days,
            nanoseconds,
        } = spans
            .map_err(Error::internal)?
            .as_primitive::<IntervalMonthDayNanoType>()
            .value(0);
        if months == 0 {
            return Ok((chrono::TimeDelta::days(days.into())
                + chrono::TimeDelta::nanoseconds(nanoseconds))
            .to_string()
            .into());
        }
    }
    match is_text(array.data_type()) {
        true => super::cell_to_json(array, row),
        false => field_to_json(field, array, row),
    }
}

fn cell_of<'a>(value: &'a Value, array: &ArrayRef, kind: &ColumnType) -> Cell<'a> {
    match value {
        Value::String(text) if *kind == ColumnType::Json && is_text(array.data_type()) => {
            Cell::Text(text)
        }
        _ => Cell::of_json(value, Dialect::Arrow),
    }
}

fn is_text(data_type: &DataType) -> bool {
    data_type.is_string()
        || matches!(data_type, DataType::Dictionary(_, values) if values.is_string())
}

fn build(
    def: &TypeDef,
    position: usize,
    rows: usize,
    value: impl Fn(usize, &mut dyn FnMut(&Datum<'_>) -> Result<()>) -> Result<()>,
) -> Built {
    let kind = &def.stored_columns()[position].kind;
    let (mut column, mut bytes) = (ColumnBuilder::new(kind, rows), 0);
    let mut push = |datum: &Datum<'_>| {
        bytes += datum.bytes(kind);
        match bytes <= i32::MAX as usize {
            true => column.push(datum),
            false => Err(row_too_large().with_hint("send smaller batches")),
        }
    };
    (0..rows).try_for_each(|row| value(row, &mut push).map_err(|error| (row, error)))?;
    column.finish().map_err(|error| (0, error))
}
