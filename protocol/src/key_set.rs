//! Sets of keys, by their hashes: what a write read, or what it wrote.

use nohash_hasher::IntSet;
use serde::{Deserialize, Serialize};

use crate::{GroupId, Key, TableId};

/// What about a value was read or written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Facet {
    /// The row with this key, present or absent. Written by any put or delete of the key.
    Row,
    /// That the row with this key exists. Written only by deleting it.
    Presence,
    /// Which rows hold this value in a group: a unique value, or the edges at a node.
    /// Written by putting a row with the value.
    Holders(GroupId),
    /// That no row has newly taken this unique value. Written by putting a row with the value, unless
    /// the row had it.
    Claim(GroupId),
    /// Which rows hold this value in the column at this position. Written by putting a row with the
    /// value, or by a write that does not [list](KeySet::add_columns) its values there.
    Value(usize),
}

/// The hash of a table, a facet and a value. A collision costs a needless retry, never a wrong result.
pub(crate) type Mark = u64;

fn mark(table: TableId, facet: Facet, key: Key<'_>) -> Mark {
    const ODD_MIXER: u64 = 0x9e37_79b9_7f4a_7c15;
    let facet = match facet {
        Facet::Row => 0,
        Facet::Presence => 1,
        Facet::Holders(group) => 2 + 2 * group.index() as u64,
        Facet::Claim(group) => 3 + 2 * group.index() as u64,
        Facet::Value(column) => !(column as u64),
    };
    key.hash_code() ^ table.0 ^ facet.wrapping_mul(ODD_MIXER)
}

/// How much of one table is marked.
#[derive(Debug, Clone)]
pub(crate) enum Extent {
    Whole,
    /// Also a set of columns: those read by value, or those whose written values are not listed.
    Some(IntSet<Mark>, ColumnSet),
}

/// Columns by position. Those that are 64 apart share a bit.
pub type ColumnSet = u64;

/// The set of one column.
pub fn column_bit(position: usize) -> ColumnSet {
    1 << (position % ColumnSet::BITS as usize)
}

/// One half of a footprint: the reads or the writes, table by table.
#[derive(Debug, Clone)]
pub struct KeySet {
    tables: Vec<(TableId, Extent)>,
    cap: usize,
    /// Marks mean something only among the sets of one store handle, which share this.
    seed: u64,
    listed: Option<Box<Listing>>,
}

/// What a [`KeySet`] holds, by value, for a process that hashes differently.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Listing {
    values: Vec<(TableId, Facet, Vec<u8>)>,
    whole_tables: Vec<TableId>,
    columns: Vec<(TableId, ColumnSet)>,
}

impl Default for KeySet {
    fn default() -> Self {
        Self::new(usize::MAX, 0)
    }
}

impl KeySet {
    /// An empty set in which a table with more than `cap` hashes counts as wholly included.
    pub fn new(cap: usize, seed: u64) -> Self {
        Self {
            tables: Vec::new(),
            cap,
            seed,
            listed: None,
        }
    }

    /// From now on it keeps the values that are added too.
    pub fn keep_values(&mut self) {
        self.listed.get_or_insert_default();
    }

    /// Its values, if it has kept them.
    pub fn listing(&self) -> Option<Listing> {
        let values = self.listed.as_ref()?.values.iter();
        let tables = self.iter().map(|(table, _)| table);
        Some(Listing {
            values: values
                .filter(|(table, ..)| !self.covers(*table))
                .cloned()
                .collect(),
            columns: self
                .iter()
                .map(|(table, _)| (table, self.columns(table)))
                .collect(),
            whole_tables: tables.filter(|table| self.covers(*table)).collect(),
        })
    }

    /// Adds all that another process's set held.
    pub fn add_listing(&mut self, listing: &Listing) {
        listing
            .whole_tables
            .iter()
            .for_each(|table| self.add_table(*table));
        for (table, facet, value) in &listing.values {
            self.add(*table, *facet, Key::new(value));
        }
        for (table, columns) in &listing.columns {
            self.add_columns(*table, *columns);
        }
    }

    /// Adds one facet of one value.
    pub fn add(&mut self, table: TableId, facet: Facet, key: Key<'_>) {
        let (cap, mark) = (self.cap, mark(table, facet, key) ^ self.seed);
        let extent = self.extent_mut(table);
        let Extent::Some(marks, _) = extent else {
            return;
        };
        marks.insert(mark);
        if marks.len() > cap {
            *extent = Extent::Whole;
        }
        if let Some(listed) = &mut self.listed {
            listed.values.push((table, facet, key.bytes().to_vec()));
        }
    }

    /// Adds columns. A read set depends on which rows hold some values in them, and a write set may put
    /// any value there.
    pub fn add_columns(&mut self, table: TableId, more: ColumnSet) {
        if let Extent::Some(_, columns) = self.extent_mut(table) {
            *columns |= more;
        }
    }

    /// The columns of a table that it reads by value.
    pub fn columns(&self, table: TableId) -> ColumnSet {
        match self.extent(table) {
            Some(Extent::Some(_, columns)) => *columns,
            _ => 0,
        }
    }

    /// Adds everything in a table.
    pub fn add_table(&mut self, table: TableId) {
        *self.extent_mut(table) = Extent::Whole;
    }

    /// Unmarks everything in a table.
    pub fn remove_table(&mut self, table: TableId) {
        self.tables.retain(|(id, _)| *id != table);
    }

    /// Adds all of `other`, regardless of the cap.
    pub fn extend(&mut self, other: &Self) {
        for (table, theirs) in &other.tables {
            match (self.extent_mut(*table), theirs) {
                (Extent::Some(ours, columns), Extent::Some(theirs, more)) => {
                    ours.extend(theirs);
                    *columns |= more;
                }
                (ours, _) => *ours = Extent::Whole,
            }
        }
    }

    /// The same tables, each marked whole.
    pub fn whole_tables(&self) -> Self {
        let tables = self.iter().map(|(table, _)| (table, Extent::Whole));
        Self {
            tables: tables.collect(),
            ..Self::new(self.cap, self.seed)
        }
    }

    /// Unmarks everything.
    pub fn clear(&mut self) {
        self.tables.clear();
    }

    /// Whether a read set and a write set have anything in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.iter()
            .any(|(table, ours)| match (ours, other.extent(table)) {
                (_, None) => false,
                (Extent::Some(ours, columns), Some(Extent::Some(theirs, others))) => {
                    columns & others != 0 || !ours.is_disjoint(theirs)
                }
                _ => true,
            })
    }

    /// Whether nothing is marked.
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    /// Whether this table is marked whole.
    pub fn covers(&self, table: TableId) -> bool {
        matches!(self.extent(table), Some(Extent::Whole))
    }

    /// Whether any table is marked whole.
    pub fn covers_a_table(&self) -> bool {
        let mut extents = self.iter();
        extents.any(|(_, extent)| matches!(extent, Extent::Whole))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (TableId, &Extent)> {
        self.tables.iter().map(|(table, extent)| (*table, extent))
    }

    fn extent(&self, table: TableId) -> Option<&Extent> {
        let position = self.position(table).ok()?;
        Some(&self.tables[position].1)
    }

    fn extent_mut(&mut self, table: TableId) -> &mut Extent {
        let position = self.position(table).unwrap_or_else(|vacant| {
            let empty = Extent::Some(IntSet::default(), 0);
            self.tables.insert(vacant, (table, empty));
            vacant
        });
        &mut self.tables[position].1
    }

    fn position(&self, table: TableId) -> Result<usize, usize> {
        self.tables.binary_search_by_key(&table, |(id, _)| *id)
    }
}
