//! Byte-bounded caches of what was decoded from data files. Files never change, so nothing in
//! them can be stale.

use std::sync::Arc;

use arrow::array::RecordBatch;
use ferryline_protocol::{Checksum, Result, Settings};
use parking_lot::Mutex;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

use crate::format::FileId;
use crate::table::KeyIndex;
use crate::telemetry::{CACHE_BYTES, Share};

/// A data file, and the fingerprint of the columns that were taken from it.
pub type CacheKey = (FileId, Checksum);

const ENTRY_OVERHEAD: usize = 256;
const TYPICAL_ENTRY_BYTES: usize = 16 << 10;

pub struct Caches {
    pub indexes: FileCache<Arc<KeyIndex>>,
    /// Lets compaction and `get` use what this process has just written without reading it back.
    pub rows: FileCache<RecordBatch>,
}

impl Caches {
    pub fn new(settings: &Settings) -> Result<Self> {
        Ok(Self {
            indexes: FileCache::new(
                "index",
                settings.index_cache_bytes,
                |index: &Arc<KeyIndex>| index.bytes(),
            )?,
            rows: FileCache::new(
                "rows",
                settings.row_cache_bytes,
                RecordBatch::get_array_memory_size,
            )?,
        })
    }
}

#[derive(Clone)]
struct Weigh<V>(fn(&V) -> usize);

impl<V> Weighter<CacheKey, V> for Weigh<V> {
    fn weight(&self, _: &CacheKey, value: &V) -> u64 {
        (self.0(value) + ENTRY_OVERHEAD) as u64
    }
}

pub struct FileCache<V> {
    entries: Cache<CacheKey, V, Weigh<V>>,
    gauge: Mutex<Share>,
}

impl<V: Clone> FileCache<V> {
    fn new(name: &'static str, budget: usize, weigh: fn(&V) -> usize) -> Result<Self> {
        // An entry must fit in its shard, and one large fragment's index may need most of the budget.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity((budget / TYPICAL_ENTRY_BYTES).clamp(1, 1 << 20))
            .weight_capacity(budget as u64)
            .build()
            .map_err(ferryline_protocol::Error::internal)?;
        let (hasher, lifecycle) = (Default::default(), DefaultLifecycle::default());
        Ok(Self {
            entries: Cache::with_options(options, Weigh(weigh), hasher, lifecycle),
            gauge: Mutex::new(Share::of(metrics::gauge!(CACHE_BYTES, "cache" => name), 0)),
        })
    }

    pub fn get(&self, key: &CacheKey) -> Option<V> {
        self.entries.get(key)
    }

    pub fn insert(&self, key: CacheKey, value: V) {
        self.entries.insert(key, value);
        self.report();
    }

    /// Callers that miss the same key at the same time share one load.
    pub async fn get_or_load(
        &self,
        key: &CacheKey,
        load: impl Future<Output = Result<V>>,
    ) -> Result<V> {
        let value = self.entries.get_or_insert_async(key, load).await;
        self.report();
        value
    }

    fn report(&self) {
        self.gauge.lock().set(self.entries.weight() as usize);
    }
}
