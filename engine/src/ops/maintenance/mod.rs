//! Work on a whole store, concurrent with its writers: cleanup, usage, verify and backup.
//!
//! Each starts from a [`Survey`](survey::Survey) of what is retained. To save memory, they identify
//! an object by the hash of its path, a [`PathHash`].

mod backup;
mod bases;
mod cleanup;
mod copier;
mod plan;
mod settle;
mod survey;
mod sweep;
mod trace;
mod usage;
mod verify;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ferryline_protocol::{Checksum, TableId};
use object_store::path::Path;

pub use backup::{BackedUp, back_up};
pub use cleanup::{
    Cleaned, CleanupRun, keeps_only_the_head, last_cleanup, last_known_cleanup, lend_reserve,
};
pub use plan::CleanupScope;
pub use usage::{Holder, HolderKind, Usage, measure_usage};
pub use verify::{Damage, Verified, verify_store};

use crate::tables::table::family_of_object;

/// Lives that are worked on at the same time.
const PARALLEL_LIVES: usize = 8;

/// The hash of an object's path. A collision keeps an object that could have gone.
type PathHash = u64;

fn mark(path: &Path) -> PathHash {
    Checksum::of(path.as_ref().as_bytes()).0
}

/// What the top bits of a family's mark are, so that a backup can tell it from an object that must exist.
const FAMILY_TAG: PathHash = 0xfa_317e;
const FAMILY_SHIFT: u32 = 40;

/// Stands for all the objects that materialize one table version, of which there may be none.
fn family_mark((table, family): (TableId, u64)) -> PathHash {
    let hash = Checksum::of(&[table.0.to_le_bytes(), family.to_le_bytes()].concat());
    FAMILY_TAG << FAMILY_SHIFT | hash.0 >> (u64::BITS - FAMILY_SHIFT)
}

fn is_a_family(mark: PathHash) -> bool {
    mark >> FAMILY_SHIFT == FAMILY_TAG
}

/// The marks that would keep an object: its own, and its family's.
fn marks_of(path: &Path) -> impl Iterator<Item = PathHash> + Clone + use<> {
    std::iter::once(mark(path)).chain(family_of_object(path).map(family_mark))
}

/// How far a cleanup, a check or a backup has got.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Progress {
    /// Catalog versions read.
    pub commits: u64,
    /// Objects removed, checked or copied.
    pub objects: u64,
}

/// Counts the work, and tells the caller.
#[derive(Default)]
pub struct Meter {
    listener: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
    commits: AtomicU64,
    objects: AtomicU64,
}

impl Meter {
    /// A meter that calls `listener` after each step.
    pub fn new(listener: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self {
            listener: Some(Arc::new(listener)),
            ..Self::default()
        }
    }

    fn add(&self, commits: u64, objects: u64) {
        let progress = Progress {
            commits: commits + self.commits.fetch_add(commits, Ordering::Relaxed),
            objects: objects + self.objects.fetch_add(objects, Ordering::Relaxed),
        };
        self.listener.iter().for_each(|listener| listener(progress));
    }
}
