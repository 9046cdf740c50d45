//! Starts a branch's actor on first use, and a fresh one after an eviction.
//!
//! `actix::Supervisor` does not fit: it restarts the same value, and not after a panic.

use std::collections::HashMap;
use std::sync::{Arc, Once};

use actix::prelude::*;
use ferryline_engine::Engine;
use ferryline_protocol::{Error, Result};
use tokio_util::task::TaskTracker;

use crate::actor::{BranchActor, Close, Surroundings};
use crate::inbox::{Inbox, Link};
use crate::runtime::{Threads, cores};

pub struct Supervisor {
    engine: Arc<Engine>,
    threads: Threads,
    links: HashMap<Arc<str>, Arc<Link>>,
    /// One thread for each core, started as actors need them.
    arbiters: Vec<Arbiter>,
    started: usize,
    author_advice: Arc<Once>,
    /// Counts the actors that have not stopped, evicted ones included.
    running: TaskTracker,
}

impl Supervisor {
    pub fn launch(engine: Arc<Engine>, threads: Threads) -> Addr<Self> {
        Self::start_in_arbiter(&threads.main_arbiter().clone(), move |_| Self {
            engine,
            threads,
            links: HashMap::new(),
            arbiters: Vec::new(),
            started: 0,
            author_advice: Arc::new(Once::new()),
            running: TaskTracker::new(),
        })
    }

    fn next_arbiter(&mut self) -> ArbiterHandle {
        if self.started < cores() {
            self.arbiters.push(Arbiter::new());
        }
        self.started += 1;
        self.arbiters[(self.started - 1) % self.arbiters.len()].handle()
    }

    fn start_actor(&mut self, branch: Arc<str>, supervisor: Addr<Self>) -> Arc<Link> {
        let inbox = Arc::new(Inbox::new(self.engine.settings()));
        let surroundings = Surroundings {
            branch: branch.clone(),
            engine: self.engine.clone(),
            io: self.threads.io.clone(),
            inbox: inbox.clone(),
            supervisor: supervisor.recipient(),
            author_advice: self.author_advice.clone(),
            _running: self.running.token(),
        };
        let arbiter = self.next_arbiter();
        let actor = BranchActor::start_in_arbiter(&arbiter, |_| BranchActor::new(surroundings));
        let link = Arc::new(Link { inbox, actor });
        self.links.insert(branch, link.clone());
        link
    }

    fn close(&mut self, close: Close) -> impl Future<Output = ()> + use<> {
        self.running.close();
        self.links.values().for_each(|l| l.actor.do_send(close));
        let running = self.running.clone();
        async move { running.wait().await }
    }
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

pub fn closed() -> Error {
    Error::unavailable("the store is closed").with_hint("open it again")
}

/// Asks for a branch's running actor.
pub struct Find(pub Arc<str>);

impl Message for Find {
    type Result = Result<Arc<Link>>;
}

impl Handler<Find> for Supervisor {
    type Result = Result<Arc<Link>>;

    fn handle(&mut self, Find(branch): Find, ctx: &mut Context<Self>) -> Self::Result {
        if self.running.is_closed() {
            return Err(closed());
        }
        match self.links.get(&branch) {
            Some(link) if !link.inbox.is_closed() => Ok(link.clone()),
            _ => Ok(self.start_actor(branch, ctx.address())),
        }
    }
}

/// Says that one of a branch's actors is gone. Its successor may be running already.
pub struct Stopped(pub Arc<str>);

impl Message for Stopped {
    type Result = ();
}

impl Handler<Stopped> for Supervisor {
    type Result = ();

    fn handle(&mut self, Stopped(branch): Stopped, _: &mut Context<Self>) {
        if self.links.get(&branch).is_some_and(|l| l.inbox.is_closed()) {
            self.links.remove(&branch);
        }
    }
}

/// Answered once every actor has drained and stopped.
pub struct Drain;

impl Message for Drain {
    type Result = ();
}

impl Handler<Drain> for Supervisor {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: Drain, _: &mut Context<Self>) -> Self::Result {
        Box::pin(self.close(Close::AfterCompactions))
    }
}

/// Sent when the last handle is dropped. Admitted batches finish, and then the threads end.
pub struct Shutdown;

impl Message for Shutdown {
    type Result = ();
}

impl Handler<Shutdown> for Supervisor {
    type Result = ();

    fn handle(&mut self, _: Shutdown, ctx: &mut Context<Self>) {
        let drained = self.close(Close::Promptly).into_actor(self);
        ctx.spawn(drained.map(|(), supervisor, _| supervisor.threads.system.stop()));
    }
}
