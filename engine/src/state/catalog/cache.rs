//! What all of a store's catalogs share, and the versions and states that have been read from them.

use std::ops::RangeInclusive;
use std::sync::Arc;

use ferryline_protocol::{CommitKind, Credit, LifeId, Pin, Projection, Settings};

use super::{Catalog, Version};
use crate::error::Result;
use crate::resources::cache::ByteCache;
use crate::store::storage::{Object, Storage};

/// Once its rows have been decoded and indexed, a version takes about this many times its size.
const DECODED_FACTOR: usize = 3;

pub struct Catalogs {
    pub(super) storage: Arc<Storage>,
    pub(super) settings: Arc<Settings>,
    /// Both are by life and version. A state is kept without its tails, which it shares with others
    /// and so could not be weighed.
    commits: ByteCache<(LifeId, u64), KnownCommit>,
    versions: ByteCache<(LifeId, u64), Arc<Version>>,
}

/// The state at one commit.
#[derive(Clone)]
pub struct KnownCommit {
    pub projection: Arc<Projection>,
    /// The version's copy, unless the commit is known to be complete.
    pub carried: Option<Arc<[Object]>>,
}

impl KnownCommit {
    fn bytes(&self) -> usize {
        const ANCESTOR_BYTES: usize = 64;
        const TYPE_BYTES: usize = 2048;
        let (state, objects) = (
            &self.projection,
            self.carried.iter().flat_map(|all| all.iter()),
        );
        let credit = |credit: &Credit| {
            size_of::<Credit>()
                + credit.author.len()
                + credit.message.as_ref().map_or(0, String::len)
        };
        // The commits that follow share the schema of a checkpoint, or of one that changed it.
        let shares_schema = state.backlog().commits > 0
            && matches!(
                state.commit().kind,
                CommitKind::Write | CommitKind::Maintenance
            );
        (2 * size_of::<Pin>() + if shares_schema { 0 } else { TYPE_BYTES }) * state.pins().count()
            + ANCESTOR_BYTES * state.ancestry().commits().len()
            + 2 * state.commit().by.iter().map(credit).sum::<usize>()
            + objects.map(|object| object.bytes.len()).sum::<usize>()
    }
}

impl Catalogs {
    pub fn new(storage: Arc<Storage>, settings: Arc<Settings>) -> Result<Self> {
        let budget = settings.history_cache_bytes;
        Ok(Self {
            commits: ByteCache::new("commits", budget, KnownCommit::bytes)?,
            versions: ByteCache::new("versions", budget, |version: &Arc<Version>| {
                DECODED_FACTOR * version.bytes
            })?,
            storage,
            settings,
        })
    }

    pub fn cached(&self, life: LifeId, version: u64) -> Option<KnownCommit> {
        self.commits.get(&(life, version))
    }

    pub fn note_state(&self, catalog: &Catalog, is_complete: bool) {
        let projection = catalog.projection.clone();
        let carried = (!is_complete).then(|| catalog.carried.clone());
        let key = (projection.life(), projection.version());
        self.commits.insert(
            key,
            KnownCommit {
                projection,
                carried,
            },
        );
    }

    pub fn note_version(&self, version: &Arc<Version>) {
        let key = (version.commit.life(), version.commit.version());
        self.versions.insert(key, version.clone());
    }

    pub(super) fn cached_version(&self, life: LifeId, version: u64) -> Option<Arc<Version>> {
        self.versions.get(&(life, version))
    }

    pub(super) fn forget_versions(&self, life: LifeId, versions: RangeInclusive<u64>) {
        versions.for_each(|version| self.versions.remove(&(life, version)));
    }
}
