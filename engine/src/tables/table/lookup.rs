//! Finding a table's live rows by value, through its fragments' indexes.

use std::sync::Arc;

use ferryline_protocol::{GroupId, Key};
use futures::{FutureExt, StreamExt, TryStreamExt, stream, try_join};

use super::{Files, Fragment, KeyIndex, Table};
use crate::error::{Error, Result};

/// Fragments whose indexes are built at the same time. Each may hold a column in memory.
const PARALLEL_LOADS: usize = 32;

/// Where a row is in one table version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    /// The fragment's position in the version.
    pub fragment: usize,
    pub offset: u32,
}

/// One group's indexes for all of a version's fragments. Using it costs no request.
pub struct Lookup {
    table: Arc<Table>,
    indexes: Vec<Arc<KeyIndex>>,
}

impl Table {
    pub async fn lookup(self: &Arc<Self>, files: &Files, group: GroupId) -> Result<Lookup> {
        let all = Vec::from_iter(0..self.fragments.len());
        let (indexes, table) = (
            self.indexes(files, self.layout.columns_of(group), &all)
                .await?,
            self.clone(),
        );
        Ok(Lookup { table, indexes })
    }

    /// A lookup that finds nothing.
    pub fn empty_lookup(self: &Arc<Self>) -> Lookup {
        let (table, indexes) = (self.clone(), Vec::new());
        Lookup { table, indexes }
    }

    /// The indexes of the fragments at these positions, whose deletions are then read too.
    pub async fn indexes(
        &self,
        files: &Files,
        columns: &[usize],
        positions: &[usize],
    ) -> Result<Vec<Arc<KeyIndex>>> {
        let fragments = || positions.iter().map(|at| &self.fragments[*at]);
        if let Some(cached) = fragments()
            .map(|f| self.index_if_cached(files, f, columns))
            .collect()
        {
            return Ok(cached);
        }
        let load = |fragment: &Arc<Fragment>| {
            let (files, layout, fragment) = (files.clone(), self.layout.clone(), fragment.clone());
            let columns = columns.to_vec();
            async move {
                let index = files.index(&layout, &fragment.file, &columns);
                Ok::<_, Error>(try_join!(index, fragment.read_deletions(&files))?.0)
            }
        };
        let loads = stream::iter(Vec::from_iter(fragments().map(load))).buffered(PARALLEL_LOADS);
        files
            .store
            .runtimes
            .shared(loads.try_collect().boxed())
            .await
    }

    pub(super) fn index_if_cached(
        &self,
        files: &Files,
        fragment: &Fragment,
        columns: &[usize],
    ) -> Option<Arc<KeyIndex>> {
        fragment.has_read_deletions().then_some(())?;
        files.cached_index(&self.layout, &fragment.file, columns)
    }
}

impl Lookup {
    /// The live rows that hold `value`.
    pub fn holders<'a>(&'a self, value: Key<'a>) -> impl Iterator<Item = Address> + 'a {
        // Newest first, since that is where rows that are often rewritten live.
        let indexes = self.indexes.iter().enumerate().rev();
        indexes.flat_map(move |(fragment, index)| {
            let addresses = index
                .holders(value)
                .map(move |offset| Address { fragment, offset });
            addresses.filter(|address| self.is_live(*address))
        })
    }

    /// Every live row.
    pub fn live_rows(&self) -> impl Iterator<Item = Address> + Send + '_ {
        let of_fragment = |fragment: usize| {
            let offsets = 0..self.indexes[fragment].list().len();
            offsets.map(move |offset| Address { fragment, offset })
        };
        let all = (0..self.indexes.len()).flat_map(of_fragment);
        all.filter(|address| self.is_live(*address))
    }

    pub fn is_live(&self, address: Address) -> bool {
        self.table.fragments[address.fragment].is_live(address.offset)
    }

    /// The live row with this key.
    pub fn find(&self, key: Key<'_>) -> Option<Address> {
        self.holders(key).next()
    }

    /// A row's value, unless it has a null in the group.
    pub fn value(&self, address: Address) -> Option<Key<'_>> {
        self.indexes[address.fragment].list().value(address.offset)
    }

    /// A row's value, in a group that has no nulls.
    pub fn key(&self, address: Address) -> Key<'_> {
        self.indexes[address.fragment].list().key(address.offset)
    }
}
