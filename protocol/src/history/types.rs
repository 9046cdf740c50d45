//! The type diff: which types differ between two commits, from their pins alone.

use serde::Serialize;

use crate::text::{quoted, suggest};
use crate::{Error, Projection, Result, TableDef, TableId, Tables, TypeKind};

/// What happened to a type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Change {
    /// Only the later commit has it.
    Added,
    /// Only the earlier commit has it.
    Removed,
    /// Its name or its definition differs, or its rows may.
    Changed,
}

/// One type that differs between two commits.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct TypeChange {
    /// Node or edge.
    pub kind: TypeKind,
    /// Its later name, unless it was removed.
    pub name: String,
    /// Its table, which a rename keeps.
    pub id: TableId,
    /// What happened to it.
    pub change: Change,
    /// Whether more than its rows differs.
    pub schema_changed: bool,
    /// Its earlier name, if that was another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renamed_from: Option<String>,
}

impl TypeChange {
    fn new(table: &TableDef, change: Change, schema_changed: bool) -> Self {
        Self {
            kind: table.def.kind(),
            name: table.name().to_owned(),
            id: table.id,
            change,
            schema_changed,
            renamed_from: None,
        }
    }
}

/// The removed types come first, since another may have the name now. The rest are in the later
/// schema's order.
pub fn type_changes(from: &Projection, to: &Projection) -> Vec<TypeChange> {
    let same_schema = from.tables().same_as(to.tables());
    let compare = |new: &TableDef| {
        let Some(old) = from.tables().get(new.id) else {
            return Some(TypeChange::new(new, Change::Added, true));
        };
        let is_renamed = old.name() != new.name();
        let schema_changed = !same_schema && (is_renamed || from.shape(old) != to.shape(new));
        (schema_changed || from.content(new.id) != to.content(new.id)).then(|| TypeChange {
            renamed_from: is_renamed.then(|| old.name().to_owned()),
            ..TypeChange::new(new, Change::Changed, schema_changed)
        })
    };
    let removed = (from.tables().iter()).filter(|old| to.tables().get(old.id).is_none());
    (removed.map(|old| TypeChange::new(old, Change::Removed, true)))
        .chain(to.tables().iter().filter_map(|new| compare(new)))
        .collect()
}

/// The part of a difference that a caller asks about. An empty list means all.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    /// Types, by their earlier or their later names.
    pub types: Vec<String>,
    /// Only nodes, or only edges.
    pub kind: Option<TypeKind>,
    /// The columns that rows are compared by and shown with.
    pub columns: Vec<String>,
    /// The tables that `types` refer to, where their names alone do not say.
    pub tables: Option<Vec<TableId>>,
}

impl Scope {
    /// Whether it leaves any type out.
    pub fn filters_types(&self) -> bool {
        !self.types.is_empty() || self.kind.is_some()
    }

    /// Whether the type is in it.
    pub fn has(&self, change: &TypeChange) -> bool {
        if let Some(tables) = &self.tables {
            return tables.contains(&change.id) && self.kind.is_none_or(|kind| kind == change.kind);
        }
        let mut names = std::iter::once(&change.name).chain(&change.renamed_from);
        names.any(|name| self.has_type(name, change.kind))
    }

    /// Whether the column is in it.
    pub fn has_column(&self, name: &str) -> bool {
        self.columns.is_empty() || self.columns.iter().any(|wanted| wanted == name)
    }

    fn has_type(&self, name: &str, kind: TypeKind) -> bool {
        self.kind.is_none_or(|wanted| wanted == kind)
            && (self.types.is_empty() || self.types.iter().any(|wanted| wanted == name))
    }

    /// Refuses a name that neither schema has, which would pass for "nothing changed".
    pub fn check(&self, from: &Tables, to: &Tables) -> Result<()> {
        for name in &self.types {
            from.named(name).or_else(|_| to.named(name))?;
        }
        let known = || {
            let tables = from.iter().chain(to.iter());
            let in_scope = tables.filter(|table| self.has_type(table.name(), table.def.kind()));
            in_scope.flat_map(|table| table.def.columns().iter().map(|column| &*column.name))
        };
        match (self.columns.iter()).find(|name| !known().any(|column| column == *name)) {
            None => Ok(()),
            Some(name) => Err(Error::invalid(format!(
                "no type in the diff has a column {}",
                quoted(name)
            ))
            .with_hint(suggest(
                name,
                std::collections::BTreeSet::from_iter(known()),
            ))
            .with("column", &**name)),
        }
    }
}
