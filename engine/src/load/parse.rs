//! What the file formats share: rows gather into batches, and bad ones fail the load or are set aside.

use std::sync::Arc;

use arrow::array::RecordBatch;
use ferryline_protocol::{Error, ErrorCode, Mode, Result};
use serde_json::Value;
use tokio::sync::mpsc::Sender;

use super::batches::Batches;
use super::columns::Columns;
use super::decoding::Decoding;
use super::filter::Filter;
use super::options::Options;
use super::rejects::Rejects;
use super::source::Source;
use super::spelling::Reliance;
use super::unpack::unpack;
use super::{Reject, batches, csv, json};
use crate::values::{Cell, KeyList, Layout, MAX_ROW_BYTES, RowBuilder};
use crate::{Engine, Format};

pub struct Chunk {
    pub rows: RecordBatch,
    pub lines: Vec<u64>,
}

/// What parsing found, beside the rows to load.
#[derive(Default, Clone)]
pub struct Findings {
    pub malformed: Rejects,
    /// The keys of those, if the load is an overwrite.
    pub spared: KeyList,
    pub reliances: Vec<Reliance>,
}

pub struct Job {
    pub engine: Arc<Engine>,
    pub layout: Arc<Layout>,
    pub options: Arc<Options>,
    pub chunks: Sender<Chunk>,
}

impl Job {
    /// Sends the source's rows as chunks, and returns the rest of what it found. It blocks.
    pub fn run(self, source: &mut Source) -> Result<Findings> {
        let max_bytes = self.engine.settings.max_decompressed_bytes;
        let file = unpack(source, &self.options, max_bytes)?;
        let mut rows = Rows {
            job: &self,
            builder: RowBuilder::new(&self.layout, &self.engine.ambient, 0),
            lines: Vec::new(),
            findings: Findings::default(),
        };
        let memory = Decoding(Some(self.engine.memory.work.hold()));
        match file.format {
            Format::Csv | Format::Tsv => csv::parse(file, &mut rows)?,
            Format::Jsonl | Format::Json => json::parse(file, &mut rows, &memory)?,
            Format::Parquet | Format::Arrow => {
                let mut adding = Batches::new(&mut rows);
                batches::read(file, &self.options, max_bytes, &memory, |batch| {
                    adding.add(batch)
                })?;
            }
        }
        rows.send()?;
        Ok(rows.findings)
    }

    pub fn columns(&self) -> Columns<'_> {
        Columns {
            def: &self.layout.def.def,
            options: &self.options,
        }
    }

    /// Whether a row is sound and passes the filter.
    pub fn would_load<'c>(
        &self,
        targets: &[Option<usize>],
        filter: Option<&Filter<'_>>,
        cell_at: impl Fn(usize) -> Cell<'c>,
    ) -> bool {
        let fits = |(at, target): (usize, &Option<usize>)| {
            target.is_none_or(|target| cell_at(at).fits(&self.layout.def.def, target))
        };
        targets.iter().enumerate().all(fits)
            && filter.is_none_or(|filter| filter.keeps(&cell_at) == Ok(true))
    }

    pub fn send(&self, chunk: Chunk) -> Result<()> {
        let sent = self.chunks.blocking_send(chunk);
        sent.map_err(|_| Error::unavailable("the load was cancelled"))
    }
}

pub struct Rows<'a> {
    pub job: &'a Job,
    builder: RowBuilder<'a>,
    lines: Vec<u64>,
    pub findings: Findings,
}

impl Rows<'_> {
    /// Adds a row whose cells go to `targets`, unless the filter leaves it out. An error is the row's.
    pub fn add_cells<'c>(
        &mut self,
        line: u64,
        targets: &[Option<usize>],
        filter: Option<&Filter<'_>>,
        cell_at: impl Fn(usize) -> Cell<'c>,
    ) -> Result<()> {
        if !filter.map_or(Ok(true), |filter| filter.keeps(&cell_at))? {
            return Ok(());
        }
        let mut cells = vec![Cell::Absent; self.job.layout.def.def.columns().len()];
        for (position, target) in (0..)
            .zip(targets)
            .filter_map(|(at, target)| Some((at, (*target)?)))
        {
            if !matches!(
                std::mem::replace(&mut cells[target], cell_at(position)),
                Cell::Absent
            ) {
                return Err(self.job.columns().given_twice(target));
            }
        }
        self.builder.push_cells(&cells)?;
        self.lines.push(line);
        Ok(())
    }

    /// Sets a row aside, or else fails the load with its error. `cell_of` gives what the row has
    /// for one of the type's columns.
    pub fn reject<'c>(
        &mut self,
        line: u64,
        error: Error,
        cell_of: impl Fn(usize) -> Cell<'c>,
        original: impl FnOnce() -> Value,
    ) -> Result<()> {
        let (options, is_the_rows) = (
            &self.job.options,
            error.code() == ErrorCode::Invalid && error.detail("option").is_none(),
        );
        let error = options.at_line(line, error);
        let settings = &self.job.engine.settings;
        let has_room = self.findings.malformed.rows.len() < settings.max_rejects;
        if !(options.set_aside && has_room && is_the_rows) {
            return Err(options.advise(error));
        }
        if options.mode == Mode::Overwrite
            && (self
                .findings
                .spared
                .push_cells(&self.job.layout.def, cell_of))
            .is_err()
        {
            let hint = "the row's key cannot be read, so an overwrite might delete its stored row; \
                        mend or remove the line, or upsert";
            return Err(error.with_hint(hint));
        }
        let row = original();
        self.findings
            .malformed
            .push(Reject { line, error, row }, &self.job.engine)
    }

    pub fn send_if_full(&mut self) -> Result<()> {
        if self.builder.is_full() {
            self.send()
        } else {
            Ok(())
        }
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
