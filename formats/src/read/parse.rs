//! What the file formats share: rows gather into batches, and bad ones fail the load or are set aside.

use std::io::Read;

use arrow::array::RecordBatch;
use ferryline_protocol::{Error, ErrorCode, Mode, Random, Result, Settings};
use serde_json::Value;

use super::batches::Batches;
use super::columns::Columns;
use super::filter::Filter;
use super::options::Options;
use super::rejects::Rejects;
use super::spelling::Reliance;
use super::unpack::unpack;
use super::{Host, Reject, batches, csv, json};
use crate::Format;
use crate::values::{Cell, KeyList, MAX_ROW_BYTES, RowBuilder, RowSchema};

/// Checked rows in the type's schema.
pub struct Chunk {
    /// The rows.
    pub rows: RecordBatch,
    /// The line on which each starts.
    pub lines: Vec<u64>,
}

/// What parsing found, beside the rows to load.
#[derive(Default, Clone)]
pub struct Findings {
    /// The rows that were set aside.
    pub malformed: Rejects,
    /// The keys of those, if the load deletes the rows that it lacks.
    pub spared: KeyList,
    /// The rows that decided how others were read.
    pub reliances: Vec<Reliance>,
}

/// The reading of one file for one type.
pub struct Job<'a> {
    /// The type.
    pub row_schema: &'a RowSchema,
    /// How the file is written, and what to do with bad rows.
    pub options: &'a Options,
    /// The limits.
    pub settings: &'a Settings,
    /// For the ids that are generated.
    pub random: &'a Random,
    /// Takes the rows.
    pub host: &'a dyn Host,
}

impl Job<'_> {
    /// Sends the file's rows to the host, and adds the rest of what it found to `findings`.
    pub fn run(&self, file: &mut dyn Read, findings: Findings) -> Result<Findings> {
        let max_bytes = self.settings.max_decompressed_bytes;
        let file = unpack(file, self.options, max_bytes)?;
        let mut rows = self.rows(findings)?;
        let reserve = |bytes| self.host.reserve(bytes);
        match file.format {
            Format::Csv | Format::Tsv => csv::parse(file, &mut rows)?,
            Format::Jsonl | Format::Json => json::parse(file, &mut rows, &reserve)?,
            Format::Parquet | Format::Arrow => {
                let mut adding = Batches::new(&mut rows);
                batches::read(file, self.options, max_bytes, &reserve, |batch| {
                    adding.add(batch)
                })?;
            }
        }
        rows.send()?;
        Ok(rows.findings)
    }

    /// The same for rows that are Arrow already. There must be one batch at least.
    pub fn run_batches(
        &self,
        mut batches: impl Iterator<Item = Result<RecordBatch>>,
        findings: Findings,
    ) -> Result<Findings> {
        let mut rows = self.rows(findings)?;
        self.options.check_suits(Format::Arrow)?;
        let mut adding = Batches::new(&mut rows);
        let added = batches.try_for_each(|batch| adding.add(&batch?));
        added
            .map_err(|error| self.options.in_file(error))
            .map(|()| rows.findings)
    }

    fn rows(&self, findings: Findings) -> Result<Rows<'_>> {
        Ok(Rows {
            job: self,
            builder: RowBuilder::new(self.row_schema, self.random, 0),
            lines: Vec::new(),
            partitions: self
                .columns()
                .partitions()
                .map_err(|error| self.options.in_file(error))?,
            findings,
        })
    }

    pub(super) fn columns(&self) -> Columns<'_> {
        Columns {
            def: &self.row_schema.def.def,
            options: self.options,
        }
    }

    /// Whether a row is sound and passes the filter.
    pub(super) fn would_load<'c>(
        &self,
        targets: &[Option<usize>],
        filter: Option<&Filter<'_>>,
        cell_at: impl Fn(usize) -> Cell<'c>,
    ) -> bool {
        let fits = |(at, target): (usize, &Option<usize>)| {
            target.is_none_or(|target| cell_at(at).fits(&self.row_schema.def.def, target))
        };
        targets.iter().enumerate().all(fits)
            && filter.is_none_or(|filter| filter.keeps(&cell_at) == Ok(true))
    }
}

pub struct Rows<'a> {
    pub job: &'a Job<'a>,
    builder: RowBuilder<'a>,
    lines: Vec<u64>,
    pub partitions: Vec<(Option<usize>, Cell<'a>)>,
    pub findings: Findings,
}

impl<'a> Rows<'a> {
    /// Adds a row whose cells go to `targets`, unless the filter leaves it out. An error is the row's.
    pub fn add_cells<'c>(
        &mut self,
        line: u64,
        targets: &[Option<usize>],
        filter: Option<&Filter<'_>>,
        cell_at: impl Fn(usize) -> Cell<'c>,
    ) -> Result<()>
    where
        'a: 'c,
    {
        if !filter.map_or(Ok(true), |filter| filter.keeps(&cell_at))? {
            return Ok(());
        }
        let mut cells = vec![Cell::Absent; self.job.row_schema.def.def.columns().len()];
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
        for (target, value) in &self.partitions {
            if let Some(cell @ Cell::Absent) = target.map(|target| &mut cells[target]) {
                *cell = *value;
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
    ) -> Result<()>
    where
        'a: 'c,
    {
        let cell_of = |position| match (
            cell_of(position),
            self.partitions
                .iter()
                .find(|(target, _)| *target == Some(position)),
        ) {
            (Cell::Absent, Some((_, value))) => *value,
            (cell, _) => cell,
        };
        let (options, is_the_rows) = (
            self.job.options,
            error.code() == ErrorCode::Invalid && error.detail("option").is_none(),
        );
        let error = options.at_line(line, error);
        let settings = self.job.settings;
        let has_room = self.findings.malformed.rows.len() < settings.max_rejects;
        if !(options.set_aside && has_room && is_the_rows) {
            return Err(options.advise(error));
        }
        let rule = options
            .rule
            .as_ref()
            .filter(|rule| rule.delete_missing.is_some());
        if (options.mode == Mode::Overwrite || rule.is_some())
            && (rule.is_some_and(|rule| rule.on.is_some())
                || self
                    .findings
                    .spared
                    .push_cells(&self.job.row_schema.def, cell_of)
                    .is_err())
        {
            let hint = "the row's key cannot be read, so the load might delete its stored row; \
                        mend or remove the line, or load without deleting";
            return Err(error.with_hint(hint));
        }
        let reject = Reject::new(line, error, original());
        let bytes = self.findings.malformed.push(reject, settings)?;
        self.job.host.keep(bytes)
    }

    pub fn send_if_full(&mut self) -> Result<()> {
        if self.builder.is_full() {
            self.send()
        } else {
            Ok(())
        }
    }

    fn send(&mut self) -> Result<()> {
        self.job.host.send(Chunk {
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
