//! Byte-bounded caches of what was decoded from stored objects. Those never change, so nothing in
//! them can be stale.

use std::hash::Hash;
use std::sync::Arc;

use arrow::array::RecordBatch;
use ferryline_protocol::{
    Checksum, CommitKind, LifeId, Pin, Projection, Result, SchemaId, Settings, TableId,
};
use lance::session::Session;
use parking_lot::Mutex;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

use crate::format::FileId;
use crate::storage::Object;
use crate::table::{KeyFilter, KeyIndex, Table};
use crate::telemetry::{CACHE_BYTES, Share};

/// A data file, and the fingerprint of the columns that were taken from it.
pub type CacheKey = (FileId, Checksum);

const ENTRY_OVERHEAD: usize = 1024;
const TYPICAL_ENTRY_BYTES: usize = 16 << 10;
/// What is new is what is wanted next, so entries that were used again get only this share.
const HOT_SHARE: f64 = 0.5;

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

fn gauge(cache: &'static str) -> Share {
    Share::of(metrics::gauge!(CACHE_BYTES, "cache" => cache), 0)
}

#[derive(Clone)]
struct Weigh<V>(fn(&V) -> usize);

impl<K, V> Weighter<K, V> for Weigh<V> {
    fn weight(&self, _: &K, value: &V) -> u64 {
        (self.0(value) + ENTRY_OVERHEAD) as u64
    }
}

pub struct ByteCache<K, V> {
    entries: Cache<K, V, Weigh<V>>,
    gauge: Mutex<Share>,
}

impl<K: Clone + Eq + Hash, V: Clone> ByteCache<K, V> {
    pub fn new(name: &'static str, budget: usize, weigh: fn(&V) -> usize) -> Result<Self> {
        // An entry must fit in its shard, and one large fragment's index may need most of the budget.
        let options = OptionsBuilder::new()
            .shards(1)
            .hot_allocation(HOT_SHARE)
            .estimated_items_capacity((budget / TYPICAL_ENTRY_BYTES).clamp(1, 1 << 20))
            .weight_capacity(budget as u64)
            .build()
            .map_err(ferryline_protocol::Error::internal)?;
        let (hasher, lifecycle) = (Default::default(), DefaultLifecycle::default());
        Ok(Self {
            entries: Cache::with_options(options, Weigh(weigh), hasher, lifecycle),
            gauge: Mutex::new(gauge(name)),
        })
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.entries.get(key)
    }

    pub fn insert(&self, key: K, value: V) {
        self.entries.insert(key, value);
        self.report();
    }

    /// Callers that miss the same key at the same time share one load.
    pub async fn get_or_load(&self, key: &K, load: impl Future<Output = Result<V>>) -> Result<V> {
        let value = self.entries.get_or_insert_async(key, load).await;
        self.report();
        value
    }

    fn report(&self) {
        self.gauge.lock().set(self.entries.weight() as usize);
    }
}
