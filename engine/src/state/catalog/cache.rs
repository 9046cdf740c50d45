//! What all of a store's catalogs share, and the states that have been read from them.

use std::sync::Arc;

use ferryline_protocol::{CommitKind, LifeId, Pin, Projection, Random, Settings};

use crate::error::Result;
use crate::resources::cache::ByteCache;
use crate::store::storage::{Object, Storage};

pub struct Catalogs {
    pub(super) storage: Arc<Storage>,
    pub(super) settings: Arc<Settings>,
    pub(super) random: Random,
    /// By life and version.
    commits: ByteCache<(LifeId, u64), KnownCommit>,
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
        let texts = state
            .commit()
            .messages
            .iter()
            .chain(state.commit().authors.keys());
        // The commits that follow share the schema of one that was read, or that changed it.
        let shares_schema = self.carried.is_none()
            && matches!(
                state.commit().kind,
                CommitKind::Write | CommitKind::Maintenance
            );
        (2 * size_of::<Pin>() + if shares_schema { 0 } else { TYPE_BYTES }) * state.pins().count()
            + ANCESTOR_BYTES * state.ancestry().commits().len()
            + texts
                .map(|text| size_of::<String>() + text.len())
                .sum::<usize>()
            + objects.map(|object| object.bytes.len()).sum::<usize>()
    }
}

impl Catalogs {
    pub fn new(storage: Arc<Storage>, settings: Arc<Settings>, random: Random) -> Result<Self> {
        let commits = ByteCache::new("commits", settings.history_cache_bytes, KnownCommit::bytes)?;
        Ok(Self {
            storage,
            settings,
            random,
            commits,
        })
    }

    pub fn cached(&self, life: LifeId, version: u64) -> Option<KnownCommit> {
        self.commits.get(&(life, version))
    }

    pub fn note_commit(&self, projection: &Arc<Projection>, carried: Option<Arc<[Object]>>) {
        let key = (projection.life(), projection.version());
        let projection = projection.clone();
        self.commits.insert(
            key,
            KnownCommit {
                projection,
                carried,
            },
        );
    }
}
