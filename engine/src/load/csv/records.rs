//! Splits CSV into records with `csv-core`, and adds what that does not report: whether a field
//! was quoted, which tells an empty string from null, and whether its quotes were sound.

use std::io::BufRead;

use csv_core::ReadFieldResult;
use ferryline_protocol::{Error, Result};

use crate::load::options::Options;
use crate::load::parse::line_too_long;
use crate::values::MAX_ROW_BYTES;

pub struct Field<'a> {
    pub bytes: &'a [u8],
    pub quoted: bool,
}

#[derive(Default)]
pub struct Record {
    pub line: u64,
    bytes: Vec<u8>,
    /// Each field's place in `bytes`, and whether it was quoted.
    fields: Vec<(std::ops::Range<usize>, bool)>,
}

impl Record {
    pub fn fields(&self) -> impl ExactSizeIterator<Item = Field<'_>> {
        self.fields.iter().map(|(range, quoted)| Field {
            bytes: &self.bytes[range.clone()],
            quoted: *quoted,
        })
    }

    /// Whether it holds only commas and spaces, as a spreadsheet saves an empty row.
    pub fn is_blank(&self) -> bool {
        (self.fields()).all(|field| !field.quoted && field.bytes.trim_ascii().is_empty())
    }
}

#[derive(Default)]
struct LineCounter {
    breaks: u64,
    after_return: bool,
}

impl LineCounter {
    fn pass(&mut self, bytes: &[u8]) {
        for byte in bytes {
            self.breaks += u64::from(*byte == b'\r' || (*byte == b'\n' && !self.after_return));
            self.after_return = *byte == b'\r';
        }
    }
}

pub struct Records<'a, R> {
    input: &'a mut R,
    options: &'a Options,
    parser: csv_core::Reader,
    lines: LineCounter,
    record: Record,
    /// The current field as the file spells it.
    raw: Vec<u8>,
}

impl<'a, R: BufRead> Records<'a, R> {
    pub fn new(input: &'a mut R, options: &'a Options) -> Self {
        Self {
            input,
            options,
            parser: csv_core::Reader::new(),
            lines: LineCounter::default(),
            record: Record::default(),
            raw: Vec::new(),
        }
    }

    pub fn next(&mut self) -> Result<Option<&Record>> {
        if !self.skip_blank_lines()? {
            return Ok(None);
        }
        self.record.line = self.lines.breaks + 1;
        self.record.fields.clear();
        while !self.read_field()? {}
        Ok(Some(&self.record))
    }

    /// Returns whether any input is left.
    fn skip_blank_lines(&mut self) -> Result<bool> {
        loop {
            let buffer = self.input.fill_buf();
            let buffer = buffer.map_err(|fault| self.options.unreadable(&fault))?;
            let blank = buffer.iter().take_while(|b| b"\r\n".contains(b)).count();
            if blank == 0 {
                return Ok(!buffer.is_empty());
            }
            self.lines.pass(&buffer[..blank]);
            self.input.consume(blank);
        }
    }

    /// Returns whether the field ends its record.
    fn read_field(&mut self) -> Result<bool> {
        let record = &mut self.record;
        let fail = |error| Err(self.options.at_line(record.line, error));
        let start = record.fields.last().map_or(0, |(range, _)| range.end);
        let mut end = start;
        self.raw.clear();
        let (ends_record, ends_file) = loop {
            if end + record.fields.len() * size_of::<(usize, usize)>() > MAX_ROW_BYTES {
                return fail(line_too_long());
            }
            if end == record.bytes.len() {
                record.bytes.resize(2 * end + 1024, 0);
            }
            let buffer = self.input.fill_buf();
            let buffer = buffer.map_err(|fault| self.options.unreadable(&fault))?;
            let (result, read, written) = self.parser.read_field(buffer, &mut record.bytes[end..]);
            let ends_file = buffer.is_empty();
            self.raw.extend_from_slice(&buffer[..read]);
            self.input.consume(read);
            end += written;
            match result {
                ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => {}
                ReadFieldResult::Field { record_end } => break (record_end, ends_file),
                ReadFieldResult::End => break (true, true),
            }
        };
        self.lines.pass(&self.raw);
        let terminator = usize::from(!ends_file);
        let raw = &self.raw[..self.raw.len().saturating_sub(terminator)];
        let quoted = raw.starts_with(b"\"");
        if quoted && !is_soundly_quoted(raw, &record.bytes[start..end]) {
            // The rows that follow cannot be told apart, so this is never set aside.
            return fail(
                Error::invalid("a quoted cell does not end with its closing quote")
                    .with_hint("close the quote, and write a quote inside a cell as \"\""),
            );
        }
        record.fields.push((start..end, quoted));
        Ok(ends_record)
    }
}

/// Whether `raw` is exactly `value` between quotes, with each quote in it doubled.
fn is_soundly_quoted(raw: &[u8], value: &[u8]) -> bool {
    let quotes = value.iter().filter(|byte| **byte == b'"').count();
    raw.ends_with(b"\"") && raw.len() == value.len() + quotes + 2
}
