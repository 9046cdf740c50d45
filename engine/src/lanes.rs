//! What the compactions of all of a handle's branches share.

use std::collections::HashSet;

use ferryline_protocol::{Error, ErrorCode};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::storage::FileId;

const PARALLEL_SMALL_JOBS: usize = 8;
const MAX_DAMAGED: usize = 4096;

/// Limits the compactions that run at once. Small ones have their own lane, because they are
/// what keeps the fragment count down while a large one takes its time.
pub struct Lanes {
    pub small: Semaphore,
    pub large: Semaphore,
    /// Files that failed a compaction. Picking one again would stop its tier for good.
    damaged: Mutex<HashSet<FileId>>,
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            small: Semaphore::new(PARALLEL_SMALL_JOBS),
            large: Semaphore::new(1),
            damaged: Mutex::default(),
        }
    }
}

impl Lanes {
    pub fn damaged(&self) -> HashSet<FileId> {
        self.damaged.lock().clone()
    }

    pub fn note(&self, file: FileId, error: &Error) {
        let mut damaged = self.damaged.lock();
        if error.code() == ErrorCode::Corrupt && damaged.len() < MAX_DAMAGED {
            damaged.insert(file);
        }
    }
}
