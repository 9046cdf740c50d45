//! Which commits of other lives a branch descends from.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{CommitId, LifeId};

/// The newest ancestor in each life. A life's history is linear, so its earlier commits are implied.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Ancestry {
    newest: BTreeMap<LifeId, Ancestor>,
    /// Dead lives below this generation may have been forgotten.
    settled: u64,
}

/// Dead lives that can be no merge base any more, and a generation above all of theirs.
#[derive(Debug, Default)]
pub struct Settled {
    lives: BTreeSet<LifeId>,
    generation: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    ancestors: Vec<Ancestor>,
    settled: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Ancestor {
    commit: CommitId,
    /// Higher than that of any of its own ancestors.
    generation: u64,
}

impl Ancestry {
    /// These ancestors, and a `commit` that descends from them all.
    pub fn with(&self, commit: CommitId) -> Self {
        let generation = self.generation().saturating_add(commit.version());
        let mut lineage = self.clone();
        lineage.add(Ancestor { commit, generation });
        lineage
    }

    /// The ancestry of the life `own`, once it has merged a commit of this `lineage`.
    pub fn joined(&self, lineage: &Self, own: LifeId) -> Self {
        let mut joined = self.clone();
        lineage
            .newest
            .values()
            .for_each(|theirs| joined.add(*theirs));
        joined.newest.remove(&own);
        joined.settled = self.settled.max(lineage.settled);
        joined
    }

    /// Whether the commit, if it exists, is an ancestor.
    pub fn includes(&self, commit: CommitId) -> bool {
        (self.newest.get(&commit.life()))
            .is_some_and(|known| known.commit.version() >= commit.version())
    }

    /// The newest ancestor that both have in each life, with descendants ahead of their ancestors.
    pub fn shared_with(&self, other: &Self) -> Vec<CommitId> {
        let older = |(life, ours): (&LifeId, &Ancestor)| {
            let both = [*ours, *other.newest.get(life)?].into_iter();
            both.min_by_key(|ancestor| ancestor.commit.version())
        };
        let mut shared: Vec<Ancestor> = self.newest.iter().filter_map(older).collect();
        shared.sort_by_key(|ancestor| Reverse(ancestor.generation));
        shared.into_iter().map(|ancestor| ancestor.commit).collect()
    }

    /// The newest ancestor in each life.
    pub fn commits(&self) -> impl ExactSizeIterator<Item = CommitId> + use<'_> {
        self.newest.values().map(|known| known.commit)
    }

    /// The newest ancestor in one life.
    pub fn newest_in(&self, life: LifeId) -> Option<CommitId> {
        self.newest.get(&life).map(|known| known.commit)
    }

    /// The part of it that is in some lives.
    pub fn only(mut self, wanted: impl Fn(LifeId) -> bool) -> Self {
        self.newest.retain(|life, _| wanted(*life));
        self
    }

    /// Declares settled some lives whose commits this lineage has.
    pub fn settle(&self, lives: BTreeSet<LifeId>) -> Settled {
        Settled {
            lives,
            generation: self.generation(),
        }
    }

    /// This ancestry without the settled lives, if it has any.
    pub fn forgetting(&self, Settled { lives, generation }: &Settled) -> Option<Self> {
        let mut rest = self.clone().only(|life| !lives.contains(&life));
        rest.settled = self.settled.max(*generation);
        (rest.newest.len() < self.newest.len()).then_some(rest)
    }

    /// Whether it may have forgotten a life that one of its descendants has learnt of again.
    pub fn may_have_forgotten(&self, life: LifeId, descendant: &Self) -> bool {
        let theirs = descendant.newest.get(&life);
        !self.newest.contains_key(&life)
            && theirs.is_some_and(|known| known.generation < self.settled)
    }

    fn generation(&self) -> u64 {
        self.newest
            .values()
            .map(|known| known.generation)
            .fold(self.settled, u64::max)
    }

    fn add(&mut self, ancestor: Ancestor) {
        if !self.includes(ancestor.commit) {
            self.newest.insert(ancestor.commit.life(), ancestor);
        }
    }
}

impl From<Stored> for Ancestry {
    fn from(Stored { ancestors, settled }: Stored) -> Self {
        let newest = ancestors
            .into_iter()
            .map(|one| (one.commit.life(), one))
            .collect();
        Self { newest, settled }
    }
}

impl From<Ancestry> for Stored {
    fn from(Ancestry { newest, settled }: Ancestry) -> Self {
        let ancestors = newest.into_values().collect();
        Self { ancestors, settled }
    }
}
