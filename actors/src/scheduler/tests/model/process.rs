//! The real scheduler as a part of a model's state.
//!
//! The checker wants states that are small and can be hashed. So each scheduler that is ever reached
//! gets a number, and each of its steps is run once and remembered.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use ferryline_protocol::{CommitId, CommitKind, Error, Projection};
use indexmap::IndexSet;

use super::world::{Goal, Rule, Version};
use crate::scheduler::tests::{LIFE, Small, SmallWrite, receipts, settings, state};
use crate::scheduler::{Effect, Event, Outcome, Question, Reply, Scheduler, WriteKind};

/// A write, and the version that it was prepared at.
pub type Prepared = (Goal, Version);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Input {
    Start,
    Probed(Version),
    Sent(Prepared),
    Won(Prepared, Version),
    Lost(Prepared, Version),
    Failed(Prepared),
    InDoubt(Prepared),
}

/// What the process's one caller, or its publisher, is to do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Output {
    Probe,
    Prepare(Version),
    Publish(Version),
    Acknowledged,
    Refused,
    InDoubt,
}

/// A scheduler, with the head that it has shown to its caller.
type Reached = (Scheduler<Small>, Option<Version>);

pub struct Schedulers {
    without: Option<Rule>,
    now: Instant,
    /// A commit's nonce is its version's position here.
    versions: IndexSet<Version>,
    reached: Vec<Reached>,
    numbers: HashMap<String, usize>,
    steps: HashMap<(usize, Input), (usize, Output)>,
}

impl Schedulers {
    /// Number 0 is a scheduler that has just started.
    pub fn new(without: Option<Rule>) -> Self {
        let (now, settings) = (Instant::now(), settings(|s| s.gather_share = 0.0));
        Self {
            without,
            now,
            versions: IndexSet::new(),
            reached: vec![(Scheduler::new(settings, None, now), None)],
            numbers: HashMap::new(),
            steps: HashMap::new(),
        }
    }

    pub fn step(&mut self, from: usize, input: Input) -> (usize, Output) {
        if let Some(known) = self.steps.get(&(from, input)) {
            return *known;
        }
        let mut reached = self.reached[from].clone();
        let effects = reached.0.step([self.event(input)], self.now);
        let mut outputs =
            (effects.into_iter()).filter_map(|effect| self.output(effect, &mut reached.1));
        let (output, more) = (outputs.next().expect("the caller waits"), outputs.next());
        assert_eq!(more, None);
        let to = *(self.numbers.entry(format!("{reached:?}"))).or_insert_with(|| {
            self.reached.push(reached);
            self.reached.len() - 1
        });
        *self.steps.entry((from, input)).or_insert((to, output))
    }

    fn event(&mut self, input: Input) -> Event<Small> {
        let (prepared, outcome) = match input {
            Input::Start => return Event::Asked(Question::AnyState, 0),
            Input::Probed(head) => return Event::Probed(Ok(self.state(head))),
            Input::Sent(prepared) => return Event::Arrived(self.write(prepared)),
            Input::Won(prepared, head) => {
                let head = self.state(head);
                (
                    prepared,
                    Outcome::Committed(head.clone(), receipts(&head, 1)),
                )
            }
            Input::Lost(prepared, head) => (prepared, Outcome::LostRace(Some(self.state(head)))),
            Input::Failed(prepared) => (prepared, Outcome::Failed(Error::unavailable(""))),
            Input::InDoubt(prepared) => (
                prepared,
                Outcome::Failed(Error::in_doubt(CommitId::new(LIFE, 1, 0), "")),
            ),
        };
        Event::Published(vec![self.write(prepared)], outcome)
    }

    fn output(&self, effect: Effect<Small>, exposed: &mut Option<Version>) -> Option<Output> {
        let version = |state: &Projection| self.versions[state.commit().id.nonce() as usize];
        match effect {
            Effect::Expose(seen, _) => exposed.replace(version(&seen.state)).and(None),
            Effect::Probe(_, _) => Some(Output::Probe),
            Effect::Publish { head, .. } => Some(Output::Publish(version(&head))),
            Effect::Answer(_, reply) | Effect::Tell(_, reply) => Some(match reply {
                Reply::State(_) | Reply::Refused { .. } => Output::Prepare(exposed.unwrap()),
                Reply::Committed(_) => Output::Acknowledged,
                Reply::Failed(error) if error.commit().is_some() => Output::InDoubt,
                Reply::Failed(_) | Reply::Evicted | Reply::Rerouted | Reply::TimedOut => {
                    Output::Refused
                }
            }),
            _ => None,
        }
    }

    fn state(&mut self, version: Version) -> Arc<Projection> {
        let nonce = self.versions.insert_full(version).0 as u64;
        let kind = match version.is_tombstone && self.without != Some(Rule::Tombstone) {
            true => CommitKind::Tombstone,
            false => CommitKind::Write,
        };
        let id = CommitId::new(LIFE, version.number as u64 + 1, nonce);
        state(id, kind, version.counter.into(), version.is_fenced.into())
    }

    fn write(&mut self, (goal, at): Prepared) -> SmallWrite {
        let keys = match goal {
            Goal::Increment if self.without != Some(Rule::ReadSet) => ["c", "c"],
            _ => ["", "c"],
        };
        let mut write = SmallWrite::new(0, &self.state(at), keys, self.now);
        write.footprint.needs_same_fence = goal == Goal::Stage && self.without != Some(Rule::Fence);
        if goal == Goal::Delete {
            write.kind = WriteKind::Other;
        }
        write
    }
}
