//! Finding the rows that a condition, or an upsert's `on`, is about, and noting what that read.
//!
//! Where a column must equal some values, the read is of those values and of the rows that hold them.
//! A later write then conflicts only if it changes one of those rows, or puts one with such a value.
//! Any other condition reads the whole table.

use std::collections::HashMap;

use arrow::array::{ArrayRef, BooleanArray, UInt32Array};
use arrow::compute::take;
use ferryline_formats::values::{KeyEncoder, KeyList};
use ferryline_protocol::{Facet, Group, GroupId, IndexKind, Key, Role, column_bit};
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringBitmap;

use super::rows::{PARALLEL_READS, RowLocation};
use super::table_draft::TableDraft;
use super::{Draft, Run};
use crate::error::{Error, Result};
use crate::query::read::distinct;
use crate::query::sql::{Equalities, Expression};
use crate::tables::table::{Address, Files, KeyIndex, live_rows};

/// The most keys that are made by combining the values of several columns.
const MAX_COMBINATIONS: usize = 1 << 16;

/// How well the values of a column are known to single rows out, worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Access {
    Scan,
    PartOfAGroup,
    Indexed,
    Unique,
}

impl Draft {
    /// The rows for which `condition` is true, ascending.
    pub(super) async fn matching(
        &mut self,
        table: usize,
        condition: &Expression,
    ) -> Result<Vec<RowLocation>> {
        let (equalities, layout) = (
            condition.equalities(),
            self.tables[table].stored.layout.clone(),
        );
        let key = layout.columns_of(GroupId::KEY);
        let columns = equalities
            .columns
            .iter()
            .filter(|(column, _)| layout.def.def.columns()[*column].kind.is_scalar());
        let (mut locations, unchecked) = if let Some(keys) = combinations(equalities, key)? {
            let found = distinct(&self.locate(table, &keys).await?);
            sorted_out(
                found,
                equalities.are_all && equalities.columns.len() == key.len(),
            )
        } else if let Some((column, values)) =
            columns.max_by_key(|(column, _)| self.access(table, *column))
        {
            let found = self.with_value(table, *column, values).await?;
            let (locations, mut unchecked) =
                sorted_out(found, equalities.are_all && equalities.columns.len() == 1);
            unchecked.extend(self.tables[table].drafted());
            (locations, unchecked)
        } else {
            let table = &self.tables[table];
            table.read_all(&mut self.reads);
            (
                table.scan(self.snapshot.files(), condition).await?,
                table.drafted(),
            )
        };
        let mut batches = self.tables[table].rows(self.snapshot.files(), &unchecked);
        while let Some((candidates, rows)) = batches.try_next().await? {
            let holds = condition.holds(&condition.project(&rows)?)?;
            locations.extend(picked(candidates.iter().copied(), &holds));
        }
        Ok(locations)
    }

    /// The stored rows that have one of `values` in a column, and that the draft leaves alone.
    async fn with_value(
        &mut self,
        table: usize,
        column: usize,
        values: &ArrayRef,
    ) -> Result<Vec<RowLocation>> {
        let mut wanted = KeyIndex::default();
        wanted.extend([values].into_iter())?;
        self.read_values(table, column, &[column], wanted.list());
        let builds_indexes = self.access(table, column) > Access::Scan;
        let found = self
            .stored_holders(table, &[column], &wanted, builds_indexes)
            .await?;
        Ok(found.into_iter().map(|(_, location)| location).collect())
    }

    /// The rows that have in `columns` what a row of `given` has, each with the first such row.
    /// `values` are those of `given` there.
    pub(super) async fn holding(
        &mut self,
        table: usize,
        columns: &[usize],
        given: &Run,
        values: &KeyIndex,
    ) -> Result<Vec<(u32, RowLocation)>> {
        let (files, best) = (
            self.snapshot.files().clone(),
            columns
                .iter()
                .max_by_key(|column| self.access(table, **column)),
        );
        match (columns, best) {
            ([only], _) => self.read_values(table, *only, columns, values.list()),
            (_, Some(best)) => self.read_values(
                table,
                *best,
                columns,
                &given.values_in(&files, &[*best]).await?,
            ),
            (_, None) => {}
        }
        let mut found = self.stored_holders(table, columns, values, true).await?;
        let (table, mut value) = (&self.tables[table], Vec::new());
        let drafted = table.drafted();
        let mut batches = table.rows(&files, &drafted);
        while let Some((locations, rows)) = batches.try_next().await? {
            let encoder = KeyEncoder::new(columns.iter().map(|at| rows.column(*at)));
            for (row, location) in locations.iter().enumerate() {
                let first = encoder
                    .encode(row, &mut value)?
                    .and_then(|value| values.first(Key::new(value)));
                found.extend(first.map(|first| (first, *location)));
            }
        }
        Ok(found)
    }

    /// Notes a read of which rows have these values in `column`, where the rows found also depend on
    /// all of `columns`.
    fn read_values(&mut self, table: usize, column: usize, columns: &[usize], values: &KeyList) {
        let (table, columns) = (
            &self.tables[table],
            columns.iter().fold(0, |set, at| set | column_bit(*at)),
        );
        if table.change.clears {
            return;
        }
        table.stored.layout.watch(columns);
        self.reads.add_columns(table.change.table, columns);
        for value in (0..values.len()).filter_map(|row| values.value(row)) {
            self.reads
                .add(table.change.table, Facet::Value(column), value);
        }
    }

    /// It reads each row that it finds.
    async fn stored_holders(
        &mut self,
        table: usize,
        columns: &[usize],
        values: &KeyIndex,
        builds_indexes: bool,
    ) -> Result<Vec<(u32, RowLocation)>> {
        let (table, files, mut found) = (&self.tables[table], self.snapshot.files(), Vec::new());
        let holders = table
            .holders(files, columns, values, builds_indexes)
            .await?;
        let addresses = Vec::from_iter(holders.iter().map(|(address, _)| *address));
        for ((address, first), key) in holders
            .into_iter()
            .zip(table.stored.keys_at(files, &addresses).await?.keys())
        {
            if table.change.touch(key).is_none() {
                table.read(&mut self.reads, Facet::Row, key);
                found.push((first, RowLocation::Stored(address)));
            }
        }
        Ok(found)
    }

    fn access(&self, table: usize, column: usize) -> Access {
        let def = self.tables[table].def();
        let of_group = |group: &Group| match (&group.columns[..], group.role) {
            (columns, _) if !columns.contains(&column) => Access::Scan,
            ([_], Role::Endpoint { .. }) => Access::Indexed,
            ([_], _) => Access::Unique,
            _ => Access::PartOfAGroup,
        };
        let mut indexes = self.snapshot.projection().indexes().iter();
        let name = &def.def.columns()[column].name;
        let has_btree = indexes.any(|index| {
            (index.table, &index.column, index.kind) == (def.id, name, IndexKind::Btree)
        });
        def.groups
            .iter()
            .map(of_group)
            .chain(has_btree.then_some(Access::Indexed))
            .max()
            .unwrap_or(Access::Scan)
    }
}

/// The rows that are known to match, and those that may.
fn sorted_out(found: Vec<RowLocation>, all_match: bool) -> (Vec<RowLocation>, Vec<RowLocation>) {
    if all_match {
        (found, Vec::new())
    } else {
        (Vec::new(), found)
    }
}

/// Every key that the condition allows, if it names each column of the key.
fn combinations(equalities: &Equalities, key: &[usize]) -> Result<Option<KeyList>> {
    let Some(parts) = key
        .iter()
        .map(|column| equalities.values(*column))
        .collect::<Option<Vec<_>>>()
    else {
        return Ok(None);
    };
    let count = parts
        .iter()
        .fold(1_usize, |count, values| count.saturating_mul(values.len()));
    if parts
        .iter()
        .all(|values| count > values.len().max(MAX_COMBINATIONS))
    {
        return Ok(None);
    }
    let (mut columns, mut step, mut keys) = (Vec::new(), 1, KeyList::default());
    for values in parts {
        let picks =
            UInt32Array::from_iter_values((0..count).map(|at| (at / step % values.len()) as u32));
        columns.push(take(values, &picks, None).map_err(Error::internal)?);
        step *= values.len();
    }
    keys.extend(columns.iter())?;
    Ok(Some(keys))
}

impl TableDraft {
    /// Its own rows, ascending.
    fn drafted(&self) -> Vec<RowLocation> {
        let mut drafted = Vec::from_iter(self.change.rows().map(RowLocation::Drafted));
        drafted.sort_unstable();
        drafted
    }

    /// The stored rows that meet a condition, and that the draft leaves alone.
    async fn scan(&self, files: &Files, condition: &Expression) -> Result<Vec<RowLocation>> {
        if self.change.clears {
            return Ok(Vec::new());
        }
        let mut touched: HashMap<usize, RoaringBitmap> = HashMap::new();
        for key in self.change.keys().keys() {
            if let Some(address) = self.by_key.find(key).await? {
                (touched.entry(address.fragment).or_default()).insert(address.offset);
            }
        }
        let scan = |at| {
            self.scan_fragment(
                files,
                at,
                touched.remove(&at).unwrap_or_default(),
                condition,
            )
        };
        let scans: Vec<_> = (0..self.stored.fragments.len()).map(scan).collect();
        let scans = stream::iter(scans).buffered(PARALLEL_READS);
        scans.try_concat().await
    }

    /// Reads only the condition's columns. A row that is gone is left out before the condition
    /// sees it, or it could still cause a division by zero.
    async fn scan_fragment(
        &self,
        files: &Files,
        fragment: usize,
        touched: RoaringBitmap,
        condition: &Expression,
    ) -> Result<Vec<RowLocation>> {
        let stored = &self.stored.fragments[fragment];
        let gone = touched | stored.deletions(files).await?;
        let batches = files.columns(&self.stored.layout, &stored.file, condition.columns());
        let (mut batches, mut start, mut locations) = (batches.await?, 0, Vec::new());
        while let Some(batch) = batches.try_next().await? {
            let offsets = start..start + batch.num_rows() as u32;
            start = offsets.end;
            let holds = condition.holds(&live_rows(&batch, offsets.start, &gone)?)?;
            let offsets = picked(offsets.filter(|at| !gone.contains(*at)), &holds);
            locations
                .extend(offsets.map(|offset| RowLocation::Stored(Address { fragment, offset })));
        }
        Ok(locations)
    }
}

fn picked<T>(items: impl Iterator<Item = T>, mask: &BooleanArray) -> impl Iterator<Item = T> {
    let pairs = items.zip(mask);
    pairs.filter_map(|(item, pick)| (pick == Some(true)).then_some(item))
}
