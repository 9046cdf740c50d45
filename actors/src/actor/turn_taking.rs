//! When the actor asks other processes for a turn, stands back for theirs, and ends its own.

use std::sync::Arc;
use std::time::Duration;

use actix::Context;
use ferryline_engine::Turns;
use tokio::time::Instant;

use super::BranchActor;

const SHORTEST_LINGER: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct TurnTaking {
    /// The least length of the turn to queue for before the next publication.
    wanted: Option<Duration>,
    errand: Option<Errand>,
    has_looked: bool,
    /// How long a turn is kept for writers who may be back at once.
    linger: Duration,
    gives_up_at: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum Errand {
    /// Publications go on meanwhile.
    Aside,
    StandingBack,
}

impl TurnTaking {
    pub fn want(&mut self, length: Duration) {
        self.wanted = self.wanted.max(Some(length));
    }

    /// Takes note of a publication that has just ended.
    pub fn published(&mut self, took: Duration) {
        (self.linger, self.gives_up_at) = (took, None);
    }

    pub fn stands_back(&self) -> bool {
        self.errand == Some(Errand::StandingBack)
    }

    pub fn gives_up_at(&self) -> Option<Instant> {
        self.gives_up_at
    }

    pub fn is_idle(&self) -> bool {
        self.errand.is_none() && self.gives_up_at.is_none()
    }
}

impl BranchActor {
    /// Starts the one errand that is due, if any. No publication may be in flight.
    pub(super) fn take_turns(&mut self, now: Instant, ctx: &mut Context<Self>) {
        let Some(head) = self.head.as_ref().filter(|_| self.turns.errand.is_none()) else {
            return;
        };
        let (turns, has_writers) = (head.turns.clone(), self.around.inbox.has_writers());
        if let Some(length) = self.turns.wanted.take_if(|_| has_writers) {
            self.stand_back(turns, length, ctx);
        } else if has_writers && (!self.turns.has_looked || turns.is_look_due(&self.around.engine))
        {
            self.look_around(turns, ctx);
        } else if turns.is_held() {
            self.end_turn_if_unused(turns, now, ctx);
        }
    }

    fn stand_back(&mut self, turns: Arc<Turns>, length: Duration, ctx: &mut Context<Self>) {
        let engine = self.around.engine.clone();
        let head = self.head.as_ref().map(|head| head.snapshot().clone());
        let waiting = async move {
            let waited = turns.wait(&engine, length).await;
            // After another's turn the head is sure to be stale. If this fails, so will the race.
            let (head, asked) = (head.filter(|_| waited)?, Instant::now());
            Some((head.refresh().await.ok()?, asked))
        };
        self.run_errand(Errand::StandingBack, ctx, waiting, |actor, found| {
            if let Some((snapshot, asked)) = found.flatten() {
                actor.follow(snapshot, asked);
            }
        });
    }

    fn look_around(&mut self, turns: Arc<Turns>, ctx: &mut Context<Self>) {
        let engine = self.around.engine.clone();
        // The first look comes before the first commit, which may be all that this process makes.
        let errand = match std::mem::replace(&mut self.turns.has_looked, true) {
            true => Errand::Aside,
            false => Errand::StandingBack,
        };
        let looking = async move { turns.look(&engine).await };
        self.run_errand(errand, ctx, looking, |actor, is_anothers_turn| {
            if is_anothers_turn == Some(true) {
                actor.turns.want(Duration::ZERO);
            }
        });
    }

    fn end_turn_if_unused(&mut self, turns: Arc<Turns>, now: Instant, ctx: &mut Context<Self>) {
        let later = now + self.turns.linger.max(SHORTEST_LINGER);
        let is_due = self.turns.gives_up_at.is_some_and(|at| at <= now);
        let is_needed = match self.closing {
            Some(_) => self.line.len() > 0,
            None => !is_due || self.around.inbox.has_writers(),
        };
        if is_needed {
            self.turns.gives_up_at = self.turns.gives_up_at.filter(|_| !is_due).or(Some(later));
            return;
        }
        let engine = self.around.engine.clone();
        let giving_up = async move { turns.give_up(&engine).await };
        self.run_errand(Errand::Aside, ctx, giving_up, |_, _| {});
    }

    /// Delegates `work`, and starts no other errand until it is done.
    fn run_errand<T: Send + 'static>(
        &mut self,
        errand: Errand,
        ctx: &mut Context<Self>,
        work: impl Future<Output = T> + Send + 'static,
        then: impl FnOnce(&mut Self, Option<T>) + 'static,
    ) {
        (self.turns.errand, self.turns.gives_up_at) = (Some(errand), None);
        self.delegate(ctx, work, |actor, outcome, _| {
            actor.turns.errand = None;
            then(actor, outcome);
        });
    }
}
