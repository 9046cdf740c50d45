//! The registry under `_refs/`: the store's format version, its branches, its tags and its floors.

mod editor;
mod vacant;
mod version;

use std::sync::Arc;

use ferryline_protocol::{Error, Result};
use object_store::path::Path;
use parking_lot::Mutex;

use editor::Editor;
pub use vacant::{already_a_store, require_vacant};
pub use version::{RegistryVersion, slots};

use crate::ambient::Moment;
use crate::{Engine, Turns, folders};

/// How often a read of the registry may take too long to be trusted.
const MAX_SLOW_READS: usize = 4;

/// One handle's view of the registry, and its way of changing it.
pub struct Registry {
    /// With a moment at which it had no successor.
    known: Mutex<(Arc<RegistryVersion>, Moment)>,
    editor: Editor,
}

impl Registry {
    pub fn new(known: RegistryVersion, at: Moment) -> Self {
        Self {
            known: Mutex::new((Arc::new(known), at)),
            editor: Editor::new(Turns::in_folder(Path::from(folders::REGISTRY))),
        }
    }

    /// The newest version that this handle has seen. It is good for a hint, never for an answer.
    pub fn known(&self) -> Arc<RegistryVersion> {
        self.known.lock().0.clone()
    }

    fn learn(&self, version: Arc<RegistryVersion>, at: Moment) {
        let mut known = self.known.lock();
        if version.number >= known.0.number {
            *known = (version, at);
        }
    }
}

impl Engine {
    /// Whether a slot that was empty at `since` cannot have been freed by now.
    pub(crate) fn is_recent(&self, since: Moment) -> bool {
        self.ambient.is_within(self.safety_window, since)
    }

    /// A version that was the newest at some moment of this call.
    pub(crate) async fn current_registry(&self) -> Result<Arc<RegistryVersion>> {
        let slots = slots(&self.storage);
        for _ in 0..MAX_SLOW_READS {
            let ((known, confirmed), asked) =
                (self.registry.known.lock().clone(), self.ambient.moment());
            let (newer, trusted_since) = match self.is_recent(confirmed) {
                true => (slots.newer_than(known.number).await?, confirmed),
                false => (slots.highest_above(known.number).await?, asked),
            };
            if self.is_recent(trusted_since) {
                let newer =
                    newer.map(|slot| RegistryVersion::decode(&self.storage, slot).map(Arc::new));
                self.registry.learn(newer.unwrap_or(Ok(known))?, asked);
                return Ok(self.registry.known());
            }
        }
        Err(Error::unavailable(
            "the store answers too slowly for its safety_window",
        ))
    }
}
