//! What a committed write gets back.

use serde::{Deserialize, Serialize};

use crate::CommitId;

/// One write's own effect on rows, which becomes its [`Receipt`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// See [`Receipt::inserted`].
    pub inserted: u64,
    /// See [`Receipt::updated`].
    pub updated: u64,
    /// See [`Receipt::deleted`].
    pub deleted: u64,
    /// See [`Receipt::duplicates`].
    pub duplicates: u64,
    /// See [`Receipt::rejected`].
    pub rejected: u64,
    /// See [`Receipt::skipped`].
    pub skipped: u64,
}

impl Counts {
    /// Whether the write put or deleted a row, even one that is gone or back by the end of its batch.
    pub fn changed_rows(&self) -> bool {
        self.inserted + self.updated + self.deleted > 0
    }

    /// The receipt of a write that had this effect in `commit`.
    pub fn receipt(self, commit: CommitId) -> Receipt {
        Receipt {
            commit,
            inserted: self.inserted,
            updated: self.updated,
            deleted: self.deleted,
            duplicates: self.duplicates,
            rejected: self.rejected,
            skipped: self.skipped,
            replayed: false,
        }
    }
}

/// Proof that a write is durable. The counts are this write's own, whoever shared its commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Receipt {
    /// The commit that holds the write, or the head if no row changed.
    pub commit: CommitId,
    /// Rows put under a key that was absent.
    pub inserted: u64,
    /// Rows that replaced another.
    pub updated: u64,
    /// Rows deleted, including the edges of deleted nodes.
    pub deleted: u64,
    /// Rows of an upsert that gave way to a later row of it with the same key.
    pub duplicates: u64,
    /// Rows that a load set aside.
    pub rejected: u64,
    /// Rows of an upsert that changed nothing, because its condition did not hold.
    #[serde(default)]
    pub skipped: u64,
    /// Whether this repeats the receipt of an earlier request.
    pub replayed: bool,
}
