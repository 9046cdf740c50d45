//! The answers of a diff and of the change feed.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{DiffCursor, FeedCursor, TypeChange};
use crate::{Commit, CommitId, CommitKind};

/// How much a diff or the feed says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum View {
    /// The types that differ, and their rows.
    #[default]
    Rows,
    /// Only the types, which opens no table.
    Types,
}

/// The types that differ between two commits.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct TypeDiff {
    /// The commit that is compared with.
    pub from_commit_id: CommitId,
    /// The commit that is compared.
    pub to_commit_id: CommitId,
    /// A type that is not listed has the same name, definition and rows in both.
    pub types: Vec<TypeChange>,
}

/// One page of the rows that differ between two commits.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RowDiff {
    /// The commit that is compared with.
    pub from_commit_id: CommitId,
    /// The commit that is compared.
    pub to_commit_id: CommitId,
    /// Every type that differs, including those that the filters leave out of `changes`.
    pub types: Vec<TypeChange>,
    /// Type by type: the inserts and updates, and then the deletes.
    pub changes: Vec<RowChange>,
    /// Where the next page starts, if there is one.
    pub next: Option<DiffCursor>,
}

/// What happened to a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum RowOp {
    /// Its key was absent.
    Insert,
    /// Some of its values differ.
    Update,
    /// Its key is gone.
    Delete,
}

/// One row that differs. Each image has the columns of its own commit.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RowChange {
    /// Its type, by the later name.
    #[serde(rename = "type")]
    pub type_name: String,
    /// A value for a key of one column, an array for one of several, and null in a keyless type.
    pub key: Value,
    /// What happened to it.
    pub op: RowOp,
    /// The row as it was.
    pub before: Option<Value>,
    /// The row as it is.
    pub after: Option<Value>,
    /// The author of the last write that changed it, if that is known.
    pub author: Option<String>,
    /// That write's message.
    pub message: Option<String>,
}

/// One commit of the feed, as its difference from its first parent.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ChangedCommit {
    /// Its id.
    pub id: CommitId,
    /// What it did.
    pub kind: CommitKind,
    /// When it was made.
    pub time: DateTime<Utc>,
    /// The types that it changed, as in a diff of the same view.
    pub types: Vec<TypeChange>,
    /// Empty in the view of types.
    pub changes: Vec<RowChange>,
    /// If not, the next page goes on with this commit.
    pub complete: bool,
}

/// One page of a branch's feed.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ChangePage {
    /// Oldest first.
    pub commits: Vec<ChangedCommit>,
    /// Where to go on. It has moved past the commits that were left out.
    pub next: FeedCursor,
    /// Whether the page reaches the head that the branch had during the call.
    pub caught_up: bool,
}

/// One commit's change to one row.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RowRevision {
    /// The commit.
    pub commit: CommitId,
    /// When it was made.
    pub time: DateTime<Utc>,
    /// What it did. The writes that a `merge` brought are listed too.
    pub kind: CommitKind,
    /// The author of its last write to the row. Null in a commit of several authors in format 1.
    pub author: Option<String>,
    /// That write's message.
    pub message: Option<String>,
    /// The other authors who wrote the row earlier in the same commit.
    pub shared_with: Vec<String>,
    /// What happened to the row.
    pub op: RowOp,
    /// The row before the commit.
    pub before: Option<Value>,
    /// The row after it.
    pub after: Option<Value>,
}

/// The changes to one row.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RowHistory {
    /// Newest first.
    pub changes: Vec<RowRevision>,
    /// Whether a limit ended the list. There may then be older changes.
    pub more: bool,
    /// Whether the search reached commits that cleanup has removed.
    pub expired: bool,
}

impl RowRevision {
    /// The change, as one of this commit.
    pub fn new(commit: &Commit, change: RowChange, shared_with: Vec<String>) -> Self {
        let RowChange {
            author,
            message,
            op,
            before,
            after,
            ..
        } = change;
        Self {
            commit: commit.id,
            time: commit.time,
            kind: commit.kind,
            author,
            message,
            shared_with,
            op,
            before,
            after,
        }
    }
}

impl TypeDiff {
    /// The types that differ between two commits.
    pub fn new(from_commit_id: CommitId, to_commit_id: CommitId, types: Vec<TypeChange>) -> Self {
        Self {
            from_commit_id,
            to_commit_id,
            types,
        }
    }

    /// The same with one page of the rows that differ.
    pub fn with_rows(self, changes: Vec<RowChange>, next: Option<DiffCursor>) -> RowDiff {
        let Self {
            from_commit_id,
            to_commit_id,
            types,
        } = self;
        RowDiff {
            from_commit_id,
            to_commit_id,
            types,
            changes,
            next,
        }
    }
}

impl RowChange {
    /// A row with no `before` is inserted, and one with no `after` deleted.
    pub fn new(type_name: String, key: Value, before: Option<Value>, after: Option<Value>) -> Self {
        let op = match (&before, &after) {
            (None, _) => RowOp::Insert,
            (_, None) => RowOp::Delete,
            _ => RowOp::Update,
        };
        Self {
            type_name,
            key,
            op,
            before,
            after,
            author: None,
            message: None,
        }
    }
}

impl ChangedCommit {
    /// A commit with none of its rows yet.
    pub fn new(commit: &Commit, types: Vec<TypeChange>) -> Self {
        Self {
            id: commit.id,
            kind: commit.kind,
            time: commit.time,
            types,
            changes: Vec::new(),
            complete: true,
        }
    }
}

impl ChangePage {
    /// A page with no commits yet.
    pub fn new(next: FeedCursor) -> Self {
        Self {
            commits: Vec::new(),
            next,
            caught_up: false,
        }
    }
}
