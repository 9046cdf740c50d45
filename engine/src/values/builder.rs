//! Builds Arrow batches from rows. A row goes in whole or not at all.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, BooleanBuilder, Date32Builder, FixedSizeListArray, Float32Array,
    Float32Builder, Float64Builder, Int32Builder, Int64Builder, ListArray, NullBufferBuilder,
    RecordBatch, StringBuilder, TimestampMicrosecondBuilder,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::FieldRef;
use ferryline_protocol::text::{excerpt, shortened};
use ferryline_protocol::{ColumnType, Error, ErrorCode, Result, TypeDef};
use serde_json::Value;

use super::datum::Datum;
use super::{UTC, item_field};
use crate::ambient::Ambient;
use crate::format::BATCH_ROWS;
use crate::table::Layout;

/// The largest row. It keeps every batch within Arrow's 32-bit offsets.
pub const MAX_ROW_BYTES: usize = 64 << 20;
pub const BATCH_BYTES: usize = 8 << 20;

/// What the input holds for one column of one row.
#[derive(Clone, Copy)]
pub enum Cell<'a> {
    /// The input does not mention the column.
    Absent,
    Null,
    Json(&'a Value),
    Text(&'a str),
}

impl<'a> Cell<'a> {
    pub fn of_json(value: &'a Value) -> Self {
        match value {
            Value::Null => Self::Null,
            value => Self::Json(value),
        }
    }

    /// Checks the cell against the column at `position`.
    pub(super) fn datum(self, def: &TypeDef, position: usize) -> Result<Datum<'a>> {
        let column = &def.columns()[position];
        let subject = || format!("column {} of {}", column.name, def.name());
        let mistyped = |found: Value, wanted| {
            let message = format!(
                "{} is {}, and {} is not",
                subject(),
                column.kind,
                excerpt(&found)
            );
            Error::invalid(message)
                .with_hint(wanted)
                .with("value", shortened(found))
        };
        let checked = match self {
            Self::Json(value) => Datum::from_json(value, &column.kind)
                .map_err(|wanted| mistyped(value.clone(), wanted)),
            Self::Text(text) => {
                Datum::from_text(text, &column.kind).map_err(|wanted| mistyped(text.into(), wanted))
            }
            Self::Absent | Self::Null if column.nullable => Ok(Datum::Null),
            Self::Absent | Self::Null => {
                let state = if let Self::Null = self {
                    "null"
                } else {
                    "missing"
                };
                Err(match def.key().any(|key| key == column) {
                    true => Error::invalid(format!("key {} is {state}", subject()))
                        .with_hint("every row needs its whole key"),
                    false => Error::invalid(format!("{} is {state}", subject()))
                        .with_hint("give a value; only a column whose type ends in ? may be null"),
                })
            }
        };
        checked.map_err(|error| (error.with("type", def.name())).with("column", &*column.name))
    }
}

/// An array of one value, checked against the column at `position`.
pub fn single_cell(def: &TypeDef, position: usize, cell: Cell<'_>) -> Result<ArrayRef> {
    let datum = cell.datum(def, position)?;
    if datum.bytes() > MAX_ROW_BYTES {
        return Err(row_too_large());
    }
    let mut column = ColumnBuilder::new(&def.columns()[position].kind, 1);
    column.push(&datum)?;
    column.finish()
}

pub(super) fn generated_id(ambient: &Ambient) -> Datum<'static> {
    Datum::Text(format!("{:016x}{:016x}", ambient.random(), ambient.random()).into())
}

pub(super) fn row_too_large() -> Error {
    let message = format!("a row is larger than {} MiB", MAX_ROW_BYTES >> 20);
    Error::new(ErrorCode::TooLarge, message).with_hint("store large values outside the table")
}

pub struct RowBuilder<'a> {
    layout: &'a Layout,
    ambient: &'a Ambient,
    columns: Vec<ColumnBuilder>,
    rows: usize,
    bytes: usize,
}

impl<'a> RowBuilder<'a> {
    pub fn new(layout: &'a Layout, ambient: &'a Ambient, expected_rows: usize) -> Self {
        let rows = expected_rows.min(BATCH_ROWS);
        let columns = layout.def.def.columns().iter();
        Self {
            layout,
            ambient,
            columns: columns.map(|c| ColumnBuilder::new(&c.kind, rows)).collect(),
            rows: 0,
            bytes: 0,
        }
    }

    pub fn push_json(&mut self, row: &Value) -> Result<()> {
        let def = &self.layout.def.def;
        let Value::Object(fields) = row else {
            let message = format!("a row of {} is {}", def.name(), excerpt(row));
            return Err(Error::invalid(message).with_hint("give an object of column values"));
        };
        let mut cells = vec![Cell::Absent; def.columns().len()];
        for (place, (name, value)) in fields.iter().enumerate() {
            let in_order = def.columns().get(place).is_some_and(|c| c.name == *name);
            let position = if in_order { place } else { def.position(name)? };
            cells[position] = Cell::of_json(value);
        }
        self.push_cells(&cells)
    }

    /// `cells` has one for each of the type's columns, in order.
    pub fn push_cells(&mut self, cells: &[Cell<'_>]) -> Result<()> {
        let def = &self.layout.def.def;
        let mut row = Vec::with_capacity(cells.len());
        let mut bytes = 0;
        for (position, cell) in cells.iter().enumerate() {
            let datum = match cell {
                Cell::Absent if def.generates(position) => generated_id(self.ambient),
                cell => cell.datum(def, position)?,
            };
            bytes += match def.columns()[position].kind {
                // Even a null vector takes its full length.
                ColumnType::Vector(length) => 4 * length as usize,
                _ => datum.bytes(),
            };
            row.push(datum);
        }
        if bytes > MAX_ROW_BYTES {
            return Err(row_too_large());
        }
        for (column, datum) in self.columns.iter_mut().zip(&row) {
            column.push(datum)?;
        }
        self.rows += 1;
        self.bytes += bytes;
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.rows >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    /// Takes the rows pushed so far.
    pub fn flush(&mut self) -> Result<RecordBatch> {
        (self.rows, self.bytes) = (0, 0);
        let columns = self.columns.iter_mut().map(ColumnBuilder::finish);
        let schema = self.layout.shape.arrow.clone();
        RecordBatch::try_new(schema, columns.collect::<Result<_>>()?).map_err(Error::internal)
    }
}

pub(super) enum ColumnBuilder {
    String(StringBuilder),
    Bool(BooleanBuilder),
    Int32(Int32Builder),
    Int64(Int64Builder),
    Float32(Float32Builder),
    Float64(Float64Builder),
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
    Binary(BinaryBuilder),
    List {
        field: FieldRef,
        items: Box<Self>,
        lengths: Vec<usize>,
        nulls: NullBufferBuilder,
    },
    Vector {
        length: usize,
        floats: Vec<f32>,
        nulls: NullBufferBuilder,
    },
}

impl ColumnBuilder {
    pub fn new(kind: &ColumnType, rows: usize) -> Self {
        match kind {
            ColumnType::String => Self::String(StringBuilder::with_capacity(rows, 0)),
            ColumnType::Bool => Self::Bool(BooleanBuilder::with_capacity(rows)),
            ColumnType::Int32 => Self::Int32(Int32Builder::with_capacity(rows)),
            ColumnType::Int64 => Self::Int64(Int64Builder::with_capacity(rows)),
            ColumnType::Float32 => Self::Float32(Float32Builder::with_capacity(rows)),
            ColumnType::Float64 => Self::Float64(Float64Builder::with_capacity(rows)),
            ColumnType::Date => Self::Date(Date32Builder::with_capacity(rows)),
            ColumnType::Timestamp => {
                Self::Timestamp(TimestampMicrosecondBuilder::with_capacity(rows).with_timezone(UTC))
            }
            ColumnType::Binary => Self::Binary(BinaryBuilder::with_capacity(rows, 0)),
            ColumnType::List(item) => Self::List {
                field: item_field(item),
                items: Box::new(Self::new(item, rows)),
                lengths: Vec::with_capacity(rows),
                nulls: NullBufferBuilder::new(rows),
            },
            ColumnType::Vector(length) => Self::Vector {
                length: *length as usize,
                floats: Vec::new(),
                nulls: NullBufferBuilder::new(rows),
            },
        }
    }

    /// The datum has been checked against the column's type, so the casts lose nothing.
    pub fn push(&mut self, datum: &Datum<'_>) -> Result<()> {
        match (self, datum) {
            (column, Datum::Null) => column.push_null(),
            (Self::String(column), Datum::Text(text)) => column.append_value(text),
            (Self::Bool(column), Datum::Bool(flag)) => column.append_value(*flag),
            (Self::Int32(column), Datum::Int(value)) => column.append_value(*value as i32),
            (Self::Int64(column), Datum::Int(value)) => column.append_value(*value),
            (Self::Float32(column), Datum::Float(value)) => column.append_value(*value as f32),
            (Self::Float64(column), Datum::Float(value)) => column.append_value(*value),
            (Self::Date(column), Datum::Int(days)) => column.append_value(*days as i32),
            (Self::Timestamp(column), Datum::Int(micros)) => column.append_value(*micros),
            (Self::Binary(column), Datum::Bytes(bytes)) => column.append_value(bytes),
            (
                Self::List {
                    items,
                    lengths,
                    nulls,
                    ..
                },
                Datum::List(values),
            ) => {
                values.iter().try_for_each(|value| items.push(value))?;
                lengths.push(values.len());
                nulls.append_non_null();
            }
            (Self::Vector { floats, nulls, .. }, Datum::Vector(values)) => {
                floats.extend(values);
                nulls.append_non_null();
            }
            _ => return Err(Error::internal("a value met a column of another type")),
        }
        Ok(())
    }

    fn push_null(&mut self) {
        match self {
            Self::String(column) => column.append_null(),
            Self::Bool(column) => column.append_null(),
            Self::Int32(column) => column.append_null(),
            Self::Int64(column) => column.append_null(),
            Self::Float32(column) => column.append_null(),
            Self::Float64(column) => column.append_null(),
            Self::Date(column) => column.append_null(),
            Self::Timestamp(column) => column.append_null(),
            Self::Binary(column) => column.append_null(),
            Self::List { lengths, nulls, .. } => {
                lengths.push(0);
                nulls.append_null();
            }
            Self::Vector {
                length,
                floats,
                nulls,
            } => {
                floats.resize(floats.len() + *length, 0.0);
                nulls.append_null();
            }
        }
    }

    pub fn finish(&mut self) -> Result<ArrayRef> {
        Ok(match self {
            Self::String(column) => Arc::new(column.finish()),
            Self::Bool(column) => Arc::new(column.finish()),
            Self::Int32(column) => Arc::new(column.finish()),
            Self::Int64(column) => Arc::new(column.finish()),
            Self::Float32(column) => Arc::new(column.finish()),
            Self::Float64(column) => Arc::new(column.finish()),
            Self::Date(column) => Arc::new(column.finish()),
            Self::Timestamp(column) => Arc::new(column.finish()),
            Self::Binary(column) => Arc::new(column.finish()),
            Self::List {
                field,
                items,
                lengths,
                nulls,
            } => {
                let offsets = OffsetBuffer::from_lengths(lengths.drain(..));
                let lists =
                    ListArray::try_new(field.clone(), offsets, items.finish()?, nulls.finish());
                Arc::new(lists.map_err(Error::internal)?)
            }
            Self::Vector {
                length,
                floats,
                nulls,
            } => {
                let field = item_field(&ColumnType::Float32);
                let floats = Arc::new(Float32Array::from(std::mem::take(floats)));
                let vectors =
                    FixedSizeListArray::try_new(field, *length as i32, floats, nulls.finish());
                Arc::new(vectors.map_err(Error::internal)?)
            }
        })
    }
}
