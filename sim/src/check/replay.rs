//! Applies the logged operations to the model, and compares each commit's rows with it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ferryline_protocol::{CommitId, LifeId};

use super::Verdict;
use super::model::{Delta, Key, State};
use super::observe::{Evidence, Step};
use super::undo::{self, RowWrite};
use crate::history::{Effect, Record};
use crate::rows::Table;
use crate::workload::{Op, Place};

/// Where an operation took effect, and what it should have been told.
pub struct Played {
    pub commit: CommitId,
    /// Its place in the commit, where that matters.
    pub position: Option<usize>,
    pub effect: Effect,
    /// The commit that a merge brought in.
    pub source: Option<CommitId>,
}

#[derive(Default)]
pub struct Life {
    /// The branch that its operations were sent to.
    pub place: Option<Place>,
    /// The commit that it was forked at.
    pub origin: Option<CommitId>,
    /// Its commits, oldest first.
    pub commits: Vec<CommitId>,
    /// Each commit of `main` that merged one of them, and which.
    merges: Vec<(CommitId, CommitId)>,
}

#[derive(Default)]
pub struct Replay {
    pub states: HashMap<CommitId, State>,
    pub applied: HashMap<u64, Played>,
    pub lives: BTreeMap<LifeId, Life>,
    /// What each commit did to each row.
    pub written: HashMap<CommitId, BTreeMap<Key, RowWrite>>,
}

impl Replay {
    pub fn run(evidence: &Evidence, records: &[Record], verdict: &mut Verdict) -> Self {
        let (mut replay, by_id) = (
            Self::default(),
            records.iter().map(|record| (record.id, record)).collect(),
        );
        for step in &evidence.steps {
            replay.extend_life(step, verdict);
            replay.apply(step, &by_id, verdict);
        }
        for head in &evidence.heads {
            let state = replay.states.get(&head.commit).cloned().unwrap_or_default();
            if !head.is_at(&state) {
                verdict.add(format!(
                    "the rows of {} are not those that its commits add up to",
                    head.branch
                ));
            }
        }
        replay
    }

    /// What an operation would report and change in a state. `None` if it must be declined.
    pub fn plan(&self, state: &State, record: &Record) -> Option<(Effect, Delta)> {
        match record.op {
            Op::Restore { commit } => Some((
                Effect::default(),
                self.states.get(&commit)?.changes_since(state, &Table::ALL),
            )),
            Op::Revert {
                commit,
                only,
                on_conflict,
            } => {
                let delta = undo::revert(state, self.written.get(&commit)?, only, on_conflict)?;
                Some((
                    Effect {
                        counts: [0, delta.len() as u64, 0],
                        saw: Vec::new(),
                    },
                    delta,
                ))
            }
            op => state.plan(record.id, op),
        }
    }

    pub fn place_of(&self, commit: CommitId) -> Option<Place> {
        self.lives.get(&commit.life())?.place
    }

    /// Whether `main` had no need to merge `source` at `commit`.
    pub fn has_merged(&self, commit: CommitId, source: CommitId) -> bool {
        let covers = |(merge, merged): &(CommitId, CommitId)| {
            merge.version() <= commit.version() && merged.version() >= source.version()
        };
        let life = self.lives.get(&source.life());
        life.is_some_and(|life| life.place == Some(Place::MAIN) || life.merges.iter().any(covers))
    }

    fn extend_life(&mut self, step: &Step, verdict: &mut Verdict) {
        let (life, parent) = (
            self.lives.entry(step.id.life()).or_default(),
            step.parents.first().copied(),
        );
        match life.commits.last() {
            None => life.origin = parent,
            Some(last) if parent == Some(*last) => {}
            Some(last) => verdict.add(format!("commit {} does not follow {last}", step.id)),
        }
        life.commits.push(step.id);
    }

    fn apply(&mut self, step: &Step, records: &HashMap<u64, &Record>, verdict: &mut Verdict) {
        let before = step
            .parents
            .first()
            .and_then(|parent| self.states.get(parent))
            .cloned()
            .unwrap_or_default();
        let (mut state, mut written, commit) = (before.clone(), BTreeMap::new(), step.id);
        // Inserts of new events have no message. They commute with everything.
        let events = step.delta.iter().filter(|(key, _)| key.0 == Table::Event);
        let mut inserts: BTreeSet<u64> = events.filter_map(|(_, cell)| (*cell)?.stamp).collect();
        let is_an_undo = |id| {
            records
                .get(id)
                .is_some_and(|record| matches!(record.op, Op::Revert { .. } | Op::Restore { .. }))
        };
        if step.named.iter().any(is_an_undo) {
            inserts.retain(|id| !self.applied.contains_key(id));
        }
        for (position, id) in step.named.iter().chain(&inserts).enumerate() {
            let Some(record) = records.get(id) else {
                verdict.add(format!(
                    "commit {commit} holds operation {id}, which was never sent"
                ));
                continue;
            };
            self.claim_life(step, record, verdict);
            let Some((effect, mut delta)) = self.plan(&state, record) else {
                verdict.add(format!(
                    "commit {commit} holds {record:?}, which the rows did not allow"
                ));
                continue;
            };
            let source = step
                .parents
                .get(1)
                .copied()
                .filter(|_| record.op == Op::Merge);
            delta.extend(
                source
                    .into_iter()
                    .flat_map(|source| self.merge(commit, source)),
            );
            for (key, after) in delta
                .iter()
                .filter(|(key, after)| after.or(state.get(**key)).is_some())
            {
                let write = written.entry(*key).or_insert(RowWrite {
                    before: before.get(*key),
                    after: None,
                    authors: BTreeSet::new(),
                });
                write.after = *after;
                write.authors.insert(record.author);
            }
            state.apply(&delta);
            let position = (!inserts.contains(id)).then_some(position);
            if let Some(first) = self.applied.insert(
                *id,
                Played {
                    commit,
                    position,
                    effect,
                    source,
                },
            ) {
                verdict.add(format!(
                    "{record:?} took effect twice: in {} and {commit}",
                    first.commit
                ));
            }
        }
        written.retain(|_, write| write.before != write.after);
        compare_rows(
            step,
            &written
                .iter()
                .map(|(key, write)| (*key, write.after))
                .collect(),
            verdict,
        );
        self.written.insert(commit, written);
        self.states.insert(commit, state);
    }

    fn claim_life(&mut self, step: &Step, record: &Record, verdict: &mut Verdict) {
        let target = if record.op == Op::Merge {
            Place::MAIN
        } else {
            record.place
        };
        let life = self.lives.entry(step.id.life()).or_default();
        if *life.place.get_or_insert(target) != target {
            verdict.add(format!(
                "{record:?} landed on another branch, in {}",
                step.id
            ));
        }
    }

    fn merge(&mut self, commit: CommitId, source: CommitId) -> Delta {
        let life = self.lives.entry(source.life()).or_default();
        let base = life
            .merges
            .last()
            .map(|(_, merged)| *merged)
            .or(life.origin);
        life.merges.push((commit, source));
        let [source, base] = [Some(source), base].map(|id| {
            id.and_then(|id| self.states.get(&id))
                .cloned()
                .unwrap_or_default()
        });
        // The source wins, and side branches write only items.
        source.changes_since(&base, &[Table::Item])
    }
}

fn compare_rows(step: &Step, expected: &Delta, verdict: &mut Verdict) {
    let mut keys = expected.keys().chain(step.delta.keys());
    if let Some(key) = keys.find(|key| expected.get(key) != step.delta.get(key)) {
        let (commit, should, does) = (step.id, expected.get(key), step.delta.get(key));
        verdict.add(format!(
            "commit {commit} changes {key:?} to {does:?}, and should to {should:?}"
        ));
    }
}
