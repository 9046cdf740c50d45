//! Finding rows by key or by a unique value, with as little read and held as each file allows.
//!
//! A large file's filter rules out nearly every value that it lacks, and one block of its stored index
//! finds the others. Any other file is found through an index that is built from its columns.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use ferryline_protocol::{ErrorCode, GroupId, Key};
use futures::future::join_all;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::blocks::Blocks;
use super::filter::SINGLE_PAGES;
use super::{Address, Files, Fragment, Holder, KeyFilter, KeyIndex, Table};
use crate::error::{Error, Result};
use crate::resources::pacing::pace;
use crate::tables::format::{IndexedGroup, Probe, ValueDigest};

const PARALLEL_FRAGMENTS: usize = 32;

/// One group's values in one table version. It reads what a value turns out to need, and keeps that.
pub struct Finder {
    table: Arc<Table>,
    files: Files,
    group: GroupId,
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
pub struct SharedKeyLookups(Mutex<HashMap<GroupId, Weak<KeyLookups>>>);

struct FragmentLookup {
    filter: Option<Arc<KeyFilter>>,
    stored: Option<Blocks>,
    /// The live row of each value that the stored index has been read for.
    found: Mutex<HashMap<ValueDigest, Option<u32>>>,
    /// Set only once the fragment's deletions are read too.
    index: OnceLock<Arc<KeyIndex>>,
}

/// What is cached does not settle it.
struct Unread;

impl Table {
    /// It makes no request until it is asked for a key.
    pub fn finder(self: &Arc<Self>, files: &Files) -> Finder {
        self.finder_by(files, GroupId::KEY)
    }

    /// The same for a unique group.
    pub fn finder_by(self: &Arc<Self>, files: &Files, group: GroupId) -> Finder {
        let mut shared = self.lookups.0.lock();
        let known = shared.get(&group).and_then(Weak::upgrade);
        let lookups = known.filter(KeyLookups::may_be_shared).unwrap_or_else(|| {
            let all = self
                .fragments
                .iter()
                .map(|fragment| self.fragment_lookup(files, fragment, group));
            let lookups = Arc::new(KeyLookups {
                all: all.collect(),
                have_read: AtomicBool::new(false),
            });
            shared.insert(group, Arc::downgrade(&lookups));
            lookups
        });
        Finder {
            lookups,
            group,
            table: self.clone(),
            files: files.clone(),
        }
    }

    fn fragment_lookup(
        &self,
        files: &Files,
        fragment: &Fragment,
        group: GroupId,
    ) -> FragmentLookup {
        let (layout, file) = (&self.layout, &fragment.file);
        let name = layout.distinct.iter().find(|(of, _)| *of == group);
        let indexed = name.and_then(|(_, name)| file.indexed(name));
        let filtered =
            indexed.or((group == GroupId::KEY && file.is_filtered()).then_some(IndexedGroup::KEY));
        let filter = filtered.map(|filtered| files.filter(layout, file, filtered));
        let index = match filter.as_ref().is_some_and(|filter| filter.is_whole()) {
            true => None,
            false => self.index_if_cached(files, fragment, layout.columns_of(group)),
        };
        FragmentLookup {
            filter,
            stored: indexed.map(|indexed| Blocks::new(layout, file, group, indexed)),
            found: Mutex::default(),
            index: index.map_or_else(OnceLock::new, OnceLock::from),
        }
    }
}

impl Finder {
    pub fn columns(&self) -> &[usize] {
        self.table.layout.columns_of(self.group)
    }

    pub fn group(&self) -> GroupId {
        self.group
    }

    /// From now on it finds nothing.
    pub fn clear(&mut self) {
        self.lookups = Arc::default();
    }

    pub fn into_lookups(self) -> Option<Arc<KeyLookups>> {
        Some(self.lookups).filter(KeyLookups::may_be_shared)
    }

    /// The live row with this key.
    pub async fn find(&self, key: Key<'_>) -> Result<Option<Address>> {
        if let Ok(found) = self.first_if_cached(key) {
            return Ok(found);
        }
        Box::pin(self.read_for(&[key.bytes()])).await?;
        self.first_if_cached(key).map_err(|Unread| not_loaded())
    }

    /// The live rows with any of these numbered values, each with that number, in no order.
    pub async fn holders<'k>(
        &self,
        values: impl Iterator<Item = (u32, &'k [u8])>,
    ) -> Result<Vec<Holder>> {
        let (mut found, mut numbers, mut unread) = (Vec::new(), Vec::new(), Vec::new());
        for (position, (number, value)) in values.enumerate() {
            if self.add_if_cached(number, value, &mut found).is_err() {
                numbers.push(number);
                unread.push(value);
            }
            pace(position).await;
        }
        if !unread.is_empty() {
            Box::pin(self.read_for(&unread)).await?;
        }
        for (position, (number, value)) in numbers.into_iter().zip(unread).enumerate() {
            self.add_if_cached(number, value, &mut found)
                .map_err(|Unread| not_loaded())?;
            pace(position).await;
        }
        Ok(found)
    }

    /// Reads all at once what finding these values would read one by one.
    pub async fn prefetch<'k>(&self, values: impl Iterator<Item = &'k [u8]>) -> Result<()> {
        self.holders(values.map(|value| (0, value))).await.map(drop)
    }

    fn first_if_cached(&self, key: Key<'_>) -> Result<Option<Address>, Unread> {
        Ok(self.search(key, ControlFlow::Break)?.break_value())
    }

    /// A key has one row at most. A unique value can have several, while its group is being added.
    fn add_if_cached(
        &self,
        number: u32,
        value: &[u8],
        found: &mut Vec<Holder>,
    ) -> Result<(), Unread> {
        let before = found.len();
        let note = |address| {
            found.push((address, number));
            if self.group == GroupId::KEY {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        };
        self.search(Key::new(value), note)
            .map(drop)
            .inspect_err(|_| found.truncate(before))
    }

    fn search<B>(
        &self,
        value: Key<'_>,
        mut visit: impl FnMut(Address) -> ControlFlow<B>,
    ) -> Result<ControlFlow<B>, Unread> {
        let mut probe = None;
        // Newest first, since that is where rows that are often rewritten live.
        for (position, lookup) in self.lookups.all.iter().enumerate().rev() {
            if lookup.index.get().is_none()
                && lookup.rules_out(*probe.get_or_insert_with(|| Probe::of(value.bytes())))
            {
                continue;
            }
            let (fragment, address) = (&self.table.fragments[position], |offset| Address {
                fragment: position,
                offset,
            });
            let cached = lookup
                .index
                .get()
                .is_none()
                .then(|| {
                    self.table
                        .index_if_cached(&self.files, fragment, self.columns())
                })
                .flatten();
            let flow = match lookup.index.get().or(cached.as_ref()) {
                Some(index) => index
                    .holders(value)
                    .filter(|at| fragment.is_live(*at))
                    .map(address)
                    .try_for_each(&mut visit),
                None => self
                    .stored_if_cached(lookup, fragment, value)?
                    .map(address)
                    .into_iter()
                    .try_for_each(&mut visit),
            };
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn stored_if_cached(
        &self,
        lookup: &FragmentLookup,
        fragment: &Fragment,
        value: Key<'_>,
    ) -> Result<Option<u32>, Unread> {
        let stored = lookup.stored.as_ref().ok_or(Unread)?;
        let digest = stored.digest(value.bytes());
        let found = lookup.found.lock().get(&digest).copied();
        found
            .or_else(|| stored.find_if_cached(&self.files, fragment, digest))
            .ok_or(Unread)
    }

    /// Afterwards every fragment has an answer for these values, whatever the caches evict.
    async fn read_for(&self, values: &[&[u8]]) -> Result<()> {
        self.lookups.have_read.store(true, Ordering::Relaxed);
        let lacks_index = |at: &usize| self.lookups.all[*at].index.get().is_none();
        let (filtered, unfiltered): (Vec<_>, Vec<_>) = (0..self.lookups.all.len())
            .filter(lacks_index)
            .partition(|at| self.lookups.all[*at].filter.is_some());
        let through_filters = async {
            self.read_filters(&filtered, values).await?;
            let mut probes = Vec::with_capacity(values.len());
            for (position, value) in values.iter().enumerate().filter(|_| !filtered.is_empty()) {
                probes.push(Probe::of(value));
                pace(position).await;
            }
            let reads = Vec::from_iter(
                filtered
                    .iter()
                    .map(|at| self.read_suspects(*at, values, &probes)),
            );
            stream::iter(reads)
                .buffer_unordered(PARALLEL_FRAGMENTS)
                .try_collect::<()>()
                .await
        };
        futures::try_join!(self.build_indexes(&unfiltered), through_filters).map(drop)
    }

    /// Settles the values that one fragment's filter lets through.
    async fn read_suspects(
        &self,
        position: usize,
        values: &[&[u8]],
        probes: &[Probe],
    ) -> Result<()> {
        let (lookup, mut digests) = (&self.lookups.all[position], Vec::new());
        for (at, (value, probe)) in values.iter().zip(probes).enumerate() {
            match &lookup.stored {
                _ if lookup.rules_out(*probe) => {}
                Some(stored) => digests.push(stored.digest(value)),
                None => return self.build_indexes(&[position]).await,
            }
            pace(at).await;
        }
        let Some(stored) = lookup.stored.clone().filter(|_| !digests.is_empty()) else {
            return Ok(());
        };
        let (files, layout, fragment) = (
            self.files.clone(),
            self.table.layout.clone(),
            self.table.fragments[position].clone(),
        );
        let reading = async move { stored.find(&files, &layout, &fragment, digests).await };
        match self.files.store.runtimes.shared(reading.boxed()).await? {
            Some(found) => lookup.found.lock().extend(found),
            None => self.build_indexes(&[position]).await?,
        }
        Ok(())
    }

    async fn build_indexes(&self, fragments: &[usize]) -> Result<()> {
        let indexes = self
            .table
            .indexes(&self.files, self.columns(), fragments)
            .await?;
        for (at, index) in fragments.iter().zip(indexes) {
            self.lookups.all[*at].index.get_or_init(|| index);
        }
        Ok(())
    }

    async fn read_filters(&self, fragments: &[usize], values: &[&[u8]]) -> Result<()> {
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
        let probes = Vec::from_iter(
            values
                .iter()
                .take(SINGLE_PAGES + 1)
                .map(|value| Probe::of(value)),
        );
        let reader = self.files.reader();
        let reading = async move {
            let read = join_all(filters.iter().map(|filter| filter.read(&reader, &probes))).await;
            // A damaged filter rules nothing out, and an index then decides.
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

fn not_loaded() -> Error {
    Error::internal("an index was not loaded")
}
