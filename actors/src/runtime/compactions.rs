//! A branch's compactions, from their start to the commit that lands them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ferryline_engine::telemetry::{COMPACTION_BACKLOG, COMPACTIONS, Share};
use ferryline_engine::{Compacted, Compaction, Error, Result, Snapshot, Upkeep, plan_compactions};

use super::activity::Activity;
use super::now;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Compactions {
    /// Every one that has started and has not landed.
    underway: Vec<Arc<Compaction>>,
    running: usize,
    paused_until: Option<Instant>,
    backlog: Share,
}

impl Default for Compactions {
    fn default() -> Self {
        Self {
            underway: Vec::new(),
            running: 0,
            paused_until: None,
            backlog: Share::of(metrics::gauge!(COMPACTION_BACKLOG), 0),
        }
    }
}

impl Compactions {
    pub fn is_running(&self) -> bool {
        self.running > 0
    }

    /// What the tables that a commit changed now need. Each must be run.
    pub fn plan(&mut self, before: &Snapshot, after: &Snapshot) -> Vec<Arc<Compaction>> {
        let (first, is_paused) = (self.underway.len(), self.paused_until > Some(now()));
        let pins = after.projection().pins();
        for pin in pins.filter(|pin| !is_paused && before.projection().pin(pin.table) != Some(pin))
        {
            let jobs = plan_compactions(after, pin.table, &self.underway);
            self.underway.extend(jobs.into_iter().map(Arc::new));
        }
        self.running += self.underway.len() - first;
        self.report();
        self.underway[first..].to_vec()
    }

    /// What there is to land. The result is `None` after a panic.
    pub fn finished(
        &mut self,
        job: &Arc<Compaction>,
        result: Option<Result<Compacted>>,
        activity: &Activity,
    ) -> Option<Arc<Upkeep>> {
        self.running -= 1;
        match result.unwrap_or_else(|| Err(Error::internal("the compaction panicked"))) {
            Ok(done) => Some(Arc::new(Upkeep::Compacted(done))),
            Err(error) => {
                activity.note_failure("compaction", &error.into_public());
                self.paused_until = Some(now() + PAUSE_AFTER_FAILURE);
                self.forget(job, "failed");
                None
            }
        }
    }

    pub fn ended(&mut self, jobs: &[Arc<Upkeep>], outcome: &'static str) {
        for job in jobs {
            if let Upkeep::Compacted(done) = &**job {
                self.forget(done.job(), outcome);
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
