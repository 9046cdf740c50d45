//! Some rows of one table version, and their keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferryline_protocol::{GroupId, Key};
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringBitmap;

use super::Version;
use crate::error::Result;
use crate::tables::table::{Address, KeyIndex};

/// From this share of a file's rows on, its whole index is built, and cached for the next page.
const SHARE_FOR_AN_INDEX: u64 = 16;
const PARALLEL_READS: usize = 32;

pub struct RowSet {
    version: Option<Version>,
    by_fragment: BTreeMap<usize, RoaringBitmap>,
}

impl RowSet {
    pub(super) fn empty(version: Option<Version>) -> Self {
        let by_fragment = BTreeMap::new();
        Self {
            version,
            by_fragment,
        }
    }

    pub(super) fn add(&mut self, fragment: usize, offsets: RoaringBitmap) {
        *self.by_fragment.entry(fragment).or_default() |= offsets;
    }

    pub fn is_empty(&self) -> bool {
        self.by_fragment.is_empty()
    }

    /// In order.
    pub fn addresses(&self) -> impl Iterator<Item = Address> + Send + '_ {
        self.addresses_from(Address {
            fragment: 0,
            offset: 0,
        })
    }

    pub fn addresses_from(&self, start: Address) -> impl Iterator<Item = Address> + Send + '_ {
        self.by_fragment
            .range(start.fragment..)
            .flat_map(move |(&fragment, offsets)| {
                let first = if fragment == start.fragment {
                    start.offset
                } else {
                    0
                };
                offsets
                    .range(first..)
                    .map(move |offset| Address { fragment, offset })
            })
    }

    /// Reads no more of a large file's key columns than these rows need.
    pub async fn keys(&self) -> Result<RowKeys<'_>> {
        let mut reads = Vec::new();
        for (fragment, offsets) in &self.by_fragment {
            reads.extend(
                self.version
                    .as_ref()
                    .map(|version| keys_of(version, *fragment, offsets)),
            );
        }
        let parts = stream::iter(reads).buffered(PARALLEL_READS);
        parts.try_collect().await.map(RowKeys)
    }
}

pub struct RowKeys<'a>(BTreeMap<usize, Part<'a>>);

struct Part<'a> {
    offsets: &'a RoaringBitmap,
    index: Arc<KeyIndex>,
    /// Whether the index is of the whole file, and not of these rows alone.
    is_whole: bool,
}

async fn keys_of<'a>(
    version: &Version,
    fragment: usize,
    offsets: &'a RoaringBitmap,
) -> Result<(usize, Part<'a>)> {
    let Version { files, table, .. } = version;
    let (layout, file) = (&table.layout, &table.fragments[fragment].file);
    let columns = layout.columns_of(GroupId::KEY);
    let is_whole = offsets.len() * SHARE_FOR_AN_INDEX >= u64::from(file.rows) && !file.is_small()
        || files.cached_index(layout, file, columns).is_some();
    let index = if is_whole {
        let (owned, layout, file) = (files.clone(), layout.clone(), file.clone());
        let building = async move {
            owned
                .index(&layout, &file, layout.columns_of(GroupId::KEY))
                .await
        };
        files.store.runtimes.shared(building).await?
    } else {
        let keys = files
            .take_columns(layout, file, offsets.iter().collect(), columns)
            .await?;
        let mut index = KeyIndex::with_capacity(keys.num_rows());
        index.extend(keys.columns().iter())?;
        Arc::new(index)
    };
    Ok((
        fragment,
        Part {
            offsets,
            index,
            is_whole,
        },
    ))
}

impl RowKeys<'_> {
    /// The key of one of the rows.
    pub fn key(&self, row: Address) -> Key<'_> {
        let part = &self.0[&row.fragment];
        let position = match part.is_whole {
            true => row.offset,
            false => part.offsets.rank(row.offset) as u32 - 1,
        };
        part.index.list().key(position)
    }

    /// Which of the rows has this key.
    pub fn find(&self, key: Key<'_>) -> Option<Address> {
        self.0.iter().find_map(|(&fragment, part)| {
            let offset = match part.is_whole {
                true => part
                    .index
                    .holders(key)
                    .find(|offset| part.offsets.contains(*offset)),
                false => part.offsets.select(part.index.first(key)?),
            };
            Some(Address {
                fragment,
                offset: offset?,
            })
        })
    }
}
