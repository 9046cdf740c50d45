//! The schema: node and edge types, their columns and their constraints.

mod change;
mod column;
mod file;
mod migration;
mod names;
#[cfg(test)]
mod tests;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use change::{SchemaChange, SchemaStep};
pub use column::{Column, ColumnType};
pub use file::SchemaFile;
pub use migration::Migration;

use crate::text::{at_toml_key, parse_toml, quoted, suggest};
use crate::{Checksum, Error, Result};

/// A valid schema. It serializes in the shape of its TOML file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "SchemaFile", into = "SchemaFile")]
pub struct Schema {
    types: IndexMap<String, TypeDef>,
    /// Each type's `renamed_from`. Only a migration uses it, and it is never stored.
    renames: IndexMap<String, String>,
}

impl Schema {
    /// Parses and checks a schema file.
    pub fn from_toml(text: &str) -> Result<Self> {
        let file = parse_toml::<SchemaFile>("schema", text)?;
        let edges = file.edge_names();
        file.try_into().map_err(|error: Error| {
            let detail = |name| error.detail(name).and_then(|value| value.as_str());
            let (name, column) = (detail("type").unwrap_or_default(), detail("column"));
            let kind = if edges.iter().any(|edge| edge == name) {
                "edge"
            } else {
                "node"
            };
            let field = detail("field").or(column.map(|_| "columns"));
            let path = [Some(kind), Some(name), field, column]
                .into_iter()
                .flatten();
            at_toml_key(text, &Vec::from_iter(path), error.clone().without("field"))
        })
    }

    /// The text of a schema file that parses to this schema.
    pub fn to_toml(&self) -> Result<String> {
        toml::to_string(self).map_err(Error::internal)
    }

    /// Checks the types as those of a file are checked.
    pub(crate) fn of_types(types: Vec<TypeDef>) -> Result<Self> {
        names::check_type_names(types.iter().map(TypeDef::name))?;
        let types = types
            .into_iter()
            .map(|def| (def.name.clone(), def))
            .collect();
        let renames = IndexMap::new();
        SchemaFile::from(Self { types, renames }).try_into()
    }

    pub(crate) fn without_renames(mut self) -> Self {
        self.renames.clear();
        self
    }

    /// The node types and then the edge types, each in the file's order.
    pub fn types(&self) -> impl Iterator<Item = &TypeDef> {
        self.types.values()
    }

    /// The type with this name.
    pub fn get(&self, name: &str) -> Option<&TypeDef> {
        self.types.get(name)
    }
}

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
}

/// One node or edge type.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TypeDef {
    name: String,
    columns: Vec<Column>,
    pub(crate) key: Vec<usize>,
    pub(crate) unique: Vec<Vec<usize>>,
    pub(crate) generates_key: bool,
    edge: Option<Edge>,
}

impl TypeDef {
    /// The hidden type that records what each idempotency key was used for.
    pub(crate) fn of_idempotency_keys() -> Self {
        let text = ["author", "key", "digest", "outcome"];
        let mut columns = text
            .map(|name| Column::required(name, ColumnType::String))
            .to_vec();
        columns.push(Column::required("expires", ColumnType::Timestamp));
        Self {
            name: "_idempotency_keys".to_owned(),
            columns,
            key: vec![0, 1],
            unique: Vec::new(),
            generates_key: false,
            edge: None,
        }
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
        &self.columns
    }

    /// The key's columns, in key order.
    pub fn key(&self) -> impl ExactSizeIterator<Item = &Column> {
        self.key.iter().map(|position| &self.columns[*position])
    }

    /// The column with this name.
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub(crate) fn names(&self, positions: &[usize]) -> Vec<String> {
        let name = |position: &usize| self.columns[*position].name.clone();
        positions.iter().map(name).collect()
    }

    /// Whether the column at `position` gets a random id in rows that leave it out.
    pub fn generates(&self, position: usize) -> bool {
        self.generates_key && self.key == [position]
    }

    /// The position of the column that a user named.
    pub fn position(&self, column: &str) -> Result<usize> {
        let names = || self.columns.iter().map(|column| column.name.as_str());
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
        let shape = serde_json::json!([columns, self.key, self.unique, max_out]);
        Checksum::of(shape.to_string().as_bytes())
    }
}
