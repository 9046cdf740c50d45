//! The registry under `_refs/`: the store's format version, its branches and its tags.

mod editor;
mod version;

use std::sync::Arc;

use ferryline_protocol::Result;
use object_store::path::Path;
use parking_lot::Mutex;

use editor::Editor;
pub use version::{FOLDER, RegistryVersion, slots};

use crate::Turns;
use crate::storage::Storage;

/// One handle's view of the registry, and its way of changing it.
pub struct Registry {
    known: Mutex<Arc<RegistryVersion>>,
    editor: Editor,
}

impl Registry {
    pub fn new(known: RegistryVersion) -> Self {
        Self {
            known: Mutex::new(Arc::new(known)),
            editor: Editor::new(Turns::in_folder(Path::from(FOLDER))),
        }
    }

    /// The newest version that this handle has seen. It is good for a hint, never for an answer.
    pub fn known(&self) -> Arc<RegistryVersion> {
        self.known.lock().clone()
    }

    /// A version that was the newest at some moment of this call.
    pub async fn current(&self, storage: &Storage) -> Result<Arc<RegistryVersion>> {
        let newer = slots(storage).newer_than(self.known().number).await?;
        if let Some(slot) = newer.filter(|(number, _)| *number > self.known().number) {
            self.learn(RegistryVersion::decode(storage, slot)?);
        }
        Ok(self.known())
    }

    fn learn(&self, version: RegistryVersion) {
        let mut known = self.known.lock();
        if version.number > known.number {
            *known = Arc::new(version);
        }
    }
}
