//! A data file's filter of its keys or unique values, as far as it has been read.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures::future::try_join_all;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::error::Result;
use crate::store::storage::Reader;
use crate::tables::format::{Pages, Probe};

/// A process that writes a few keys reads their pages. One that goes on reads the whole filter.
pub const SINGLE_PAGES: usize = 8;

pub struct KeyFilter {
    path: Path,
    pages: Pages,
    whole: OnceCell<Bytes>,
    single_pages: Mutex<Vec<(Range<usize>, Bytes)>>,
    pages_asked_for: AtomicUsize,
}

impl KeyFilter {
    pub fn new(path: Path, pages: Pages, bytes: Option<Bytes>) -> Self {
        Self {
            path,
            pages,
            whole: OnceCell::new_with(bytes),
            single_pages: Mutex::default(),
            pages_asked_for: AtomicUsize::new(0),
        }
    }

    /// What it holds once it is read whole.
    pub fn bytes(&self) -> usize {
        self.pages.bytes()
    }

    pub fn is_whole(&self) -> bool {
        self.whole.initialized()
    }

    /// `None` if the key's page has not been read.
    pub fn may_hold(&self, probe: Probe) -> Option<bool> {
        let range = probe.page(self.pages);
        if let Some(whole) = self.whole.get() {
            return Some(probe.may_be_in(&whole[range]));
        }
        let pages = self.single_pages.lock();
        let (_, page) = pages.iter().find(|(at, _)| *at == range)?;
        Some(probe.may_be_in(page))
    }

    /// Reads at least the pages of these keys. For over [`SINGLE_PAGES`], it reads all pages.
    pub async fn read(&self, reader: &Reader, probes: &[Probe]) -> Result<()> {
        let unread = probes
            .iter()
            .filter(|probe| self.may_hold(**probe).is_none());
        let ranges: Vec<_> = unread.map(|probe| probe.page(self.pages)).collect();
        let asked = self
            .pages_asked_for
            .fetch_add(ranges.len(), Ordering::Relaxed)
            + ranges.len();
        if asked.max(probes.len()) > SINGLE_PAGES {
            let read = || self.read_range(reader, 0..self.pages.bytes());
            return self.whole.get_or_try_init(read).await.map(drop);
        }
        let pages =
            try_join_all(ranges.iter().map(|at| self.read_range(reader, at.clone()))).await?;
        self.single_pages
            .lock()
            .extend(ranges.into_iter().zip(pages));
        Ok(())
    }

    async fn read_range(&self, reader: &Reader, range: Range<usize>) -> Result<Bytes> {
        self.pages.read(reader, &self.path, range).await
    }
}
