//! One value, checked against its column's type. Nothing is rounded, cut or turned into null.

use std::borrow::Cow;

use ferryline_protocol::digits::{long_number, marked_bytes, parse_json};
use ferryline_protocol::{Column, ColumnType};
use serde_json::{Map, Number, Value};

use super::types::{scalar, without_null};
use super::{numbers, times};

#[derive(Debug, Clone, PartialEq)]
pub enum Datum<'a> {
    Null,
    Bool(bool),
    /// An integer's bits. Also a date in days, and any other time in microseconds.
    Int(i64),
    Float(f64),
    /// A decimal or a UUID, as Arrow holds it.
    Wide([u8; 16]),
    /// A string, or JSON.
    Text(Cow<'a, str>),
    Bytes(Vec<u8>),
    /// The items of a list, the fields of a struct, or the entries of a map.
    Parts(Vec<Datum<'a>>),
    Vector(Vec<f32>),
}

/// What a JSON value was before it became one, which decides the spellings that it may have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// JSON all along.
    Json,
    /// A Rust program's own value. It may be one of Rust's times, which is cut to microseconds.
    Rust,
    /// A value of an Arrow array, where a decimal has become a string.
    Arrow,
}

/// Whether a column of this type would take the text.
pub fn fits_text(text: &str, kind: &ColumnType) -> bool {
    Datum::from_text(text, kind).is_some()
}

/// Whether a column of this type would take the value.
pub fn fits_json(value: &Value, kind: &ColumnType) -> bool {
    Datum::from_json(value, kind, Dialect::Json).is_some()
}

impl<'a> Datum<'a> {
    /// Reads a cell of a text file. A value that has parts is written as JSON.
    pub fn from_text(text: &'a str, kind: &ColumnType) -> Option<Self> {
        let bare = text.trim_ascii();
        match kind {
            ColumnType::String => Some(Self::Text(text.into())),
            _ if let Some(scalar) = scalar(kind) => (scalar.parse)(bare, kind),
            _ => Datum::from_json(&parse_json(bare).ok()?, kind, Dialect::Json)
                .map(Datum::into_owned),
        }
    }

    pub fn from_json(value: &'a Value, kind: &ColumnType, dialect: Dialect) -> Option<Self> {
        use ColumnType::*;
        let read = match (kind, value) {
            (String, Value::String(text)) => Some(Self::Text(text.into())),
            (Optional(_), Value::Null) => Some(Self::Null),
            (Optional(kind), _) => Self::from_json(value, kind, dialect),
            (Json, _) => Some(Self::Text(canonical(value)?.to_string().into())),
            (Bool, _) => value.as_bool().map(Self::Bool),
            (_, Value::Number(number)) => numbers::of_json(number, kind),
            (_, Value::String(text)) => Self::from_string(text, kind, dialect),
            _ if let Some(digits) = long_number(value) => {
                Self::from_text(digits, kind).filter(|_| kind.is_number())
            }
            _ if let Some(base64) = marked_bytes(value) => {
                Self::from_text(base64, kind).filter(|_| *kind == Binary)
            }
            (_, Value::Array(items)) => Self::from_array(items, kind, dialect),
            (Struct(fields), Value::Object(given)) => Self::from_fields(given, fields, dialect),
            (Map(kind), Value::Object(entries)) => {
                let entry = |(key, value): (&'a std::string::String, _)| {
                    Some(Self::Parts(vec![
                        Self::Text(key.into()),
                        Self::from_json(value, kind, dialect)?,
                    ]))
                };
                entries
                    .iter()
                    .map(entry)
                    .collect::<Option<_>>()
                    .map(Self::Parts)
            }
            _ => None,
        };
        read.or_else(|| (dialect == Dialect::Rust).then(|| times::native(value, kind))?)
    }

    fn from_string(text: &'a str, kind: &ColumnType, dialect: Dialect) -> Option<Self> {
        match kind {
            _ if dialect == Dialect::Arrow => Self::from_text(text, kind),
            // JSON has no numbers for NaN and the infinities.
            _ if kind.is_float() => numbers::non_finite(text),
            _ if kind.integer_range().is_some() || !kind.is_scalar() => None,
            _ => Self::from_text(text, kind),
        }
    }

    fn from_array(items: &'a [Value], kind: &ColumnType, dialect: Dialect) -> Option<Self> {
        let vector = |length: &u32, kind| {
            let float = |item| match Self::from_json(item, &kind, dialect)? {
                Self::Float(float) if float.is_finite() => Some(float as f32),
                _ => None,
            };
            (items.len() == *length as usize).then_some(())?;
            items
                .iter()
                .map(float)
                .collect::<Option<_>>()
                .map(Self::Vector)
        };
        match kind {
            ColumnType::Binary => {
                let byte = |item: &Value| u8::try_from(item.as_u64()?).ok();
                items
                    .iter()
                    .map(byte)
                    .collect::<Option<_>>()
                    .map(Self::Bytes)
            }
            ColumnType::List(item) => {
                let items = items
                    .iter()
                    .map(|value| Self::from_json(value, item, dialect));
                items.collect::<Option<_>>().map(Self::Parts)
            }
            ColumnType::Vector(length) => vector(length, ColumnType::Float32),
            ColumnType::HalfVector(length) => vector(length, ColumnType::Float16),
            _ => None,
        }
    }

    fn from_fields(
        given: &'a Map<String, Value>,
        fields: &[Column],
        dialect: Dialect,
    ) -> Option<Self> {
        let part = |field: &Column| match given.get(&field.name) {
            None | Some(Value::Null) if field.nullable => Some(Self::Null),
            value => Self::from_json(value?, &field.kind, dialect),
        };
        let known = fields
            .iter()
            .filter(|field| given.contains_key(&field.name));
        (known.count() == given.len()).then_some(())?;
        fields
            .iter()
            .map(part)
            .collect::<Option<_>>()
            .map(Self::Parts)
    }

    pub fn into_owned(self) -> Datum<'static> {
        match self {
            Self::Null => Datum::Null,
            Self::Bool(flag) => Datum::Bool(flag),
            Self::Int(value) => Datum::Int(value),
            Self::Float(value) => Datum::Float(value),
            Self::Wide(bytes) => Datum::Wide(bytes),
            Self::Text(text) => Datum::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Datum::Bytes(bytes),
            Self::Parts(parts) => Datum::Parts(parts.into_iter().map(Self::into_owned).collect()),
            Self::Vector(floats) => Datum::Vector(floats),
        }
    }

    /// About what it takes in an Arrow array of this type. Even a null vector takes its full length.
    pub fn bytes(&self, kind: &ColumnType) -> usize {
        let parts = || {
            if let Self::Parts(parts) = self {
                &parts[..]
            } else {
                &[]
            }
        };
        match (without_null(kind).0, self) {
            (ColumnType::Vector(length) | ColumnType::HalfVector(length), _) => {
                4 * *length as usize
            }
            (ColumnType::List(item), _) => {
                4 + parts().iter().map(|part| part.bytes(item)).sum::<usize>()
            }
            (ColumnType::Map(value), _) => {
                let bytes = |entry: &Self| match entry {
                    Self::Parts(pair) => pair
                        .iter()
                        .zip([&ColumnType::String, value])
                        .map(|(part, kind)| part.bytes(kind))
                        .sum(),
                    _ => 0,
                };
                4 + parts().iter().map(bytes).sum::<usize>()
            }
            (ColumnType::Struct(fields), _) => {
                let parts = parts().iter().chain(std::iter::repeat(&Datum::Null));
                parts
                    .zip(fields)
                    .map(|(part, field)| part.bytes(&field.kind))
                    .sum()
            }
            (_, Self::Text(text)) => 4 + text.len(),
            (_, Self::Bytes(bytes)) => 4 + bytes.len(),
            (_, Self::Wide(bytes)) => bytes.len(),
            _ => 8,
        }
    }
}

/// A JSON value as Lance keeps it: with sorted keys, and each number an integer or a double.
fn canonical(value: &Value) -> Option<Value> {
    match value {
        _ if let Some(digits) = long_number(value) => {
            let float = digits
                .parse()
                .ok()
                .filter(|_| digits.contains(['.', 'e', 'E']))?;
            Number::from_f64(float).map(Value::Number)
        }
        _ if marked_bytes(value).is_some() => None,
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Object(fields) => {
            let fields = fields
                .iter()
                .map(|(name, value)| Some((name.clone(), canonical(value)?)));
            let mut fields: Map<_, _> = fields.collect::<Option<_>>()?;
            fields.sort_keys();
            Some(fields.into())
        }
        other => Some(other.clone()),
    }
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
            (
                "-1.50e1",
                Decimal(4, 2),
                Datum::Wide((-1500_i128).to_le_bytes()),
            ),
            ("0.000", Decimal(1, 0), Datum::Wide([0; 16])),
            ("18446744073709551615", UInt64, Datum::Int(-1)),
            ("1 days 00:00:01.5", Duration, Datum::Int(86_401_500_000)),
            ("-36:00:00", Duration, Datum::Int(-129_600_000_000)),
            ("P0D", Duration, Datum::Int(0)),
            ("00:01", Time, Datum::Int(60_000_000)),
            (
                r#"{"b": 1.0, "a": null}"#,
                Json,
                Datum::Text(r#"{"a":null,"b":1.0}"#.into()),
            ),
            ("[0.5, 2]", Vector(2), Datum::Vector(vec![0.5, 2.0])),
        ] {
            assert_eq!(Datum::from_text(text, &kind), Some(datum), "{text}");
        }
    }

    #[test]
    fn text_that_would_lose_something_is_refused() {
        for (text, kind) in [
            ("9223372036854775808", Int64),
            ("2147483648", Int32),
            ("-1", UInt8),
            ("65520", Float16),
            ("1.005", Decimal(4, 2)),
            ("100", Decimal(4, 2)),
            ("1e2147483647", Decimal(38, 0)),
            (".", Decimal(4, 2)),
            ("P1M", Duration),
            ("PT0.0000001S", Duration),
            ("-1 days 02:00:00", Duration),
            ("24:00:00", Time),
            ("2024-01-01T00:00:00Z", DateTime),
            ("18446744073709551616", Json),
            ("[NaN]", Json),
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
            assert!(Datum::from_text(text, &kind).is_none(), "{text} as {kind}");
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
                Datum::from_json(&value, &kind, Dialect::Json).is_none(),
                "{value} as {kind}"
            );
        }
    }
}
