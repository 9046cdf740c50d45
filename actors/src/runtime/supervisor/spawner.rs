//! Starts branch actors, on one thread for each core in turn.

use std::sync::Arc;

use actix::prelude::*;
use actix_rt::Arbiter;
use ferryline_engine::Engine;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::Stopped;
use crate::peers::Peers;
use crate::runtime::Activities;
use crate::runtime::actor::{BranchActor, Setup};
use crate::runtime::inbox::Inbox;
use crate::runtime::link::Link;
use crate::runtime::threads::{Threads, cores};

pub struct Spawner {
    engine: Arc<Engine>,
    pub peers: Arc<Peers>,
    activities: Arc<Activities>,
    threads: Threads,
    /// Started as actors need them.
    arbiters: Vec<Arbiter>,
    started: usize,
    stray_commit: Arc<Mutex<Instant>>,
    /// Counts the actors that have not stopped, evicted ones included.
    pub running: TaskTracker,
}

impl Spawner {
    pub fn new(
        engine: Arc<Engine>,
        peers: Arc<Peers>,
        activities: Arc<Activities>,
        threads: Threads,
    ) -> Self {
        Self {
            engine,
            peers,
            activities,
            threads,
            arbiters: Vec::new(),
            started: 0,
            stray_commit: Arc::new(Mutex::new(Instant::now())),
            running: TaskTracker::new(),
        }
    }

    pub fn spawn(&mut self, branch: Arc<str>, supervisor: Recipient<Stopped>) -> Arc<Link> {
        let inbox = Arc::new(Inbox::new(&self.engine.settings, self.stray_commit.clone()));
        let activity = self.activities.of(&branch);
        activity.set_inbox(&inbox);
        let setup = Setup {
            activity,
            branch,
            engine: self.engine.clone(),
            peers: self.peers.clone(),
            inbox: inbox.clone(),
            supervisor,
            _running: self.running.token(),
        };
        let arbiter = self.next_arbiter();
        let actor = BranchActor::start_in_arbiter(&arbiter, |_| BranchActor::new(setup));
        Arc::new(Link { inbox, actor })
    }

    fn next_arbiter(&mut self) -> ArbiterHandle {
        if !self.threads.are_borrowed && self.arbiters.len() < cores() {
            // Short of threads or descriptors, the actor shares a thread, and the next tries again.
            match Arbiter::try_new() {
                Ok(arbiter) => self.arbiters.push(arbiter),
                Err(fault) => tracing::warn!(%fault, "cannot start another thread for actors"),
            }
        }
        self.started += 1;
        match (self.started - 1).checked_rem(self.arbiters.len()) {
            Some(next) => self.arbiters[next].handle(),
            None => self.threads.main_arbiter().clone(),
        }
    }
}
