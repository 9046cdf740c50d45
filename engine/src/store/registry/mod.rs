//! The registry under `_refs/`: the store's format version, its branches, its tags and its floors.

mod editor;
mod floors;
mod vacant;
mod version;

use std::sync::Arc;
use std::time::Duration;

use ferryline_protocol::{Random, Settings};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use editor::Editor;
pub use floors::{CleanupRetries, MAX_CLEANUPS};
pub use vacant::{already_a_store, require_vacant};
pub use version::{FORMAT, RegistryVersion, slots};

use crate::error::{Error, Result};
use crate::resources::clock::{Clock, Moment};
use crate::store::folders;
use crate::store::storage::Storage;
use crate::store::turns::Turns;

/// How often a read of the registry may take too long to be trusted.
const MAX_SLOW_READS: usize = 4;
/// The store measures the safety window by its own clock, so only one part in this many is relied on.
const TRUSTED_SHARE: u32 = 4;

/// One handle's view of the registry, and its way of changing it.
pub struct Registry {
    storage: Arc<Storage>,
    settings: Arc<Settings>,
    clock: Clock,
    random: Random,
    /// How long a cleanup leaves a slot alone once it has been filled.
    pub safety_window: Duration,
    /// The newest version seen, and a moment at which it had no successor.
    known: Mutex<(Arc<RegistryVersion>, Moment)>,
    editor: Editor,
}

impl Registry {
    pub fn new(
        storage: Arc<Storage>,
        settings: Arc<Settings>,
        (clock, random): (Clock, Random),
        io: Handle,
        (known, at): (RegistryVersion, Moment),
    ) -> Self {
        let turns = Turns::new(
            storage.clone(),
            settings.clone(),
            random.clone(),
            folders::REGISTRY.into(),
        );
        Self {
            storage,
            settings,
            clock,
            random,
            safety_window: known.refs.safety_window,
            known: Mutex::new((Arc::new(known), at)),
            editor: Editor::new(turns, io),
        }
    }

    /// The newest version that this handle has seen. It may be stale, so use it only as a hint.
    pub fn known(&self) -> Arc<RegistryVersion> {
        self.known.lock().0.clone()
    }

    /// Whether a slot that was empty at `since` cannot have been filled and freed again by now.
    pub fn is_recent(&self, since: Moment) -> bool {
        self.clock.elapsed(since) < self.safety_window / TRUSTED_SHARE
    }

    /// A version that was the newest at some moment of this call.
    pub async fn current(&self) -> Result<Arc<RegistryVersion>> {
        let slots = slots(&self.storage);
        for _ in 0..MAX_SLOW_READS {
            let ((known, confirmed), asked) = (self.known.lock().clone(), self.clock.moment());
            let (newer, trusted_since) = match self.is_recent(confirmed) {
                true => (slots.newer_than(known.number).await?, confirmed),
                false => (slots.highest_above(known.number).await?, asked),
            };
            if self.is_recent(trusted_since) {
                let newer =
                    newer.map(|slot| RegistryVersion::decode(&self.storage, slot).map(Arc::new));
                self.learn(newer.unwrap_or(Ok(known))?, asked);
                return Ok(self.known());
            }
        }
        Err(Error::unavailable(
            "the store answers too slowly for its safety_window",
        ))
    }

    fn learn(&self, version: Arc<RegistryVersion>, at: Moment) {
        let mut known = self.known.lock();
        if version.number >= known.0.number {
            *known = (version, at);
        }
    }
}
