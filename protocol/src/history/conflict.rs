//! How a merge ends, and what stops it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Error, ErrorCode};

/// What a merge did, or on a dry run would do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MergeOutcome {
    /// Both sides had commits of their own.
    Merged,
    /// The target had none, and its new commit has exactly the source's content.
    FastForward,
    /// The target had the source's head already, and got no commit.
    UpToDate,
}

/// What to do with a row that both sides changed in ways that cannot be combined.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnConflict {
    /// Merge nothing.
    #[default]
    Fail,
    /// Take the source's side.
    Source,
    /// Keep the target's side.
    Target,
}

/// What a three-way merge is made for. A revert's base is the commit, and its source the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Combining {
    /// Taking in another branch.
    Merge,
    /// Undoing a commit.
    Revert,
}

/// Why a merge cannot go on. [`OnConflict`] settles the first six, and a `Schema` that names a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ConflictReason {
    /// The sides inserted different rows under one key.
    BothInserted,
    /// The sides gave a column different values.
    BothUpdated,
    /// The source deleted a row that the target changed.
    DeletedInSource,
    /// The target deleted a row that the source changed.
    DeletedInTarget,
    /// The sides differ, and so do their several merge bases.
    BasesDisagree,
    /// Another author wrote the row in the same commit as the write that is to be undone.
    SharedRow,
    /// An edge would lack one of its nodes.
    MissingEndpoint,
    /// Two rows would share a unique value.
    Unique,
    /// A node would have too many edges.
    MaxOut,
    /// A column that refuses null would hold one.
    Required,
    /// A row would fail a check.
    Check,
    /// The sides changed a type's definition differently, or one dropped a type or a column that the
    /// other changed.
    Schema,
}

/// One row, or one type, that stops a merge.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Conflict {
    /// The type.
    #[serde(rename = "type")]
    pub type_name: String,
    /// The row's key, or null if the conflict is about the type or the type has no key.
    pub key: Value,
    /// The kind of conflict.
    pub reason: ConflictReason,
    /// The row at the merge base, or at the newest of several.
    pub base: Option<Value>,
    /// The row in the source.
    pub source: Option<Value>,
    /// The row in the target.
    pub target: Option<Value>,
    /// The columns at fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    /// The `type` and `key` of the node that an edge would lack.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Value>,
    /// The conflict in words.
    pub message: String,
}

impl Conflict {
    /// A conflict that shows no rows.
    pub fn new(type_name: &str, key: Value, reason: ConflictReason, message: String) -> Self {
        Self {
            type_name: type_name.to_owned(),
            key,
            reason,
            base: None,
            source: None,
            target: None,
            columns: Vec::new(),
            node: None,
            message,
        }
    }

    /// Converts a `constraint` error to a conflict. Any other error is returned as it is.
    pub fn of_violation(error: Error) -> Result<Self, Error> {
        let text = |name| error.detail(name).and_then(Value::as_str);
        let reason = match text("constraint") {
            Some("endpoint") => ConflictReason::MissingEndpoint,
            Some("unique") => ConflictReason::Unique,
            Some("max_out") => ConflictReason::MaxOut,
            Some("check") => ConflictReason::Check,
            Some("required") => ConflictReason::Required,
            _ => return Err(error),
        };
        let (type_name, key) = (text("type").unwrap_or_default(), error.detail("key"));
        let columns = text("column")
            .into_iter()
            .flat_map(|names| names.split(", "));
        Ok(Self {
            columns: columns.map(str::to_owned).collect(),
            node: error.detail("node").cloned(),
            ..Self::new(
                type_name,
                key.cloned().unwrap_or_default(),
                reason,
                error.message().to_owned(),
            )
        })
    }

    /// The error for some conflicts, which are the first of many if `is_cut`.
    pub fn error(conflicts: &[Self], is_cut: bool, of: Combining) -> Error {
        use ConflictReason::*;
        let count = match conflicts.len() {
            count if is_cut => format!("over {count} conflicts"),
            1 => "a conflict".to_owned(),
            count => format!("{count} conflicts"),
        };
        let first = conflicts.first();
        let is_of_a_type =
            first.is_some_and(|first| first.reason == Schema && first.columns.is_empty());
        let breaks_a_constraint = first.is_some_and(|first| {
            matches!(
                first.reason,
                MissingEndpoint | Unique | MaxOut | Required | Check
            )
        });
        let (what, hint) = match (of, breaks_a_constraint) {
            _ if is_of_a_type => (
                "merge",
                "apply one schema to both branches, and merge again",
            ),
            (Combining::Merge, true) => (
                "merge",
                "change those rows on either branch, and merge again",
            ),
            (Combining::Merge, false) => (
                "merge",
                "change those rows on either branch, or pass `on_conflict` source or target",
            ),
            (Combining::Revert, true) => (
                "revert",
                "change those rows, or revert the later commit first",
            ),
            (Combining::Revert, false) => (
                "revert",
                "pass `on_conflict` target to leave those rows as they are, or source to undo them all the same",
            ),
        };
        let first = first.map_or("", |first| &first.message);
        Error::new(
            ErrorCode::MergeConflict,
            format!("the {what} has {count}: {first}"),
        )
        .with_hint(hint)
        .with("conflicts", json!(conflicts))
        .with("more_conflicts", is_cut)
    }
}

impl Error {
    /// The same `merge_conflict` without the rows of the merge base.
    pub fn without_base_rows(self) -> Self {
        let without = |conflict| Conflict {
            base: None,
            ..conflict
        };
        let conflicts = Vec::from_iter(self.conflicts().into_iter().map(without));
        self.with("conflicts", json!(conflicts))
            .without("base_commit")
    }

    /// The conflicts of a `merge_conflict`.
    pub fn conflicts(&self) -> Vec<Conflict> {
        let parse = |listed| Vec::deserialize(listed).ok();
        self.detail("conflicts").and_then(parse).unwrap_or_default()
    }
}
