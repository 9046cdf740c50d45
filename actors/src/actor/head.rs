//! The actor's newest state and the log of what led to it, which always move together.

use std::sync::Arc;

use ferryline_engine::telemetry::{HORIZON_KEYS, Share};
use ferryline_engine::{Snapshot, Turns};
use ferryline_protocol::{Claim, EffectLog, Marks, Refusal, Settings, admit};

use crate::inbox::Seen;

pub struct Head {
    seen: Seen,
    log: EffectLog,
    /// The newest version that another process made, as far as this actor has followed.
    foreign: u64,
    pub turns: Arc<Turns>,
    counted: Share,
}

impl Head {
    pub fn new(seen: Seen, settings: &Settings) -> Self {
        Self {
            log: EffectLog::new(seen.snapshot.projection().version(), settings),
            foreign: 0,
            turns: Arc::new(Turns::of(seen.snapshot.projection().life())),
            seen,
            counted: Share::of(metrics::gauge!(HORIZON_KEYS), 0),
        }
    }

    pub fn seen(&self) -> &Seen {
        &self.seen
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.seen.snapshot
    }

    pub fn version(&self) -> u64 {
        self.snapshot().projection().version()
    }

    /// Moves to this actor's own commit, whose writes are known key by key.
    pub fn advance(&mut self, seen: Seen, writes: &Marks) {
        self.log
            .record(seen.snapshot.projection().version(), writes);
        self.counted.set(self.log.marks_held());
        self.seen.snapshot = seen.snapshot;
        self.seen.at = self.seen.at.max(seen.at);
    }

    /// Moves to a state that was read from storage, if it is newer. Another process's commits
    /// count as having written all of each table that they changed.
    pub fn follow(&mut self, seen: Seen) {
        let found = seen.snapshot.projection();
        if found.version() > self.version() {
            let writes = found.changes_since(self.snapshot().projection());
            self.foreign = found.version();
            return self.advance(seen, &writes);
        }
        self.seen.at = self.seen.at.max(seen.at);
    }

    pub fn admit(&self, claim: &Claim, ahead: &Marks) -> Result<(), Refusal> {
        admit(claim, self.snapshot().projection(), &self.log, ahead)
    }

    /// Whether another process has committed since the claim's capture.
    pub fn has_overtaken(&self, claim: &Claim) -> bool {
        self.foreign > claim.captured.version()
    }
}
