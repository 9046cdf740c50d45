//! Parquet.

mod footer;
mod legacy;

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::{RecordBatch, RecordBatchReader};
use ferryline_protocol::{Error, Result};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::ParquetMetaData;

use super::options::Options;
use super::unpack::{Input, check_unpacked, temporary_copy};
use crate::read::{Reserve, Visit};
use crate::values::batch_bytes;

/// About what a byte of a footer takes once it is decoded.
const FOOTER_GROWTH: usize = 8;
/// The reader holds one page of each column, and writers make them of about 1 MiB.
const PAGES_BYTES: u64 = 64 << 20;
/// The reader recurses over a nested schema.
const STACK_BYTES: usize = 32 << 20;

pub fn read(
    mut input: Input<'_>,
    options: &Options,
    max_bytes: u64,
    reserve: Reserve<'_>,
    visit: Visit<'_>,
) -> Result<()> {
    let mut copy = temporary_copy(&mut input, options)?;
    let length = guarded(|| footer::length(&mut copy))?;
    reserve(FOOTER_GROWTH * length as usize)?;
    guarded(|| footer::check(&mut copy, length))?;
    stacker::maybe_grow(STACK_BYTES, STACK_BYTES, || {
        read_copy(copy, max_bytes, reserve, visit)
    })
}

fn read_copy(copy: File, max_bytes: u64, reserve: Reserve<'_>, visit: Visit<'_>) -> Result<()> {
    let bytes = guarded(|| copy.try_clone())?;
    let file = guarded(|| legacy::mended(ArrowReaderMetadata::load(&copy, Default::default())?))?;
    guarded(|| refuse_joined(bytes, file.metadata()))?;
    let sizes = file
        .metadata()
        .row_groups()
        .iter()
        .map(|group| group.total_byte_size().max(0) as u64);
    check_unpacked(sizes.clone().fold(0, u64::saturating_add), max_bytes)?;
    let pages = sizes.max().unwrap_or(0).min(PAGES_BYTES) as usize;
    let resident = file.metadata().memory_size() + pages;
    reserve(resident)?;
    let file = guarded(|| legacy::in_microseconds(&copy, file))??;
    let mut batches =
        guarded(|| ParquetRecordBatchReaderBuilder::new_with_metadata(copy, file).build())?;
    visit(&RecordBatch::new_empty(batches.schema()))?;
    while let Some(batch) = guarded(|| batches.next().transpose())? {
        reserve(resident + 2 * batch_bytes(&batch))?;
        visit(&batch)?;
    }
    Ok(())
}

/// Of two files that were joined, the second's footer would describe the first's pages, and the
/// second's rows would go unread. The seam then lies after those pages.
fn refuse_joined(mut file: File, footer: &ParquetMetaData) -> io::Result<()> {
    const SEAM: &[u8] = b"PAR1PAR1";
    let chunks = footer.row_groups().iter().flat_map(|group| group.columns());
    let ends = chunks
        .map(|chunk| chunk.byte_range())
        .map(|(start, length)| start.saturating_add(length));
    file.seek(SeekFrom::Start(ends.max().unwrap_or(1)))?;
    let mut last = 0_u64;
    for byte in BufReader::new(file).bytes() {
        last = last << 8 | u64::from(byte?);
        if last.to_be_bytes() == SEAM {
            return Err(io::Error::other("it is several files in one"));
        }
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
