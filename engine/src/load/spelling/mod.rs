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
/// With neither, it is taken as it stands.
pub type Readings = [Option<String>; 2];

pub fn readings(text: &str, kind: &ColumnType, options: &Options) -> Readings {
    use ColumnType::*;
    let text = text.trim();
    match kind {
        Int32 | Int64 | Float32 | Float64 => numbers::readings(text),
        Date | Timestamp => times::readings(text, options.date_format.as_deref()),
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

fn is_time(kind: &ColumnType) -> bool {
    matches!(kind, ColumnType::Date | ColumnType::Timestamp)
}

fn is_whole(kind: &ColumnType) -> bool {
    matches!(kind, ColumnType::Int32 | ColumnType::Int64)
}

/// An integer column takes both readings of `1.000`, so a wrong guess would go unnoticed.
pub fn is_round(text: &str, kind: &ColumnType) -> bool {
    is_whole(kind) && text.trim_end().ends_with(".000")
}

/// What a file has shown of its conventions.
#[derive(Default)]
pub struct Conventions {
    chosen_decimal: Option<Decimal>,
    delimiter: u8,
    decimals: [bool; 2],
    orders: [bool; 2],
    /// Whether they come from the whole file.
    pub is_complete: bool,
    /// The error for the first value that was read with a decimal point on trust.
    pub on_trust: Option<Error>,
}

impl Conventions {
    pub fn new(options: &Options, delimiter: u8) -> Self {
        Self {
            chosen_decimal: options.decimal,
            delimiter,
            ..Self::default()
        }
    }

    /// A value that has only one reading shows the convention.
    pub fn note(&mut self, kind: &ColumnType, readings: &Readings) {
        let seen = if is_time(kind) {
            &mut self.orders
        } else {
            &mut self.decimals
        };
        match readings {
            [Some(_), None] => seen[0] = true,
            [None, Some(_)] => seen[1] = true,
            _ => {}
        }
    }

    /// Whether the rest of the file must be looked at for this value.
    pub fn needs_more(&self, text: &str, kind: &ColumnType, readings: &Readings) -> bool {
        // `1.234` between commas is what every program writes, so it is trusted until disproved.
        let is_usual = self.delimiter == b','
            && !text.contains(',')
            && !self.decimals[1]
            && !is_round(text, kind);
        is_ambiguous(readings)
            && !self.is_complete
            && (is_time(kind) || !(is_usual || self.chosen_decimal.is_some()))
    }

    /// The standard spelling of `text`, unless it is to be taken, or refused, as it stands.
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
            None => self
                .side(text, kind)
                .ok_or_else(|| place(ambiguous(text, kind, &readings)))?,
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
                "{} has a decimal point, and --decimal says comma",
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

    fn side(&self, text: &str, kind: &ColumnType) -> Option<usize> {
        match if is_time(kind) {
            self.orders
        } else {
            self.decimals
        } {
            [true, false] => Some(0),
            [false, true] => Some(1),
            [false, false]
                if !is_time(kind)
                    && self.delimiter != b';'
                    && !is_round(text, kind)
                    && (is_whole(kind) || !text.contains(',')) =>
            {
                Some(0)
            }
            _ => None,
        }
    }

    /// Fails if the file has turned out to have decimal commas, after a point was trusted.
    pub fn finish(self) -> Result<()> {
        self.on_trust
            .filter(|_| self.decimals[1])
            .map_or(Ok(()), Err)
    }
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
                "pass --date-format '%d{mark}%m{mark}%Y' or --date-format '%m{mark}%d{mark}%Y'"
            ),
        ),
        false => needs_option(
            "decimal",
            message,
            "pass --decimal point or --decimal comma",
        ),
    };
    error.with("value", text)
}
