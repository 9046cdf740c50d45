//! When to ask other processes for a turn, wait for theirs, and end one's own.

use std::time::{Duration, Instant};

use ferryline_protocol::Contention;

use super::TurnStep;

const SHORTEST_LINGER: Duration = Duration::from_millis(5);

#[derive(Debug, Clone)]
pub struct Turns {
    contention: Contention,
    /// The least length of the turn to queue for before the next publication.
    wanted: Option<Duration>,
    /// The step in flight. There is one at a time.
    step: Option<TurnStep>,
    /// Whether the first look has ended. It comes before the first commit, which may be all that
    /// this process makes.
    has_looked: bool,
    is_held: bool,
    /// How long a turn is kept for writers who may be back at once.
    linger: Duration,
    gives_up_at: Option<Instant>,
}

/// What a turn could be needed for.
#[derive(Clone, Copy)]
pub struct Need {
    pub has_writers: bool,
    pub has_queue: bool,
    pub is_closing: bool,
}

impl Turns {
    pub fn new(now: Instant) -> Self {
        Self {
            contention: Contention::new(now),
            wanted: None,
            step: None,
            has_looked: false,
            is_held: false,
            linger: Duration::ZERO,
            gives_up_at: None,
        }
    }

    pub fn want(&mut self, length: Duration) {
        self.wanted = self.wanted.max(Some(length));
    }

    pub fn forget_want(&mut self) {
        self.wanted = None;
    }

    /// Takes note of a publication that has just ended.
    pub fn published(&mut self, took: Duration) {
        (self.linger, self.gives_up_at) = (took, None);
    }

    pub fn won(&mut self, now: Instant) {
        self.contention.won(now);
    }

    pub fn lost(&mut self) {
        if self.contention.lost() {
            self.want(Duration::ZERO);
        }
    }

    pub fn blocks_publishing(&self) -> bool {
        match self.step {
            Some(TurnStep::Wait(_)) => true,
            Some(TurnStep::Look) => !self.has_looked,
            Some(TurnStep::GiveUp) | None => false,
        }
    }

    pub fn gives_up_at(&self) -> Option<Instant> {
        self.gives_up_at
    }

    pub fn is_idle(&self) -> bool {
        self.step.is_none() && self.gives_up_at.is_none()
    }

    /// The step to start now, if any. No publication may be in flight.
    pub fn next_step(
        &mut self,
        need: Need,
        look_interval: Duration,
        now: Instant,
    ) -> Option<TurnStep> {
        if self.step.is_some() {
            return None;
        }
        let step = if let Some(length) = self.wanted.take_if(|_| need.has_writers) {
            self.contention.waited();
            TurnStep::Wait(length)
        } else if need.has_writers
            && (!self.has_looked || self.contention.take_look(look_interval, now))
        {
            TurnStep::Look
        } else if self.is_held && !self.keeps_turn(need, now) {
            TurnStep::GiveUp
        } else {
            return None;
        };
        (self.step, self.gives_up_at) = (Some(step), None);
        self.step
    }

    pub fn step_ended(&mut self, is_held: bool, is_anothers: bool) {
        self.has_looked |= self.step.take() == Some(TurnStep::Look);
        self.is_held = is_held;
        if is_anothers {
            self.want(Duration::ZERO);
        }
    }

    fn keeps_turn(&mut self, need: Need, now: Instant) -> bool {
        let is_due = self.gives_up_at.take_if(|at| *at <= now).is_some();
        (self.gives_up_at).get_or_insert(now + self.linger.max(SHORTEST_LINGER));
        match need.is_closing {
            true => need.has_queue,
            false => !is_due || need.has_writers,
        }
    }
}
