//! The newest state and the log of what led to it, which always move together.

use ferryline_protocol::{EffectLog, Footprint, KeySet, Refusal, Settings, admit};

use super::{Seen, State};

#[derive(Debug, Clone)]
pub struct Head<S> {
    seen: Seen<S>,
    log: EffectLog,
    /// The newest version that another process made, as far as this one has followed.
    foreign: u64,
}

impl<S: State> Head<S> {
    pub fn new(seen: Seen<S>, settings: &Settings) -> Self {
        Self {
            log: EffectLog::new(seen.state.projection().version(), settings),
            foreign: 0,
            seen,
        }
    }

    pub fn seen(&self) -> &Seen<S> {
        &self.seen
    }

    pub fn state(&self) -> &S {
        &self.seen.state
    }

    pub fn version(&self) -> u64 {
        self.state().projection().version()
    }

    pub fn logged_keys(&self) -> usize {
        self.log.keys_held()
    }

    /// Moves to this process's own commit, whose writes are known key by key. Returns the state before.
    pub fn advance(&mut self, seen: Seen<S>, writes: &KeySet) -> S {
        self.log.record(seen.state.projection().version(), writes);
        self.seen.at = self.seen.at.max(seen.at);
        std::mem::replace(&mut self.seen.state, seen.state)
    }

    /// Moves to a state that was read from the store, if it is newer. Another process's commits
    /// count as having written all of each table that they changed.
    pub fn follow(&mut self, seen: Seen<S>) {
        let found = seen.state.projection();
        self.seen.at = self.seen.at.max(seen.at);
        if found.version() > self.version() {
            let writes = found.changes_since(self.state().projection());
            self.foreign = found.version();
            self.advance(seen, &writes);
        }
    }

    pub fn admit(&self, footprint: &Footprint, ahead: &KeySet) -> Result<(), Refusal> {
        admit(footprint, self.state().projection(), &self.log, ahead)
    }

    /// Whether another process has committed since the write was prepared.
    pub fn has_overtaken(&self, footprint: &Footprint) -> bool {
        self.foreign > footprint.captured.version()
    }
}
