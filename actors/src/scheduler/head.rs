//! The newest state and the log of what led to it, which always move together.

use ferryline_protocol::{EffectLog, Footprint, KeySet, Refusal, Settings, Ticket, admit};

use super::{Seen, State};

#[derive(Debug, Clone)]
pub struct Head<S> {
    seen: Seen<S>,
    log: EffectLog,
    /// The newest version that another process made, as far as this one has followed.
    foreign: u64,
    /// Every version after this one is this scheduler's, and names this process as its maker.
    run_start: u64,
}

impl<S: State> Head<S> {
    pub fn new(seen: Seen<S>, settings: &Settings) -> Self {
        Self {
            log: EffectLog::new(seen.state.projection().version(), settings),
            foreign: 0,
            run_start: seen.state.projection().version(),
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
        let state = seen.state.projection();
        self.log.record(state.version(), writes);
        if !state.publisher().is_some_and(|named| named.is_own) {
            self.run_start = state.version();
        }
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
            (self.foreign, self.run_start) = (found.version(), found.version());
            self.advance(seen, &writes);
        }
    }

    pub fn admit(&self, footprint: &Footprint, ahead: &KeySet) -> Result<(), Refusal> {
        admit(footprint, self.state().projection(), &self.log, ahead)
    }

    /// Whether the next commit may hold a forwarded write. After another process's commit, its sender
    /// may have found it absent and sent it again.
    pub fn honours(&self, ticket: Ticket) -> bool {
        (self.run_start..=self.version()).contains(&ticket.after)
            && self.version() < ticket.last_version()
    }

    /// Whether another process has committed since the write was prepared.
    pub fn has_overtaken(&self, footprint: &Footprint) -> bool {
        self.foreign > footprint.captured.version()
    }
}
