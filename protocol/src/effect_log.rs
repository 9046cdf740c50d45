//! The write sets of the last few commits. They are indexed by key, so the cost of validating an
//! entry depends only on how much it read.

use std::collections::{HashMap, VecDeque};

use nohash_hasher::IntMap;

use crate::key_set::{ColumnSet, Extent, Mark};
use crate::{KeySet, Settings, TableId};

/// The writes of a branch's newest commits, back to the horizon.
#[derive(Debug, Clone)]
pub struct EffectLog {
    horizon: usize,
    max_marks: usize,
    /// The version that the oldest step starts from.
    floor: u64,
    steps: VecDeque<Step>,
    keys_held: usize,
    mark_written_at: IntMap<Mark, u64>,
    table_written_at: HashMap<TableId, TableVersions>,
}

/// One move of the head. It spans several versions when another process made them.
#[derive(Debug, Clone)]
struct Step {
    version: u64,
    marks: Vec<Mark>,
}

#[derive(Debug, Clone, Default)]
struct TableVersions {
    in_part: u64,
    whole: u64,
    /// Disjoint sets of columns, each with the last version that put values in them unlisted.
    unlisted: Vec<(ColumnSet, u64)>,
}

impl TableVersions {
    fn note_unlisted(&mut self, columns: ColumnSet, version: u64) {
        self.unlisted.retain_mut(|(older, _)| {
            *older &= !columns;
            *older != 0
        });
        self.unlisted
            .extend((columns != 0).then_some((columns, version)));
    }

    fn has_unlisted_since(&self, columns: ColumnSet, version: u64) -> bool {
        self.unlisted
            .iter()
            .any(|(written, at)| written & columns != 0 && *at > version)
    }
}

impl EffectLog {
    /// An empty log for a branch whose head is at `version`.
    pub fn new(version: u64, settings: &Settings) -> Self {
        Self {
            horizon: settings.horizon,
            max_marks: settings.max_horizon_keys,
            floor: version,
            steps: VecDeque::new(),
            keys_held: 0,
            mark_written_at: IntMap::default(),
            table_written_at: HashMap::new(),
        }
    }

    /// Records that the head moved to `version` by making `writes`.
    pub fn record(&mut self, version: u64, writes: &KeySet) {
        let mut marks = Vec::new();
        for (table, extent) in writes.iter() {
            let written = self.table_written_at.entry(table).or_default();
            written.in_part = version;
            match extent {
                Extent::Whole => written.whole = version,
                Extent::Some(some, columns) => {
                    marks.extend(some);
                    written.note_unlisted(*columns, version);
                }
            }
        }
        let stamped = marks.iter().map(|mark| (*mark, version));
        self.mark_written_at.extend(stamped);
        self.keys_held += marks.len();
        self.steps.push_back(Step { version, marks });
        while self.steps.len() > self.horizon || self.keys_held > self.max_marks {
            self.forget_oldest();
        }
    }

    /// How many key hashes the log holds.
    pub fn keys_held(&self) -> usize {
        self.keys_held
    }

    /// Whether group commit is off, so that every write must be prepared at the head.
    pub fn is_off(&self) -> bool {
        self.horizon == 0
    }

    /// Whether a commit after `version` wrote any of `reads`, or `None` if the log cannot tell.
    pub(crate) fn touched_since(&self, version: u64, reads: &KeySet) -> Option<bool> {
        // A version inside a step is unknown: the step holds only the net change of its commits.
        let mut ends = self.steps.iter().rev().map(|step| step.version);
        if version != self.floor && !ends.any(|end| end == version) {
            return None;
        }
        let newer = |mark| self.mark_written_at.get(mark) > Some(&version);
        Some(reads.iter().any(|(table, extent)| {
            match (self.table_written_at.get(&table), extent) {
                (None, _) => false,
                (Some(written), Extent::Whole) => written.in_part > version,
                (Some(written), Extent::Some(marks, columns)) => {
                    written.whole > version
                        || written.has_unlisted_since(*columns, version)
                        || marks.iter().any(newer)
                }
            }
        }))
    }

    fn forget_oldest(&mut self) {
        let Some(step) = self.steps.pop_front() else {
            return;
        };
        self.floor = step.version;
        self.keys_held -= step.marks.len();
        for mark in step.marks {
            if self.mark_written_at.get(&mark) == Some(&step.version) {
                self.mark_written_at.remove(&mark);
            }
        }
    }
}
