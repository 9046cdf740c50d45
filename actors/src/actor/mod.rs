//! The branch actor. It owns the branch's cached state and decides the order of its writes.
//!
//! It never blocks. Whatever touches storage runs on the I/O runtime and reports back, and after
//! every such event [`BranchActor::advance`] works out what to do next.

mod authors;
mod compactor;
mod gathering;
mod head;
mod line;
mod probing;
mod publishing;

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
use line::Line;
use probing::Probes;
pub use probing::{Capture, Confirm, Read};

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

/// Why an actor stops.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Eviction {
    Closed,
    FailedRefresh,
    InDoubt,
    Panic,
}

impl Eviction {
    fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::FailedRefresh => "failed_refresh",
            Self::InDoubt => "in_doubt",
            Self::Panic => "panic",
        }
    }
}

pub struct BranchActor {
    /// Absent until the first probe has read the branch.
    head: Option<Head>,
    line: Line,
    authors: AuthorCuts,
    probes: Probes,
    compactor: Compactor,
    is_publishing: bool,
    gathering: Option<Gathering>,
    alarm: Option<SpawnHandle>,
    is_closing: bool,
    eviction: Option<Eviction>,
    _counted: Share,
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
            is_publishing: false,
            gathering: None,
            alarm: None,
            is_closing: false,
            eviction: None,
            _counted: Share::of(metrics::gauge!(ACTORS), 1),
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
        if self.eviction.is_none() {
            self.settle_confirmations();
        }
        if self.is_publishing {
            return;
        }
        if self.eviction.is_some() {
            return ctx.stop();
        }
        self.line.join(self.around.inbox.drain());
        let (now, waiting) = (Instant::now(), self.line.len());
        if let Some(wait) = self.gathering.as_mut().and_then(|g| g.wait(waiting, now)) {
            return self.sleep(wait.arrivals, Some(wait.until), ctx);
        }
        self.gathering = None;
        if self.depart(now, ctx) {
            return;
        }
        if self.is_closing && self.is_drained() {
            self.evict(Eviction::Closed);
            return ctx.stop();
        }
        let alarms = [self.line.next_release(), self.compactor.lands_alone_at()];
        self.sleep(1, alarms.into_iter().flatten().min(), ctx);
    }

    fn is_drained(&self) -> bool {
        self.line.len() == 0 && self.compactor.is_idle() && self.probes.is_idle()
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
        self.eviction.get_or_insert(reason);
        self.around.inbox.close();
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
        let interval = SWEEP_INTERVAL.min(self.settings().write_timeout / 4);
        ctx.run_interval(interval, |actor, ctx| {
            actor.line.join(actor.around.inbox.drain());
            actor.line.sweep(Instant::now());
            actor.advance(ctx);
        });
    }
}

/// Unlike `Actor::stopped`, this runs after a panic too.
impl Drop for BranchActor {
    fn drop(&mut self) {
        let reason = self.eviction.unwrap_or(Eviction::Panic).as_str();
        tracing::debug!(branch = ?self.around.branch, reason, "the actor stops");
        metrics::counter!(EVICTIONS, "reason" => reason).increment(1);
        self.around.inbox.close();
        let stopped = Stopped(self.around.branch.clone());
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
    /// Running compactions land first. A short-lived process would otherwise never compact.
    AfterCompactions,
    Promptly,
}

impl Message for Close {
    type Result = ();
}

impl Handler<Close> for BranchActor {
    type Result = ();

    fn handle(&mut self, close: Close, ctx: &mut Context<Self>) {
        self.is_closing = true;
        if close == Close::Promptly {
            self.compactor = Compactor::default();
        }
        self.advance(ctx);
    }
}
