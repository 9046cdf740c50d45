//! The index of one group of columns in one run of rows: value to offsets, and offset to value.

use std::sync::Arc;

use arrow::array::ArrayRef;
use ferryline_formats::values::{KeyEncoder, KeyList};
use ferryline_protocol::Key;
use hashbrown::hash_table::{Entry, HashTable};

use crate::error::Result;
use crate::resources::pacing::pace;

/// In `next`: no further row holds the value.
const END: u32 = u32::MAX;

/// Values are kept in full, so a hit is exact. A row costs about 16 bytes more than its value.
#[derive(Default)]
pub struct KeyIndex {
    list: KeyList,
    /// The first row that holds each value.
    firsts: HashTable<u32>,
    /// Links the rows that hold the same value.
    next: Vec<u32>,
}

impl KeyIndex {
    pub fn with_capacity(rows: usize) -> Self {
        Self {
            list: KeyList::default(),
            firsts: HashTable::with_capacity(rows),
            next: Vec::with_capacity(rows),
        }
    }

    /// The index of the values of `list`.
    pub async fn of(list: KeyList) -> Self {
        let rows = list.len() as usize;
        let mut index = Self {
            list,
            firsts: HashTable::with_capacity(rows),
            next: vec![END; rows],
        };
        for row in 0..index.list.len() {
            index.link(row, index.list.value(row).map(Key::hash_code));
            pace(row as usize).await;
        }
        index
    }

    /// Makes room for more rows. Growing on the way would hash every value again.
    pub fn reserve(&mut self, rows: usize) {
        self.next.reserve(rows);
        self.firsts
            .reserve(rows, |row| self.list.key(*row).hash_code());
    }

    /// Adds a row for each row of these columns.
    pub fn extend<'a>(&mut self, columns: impl Iterator<Item = &'a ArrayRef>) -> Result<()> {
        let encoder = KeyEncoder::new(columns);
        let mut value = Vec::new();
        for row in 0..encoder.rows() {
            self.push(encoder.encode(row, &mut value)?.map(Key::new))?;
        }
        Ok(())
    }

    /// Adds one row.
    pub fn push(&mut self, value: Option<Key<'_>>) -> Result<()> {
        let row = self.list.len();
        self.list.push(value.map(Key::bytes))?;
        self.next.push(END);
        self.link(row, value.map(Key::hash_code));
        Ok(())
    }

    fn link(&mut self, row: u32, hash: Option<u64>) {
        let Some(hash) = hash else {
            return;
        };
        let is_same = |other: &u32| self.list.bytes(*other) == self.list.bytes(row);
        match self
            .firsts
            .entry(hash, is_same, |other| self.list.key(*other).hash_code())
        {
            Entry::Vacant(vacant) => drop(vacant.insert(row)),
            Entry::Occupied(first) => {
                self.next[row as usize] =
                    std::mem::replace(&mut self.next[*first.get() as usize], row);
            }
        }
    }

    /// Gives back spare capacity, for an index that is about to be cached.
    pub fn freeze(mut self) -> Arc<Self> {
        self.list.shrink_to_fit();
        self.next.shrink_to_fit();
        let rehash = |row: &u32| self.list.key(*row).hash_code();
        self.firsts.shrink_to_fit(rehash);
        Arc::new(self)
    }

    /// The values by offset.
    pub fn list(&self) -> &KeyList {
        &self.list
    }

    /// The lowest offset that holds `value`.
    pub fn first(&self, value: Key<'_>) -> Option<u32> {
        let holds = |row: &u32| self.list.bytes(*row) == value.bytes();
        self.firsts.find(value.hash_code(), holds).copied()
    }

    /// Each value once, with the lowest offset that holds it, in the order of those.
    pub fn distinct(&self) -> impl Iterator<Item = (u32, Key<'_>)> {
        let values = (0..self.list.len()).filter_map(|row| Some((row, self.list.value(row)?)));
        values.filter(|(row, value)| self.first(*value) == Some(*row))
    }

    /// Every offset that holds `value`, in no particular order.
    pub fn holders(&self, value: Key<'_>) -> impl Iterator<Item = u32> + use<'_> {
        let following = |row: &u32| Some(self.next[*row as usize]).filter(|next| *next != END);
        std::iter::successors(self.first(value), following)
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        let links = self.next.capacity() * size_of::<u32>();
        self.list.memory() + self.firsts.allocation_size() + links
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::StringArray;

    use super::*;

    fn index_of(columns: &[&[Option<&str>]]) -> KeyIndex {
        let array = |cells: &&[Option<&str>]| Arc::new(StringArray::from(cells.to_vec())) as _;
        let columns: Vec<ArrayRef> = columns.iter().map(array).collect();
        let mut index = KeyIndex::default();
        index.extend(columns.iter()).unwrap();
        index
    }

    fn sharing_a_value_with(index: &KeyIndex, row: u32) -> Vec<u32> {
        let mut rows: Vec<u32> = index.holders(index.list().value(row).unwrap()).collect();
        rows.sort_unstable();
        rows
    }

    #[test]
    fn repeats_are_chained_and_a_null_is_not_an_empty_string() {
        let index = index_of(&[&[Some("a"), None, Some(""), Some("a"), Some("b"), Some("a")]]);
        assert_eq!(sharing_a_value_with(&index, 3), [0, 3, 5]);
        assert_eq!(sharing_a_value_with(&index, 2), [2]);
        assert_eq!(index.list().value(1), None);
        assert_eq!(index.first(Key::new(b"c")), None);
    }

    #[test]
    fn the_boundary_between_columns_is_part_of_the_value() {
        let index = index_of(&[&[Some("ab"), Some("a")], &[Some("c"), Some("bc")]]);
        assert_eq!(sharing_a_value_with(&index, 0), [0]);
    }
}
