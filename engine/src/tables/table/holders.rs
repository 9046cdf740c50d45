//! Finding the rows that hold some values in any columns, a few fragments at a time.

use std::sync::Arc;

use ferryline_formats::values::{KeyEncoder, KeyList};
use ferryline_protocol::{GroupId, Key};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Address, Files, KeyIndex, Table};
use crate::error::Result;

/// Each may hold a column in memory.
const PARALLEL_FRAGMENTS: usize = 32;

/// About what a row takes in the indexes of its key and of one other column.
const INDEXED_ROW_BYTES: usize = 128;

/// A live row, and the first position of its value among those that were looked for.
pub type Holder = (Address, u32);

impl Table {
    /// The live rows that have one of `values` in `columns`, ascending. With `builds_indexes`, each
    /// fragment's index of those columns is cached for the next time, and otherwise they are scanned.
    pub async fn holders(
        self: &Arc<Self>,
        files: &Files,
        columns: &[usize],
        values: &KeyIndex,
        builds_indexes: bool,
    ) -> Result<Vec<Holder>> {
        let (mut found, mut unread) = (Vec::new(), Vec::new());
        for (position, fragment) in self.fragments.iter().enumerate() {
            match self.index_if_cached(files, fragment, columns) {
                Some(index) => found.extend(self.probe(position, &index, values)),
                None => unread.push(position),
            }
        }
        let search = async |position: usize| match builds_indexes {
            true => Ok(self.probe(
                position,
                &self.indexes(files, columns, &[position]).await?[0],
                values,
            )),
            false => self.scan(files, position, columns, values).await,
        };
        let searches = stream::iter(Vec::from_iter(unread.into_iter().map(search)));
        found.extend(searches.buffered(PARALLEL_FRAGMENTS).try_concat().await?);
        found.sort_unstable();
        Ok(found)
    }

    /// It goes through the shorter of the two lists.
    fn probe(&self, fragment: usize, index: &KeyIndex, values: &KeyIndex) -> Vec<Holder> {
        let (stored, wanted) = (index.list(), values.list());
        let mut found: Vec<(u32, u32)> = match wanted.len() <= stored.len() {
            true => values
                .distinct()
                .flat_map(|(at, value)| index.holders(value).map(move |offset| (offset, at)))
                .collect(),
            false => (0..stored.len())
                .filter_map(|offset| Some((offset, values.first(stored.value(offset)?)?)))
                .collect(),
        };
        found.retain(|(offset, _)| self.fragments[fragment].is_live(*offset));
        found
            .into_iter()
            .map(|(offset, value)| (Address { fragment, offset }, value))
            .collect()
    }

    async fn scan(
        &self,
        files: &Files,
        fragment: usize,
        columns: &[usize],
        values: &KeyIndex,
    ) -> Result<Vec<Holder>> {
        let stored = &self.fragments[fragment];
        let (mut batches, dead) = futures::try_join!(
            files.columns(&self.layout, &stored.file, columns),
            stored.deletions(files)
        )?;
        let (mut found, mut offsets, mut value) = (Vec::new(), 0.., Vec::new());
        while let Some(batch) = batches.try_next().await? {
            let encoder = KeyEncoder::new(batch.columns().iter());
            for (row, offset) in (0..batch.num_rows()).zip(&mut offsets) {
                let wanted = encoder
                    .encode(row, &mut value)?
                    .and_then(|value| values.first(Key::new(value)));
                found.extend(
                    wanted
                        .filter(|_| !dead.contains(offset))
                        .map(|at| (Address { fragment, offset }, at)),
                );
            }
            tokio::task::yield_now().await;
        }
        Ok(found)
    }

    /// The keys of the rows at these addresses, which ascend.
    pub async fn keys_at(&self, files: &Files, addresses: &[Address]) -> Result<KeyList> {
        let by_fragment = addresses.chunk_by(|one, next| one.fragment == next.fragment);
        let reads = Vec::from_iter(by_fragment.map(|rows| self.keys_in_one(files, rows)));
        let (mut keys, mut reads) = (
            KeyList::default(),
            stream::iter(reads).buffered(PARALLEL_FRAGMENTS),
        );
        while let Some(more) = reads.try_next().await? {
            more.all_encoded()
                .try_for_each(|key| keys.push(Some(key)))?;
        }
        Ok(keys)
    }

    /// A file's whole index saves later writes a round trip, as long as all the table's can stay cached.
    async fn keys_in_one(&self, files: &Files, rows: &[Address]) -> Result<KeyList> {
        let (mut keys, columns) = (KeyList::default(), self.layout.columns_of(GroupId::KEY));
        let (position, fit) = (
            rows[0].fragment,
            files.store.settings.index_cache_bytes / INDEXED_ROW_BYTES,
        );
        let fragment = &self.fragments[position];
        if self.pin.rows <= fit as u64
            || !fragment.file.is_filtered()
            || self.index_if_cached(files, fragment, columns).is_some()
        {
            let index = self.indexes(files, columns, &[position]).await?.remove(0);
            rows.iter()
                .try_for_each(|row| keys.push_from(index.list(), row.offset))?;
        } else {
            let offsets = rows.iter().map(|row| row.offset).collect();
            keys.extend(
                files
                    .take_columns(&self.layout, &fragment.file, offsets, columns)
                    .await?
                    .columns()
                    .iter(),
            )?;
        }
        Ok(keys)
    }
}
