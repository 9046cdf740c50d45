//! A *floor* is the oldest catalog version that a life retains. Cleanups raise it.
//!
//! The floors are recorded before anything is deleted, so whatever they retain is complete.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::{CommitId, Error, ErrorCode, LifeId, Projection, Refs};

/// Where one life's retained history starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Floor {
    /// The oldest catalog version. No slot from here on has ever been freed.
    pub version: u64,
    /// The effective head at that version, which is the life's oldest commit. Absent only for a
    /// life that starts at nothing that must be kept for it.
    pub head: Option<CommitId>,
}

impl Floor {
    /// The floor of a life that has all its history.
    pub fn at_start(head: Option<CommitId>) -> Self {
        Self { version: 1, head }
    }
}

/// The part of the registry that cleanups write.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Floors {
    /// How many cleanups have begun.
    pub cleanups: u64,
    /// When the last one did, by the store's clock.
    pub began: Option<DateTime<Utc>>,
    /// Slots of the registry below this may have been freed.
    pub oldest_registry: u64,
    /// Empty until a cleanup is planned. Once one has begun, a life that is not here is gone.
    pub(crate) lives: BTreeMap<LifeId, Floor>,
    /// Commits that are read at a later version, which has the same rows in compacted files.
    pub(crate) moved: BTreeMap<CommitId, u64>,
    /// History below the floors that a backup has kept, though its store has not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stretches: Vec<Stretch>,
}

/// Consecutive versions of one life, with a gap between them and its floor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stretch {
    /// The life.
    pub life: LifeId,
    /// Where they start.
    pub floor: Floor,
    /// The last of them.
    pub last: u64,
}

/// What one cleanup is about to retain.
#[derive(Debug, Clone, Default)]
pub struct CleanupPlan {
    /// The new floor of each life that it looked at, or none for a life that goes.
    pub lives: BTreeMap<LifeId, Option<Floor>>,
    /// The new floor of each stretch that it looked at, or none for one that goes.
    pub stretches: Vec<(Stretch, Option<Floor>)>,
    /// The [`Refs::consumed_versions`] that it has made allowance for.
    pub consumed: BTreeMap<LifeId, u64>,
    /// The tags that only a backup had left, and that go.
    pub tags: Vec<String>,
    /// See [`Floors::oldest_registry`].
    pub oldest_registry: u64,
    /// It deletes nothing that was written from then on.
    pub cutoff: DateTime<Utc>,
}

/// The state that a new branch or tag is to start from.
#[derive(Debug, Clone, Copy)]
pub struct StateRef {
    /// Its own commit, which may be maintenance.
    pub state: CommitId,
    /// Its effective head.
    pub head: CommitId,
}

impl Projection {
    /// This state, as the registry checks it.
    pub fn state_ref(&self) -> StateRef {
        StateRef {
            state: self.commit().id,
            head: self.head(),
        }
    }
}

impl Floors {
    /// Floors only rise and a life that is gone stays gone, whatever order cleanups begin in. A
    /// tagged commit is not moved, since stock Lance may be reading its files.
    pub(crate) fn begin(&mut self, plan: &CleanupPlan, is_tagged: impl Fn(CommitId) -> bool) {
        for (life, floor) in &plan.lives {
            let Some(floor) = floor else {
                self.lives.remove(life);
                continue;
            };
            if self
                .lives
                .get(life)
                .map_or(self.cleanups == 0, |old| old.version < floor.version)
            {
                self.lives.insert(*life, *floor);
                let moved = floor
                    .head
                    .filter(|head| head.life() == *life && !is_tagged(*head));
                moved
                    .into_iter()
                    .for_each(|head| self.read_from(head, floor.version));
            }
        }
        self.stretches.retain_mut(|stretch| {
            let planned = plan
                .stretches
                .iter()
                .find(|(seen, _)| (seen.life, seen.last) == (stretch.life, stretch.last));
            let floor = planned.map_or(Some(stretch.floor), |(_, floor)| *floor);
            stretch.floor = floor
                .filter(|new| new.version > stretch.floor.version)
                .unwrap_or(stretch.floor);
            floor.is_some() && self.lives.contains_key(&stretch.life)
        });
        self.cleanups += 1;
        self.began = self.began.max(Some(plan.cutoff));
        self.oldest_registry = self.oldest_registry.max(plan.oldest_registry);
    }

    /// A life's floor, unless it is gone.
    pub fn of(&self, life: LifeId) -> Option<Floor> {
        let untouched = (self.cleanups == 0).then(|| Floor::at_start(None));
        self.lives.get(&life).copied().or(untouched)
    }

    /// The version at which a feed that has reached `version` goes on, unless it would miss a commit.
    /// Only maintenance lies between a life's oldest commit and its floor, so a cursor there moves up.
    pub fn resumed_at(&self, life: LifeId, version: u64) -> Option<u64> {
        let floor = self.of(life)?;
        let oldest = floor.head.filter(|oldest| oldest.life() == life);
        oldest
            .is_none_or(|oldest| oldest.version() <= version)
            .then_some(floor.version.max(version))
    }

    /// Every life that is retained, once a cleanup has begun.
    pub fn lives(&self) -> impl Iterator<Item = LifeId> + use<'_> {
        self.lives.keys().copied()
    }

    /// The version at which a commit is read, if it is still there.
    pub fn version_of(&self, commit: CommitId) -> u64 {
        self.moved.get(&commit).copied().unwrap_or(commit.version())
    }

    /// The commits that are read at a later version.
    pub fn moved(&self) -> impl Iterator<Item = CommitId> + use<'_> {
        self.moved.keys().copied()
    }

    /// Has a commit read at `version` or later, where only maintenance has followed it.
    pub(crate) fn read_from(&mut self, commit: CommitId, version: u64) {
        if version > self.version_of(commit) {
            self.moved.insert(commit, version);
        }
    }

    /// Whether the commit's version is among those that its life retains.
    pub fn spans(&self, commit: CommitId) -> bool {
        let (life, version) = (commit.life(), commit.version());
        let has_it = |stretch: &Stretch| {
            stretch.life == life && (stretch.floor.version..=stretch.last).contains(&version)
        };
        self.of(life).is_some_and(|floor| floor.version <= version)
            || self.stretches.iter().any(has_it)
    }

    /// The error for something of this life that is not retained.
    pub fn expired(&self, life: LifeId, what: impl std::fmt::Display) -> Error {
        let message = match self.of(life) {
            Some(_) => format!("{what} has been removed by cleanup"),
            // Nothing is kept of a life that is gone, not even its id.
            None => format!("{what} has been removed by cleanup, or was never in this store"),
        };
        let error = Error::new(ErrorCode::Expired, message);
        error.with(
            "oldest",
            self.of(life)
                .and_then(|floor| floor.head)
                .map(|head| head.to_string()),
        )
    }
}

impl Refs {
    /// The oldest version of a life, unless the life is gone.
    pub fn floor_version(&self, life: LifeId) -> Option<u64> {
        self.floors.of(life).map(|floor| floor.version)
    }

    /// The commits that are retained by name: tags, and the oldest commit of each life.
    pub fn named_commits(&self) -> BTreeSet<CommitId> {
        self.names().collect()
    }

    fn names(&self) -> impl Iterator<Item = CommitId> + use<'_> {
        let earlier = self.floors.stretches.iter().map(|stretch| &stretch.floor);
        let oldest = self
            .floors
            .lives
            .values()
            .chain(earlier)
            .filter_map(|floor| floor.head);
        self.tags.values().copied().chain(oldest)
    }

    /// The version at which a commit is read, unless it has expired.
    pub fn locate(&self, commit: CommitId) -> Option<u64> {
        let is_retained = self.floors.spans(commit) || self.names().any(|named| named == commit);
        is_retained.then(|| self.floors.version_of(commit))
    }

    /// Whether every file of exactly this state is retained.
    fn retains(&self, StateRef { state, head }: StateRef) -> bool {
        self.floors.spans(state)
            || (state.life() == head.life() && self.locate(head) == Some(state.version()))
    }

    /// Refuses a state that cleanup may remove.
    pub fn require_retained(&self, state_ref: StateRef) -> crate::Result<()> {
        match self.retains(state_ref) {
            true => Ok(()),
            false => Err(self.floors.expired(
                state_ref.state.life(),
                format_args!("the state at commit {}", state_ref.head),
            )),
        }
    }
}
