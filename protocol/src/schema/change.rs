//! The steps of a migration, as a plan shows them.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::OnDelete;
use crate::text::{excerpt, quoted};

/// One difference between a branch's schema and the one that is applied to it.
///
/// It serializes as `{"change", "type"}` and the variant's other fields.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SchemaChange {
    /// What happens to the type.
    #[serde(flatten)]
    pub step: SchemaStep,
    /// The type, by its new name unless it is dropped.
    #[serde(rename = "type")]
    pub type_name: String,
}

/// What a [`SchemaChange`] does to its type.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(tag = "change", rename_all = "snake_case")]
#[non_exhaustive]
pub enum SchemaStep {
    /// It gets a new, empty table.
    AddType,
    /// It keeps its table under another name.
    #[non_exhaustive]
    RenameType {
        /// The name that it had.
        from: String,
    },
    /// Its rows leave the branch.
    DropType,
    /// Every stored row has null in a new column, or else its default.
    #[non_exhaustive]
    AddColumn {
        /// The column.
        column: String,
    },
    /// A column keeps its values under another name.
    #[non_exhaustive]
    RenameColumn {
        /// The column, by its new name.
        column: String,
        /// The name that it had.
        from: String,
    },
    /// A column gets a type that holds more. The table's files are written anew.
    #[non_exhaustive]
    WidenColumn {
        /// The column.
        column: String,
        /// Its new type.
        to: String,
    },
    /// What a column holds in a row that leaves it out changes. No stored row does.
    #[non_exhaustive]
    SetDefault {
        /// The column.
        column: String,
        /// The new default, if there is one.
        default: Option<Value>,
    },
    /// A check is new, or has another condition. The stored rows are checked.
    #[non_exhaustive]
    AddCheck {
        /// Its name.
        check: String,
    },
    /// A check no longer applies.
    #[non_exhaustive]
    DropCheck {
        /// Its name.
        check: String,
    },
    /// What deleting a node does to its edges changes.
    #[non_exhaustive]
    SetOnDelete {
        /// The new rule.
        #[cfg_attr(feature = "openapi", schema(inline))]
        on_delete: OnDelete,
    },
    /// A column's values leave the branch.
    #[non_exhaustive]
    DropColumn {
        /// The column.
        column: String,
    },
    /// A column refuses null. The stored rows are checked.
    #[non_exhaustive]
    RequireColumn {
        /// The column.
        column: String,
    },
    /// A column allows null.
    #[non_exhaustive]
    AllowNull {
        /// The column.
        column: String,
    },
    /// Its metadata changes.
    SetMetadata,
    /// The columns that it keeps come in another order.
    ReorderColumns,
    /// No two rows may share a value. The stored rows are checked.
    #[non_exhaustive]
    AddUnique {
        /// The group.
        columns: Vec<String>,
    },
    /// Rows may share a value again.
    #[non_exhaustive]
    DropUnique {
        /// The group.
        columns: Vec<String>,
    },
    /// The most edges of one source changes. If it falls, the stored rows are checked.
    #[non_exhaustive]
    SetMaxOut {
        /// The new limit, if there is one.
        max_out: Option<u32>,
    },
    /// Whether a row that lacks its `id` gets a random one changes.
    #[non_exhaustive]
    GenerateKey {
        /// Whether it does from now on.
        generates: bool,
    },
}

impl SchemaChange {
    /// Whether it takes stored values away.
    pub fn drops_data(&self) -> bool {
        matches!(
            self.step,
            SchemaStep::DropType | SchemaStep::DropColumn { .. }
        )
    }
}

impl fmt::Display for SchemaChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use SchemaStep::*;
        let name = &self.type_name;
        match &self.step {
            AddType => write!(f, "add type {name}"),
            RenameType { from } => write!(f, "rename type {from} to {name}"),
            DropType => write!(f, "drop type {name}"),
            AddColumn { column } => write!(f, "add column {name}.{column}"),
            RenameColumn { column, from } => write!(f, "rename column {name}.{from} to {column}"),
            WidenColumn { column, to } => write!(f, "widen column {name}.{column} to {to}"),
            SetDefault {
                column,
                default: None,
            } => write!(f, "remove the default of {name}.{column}"),
            SetDefault {
                column,
                default: Some(value),
            } => write!(
                f,
                "set the default of {name}.{column} to {}",
                excerpt(value)
            ),
            AddCheck { check } => write!(f, "add check {} to {name}", quoted(check)),
            DropCheck { check } => write!(f, "remove check {} from {name}", quoted(check)),
            SetOnDelete {
                on_delete: OnDelete::Cascade,
            } => write!(f, "delete each {name} with its nodes"),
            SetOnDelete {
                on_delete: OnDelete::Restrict,
            } => write!(f, "keep the nodes of each {name} from being deleted"),
            DropColumn { column } => write!(f, "drop column {name}.{column}"),
            RequireColumn { column } => write!(f, "require a value in {name}.{column}"),
            AllowNull { column } => write!(f, "allow null in {name}.{column}"),
            SetMetadata => write!(f, "set the metadata of {name}"),
            ReorderColumns => write!(f, "reorder the columns of {name}"),
            AddUnique { columns } => write!(f, "add unique {name}({})", columns.join(", ")),
            DropUnique { columns } => write!(f, "remove unique {name}({})", columns.join(", ")),
            SetMaxOut { max_out: None } => write!(f, "remove max_out from {name}"),
            SetMaxOut {
                max_out: Some(most),
            } => write!(f, "set max_out of {name} to {most}"),
            GenerateKey { generates: true } => write!(f, "generate absent ids of {name}"),
            GenerateKey { generates: false } => write!(f, "stop generating ids of {name}"),
        }
    }
}
