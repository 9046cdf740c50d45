//! Which commits of other lives a branch descends from.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{CommitId, LifeId};

/// The newest ancestor in each life. A life's commits form a line, so that says it all.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Ancestor>", into = "Vec<Ancestor>")]
pub struct Ancestry(BTreeMap<LifeId, Ancestor>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Ancestor {
    commit: CommitId,
    /// Higher than that of any of its own ancestors.
    generation: u64,
}

impl Ancestry {
    /// These ancestors, and a `commit` that descends from them all.
    pub fn with(&self, commit: CommitId) -> Self {
        let highest = self.0.values().map(|known| known.generation).max();
        let generation = highest.unwrap_or(0).saturating_add(commit.version());
        let mut lineage = self.clone();
        lineage.add(Ancestor { commit, generation });
        lineage
    }

    /// The ancestry of the life `own`, once it has merged a commit of this `lineage`.
    pub fn joined(&self, lineage: &Self, own: LifeId) -> Self {
        let mut joined = self.clone();
        lineage.0.values().for_each(|theirs| joined.add(*theirs));
        joined.0.remove(&own);
        joined
    }

    /// Whether the commit, if it exists, is an ancestor.
    pub fn includes(&self, commit: CommitId) -> bool {
        (self.0.get(&commit.life())).is_some_and(|known| known.commit.version() >= commit.version())
    }

    /// The newest ancestor that both have in each life, with descendants ahead of their ancestors.
    pub fn shared_with(&self, other: &Self) -> Vec<CommitId> {
        let older = |(life, ours): (&LifeId, &Ancestor)| {
            let both = [*ours, *other.0.get(life)?].into_iter();
            both.min_by_key(|ancestor| ancestor.commit.version())
        };
        let mut shared: Vec<Ancestor> = self.0.iter().filter_map(older).collect();
        shared.sort_by_key(|ancestor| Reverse(ancestor.generation));
        shared.into_iter().map(|ancestor| ancestor.commit).collect()
    }

    /// How many lives it names.
    pub fn lives(&self) -> usize {
        self.0.len()
    }

    fn add(&mut self, ancestor: Ancestor) {
        if !self.includes(ancestor.commit) {
            self.0.insert(ancestor.commit.life(), ancestor);
        }
    }
}

impl From<Vec<Ancestor>> for Ancestry {
    fn from(ancestors: Vec<Ancestor>) -> Self {
        let by_life = ancestors.into_iter().map(|one| (one.commit.life(), one));
        Self(by_life.collect())
    }
}

impl From<Ancestry> for Vec<Ancestor> {
    fn from(ancestry: Ancestry) -> Self {
        ancestry.0.into_values().collect()
    }
}
