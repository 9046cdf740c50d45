//! One value, checked against its column's type. Nothing is rounded, cut or turned into null.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, NaiveDate, NaiveDateTime, Timelike};
use ferryline_protocol::ColumnType;
use ferryline_protocol::digits::{long_number, parse_json};
use serde_json::{Number, Value};

/// Below this, a float that is whole stands for exactly one integer.
const EXACT_FLOATS: f64 = (1u64 << 53) as f64;

#[derive(Debug, Clone, PartialEq)]
pub enum Datum<'a> {
    Null,
    Bool(bool),
    /// Also a date in days, and a timestamp in microseconds, since 1970.
    Int(i64),
    Float(f64),
    Text(Cow<'a, str>),
    Bytes(Vec<u8>),
    List(Vec<Datum<'a>>),
    Vector(Vec<f32>),
}

/// What the column wants instead, in words that serve as a hint.
pub type Wanted = Cow<'static, str>;

#[deny(clippy::wildcard_enum_match_arm)]
fn wanted(kind: &ColumnType) -> Wanted {
    match kind {
        ColumnType::String => "give a string".into(),
        ColumnType::Bool => "give true or false".into(),
        ColumnType::Int32 => "give a whole number from -2147483648 to 2147483647".into(),
        ColumnType::Int64 => {
            "give a whole number from -9223372036854775808 to 9223372036854775807".into()
        }
        ColumnType::Float32 | ColumnType::Float64 => {
            "give a number in the type's range; an integer must fit without rounding".into()
        }
        ColumnType::Date => "give a date such as 2024-12-31".into(),
        ColumnType::Timestamp => {
            "give a time such as 2024-12-31T23:59:59.5Z, no finer than a microsecond".into()
        }
        ColumnType::Binary => "give base64 text".into(),
        ColumnType::List(item) => format!("give an array of {item} values, none null").into(),
        ColumnType::Vector(length) => format!("give an array of {length} finite numbers").into(),
        _ => super::unlisted(kind),
    }
}

/// Whether a column of this type would take the text.
pub fn fits_text(text: &str, kind: &ColumnType) -> bool {
    Datum::text(text, kind).is_some()
}

/// Whether a column of this type would take the value.
pub fn fits_json(value: &Value, kind: &ColumnType) -> bool {
    Datum::json(value, kind).is_some()
}

impl<'a> Datum<'a> {
    /// Reads a JSON value that is not null.
    pub fn from_json(value: &'a Value, kind: &ColumnType) -> Result<Self, Wanted> {
        Self::json(value, kind).ok_or_else(|| wanted(kind))
    }

    /// Reads a cell of a text file. A list or a vector is written as JSON.
    pub fn from_text(text: &'a str, kind: &ColumnType) -> Result<Self, Wanted> {
        Self::text(text, kind).ok_or_else(|| wanted(kind))
    }

    fn json(value: &'a Value, kind: &ColumnType) -> Option<Self> {
        use ColumnType::*;
        match (kind, value) {
            (String | Date | Timestamp | Binary, Value::String(text)) => Self::text(text, kind),
            (Int32 | Int64 | Float32 | Float64, Value::Object(_)) => {
                Self::text(long_number(value)?, kind)
            }
            (Bool, Value::Bool(flag)) => Some(Self::Bool(*flag)),
            (Int32 | Int64, Value::Number(number)) => Self::integer(whole(number)?, kind),
            (Float32 | Float64, Value::Number(number)) => json_float(number, kind).map(Self::Float),
            // JSON has no numbers for NaN and the infinities.
            (Float32 | Float64, Value::String(text)) => non_finite(text).map(Self::Float),
            (Binary, Value::Array(items)) => {
                let byte = |item: &Value| u8::try_from(item.as_u64()?).ok();
                items
                    .iter()
                    .map(byte)
                    .collect::<Option<_>>()
                    .map(Self::Bytes)
            }
            (List(item), Value::Array(items)) => {
                let items = items.iter().map(|value| Self::json(value, item));
                items.collect::<Option<_>>().map(Self::List)
            }
            (Vector(length), Value::Array(items)) if items.len() == *length as usize => {
                let float = |item| match Self::json(item, &Float32)? {
                    Self::Float(float) if float.is_finite() => Some(float as f32),
                    _ => None,
                };
                let floats = items.iter().map(float);
                floats.collect::<Option<_>>().map(Self::Vector)
            }
            _ => None,
        }
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    fn text(text: &'a str, kind: &ColumnType) -> Option<Self> {
        use ColumnType::*;
        let bare = text.trim_ascii();
        match kind {
            String => Some(Self::Text(text.into())),
            Bool => bare.to_ascii_lowercase().parse().ok().map(Self::Bool),
            Int32 | Int64 => Self::integer(text_integer(bare)?, kind),
            Float32 | Float64 => text_float(bare, kind).map(Self::Float),
            Date => Some(Self::Int(
                date(bare)
                    .or_else(|| midnight(bare))?
                    .to_epoch_days()
                    .into(),
            )),
            Timestamp => timestamp(bare).map(Self::Int),
            Binary => BASE64_STANDARD.decode(bare).ok().map(Self::Bytes),
            List(_) | Vector(_) => {
                let value = parse_json(bare).ok()?;
                Datum::json(&value, kind).map(Datum::into_owned)
            }
            _ => super::unlisted(kind),
        }
    }

    fn integer(value: i64, kind: &ColumnType) -> Option<Self> {
        let fits = *kind == ColumnType::Int64 || i32::try_from(value).is_ok();
        fits.then_some(Self::Int(value))
    }

    pub fn into_owned(self) -> Datum<'static> {
        match self {
            Self::Null => Datum::Null,
            Self::Bool(flag) => Datum::Bool(flag),
            Self::Int(value) => Datum::Int(value),
            Self::Float(value) => Datum::Float(value),
            Self::Text(text) => Datum::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Datum::Bytes(bytes),
            Self::List(items) => Datum::List(items.into_iter().map(Self::into_owned).collect()),
            Self::Vector(floats) => Datum::Vector(floats),
        }
    }

    /// About what it takes in an Arrow array.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Null | Self::Bool(_) | Self::Int(_) | Self::Float(_) => 8,
            Self::Text(text) => 4 + text.len(),
            Self::Bytes(bytes) => 4 + bytes.len(),
            Self::List(items) => 4 + items.iter().map(Self::bytes).sum::<usize>(),
            Self::Vector(floats) => 4 * floats.len(),
        }
    }
}

fn whole(number: &Number) -> Option<i64> {
    let exact = |float: &f64| float.fract() == 0.0 && float.abs() < EXACT_FLOATS;
    (number.as_i64()).or_else(|| Some(number.as_f64().filter(exact)? as i64))
}

/// Data frames write an integer column that has nulls as `36.0`.
fn text_integer(text: &str) -> Option<i64> {
    let (digits, fraction) = text.split_once('.').unwrap_or((text, ""));
    let is_whole = fraction.bytes().all(|digit| digit == b'0');
    digits.parse().ok().filter(|_| is_whole)
}

fn narrow(value: f64, kind: &ColumnType) -> f64 {
    match kind {
        ColumnType::Float32 => f64::from(value as f32),
        _ => value,
    }
}

fn exact_float(integer: i128, kind: &ColumnType) -> Option<f64> {
    Some(narrow(integer as f64, kind)).filter(|float| *float as i128 == integer)
}

fn json_float(number: &Number, kind: &ColumnType) -> Option<f64> {
    match number.as_i128() {
        Some(integer) => exact_float(integer, kind),
        None => Some(narrow(number.as_f64()?, kind)).filter(|float| float.is_finite()),
    }
}

fn text_float(text: &str, kind: &ColumnType) -> Option<f64> {
    if let Ok(integer @ (..=-1 | 1..)) = text.parse() {
        return exact_float(integer, kind);
    }
    let float = match kind {
        ColumnType::Float32 => f64::from(text.parse::<f32>().ok()?),
        _ => text.parse().ok()?,
    };
    (Some(float).filter(|float| float.is_finite())).or_else(|| non_finite(text))
}

/// NaN or an infinity by name, as opposed to a number that overflows.
fn non_finite(text: &str) -> Option<f64> {
    let named = !text.contains(|c: char| c.is_ascii_digit());
    text.parse().ok().filter(|_| named)
}

/// Chrono would read `01-02-03` as a day in the year 1.
fn starts_with_year(text: &str) -> bool {
    let unsigned = text.trim_start_matches(['+', '-']);
    unsigned.bytes().take_while(u8::is_ascii_digit).count() >= 4
}

fn date(text: &str) -> Option<NaiveDate> {
    let parsed = NaiveDate::parse_from_str(text, "%Y-%m-%d").ok();
    parsed.filter(|_| starts_with_year(text))
}

/// Data frames and spreadsheets write a day as its first moment.
fn midnight(text: &str) -> Option<NaiveDate> {
    let day = date(text.split(['T', ' ']).next()?)?;
    Some(day).filter(|_| {
        timestamp(text)
            == Some(
                day.and_time(chrono::NaiveTime::MIN)
                    .and_utc()
                    .timestamp_micros(),
            )
    })
}

/// A time with no offset is UTC.
fn timestamp(text: &str) -> Option<i64> {
    let zoned = || Some(text.parse::<DateTime<chrono::Utc>>().ok()?.naive_utc());
    let plain = || text.replacen(' ', "T", 1).parse::<NaiveDateTime>().ok();
    let midnight = || date(text)?.and_hms_opt(0, 0, 0);
    let time = zoned().or_else(plain).or_else(midnight)?;
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
    let mut finer = fraction.bytes().take_while(u8::is_ascii_digit).skip(6);
    let leap_second = time.nanosecond() >= 1_000_000_000;
    let exact = starts_with_year(text) && !leap_second && finer.all(|digit| digit == b'0');
    exact.then(|| time.and_utc().timestamp_micros())
}

#[cfg(test)]
mod tests {
    use ColumnType::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn text_is_read_exactly() {
        for (text, kind, datum) in [
            (" a ", String, Datum::Text(" a ".into())),
            ("TRUE", Bool, Datum::Bool(true)),
            ("9007199254740993", Int64, Datum::Int((1 << 53) + 1)),
            ("-36.00", Int32, Datum::Int(-36)),
            ("-inf", Float32, Datum::Float(f64::NEG_INFINITY)),
            ("1970-01-03", Date, Datum::Int(2)),
            ("1970-01-01 00:00:01.5", Timestamp, Datum::Int(1_500_000)),
            (
                "1970-01-01T01:00:00.000001000+01:00",
                Timestamp,
                Datum::Int(1),
            ),
            ("AP8=", Binary, Datum::Bytes(vec![0, 255])),
            ("[0.5, 2]", Vector(2), Datum::Vector(vec![0.5, 2.0])),
        ] {
            assert_eq!(Datum::from_text(text, &kind), Ok(datum), "{text}");
        }
    }

    #[test]
    fn text_that_would_lose_something_is_refused() {
        for (text, kind) in [
            ("9223372036854775808", Int64),
            ("2147483648", Int32),
            ("1.5", Int64),
            ("", Int64),
            ("9007199254740993", Float64),
            ("1e39", Float32),
            ("01-02-03", Date),
            ("2023-02-29", Date),
            ("2023-02-28 00:00:01", Date),
            ("2023-02-28T23:00:00-01:00", Date),
            ("2024-01-01T00:00:00.0000001Z", Timestamp),
            ("2024-01-01T00:00:00.0000000001Z", Timestamp),
            ("2016-12-31T23:59:60Z", Timestamp),
        ] {
            assert!(Datum::from_text(text, &kind).is_err(), "{text} as {kind}");
        }
    }

    #[test]
    fn json_of_another_type_is_refused() {
        for (value, kind) in [
            (json!(1), String),
            (json!("1"), Int64),
            (json!(1e19), Int64),
            (json!(1u64 << 63), Int64),
            (json!("1.5"), Float64),
            (json!(16_777_217), Float32),
            (json!(1), Bool),
            (json!(1.5), Date),
            (json!({}), Date),
            (json!([256]), Binary),
            (json!([1, null]), List(Box::new(Int32))),
            (json!([1.0]), Vector(2)),
            (json!([1.0, "NaN"]), Vector(2)),
        ] {
            assert!(
                Datum::from_json(&value, &kind).is_err(),
                "{value} as {kind}"
            );
        }
    }
}
