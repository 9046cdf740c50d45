//! Builds Arrow batches from rows. A row goes in whole or not at all.

use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt32Array};
use arrow::compute::take;
use ferryline_protocol::text::quoted;
use ferryline_protocol::{ColumnType, Error, Random, Result, TypeDef};
use serde_json::Value;

use super::column_builder::ColumnBuilder;
use super::datum::{Datum, Dialect};
use super::row::{check_row, json_cells, row_too_large};
use super::types::wanted;
use super::{Cell, LooseRow, MAX_ROW_BYTES, RowSchema};
use crate::values::BATCH_ROWS;

/// The most that a batch of converted rows takes, unless one row is larger.
pub const BATCH_BYTES: usize = 8 << 20;

/// An array of one value, checked against the column at `position`.
pub fn single_cell(def: &TypeDef, position: usize, cell: Cell<'_>) -> Result<ArrayRef> {
    let datum = cell.datum(def, position)?;
    if datum.bytes(&def.columns()[position].kind) > MAX_ROW_BYTES {
        return Err(row_too_large());
    }
    let mut column = ColumnBuilder::new(&def.columns()[position].kind, 1);
    column.push(&datum)?;
    column.finish()
}

/// An array of one value, this many times.
pub fn repeated(single: &ArrayRef, rows: usize) -> Result<ArrayRef> {
    take(single, &UInt32Array::from(vec![0; rows]), None).map_err(Error::internal)
}

/// Reads each text as a value of one type. One that is none is null if `is_lenient`.
pub fn parse_texts(texts: &StringArray, kind: &ColumnType, is_lenient: bool) -> Result<ArrayRef> {
    let mut column = ColumnBuilder::new(kind, 0);
    for text in texts {
        match text.map(|text| (text, Datum::from_text(text, kind))) {
            Some((_, Some(datum))) => column.push(&datum)?,
            Some((text, None)) if !is_lenient => {
                return Err(Error::invalid(format!("{} is no {kind}", quoted(text)))
                    .with_hint(wanted(kind)));
            }
            _ => column.push(&Datum::Null)?,
        }
    }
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
    let columns = row_schema
        .def
        .def
        .stored_columns()
        .iter()
        .enumerate()
        .map(column);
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
        let columns = row_schema.def.def.stored_columns().iter();
        Self {
            row_schema,
            random,
            columns: columns.map(|c| ColumnBuilder::new(&c.kind, rows)).collect(),
            rows: 0,
            bytes: 0,
        }
    }

    /// Adds a row that is a JSON object.
    pub fn push_json(&mut self, row: &Value, dialect: Dialect) -> Result<()> {
        self.push_cells(&json_cells(&self.row_schema.def.def, row, dialect)?)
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
