//! Who publishes a branch, as far as this process knows and can reach.
//!
//! There is no election. Each commit names a publisher, and the newest name counts. Two processes
//! that both think they publish only race for slots, and the loser then reads the winner's name.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferryline_protocol::{Fingerprint, Hint, Peer, Projection, Publisher};

/// How long a failure is held against a peer that no longer publishes.
const MEMORY: Duration = Duration::from_secs(30);

/// Where a branch's writes go.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Route {
    pub hint: Hint,
    /// Whether they go to another process.
    pub forwards: bool,
}

#[derive(Debug, Clone)]
pub struct Routing {
    /// This process, if it listens.
    own: Option<Arc<Peer>>,
    hint: Hint,
    /// When to try each again, or `None` while that is under way.
    unreachable: BTreeMap<Fingerprint, Option<Instant>>,
}

impl Routing {
    pub fn new(own: Option<Arc<Peer>>) -> Self {
        Self {
            own,
            hint: Hint::default(),
            unreachable: BTreeMap::new(),
        }
    }

    pub fn hint(&self) -> &Hint {
        &self.hint
    }

    pub fn route(&self) -> Route {
        Route {
            hint: self.hint.clone(),
            forwards: self.target().is_some(),
        }
    }

    pub fn is_own(&self, peer: &Peer) -> bool {
        self.own.as_ref().is_some_and(|own| own.key == peer.key)
    }

    fn named_other(&self) -> Option<&Arc<Peer>> {
        let (_, peer) = self.hint.publisher.as_ref()?;
        Some(peer).filter(|peer| !self.is_own(peer))
    }

    /// The process to forward to. With none, this one publishes.
    pub fn target(&self) -> Option<&Arc<Peer>> {
        self.named_other()
            .filter(|peer| !self.unreachable.contains_key(&peer.key))
    }

    /// The publisher, if it is another process and cannot be reached.
    pub fn out_of_reach(&self) -> Option<&Arc<Peer>> {
        self.named_other().filter(|_| self.target().is_none())
    }

    /// Whom this process's next commit names.
    pub fn publisher_to_name(&self) -> Option<Publisher> {
        let is_own = self.target().is_none();
        let peer = self.target().or(self.own.as_ref())?.clone();
        Some(Publisher { peer, is_own })
    }

    pub fn learn(&mut self, hint: Hint) {
        self.hint.merge(hint);
    }

    /// A commit that names nobody leaves a publisher in place for all who can reach it. Otherwise
    /// one command that cannot would set all the replicas racing.
    pub fn note_state(&mut self, state: &Projection) {
        self.learn(Hint::of(state));
        if self.out_of_reach().is_some() {
            self.hint
                .publisher
                .take_if(|(named_at, _)| *named_at < state.version());
        }
    }

    /// The store has the last word on which versions exist.
    pub fn correct(&mut self, newest: u64) {
        self.hint.version = newest;
        self.hint
            .publisher
            .take_if(|(named_at, _)| *named_at > newest);
    }

    pub fn reached(&mut self, peer: Fingerprint) {
        self.unreachable.remove(&peer);
    }

    pub fn failed(&mut self, peer: Fingerprint, retry_at: Instant) {
        self.unreachable.insert(peer, Some(retry_at));
    }

    /// The publisher to try again now, if any. Writes do not wait for that.
    pub fn start_retry(&mut self, now: Instant) -> Option<Arc<Peer>> {
        let named = self.named_other().cloned();
        let is_named = |peer: &Fingerprint| named.as_ref().is_some_and(|named| named.key == *peer);
        self.unreachable
            .retain(|peer, retry_at| is_named(peer) || retry_at.is_none_or(|at| now < at + MEMORY));
        self.unreachable
            .get_mut(&named.as_ref()?.key)?
            .take_if(|at| *at <= now)
            .and(named)
    }
}
