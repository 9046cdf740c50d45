//! A view of the store for a pass over many branches, which comes back to the same few versions of each.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;
use parking_lot::Mutex;

use super::Storage;
use crate::error::Result;
use crate::resources::cache::ByteCache;

pub(super) struct Memo {
    pub versions: ByteCache<Path, Bytes>,
    /// By the folder of its slots.
    pub newest: Mutex<HashMap<Path, u64>>,
}

impl Storage {
    /// A view that reads no numbered version twice, as far as `budget` goes.
    pub fn memoized(&self, budget: usize) -> Result<Self> {
        let memo = Memo {
            versions: ByteCache::new("cleanup", budget, Bytes::len)?,
            newest: Mutex::default(),
        };
        Ok(Self {
            memo: Some(Arc::new(memo)),
            ..self.clone()
        })
    }

    /// Makes such a view take these for the newest versions, without asking. They may be stale, so
    /// nothing may be deleted on their word.
    pub fn assume_newest(&self, newest: HashMap<Path, u64>) {
        if let Some(memo) = &self.memo {
            *memo.newest.lock() = newest;
        }
    }
}
