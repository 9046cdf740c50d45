//! Answers that are not commits. Each waits for a probe that was sent after it was asked for, and
//! all who ask while one is in flight share the next.

use std::time::Instant;

use ferryline_protocol::{Error, Footprint, KeySet};

use super::head::Head;
use super::{Effect, Effects, Question, Reply, Seen, State, Types};

#[derive(Debug, Clone)]
pub struct Probes<S, C> {
    /// When the probe in flight was sent.
    sent: Option<Instant>,
    /// The version that it was told to exist.
    pub through: u64,
    /// Those who wait for that probe.
    current: Vec<(Question, C)>,
    next: Vec<(Question, C)>,
    /// Each with the version that its probe found, which the head has yet to reach.
    unconfirmed: Vec<(u64, Box<Footprint>, C)>,
    /// What a probe found during a publication.
    pub postponed: Option<Seen<S>>,
}

impl<S, C> Default for Probes<S, C> {
    fn default() -> Self {
        Self {
            sent: None,
            through: 0,
            current: Vec::new(),
            next: Vec::new(),
            unconfirmed: Vec::new(),
            postponed: None,
        }
    }
}

impl<S: State, C> Probes<S, C> {
    pub fn is_idle(&self) -> bool {
        self.sent.is_none() && self.unconfirmed.is_empty()
    }

    pub fn ask(&mut self, question: Question, caller: C) {
        self.next.push((question, caller));
    }

    /// Returns whether to send a probe now. `is_wanted` says that the scheduler has a use for one itself.
    pub fn start(&mut self, is_wanted: bool, through: u64, now: Instant) -> bool {
        let is_wanted = is_wanted && self.postponed.is_none();
        let starts = self.sent.is_none() && (is_wanted || !self.next.is_empty());
        if starts {
            (self.sent, self.through, self.current) =
                (Some(now), through, std::mem::take(&mut self.next));
        }
        starts
    }

    /// What the probe in flight shows, given the state that it found.
    pub fn seen(&self, state: &S) -> Option<Seen<S>> {
        let state = state.clone();
        self.sent.map(|at| Seen { state, at })
    }

    /// With `answers_latecomers`, those who want any state at all get this one too.
    pub fn succeeded<T: Types<State = S, Caller = C>>(
        &mut self,
        state: &S,
        answers_latecomers: bool,
        out: &mut Effects<T>,
    ) {
        self.sent = None;
        let takes_any =
            |(question, _): &mut _| answers_latecomers && matches!(question, Question::AnyState);
        for (question, caller) in self
            .current
            .drain(..)
            .chain(self.next.extract_if(.., takes_any))
        {
            match question {
                Question::Confirm(footprint) => {
                    self.unconfirmed
                        .push((state.projection().version(), footprint, caller))
                }
                _ => out.push(Effect::Tell(caller, Reply::State(state.clone()))),
            }
        }
    }

    pub fn failed<T: Types<Caller = C>>(&mut self, error: &Error, out: &mut Effects<T>) {
        self.sent = None;
        let fail = |(_, caller)| Effect::Tell(caller, Reply::Failed(error.clone()));
        out.extend(self.current.drain(..).map(fail));
    }

    pub fn confirm<T: Types<State = S, Caller = C>>(
        &mut self,
        head: &Head<S>,
        out: &mut Effects<T>,
    ) {
        let is_reached = |(version, ..): &mut (u64, _, _)| *version <= head.version();
        for (_, footprint, caller) in self.unconfirmed.extract_if(.., is_reached) {
            let reply = match head.admit(&footprint, &KeySet::default()) {
                Ok(()) => Reply::State(head.state().clone()),
                Err(why) => Reply::Refused {
                    why,
                    is_reserved: false,
                },
            };
            out.push(Effect::Tell(caller, reply));
        }
    }

    /// Sends callers on to another actor. Unless `all` go, the probe in flight still answers its own.
    pub fn dismiss<T: Types<Caller = C>>(&mut self, all: bool, out: &mut Effects<T>) {
        let asked = self
            .current
            .extract_if(.., |_| all)
            .chain(self.next.drain(..));
        let unconfirmed = self.unconfirmed.drain(..).map(|(.., caller)| caller);
        let callers = asked.map(|(_, caller)| caller).chain(unconfirmed);
        out.extend(callers.map(|caller| Effect::Tell(caller, Reply::Evicted)));
    }
}
