//! One table of a draft: its stored rows, the write's changes to them, and what those add to a footprint.

use std::collections::HashSet;
use std::sync::Arc;

use ferryline_protocol::{Facet, GroupId, Key, KeySet, Role, TableDef, column_bit};
use futures::future::{try_join, try_join_all};

use super::read_ahead::ReadAhead;
use super::redo::PatchedKey;
use super::{FirstTouch, RowRef, Run, TableChange};
use crate::error::Result;
use crate::tables::table::{Files, Finder, Holder, KeyIndex, Lookup, Table};

pub struct TableDraft {
    pub stored: Arc<Table>,
    pub by_key: Finder,
    /// One for each unique group.
    pub by_unique: Vec<Finder>,
    pub change: TableChange,
    /// Whether it deletes, by key, a row that the snapshot has.
    pub deletes_stored: bool,
    /// Whether it takes nodes away, and leaves some edge types to be checked for edges at them.
    pub leaves_edges: bool,
    /// What it takes to redo its upserts.
    pub patched: Vec<PatchedKey>,
    /// Its rows that keep the unique value of the stored row that they replace.
    pub keeps: HashSet<(GroupId, RowRef)>,
    /// Stored rows that later operations will want.
    pub read_ahead: Option<Box<ReadAhead>>,
}

impl TableDraft {
    pub(super) fn new(stored: Arc<Table>, files: &Files) -> Self {
        let unique = stored.layout.distinct[1..].iter();
        Self {
            by_key: stored.finder(files),
            by_unique: unique
                .map(|(group, _)| stored.finder_by(files, *group))
                .collect(),
            keeps: HashSet::new(),
            read_ahead: None,
            deletes_stored: false,
            leaves_edges: false,
            patched: Vec::new(),
            change: TableChange::new(stored.pin.table),
            stored,
        }
    }

    pub fn def(&self) -> &Arc<TableDef> {
        &self.stored.layout.def
    }

    /// The stored rows by one group. After an overwrite there are none.
    pub async fn lookup(&self, files: &Files, group: GroupId) -> Result<Lookup> {
        match self.change.clears {
            true => Ok(self.stored.empty_lookup()),
            false => self.stored.lookup(files, group).await,
        }
    }

    /// The stored rows that have one of `values` in `columns`, ascending, as [`Table::holders`] gives them.
    pub async fn holders(
        &self,
        files: &Files,
        columns: &[usize],
        values: &KeyIndex,
        builds_indexes: bool,
    ) -> Result<Vec<Holder>> {
        let (mut found, mut finders) = (Vec::new(), self.by_unique.iter().chain([&self.by_key]));
        match finders.find(|finder| finder.columns() == columns) {
            _ if self.change.clears => {}
            None => {
                found = self
                    .stored
                    .holders(files, columns, values, builds_indexes)
                    .await?
            }
            Some(finder) => {
                found = finder
                    .holders(
                        values
                            .distinct()
                            .map(|(first, value)| (first, value.bytes())),
                    )
                    .await?;
                found.sort_unstable();
            }
        }
        Ok(found)
    }

    /// Reads all at once what putting and checking a run's rows will look up.
    pub async fn prefetch(&self, run: &Run, with_keys: bool) -> Result<()> {
        let keys = self
            .by_key
            .prefetch(run.keys().all_encoded().filter(|_| with_keys));
        if self.by_unique.is_empty() {
            return keys.await;
        }
        let unique = self.by_unique.iter().map(|finder| {
            finder.prefetch(run.values(finder.group()).present().map(|(_, value)| value))
        });
        Box::pin(try_join(keys, try_join_all(Vec::from_iter(unique))))
            .await
            .map(drop)
    }

    /// A [`lookup`](Self::lookup) by one group, and the one that gives those rows' keys.
    pub async fn lookup_with_keys(
        &self,
        files: &Files,
        group: GroupId,
    ) -> Result<(Lookup, Lookup)> {
        futures::try_join!(self.lookup(files, group), self.lookup(files, GroupId::KEY))
    }

    /// Notes a read of the stored rows. After an overwrite, nothing depends on them.
    pub fn read(&self, reads: &mut KeySet, facet: Facet, key: Key<'_>) {
        if !self.change.clears {
            reads.add(self.change.table, facet, key);
        }
    }

    /// Like [`read`](Self::read), for all of them.
    pub fn read_all(&self, reads: &mut KeySet) {
        if !self.change.clears {
            reads.add_table(self.change.table);
        }
    }

    pub(super) fn into_change(mut self) -> TableChange {
        self.change.lookups = self
            .by_unique
            .into_iter()
            .chain([self.by_key])
            .filter_map(Finder::into_lookups)
            .collect();
        self.change
    }

    /// Whether committing it would change a row of the snapshot.
    pub(super) fn has_work(&self) -> bool {
        let mut touches = self.change.touches().iter();
        (self.change.clears && self.stored.pin.rows > 0)
            || self.deletes_stored
            || self.change.unlisted().is_some()
            || touches.any(|touch| touch.row.is_some() || touch.first != FirstTouch::Delete)
    }

    /// Adds to `marks` each row that it touches, with its values in every group if `with_values`.
    pub(super) fn mark(&self, marks: &mut KeySet, with_values: bool) {
        let change = &self.change;
        if change.clears || change.unlisted().is_some() {
            marks.add_table(change.table);
        }
        for (position, touch) in change.touches().iter().enumerate() {
            if marks.covers(change.table) {
                return;
            }
            let key = change.key(position);
            marks.add(change.table, Facet::Row, key);
            match touch.row {
                _ if !with_values => {}
                None => marks.add(change.table, Facet::Presence, key),
                Some(row) => {
                    for group in self.def().groups.iter().filter(|g| g.id != GroupId::KEY) {
                        if let Some(value) = change.run(row).value(group.id, row.row) {
                            marks.add(change.table, Facet::Holders(group.id), value);
                            if group.role == Role::Unique && !self.keeps.contains(&(group.id, row))
                            {
                                marks.add(change.table, Facet::Claim(group.id), value);
                            }
                        }
                    }
                }
            }
        }
    }

    /// Lists the values that it puts in the columns which other writes look rows up by. In any other
    /// column, it counts as putting any value.
    pub(super) fn mark_values(&self, marks: &mut KeySet) {
        let (change, watched) = (&self.change, self.stored.layout.watched());
        if !change.redos.is_empty() {
            return marks.add_columns(
                change.table,
                change
                    .redos
                    .iter()
                    .fold(0, |set, redo| set | redo.columns()),
            );
        }
        let columns = self.def().def.columns().iter().enumerate();
        let listed = columns
            .filter(|(at, column)| watched & column_bit(*at) != 0 && column.kind.is_scalar());
        for run in change.runs.iter().filter(|run| run.len() > 0) {
            marks.add_columns(change.table, !watched);
            for (column, _) in listed.clone() {
                match run
                    .held_values(&[column])
                    .filter(|_| !marks.covers(change.table))
                {
                    Some(Ok(values)) => (0..values.len())
                        .filter_map(|row| values.value(row))
                        .for_each(|value| marks.add(change.table, Facet::Value(column), value)),
                    _ => marks.add_columns(change.table, column_bit(column)),
                }
            }
        }
    }
}
