//! A publisher that closes names a successor in its last commit, so that nobody has to time out or
//! race. It goes on publishing while the successor warms up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ferryline_protocol::Peer;

const MAX_CANDIDATES: usize = 3;
/// A branch that nobody has forwarded to for this long is not worth handing over.
const RECENT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Default)]
pub struct Handover {
    /// Listening processes, with the time of their last forwarded write, oldest first.
    candidates: Vec<(Arc<Peer>, Instant)>,
    stage: Stage,
}

#[derive(Debug, Clone, Default)]
enum Stage {
    #[default]
    Serving,
    WarmingUp(Arc<Peer>),
    Naming(Arc<Peer>),
    Over,
}

impl Handover {
    pub fn note_sender(&mut self, sender: &Arc<Peer>, now: Instant) {
        if matches!(self.stage, Stage::Serving) {
            self.candidates.retain(|(known, _)| known.key != sender.key);
            self.candidates.push((sender.clone(), now));
            self.candidates
                .drain(..self.candidates.len().saturating_sub(MAX_CANDIDATES));
        }
    }

    /// Call it while closing. Returns the process to warm up now, if any.
    pub fn start(&mut self, now: Instant) -> Option<Arc<Peer>> {
        matches!(self.stage, Stage::Serving).then_some(())?;
        let next = self.candidates.pop().filter(|(_, at)| now - *at < RECENT);
        let next = next.map(|(peer, _)| peer);
        self.stage = next.clone().map_or(Stage::Over, Stage::WarmingUp);
        next
    }

    pub fn answered(&mut self, is_ready: bool) {
        if let Stage::WarmingUp(peer) = &self.stage {
            self.stage = if is_ready {
                Stage::Naming(peer.clone())
            } else {
                Stage::Serving
            };
        }
    }

    /// Whom the next commit is to name.
    pub fn successor(&self) -> Option<&Arc<Peer>> {
        match &self.stage {
            Stage::Naming(peer) => Some(peer),
            _ => None,
        }
    }

    pub fn end(&mut self) {
        self.stage = Stage::Over;
    }

    /// From then on, it takes no forwarded writes.
    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Over)
    }
}
