//! What each branch is doing in this process. It outlives the branch's actors, since one that is in
//! trouble keeps losing them.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use ferryline_engine::Clock;
use ferryline_protocol::{CommitId, Error, ErrorCode};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::inbox::Inbox;
use super::now;

/// A write counts towards the rate for about this long.
const RATE_WINDOW: Duration = Duration::from_secs(10);
/// A branch's failed writes are logged no more often than this.
const LOG_PAUSE: Duration = Duration::from_secs(10);

/// What one branch is doing in one process.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct BranchStatus {
    /// The branch.
    pub name: String,
    /// The newest commit that this process has read, if the branch has an actor.
    pub head: Option<CommitId>,
    /// The peer address of the process that commits to it, if that one listens.
    pub publisher: Option<String>,
    /// Changes that have no answer yet, those that other processes forwarded here included.
    pub queued: usize,
    /// How many succeed each second, over about the last ten.
    pub writes_per_s: f64,
    /// How long the oldest of those that are queued has waited.
    pub oldest_wait_ms: u64,
    /// The last failure that was not a request's own fault.
    pub last_error: Option<LastError>,
}

/// A failure of a write, a read of the head, or background work.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct LastError {
    /// When it happened.
    pub time: DateTime<Utc>,
    /// What failed: `write`, `read`, `checkpoint`, `compaction` or `index`.
    pub operation: String,
    /// Its error code.
    pub code: String,
    /// Its message.
    pub message: String,
}

/// The activity of every branch that is in use, and of a bounded number that were.
pub struct Activities {
    clock: Clock,
    limit: usize,
    branches: Mutex<HashMap<Arc<str>, Arc<Activity>>>,
}

pub struct Activity {
    branch: Arc<str>,
    clock: Clock,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    inbox: Weak<Inbox>,
    /// When each unanswered change arrived, by its sequence.
    waiting: BTreeMap<u64, Instant>,
    /// The writes so far, each counting less as it ages, and when that was worked out.
    recent: Option<(f64, Instant)>,
    last_error: Option<LastError>,
    logged: Option<Instant>,
}

/// Counts a change as queued until it is dropped.
pub struct Waiting<'a>(&'a Activity, u64);

impl Activities {
    pub fn new(clock: Clock, max_actors: usize) -> Self {
        Self {
            clock,
            limit: max_actors,
            branches: Mutex::default(),
        }
    }

    pub fn of(&self, branch: &Arc<str>) -> Arc<Activity> {
        let mut branches = self.branches.lock();
        if branches.len() == branches.capacity() && branches.len() >= self.limit {
            forget_unused(&mut branches, self.limit);
        }
        let new = || {
            Arc::new(Activity {
                branch: branch.clone(),
                clock: self.clock.clone(),
                state: Mutex::default(),
            })
        };
        branches.entry(branch.clone()).or_insert_with(new).clone()
    }

    /// The branches that have an actor, a queued change or an error, by name.
    pub fn report(&self) -> Vec<BranchStatus> {
        let all = Vec::from_iter(self.branches.lock().values().cloned());
        let mut report = Vec::from_iter(all.iter().map(|activity| activity.status()));
        report.retain(|branch| {
            branch.head.is_some() || branch.queued > 0 || branch.last_error.is_some()
        });
        report.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        report
    }
}

/// Of the branches that nothing holds, only the `kept` latest to have failed stay.
fn forget_unused(branches: &mut HashMap<Arc<str>, Arc<Activity>>, kept: usize) {
    let unused = branches.extract_if(|_, activity| Arc::strong_count(activity) == 1);
    let failed_at = |activity: &Activity| {
        activity
            .state
            .lock()
            .last_error
            .as_ref()
            .map(|error| error.time)
    };
    let mut failed = Vec::from_iter(unused.filter(|(_, activity)| failed_at(activity).is_some()));
    failed.sort_by_cached_key(|(_, activity)| failed_at(activity));
    branches.extend(failed.into_iter().rev().take(kept));
}

impl Activity {
    pub fn set_inbox(&self, inbox: &Arc<Inbox>) {
        self.state.lock().inbox = Arc::downgrade(inbox);
    }

    pub fn wait(&self, sequence: u64, since: Instant) -> Waiting<'_> {
        self.state.lock().waiting.insert(sequence, since);
        Waiting(self, sequence)
    }

    /// Notes how a change ended.
    pub fn note_outcome(&self, outcome: Result<(), &Error>) {
        let (mut state, now) = (self.state.lock(), now());
        match outcome {
            Ok(()) => state.recent = Some((state.recent_writes(now) + 1.0, now)),
            Err(error) if is_not_the_callers_fault(error) => {
                state.last_error = Some(self.describe("write", error));
                if state.logged.is_none_or(|logged| now - logged >= LOG_PAUSE) {
                    state.logged = Some(now);
                    drop(state);
                    tracing::warn!(branch = ?self.branch, code = error.code().as_str(), error = error.message(), "writes are failing");
                }
            }
            Err(_) => {}
        }
    }

    /// Notes and logs a failure of the actor's own work.
    pub fn note_failure(&self, operation: &str, error: &Error) {
        if is_not_the_callers_fault(error) {
            self.state.lock().last_error = Some(self.describe(operation, error));
            tracing::warn!(
                code = error.code().as_str(),
                error = error.message(),
                "the branch's {operation} failed"
            );
        }
    }

    fn describe(&self, operation: &str, error: &Error) -> LastError {
        LastError {
            time: self.clock.now(),
            operation: operation.to_owned(),
            code: error.code().as_str().to_owned(),
            message: error.message().to_owned(),
        }
    }

    fn status(&self) -> BranchStatus {
        let (state, now) = (self.state.lock(), now());
        let (inbox, oldest) = (state.inbox.upgrade(), state.waiting.values().next());
        let mut status = BranchStatus {
            name: self.branch.to_string(),
            head: None,
            publisher: None,
            queued: state.waiting.len(),
            writes_per_s: (100.0 * state.recent_writes(now) / RATE_WINDOW.as_secs_f64()).round()
                / 100.0,
            oldest_wait_ms: oldest.map_or(0, |since| (now - *since).as_millis() as u64),
            last_error: state.last_error.clone(),
        };
        drop(state);
        if let Some(inbox) = inbox {
            status.head = inbox.head().map(|head| head.projection().head());
            status.publisher = inbox
                .route()
                .hint
                .publisher
                .map(|(_, peer)| peer.address.clone());
        }
        status
    }
}

impl State {
    fn recent_writes(&self, now: Instant) -> f64 {
        self.recent.map_or(0.0, |(writes, at)| {
            writes * (-(now - at).div_duration_f64(RATE_WINDOW)).exp()
        })
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.state.lock().waiting.remove(&self.1);
    }
}

/// The other codes are a request's own fault, and their messages may quote its rows.
fn is_not_the_callers_fault(error: &Error) -> bool {
    error.code().http_status() >= 500
        || matches!(error.code(), ErrorCode::Overloaded | ErrorCode::Conflict)
}
