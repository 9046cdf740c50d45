//! The store and the network around three processes.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use stateright::{Model, Property};

use super::process::{Ask, End, Head, Input, Known, Output, Schedulers, Write};

const FIRST: Head = (1, Some((0, true)));

#[derive(Debug, Clone, Copy)]
pub struct Script {
    /// Which processes are given a write.
    pub writes: [bool; 3],
    /// Whether process 0 closes at some point.
    pub closes: bool,
    /// How many calls may be given up on.
    pub time_outs: u8,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rule {
    /// A publisher hands back the writes that were sent before another's commit.
    OneRun,
    /// A sender looks for its lost write before it sends it again.
    Search,
    /// It does so only once the write can no longer commit.
    FillASlot,
}

pub struct World {
    script: Script,
    without: Option<Rule>,
    schedulers: Mutex<Schedulers>,
}

/// Something that a process has begun, or is yet to hear of.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Pending {
    Work(Output),
    News(Input),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct State {
    slots: Vec<(Head, Vec<Write>)>,
    /// `None` for a process that has stopped.
    schedulers: [Option<usize>; 3],
    pending: BTreeSet<(u8, Pending)>,
    /// The calls whose senders still wait: the sender, the receiver, and what for.
    awaited: BTreeSet<(u8, u8, Ask)>,
    tries: [u64; 3],
    acknowledged: [bool; 3],
    time_outs: u8,
    was_found: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Do(u8, Pending),
    TimeOut(u8, u8, Ask),
}

impl State {
    fn head(&self) -> Head {
        self.slots[self.slots.len() - 1].0
    }

    fn effects_of(&self, owner: usize) -> usize {
        let writes = self.slots.iter().flat_map(|(_, writes)| writes);
        writes.filter(|write| usize::from(write.0) == owner).count()
    }

    fn holds(&self, write: Write, up_to: u64) -> bool {
        (self.slots.iter())
            .any(|((version, _), writes)| *version <= up_to && writes.contains(&write))
    }
}

impl World {
    pub fn new(script: Script, without: Option<Rule>) -> Self {
        Self {
            script,
            without,
            schedulers: Mutex::new(Schedulers::new(FIRST)),
        }
    }

    fn tell(&self, state: &mut State, who: u8, input: Input) {
        let Some(from) = state.schedulers[usize::from(who)] else {
            return;
        };
        let (to, outputs) = self.schedulers.lock().step(who, from, input);
        state.schedulers[usize::from(who)] = Some(to);
        for output in outputs {
            match &output {
                Output::Stop => state.schedulers[usize::from(who)] = None,
                Output::Acknowledged => state.acknowledged[usize::from(who)] = true,
                Output::Call(to, ask, _) => drop(state.awaited.insert((who, *to, ask.clone()))),
                _ => {}
            }
            if !matches!(output, Output::Stop | Output::Acknowledged) {
                state.pending.insert((who, Pending::Work(output)));
            }
        }
    }

    fn answer(
        &self,
        state: &mut State,
        (sender, receiver): (u8, u8),
        ask: Ask,
        end: End,
        known: Known,
    ) {
        if state.awaited.remove(&(sender, receiver, ask.clone())) {
            self.tell(state, sender, Input::Answered(receiver, ask, end, known));
        }
    }

    fn work(&self, state: &mut State, who: u8, work: Output) {
        let input = match work {
            Output::TryAgain => {
                state.tries[usize::from(who)] += 1;
                Input::Try(state.tries[usize::from(who)])
            }
            Output::Probe => Input::Probed(state.head()),
            Output::Publish(writes, slot) => {
                let has_won = slot.0 == state.head().0 + 1;
                state.slots.extend(has_won.then(|| (slot, writes.clone())));
                let ended = Input::Published(writes, state.head(), has_won);
                return state.pending.extend([(who, Pending::News(ended))]);
            }
            Output::Call(to, ask, _) if state.schedulers[usize::from(to)].is_none() => {
                return self.answer(state, (who, to), ask, End::Unsent, Known::default());
            }
            // A late write looks as if it had just been sent, to the publisher.
            Output::Call(to, Ask::Write((_, nonce)), _)
                if self.without == Some(Rule::OneRun) && state.awaited.is_empty() =>
            {
                let newest = state.head().0;
                return self.tell(
                    state,
                    to,
                    Input::Called(
                        who,
                        Ask::Write((newest, nonce)),
                        (newest, Some((newest, to))),
                    ),
                );
            }
            Output::Call(to, ask, known) => {
                return self.tell(state, to, Input::Called(who, ask, known));
            }
            Output::Answer(to, ask, end, known) => {
                return self.answer(state, (to, who), ask, end, known);
            }
            Output::Search(stub, up_to) => {
                let is_found =
                    state.holds((who, Some(stub)), up_to) && self.without != Some(Rule::Search);
                state.was_found |= is_found;
                Input::Searched(stub.1, is_found)
            }
            Output::Acknowledged | Output::Stop => unreachable!("it takes effect at once"),
        };
        self.tell(state, who, input);
    }

    fn time_out(&self, state: &mut State, ends: (u8, u8), ask: Ask) {
        state.time_outs += 1;
        let end = match ask {
            Ask::Write(stub)
                if self.without == Some(Rule::FillASlot)
                    && !state.holds((ends.0, Some(stub)), u64::MAX) =>
            {
                End::Unsent
            }
            _ => End::Lost,
        };
        self.answer(state, ends, ask, end, Known::default());
    }
}

impl Model for World {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let writers = (0..3).filter(|who| self.script.writes[usize::from(*who)]);
        let closing = self
            .script
            .closes
            .then_some((0, Pending::News(Input::Close)));
        vec![State {
            slots: vec![(FIRST, Vec::new())],
            schedulers: [0, 1, 2].map(Some),
            pending: writers
                .map(|who| (who, Pending::Work(Output::TryAgain)))
                .chain(closing)
                .collect(),
            awaited: BTreeSet::new(),
            tries: [0; 3],
            acknowledged: [false; 3],
            time_outs: 0,
            was_found: false,
        }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        actions.extend(
            state
                .pending
                .iter()
                .cloned()
                .map(|(who, pending)| Action::Do(who, pending)),
        );
        let awaited = state
            .awaited
            .iter()
            .filter(|_| state.time_outs < self.script.time_outs);
        actions.extend(
            awaited
                .cloned()
                .map(|(sender, receiver, ask)| Action::TimeOut(sender, receiver, ask)),
        );
    }

    fn next_state(&self, last: &State, action: Action) -> Option<State> {
        let mut state = last.clone();
        match action {
            Action::Do(who, pending) => match state.pending.take(&(who, pending))?.1 {
                Pending::Work(work) => self.work(&mut state, who, work),
                Pending::News(input) => self.tell(&mut state, who, input),
            },
            Action::TimeOut(sender, receiver, ask) => {
                self.time_out(&mut state, (sender, receiver), ask)
            }
        }
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("no write takes effect twice", |_, state: &State| {
                (0..3).all(|who| state.effects_of(who) <= 1)
            }),
            Property::always("an acknowledged write is present", |_, state: &State| {
                (0..3).all(|who| !state.acknowledged[who] || state.effects_of(who) > 0)
            }),
            Property::always(
                "in the end all are answered, and one that closes has stopped",
                |world: &Self, state: &State| {
                    !state.pending.is_empty()
                        || (state.acknowledged == world.script.writes
                            && state.schedulers[0].is_none() == world.script.closes)
                },
            ),
            Property::sometimes("a search finds a write", |_, state: &State| state.was_found),
            Property::sometimes("a successor is named", |world: &Self, state: &State| {
                !world.script.closes || matches!(state.head().1, Some((1 | 2, false)))
            }),
        ]
    }
}
