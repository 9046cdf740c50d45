//! When finished checkpoints, compactions and index segments get into a commit, and when an index is updated.

use std::time::{Duration, Instant};

use super::Eviction;

/// How long a finished job waits for a write to share a commit with. A commit of its own would
/// make the next write wait.
const WAIT_FOR_A_WRITE: Duration = Duration::from_millis(100);
/// Between two looks for an index that lags.
const REST: Duration = Duration::from_millis(250);

#[derive(Debug, Clone)]
pub struct Upkeep<J> {
    pub is_compacting: bool,
    ready: Vec<Finished<J>>,
    in_flight: Vec<Finished<J>>,
    /// Whether there has been a commit since the indexes were last looked at.
    indexes_may_lag: bool,
    is_building: bool,
    rests_until: Instant,
    is_abandoned: bool,
}

#[derive(Debug, Clone)]
struct Finished<J> {
    job: J,
    at: Instant,
    kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Checkpoint,
    Compaction,
    Segment,
}

impl<J: Clone> Upkeep<J> {
    pub fn new(now: Instant) -> Self {
        Self {
            is_compacting: false,
            ready: Vec::new(),
            in_flight: Vec::new(),
            indexes_may_lag: false,
            is_building: false,
            rests_until: now,
            is_abandoned: false,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.is_abandoned || (!self.is_compacting && !self.is_building && self.ready.is_empty())
    }

    /// From now on nothing is started or waited for.
    pub fn abandon(&mut self) {
        self.is_abandoned = true;
    }

    pub fn compacted(&mut self, job: J, at: Instant) {
        self.ready.push(Finished {
            job,
            at,
            kind: Kind::Compaction,
        });
    }

    pub fn checkpointed(&mut self, job: J, at: Instant) {
        let kind = Kind::Checkpoint;
        self.ready.push(Finished { job, at, kind });
    }

    /// Whether a checkpoint has been cut, and has not landed.
    pub fn holds_a_checkpoint(&self) -> bool {
        (self.ready.iter().chain(&self.in_flight)).any(|finished| finished.kind == Kind::Checkpoint)
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned
    }

    pub fn index_updated(&mut self, segment: Option<J>, at: Instant) {
        (self.is_building, self.rests_until) = (false, at + REST);
        (self.ready).extend(segment.map(|job| Finished {
            job,
            at,
            kind: Kind::Segment,
        }));
    }

    pub fn note_commit(&mut self, has_indexes: bool) {
        self.indexes_may_lag = has_indexes;
    }

    /// When what is ready should get a commit of its own.
    pub fn lands_alone_at(&self) -> Option<Instant> {
        let oldest = self.ready.iter().map(|finished| finished.at).min();
        Some(oldest.filter(|_| !self.is_abandoned)? + WAIT_FOR_A_WRITE)
    }

    /// Takes what is ready for the commit that is about to be published.
    pub fn take_ready(&mut self) -> Vec<J> {
        self.in_flight = std::mem::take(&mut self.ready);
        self.in_flight
            .iter()
            .map(|finished| finished.job.clone())
            .collect()
    }

    /// Returns the jobs of the commit that has ended.
    pub fn end_in_flight(&mut self) -> Vec<J> {
        self.in_flight
            .drain(..)
            .map(|finished| finished.job)
            .collect()
    }

    pub fn retry_in_flight(&mut self) {
        self.ready.append(&mut self.in_flight);
    }

    /// When to look for an index that lags. On closing it does not rest first, or a short-lived
    /// process would never index.
    pub fn next_index_update(&self, closing: Option<Eviction>, now: Instant) -> Option<Instant> {
        let holds_a_segment = self
            .ready
            .iter()
            .any(|finished| finished.kind == Kind::Segment);
        let is_due = self.indexes_may_lag && !self.is_building && !holds_a_segment;
        match closing {
            _ if !is_due || self.is_abandoned => None,
            None => Some(self.rests_until),
            Some(Eviction::Closed) => Some(now),
            Some(_) => None,
        }
    }

    /// Returns whether to start one now. No publication may be in flight.
    pub fn start_index_update(&mut self, closing: Option<Eviction>, now: Instant) -> bool {
        let starts = (self.next_index_update(closing, now)).is_some_and(|at| at <= now);
        if starts {
            (self.indexes_may_lag, self.is_building) = (false, true);
        }
        starts
    }
}
