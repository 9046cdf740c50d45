//! A column, or a field of a struct.

use super::ColumnType;
use crate::Result;

/// One column of a type, or one field of a struct.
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
    /// A column of this name and type.
    pub fn new(name: impl Into<String>, kind: ColumnType, nullable: bool) -> Self {
        let name = name.into();
        Self {
            name,
            kind,
            nullable,
        }
    }

    pub(super) fn required(name: &str, kind: ColumnType) -> Self {
        Self::new(name, kind, false)
    }

    pub(super) fn parse(name: &str, spelling: &str, depth: usize) -> Result<Self> {
        let optional = spelling.trim_end().strip_suffix('?');
        let kind = ColumnType::parse(optional.unwrap_or(spelling), depth)?;
        Ok(Self::new(name, kind, optional.is_some()))
    }

    /// Whether a value of one is a value of the other: they have the same name and type.
    pub fn matches(&self, other: &Self) -> bool {
        self.name == other.name && self.kind == other.kind
    }

    /// Its type as a schema file spells it, with a `?` if it allows null.
    pub fn spelling(&self) -> String {
        format!("{}{}", self.kind, if self.nullable { "?" } else { "" })
    }
}
