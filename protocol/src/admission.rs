//! The admission rule: an entry may commit now if nothing that it read has been written since.
//!
//! This is optimistic concurrency control. A write is prepared on a snapshot without locks, and its
//! reads are validated against the later commits and the writes ahead of it in its batch.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{CommitId, EffectLog, KeySet, Projection};

/// What a write read and wrote, and the state at which it did so. Admission needs nothing else.
#[derive(Debug, Clone)]
pub struct Footprint {
    /// The state that the entry was prepared at.
    pub captured: Arc<Projection>,
    /// What its result depends on.
    pub reads: KeySet,
    /// What it changes. Empty for an error, and for a write with nothing to do.
    pub writes: KeySet,
    /// Its result also depends on whether this is the head.
    pub expected_head: Option<CommitId>,
    /// Its result also depends on what the branch has merged, and on the indexes that it has.
    pub is_a_merge: bool,
    /// It uses files that the captured state does not refer to, which a cleanup may remove.
    pub needs_same_fence: bool,
}

impl Footprint {
    /// A footprint that depends only on the life and the schema.
    pub fn new(captured: Arc<Projection>) -> Self {
        Self {
            captured,
            reads: KeySet::default(),
            writes: KeySet::default(),
            expected_head: None,
            is_a_merge: false,
            needs_same_fence: false,
        }
    }
}

/// Why an entry was not admitted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// The branch is another life now. This one is final; after the others, prepare again.
    Life,
    /// The schema has changed.
    Schema,
    /// A cleanup has fenced the branch, and may remove what this one staged or adopts.
    Fence,
    /// An entry ahead in the batch wrote what this one read.
    Batch,
    /// A commit since its capture wrote what it read.
    Commit,
    /// It is older than the effect log, and a table that it read has changed.
    Horizon,
    /// The head that it expected has been left behind, or has been reached only now.
    Head,
    /// Another request has used its idempotency key. [`admit`] never says so, because a key is in
    /// no footprint.
    Key,
}

impl Refusal {
    /// The reason as a metric label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Life => "life",
            Self::Schema => "schema",
            Self::Fence => "fence",
            Self::Batch => "batch",
            Self::Commit => "commit",
            Self::Horizon => "horizon",
            Self::Head => "head",
            Self::Key => "idempotency_key",
        }
    }
}

/// Decides whether `footprint` still holds at `head`, after the writes `ahead` of it in the batch.
pub fn admit(
    footprint: &Footprint,
    head: &Projection,
    log: &EffectLog,
    ahead: &KeySet,
) -> Result<(), Refusal> {
    let captured = &footprint.captured;
    if captured.life() != head.life() {
        return Err(Refusal::Life);
    }
    if !captured.tables().same_as(head.tables()) {
        return Err(Refusal::Schema);
    }
    if footprint.needs_same_fence && captured.fence() != head.fence() {
        return Err(Refusal::Fence);
    }
    let flipped = |expected| (captured.head() == expected) != (head.head() == expected);
    if footprint.expected_head.is_some_and(flipped) {
        return Err(Refusal::Head);
    }
    if footprint.is_a_merge
        && (captured.ancestry(), captured.indexes()) != (head.ancestry(), head.indexes())
    {
        return Err(Refusal::Commit);
    }
    if footprint.reads.overlaps(ahead) {
        return Err(Refusal::Batch);
    }
    if log.is_off() && !footprint.writes.is_empty() && captured.head() != head.head() {
        return Err(Refusal::Horizon);
    }
    let content_changed = || {
        let mut read = footprint.reads.iter();
        read.any(|(table, _)| captured.content(table) != head.content(table))
    };
    match log.touched_since(captured.version(), &footprint.reads) {
        Some(true) => Err(Refusal::Commit),
        None if content_changed() => Err(Refusal::Horizon),
        Some(false) | None => Ok(()),
    }
}

#[cfg(test)]
mod tests;
