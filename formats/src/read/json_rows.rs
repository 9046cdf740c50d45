//! Splits a JSON file into rows: JSON Lines, an array of objects, or a data frame's object of columns.

use std::collections::VecDeque;
use std::fmt;
use std::io::{BufRead, BufReader, Read, Seek};

use ferryline_protocol::digits::{long_number, parse_json};
use ferryline_protocol::{Error, Result, parsed_bytes};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value;

use super::options::Options;
use super::parse::line_too_long;
use super::unpack::{Input, Unpacked, temporary_copy};
use crate::Format;
use crate::read::Reserve;
use crate::values::MAX_ROW_BYTES;

/// A shorter row cannot take much once it is parsed.
const LONG_ROW_BYTES: usize = 64 << 10;

/// An object's fields, with any name that repeats.
pub struct Fields(pub Vec<(String, Value)>);

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of column values")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}

/// Whether it is the `NaN` that Python writes without quotes.
pub fn is_bare_nan(value: &Value) -> bool {
    long_number(value) == Some("NaN")
}

pub struct JsonRows<'a> {
    input: Input<'a>,
    options: &'a Options,
    reserve: Reserve<'a>,
    line: u64,
    is_array: bool,
    spans_lines: bool,
    is_first: bool,
    /// The current row.
    taken: Vec<u8>,
    /// The rows that are still to come of an object of columns.
    transposed: VecDeque<Fields>,
}

impl<'a> JsonRows<'a> {
    pub fn new(file: Unpacked<'a>, options: &'a Options, reserve: Reserve<'a>) -> Result<Self> {
        let mut rows = Self {
            input: file.input,
            options,
            reserve,
            line: 1,
            is_array: false,
            spans_lines: file.format == Format::Json,
            is_first: true,
            taken: Vec::new(),
            transposed: VecDeque::new(),
        };
        rows.is_array = rows.take_if(b'[')?;
        rows.spans_lines |= rows.is_array;
        Ok(rows)
    }

    /// The next row's line, and its fields unless it is malformed. `is_flat` says that a column's
    /// value cannot be an object.
    pub fn next(
        &mut self,
        is_flat: impl Fn(&str) -> bool,
    ) -> Result<Option<(u64, Result<Fields>)>> {
        if let Some(row) = self.transposed.pop_front() {
            self.taken = Value::from_iter(row.0.iter().cloned()).to_string().into();
            return Ok(Some((1, Ok(row))));
        }
        let is_first = std::mem::take(&mut self.is_first);
        if !self.has_row(is_first)? {
            return Ok(None);
        }
        let (line, fields) = (self.line, self.take_row()?);
        if is_first
            && !self.is_array
            && let Ok(Fields(columns)) = &fields
            && columns.iter().any(|(name, _)| is_flat(name))
            && let Some(rows) = transpose(columns)
            && self.peek()?.is_none()
        {
            self.transposed = rows;
            return self.next(is_flat);
        }
        Ok(Some((line, fields)))
    }

    /// The current row as the file has it.
    pub fn original(&self) -> Value {
        let bytes = self.taken.trim_ascii();
        serde_json::from_slice(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into())
    }

    /// Shows `visit` all the sound rows after this one, which then come again from a temporary copy.
    pub fn look_ahead(&mut self, mut visit: impl FnMut(u64, &[(String, Value)])) -> Result<()> {
        self.transposed.iter().for_each(|row| visit(1, &row.0));
        let mut copy = temporary_copy(&mut self.input, self.options)?;
        let mut ahead = JsonRows {
            input: Box::new(BufReader::new(&copy)),
            taken: Vec::new(),
            transposed: VecDeque::new(),
            ..*self
        };
        while let Some((line, fields)) = ahead.next(|_| false)? {
            fields.iter().for_each(|fields| visit(line, &fields.0));
        }
        drop(ahead);
        copy.rewind()
            .map_err(|fault| self.options.unreadable(&fault))?;
        self.input = Box::new(BufReader::new(copy));
        Ok(())
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            match self
                .input
                .fill_buf()
                .map_err(|fault| self.options.unreadable(&fault))?
                .first()
            {
                Some(byte) if byte.is_ascii_whitespace() => self.line += u64::from(*byte == b'\n'),
                next => return Ok(next.copied()),
            }
            self.input.consume(1);
        }
    }

    fn take_if(&mut self, wanted: u8) -> Result<bool> {
        let is_next = self.peek()? == Some(wanted);
        self.input.consume(is_next.into());
        Ok(is_next)
    }

    /// Moves to the start of the next row.
    fn has_row(&mut self, is_first: bool) -> Result<bool> {
        if !self.is_array {
            return Ok(self.peek()?.is_some());
        }
        let fault = match self.take_if(b']')? {
            true if self.peek()?.is_none() => return Ok(false),
            true => "more follows the array",
            false if !is_first && !self.take_if(b',')? && self.peek()?.is_some() => {
                "a comma is missing"
            }
            false if self.peek()? == Some(b'{') => return Ok(true),
            false if self.peek()?.is_none() => "the array never ends",
            false => "the array holds something that is no object",
        };
        let error = Error::invalid(format!("the file is no JSON array of rows: {fault}"));
        Err(self.options.at_line(
            self.line,
            error.with_hint("write [{…}, {…}], or one object on each line"),
        ))
    }

    /// Takes a line, or else a value on any number of lines.
    fn take_row(&mut self) -> Result<Result<Fields>> {
        self.taken.clear();
        let mut limited = (&mut self.input).take(MAX_ROW_BYTES as u64);
        let taken = match self.spans_lines {
            true => take_value(&mut limited, &mut self.taken),
            false => limited.read_until(b'\n', &mut self.taken).map(drop),
        };
        taken.map_err(|fault| self.options.unreadable(&fault))?;
        let line = self.line;
        self.line += self.taken.iter().filter(|byte| **byte == b'\n').count() as u64;
        if self.taken.len() == MAX_ROW_BYTES {
            return Err(self.options.at_line(line, line_too_long()));
        }
        let row = String::from_utf8_lossy(self.taken.trim_ascii());
        if row.len() > LONG_ROW_BYTES {
            // The parser reports a row that nests too deeply.
            (self.reserve)(row.len() + parsed_bytes(&row).unwrap_or(0))?;
        }
        match parse_json(&row) {
            // Where the next row starts is unknown, so this is never set aside.
            Err(fault) if self.spans_lines && !fault.is_data() => Err(self.options.at_line(
                line + (fault.line() as u64).saturating_sub(1),
                malformed(&fault),
            )),
            parsed => Ok(parsed.map_err(|fault| malformed(&fault))),
        }
    }
}

/// Takes up to the bracket that closes the first, or else the line. A parser would stop at `NaN`.
fn take_value(input: &mut impl BufRead, taken: &mut Vec<u8>) -> std::io::Result<()> {
    let (mut depth, mut is_quoted, mut is_escaped) = (0_u32, false, false);
    for byte in input.bytes() {
        let byte = byte?;
        taken.push(byte);
        match byte {
            b'\n' if is_quoted || depth == 0 => break,
            _ if std::mem::take(&mut is_escaped) => {}
            b'\\' => is_escaped = is_quoted,
            b'"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth <= 1 => break,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    Ok(())
}

/// The rows of what pandas writes by default: for each column, its values by row number.
fn transpose(columns: &[(String, Value)]) -> Option<VecDeque<Fields>> {
    let labels = columns.first()?.1.as_object()?;
    let is_column = |(_, values): &(String, Value)| {
        values
            .as_object()
            .is_some_and(|values| values.keys().eq(labels.keys()))
    };
    let are_numbers = !labels.is_empty() && labels.keys().all(|label| label.parse::<u64>().is_ok());
    let row = |label: &String| {
        Fields(
            columns
                .iter()
                .map(|(name, values)| (name.clone(), values[label].clone()))
                .collect(),
        )
    };
    (are_numbers && columns.iter().all(is_column)).then(|| labels.keys().map(row).collect())
}

fn malformed(fault: &serde_json::Error) -> Error {
    let (text, place) = (
        fault.to_string(),
        format!(" at line {} column {}", fault.line(), fault.column()),
    );
    let cause = text.strip_suffix(&place).unwrap_or(&text);
    Error::invalid(format!(
        "the row is not JSON: {cause} at character {}",
        fault.column()
    ))
    .with_hint("write one whole object on each line, or pass `format` json if they span lines")
}
