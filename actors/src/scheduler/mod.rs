//! Decides what a branch does next: which writes share a commit, when it is published, and what
//! each caller is told.
//!
//! It is a plain type. [`Scheduler::step`] takes what has happened and the time, and returns what
//! to do. It has no clock, no thread and no I/O, so tests and the model checker drive the very code
//! that runs in production.

mod checkpoints;
mod events;
mod eviction;
mod gathering;
mod head;
mod probes;
mod publication;
mod queue;
#[cfg(test)]
mod tests;
mod turns;
mod upkeep;

use std::sync::Arc;
use std::time::Instant;

use ferryline_protocol::{Error, ErrorCode, Settings};

use checkpoints::Checkpoints;
pub use events::{
    Attempt, Close, Effect, Event, Outcome, Question, Reply, Seen, State, TurnStep, Types, Write,
    WriteKind,
};
pub use eviction::Eviction;
use gathering::Gathering;
use head::Head;
use probes::Probes;
use publication::InFlight;
use queue::Queue;
use turns::Turns;
use upkeep::Upkeep;

type Effects<T> = Vec<Effect<T>>;

#[derive(Debug, Clone)]
pub struct Scheduler<T: Types> {
    settings: Arc<Settings>,
    /// Absent until the first probe has read the branch.
    head: Option<Head<T::State>>,
    queue: Queue<T::Write>,
    probes: Probes<T::State, T::Caller>,
    upkeep: Upkeep<T::Job>,
    checkpoints: Checkpoints,
    turns: Turns,
    in_flight: Option<InFlight<T::Write>>,
    gathering: Option<Gathering>,
    /// The soonest that `min_commit_interval` allows.
    next_commit: Instant,
    /// Whether any write is being prepared, queued or in flight.
    has_writers: bool,
    /// Why it stops once its work is done.
    closing: Option<Eviction>,
    is_evicted: bool,
}

impl<T: Types> Scheduler<T> {
    pub fn new(settings: Arc<Settings>, now: Instant) -> Self {
        Self {
            head: None,
            queue: Queue::new(settings.clone()),
            probes: Probes::default(),
            upkeep: Upkeep::new(now),
            checkpoints: Checkpoints::new(now),
            turns: Turns::new(now),
            in_flight: None,
            gathering: None,
            next_commit: now,
            has_writers: false,
            closing: None,
            is_evicted: false,
            settings,
        }
    }

    /// Takes in the events, and returns the effects to carry out, in order.
    pub fn step(&mut self, events: impl IntoIterator<Item = Event<T>>, now: Instant) -> Effects<T> {
        let mut out = Vec::new();
        for event in events {
            self.handle(event, now, &mut out);
        }
        self.advance(now, &mut out);
        out
    }

    /// How many keys the log of recent commits holds.
    pub fn logged_keys(&self) -> usize {
        self.head.as_ref().map_or(0, Head::logged_keys)
    }

    fn handle(&mut self, event: Event<T>, now: Instant, out: &mut Effects<T>) {
        match event {
            Event::Arrived(write) => self.queue.push(write),
            Event::Left(sequence) => self.queue.release(sequence),
            Event::Asked(question, caller) => self.ask(question, caller, out),
            Event::Activity {
                has_writers,
                is_compacting,
            } => {
                (self.has_writers, self.upkeep.is_compacting) = (has_writers, is_compacting);
            }
            Event::Probed(found) => self.probed(found, out),
            Event::Published(writes, outcome) => self.published(writes, outcome, now, out),
            Event::TurnStepEnded {
                is_held,
                is_anothers,
                found,
            } => {
                self.turns.step_ended(is_held, is_anothers);
                found.into_iter().for_each(|seen| self.follow(seen, out));
            }
            Event::Compacted(job) => self.upkeep.compacted(job, now),
            Event::Checkpointed(job) => {
                self.checkpoints.ended();
                match job {
                    Some(job) => self.upkeep.checkpointed(job, now),
                    None => self.checkpoint_failed(now),
                }
            }
            Event::IndexUpdated(job) => self.upkeep.index_updated(job, now),
            Event::Tick => self.queue.sweep(now, out),
            Event::Retired(reason) => self.closing = self.closing.or(reason),
            Event::Closed(close) => {
                self.closing = Some(Eviction::Closed);
                if close == Close::Promptly {
                    self.upkeep.abandon();
                }
            }
            Event::Evicted => self.is_evicted = true,
        }
    }

    /// Publishes if it can, and otherwise says when that may have changed.
    fn advance(&mut self, now: Instant, out: &mut Effects<T>) {
        self.confirm(out);
        self.probe(now, out);
        if self.is_evicted {
            self.queue.dismiss(out);
            self.probes.dismiss(self.in_flight.is_none(), out);
            return out.extend(self.in_flight.is_none().then_some(Effect::Stop));
        }
        if self.in_flight.is_some() {
            return;
        }
        if let Some(pause) = self.pause(now) {
            return out.push(pause);
        }
        if let Some(head) = &self.head
            && self.upkeep.start_index_update(self.closing, now)
        {
            out.push(Effect::UpdateIndex(head.state().clone()));
        }
        self.start_checkpoint(now, out);
        // Admission may find that it needs a turn, so there is a second look.
        if self.waits_for_turn(now, out) || self.publish(now, out) || self.waits_for_turn(now, out)
        {
            return;
        }
        match self.closing.filter(|_| self.is_drained()) {
            Some(reason) => out.extend([Effect::Evict(reason), Effect::Stop]),
            None => out.push(self.sleep(now)),
        }
    }

    /// The wait before the next batch, if there is one.
    fn pause(&mut self, now: Instant) -> Option<Effect<T>> {
        let waiting = self.queue.len();
        if let Some(wait) = self.gathering.as_mut().and_then(|g| g.wait(waiting, now)) {
            let (arrivals, until) = (wait.arrivals, Some(wait.until));
            return Some(Effect::Sleep { arrivals, until });
        }
        self.gathering = None;
        let (arrivals, until) = (usize::MAX, Some(self.next_commit));
        (now < self.next_commit && self.closing.is_none())
            .then_some(Effect::Sleep { arrivals, until })
    }

    fn sleep(&self, now: Instant) -> Effect<T> {
        let alarms = [
            self.queue.next_release(),
            self.upkeep.lands_alone_at(),
            self.upkeep.next_index_update(self.closing, now),
            self.checkpoint_due_at(),
            self.turns.gives_up_at(),
        ];
        let until = alarms.into_iter().flatten().min();
        Effect::Sleep { arrivals: 1, until }
    }

    fn start_checkpoint(&mut self, now: Instant, out: &mut Effects<T>) {
        if let Some(head) = self
            .head
            .as_ref()
            .filter(|_| self.checkpoint_due_at().is_some_and(|at| at <= now))
        {
            self.checkpoints.start();
            out.push(Effect::Checkpoint(head.state().clone()));
        }
    }

    /// On closing it comes last, since whatever lands after it leaves a new tail.
    fn checkpoint_due_at(&self) -> Option<Instant> {
        if self.upkeep.is_abandoned() || self.upkeep.holds_a_checkpoint() {
            return None;
        }
        let is_last_work = self.closing.is_some() && self.queue.len() == 0 && self.upkeep.is_idle();
        let head = self.head.as_ref()?.state().projection();
        self.checkpoints.due_at(head, &self.settings, is_last_work)
    }

    /// Closing does not wait for the store to come back. Whoever publishes next finishes the job.
    fn checkpoint_failed(&mut self, now: Instant) {
        if self.closing.is_none() {
            self.checkpoints.try_again(now);
        }
    }

    /// Starts the step of turn-taking that is due, if any.
    fn waits_for_turn(&mut self, now: Instant, out: &mut Effects<T>) -> bool {
        if let Some(head) = &self.head {
            let need = turns::Need {
                has_writers: self.has_writers,
                is_closing: self.closing.is_some(),
                has_queue: self.queue.len() > 0,
            };
            let step = (self.turns).next_step(need, self.settings.turn_look_interval, now);
            out.extend(step.map(|step| Effect::Turn(step, head.state().clone())));
        }
        self.turns.blocks_publishing()
    }

    fn is_drained(&self) -> bool {
        self.queue.len() == 0
            && self.upkeep.is_idle()
            && (!self.checkpoints.is_running() || self.upkeep.is_abandoned())
            && self.checkpoint_due_at().is_none()
            && self.probes.is_idle()
            && self.turns.is_idle()
    }

    /// Sends all callers on to a fresh actor. A publication in flight still finishes.
    fn evict(&mut self, reason: Eviction, out: &mut Effects<T>) {
        self.is_evicted = true;
        out.push(Effect::Evict(reason));
    }

    /// The head, unless it can no longer be trusted.
    fn live_head(&self) -> Option<&Head<T::State>> {
        self.head.as_ref().filter(|_| !self.is_evicted)
    }

    /// Moves the head to a state that was read from the store. No publication may be in flight.
    fn follow(&mut self, seen: Seen<T::State>, out: &mut Effects<T>) {
        match &mut self.head {
            Some(head) => head.follow(seen),
            None => self.head = Some(Head::new(seen, &self.settings)),
        }
        self.expose_head(out);
    }

    /// Shows callers the head. If that is a tombstone, it sends them away instead.
    fn expose_head(&mut self, out: &mut Effects<T>) {
        match self.live_head() {
            Some(head) if head.state().projection().is_deleted() => {
                self.evict(Eviction::Tombstone, out)
            }
            head => out.extend(head.map(|head| Effect::Expose(head.seen().clone()))),
        }
    }

    fn ask(&mut self, question: Question, caller: T::Caller, out: &mut Effects<T>) {
        match self
            .live_head()
            .filter(|_| matches!(question, Question::AnyState))
        {
            Some(head) => out.push(Effect::Tell(caller, Reply::State(head.state().clone()))),
            None => self.probes.ask(question, caller),
        }
    }

    fn probe(&mut self, now: Instant, out: &mut Effects<T>) {
        if !self.is_evicted && self.probes.start(now) {
            out.push(Effect::Probe(
                self.head.as_ref().map(|head| head.state().clone()),
            ));
        }
    }

    fn probed(&mut self, found: Result<T::State, Error>, out: &mut Effects<T>) {
        match found {
            Ok(state) if state.projection().is_deleted() => self.end_of_life(out),
            Err(error) if error.code() == ErrorCode::BranchReplaced => self.end_of_life(out),
            Ok(state) => {
                if let Some(seen) = self.probes.seen(&state) {
                    match self.in_flight {
                        // It may be that publication's own commit.
                        Some(_) => self.probes.postponed = Some(seen),
                        None => self.follow(seen, out),
                    }
                }
                self.probes.succeeded(&state, !self.is_evicted, out);
            }
            Err(error) => {
                let reason = Eviction::after_failed_probe(&error);
                match self.head {
                    Some(_) => self.evict(reason, out),
                    // It holds nothing to distrust, so it probes again for the callers who came too
                    // late for this error. Sent from actor to actor, they could be late every time.
                    None => out.push(Effect::Retire(reason)),
                }
                self.probes.failed(&error, out);
            }
        }
    }

    /// The name may have passed to another life, which only the next actor can tell.
    fn end_of_life(&mut self, out: &mut Effects<T>) {
        self.evict(Eviction::Tombstone, out);
        self.probes.dismiss(true, out);
    }

    /// Answers each confirmation whose probe the head has caught up with.
    fn confirm(&mut self, out: &mut Effects<T>) {
        if let Some(seen) = self.probes.postponed.take_if(|_| self.in_flight.is_none()) {
            self.follow(seen, out);
        }
        if let Some(head) = self.head.as_ref().filter(|_| !self.is_evicted) {
            self.probes.confirm(head, out);
        }
    }
}
