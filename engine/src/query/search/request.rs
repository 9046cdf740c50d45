//! What callers ask for: an index, and a search.

use ferryline_protocol::{IndexDef, IndexKind, Language, Match, Metric, Projection, Sql};

use crate::error::{Error, PublicError, Result};

/// An index on one column of one type.
#[derive(Debug, Clone)]
#[must_use]
pub struct Index {
    type_name: String,
    column: String,
    kind: IndexKind,
    metric: Option<Metric>,
    language: Option<Language>,
}

impl Index {
    /// A column may have one index of each kind.
    pub fn new(type_name: impl Into<String>, column: impl Into<String>, kind: IndexKind) -> Self {
        Self {
            type_name: type_name.into(),
            column: column.into(),
            kind,
            metric: None,
            language: None,
        }
    }

    /// The distance that a vector index serves. The default is L2.
    pub fn metric(self, metric: Metric) -> Self {
        Self {
            metric: Some(metric),
            ..self
        }
    }

    /// Makes a text index reduce the words of this language to their stems, so that `ferry` finds `ferries`.
    pub fn language(self, language: Language) -> Self {
        Self {
            language: Some(language),
            ..self
        }
    }

    pub(crate) fn define(&self, state: &Projection) -> Result<IndexDef> {
        let (table, kind) = (state.tables().named(&self.type_name)?, self.kind);
        kind.column_of(table, &self.column)?;
        if self.metric.is_some() && kind != IndexKind::Vector {
            return Err(
                Error::invalid(format!("an index of kind {kind} has no metric"))
                    .with_hint("leave the metric out"),
            );
        }
        if self.language.is_some() && kind != IndexKind::Fts {
            return Err(
                Error::invalid(format!("an index of kind {kind} has no language"))
                    .with_hint("leave the language out"),
            );
        }
        let metric = (kind == IndexKind::Vector).then(|| self.metric.unwrap_or_default());
        Ok(IndexDef {
            table: table.id,
            column: self.column.clone(),
            kind,
            metric,
            language: self.language,
        })
    }
}

/// A search of one column, or of two at once. It needs no index, and uses one if there is one.
#[derive(Debug, Clone)]
#[must_use]
pub struct Search {
    pub(super) type_name: String,
    /// Each with its column.
    pub(super) vector: Option<(String, Vec<f32>)>,
    pub(super) text: Option<(String, String)>,
    pub(super) matching: Option<Match>,
    pub(super) k: usize,
    pub(super) filter: Option<Sql>,
    pub(super) columns: Vec<String>,
    pub(super) metric: Option<Metric>,
    pub(super) probes: Option<usize>,
    pub(super) exact: bool,
    pub(super) min_distance: Option<f32>,
}

impl Search {
    /// The rows nearest to a vector, nearest first, each with its `_distance`.
    pub fn vector(
        type_name: impl Into<String>,
        column: impl Into<String>,
        vector: impl Into<Vec<f32>>,
    ) -> Self {
        Self {
            vector: Some((column.into(), vector.into())),
            ..Self::new(type_name.into())
        }
    }

    /// The rows that hold any word of a text, best first, each with its BM25 `_score`.
    pub fn text(
        type_name: impl Into<String>,
        column: impl Into<String>,
        text: impl Into<String>,
    ) -> Self {
        Self::new(type_name.into()).and_text(column, text)
    }

    /// A vector, a text or a hybrid search, by which arguments are given. A hybrid one looks for the
    /// vector in `column`, and for the text in `text_column`.
    pub fn from_parts(
        type_name: impl Into<String>,
        column: impl Into<String>,
        vector: Option<Vec<f32>>,
        text: Option<String>,
        text_column: Option<String>,
    ) -> Result<Self, PublicError> {
        match (vector, text, text_column) {
            (Some(vector), None, None) => Ok(Self::vector(type_name, column, vector)),
            (None, Some(text), None) => Ok(Self::text(type_name, column, text)),
            (Some(vector), Some(text), Some(text_column)) => {
                Ok(Self::vector(type_name, column, vector).and_text(text_column, text))
            }
            _ => Err(PublicError::invalid(
                "a search has a vector, a text, or both and a text_column",
            )
            .with_hint("give one of those")),
        }
    }

    /// Makes a vector search a hybrid one: both rankings are fused, and each row has a `_relevance_score`.
    pub fn and_text(self, column: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            text: Some((column.into(), text.into())),
            ..self
        }
    }

    /// Which of the text's words a row must hold. By default any will do.
    pub fn matching(self, matching: Match) -> Self {
        Self {
            matching: Some(matching),
            ..self
        }
    }

    fn new(type_name: String) -> Self {
        Self {
            type_name,
            vector: None,
            text: None,
            matching: None,
            k: 10,
            filter: None,
            columns: Vec::new(),
            metric: None,
            probes: None,
            exact: false,
            min_distance: None,
        }
    }

    /// The most rows to return. The default is 10.
    pub fn k(self, k: usize) -> Self {
        Self { k, ..self }
    }

    /// Ranks only the rows that meet this SQL condition.
    pub fn filter(self, condition: impl Into<Sql>) -> Self {
        Self {
            filter: Some(condition.into()),
            ..self
        }
    }

    /// The columns to return. The default is all.
    pub fn columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            columns: names.into_iter().map(Into::into).collect(),
            ..self
        }
    }

    /// The default is that of the column's index, or else L2. Any other scans every row.
    pub fn metric(self, metric: Metric) -> Self {
        Self {
            metric: Some(metric),
            ..self
        }
    }

    /// Looks in at least this many partitions of each segment. A search goes on by itself for as long as
    /// that finds nearer rows.
    pub fn probes(self, probes: usize) -> Self {
        Self {
            probes: Some(probes),
            ..self
        }
    }

    /// Leaves out the rows that are nearer than this. No index helps with that, so it scans every row.
    pub fn min_distance(self, distance: f32) -> Self {
        Self {
            min_distance: Some(distance),
            ..self
        }
    }

    /// Scans every row, whatever indexes there are.
    pub fn exact(self, exact: bool) -> Self {
        Self { exact, ..self }
    }
}
