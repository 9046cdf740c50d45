//! Columns and their types, as a schema file spells them.

use std::fmt;

use crate::text::{quoted, suggest};
use crate::{Error, Result};

const MAX_VECTOR_LENGTH: u32 = 65_536;
const MAX_LIST_DEPTH: usize = 4;

const SCALARS: [(&str, ColumnType); 9] = [
    ("string", ColumnType::String),
    ("bool", ColumnType::Bool),
    ("int32", ColumnType::Int32),
    ("int64", ColumnType::Int64),
    ("float32", ColumnType::Float32),
    ("float64", ColumnType::Float64),
    ("date", ColumnType::Date),
    ("timestamp", ColumnType::Timestamp),
    ("binary", ColumnType::Binary),
];

/// The type of a column's values.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum ColumnType {
    /// UTF-8 text.
    String,
    /// True or false.
    Bool,
    /// A signed 32-bit integer.
    Int32,
    /// A signed 64-bit integer.
    Int64,
    /// A single-precision float.
    Float32,
    /// A double-precision float.
    Float64,
    /// A calendar day.
    Date,
    /// An instant, in microseconds, UTC.
    Timestamp,
    /// Bytes, written as base64 in text.
    Binary,
    /// Any number of values of one type, none of them null.
    List(Box<ColumnType>),
    /// Exactly this many finite single-precision floats.
    Vector(u32),
}

impl ColumnType {
    fn parse(text: &str, depth: usize) -> Result<Self> {
        let text = text.trim();
        let argument = |of| text.strip_prefix(of)?.strip_suffix('>');
        if let Some(item) = argument("list<") {
            if depth == MAX_LIST_DEPTH {
                let message = format!("lists nest more than {MAX_LIST_DEPTH} deep");
                return Err(Error::invalid(message).with_hint("flatten the column"));
            }
            return Ok(Self::List(Box::new(Self::parse(item, depth + 1)?)));
        }
        if let Some(length) = argument("vector<") {
            return match length.trim().parse() {
                Ok(length @ 1..=MAX_VECTOR_LENGTH) => Ok(Self::Vector(length)),
                _ => Err(
                    Error::invalid(format!("{} has no valid length", quoted(text)))
                        .with_hint(format!("give a length from 1 to {MAX_VECTOR_LENGTH}")),
                ),
            };
        }
        let scalar = SCALARS.into_iter().find(|(name, _)| *name == text);
        scalar.map(|(_, scalar)| scalar).ok_or_else(|| {
            let names = SCALARS.map(|(name, _)| name).into_iter();
            Error::invalid(format!("{} is not a column type", quoted(text)))
                .with_hint(suggest(text, names.chain(["list<T>", "vector<N>"])))
        })
    }

    pub(super) fn suits_a_key(&self) -> bool {
        matches!(self, Self::String | Self::Int32 | Self::Int64)
    }

    pub(crate) fn is_scalar(&self) -> bool {
        !matches!(self, Self::List(_) | Self::Vector(_))
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::List(item) => write!(f, "list<{item}>"),
            Self::Vector(length) => write!(f, "vector<{length}>"),
            scalar => {
                let named = SCALARS.iter().find(|(_, known)| known == scalar);
                f.write_str(named.ok_or(fmt::Error)?.0)
            }
        }
    }
}

/// One column of a type.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Column {
    /// Its name.
    pub name: String,
    /// The type of its values.
    pub kind: ColumnType,
    /// Whether a row may have no value in it.
    pub nullable: bool,
}

impl Column {
    pub(super) fn required(name: &str, kind: ColumnType) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            nullable: false,
        }
    }

    pub(super) fn parse(name: &str, spelling: &str) -> Result<Self> {
        let optional = spelling.trim_end().strip_suffix('?');
        Ok(Self {
            name: name.to_owned(),
            kind: ColumnType::parse(optional.unwrap_or(spelling), 0)?,
            nullable: optional.is_some(),
        })
    }

    /// Whether a value of one is a value of the other: they have the same name and type.
    pub fn matches(&self, other: &Self) -> bool {
        self.name == other.name && self.kind == other.kind
    }

    pub(super) fn spelling(&self) -> String {
        format!("{}{}", self.kind, if self.nullable { "?" } else { "" })
    }
}
