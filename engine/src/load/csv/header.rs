//! Finding a CSV file's delimiter and its first line of names, under any title.

use std::io::{self, BufRead, Cursor, Read};

use crate::load::options::Options;
use crate::load::unpack::Input;

pub const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const MAX_LINES: usize = 50;
const MAX_LINE_BYTES: usize = 1 << 20;

/// An input that is at its header, or at its first row if it has none.
pub struct Start<'a> {
    pub input: Input<'a>,
    pub delimiter: u8,
    pub lines_passed: u64,
}

/// How well a line's cells would do as the header, and whether no other line could do better.
pub type Score = (usize, bool);

/// `score` is given a line's cells, and those of the line after it if that has been read.
pub fn find<'a>(
    mut input: Input<'a>,
    options: &Options,
    usual: u8,
    score: impl Fn(&[String], Option<&[String]>) -> Score,
) -> io::Result<Start<'a>> {
    let mut skipped = 0;
    while skipped < options.skip_lines && !line(&mut input)?.is_empty() {
        skipped += 1;
    }
    let delimiters = match options.delimiter {
        Some(chosen) => vec![chosen as u8],
        None => [usual]
            .into_iter()
            .chain(DELIMITERS.into_iter().filter(|other| *other != usual))
            .collect(),
    };
    // For each delimiter, the cells of each line.
    let (mut lines, mut tables) = (Vec::new(), vec![Vec::new(); delimiters.len()]);
    while lines.len() < MAX_LINES {
        let line = line(&mut input)?;
        (tables.iter_mut().zip(&delimiters))
            .for_each(|(table, delimiter)| table.push(split(&line, *delimiter)));
        let is_last = !line.ends_with(b"\n") && !line.ends_with(b"\r");
        lines.push(line);
        if is_last
            || tables
                .iter()
                .any(|table| score(&table[lines.len() - 1], None).1)
        {
            break;
        }
    }
    let (table, header) = best(&tables, |cells, next| score(cells, next).0);
    Ok(Start {
        input: Box::new(Cursor::new(lines[header..].concat()).chain(input)),
        delimiter: delimiters[table],
        lines_passed: skipped + header as u64,
    })
}

/// The table and the line with the highest score, among those that have no row above them.
fn best(
    tables: &[Vec<Vec<String>>],
    score: impl Fn(&[String], Option<&[String]>) -> usize,
) -> (usize, usize) {
    let mut best = (0, 0, 0);
    for line in 0..tables[0].len() {
        for (position, table) in tables.iter().enumerate() {
            let next = table[line + 1..].iter().find(|cells| filled(cells) > 0);
            let points = score(&table[line], next.map(Vec::as_slice));
            if points > best.0
                && table[..line]
                    .iter()
                    .all(|above| is_title(above, &table[line]))
            {
                best = (points, position, line);
            }
        }
    }
    (best.1, best.2)
}

pub fn filled(cells: &[String]) -> usize {
    cells.iter().filter(|cell| !cell.trim().is_empty()).count()
}

fn is_title(cells: &[String], header: &[String]) -> bool {
    cells.len() != header.len() || filled(cells) <= (filled(header) / 2).max(1)
}

fn split(line: &[u8], delimiter: u8) -> Vec<String> {
    let mut reader = ::csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .from_reader(line);
    let record = reader
        .byte_records()
        .next()
        .and_then(Result::ok)
        .unwrap_or_default();
    let text = |cell| {
        str::from_utf8(cell).map_or_else(
            |_| encoding_rs::WINDOWS_1252.decode(cell).0.into_owned(),
            str::to_owned,
        )
    };
    record
        .iter()
        .take(crate::load::columns::MAX_COLUMNS + 1)
        .map(text)
        .collect()
}

/// One line with its break, which may be a lone return, or the start of one that is too long.
fn line(input: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    while let Some(&byte) = input.fill_buf()?.first() {
        if line.len() == MAX_LINE_BYTES || line.ends_with(b"\r") && byte != b'\n' {
            break;
        }
        input.consume(1);
        line.push(byte);
        if byte == b'\n' {
            break;
        }
    }
    Ok(line)
}
