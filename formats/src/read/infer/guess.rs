//! The types that one column could have. A type stays only while every value survives in it, and
//! what may be a code or a flag is text.

use ferryline_protocol::ColumnType::{self, *};
use ferryline_protocol::digits::{long_number, parse_json, significant};
use serde_json::Value;

use crate::read::options::Options;
use crate::read::spelling::{Convention, Readings, is_ambiguous, is_time, readings, usual_side};
use crate::values::{decimal_parts, fits_json, fits_text};

/// A list of numbers is taken for a vector from this length on.
pub const VECTOR_FROM: usize = 16;
pub const MAX_DIGITS: u8 = 38;

/// A type that holds every value so far.
#[derive(Clone)]
pub struct Candidate {
    pub kind: ColumnType,
    /// The position in [`Readings`] of the convention that it reads them by.
    side: usize,
    /// Whether a value has this reading alone.
    is_shown: bool,
    /// Whether a value has another reading too.
    is_ambiguous: bool,
    /// Whether a load would refuse such a value, unless the file shows the convention.
    needs_witness: bool,
}

impl Candidate {
    pub fn new(kind: ColumnType, side: usize) -> Self {
        Self {
            kind,
            side,
            is_shown: false,
            is_ambiguous: false,
            needs_witness: false,
        }
    }

    pub fn convention(&self) -> Option<Convention> {
        let (of_times, side) = (is_time(&self.kind), self.side);
        self.is_shown.then_some(Convention { of_times, side })
    }

    /// Whether a load reads its values in this way, given what the file's columns show.
    pub fn is_certain(&self, shown: &[Convention]) -> bool {
        let of_times = is_time(&self.kind);
        let shows = |side| shown.contains(&Convention { of_times, side });
        !self.is_ambiguous || (!shows(1 - self.side) && (shows(self.side) || !self.needs_witness))
    }

    fn takes_text(&mut self, text: &str, delimiter: u8, options: &Options) -> bool {
        let (kind, bare) = (&self.kind, text.trim());
        let found = match kind {
            String => return true,
            List(_) | Vector(_) => return parse_json(bare).is_ok_and(|list| survives(&list, kind)),
            Json => return false,
            Time | Uuid => return is_as_printed(text, kind),
            Bool => return fits_text(text, kind),
            _ => readings(text, kind, options),
        };
        let standard = match &found {
            [None, None] => Some(bare),
            found => found[self.side].as_deref(),
        };
        let chosen = options
            .decimal
            .map(|decimal| decimal as usize)
            .filter(|_| !is_time(kind));
        let holds = |standard: &str| match kind {
            _ if is_time(kind) => fits_text(standard, kind),
            _ if is_code(bare) || !self.may_respell(bare, standard, delimiter, chosen) => false,
            Int64 | UInt64 => !standard.contains('.') && fits_text(standard, kind),
            Decimal(..) => true,
            _ => fits_text(standard, kind) && keeps_digits(standard, kind),
        };
        let holds =
            standard.is_some_and(holds) && standard.is_some_and(|digits| self.make_room(digits));
        if chosen.is_none() {
            self.note(bare, &found, delimiter);
        }
        holds
    }

    /// Lets a decimal grow to hold a number.
    fn make_room(&mut self, number: &str) -> bool {
        let Decimal(precision, scale) = self.kind else {
            return true;
        };
        let Some((_, digits, exponent)) = decimal_parts(number) else {
            return false;
        };
        let whole = (digits.len() as i64 + exponent).max((precision - scale).into());
        let scale = (-exponent).max(scale.into());
        let fits = whole + scale <= MAX_DIGITS.into();
        if fits {
            self.kind = Decimal((whole + scale) as u8, scale as u8);
        }
        fits
    }

    /// `555 123` may be a code, unless an option says otherwise. `2,4` may be a list, unless an
    /// option or semicolons do.
    fn may_respell(
        &self,
        text: &str,
        standard: &str,
        delimiter: u8,
        chosen: Option<usize>,
    ) -> bool {
        match chosen {
            Some(side) => side == self.side,
            None if delimiter == b';' => text.contains(',') || !text.contains(char::is_whitespace),
            None => {
                self.side == 0
                    && text
                        .replace(',', "")
                        .replace('\u{2212}', "-")
                        .trim_end_matches('.')
                        == standard
            }
        }
    }

    fn note(&mut self, text: &str, found: &Readings, delimiter: u8) {
        self.is_shown |= Convention::shown_by(&self.kind, found).is_some();
        if is_ambiguous(found) {
            self.is_ambiguous = true;
            self.needs_witness |=
                text.contains(',') || usual_side(text, &self.kind, delimiter) != Some(self.side);
        }
    }

    fn takes_json(&mut self, value: &Value, options: &Options) -> bool {
        match (&self.kind, value) {
            (Date | Timestamp, Value::String(text)) => {
                text.contains(|c: char| !c.is_ascii_digit()) && self.takes_text(text, b',', options)
            }
            (Time | Uuid, Value::String(text)) => is_as_printed(text, &self.kind),
            (Decimal(..), _) => digits_of(value).is_some_and(|digits| self.make_room(&digits)),
            (kind, _) => survives(value, kind),
        }
    }
}

/// What is known of one column.
#[derive(Default)]
pub struct Guess {
    /// Narrowest first. `None` before the first value.
    pub candidates: Option<Vec<Candidate>>,
    pub values: u64,
    has_digits: bool,
    /// Whether its values are the cells of a text file.
    is_text: bool,
}

impl Guess {
    pub fn add_text(&mut self, text: &str, delimiter: u8, options: &Options) {
        self.is_text = true;
        self.has_digits |= text.contains(|c: char| c.is_ascii_digit());
        let first = || candidates(serde_json::from_str(text).ok().as_ref());
        self.narrow(first, |candidate| {
            candidate.takes_text(text, delimiter, options)
        });
    }

    pub fn add_json(&mut self, value: &Value, options: &Options) {
        self.has_digits |= !value.is_string();
        let first = || candidates(Some(value));
        self.narrow(first, |candidate| candidate.takes_json(value, options));
    }

    fn narrow(
        &mut self,
        first: impl FnOnce() -> Vec<Candidate>,
        takes: impl FnMut(&mut Candidate) -> bool,
    ) {
        self.candidates.get_or_insert_with(first).retain_mut(takes);
        self.values += 1;
    }

    /// Adds values whose type the file states. `first` gives the types to try.
    pub fn add_typed(
        &mut self,
        count: usize,
        first: impl FnOnce() -> Vec<ColumnType>,
        holds: impl Fn(&ColumnType) -> bool,
    ) {
        let first = || {
            first()
                .into_iter()
                .map(|kind| Candidate::new(kind, 0))
                .collect()
        };
        self.candidates
            .get_or_insert_with(first)
            .retain(|candidate| holds(&candidate.kind));
        (self.has_digits, self.values) = (true, self.values + count as u64);
    }

    /// The candidates that are left at the end of the file. `Nan` and `Inf` alone are words, and a
    /// long run of digits in a text file is a code.
    pub fn remaining(&self) -> impl Iterator<Item = &Candidate> {
        let all = self.candidates.iter().flatten();
        all.filter(|candidate| match candidate.kind {
            Float64 => self.has_digits,
            Decimal(_, 0) => !self.is_text,
            _ => true,
        })
    }
}

fn candidates(first: Option<&Value>) -> Vec<Candidate> {
    let Some(Value::Array(items)) = first else {
        let scalars = [
            Int64,
            UInt64,
            Float64,
            Decimal(1, 0),
            Bool,
            Date,
            Timestamp,
            Time,
            Uuid,
            String,
            Json,
        ];
        let both = |kind: ColumnType| [0, 1].map(|side| Candidate::new(kind.clone(), side));
        return scalars.into_iter().flat_map(both).collect();
    };
    let scalars = [Int64, Float64, Bool, Date, Timestamp, String];
    let optional = scalars.clone().map(|item| Optional(item.into()));
    let lists = scalars
        .into_iter()
        .chain(optional)
        .map(|item| List(item.into()));
    let vector = (VECTOR_FROM..=u16::MAX.into())
        .contains(&items.len())
        .then_some(Vector(items.len() as u32));
    let kinds = vector.into_iter().chain(lists).chain([String, Json]);
    kinds.map(|kind| Candidate::new(kind, 0)).collect()
}

/// `12:30` may be a score, and 32 hex digits a hash.
fn is_as_printed(text: &str, kind: &ColumnType) -> bool {
    let has_the_form = match kind {
        Time => matches!(text.as_bytes(), [_, _, b':', _, _, b':', _, _, ..]),
        _ => text.len() == 36 && !text.contains(char::is_uppercase),
    };
    has_the_form && fits_text(text, kind)
}

fn digits_of(value: &Value) -> Option<std::string::String> {
    long_number(value)
        .map(str::to_owned)
        .or_else(|| Some(value.as_number()?.to_string()))
}

/// Postal codes and phone numbers would lose their first characters, and `12E3` its letter.
fn is_code(text: &str) -> bool {
    let unsigned = text.trim_start_matches('-');
    let is_bare_exponent =
        text.contains(['e', 'E']) && unsigned.bytes().all(|b| b.is_ascii_alphanumeric());
    matches!(unsigned.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]) || is_bare_exponent
}

/// Whether the nearest float, printed to as many digits, is the number as it was written.
fn keeps_digits(number: &str, kind: &ColumnType) -> bool {
    fn prints<F: std::fmt::LowerExp + std::str::FromStr>(number: &str) -> bool {
        let written = significant(number);
        let places = written.len().saturating_sub(1);
        let forms = |float: F| [format!("{float:e}"), format!("{float:.places$e}")];
        (number.parse().map(forms))
            .is_ok_and(|forms| forms.iter().any(|form| significant(form) == written))
    }
    match kind {
        Float32 => prints::<f32>(number),
        _ => prints::<f64>(number),
    }
}

/// Whether a column of this type would give the value back.
pub fn survives(value: &Value, kind: &ColumnType) -> bool {
    match (kind, value) {
        (Optional(kind), _) => value.is_null() || survives(value, kind),
        (List(item), Value::Array(items)) => items.iter().all(|value| survives(value, item)),
        (Vector(_), Value::Array(items)) => {
            fits_json(value, kind) && items.iter().all(|value| survives(value, &Float32))
        }
        (Int64 | UInt64, _) if value.is_f64() || value.is_object() => false,
        (Float32 | Float64, _) => {
            fits_json(value, kind)
                && digits_of(value).is_none_or(|digits| keeps_digits(&digits, kind))
        }
        _ => fits_json(value, kind),
    }
}
