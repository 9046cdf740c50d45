//! What the file formats share: rows gather into batches, and bad ones fail the load or are set aside.

use std::io::{BufRead, BufReader, Cursor, Read};
use std::sync::Arc;

use arrow::array::RecordBatch;
use ferryline_protocol::{Error, ErrorCode, Result};
use serde_json::Value;
use tokio::sync::mpsc::Sender;

use super::options::Options;
use super::source::Source;
use super::{Format, Reject, csv, ipc, jsonl, parquet};
use crate::Engine;
use crate::table::Layout;
use crate::values::{MAX_ROW_BYTES, RowBuilder};

const READ_BUFFER_BYTES: usize = 256 << 10;
const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";

pub struct Chunk {
    pub rows: RecordBatch,
    pub lines: Vec<u64>,
}

pub struct Job {
    pub engine: Arc<Engine>,
    pub layout: Arc<Layout>,
    pub options: Arc<Options>,
    pub chunks: Sender<Chunk>,
}

impl Job {
    /// Sends the source's rows as chunks, and returns those that were set aside. It blocks.
    pub fn run(self, source: &mut Source) -> Result<Vec<Reject>> {
        let format = source.format;
        let mut input = self.without_bom(source)?;
        let mut rows = Rows {
            job: &self,
            builder: RowBuilder::new(&self.layout, &self.engine.ambient, 0),
            lines: Vec::new(),
            rejects: Vec::new(),
        };
        match format {
            Format::Csv => csv::parse(&mut input, &mut rows)?,
            Format::Jsonl => jsonl::parse(&mut input, &mut rows)?,
            Format::Parquet => parquet::parse(&mut input, &mut rows)?,
            Format::Arrow => ipc::parse(&mut input, &mut rows)?,
        }
        rows.send()?;
        Ok(rows.rejects)
    }

    fn send(&self, chunk: Chunk) -> Result<()> {
        let sent = self.chunks.blocking_send(chunk);
        sent.map_err(|_| Error::unavailable("the load was cancelled"))
    }

    fn without_bom<R: Read>(&self, mut bytes: R) -> Result<impl BufRead + use<R>> {
        let mut start = Vec::new();
        let read = (&mut bytes).take(3).read_to_end(&mut start);
        read.map_err(|fault| self.options.unreadable(&fault))?;
        if start.starts_with(b"\xff\xfe") || start.starts_with(b"\xfe\xff") {
            let error = Error::invalid("the file is UTF-16").with_hint("save it as UTF-8");
            return Err(self.options.at_line(1, error));
        }
        if start == UTF8_BOM {
            start.clear();
        }
        let bytes = Cursor::new(start).chain(bytes);
        Ok(BufReader::with_capacity(READ_BUFFER_BYTES, bytes))
    }
}

pub struct Rows<'a> {
    pub job: &'a Job,
    builder: RowBuilder<'a>,
    lines: Vec<u64>,
    rejects: Vec<Reject>,
}

impl<'a> Rows<'a> {
    /// Adds the row that `push` converts. `original` is asked for only if the row is set aside.
    pub fn add(
        &mut self,
        line: u64,
        push: impl FnOnce(&mut RowBuilder<'a>) -> Result<()>,
        original: impl FnOnce() -> Value,
    ) -> Result<()> {
        let options = &self.job.options;
        let Err(error) = push(&mut self.builder) else {
            self.lines.push(line);
            return if self.builder.is_full() {
                self.send()
            } else {
                Ok(())
            };
        };
        let error = options.at_line(line, error);
        let has_room = self.rejects.len() < self.job.engine.settings.max_rejects;
        if !(options.set_aside && has_room && error.code() == ErrorCode::Invalid) {
            return Err(options.advise(error));
        }
        let row = original();
        self.rejects.push(Reject { line, error, row });
        Ok(())
    }

    /// Adds rows that are in the table's schema already, from `first_line` on.
    pub fn add_batch(&mut self, first_line: u64, rows: RecordBatch) -> Result<()> {
        let lines = (first_line..).take(rows.num_rows()).collect();
        self.job.send(Chunk { rows, lines })
    }

    fn send(&mut self) -> Result<()> {
        self.job.send(Chunk {
            rows: self.builder.flush()?,
            lines: std::mem::take(&mut self.lines),
        })
    }
}

pub fn line_too_long() -> Error {
    let message = format!("a row is longer than {} MiB", MAX_ROW_BYTES >> 20);
    Error::new(ErrorCode::TooLarge, message)
        .with_hint("check the file's format, and look for a quote that is never closed")
}
