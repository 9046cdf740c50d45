//! Finding a CSV file's delimiter and its line of names, under any title.

use std::io::{self, BufRead, Cursor, Read};

use crate::read::columns::MAX_COLUMNS;
use crate::read::options::Options;
use crate::read::unpack::Input;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const MAX_LINES: usize = 50;
const MAX_LINE_BYTES: usize = 1 << 20;
/// The most lines that the wrapped names of a header take.
const MAX_WRAPS: u64 = 32;

/// An input that is at its header, or at its first row if it has none.
pub struct Start<'a> {
    pub input: Input<'a>,
    pub delimiter: u8,
    /// Whether a space belongs to each delimiter.
    pub is_padded: bool,
    pub lines_passed: u64,
}

/// How well a line's cells would do as the header, and whether the search ends at that line.
pub type Score = (usize, bool);

type Cells = Vec<String>;

/// The start of a file, split in each way that it may be meant.
struct Sample<'a, 'o> {
    input: Input<'a>,
    options: &'o Options,
    /// The bytes of each record, and how many lines it takes.
    records: Vec<(Vec<u8>, u64)>,
    tables: Vec<(u8, Vec<Cells>)>,
}

/// `score` is given a line's cells, and those of the line after it if that has been read.
pub fn find<'a>(
    mut input: Input<'a>,
    options: &Options,
    usual: u8,
    score: impl Fn(&[String], Option<&[String]>) -> Score,
) -> io::Result<Start<'a>> {
    let mut skipped = 0;
    while skipped < options.skip_lines && push_line(&mut input, &mut Vec::new())? {
        skipped += 1;
    }
    let delimiters = match options.delimiter {
        Some(chosen) => vec![chosen as u8],
        None => [usual]
            .into_iter()
            .chain(DELIMITERS.into_iter().filter(|other| *other != usual))
            .collect(),
    };
    let tables = delimiters
        .into_iter()
        .map(|delimiter| (delimiter, Vec::new()))
        .collect();
    let mut sample = Sample {
        input,
        options,
        records: Vec::new(),
        tables,
    };
    let is_found = |sample: &Sample<'_, '_>| {
        sample
            .tables
            .iter()
            .filter_map(|(_, table)| table.last())
            .any(|cells| score(cells, None).1)
    };
    while sample.grow()? && !is_found(&sample) {}
    let (delimiter, header) = sample.best(|cells, next| score(cells, next).0);
    let is_padded = options.delimiter.is_none()
        && options.columns.is_none()
        && sample.is_padded(header, delimiter)?;
    let (above, rest) = sample.records.split_at(header);
    Ok(Start {
        lines_passed: skipped + above.iter().map(|(_, lines)| lines).sum::<u64>(),
        input: Box::new(
            Cursor::new(Vec::from_iter(
                rest.iter().flat_map(|(bytes, _)| bytes).copied(),
            ))
            .chain(sample.input),
        ),
        delimiter,
        is_padded,
    })
}

impl Sample<'_, '_> {
    /// Reads one more record. Returns whether another may follow.
    fn grow(&mut self) -> io::Result<bool> {
        let (mut bytes, mut lines) = (Vec::new(), 1);
        let mut has_more = push_line(&mut self.input, &mut bytes)?;
        while has_more
            && lines < MAX_WRAPS
            && !self.options.no_quotes
            && ends_in_quotes(&bytes, self.options)
        {
            (has_more, lines) = (push_line(&mut self.input, &mut bytes)?, lines + 1);
        }
        for (delimiter, table) in &mut self.tables {
            table.push(split(&bytes, *delimiter, self.options));
        }
        self.records.push((bytes, lines));
        Ok(has_more && self.records.len() < MAX_LINES)
    }

    /// The delimiter and the record with the highest score, among those that have no row above them.
    fn best(&self, score: impl Fn(&[String], Option<&[String]>) -> usize) -> (u8, usize) {
        let mut best = (0, self.tables[0].0, 0);
        for at in 0..self.records.len() {
            for (delimiter, table) in &self.tables {
                let next = table[at + 1..].iter().find(|cells| filled(cells) > 0);
                let points = score(&table[at], next.map(Vec::as_slice));
                if points > best.0 && self.may_pass_over(&table[..at], &table[at]) {
                    best = (points, *delimiter, at);
                }
            }
        }
        (best.1, best.2)
    }

    /// With no header, nothing tells a title from a short first row.
    fn may_pass_over(&self, above: &[Cells], first: &[String]) -> bool {
        match self.options.columns {
            Some(_) => above.iter().all(|cells| filled(cells) == 0),
            None => are_titles(above, first),
        }
    }

    /// Whether a space follows each delimiter, in the header and in the first row.
    fn is_padded(&mut self, header: usize, delimiter: u8) -> io::Result<bool> {
        let first_row = |sample: &Self| {
            (header + 1..sample.records.len())
                .find(|at| !sample.records[*at].0.trim_ascii().is_empty())
        };
        if !has_padding(&self.records[header].0, delimiter) {
            return Ok(false);
        }
        while first_row(self).is_none() && self.grow()? {}
        Ok(first_row(self).is_some_and(|row| has_padding(&self.records[row].0, delimiter)))
    }
}

pub fn filled(cells: &[String]) -> usize {
    cells.iter().filter(|cell| !cell.trim().is_empty()).count()
}

/// A title is mostly empty. Or else it has another width, and stands alone or apart.
fn are_titles(above: &[Cells], header: &[String]) -> bool {
    let is_apart = above.len() == 1 || above.last().is_some_and(|cells| filled(cells) == 0);
    // Above a lone name, a row looks just like a title.
    if header.len() == 1 {
        return above.last().is_none_or(|cells| filled(cells) == 0);
    }
    above.iter().all(|cells| {
        filled(cells) <= (filled(header) / 2).max(1) || (is_apart && cells.len() != header.len())
    })
}

fn has_padding(line: &[u8], delimiter: u8) -> bool {
    let unquoted = line.split(|byte| *byte == b'"').step_by(2);
    let mut followers = unquoted
        .flat_map(|part| part.split(|byte| *byte == delimiter).skip(1))
        .peekable();
    followers.peek().is_some() && followers.all(|rest| matches!(rest, [b' ' | b'\r' | b'\n', ..]))
}

/// Whether a cell has opened a quote and not closed it.
fn ends_in_quotes(bytes: &[u8], options: &Options) -> bool {
    let is_escaped = |at: usize| {
        options.backslash_quotes
            && bytes[..at]
                .iter()
                .rev()
                .take_while(|byte| **byte == b'\\')
                .count()
                % 2
                == 1
    };
    let quotes = || (0..bytes.len()).filter(|at| bytes[*at] == b'"' && !is_escaped(*at));
    quotes().count() % 2 == 1 && quotes().any(|at| at == 0 || DELIMITERS.contains(&bytes[at - 1]))
}

fn split(line: &[u8], delimiter: u8, options: &Options) -> Cells {
    let mut reader = ::csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .quoting(!options.no_quotes)
        .escape(options.backslash_quotes.then_some(b'\\'))
        .has_headers(false)
        .from_reader(line);
    let record = reader
        .byte_records()
        .next()
        .and_then(Result::ok)
        .unwrap_or_default();
    let text = |cell| String::from_utf8_lossy(cell).into_owned();
    record.iter().take(MAX_COLUMNS + 1).map(text).collect()
}

/// Adds one line with its break, which may be a lone return. Returns whether it had one.
fn push_line(input: &mut impl BufRead, bytes: &mut Vec<u8>) -> io::Result<bool> {
    let mut has_return = false;
    while let Some(&byte) = input.fill_buf()?.first() {
        if bytes.len() >= MAX_LINE_BYTES || (has_return && byte != b'\n') {
            break;
        }
        input.consume(1);
        bytes.push(byte);
        if byte == b'\n' {
            return Ok(true);
        }
        has_return = byte == b'\r';
    }
    Ok(has_return)
}
