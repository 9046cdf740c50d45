//! Byte-bounded caches of what was decoded from stored objects. Those never change, so nothing in
//! them can be stale.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use ferryline_protocol::{Settings, TableId};
use lance::session::Session;
use parking_lot::Mutex;

use super::hot_files::HotFile;
use super::{Contents, KeyFilter, KeyIndex, SearchCache};
use crate::error::Result;
use crate::resources::cache::{ByteCache, gauge};
use crate::store::storage::FileId;
use crate::tables::format::IndexedGroup;
use crate::tables::layout::CacheKey;
use crate::telemetry::Share;

const SHARE_OF_BTREES: usize = 4;

/// The two kinds share a budget.
#[derive(Clone)]
pub enum CachedIndex {
    Built(Arc<KeyIndex>),
    Block(Bytes),
}

impl CachedIndex {
    pub fn built(self) -> Option<Arc<KeyIndex>> {
        match self {
            Self::Built(index) => Some(index),
            Self::Block(_) => None,
        }
    }

    pub fn block(self) -> Option<Bytes> {
        match self {
            Self::Built(_) => None,
            Self::Block(bytes) => Some(bytes),
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Built(index) => index.bytes(),
            Self::Block(bytes) => bytes.len(),
        }
    }
}

pub struct Caches {
    /// By file and columns, and for a part of a stored index by its block too.
    pub indexes: ByteCache<(CacheKey, Option<u32>), CachedIndex>,
    pub filters: ByteCache<(FileId, IndexedGroup), Arc<KeyFilter>>,
    /// Lets compaction and `get` use small files without reading them back.
    pub rows: ByteCache<CacheKey, RecordBatch>,
    /// By table and Lance version.
    pub bases: ByteCache<(TableId, u64), Contents>,
    pub(super) data: ByteCache<FileId, HotFile>,
    pub search: SearchCache,
    /// Lance's own caches, of the indexes that it opens and of metadata.
    pub lance: Arc<Session>,
    lance_gauges: Mutex<[Share; 2]>,
}

impl Caches {
    pub fn new(settings: &Settings) -> Result<Self> {
        let (history, for_lance) = (
            settings.history_cache_bytes,
            settings.search_cache_bytes / SHARE_OF_BTREES,
        );
        Ok(Self {
            indexes: ByteCache::new("index", settings.index_cache_bytes, CachedIndex::bytes)?,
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
            bases: ByteCache::new("tables", history, Contents::bytes)?,
            data: ByteCache::new("data", settings.data_cache_bytes, HotFile::bytes)?,
            search: SearchCache::new(settings.search_cache_bytes - for_lance)?,
            lance: Arc::new(Session::new(
                for_lance,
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
}
