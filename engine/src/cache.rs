//! Byte-bounded caches of what was decoded from stored objects. Those never change, so nothing in
//! them can be stale.

use std::sync::Arc;

use arrow::array::RecordBatch;
use ferryline_protocol::{
    CommitKind, LifeId, Pin, Projection, Result, SchemaId, Settings, TableId,
};
use lance::session::Session;
use parking_lot::Mutex;

use crate::byte_cache::{ByteCache, gauge};
use crate::storage::{FileId, Object};
use crate::table::{KeyFilter, KeyIndex, Table};
use crate::telemetry::Share;
use crate::values::CacheKey;

pub struct Caches {
    pub indexes: ByteCache<CacheKey, Arc<KeyIndex>>,
    pub filters: ByteCache<FileId, Arc<KeyFilter>>,
    /// Lets compaction and `get` use small files without reading them back.
    pub rows: ByteCache<CacheKey, RecordBatch>,
    /// By life and version.
    pub commits: ByteCache<(LifeId, u64), KnownCommit>,
    /// By table, version and schema.
    pub tables: ByteCache<(TableId, u64, SchemaId), Arc<Table>>,
    /// Lance's own caches, of search indexes and of metadata.
    pub lance: Arc<Session>,
    lance_gauges: Mutex<[Share; 2]>,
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

impl Caches {
    pub fn new(settings: &Settings) -> Result<Self> {
        let history = settings.history_cache_bytes;
        Ok(Self {
            indexes: ByteCache::new(
                "index",
                settings.index_cache_bytes,
                |index: &Arc<KeyIndex>| index.bytes(),
            )?,
            filters: ByteCache::new(
                "filters",
                settings.filter_cache_bytes,
                |filter: &Arc<KeyFilter>| filter.bytes(),
            )?,
            rows: ByteCache::new(
                "rows",
                settings.row_cache_bytes,
                RecordBatch::get_array_memory_size,
            )?,
            commits: ByteCache::new("commits", history, KnownCommit::bytes)?,
            tables: ByteCache::new("tables", history, |table: &Arc<Table>| table.bytes())?,
            lance: Arc::new(Session::new(
                settings.search_cache_bytes,
                settings.lance_cache_bytes,
                Arc::default(),
            )),
            lance_gauges: Mutex::new(["search", "lance"].map(gauge)),
        })
    }

    /// Lance does not say when its caches change, so whoever has used them calls this.
    pub async fn report_lance(&self) {
        let stats = [
            self.lance.index_cache_stats().await,
            self.lance.metadata_cache_stats().await,
        ];
        for (gauge, stats) in self.lance_gauges.lock().iter_mut().zip(stats) {
            gauge.set(stats.size_bytes);
        }
    }

    pub fn note_commit(&self, projection: &Arc<Projection>, carried: Option<Arc<[Object]>>) {
        let (key, projection) = (
            (projection.life(), projection.version()),
            projection.clone(),
        );
        self.commits.insert(
            key,
            KnownCommit {
                projection,
                carried,
            },
        );
    }
}
