//! Starts a branch's actor on first use and after an eviction, and keeps their number bounded.
//!
//! `actix::Supervisor` does not fit: it restarts the same value, and not after a panic.

mod backoff;
mod messages;
mod spawner;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use ferryline_engine::Engine;
use ferryline_engine::telemetry::{ACTORS_AWAITED, Share};
use ferryline_protocol::{Error, Result};
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::sync::DropGuard;

use backoff::Backoffs;
pub use messages::{Created, Drain, Find, Notify, Ping, Shutdown, Stopped};
use spawner::Spawner;

use crate::peers::Peers;
use crate::runtime::Activities;
use crate::runtime::link::{Lease, Link};
use crate::runtime::threads::Threads;
use crate::scheduler::{Close, Event, Eviction};

/// How long a branch waits for a retired actor's calls to end before another is retired for it.
const PATIENCE: Duration = Duration::from_millis(100);

type Caller = oneshot::Sender<Result<Lease>>;

pub struct Supervisor {
    threads: Threads,
    spawner: Spawner,
    max_actors: usize,
    /// Each branch's newest actor.
    links: HashMap<Arc<str>, Arc<Link>>,
    /// Every actor that has not stopped, which is what the cap counts.
    live: Vec<Arc<Link>>,
    backoffs: Backoffs,
    /// The callers of each branch that has no actor yet.
    waiting: BTreeMap<Arc<str>, Vec<Caller>>,
    /// Those of the branches whose back-off is over, first come first.
    ready: VecDeque<Arc<str>>,
    alarm: Option<SpawnHandle>,
    counted: Share,
    /// Tells the handles when the supervisor is gone, however that comes.
    _alive: DropGuard,
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

impl Supervisor {
    pub fn launch(
        engine: Arc<Engine>,
        peers: Arc<Peers>,
        activities: Arc<Activities>,
        threads: Threads,
        alive: DropGuard,
    ) -> Addr<Self> {
        let settings = engine.settings.clone();
        let (max_actors, longest) = (settings.max_actors, settings.max_restart_backoff);
        Self::start_in_arbiter(&threads.main_arbiter().clone(), move |_| Self {
            spawner: Spawner::new(engine.clone(), peers, activities, threads.clone()),
            threads,
            max_actors,
            links: HashMap::new(),
            live: Vec::new(),
            backoffs: Backoffs::new(longest, max_actors, engine.random.clone()),
            waiting: BTreeMap::new(),
            ready: VecDeque::new(),
            alarm: None,
            counted: Share::of(metrics::gauge!(ACTORS_AWAITED), 0),
            _alive: alive,
        })
    }

    fn find(&mut self, branch: Arc<str>, caller: Caller, ctx: &mut Context<Self>) {
        if self.spawner.running.is_closed() {
            return drop(caller.send(Err(closed())));
        }
        if let Some(lease) = self.links.get(&branch).and_then(Link::lease) {
            return drop(caller.send(Ok(lease)));
        }
        if let Some(callers) = self.waiting.get_mut(&branch) {
            if callers.len() == callers.capacity() {
                callers.retain(|caller| !caller.is_closed());
            }
            return callers.push(caller);
        }
        self.forget_spent_actor(&branch);
        self.waiting.insert(branch.clone(), vec![caller]);
        let join_the_ready = |supervisor: &mut Self, branch, ctx: &mut Context<Self>| {
            supervisor.ready.push_back(branch);
            supervisor.start_ready(ctx);
        };
        match self.backoffs.delay(&branch, Instant::now()) {
            None => join_the_ready(self, branch, ctx),
            Some(delay) => {
                ctx.run_later(delay, move |this, ctx| join_the_ready(this, branch, ctx));
                self.counted.set(self.waiting.len());
            }
        }
    }

    /// A caller may ask for the next actor before the last has stopped, so both lead here.
    fn forget_spent_actor(&mut self, branch: &Arc<str>) {
        let Some(link) = self.links.get(branch).filter(|l| !l.inbox.takes_calls()) else {
            return;
        };
        if link.inbox.has_failed() {
            self.backoffs.note_failure(branch, Instant::now());
        }
        self.links.remove(branch);
    }

    /// Starts as many of the ready branches as fit, and makes room for the others.
    fn start_ready(&mut self, ctx: &mut Context<Self>) {
        while self.live.len() < self.max_actors
            && let Some(branch) = self.ready.pop_front()
        {
            let mut callers = self.waiting.remove(&branch).unwrap_or_default();
            callers.retain(|caller| !caller.is_closed());
            if !callers.is_empty() {
                self.start(branch, callers, ctx);
            }
        }
        self.counted.set(self.waiting.len());
        if self.ready.is_empty() {
            return;
        }
        let leaving = self.live.iter().filter(|l| !l.inbox.takes_calls()).count();
        self.retire(self.ready.len().saturating_sub(leaving));
        if self.alarm.is_none() {
            self.alarm = Some(ctx.run_later(PATIENCE, |supervisor, ctx| {
                supervisor.alarm = None;
                supervisor.retire(supervisor.ready.len().min(1));
                supervisor.start_ready(ctx);
            }));
        }
    }

    fn start(&mut self, branch: Arc<str>, callers: Vec<Caller>, ctx: &mut Context<Self>) {
        let link = self
            .spawner
            .spawn(branch.clone(), ctx.address().recipient());
        // All are leased before any is told, or the first could end the actor for the rest.
        let leases: Vec<_> = callers.iter().map(|_| link.lease()).collect();
        for (caller, lease) in callers.into_iter().zip(leases) {
            drop(caller.send(lease.ok_or_else(|| Error::internal("a new actor takes no calls"))));
        }
        self.links.insert(branch, link.clone());
        self.live.push(link);
    }

    /// Retires the actors that can best be spared. A busy one finishes the calls that it has.
    fn retire(&self, count: usize) {
        for _ in 0..count {
            let serving = self.live.iter().filter(|link| link.inbox.takes_calls());
            match serving.min_by_key(|link| link.inbox.usage()) {
                Some(link) => link.inbox.retire(Eviction::Capacity),
                None => return,
            }
        }
    }

    fn close(&mut self, close: Close) -> impl Future<Output = ()> + use<> {
        let (running, peers) = (self.spawner.running.clone(), self.spawner.peers.clone());
        running.close();
        for caller in std::mem::take(&mut self.waiting).into_values().flatten() {
            drop(caller.send(Err(closed())));
        }
        self.live
            .iter()
            .for_each(|link| link.actor.do_send(Event::Closed(close)));
        async move {
            running.wait().await;
            peers.leave().await;
        }
    }
}

pub fn closed() -> Error {
    Error::unavailable("the store is closed").with_hint("open it again")
}
