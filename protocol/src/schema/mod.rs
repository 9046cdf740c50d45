//! The schema: node and edge types, their columns and their constraints.

mod change;
mod column;
mod column_type;
mod edit;
mod file;
mod migration;
mod names;
mod steps;
#[cfg(test)]
mod tests;
mod type_def;

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

pub use change::{SchemaChange, SchemaStep};
pub use column::Column;
pub use column_type::ColumnType;
pub use file::SchemaFile;
pub use migration::Migration;
pub use names::is_plain_column_name;
pub use type_def::{Edge, Generated, HIDDEN_KEY, OnDelete, TypeDef, TypeKind};

use crate::text::{at_toml_key, parse_toml};
use crate::{Error, Result};

/// A valid schema. It serializes in the shape of its TOML file. The default has no type.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "SchemaFile", into = "SchemaFile")]
pub struct Schema {
    types: IndexMap<String, TypeDef>,
    /// Each type's `renamed_from`. Only a migration uses it, and it is never stored.
    renames: IndexMap<String, String>,
    /// The same for each type's `renamed_columns`.
    column_renames: IndexMap<String, IndexMap<String, String>>,
    /// The types that get a new table, although one of their name may exist.
    replaced: IndexSet<String>,
}

impl Schema {
    /// Parses and checks a schema file.
    pub fn from_toml(text: &str) -> Result<Self> {
        let file = parse_toml::<SchemaFile>("schema", text)?;
        file.require_a_type()?;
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
        SchemaFile::from(Self {
            types,
            ..Self::default()
        })
        .try_into()
    }

    pub(crate) fn without_renames(mut self) -> Self {
        self.renames.clear();
        self.column_renames.clear();
        self.replaced.clear();
        self
    }

    /// Whether applying it may rename a column of this name.
    pub fn may_rename(&self, column: &str) -> bool {
        self.column_renames
            .values()
            .flat_map(IndexMap::values)
            .any(|old| old == column)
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
