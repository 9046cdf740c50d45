//! What each operation asked, when, and what it was told.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ferryline_actors::TableInfo;
use ferryline_protocol::{CommitId, Error};
use parking_lot::Mutex;
use serde::Serialize;

use crate::workload::{Op, Place};

#[derive(Debug, Clone, Serialize)]
pub struct Record {
    /// The writer's number, and below it 32 bits for the operation's.
    pub id: u64,
    pub place: Place,
    pub op: Op,
    /// The number of its author, if the run has several.
    pub author: Option<u32>,
    /// Its call and its answer, in the one order of all calls and answers.
    pub span: (u64, u64),
    /// When it was meant to be sent, from the start of the run.
    pub due: Duration,
    pub took: Duration,
    /// Whether it is part of the load, and so of the figures.
    pub measured: bool,
    pub told: Told,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Told {
    /// It took effect in this commit, or read the state there.
    Done(CommitId, Effect),
    /// The same for a merge, with the commit that it merged.
    Merged(CommitId, CommitId),
    /// It got these tables for stock Lance, which are all of this commit.
    HandedOut(CommitId, Vec<TableInfo>),
    /// At this head, these commits have changed the row, newest first. Unless it says that they are all,
    /// there may be older ones.
    Traced(CommitId, Vec<CommitId>, bool),
    /// It got these commits of the feed, and is sure that its cursor is stored, or is not.
    Consumed(Vec<CommitId>, bool),
    /// A cleanup, a compaction or a change to an index has ended.
    Tidied,
    /// The rows did not allow it: a constraint, or too low a balance.
    Declined,
    /// It did not take effect, and never will.
    Failed(Error),
    /// It may take effect, at any time from its call on, and in any of these commits if it names any.
    InDoubt(Vec<CommitId>),
}

/// What an operation reports of the state that it met.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Effect {
    /// Rows inserted, updated and deleted.
    pub counts: [u64; 3],
    /// The values that it read.
    pub saw: Vec<i64>,
}

impl Record {
    pub fn writer(&self) -> usize {
        (self.id >> 32) as usize
    }

    pub fn succeeded(&self) -> bool {
        !matches!(
            self.told,
            Told::Declined | Told::Failed(_) | Told::InDoubt(_)
        )
    }

    /// Whether the answer is the right one for what it met, and no fault of the store.
    pub fn was_declined(&self) -> bool {
        use ferryline_protocol::ErrorCode::{AlreadyExists, BranchReplaced, NotFound};
        match (&self.told, self.place) {
            (Told::Failed(error), Place::Side(_)) => {
                matches!(error.code(), NotFound | AlreadyExists | BranchReplaced)
            }
            (told, _) => matches!(told, Told::Declined),
        }
    }
}

#[derive(Debug, Default)]
pub struct History {
    ticks: AtomicU64,
    pub acked: AtomicU64,
    pub failed: AtomicU64,
    pub records: Mutex<Vec<Record>>,
    /// The calls under way. Only a run with faults keeps them, since all its writers share the lock.
    pub unanswered: Mutex<BTreeMap<u64, (Place, Op)>>,
}

impl History {
    pub fn tick(&self) -> u64 {
        self.ticks.fetch_add(1, Ordering::SeqCst)
    }

    pub fn add(&self, record: Record) {
        if record.measured && !record.was_declined() {
            let tally = if record.succeeded() {
                &self.acked
            } else {
                &self.failed
            };
            tally.fetch_add(1, Ordering::Relaxed);
        }
        self.records.lock().push(record);
    }
}
