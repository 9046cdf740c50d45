//! The actor's newest state and the log of what led to it, which always move together.

use ferryline_engine::Snapshot;
use ferryline_engine::telemetry::{HORIZON_KEYS, Share};
use ferryline_protocol::{Claim, EffectLog, Marks, Refusal, Settings, admit};

pub struct Head {
    snapshot: Snapshot,
    log: EffectLog,
    counted: Share,
}

impl Head {
    pub fn new(snapshot: Snapshot, settings: &Settings) -> Self {
        Self {
            log: EffectLog::new(snapshot.projection().version(), settings),
            snapshot,
            counted: Share::of(metrics::gauge!(HORIZON_KEYS), 0),
        }
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn version(&self) -> u64 {
        self.snapshot.projection().version()
    }

    /// Moves to this actor's own commit, whose writes are known key by key.
    pub fn advance(&mut self, snapshot: Snapshot, writes: &Marks) {
        self.log.record(snapshot.projection().version(), writes);
        self.counted.set(self.log.marks_held());
        self.snapshot = snapshot;
    }

    /// Moves to a state that was read from storage, if it is newer. Another process's commits
    /// count as having written all of each table that they changed.
    pub fn follow(&mut self, snapshot: Snapshot) {
        if snapshot.projection().version() > self.version() {
            let writes = (snapshot.projection()).changes_since(self.snapshot.projection());
            self.advance(snapshot, &writes);
        }
    }

    pub fn admit(&self, claim: &Claim, ahead: &Marks) -> Result<(), Refusal> {
        admit(claim, self.snapshot.projection(), &self.log, ahead)
    }
}
