//! The usual spellings of numbers, dates and booleans, put into the one that every write takes.
//!
//! Nothing is guessed. A value that has two readings gets the one that the options or the rest of
//! the file prove, or else fails the load.

mod numbers;
mod times;

use ferryline_protocol::text::quoted;
use ferryline_protocol::{ColumnType, Error, Result};
use serde::{Deserialize, Serialize};

pub use times::check_date_format;

use super::options::{Options, needs_option};
use crate::values::fits_text;

/// What starts a fraction. The other of the two may stand between thousands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Decimal {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

/// What a text means under each of two conventions: decimal point and comma, or day and month first.
/// With neither, it is taken unchanged.
pub type Readings = [Option<String>; 2];

pub fn readings(text: &str, kind: &ColumnType, options: &Options) -> Readings {
    use ColumnType::*;
    let text = text.trim();
    match kind {
        _ if kind.is_number() => numbers::readings(text),
        Time => [(); 2].map(|()| times::clock_reading(text)),
        _ if is_time(kind) => times::readings(text, options.date_format.as_deref()),
        Bool => [(); 2].map(|()| boolean(text).map(|flag| flag.to_string())),
        _ => Readings::default(),
    }
}

fn boolean(text: &str) -> Option<bool> {
    match &*text.to_ascii_lowercase() {
        "t" | "yes" | "y" | "on" | "1" => Some(true),
        "f" | "no" | "n" | "off" | "0" => Some(false),
        _ => None,
    }
}

pub fn is_ambiguous(readings: &Readings) -> bool {
    matches!(readings, [Some(one), Some(other)] if one != other)
}

pub fn is_time(kind: &ColumnType) -> bool {
    matches!(
        kind,
        ColumnType::Date | ColumnType::DateTime | ColumnType::Timestamp
    )
}

fn is_whole(kind: &ColumnType) -> bool {
    kind.integer_range().is_some()
}

/// An integer column takes both readings of `1.000`, so a wrong guess would go unnoticed.
pub fn is_round(text: &str, kind: &ColumnType) -> bool {
    is_whole(kind) && text.trim_end().ends_with(".000")
}

/// One of the two ways to write numbers, or one of the two to write dates.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Convention {
    pub of_times: bool,
    /// The position in [`Readings`].
    pub side: usize,
}

impl Convention {
    /// A value that has only one reading shows the convention.
    pub fn shown_by(kind: &ColumnType, readings: &Readings) -> Option<Self> {
        let side = match readings {
            [Some(_), None] => 0,
            [None, Some(_)] => 1,
            _ => return None,
        };
        let of_times = is_time(kind);
        Some(Self { of_times, side })
    }
}

/// A reading that rests on other rows of the file. It holds only if one of them is loaded.
#[derive(Clone)]
pub struct Reliance {
    /// The lines of those rows.
    pub lines: Vec<u64>,
    /// The error if none is.
    pub otherwise: Error,
}

/// What a file has shown of its conventions.
#[derive(Default)]
pub struct Conventions {
    chosen_decimal: Option<Decimal>,
    delimiter: u8,
    /// For numbers and for times, and for each side, the lines that show it.
    witnesses: [[Vec<u64>; 2]; 2],
    /// One more than a constraint can set aside.
    enough_witnesses: usize,
    /// For numbers and for times, the first reading that only witnesses decided.
    relied_on: [Option<(usize, Error)>; 2],
    /// Whether they come from the whole file.
    pub is_complete: bool,
    /// The error for the first value that was read with a decimal point on trust.
    on_trust: Option<Error>,
}

impl Conventions {
    pub fn new(options: &Options, delimiter: u8, max_rejects: usize) -> Self {
        Self {
            chosen_decimal: options.decimal,
            delimiter,
            enough_witnesses: 1 + if options.set_aside { max_rejects } else { 0 },
            ..Self::default()
        }
    }

    pub fn wants_witness(&self, shown: Convention) -> bool {
        let lines = &self.witnesses[usize::from(shown.of_times)][shown.side];
        !self.is_complete && lines.len() < self.enough_witnesses
    }

    /// The row on `line` is to be loaded.
    pub fn note(&mut self, shown: Convention, line: u64) {
        let lines = &mut self.witnesses[usize::from(shown.of_times)][shown.side];
        if lines.last() != Some(&line) {
            lines.push(line);
        }
    }

    fn seen(&self, of_times: bool) -> [bool; 2] {
        (self.witnesses[usize::from(of_times)].each_ref()).map(|lines| !lines.is_empty())
    }

    /// Whether the rest of the file must be looked at for this value.
    pub fn needs_more(&self, text: &str, kind: &ColumnType, readings: &Readings) -> bool {
        // `1.234` between commas is what every program writes, so it is trusted until disproved.
        let is_usual = self.delimiter == b','
            && !text.contains(',')
            && !self.seen(false)[1]
            && !is_round(text, kind);
        is_ambiguous(readings)
            && !self.is_complete
            && (is_time(kind) || !(is_usual || self.chosen_decimal.is_some()))
    }

    /// The standard spelling of `text`, unless it is to be accepted or refused unchanged.
    pub fn choose(
        &mut self,
        text: &str,
        kind: &ColumnType,
        readings: Readings,
        place: impl Fn(Error) -> Error,
    ) -> Result<Option<String>> {
        let chosen = self
            .chosen_decimal
            .filter(|_| !is_time(kind))
            .map(|decimal| decimal as usize);
        let side = match chosen {
            Some(side) => side,
            None if !is_ambiguous(&readings) => usize::from(readings[0].is_none()),
            None => self.side(text, kind, || place(ambiguous(text, kind, &readings)))?,
        };
        if !self.is_complete
            && chosen.is_none()
            && self.on_trust.is_none()
            && is_ambiguous(&readings)
        {
            self.on_trust = Some(place(ambiguous(text, kind, &readings)));
        }
        if readings[side].is_none() && readings[0].is_some() && fits_text(text, kind) {
            let message = format!(
                "{} has a decimal point, and the load was told comma",
                quoted(text)
            );
            return Err(place(needs_option(
                "decimal",
                message,
                "write all the file's numbers in one way",
            )));
        }
        let standard = readings.into_iter().nth(side).flatten();
        Ok(standard.filter(|standard| standard != text && fits_text(standard, kind)))
    }

    fn side(&mut self, text: &str, kind: &ColumnType, doubt: impl Fn() -> Error) -> Result<usize> {
        let usual = usual_side(text, kind, self.delimiter);
        let side = match self.seen(is_time(kind)) {
            [true, false] => 0,
            [false, true] => 1,
            [false, false] => return usual.ok_or_else(doubt),
            [true, true] => return Err(doubt()),
        };
        if usual != Some(side) {
            self.relied_on[usize::from(is_time(kind))].get_or_insert_with(|| (side, doubt()));
        }
        Ok(side)
    }

    /// Fails if the file has turned out to have decimal commas, after a point was trusted.
    pub fn finish(self) -> Result<Vec<Reliance>> {
        if let (Some(error), [_, true]) = (&self.on_trust, self.seen(false)) {
            return Err(error.clone());
        }
        let reliance = |(relied_on, mut lines): (Option<(usize, Error)>, [Vec<u64>; 2])| {
            let (side, otherwise) = relied_on?;
            let lines = std::mem::take(&mut lines[side]);
            Some(Reliance { lines, otherwise })
        };
        let both = self.relied_on.into_iter().zip(self.witnesses);
        Ok(both.filter_map(reliance).collect())
    }
}

/// The reading of an ambiguous value in a file that shows no convention, if one is safe.
pub fn usual_side(text: &str, kind: &ColumnType, delimiter: u8) -> Option<usize> {
    let has_point = !is_time(kind)
        && delimiter != b';'
        && !is_round(text, kind)
        && (is_whole(kind) || !text.contains(','));
    has_point.then_some(0)
}

fn ambiguous(text: &str, kind: &ColumnType, readings: &Readings) -> Error {
    let [one, other] = readings
        .each_ref()
        .map(|reading| reading.as_deref().unwrap_or_default());
    let message = format!(
        "{} may be {one} or {other}, and the file does not show which",
        quoted(text)
    );
    let mark = text.chars().find(|c| "/.-".contains(*c)).unwrap_or('/');
    let error = match is_time(kind) {
        true => needs_option(
            "date_format",
            message,
            format!(
                "pass `date_format` '%d{mark}%m{mark}%Y' or `date_format` '%m{mark}%d{mark}%Y'"
            ),
        ),
        false => needs_option(
            "decimal",
            message,
            "pass `decimal` point or `decimal` comma",
        ),
    };
    error.with("value", text)
}
