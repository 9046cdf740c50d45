//! Decides what a branch does next: which writes share a commit, when it is published, which go
//! to another process instead, and what each caller is told.
//!
//! It is a plain type. [`Scheduler::step`] takes what has happened and the time, and returns what
//! to do. It has no clock, no thread and no I/O, so tests and the model checker drive the very code
//! that runs in production.

mod checkpoints;
mod events;
mod eviction;
mod forwarding;
mod gathering;
mod handover;
mod head;
mod peer_requests;
mod probes;
mod publication;
mod queue;
mod routing;
mod sharing;
mod stand_back;
#[cfg(test)]
mod tests;
mod turns;
mod upkeep;

use std::sync::Arc;
use std::time::{Duration, Instant};

use ferryline_protocol::{Error, ErrorCode, Peer, Settings};

use checkpoints::Checkpoints;
pub use events::{
    Attempt, Close, Effect, Event, Outcome, Question, Reply, Seen, State, TurnStep, Types, Write,
    WriteKind,
};
pub use eviction::Eviction;
use forwarding::Forwards;
use gathering::Gathering;
use handover::Handover;
use head::Head;
pub use peer_requests::{Fate, Forward, Found, PeerRequest};
use probes::Probes;
use publication::InFlight;
use queue::Queue;
pub use routing::Route;
use routing::Routing;
use stand_back::{Pauses, Permission};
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
    routing: Routing,
    forwards: Forwards<T::Forward>,
    permission: Permission,
    /// The least pause to ask for. It doubles whenever one was too short to commit in.
    pause_needed: Duration,
    pauses: Pauses<T::Caller>,
    handover: Handover,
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
    /// `own` is this process, if it listens for forwarded writes.
    pub fn new(settings: Arc<Settings>, own: Option<Arc<Peer>>, now: Instant) -> Self {
        Self {
            head: None,
            queue: Queue::new(settings.clone()),
            probes: Probes::default(),
            upkeep: Upkeep::new(now),
            checkpoints: Checkpoints::new(now),
            turns: Turns::new(now),
            routing: Routing::new(own),
            forwards: Forwards::default(),
            permission: Permission::None,
            pause_needed: settings.turn,
            pauses: Pauses::new(now),
            handover: Handover::default(),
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
            Event::Arrived(write) => {
                write
                    .sender()
                    .into_iter()
                    .for_each(|sender| self.handover.note_sender(sender, now));
                self.queue.push(write);
            }
            Event::Forward(write) => self.forward(write, now, out),
            Event::Answered {
                peer,
                request,
                fate,
                hint,
            } => self.answered(peer, request, (fate, hint), now, out),
            Event::Searched(found) => self.searched(found, out),
            Event::Learned(life, hint) => self.learn(life, hint, out),
            Event::Resumed(peer) => self.pauses.resume(peer, now),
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
            Event::Tick => {
                self.queue.sweep(now, out);
                if let Some(overdue) = now.checked_sub(self.settings.publish_timeout) {
                    self.report_doubts(Some(overdue), "no commit could be made to settle it", out);
                }
            }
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
        if self.is_evicted {
            return self.dismiss_all(out);
        }
        self.route(now, out);
        self.probe(now, out);
        if self.in_flight.is_some() {
            return;
        }
        self.seek_permission(now, out);
        if let Some(pause) = self.pause(now, out) {
            return out.push(pause);
        }
        self.start_upkeep(now, out);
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

    /// It stops once the publication in flight and the forwarded writes have had their answers.
    fn dismiss_all(&mut self, out: &mut Effects<T>) {
        self.queue.send_away(|_| true, Reply::Evicted, out);
        self.probes.dismiss(self.in_flight.is_none(), out);
        self.pauses.dismiss(Reply::Evicted, out);
        self.report_doubts(None, "its sender could not read the branch", out);
        if self.in_flight.is_none() && self.forwards.is_idle() {
            self.end_permission(out);
            out.push(Effect::Stop);
        }
    }

    fn start_upkeep(&mut self, now: Instant, out: &mut Effects<T>) {
        if self.is_a_follower() {
            self.upkeep.take_ready();
            self.upkeep.note_commit(false);
            return self.end_jobs("obsolete", out);
        }
        if let Some(head) = &self.head
            && self.upkeep.start_index_update(self.closing, now)
        {
            out.push(Effect::UpdateIndex(head.state().clone()));
        }
        self.start_checkpoint(now, out);
    }

    /// The wait before the next batch, if there is one.
    fn pause(&mut self, now: Instant, out: &mut Effects<T>) -> Option<Effect<T>> {
        if let until @ Some(_) = self.stands_back_until(now, out) {
            return Some(Effect::Sleep {
                arrivals: usize::MAX,
                until,
            });
        }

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
            self.permission.ends_at(),
            self.pauses.next_at(),
        ];
        // Otherwise what is due already waits for a probe or a peer, whose answer is an event.
        let until = alarms
            .into_iter()
            .flatten()
            .filter(|at| *at > now || self.can_publish())
            .min();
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
        if self.upkeep.is_abandoned() || self.upkeep.holds_a_checkpoint() || self.is_a_follower() {
            return None;
        }
        let is_last_work = self.closing.is_some()
            && self.queue.len() == 0
            && self.upkeep.is_idle()
            && !self.is_handing_over();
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
        if !self.is_allowed_to_publish() {
            self.turns.forget_want();
        }
        if let Some(head) = &self.head {
            let need = turns::Need {
                has_writers: self.has_writers && self.is_allowed_to_publish(),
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
            && self.forwards.is_idle()
            && matches!(self.permission, Permission::None)
            && !self.is_handing_over()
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
        let state = seen.state.projection();
        self.routing.note_state(state);
        // A process that passes this one's name on leaves the upkeep of its commit to it.
        if let Some(head) = &self.head
            && head.version() < state.version()
            && state
                .publisher()
                .is_some_and(|named| self.routing.is_own(&named.peer))
        {
            self.checkpoints.note_commit(state, &self.settings, seen.at);
            self.upkeep.note_commit(!state.indexes().is_empty());
        }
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
            head => out
                .extend(head.map(|head| Effect::Expose(head.seen().clone(), self.routing.route()))),
        }
    }

    fn ask(&mut self, question: Question, caller: T::Caller, out: &mut Effects<T>) {
        match (self.live_head(), question) {
            (Some(head), Question::AnyState) => {
                out.push(Effect::Tell(caller, Reply::State(head.state().clone())))
            }
            (_, Question::StandBack(peer, length)) => self.pauses.ask(peer, length, caller),
            (_, question) => self.probes.ask(question, caller),
        }
    }

    fn probe(&mut self, now: Instant, out: &mut Effects<T>) {
        let through = self.routing.hint().version;
        if self.probes.start(self.has_to_catch_up(), through, now) {
            out.push(Effect::Probe(
                self.head.as_ref().map(|head| head.state().clone()),
                through,
            ));
        }
    }

    fn probed(&mut self, found: Result<T::State, Error>, out: &mut Effects<T>) {
        match found {
            Ok(state) if state.projection().is_deleted() => self.end_of_life(out),
            Err(error) if error.code() == ErrorCode::BranchReplaced => self.end_of_life(out),
            Ok(state) => {
                if state.projection().version() < self.probes.through {
                    self.routing.correct(state.projection().version());
                }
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
