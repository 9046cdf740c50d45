//! Keeps whole the large data files that rows are often read from.
//!
//! A row costs a request for each column. A file is fetched once its rows have cost about as much as
//! that does, in the background, and only if all of its table fits: otherwise files would only push
//! each other out.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;

use super::{Files, Table};
use crate::store::storage::Object;
use crate::tables::format::{DataFile, Shape};

/// What a store sends in the time that it takes over a request.
const BYTES_OF_A_READ: u64 = 256 << 10;
const LEAST_READS: u64 = 16;

#[derive(Clone)]
pub enum HotFile {
    Reads(Arc<AtomicU64>),
    Whole(Bytes),
}

impl HotFile {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Reads(_) => 0,
            Self::Whole(bytes) => bytes.len(),
        }
    }
}

impl Files {
    pub(super) fn hot_file(&self, shape: &Shape, file: &DataFile) -> Option<Object> {
        match self.store.caches.data.get(&file.id)? {
            HotFile::Whole(bytes) => Some(Object {
                path: file.path(shape),
                bytes,
            }),
            HotFile::Reads(_) => None,
        }
    }
}

impl Table {
    /// Counts a read of some rows of one of its files.
    pub fn note_read(&self, files: &Files, file: &DataFile) {
        let (cache, budget) = (
            &files.store.caches.data,
            files.store.settings.data_cache_bytes as u64,
        );
        if file.is_inline() || file.is_small() || self.file_bytes() > budget {
            return;
        }
        let reads = match cache.get(&file.id) {
            Some(HotFile::Reads(reads)) => reads.fetch_add(1, Ordering::Relaxed) + 1,
            Some(HotFile::Whole(_)) => return,
            None => return cache.insert(file.id, HotFile::Reads(Arc::new(1.into()))),
        };
        if reads == LEAST_READS.max(file.size / BYTES_OF_A_READ) {
            let (own, id, path) = (files.clone(), file.id, file.path(&self.layout.shape));
            files.store.runtimes.io.spawn(async move {
                match own.reader().whole(&path).await {
                    Ok(bytes) => own.store.caches.data.insert(id, HotFile::Whole(bytes)),
                    // Whoever needs its rows meets the failure too.
                    Err(_) => own.store.caches.data.remove(&id),
                }
            });
        }
    }
}
