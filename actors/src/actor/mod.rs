//! The branch actor. It owns the branch's cached state and decides the order of its writes.
//!
//! It never blocks. Whatever touches storage runs on the I/O runtime and reports back, and after
//! every such event [`BranchActor::advance`] works out what to do next.

mod authors;
mod compactor;
mod gathering;
mod head;
mod indexer;
mod line;
mod probing;
mod publishing;
mod turn_taking;

use std::sync::{Arc, Once};
use std::time::Duration;

use actix::prelude::*;
use ferryline_engine::Engine;
use ferryline_engine::telemetry::{ACTORS, EVICTIONS, Share};
use ferryline_protocol::Settings;
use tokio::runtime::Handle;
use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;

use authors::AuthorCuts;
use compactor::Compactor;
use gathering::Gathering;
use head::Head;
use indexer::Indexer;
use line::Line;
use probing::Probes;
pub use probing::{Capture, Confirm, Read};
use turn_taking::TurnTaking;

use crate::eviction::Eviction;
use crate::inbox::Inbox;
use crate::supervisor::Stopped;

/// The longest that a queued write can outstay its deadline.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// What the supervisor gives an actor.
pub struct Surroundings {
    pub branch: Arc<str>,
    pub engine: Arc<Engine>,
    pub io: Handle,
    pub inbox: Arc<Inbox>,
    pub supervisor: Recipient<Stopped>,
    pub author_advice: Arc<Once>,
    pub _running: TaskTrackerToken,
}

pub struct BranchActor {
    /// Absent until the first probe has read the branch.
    head: Option<Head>,
    line: Line,
    authors: AuthorCuts,
    probes: Probes,
    compactor: Compactor,
    indexer: Indexer,
    /// Whether, as it closes, it still brings its indexes up to date.
    finishes_upkeep: bool,
    is_publishing: bool,
    gathering: Option<Gathering>,
    /// The soonest that `min_commit_interval` allows.
    next_commit: Instant,
    alarm: Option<SpawnHandle>,
    turns: TurnTaking,
    /// Why it stops once its work is done.
    closing: Option<Eviction>,
    counted: Share,
    /// Last, so that the supervisor's wait for this actor ends after its callers are answered.
    around: Surroundings,
}

impl BranchActor {
    pub fn new(around: Surroundings) -> Self {
        Self {
            head: None,
            line: Line::new(around.engine.settings().clone()),
            authors: AuthorCuts::new(around.author_advice.clone()),
            probes: Probes::default(),
            compactor: Compactor::default(),
            indexer: Indexer::default(),
            finishes_upkeep: true,
            is_publishing: false,
            gathering: None,
            next_commit: Instant::now(),
            alarm: None,
            turns: TurnTaking::default(),
            closing: None,
            counted: Share::of(metrics::gauge!(ACTORS), 1),
            around,
        }
    }

    fn settings(&self) -> &Settings {
        self.around.engine.settings()
    }

    /// Publishes if it can, and otherwise arranges to be woken when that may have changed.
    fn advance(&mut self, ctx: &mut Context<Self>) {
        if let Some(alarm) = self.alarm.take() {
            ctx.cancel_future(alarm);
        }
        self.settle_confirmations();
        if self.is_publishing {
            return;
        }
        if self.is_evicted() {
            return ctx.stop();
        }
        self.line.join(self.around.inbox.drain());
        let (now, waiting) = (Instant::now(), self.line.len());
        if let Some(wait) = self.gathering.as_mut().and_then(|g| g.wait(waiting, now)) {
            return self.sleep(wait.arrivals, Some(wait.until), ctx);
        }
        self.gathering = None;
        if now < self.next_commit && self.closing.is_none() {
            return self.sleep(usize::MAX, Some(self.next_commit), ctx);
        }
        self.update_indexes(now, ctx);
        self.take_turns(now, ctx);
        if self.turns.stands_back() || self.depart(now, ctx) {
            return;
        }
        if let Some(reason) = self.closing.filter(|_| self.is_drained()) {
            self.evict(reason);
            return ctx.stop();
        }
        let alarms = [
            self.line.next_release(),
            self.compactor.lands_alone_at(),
            self.turns.gives_up_at(),
            self.next_index_update(now),
        ];
        self.sleep(1, alarms.into_iter().flatten().min(), ctx);
    }

    fn is_drained(&self) -> bool {
        self.line.len() == 0
            && self.compactor.is_idle()
            && (self.indexer.is_idle() || !self.finishes_upkeep)
            && self.probes.is_idle()
            && self.turns.is_idle()
    }

    fn is_evicted(&self) -> bool {
        self.around.inbox.is_evicted()
    }

    /// Answers the writes that are past their deadlines, and retires if nobody calls.
    fn sweep(&mut self, ctx: &mut Context<Self>) {
        self.line.join(self.around.inbox.drain());
        self.line.sweep(Instant::now());
        let (is_in_use, last_call) = self.around.inbox.usage();
        if !is_in_use && last_call.elapsed() >= self.settings().idle_timeout {
            self.around.inbox.retire(Eviction::Idle);
        }
        self.advance(ctx);
    }

    fn sleep(&mut self, arrivals: usize, until: Option<Instant>, ctx: &mut Context<Self>) {
        if !self.around.inbox.wake_after(arrivals) {
            ctx.address().do_send(Wake);
        } else if let Some(until) = until {
            let wait = until.saturating_duration_since(Instant::now());
            self.alarm = Some(ctx.run_later(wait, |actor, ctx| {
                actor.alarm = None;
                actor.advance(ctx);
            }));
        }
    }

    /// Sends new and queued callers on to a fresh actor. A publication in flight still finishes.
    fn evict(&mut self, reason: Eviction) {
        self.around.inbox.evict(reason);
        self.line.clear();
    }

    /// Runs `work` on the I/O runtime, then `then` on the actor. `then` gets `None` after a panic.
    fn delegate<T: Send + 'static>(
        &mut self,
        ctx: &mut Context<Self>,
        work: impl Future<Output = T> + Send + 'static,
        then: impl FnOnce(&mut Self, Option<T>, &mut Context<Self>) + 'static,
    ) {
        let task = tokio_util::task::AbortOnDropHandle::new(self.around.io.spawn(work));
        ctx.spawn(task.into_actor(self).map(|result, actor, ctx| {
            then(actor, result.ok(), ctx);
            actor.advance(ctx);
        }));
    }
}

impl Actor for BranchActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let settings = self.settings();
        let shortest = settings.write_timeout.min(settings.idle_timeout);
        ctx.run_interval(SWEEP_INTERVAL.min(shortest / 4), Self::sweep);
        let inbox = self.around.inbox.clone();
        let retired = async move { inbox.retired().await }.into_actor(self);
        ctx.spawn(retired.map(|reason, actor, ctx| {
            actor.closing = actor.closing.or(reason);
            actor.advance(ctx);
        }));
    }
}

/// Unlike `Actor::stopped`, this runs after a panic too.
impl Drop for BranchActor {
    fn drop(&mut self) {
        let reason = self.around.inbox.evict(Eviction::Panic).as_str();
        tracing::debug!(branch = ?self.around.branch, reason, "the actor stops");
        metrics::counter!(EVICTIONS, "reason" => reason).increment(1);
        // Before the supervisor hears, so that the gauge never shows more than the cap.
        self.counted.set(0);
        let stopped = Stopped(self.around.branch.clone(), self.around.inbox.clone());
        self.around.supervisor.do_send(stopped);
    }
}

/// Says that there may be something to do.
pub struct Wake;

impl Message for Wake {
    type Result = ();
}

impl Handler<Wake> for BranchActor {
    type Result = ();

    fn handle(&mut self, _: Wake, ctx: &mut Context<Self>) {
        self.advance(ctx);
    }
}

/// Tells the actor to publish what is queued, and stop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Close {
    /// Compactions and index updates land first. A short-lived process would otherwise make none.
    AfterCompactions,
    Promptly,
}

impl Message for Close {
    type Result = ();
}

impl Handler<Close> for BranchActor {
    type Result = ();

    fn handle(&mut self, close: Close, ctx: &mut Context<Self>) {
        self.closing = Some(Eviction::Closed);
        if close == Close::Promptly {
            (self.compactor, self.finishes_upkeep) = (Compactor::default(), false);
        }
        self.advance(ctx);
    }
}
