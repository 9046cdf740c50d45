//! The search indexes that a branch keeps.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{ColumnType, Error, Result, TableDef, TableId, Tables};

/// What an index answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum IndexKind {
    /// The nearest vectors.
    Vector,
    /// Comparisons, in SQL and in the filter of a search.
    Btree,
    /// The texts that hold some words.
    Fts,
}

/// How far one vector is from another. Lower is nearer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Metric {
    /// The squared Euclidean distance.
    #[default]
    L2,
    /// 1 less the cosine of their angle.
    Cosine,
    /// 1 less their dot product.
    Dot,
}

/// A language whose words a text index reduces to their stems.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is its name")]
pub enum Language {
    Arabic,
    Danish,
    Dutch,
    English,
    Finnish,
    French,
    German,
    Greek,
    Hungarian,
    Italian,
    Norwegian,
    Portuguese,
    Romanian,
    Russian,
    Spanish,
    Swedish,
    Tamil,
    Turkish,
}

/// Which texts a text search finds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Match {
    /// Those with any of its words.
    #[default]
    Any,
    /// Those with all of them.
    All,
    /// Those with all of them, one after another.
    Phrase,
    /// Those in which each of them begins some word.
    Prefix,
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for IndexKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl IndexKind {
    /// The position of a column that such an index, or such a search, can work on.
    pub fn column_of(self, table: &TableDef, name: &str) -> Result<usize> {
        let position = table.def.position(name)?;
        let kind = &table.def.columns()[position].kind;
        let (suits, wanted) = match self {
            Self::Vector => (kind.vector_length().is_some(), "a vector<N> column"),
            Self::Fts => (*kind == ColumnType::String, "a string column"),
            // Through a BTree, Lance leaves the nulls out of `NOT (flag IS TRUE)`.
            Self::Btree => (
                kind.is_scalar() && *kind != ColumnType::Bool,
                "a column that is no bool, and whose values have no parts",
            ),
        };
        if suits {
            return Ok(position);
        }
        let error = Error::invalid(format!("column {name} of {} is {kind}", table.name()));
        Err(error
            .with_hint(format!("{self} needs {wanted}"))
            .with("type", table.name())
            .with("column", name))
    }
}

/// One index of a branch. Its files belong to the table's versions.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexDef {
    /// The table.
    pub table: TableId,
    /// The column's name.
    pub column: String,
    /// A column has at most one index of each kind.
    pub kind: IndexKind,
    /// Of a vector index alone.
    pub metric: Option<Metric>,
    /// Of a text index alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub language: Option<Language>,
}

impl IndexDef {
    /// Whether one of the two would take the other's place.
    pub fn rivals(&self, other: &Self) -> bool {
        (self.table, &self.column, self.kind) == (other.table, &other.column, other.kind)
    }

    /// What Lance calls each of its segments. Those of format 1 are `_vector_` and `_fts`, and can
    /// hide rows, so they count for nothing.
    pub fn name(&self) -> String {
        let column = &self.column;
        match (self.kind, self.language) {
            (IndexKind::Vector, _) => {
                format!("{column}_nearest_{}", self.metric.unwrap_or_default())
            }
            (IndexKind::Btree, _) => format!("{column}_btree"),
            (IndexKind::Fts, None) => format!("{column}_words"),
            (IndexKind::Fts, Some(language)) => format!("{column}_stems_{language}"),
        }
    }

    /// Whether the schema has a column for it.
    pub fn suits(&self, tables: &Tables) -> bool {
        tables
            .get(self.table)
            .is_some_and(|table| self.kind.column_of(table, &self.column).is_ok())
    }
}
