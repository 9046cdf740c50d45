//! Builds Arrow batches from rows. A row goes in whole or not at all.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, BooleanBuilder, Date32Builder, FixedSizeListArray, Float32Array,
    Float32Builder, Float64Builder, Int32Builder, Int64Builder, ListArray, NullBufferBuilder,
    RecordBatch, StringBuilder, TimestampMicrosecondBuilder,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::FieldRef;
use ferryline_protocol::{ColumnType, Error, Random, Result, TypeDef};
use serde_json::Value;

use super::datum::Datum;
use super::row::{check_row, json_cells, row_too_large};
use super::{Cell, LooseRow, MAX_ROW_BYTES, RowSchema, UTC, item_field};
use crate::values::BATCH_ROWS;

/// The most that a batch of converted rows takes, unless one row is larger.
pub const BATCH_BYTES: usize = 8 << 20;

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

/// The rows as one batch.
pub fn batch_of(row_schema: &RowSchema, rows: &[LooseRow<'_>]) -> Result<RecordBatch> {
    let column = |(position, column): (usize, &ferryline_protocol::Column)| {
        let mut builder = ColumnBuilder::new(&column.kind, rows.len());
        rows.iter()
            .try_for_each(|row| builder.push(&row[position]))?;
        builder.finish()
    };
    let columns = row_schema.def.def.columns().iter().enumerate().map(column);
    let schema = row_schema.arrow.clone();
    RecordBatch::try_new(schema, columns.collect::<Result<_>>()?).map_err(Error::internal)
}

/// Checks rows one by one, and gathers them into batches.
pub struct RowBuilder<'a> {
    row_schema: &'a RowSchema,
    random: &'a Random,
    columns: Vec<ColumnBuilder>,
    rows: usize,
    bytes: usize,
}

impl<'a> RowBuilder<'a> {
    /// `random` makes the ids that rows leave out.
    pub fn new(row_schema: &'a RowSchema, random: &'a Random, expected_rows: usize) -> Self {
        let rows = expected_rows.min(BATCH_ROWS);
        let columns = row_schema.def.def.columns().iter();
        Self {
            row_schema,
            random,
            columns: columns.map(|c| ColumnBuilder::new(&c.kind, rows)).collect(),
            rows: 0,
            bytes: 0,
        }
    }

    /// Adds a row that is a JSON object.
    pub fn push_json(&mut self, row: &Value) -> Result<()> {
        self.push_cells(&json_cells(&self.row_schema.def.def, row)?)
    }

    /// `cells` has one for each of the type's columns, in order.
    pub fn push_cells(&mut self, cells: &[Cell<'_>]) -> Result<()> {
        let mut row = Vec::with_capacity(cells.len());
        let bytes = check_row(&self.row_schema.def.def, self.random, cells, &mut row)?;
        for (column, datum) in self.columns.iter_mut().zip(&row) {
            column.push(datum)?;
        }
        self.rows += 1;
        self.bytes += bytes;
        Ok(())
    }

    /// Whether it is time to [`flush`](Self::flush).
    pub fn is_full(&self) -> bool {
        self.rows >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    /// Takes the rows pushed so far.
    pub fn flush(&mut self) -> Result<RecordBatch> {
        (self.rows, self.bytes) = (0, 0);
        let columns = self.columns.iter_mut().map(ColumnBuilder::finish);
        let schema = self.row_schema.arrow.clone();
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
    #[deny(clippy::wildcard_enum_match_arm)]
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
            _ => super::unlisted(kind),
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
