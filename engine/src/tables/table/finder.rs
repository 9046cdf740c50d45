//! Finding rows by key, without reading the keys of a large file that its filter rules out.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use ferryline_protocol::{ErrorCode, GroupId, Key};
use futures::FutureExt;
use futures::future::join_all;
use parking_lot::Mutex;

use super::filter::SINGLE_PAGES;
use super::{Address, Files, Fragment, KeyFilter, KeyIndex, Table};
use crate::error::{Error, Result};
use crate::resources::pacing::pace;
use crate::tables::format::Probe;

/// The keys of one table version. It reads what a key turns out to need, and keeps that.
pub struct Finder {
    table: Arc<Table>,
    files: Files,
    lookups: Arc<KeyLookups>,
}

/// A lookup for each fragment.
#[derive(Default)]
pub struct KeyLookups {
    all: Vec<FragmentLookup>,
    /// From then on they are not passed on, or they would gather more than the caches may hold.
    have_read: AtomicBool,
}

impl KeyLookups {
    fn may_be_shared(self: &Arc<Self>) -> bool {
        !self.have_read.load(Ordering::Relaxed)
    }
}

/// A version's lookups, for as long as a finder or a queued write holds them. The writes of one
/// batch thus ask the caches once between them, and an idle table keeps nothing from eviction.
#[derive(Default)]
pub struct SharedKeyLookups(Mutex<Weak<KeyLookups>>);

struct FragmentLookup {
    filter: Option<Arc<KeyFilter>>,
    /// Set only once the fragment's deletions are read too.
    index: OnceLock<Arc<KeyIndex>>,
}

/// What is at hand does not settle it.
struct Unread;

impl Table {
    /// It makes no request until it is asked for a key.
    pub fn finder(self: &Arc<Self>, files: &Files) -> Finder {
        let lookup = |fragment: &Arc<Fragment>| {
            let filter = files.filter(&self.layout, &fragment.file);
            let index = match filter.as_ref().is_some_and(|filter| filter.is_whole()) {
                true => None,
                false => self.index_at_hand(files, fragment, self.layout.columns_of(GroupId::KEY)),
            };
            let index = index.map_or_else(OnceLock::new, OnceLock::from);
            FragmentLookup { filter, index }
        };
        let mut shared = self.lookups.0.lock();
        let lookups = shared
            .upgrade()
            .filter(KeyLookups::may_be_shared)
            .unwrap_or_else(|| {
                let lookups = Arc::new(KeyLookups {
                    all: self.fragments.iter().map(lookup).collect(),
                    have_read: AtomicBool::new(false),
                });
                *shared = Arc::downgrade(&lookups);
                lookups
            });
        Finder {
            lookups,
            table: self.clone(),
            files: files.clone(),
        }
    }
}

impl Finder {
    /// From now on it finds nothing.
    pub fn clear(&mut self) {
        self.lookups = Arc::default();
    }

    pub fn into_lookups(self) -> Option<Arc<KeyLookups>> {
        Some(self.lookups).filter(KeyLookups::may_be_shared)
    }

    /// The live row with this key.
    pub async fn find(&self, key: Key<'_>) -> Result<Option<Address>> {
        if let Ok(found) = self.find_at_hand(key) {
            return Ok(found);
        }
        Box::pin(self.read_for([key.bytes()].into_iter())).await?;
        (self.find_at_hand(key)).map_err(|Unread| Error::internal("an index was not loaded"))
    }

    fn find_at_hand(&self, key: Key<'_>) -> Result<Option<Address>, Unread> {
        let mut probe = None;
        // Newest first, since that is where rows that are often rewritten live.
        for (fragment, lookup) in self.lookups.all.iter().enumerate().rev() {
            let Some(index) = lookup.index.get() else {
                match lookup.rules_out(*probe.get_or_insert_with(|| Probe::of(key.bytes()))) {
                    true => continue,
                    false => return Err(Unread),
                }
            };
            let mut holders = index.holders(key);
            if let Some(offset) = holders.find(|at| self.table.fragments[fragment].is_live(*at)) {
                return Ok(Some(Address { fragment, offset }));
            }
        }
        Ok(None)
    }

    /// Reads all at once what finding these keys would read one by one.
    pub async fn expect<'k>(&self, keys: impl Iterator<Item = &'k [u8]> + Clone) -> Result<()> {
        let is_few = keys.clone().nth(SINGLE_PAGES).is_none();
        match is_few && keys.clone().all(|key| self.needs_no_read(key)) {
            true => Ok(()),
            false => Box::pin(self.read_for(keys)).await,
        }
    }

    fn needs_no_read(&self, key: &[u8]) -> bool {
        let (probe, mut lookups) = (Probe::of(key), self.lookups.all.iter());
        lookups.all(|lookup| lookup.index.get().is_some() || lookup.rules_out(probe))
    }

    async fn read_for<'k>(&self, keys: impl Iterator<Item = &'k [u8]> + Clone) -> Result<()> {
        self.lookups.have_read.store(true, Ordering::Relaxed);
        let lacks_index = |at: &usize| self.lookups.all[*at].index.get().is_none();
        let mut cleared: Vec<usize> = (0..self.lookups.all.len()).filter(lacks_index).collect();
        self.read_filters(&cleared, keys.clone()).await?;
        let mut suspects = Vec::new();
        for (position, key) in keys.enumerate() {
            if cleared.is_empty() {
                break;
            }
            let probe = Probe::of(key);
            suspects.extend(cleared.extract_if(.., |at| !self.lookups.all[*at].rules_out(probe)));
            pace(position).await;
        }
        let indexes = self
            .table
            .indexes(
                &self.files,
                self.table.layout.columns_of(GroupId::KEY),
                &suspects,
            )
            .await?;
        for (at, index) in suspects.into_iter().zip(indexes) {
            self.lookups.all[at].index.get_or_init(|| index);
        }
        Ok(())
    }

    async fn read_filters<'k>(
        &self,
        fragments: &[usize],
        keys: impl Iterator<Item = &'k [u8]>,
    ) -> Result<()> {
        let filters = fragments
            .iter()
            .filter_map(|at| self.lookups.all[*at].filter.as_ref());
        let filters: Vec<_> = filters
            .filter(|filter| !filter.is_whole())
            .cloned()
            .collect();
        if filters.is_empty() {
            return Ok(());
        }
        let (probes, reader): (Vec<_>, _) = (
            keys.take(SINGLE_PAGES + 1).map(Probe::of).collect(),
            self.files.reader(),
        );
        let reading = async move {
            let read = join_all(filters.iter().map(|filter| filter.read(&reader, &probes))).await;
            // A damaged filter rules nothing out, and the keys themselves then decide.
            let mut failures = read.into_iter().filter_map(Result::err);
            failures
                .find(|error| error.code() != ErrorCode::Corrupt)
                .map_or(Ok(()), Err)
        };
        self.files.store.runtimes.shared(reading.boxed()).await
    }
}

impl FragmentLookup {
    fn rules_out(&self, probe: Probe) -> bool {
        (self.filter.as_ref()).is_some_and(|filter| filter.may_hold(probe) == Some(false))
    }
}
