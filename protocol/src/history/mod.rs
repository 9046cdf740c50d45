//! Comparing commits: what a diff, a change feed and a merge say, and what they decide from the
//! pins alone.

mod changes;
mod conflict;
mod cursor;
mod pairing;
mod renames;
mod types;

pub use changes::{
    ChangePage, ChangedCommit, RowChange, RowDiff, RowHistory, RowOp, RowRevision, TypeDiff, View,
};
pub use conflict::{Combining, Conflict, ConflictReason, MergeOutcome, OnConflict};
pub use cursor::{DiffCursor, DiffPlace, FeedCursor, FeedPlace, Position};
pub use pairing::{Overrides, Pairing, Take, TypePair};
pub use renames::Renames;
pub use types::{Change, Scope, TypeChange, type_changes};
