//! What the compactions and index builds of all of a handle's branches share.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Weak};

use ferryline_protocol::ErrorCode;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::error::Error;
use crate::store::storage::FileId;

/// The most index creations that one handle runs or queues. Each waits for all those ahead of it.
pub const MAX_INDEX_REQUESTS: usize = 64;
const PARALLEL_SMALL_JOBS: usize = 8;
const MAX_DAMAGED: usize = 4096;
const MAX_FRUITLESS: usize = 64;

/// Limits the jobs that run at once. Small compactions have a limit of their own, because they are
/// what keeps the fragment count down while a large one takes its time.
pub struct Jobs {
    pub small_compactions: Semaphore,
    pub large_compactions: Semaphore,
    pub index_builds: Semaphore,
    pub index_requests: Semaphore,
    /// Files that failed a compaction. Picking one again would stop its tier for good.
    damaged: Mutex<HashSet<FileId>>,
    claims: Mutex<Vec<Weak<Claim>>>,
    /// Those whose build came to nothing. No commit waits for their files again.
    fruitless: Mutex<VecDeque<Arc<Claim>>>,
}

/// The files that a segment of an index is being built for, from the start until it lands.
pub struct Claim {
    pub index: String,
    pub files: Vec<FileId>,
}

impl Default for Jobs {
    fn default() -> Self {
        Self {
            small_compactions: Semaphore::new(PARALLEL_SMALL_JOBS),
            large_compactions: Semaphore::new(1),
            index_builds: Semaphore::new(1),
            index_requests: Semaphore::new(MAX_INDEX_REQUESTS),
            damaged: Mutex::default(),
            claims: Mutex::default(),
            fruitless: Mutex::default(),
        }
    }
}

impl Jobs {
    /// It holds for as long as the result is kept.
    pub fn claim(&self, claim: Claim) -> Arc<Claim> {
        let (claim, mut claims) = (Arc::new(claim), self.claims.lock());
        claims.retain(|other| other.strong_count() > 0);
        claims.push(Arc::downgrade(&claim));
        claim
    }

    pub fn claimed(&self, index: &str) -> HashSet<FileId> {
        files_of(self.claims.lock().iter().filter_map(Weak::upgrade), index)
    }

    pub fn note_fruitless(&self, Claim { index, files }: &Claim) {
        let mut fruitless = self.fruitless.lock();
        fruitless.truncate(MAX_FRUITLESS - 1);
        fruitless.push_front(Arc::new(Claim {
            index: index.clone(),
            files: files.clone(),
        }));
    }

    pub fn fruitless(&self, index: &str) -> HashSet<FileId> {
        files_of(self.fruitless.lock().iter().cloned(), index)
    }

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

fn files_of(claims: impl Iterator<Item = Arc<Claim>>, index: &str) -> HashSet<FileId> {
    claims
        .filter(|claim| claim.index == index)
        .flat_map(|claim| claim.files.clone())
        .collect()
}
