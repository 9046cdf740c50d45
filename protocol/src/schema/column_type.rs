//! The types of columns, and how a schema file spells them.

use std::fmt;

use super::Column;
use super::names::check_column_names;
use crate::text::{quoted, suggest};
use crate::{Error, Result};

const MAX_VECTOR_LENGTH: u32 = 65_536;
const MAX_PRECISION: u8 = 38;
const MAX_DEPTH: usize = 8;

const SCALARS: [(&str, ColumnType); 21] = [
    ("string", ColumnType::String),
    ("bool", ColumnType::Bool),
    ("int8", ColumnType::Int8),
    ("int16", ColumnType::Int16),
    ("int32", ColumnType::Int32),
    ("int64", ColumnType::Int64),
    ("uint8", ColumnType::UInt8),
    ("uint16", ColumnType::UInt16),
    ("uint32", ColumnType::UInt32),
    ("uint64", ColumnType::UInt64),
    ("float16", ColumnType::Float16),
    ("float32", ColumnType::Float32),
    ("float64", ColumnType::Float64),
    ("date", ColumnType::Date),
    ("time", ColumnType::Time),
    ("datetime", ColumnType::DateTime),
    ("timestamp", ColumnType::Timestamp),
    ("duration", ColumnType::Duration),
    ("uuid", ColumnType::Uuid),
    ("binary", ColumnType::Binary),
    ("json", ColumnType::Json),
];

const COMPOUNDS: [&str; 5] = [
    "decimal<P,S>",
    "list<T>",
    "vector<N>",
    "struct<name: T>",
    "map<string, T>",
];

/// The type of a column's values.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum ColumnType {
    /// UTF-8 text.
    String,
    /// True or false.
    Bool,
    /// A signed 8-bit integer.
    Int8,
    /// A signed 16-bit integer.
    Int16,
    /// A signed 32-bit integer.
    Int32,
    /// A signed 64-bit integer.
    Int64,
    /// An unsigned 8-bit integer.
    UInt8,
    /// An unsigned 16-bit integer.
    UInt16,
    /// An unsigned 32-bit integer.
    UInt32,
    /// An unsigned 64-bit integer.
    UInt64,
    /// A half-precision float.
    Float16,
    /// A single-precision float.
    Float32,
    /// A double-precision float.
    Float64,
    /// An exact number: how many digits it may have, and how many of those follow the point.
    Decimal(u8, u8),
    /// A calendar day.
    Date,
    /// A time of day, in microseconds.
    Time,
    /// A day and a time in no time zone, in microseconds.
    DateTime,
    /// An instant, in microseconds, UTC.
    Timestamp,
    /// A length of time, in microseconds.
    Duration,
    /// A UUID.
    Uuid,
    /// Bytes, written as base64 in text.
    Binary,
    /// Any JSON value.
    Json,
    /// Any number of values of one type.
    List(Box<ColumnType>),
    /// Exactly this many finite single-precision floats.
    Vector(u32),
    /// The same in half precision.
    HalfVector(u32),
    /// A record with these fields.
    Struct(Vec<Column>),
    /// Values of one type, each under a string of its own.
    Map(Box<ColumnType>),
    /// The item of a list or the value of a map, where it may be null.
    Optional(Box<ColumnType>),
}

impl ColumnType {
    /// `depth` is how many types it is inside of.
    pub(super) fn parse(text: &str, depth: usize) -> Result<Self> {
        let text = text.trim();
        if let Some((_, scalar)) = SCALARS.into_iter().find(|(name, _)| *name == text) {
            return Ok(scalar);
        }
        if depth > MAX_DEPTH {
            let message = format!("types nest more than {MAX_DEPTH} deep");
            return Err(Error::invalid(message).with_hint("flatten the column, or make it json"));
        }
        let compound = text.strip_suffix('>').and_then(|text| text.split_once('<'));
        let (name, arguments) = compound.unwrap_or_default();
        match (name.trim(), &split_arguments(arguments)[..]) {
            ("list", [item]) => Self::parse_item(item, depth).map(Self::List),
            ("map", ["string", value]) => Self::parse_item(value, depth).map(Self::Map),
            ("vector", [length] | [length, "float32"]) => {
                vector_length(text, length).map(Self::Vector)
            }
            ("vector", [length, "float16"]) => vector_length(text, length).map(Self::HalfVector),
            ("decimal", [precision, scale]) => decimal(text, precision, scale),
            ("struct", fields) => parse_fields(fields, depth).map(Self::Struct),
            _ => {
                let names = SCALARS.map(|(name, _)| name).into_iter();
                Err(
                    Error::invalid(format!("{} is not a column type", quoted(text)))
                        .with_hint(suggest(text, names.chain(COMPOUNDS))),
                )
            }
        }
    }

    fn parse_item(text: &str, depth: usize) -> Result<Box<Self>> {
        let Column { kind, nullable, .. } = Column::parse("", text, depth + 1)?;
        Ok(Box::new(if nullable {
            Self::Optional(kind.into())
        } else {
            kind
        }))
    }

    /// The least and the greatest value, if it is an integer type.
    pub fn integer_range(&self) -> Option<(i128, i128)> {
        let signed = |bits: u32| (-1 << (bits - 1), (1 << (bits - 1)) - 1);
        let unsigned = |bits: u32| (0, (1 << bits) - 1);
        Some(match self {
            Self::Int8 => signed(8),
            Self::Int16 => signed(16),
            Self::Int32 => signed(32),
            Self::Int64 => signed(64),
            Self::UInt8 => unsigned(8),
            Self::UInt16 => unsigned(16),
            Self::UInt32 => unsigned(32),
            Self::UInt64 => unsigned(64),
            _ => return None,
        })
    }

    /// Whether it is a float type.
    pub fn is_float(&self) -> bool {
        matches!(self, Self::Float16 | Self::Float32 | Self::Float64)
    }

    /// Whether it is an integer, a float or a decimal type.
    pub fn is_number(&self) -> bool {
        self.integer_range().is_some() || self.is_float() || matches!(self, Self::Decimal(..))
    }

    /// The length, if it is a vector type.
    pub fn vector_length(&self) -> Option<u32> {
        match self {
            Self::Vector(length) | Self::HalfVector(length) => Some(*length),
            _ => None,
        }
    }

    /// Whether a value of it has no parts, and so can be unique or indexed.
    pub fn is_scalar(&self) -> bool {
        use ColumnType::*;
        !matches!(
            self,
            Json | List(_) | Vector(_) | HalfVector(_) | Struct(_) | Map(_) | Optional(_)
        )
    }

    /// Whether `other` is this type or a wider one, which holds each value unchanged.
    pub fn fits_in(&self, other: &Self) -> bool {
        use ColumnType::{Decimal, Float16, Float32, Float64};
        match (self, other) {
            (Float16, Float32 | Float64) | (Float32, Float64) => true,
            (Decimal(digits, scale), Decimal(more, same)) => digits <= more && scale == same,
            _ => match (self.integer_range(), other.integer_range()) {
                (Some(ours), Some(theirs)) => theirs.0 <= ours.0 && ours.1 <= theirs.1,
                _ => self == other,
            },
        }
    }

    /// Whether a key may have a column of this type.
    pub fn suits_a_key(&self) -> bool {
        use ColumnType::{Date, DateTime, String, Timestamp, Uuid};
        self.integer_range().is_some()
            || matches!(self, String | Uuid | Date | DateTime | Timestamp)
    }
}

/// Splits at the commas that are not inside a further `<…>`.
fn split_arguments(text: &str) -> Vec<&str> {
    let mut depth = 0_i64;
    let is_between = |c: char| {
        depth += i64::from(c == '<') - i64::from(c == '>');
        c == ',' && depth == 0
    };
    text.split(is_between).map(str::trim).collect()
}

fn vector_length(text: &str, length: &str) -> Result<u32> {
    match length.parse() {
        Ok(length @ 1..=MAX_VECTOR_LENGTH) => Ok(length),
        _ => Err(
            Error::invalid(format!("{} has no valid length", quoted(text)))
                .with_hint(format!("give a length from 1 to {MAX_VECTOR_LENGTH}")),
        ),
    }
}

fn decimal(text: &str, precision: &str, scale: &str) -> Result<ColumnType> {
    match (precision.parse(), scale.parse()) {
        (Ok(precision @ 1..=MAX_PRECISION), Ok(scale)) if scale <= precision => Ok(ColumnType::Decimal(precision, scale)),
        _ => Err(Error::invalid(format!("{} is no valid decimal", quoted(text))).with_hint(format!(
            "give 1 to {MAX_PRECISION} digits, and how many of them follow the point, as in decimal<12,2>"
        ))),
    }
}

fn parse_fields(fields: &[&str], depth: usize) -> Result<Vec<Column>> {
    let parse = |field: &&str| match field.split_once(':') {
        Some((name, spelling)) => Column::parse(name.trim(), spelling, depth + 1),
        None => Err(Error::invalid(format!("{} is not a field", quoted(field)))
            .with_hint("write struct<name: string, age: int32?>")),
    };
    let fields: Vec<Column> = fields.iter().map(parse).collect::<Result<_>>()?;
    check_column_names(fields.iter().map(|field| field.name.as_str()))?;
    Ok(fields)
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal(precision, scale) => write!(f, "decimal<{precision},{scale}>"),
            Self::List(item) => write!(f, "list<{item}>"),
            Self::Vector(length) => write!(f, "vector<{length}>"),
            Self::HalfVector(length) => write!(f, "vector<{length}, float16>"),
            Self::Map(value) => write!(f, "map<string, {value}>"),
            Self::Optional(kind) => write!(f, "{kind}?"),
            Self::Struct(fields) => {
                let fields = fields
                    .iter()
                    .map(|field| format!("{}: {}", field.name, field.spelling()));
                write!(f, "struct<{}>", Vec::from_iter(fields).join(", "))
            }
            scalar => {
                let named = SCALARS.iter().find(|(_, known)| known == scalar);
                f.write_str(named.ok_or(fmt::Error)?.0)
            }
        }
    }
}

impl std::str::FromStr for ColumnType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text, 0)
    }
}
