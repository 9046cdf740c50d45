//! What the compactions and index builds of all of a handle's branches share.

use std::collections::HashSet;

use ferryline_protocol::ErrorCode;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::error::Error;
use crate::store::storage::FileId;

/// The most index creations that one handle runs or queues. Each waits for all those ahead of it.
pub const MAX_INDEX_REQUESTS: usize = 64;
const PARALLEL_SMALL_JOBS: usize = 8;
const MAX_DAMAGED: usize = 4096;

/// Limits the jobs that run at once. Small compactions have a limit of their own, because they are
/// what keeps the fragment count down while a large one takes its time.
pub struct Jobs {
    pub small_compactions: Semaphore,
    pub large_compactions: Semaphore,
    pub index_builds: Semaphore,
    pub index_requests: Semaphore,
    /// Files that failed a compaction. Picking one again would stop its tier for good.
    damaged: Mutex<HashSet<FileId>>,
}

impl Default for Jobs {
    fn default() -> Self {
        Self {
            small_compactions: Semaphore::new(PARALLEL_SMALL_JOBS),
            large_compactions: Semaphore::new(1),
            index_builds: Semaphore::new(1),
            index_requests: Semaphore::new(MAX_INDEX_REQUESTS),
            damaged: Mutex::default(),
        }
    }
}

impl Jobs {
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
