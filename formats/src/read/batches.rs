//! Files whose rows come as Arrow batches. A row's number, from 1, stands in for its line.

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Field, Schema};
use ferryline_protocol::{Error, Result};
use serde_json::Value;

use super::filter::Filter;
use super::options::Options;
use super::parse::{Chunk, Rows};
use super::unpack::Unpacked;
use super::{ipc, parquet};
use crate::Format;
use crate::read::Reserve;
use crate::values::{BATCH_ROWS, Cell, Dialect, conform, repeated, row_to_json, single_cell};

/// A bad row has the rest of its piece converted again, so pieces are short after one.
const SHORT_PIECE_ROWS: usize = 64;

/// Gives `visit` each batch. It gets one even if the file has no rows.
pub fn read(
    file: Unpacked<'_>,
    options: &Options,
    max_bytes: u64,
    reserve: Reserve<'_>,
    mut visit: impl FnMut(&RecordBatch) -> Result<()>,
) -> Result<()> {
    let read = match file.format {
        Format::Parquet => parquet::read(file.input, options, max_bytes, reserve, &mut visit),
        _ => ipc::read(file.input, options, reserve, &mut visit),
    };
    read.map_err(|error| options.in_file(error))
}

pub struct Batches<'r, 'a> {
    rows: &'r mut Rows<'a>,
    next_line: u64,
    /// Each column's target, and the filter, once the first batch has shown the columns.
    columns: Option<(Vec<Option<usize>>, Option<Filter<'a>>)>,
}

impl<'r, 'a> Batches<'r, 'a> {
    pub fn new(rows: &'r mut Rows<'a>) -> Self {
        Self {
            rows,
            next_line: 1,
            columns: None,
        }
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let (job, fields) = (self.rows.job, batch.schema_ref().fields());
        let (targets, filter) = match &self.columns {
            Some(columns) => columns,
            None => {
                let names: Vec<String> = fields.iter().map(|field| field.name().clone()).collect();
                let targets = job.columns().targets(&names)?;
                let filter = Filter::of_arrow(job, &names, &targets, fields)?;
                self.columns.insert((targets, filter))
            }
        };
        let mut loaded = loaded_columns(self.rows, targets, batch)?;
        let mut lines: Vec<u64> = (self.next_line..).take(batch.num_rows()).collect();
        self.next_line += batch.num_rows() as u64;
        if let Some(filter) = filter {
            let kept = filter.kept_of(batch)?;
            loaded = filter_record_batch(&loaded, &kept).map_err(Error::internal)?;
            lines = lines
                .into_iter()
                .zip(&kept)
                .filter_map(|(line, keep)| (keep == Some(true)).then_some(line))
                .collect();
        }
        self.convert(&loaded, &lines)
    }

    /// Sets aside the first row of a batch.
    fn reject(&mut self, line: u64, error: Error, batch: &RecordBatch) -> Result<()> {
        let (row, job) = (row_to_json(batch, 0).unwrap_or_default(), self.rows.job);
        let cell_of = |target: usize| {
            let value = row.get(&job.row_schema.def.def.columns()[target].name);
            value.map_or(Cell::Absent, |value| Cell::of_json(value, Dialect::Arrow))
        };
        self.rows.reject(line, error, cell_of, || row.clone())
    }

    fn convert(&mut self, batch: &RecordBatch, lines: &[u64]) -> Result<()> {
        let (job, mut start, mut length) = (self.rows.job, 0, BATCH_ROWS);
        loop {
            let piece = batch.slice(start, length.min(batch.num_rows() - start));
            let Some(conformed) = conform(&piece, job.row_schema, job.random, 0)?.next() else {
                return Ok(());
            };
            match conformed {
                Ok(rows) => {
                    let lines = lines[start..][..rows.num_rows()].to_vec();
                    (start, length) = (start + lines.len(), (2 * length).min(BATCH_ROWS));
                    job.host.send(Chunk { rows, lines })?;
                }
                Err(error) => match error.detail("row").and_then(Value::as_u64) {
                    // The rows ahead of the bad one go first.
                    Some(bad @ 1..) => length = bad as usize,
                    _ => {
                        self.reject(lines[start], error.without("row"), &piece)?;
                        (start, length) = (start + 1, SHORT_PIECE_ROWS);
                    }
                },
            }
        }
    }
}

/// The batch's columns under the names that they are loaded into, and then its partitions.
fn loaded_columns(
    rows: &Rows<'_>,
    targets: &[Option<usize>],
    batch: &RecordBatch,
) -> Result<RecordBatch> {
    let def = &rows.job.row_schema.def.def;
    let (mut fields, mut arrays) = (Vec::new(), Vec::new());
    for (at, target) in targets
        .iter()
        .enumerate()
        .filter_map(|(at, target)| Some((at, (*target)?)))
    {
        fields.push(
            batch
                .schema_ref()
                .field(at)
                .clone()
                .with_name(&def.columns()[target].name)
                .with_nullable(true),
        );
        arrays.push(batch.column(at).clone());
    }
    for (target, value) in rows
        .partitions
        .iter()
        .filter(|(target, _)| !targets.contains(target))
    {
        if let Some(target) = *target {
            let values = repeated(&single_cell(def, target, *value)?, batch.num_rows())?;
            fields.push(Field::new(
                &def.columns()[target].name,
                values.data_type().clone(),
                true,
            ));
            arrays.push(values);
        }
    }
    RecordBatch::try_new(Schema::new(fields).into(), arrays)
        .map_err(|_| Error::invalid("the file has no column to load"))
}
