//! One node or edge type.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Column, ColumnType};
use crate::text::{quoted, suggest};
use crate::{Checksum, Error, Result};

/// The column that holds the random key of a keyless type's rows.
pub const HIDDEN_KEY: &str = "_ferryline_key";

/// Whether a type is a node or an edge.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TypeKind {
    /// A plain table, which edges may point at.
    Node,
    /// A table whose `src` and `dst` name nodes.
    Edge,
}

impl TypeKind {
    /// `node` or `edge`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Edge => "edge",
        }
    }
}

/// What deleting a node does to its edges of one type.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnDelete {
    /// They go with it.
    #[default]
    Cascade,
    /// It cannot be deleted while it has any.
    Restrict,
}

/// A value that Ferryline makes for a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Generated {
    /// A random `id`, for a row that leaves it out.
    Id,
    /// The random key of a keyless type's row.
    HiddenKey,
    /// A bit for each column that the input gave, in a [patch](TypeDef::as_patch).
    GivenColumns,
}

/// What an edge type connects.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edge {
    /// The node type that `src` names.
    pub from: String,
    /// The node type that `dst` names.
    pub to: String,
    /// The most edges that one source may have.
    pub max_out: Option<u32>,
    /// What deleting a node at either end does.
    pub on_delete: OnDelete,
}

/// One node or edge type.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TypeDef {
    pub(super) name: String,
    /// The declared columns, and then the hidden ones.
    pub(super) columns: Vec<Column>,
    pub(super) declared: usize,
    pub(crate) key: Vec<usize>,
    pub(crate) unique: Vec<Vec<usize>>,
    pub(crate) generates_key: bool,
    pub(super) edge: Option<Edge>,
    /// By column name.
    pub(super) defaults: BTreeMap<String, Value>,
    /// SQL conditions, by their names.
    pub(super) checks: BTreeMap<String, String>,
    pub(super) metadata: BTreeMap<String, String>,
    /// Present in a patch, and true if its rows may leave out any column.
    patch: Option<bool>,
}

impl TypeDef {
    /// A node type with no constraint but its key. With no key, it gets a hidden one.
    pub(super) fn new(name: &str, mut columns: Vec<Column>, mut key: Vec<usize>) -> Self {
        let declared = columns.len();
        if key.is_empty() {
            key.push(declared);
            columns.push(Column::required(HIDDEN_KEY, ColumnType::Uuid));
        }
        Self {
            name: name.to_owned(),
            columns,
            declared,
            key,
            unique: Vec::new(),
            generates_key: false,
            edge: None,
            defaults: BTreeMap::new(),
            checks: BTreeMap::new(),
            metadata: BTreeMap::new(),
            patch: None,
        }
    }

    /// The form in which the rows of a partial or conditional upsert wait to meet the stored ones.
    /// A last, hidden column says which of the others each row gave.
    pub fn as_patch(&self, is_partial: bool) -> Self {
        let mut patch = self.clone();
        patch
            .columns
            .push(Column::required("_ferryline_given", ColumnType::Binary));
        patch.checks.clear();
        patch.patch = Some(is_partial);
        patch
    }

    /// Whether it is a patch whose rows may leave out any column.
    pub fn is_partial(&self) -> bool {
        self.patch == Some(true)
    }

    /// The hidden type that records what each idempotency key was used for.
    pub(crate) fn of_idempotency_keys() -> Self {
        let text = ["author", "key", "digest", "outcome"];
        let mut columns = text
            .map(|name| Column::required(name, ColumnType::String))
            .to_vec();
        columns.push(Column::required("expires", ColumnType::Timestamp));
        Self::new("_idempotency_keys", columns, vec![0, 1])
    }

    /// The same definition under another name. An edge gets the names of its two `ends`.
    pub(crate) fn renamed(&self, name: &str, ends: &[&str]) -> Self {
        let mut def = self.clone();
        def.name = name.to_owned();
        if let (Some(edge), [from, to]) = (&mut def.edge, ends) {
            (edge.from, edge.to) = ((*from).to_owned(), (*to).to_owned());
        }
        def
    }

    /// The type's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Node or edge.
    pub fn kind(&self) -> TypeKind {
        match self.edge {
            Some(_) => TypeKind::Edge,
            None => TypeKind::Node,
        }
    }

    /// What it connects, if it is an edge type.
    pub fn edge(&self) -> Option<&Edge> {
        self.edge.as_ref()
    }

    /// Every column in order. An edge's first two are `src` and `dst`.
    pub fn columns(&self) -> &[Column] {
        &self.columns[..self.declared]
    }

    /// The same, followed by the column that holds the random key of a keyless type's rows.
    pub fn stored_columns(&self) -> &[Column] {
        &self.columns
    }

    /// Whether it has `key = []`.
    pub fn is_keyless(&self) -> bool {
        self.key == [self.declared]
    }

    /// What a column holds in a row that leaves it out, if the schema says.
    pub fn default_of(&self, column: &str) -> Option<&Value> {
        self.defaults.get(column)
    }

    /// The name and the SQL condition of each check.
    pub fn checks(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.checks.iter().map(|(name, sql)| (&**name, &**sql))
    }

    /// What a program has noted about the type under this name. It means nothing to Ferryline.
    pub fn metadata(&self, name: &str) -> Option<&str> {
        self.metadata.get(name).map(String::as_str)
    }

    /// The names of the columns in each unique group.
    pub fn unique(&self) -> impl Iterator<Item = Vec<String>> {
        self.unique.iter().map(|group| self.names(group))
    }

    /// The key's columns, in key order. A keyless type has none.
    pub fn key(&self) -> impl ExactSizeIterator<Item = &Column> {
        let declared = if self.is_keyless() {
            &[][..]
        } else {
            &self.key
        };
        declared.iter().map(|position| &self.columns[*position])
    }

    /// The column with this name.
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns().iter().find(|column| column.name == name)
    }

    pub(crate) fn names(&self, positions: &[usize]) -> Vec<String> {
        let name = |position: &usize| self.columns[*position].name.clone();
        positions.iter().map(name).collect()
    }

    /// What Ferryline makes for the stored column at `position`, if anything.
    pub fn generated(&self, position: usize) -> Option<Generated> {
        match (position < self.declared, self.key == [position]) {
            (true, true) if self.generates_key => Some(Generated::Id),
            (true, _) => None,
            (false, true) => Some(Generated::HiddenKey),
            (false, false) => Some(Generated::GivenColumns),
        }
    }

    /// Whether a row may leave out the column at `position`.
    pub fn may_omit(&self, position: usize) -> bool {
        let column = &self.columns[position];
        column.nullable
            || self.is_partial()
            || self.generated(position).is_some()
            || self.defaults.contains_key(&column.name)
    }

    /// The position of the column that a user named.
    pub fn position(&self, column: &str) -> Result<usize> {
        let names = || self.columns().iter().map(|column| column.name.as_str());
        names().position(|name| name == column).ok_or_else(|| {
            Error::invalid(format!("{} has no column {}", self.name, quoted(column)))
                .with_hint(suggest(column, names()))
                .with("type", self.name())
                .with("column", column)
        })
    }

    /// Changes whenever the columns or the constraints do, and not with the type's name.
    pub fn fingerprint(&self) -> Checksum {
        let columns: Vec<_> = (self.columns.iter())
            .map(|column| (&column.name, column.spelling()))
            .collect();
        let max_out = self.edge().map(|edge| edge.max_out);
        let mut shape = json!([columns, self.key, self.unique, max_out]);
        // It is stored, so it stays what it was for a type that has none of these rules.
        let restricts = self
            .edge()
            .is_some_and(|edge| edge.on_delete == OnDelete::Restrict);
        if restricts || !self.defaults.is_empty() || !self.checks.is_empty() {
            shape = json!([shape, restricts, self.defaults, self.checks]);
        }
        if !self.metadata.is_empty() {
            shape = json!([shape, self.metadata]);
        }
        Checksum::of(shape.to_string().as_bytes())
    }
}
