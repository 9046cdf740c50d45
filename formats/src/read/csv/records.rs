//! Splits CSV into records with `csv-core`, and adds what that does not report: whether a field
//! was quoted, which tells an empty string from null, and whether its quotes were sound.

use std::io::{BufRead, BufReader, Seek};
use std::ops::Range;

use csv_core::ReadFieldResult;
use ferryline_protocol::{Error, Result};

use super::header::Start;
use crate::formulas::unescaped;
use crate::read::columns::check_width;
use crate::read::options::Options;
use crate::read::parse::line_too_long;
use crate::read::unpack::{Input, temporary_copy};
use crate::values::MAX_ROW_BYTES;

pub struct Field<'a> {
    pub text: &'a str,
    pub quoted: bool,
}

impl Field<'_> {
    pub fn is_blank(&self) -> bool {
        !self.quoted && self.text.trim_ascii().is_empty()
    }
}

#[derive(Default, Clone)]
pub struct Record {
    pub line: u64,
    text: String,
    /// Each field's place in `text`, and whether it was quoted.
    fields: Vec<(Range<usize>, bool)>,
}

impl Record {
    pub fn width(&self) -> usize {
        self.fields.len()
    }

    pub fn field(&self, position: usize) -> Field<'_> {
        let (range, quoted) = self.fields[position].clone();
        Field {
            text: &self.text[range],
            quoted,
        }
    }

    pub fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        (0..self.width()).map(|position| self.field(position))
    }

    /// Whether it holds only delimiters and spaces, as a spreadsheet saves an empty row.
    pub fn is_blank(&self) -> bool {
        self.fields().all(|field| field.is_blank())
    }

    /// Whether it has the same fields, quoted alike.
    pub fn repeats(&self, other: &Self) -> bool {
        self.text == other.text && self.fields == other.fields
    }
}

#[derive(Default, Clone)]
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

pub struct Records<'a> {
    input: Input<'a>,
    options: &'a Options,
    pub delimiter: u8,
    is_padded: bool,
    parser: csv_core::Reader,
    lines: LineCounter,
    pub record: Record,
    /// The current field as the file spells it, and without its quotes.
    raw: Vec<u8>,
    value: Vec<u8>,
}

impl<'a> Records<'a> {
    pub fn new(start: Start<'a>, options: &'a Options) -> Self {
        Self {
            input: start.input,
            options,
            delimiter: start.delimiter,
            is_padded: start.is_padded,
            parser: csv_core::ReaderBuilder::new()
                .delimiter(start.delimiter)
                .quoting(!options.no_quotes)
                .escape(options.backslash_quotes.then_some(b'\\'))
                .build(),
            lines: LineCounter {
                breaks: start.lines_passed,
                after_return: false,
            },
            record: Record::default(),
            raw: Vec::new(),
            value: Vec::new(),
        }
    }

    /// Reads the next [`record`](Self::record). Returns false at the end.
    pub fn advance(&mut self) -> Result<bool> {
        if !self.skip_blank_lines()? {
            return Ok(false);
        }
        let record = &mut self.record;
        record.line = self.lines.breaks + 1;
        record.text.clear();
        record.fields.clear();
        while !self.read_field()? {
            if self.is_padded {
                let ahead = self
                    .input
                    .fill_buf()
                    .map_err(|fault| self.options.unreadable(&fault))?;
                let padding = ahead.starts_with(b" ").into();
                self.input.consume(padding);
            }
        }
        Ok(true)
    }

    /// Shows `visit` all the records after this one, which then come again from a temporary copy.
    pub fn look_ahead(&mut self, mut visit: impl FnMut(&Record)) -> Result<()> {
        let options = self.options;
        let mut copy = temporary_copy(&mut self.input, options)?;
        let start = Start {
            input: Box::new(BufReader::new(&copy)),
            delimiter: self.delimiter,
            is_padded: self.is_padded,
            lines_passed: 0,
        };
        let mut ahead = Records {
            lines: self.lines.clone(),
            ..Records::new(start, options)
        };
        while ahead.advance()? {
            visit(&ahead.record);
        }
        drop(ahead);
        copy.rewind().map_err(|fault| options.unreadable(&fault))?;
        self.input = Box::new(BufReader::new(copy));
        Ok(())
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
        let mut end = 0;
        self.raw.clear();
        check_width(record.width() + 1)
            .map_err(|error| self.options.at_line(record.line, error))?;
        let (ends_record, ends_file) = loop {
            if end + record.text.len() > MAX_ROW_BYTES {
                return fail(line_too_long());
            }
            if end == self.value.len() {
                self.value.resize(2 * end + 1024, 0);
            }
            let buffer = self.input.fill_buf();
            let buffer = buffer.map_err(|fault| self.options.unreadable(&fault))?;
            let (result, read, written) = self.parser.read_field(buffer, &mut self.value[end..]);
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
        let quoted = raw.starts_with(b"\"") && !self.options.no_quotes;
        let unescaped_value =
            (quoted && self.options.backslash_quotes).then(|| without_backslashes(raw));
        let value = match &unescaped_value {
            Some(value) => value.as_deref(),
            None => {
                Some(&self.value[..end]).filter(|value| !quoted || is_soundly_quoted(raw, value))
            }
        };
        // The rows that follow cannot be told apart, so this is never set aside.
        let Some(value) = value else {
            return fail(badly_quoted(raw));
        };
        let start = record.text.len();
        // The input is UTF-8 by now, and is split only at ASCII.
        let text = String::from_utf8_lossy(value);
        record
            .text
            .push_str(match quoted && !self.options.keep_escapes {
                true => unescaped(&text),
                false => &text,
            });
        record.fields.push((start..record.text.len(), quoted));
        Ok(ends_record)
    }
}

/// Whether `raw` is exactly `value` between quotes, with each quote in it doubled.
fn is_soundly_quoted(raw: &[u8], value: &[u8]) -> bool {
    let quotes = value.iter().filter(|byte| **byte == b'"').count();
    raw.ends_with(b"\"") && raw.len() == value.len() + quotes + 2
}

/// The value of a quoted cell that has `\"` for a quote and `\\` for a backslash. Any other
/// backslash is text.
fn without_backslashes(raw: &[u8]) -> Option<Vec<u8>> {
    let (mut rest, mut value) = (&raw[1..], Vec::new());
    loop {
        rest = match rest {
            [b'"'] => return Some(value),
            [] | [b'"', ..] => return None,
            [b'\\', byte @ (b'"' | b'\\'), rest @ ..] | [byte, rest @ ..] => {
                value.push(*byte);
                rest
            }
        };
    }
}

fn badly_quoted(raw: &[u8]) -> Error {
    match raw.windows(2).any(|pair| pair == br#"\""#) {
        true => Error::invalid(r#"a quoted cell writes a quote as \", as Spark does"#)
            .with_hint("pass `backslash_quotes`, if the whole file does"),
        false => Error::invalid("a quoted cell does not end with its closing quote")
            .with_hint("close the quote, and write one inside a cell as \"\"; or pass `no_quotes` if they are all text"),
    }
}
