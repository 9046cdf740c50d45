//! Which commits of other lives a branch descends from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{CommitId, LifeId};

/// The newest ancestor in each other life. A life's commits form a line, so that says it all.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Ancestry(BTreeMap<LifeId, u64>);

impl Ancestry {
    /// These ancestors, and `commit` with all before it in its life.
    pub fn with(&self, commit: CommitId) -> Self {
        let mut versions = self.0.clone();
        let newest = versions.entry(commit.life()).or_default();
        *newest = commit.version().max(*newest);
        Self(versions)
    }

    /// Whether the commit, if it exists, is an ancestor.
    pub fn includes(&self, commit: CommitId) -> bool {
        self.0.get(&commit.life()) >= Some(&commit.version())
    }
}
