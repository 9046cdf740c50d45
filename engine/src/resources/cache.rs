//! A cache with a budget in bytes, and a gauge of what it holds.

use std::hash::Hash;

use parking_lot::Mutex;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

use crate::error::{Error, Result};
use crate::telemetry::{CACHE_BYTES, Share};

const ENTRY_OVERHEAD: usize = 1024;
const TYPICAL_ENTRY_BYTES: usize = 16 << 10;
/// What is new is what is wanted next, so entries that were used again get only this share.
const HOT_SHARE: f64 = 0.5;

pub fn gauge(cache: &'static str) -> Share {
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
            .map_err(Error::internal)?;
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

    pub fn remove(&self, key: &K) {
        self.entries.remove(key);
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
