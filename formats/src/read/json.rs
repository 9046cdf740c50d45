//! JSON Lines, and JSON arrays of objects.

use std::fmt;
use std::io::{self, BufRead, Read};

use ferryline_protocol::ColumnType::{Date, Float32, Float64, Int32, Int64, Timestamp};
use ferryline_protocol::digits::{long_number, parse_json};
use ferryline_protocol::text::{quoted, suggest};
use ferryline_protocol::{Error, Result, parsed_bytes};
use indexmap::IndexMap;
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

use super::columns::check_width;
use super::filter::Filter;
use super::options::Options;
use super::parse::{Job, Rows, line_too_long};
use super::spelling::{Conventions, is_round, readings};
use super::unpack::{Input, Unpacked};
use crate::Format;
use crate::read::Reserve;
use crate::values::{Cell, MAX_ROW_BYTES};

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

/// Gives `visit` each row's line, its fields unless it is malformed, and its bytes.
pub fn read(
    file: Unpacked<'_>,
    options: &Options,
    reserve: Reserve<'_>,
    mut visit: impl FnMut(u64, Result<Fields>, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut text = Text {
        input: file.input,
        options,
        line: 1,
        taken: Vec::new(),
    };
    let is_array = text.take_if(b'[')?;
    let mut is_first = true;
    while text.has_row(is_array, std::mem::take(&mut is_first))? {
        let line = text.line;
        text.take_row(is_array || file.format == Format::Json)?;
        let bytes = text.taken.trim_ascii();
        let row = String::from_utf8_lossy(bytes);
        if row.len() > LONG_ROW_BYTES {
            // The parser reports a row that nests too deeply.
            reserve(row.len() + parsed_bytes(&row).unwrap_or(0))?;
        }
        let fields = parse_json(&row);
        visit(line, fields.map_err(|fault| malformed(&fault)), bytes)?;
    }
    Ok(())
}

struct Text<'a> {
    input: Input<'a>,
    options: &'a Options,
    line: u64,
    /// The current row.
    taken: Vec<u8>,
}

impl Text<'_> {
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
    fn has_row(&mut self, is_array: bool, is_first: bool) -> Result<bool> {
        if !is_array {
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
    fn take_row(&mut self, spans_lines: bool) -> Result<()> {
        self.taken.clear();
        let mut limited = (&mut self.input).take(MAX_ROW_BYTES as u64);
        let taken = match spans_lines {
            true => IgnoredAny::deserialize(&mut serde_json::Deserializer::from_reader(Copying(
                &mut limited,
                &mut self.taken,
            )))
            .map(drop),
            false => limited
                .read_until(b'\n', &mut self.taken)
                .map(drop)
                .map_err(serde_json::Error::io),
        };
        let line = self.line;
        self.line += self.taken.iter().filter(|byte| **byte == b'\n').count() as u64;
        match taken {
            _ if self.taken.len() == MAX_ROW_BYTES => {
                Err(self.options.at_line(line, line_too_long()))
            }
            Err(fault) if fault.is_io() => Err(self.options.unreadable(&fault.into())),
            // Where the next row starts is unknown, so this is never set aside.
            Err(fault) => Err(self.options.at_line(self.line, malformed(&fault))),
            Ok(()) => Ok(()),
        }
    }
}

struct Copying<'a, R>(R, &'a mut Vec<u8>);

impl<R: Read> Read for Copying<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0
            .read(buffer)
            .inspect(|read| self.1.extend(&buffer[..*read]))
    }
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

pub fn parse(file: Unpacked<'_>, rows: &mut Rows<'_>, reserve: Reserve<'_>) -> Result<()> {
    let mut objects = Objects::new(rows.job)?;
    read(file, rows.job.options, reserve, |line, fields, bytes| {
        let (mut fields, added) = match fields {
            Ok(Fields(fields)) => (fields, Ok(())),
            Err(malformed) => (Vec::new(), Err(malformed)),
        };
        let Err(error) = added.and_then(|()| objects.add(line, &mut fields, rows)) else {
            return rows.send_if_full();
        };
        let text = || String::from_utf8_lossy(bytes).into();
        let original = || serde_json::from_slice(bytes).unwrap_or_else(|_| text());
        rows.reject(
            line,
            error,
            |target| objects.cell_of(&fields, target),
            original,
        )
    })?;
    objects.finish()
}

/// The columns of a file whose rows each name their own.
struct Objects<'a> {
    job: &'a Job<'a>,
    /// Every name so far, with its target.
    seen: IndexMap<String, Option<usize>>,
    filter: Option<Filter<'a>>,
    /// The words of the filter, any of which may name a column.
    words: Vec<(String, Option<usize>)>,
}

impl<'a> Objects<'a> {
    fn new(job: &'a Job<'a>) -> Result<Self> {
        let condition = job.options.filter.as_deref().unwrap_or_default();
        let words = condition
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .chain(condition.split('"').skip(1).step_by(2));
        let words: Vec<String> = words
            .filter(|word| !word.is_empty())
            .map(str::to_owned)
            .collect();
        let targets: Vec<_> = words.iter().map(|word| job.columns().known(word)).collect();
        let filter = Filter::of_text(job, &words, &targets)?;
        Ok(Self {
            job,
            seen: IndexMap::new(),
            filter,
            words: words.into_iter().zip(targets).collect(),
        })
    }

    fn target(&mut self, name: &str) -> Result<Option<usize>> {
        if let Some(target) = self.seen.get(name) {
            return Ok(*target);
        }
        check_width(self.seen.len() + 1)?;
        let target = self.job.columns().target(name)?;
        self.seen.insert(name.to_owned(), target);
        Ok(target)
    }

    fn add(
        &mut self,
        line: u64,
        fields: &mut [(String, Value)],
        rows: &mut Rows<'_>,
    ) -> Result<()> {
        let targets: Vec<_> = fields
            .iter()
            .map(|(name, _)| self.target(name))
            .collect::<Result<_>>()?;
        for ((_, value), target) in fields.iter_mut().zip(&targets) {
            target.map_or(Ok(()), |target| self.respell_time(value, target))?;
        }
        let of_word = |at: usize| {
            let found = fields
                .iter()
                .zip(&targets)
                .find(|((name, _), target)| self.is_word(at, name, **target));
            found.map_or(Cell::Absent, |((_, value), target)| {
                self.cell(value, *target)
            })
        };
        match self
            .filter
            .as_ref()
            .map_or(Ok(true), |filter| filter.keeps(of_word))?
        {
            true => rows.add_cells(line, &targets, None, |at| {
                self.cell(&fields[at].1, targets[at])
            }),
            false => Ok(()),
        }
    }

    /// What a row has for one of the type's columns, unless it names that twice.
    fn cell_of<'v>(&self, fields: &'v [(String, Value)], target: usize) -> Cell<'v> {
        let columns = self.job.columns();
        let mut named = fields
            .iter()
            .filter(|(name, _)| columns.known(name) == Some(target));
        match (named.next(), named.next()) {
            (Some((_, value)), None) => self.cell(value, Some(target)),
            _ => Cell::Absent,
        }
    }

    /// Databases put numbers in quotes, so that no reader takes them for doubles.
    fn cell<'v>(&self, value: &'v Value, target: Option<usize>) -> Cell<'v> {
        match (
            value,
            target.map(|target| &self.job.row_schema.def.def.columns()[target].kind),
        ) {
            (Value::String(text), Some(kind @ (Int32 | Int64 | Float32 | Float64)))
                if !is_round(text, kind) =>
            {
                Cell::Text(text)
            }
            (_, None) if let Some(digits) = long_number(value) => Cell::Text(digits),
            _ => Cell::of_json(value),
        }
    }

    fn is_word(&self, word: usize, name: &str, target: Option<usize>) -> bool {
        self.words[word].0 == name || (target.is_some() && self.words[word].1 == target)
    }

    fn respell_time(&self, value: &mut Value, target: usize) -> Result<()> {
        let column = &self.job.row_schema.def.def.columns()[target];
        if let (Value::String(text), Date | Timestamp) = (&*value, &column.kind) {
            let found = readings(text, &column.kind, self.job.options);
            let standard = Conventions::default().choose(text, &column.kind, found, |error| {
                error.with("column", &*column.name)
            })?;
            standard
                .into_iter()
                .for_each(|standard| *value = standard.into());
        }
        Ok(())
    }

    fn finish(self) -> Result<()> {
        let (columns, in_file) = (self.job.columns(), |error| self.job.options.in_file(error));
        if self.seen.is_empty() {
            return Ok(());
        }
        columns
            .check_renames(self.seen.keys().map(String::as_str))
            .map_err(in_file)?;
        let is_absent = |word: &usize| {
            !self
                .seen
                .iter()
                .any(|(name, target)| self.is_word(*word, name, *target))
        };
        if let Some(word) = self.filter.iter().flat_map(Filter::needs).find(is_absent) {
            let error = Error::invalid(format!(
                "no row has the column {} of the condition",
                quoted(&self.words[word].0)
            ));
            return Err(in_file(error.with_hint(suggest(
                &self.words[word].0,
                self.seen.keys().map(String::as_str),
            ))));
        }
        columns
            .require(|position| self.seen.values().any(|target| *target == Some(position)))
            .map_err(in_file)
    }
}
