//! What searches have decoded, of whatever kind, under one budget.

use std::any::Any;
use std::sync::Arc;

use ferryline_protocol::Language;
use uuid::Uuid;

use crate::error::{Error, Result};
use crate::resources::cache::ByteCache;
use crate::tables::layout::CacheKey;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum SearchKey {
    /// One column of a file's rows from a first one on, and how many.
    Rows(CacheKey, u32, u32),
    /// The words of one column of a file.
    Words(CacheKey, Option<Language>),
    Segment(Uuid),
    /// A partition of vectors, or of texts the postings of one token.
    Part(Uuid, u64, u32),
}

pub trait Weighed: Any + Send + Sync {
    fn bytes(&self) -> usize;
}

pub struct SearchCache {
    entries: ByteCache<SearchKey, Arc<dyn Weighed>>,
    pub budget: usize,
}

impl SearchCache {
    pub fn new(budget: usize) -> Result<Self> {
        Ok(Self {
            entries: ByteCache::new("search", budget, |entry: &Arc<dyn Weighed>| entry.bytes())?,
            budget,
        })
    }

    pub fn get<T: Weighed>(&self, key: &SearchKey) -> Option<Arc<T>> {
        downcast(self.entries.get(key)?)
    }

    pub fn insert(&self, key: SearchKey, entry: Arc<impl Weighed>) {
        self.entries.insert(key, entry);
    }

    pub async fn get_or_load<T: Weighed>(
        &self,
        key: SearchKey,
        load: impl Future<Output = Result<T>>,
    ) -> Result<Arc<T>> {
        if let Some(entry) = self.get(&key) {
            return Ok(entry);
        }
        let entry = Box::pin(
            self.entries
                .get_or_load(&key, async { Ok(Arc::new(load.await?) as _) }),
        )
        .await?;
        downcast(entry).ok_or_else(|| Error::internal("one key has cached two kinds of thing"))
    }
}

fn downcast<T: Weighed>(entry: Arc<dyn Weighed>) -> Option<Arc<T>> {
    (entry as Arc<dyn Any + Send + Sync>).downcast().ok()
}
