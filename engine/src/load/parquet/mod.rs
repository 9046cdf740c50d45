//! Parquet. A row's number, from 1, stands in for its line.

mod footer;

use std::fs::File;
use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::{RecordBatch, RecordBatchReader};
use ferryline_protocol::{Error, Result};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::ipc::add;
use super::parse::Rows;
use crate::sql::with_deep_stack;

pub fn parse(input: &mut impl Read, rows: &mut Rows<'_>) -> Result<()> {
    let mut copy = tempfile::tempfile().map_err(|fault| {
        Error::unavailable(format!("cannot make a temporary file: {fault}"))
            .with_hint("set TMPDIR to a folder with room")
    })?;
    std::io::copy(input, &mut copy).map_err(|fault| rows.job.options.unreadable(&fault))?;
    guarded(|| footer::check(&mut copy))?;
    with_deep_stack(|| read(copy, rows))
}

fn read(copy: File, rows: &mut Rows<'_>) -> Result<()> {
    let mut batches = guarded(|| ParquetRecordBatchReaderBuilder::try_new(copy)?.build())?;
    let mut line = 1;
    add(rows, &RecordBatch::new_empty(batches.schema()), line)?;
    while let Some(batch) = guarded(|| batches.next().transpose())? {
        add(rows, &batch, line)?;
        line += batch.num_rows() as u64;
    }
    Ok(())
}

fn guarded<T, E: ToString>(step: impl FnOnce() -> Result<T, E>) -> Result<T> {
    let fault = match catch_unwind(AssertUnwindSafe(step)) {
        Ok(Ok(decoded)) => return Ok(decoded),
        Ok(Err(fault)) => fault.to_string(),
        Err(_) => "its pages do not fit its schema".to_owned(),
    };
    Err(
        Error::invalid(format!("the input is no valid Parquet: {fault}"))
            .with_hint("check that the file is whole"),
    )
}
