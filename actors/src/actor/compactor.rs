//! Follows a branch's compactions from their start to the commit that lands them, which index
//! segments wait for too.

use std::sync::Arc;
use std::time::Duration;

use actix::Context;
use ferryline_engine::telemetry::{COMPACTION_BACKLOG, COMPACTIONS, Share};
use ferryline_engine::{Compacted, Compaction, Snapshot, Upkeep};
use ferryline_protocol::{Error, Result};
use tokio::time::Instant;

use super::BranchActor;

/// How long a finished compaction waits for a write to travel with. A commit of its own would
/// make the next write wait.
const WAIT_FOR_A_WRITE: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Compactor {
    /// Every compaction that is running, ready or aboard.
    underway: Vec<Arc<Compaction>>,
    ready: Vec<(Instant, Arc<Upkeep>)>,
    aboard: Vec<(Instant, Arc<Upkeep>)>,
    paused_until: Option<Instant>,
    backlog: Share,
}

impl Default for Compactor {
    fn default() -> Self {
        Self {
            underway: Vec::new(),
            ready: Vec::new(),
            aboard: Vec::new(),
            paused_until: None,
            backlog: Share::of(metrics::gauge!(COMPACTION_BACKLOG), 0),
        }
    }
}

impl Compactor {
    pub fn is_idle(&self) -> bool {
        self.underway.is_empty() && !self.holds_a_segment()
    }

    pub fn holds_a_segment(&self) -> bool {
        self.ready
            .iter()
            .chain(&self.aboard)
            .any(|(_, done)| matches!(**done, Upkeep::Indexed(_)))
    }

    /// Has it land with the next commit.
    pub fn add(&mut self, done: Upkeep) {
        self.ready.push((Instant::now(), Arc::new(done)));
    }

    /// When what is ready should get a commit of its own.
    pub fn lands_alone_at(&self) -> Option<Instant> {
        let ready_since = self.ready.iter().map(|(since, _)| *since).min()?;
        Some(ready_since + WAIT_FOR_A_WRITE)
    }

    /// Takes what is ready for the commit that is about to be published.
    pub fn embark(&mut self) -> Vec<Arc<Upkeep>> {
        self.aboard = std::mem::take(&mut self.ready);
        self.aboard.iter().map(|(_, done)| done.clone()).collect()
    }

    pub fn disembark(&mut self, outcome: &'static str) {
        for (_, done) in std::mem::take(&mut self.aboard) {
            if let Upkeep::Compacted(done) = &*done {
                self.forget(done.job(), outcome);
            }
        }
    }

    pub fn stay_for_next_commit(&mut self) {
        self.ready.append(&mut self.aboard);
    }

    fn finished(&mut self, job: &Arc<Compaction>, result: Result<Compacted>) {
        if !self.underway.iter().any(|other| Arc::ptr_eq(other, job)) {
            return;
        }
        match result {
            Ok(done) => self.add(Upkeep::Compacted(done)),
            Err(error) => {
                tracing::warn!(table = %job.table(), %error, "a compaction failed");
                self.paused_until = Some(Instant::now() + PAUSE_AFTER_FAILURE);
                self.forget(job, "failed");
            }
        }
    }

    fn forget(&mut self, job: &Arc<Compaction>, outcome: &'static str) {
        metrics::counter!(COMPACTIONS, "outcome" => outcome).increment(1);
        self.underway.retain(|other| !Arc::ptr_eq(other, job));
        self.report();
    }

    fn report(&mut self) {
        let fragments = self.underway.iter().map(|job| job.fragments());
        self.backlog.set(fragments.sum());
    }
}

impl BranchActor {
    /// Starts what the tables that a commit changed now need.
    pub(super) fn start_compactions(
        &mut self,
        before: &Snapshot,
        after: &Snapshot,
        ctx: &mut Context<Self>,
    ) {
        if self.closing.is_some() || self.compactor.paused_until > Some(Instant::now()) {
            return;
        }
        let pins = after.projection().pins();
        for pin in pins.filter(|pin| before.projection().pin(pin.table) != Some(pin)) {
            for job in after.plan_compactions(pin.table, &self.compactor.underway) {
                let job = Arc::new(job);
                self.compactor.underway.push(job.clone());
                self.compactor.report();
                self.delegate(ctx, job.clone().run(), move |actor, result, _| {
                    let panicked = || Err(Error::internal("the compaction panicked"));
                    (actor.compactor).finished(&job, result.unwrap_or_else(panicked));
                });
            }
        }
    }
}
