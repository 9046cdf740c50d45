//! A snapshot with one write's changes laid over it, which notes everything that it reads.

use std::sync::Arc;

use ferryline_protocol::{
    Authorship, Claim, Counts, Error, ErrorCode, Facet, GroupId, Key, Marks, Mode, Result,
    TableDef, TableId,
};

use super::violations::Violations;
use super::{Entry, FirstTouch, Prepared, RowRef, Run, TableChange, Violation, pace};
use crate::Snapshot;
use crate::table::{KeyIndex, Lookup, Table};
use crate::values::KeyList;

/// The most that one write may hold in memory. It keeps a batch within Arrow's 32-bit offsets.
const MAX_UNSTAGED_BYTES: usize = 1 << 30;

pub struct Draft {
    pub(super) snapshot: Snapshot,
    pub(super) tables: Vec<TableDraft>,
    pub(super) reads: Marks,
    pub(super) violations: Violations,
    counts: Counts,
}

pub(super) struct TableDraft {
    pub stored: Arc<Table>,
    pub by_key: Lookup,
    pub change: TableChange,
}

impl TableDraft {
    pub fn def(&self) -> &Arc<TableDef> {
        &self.stored.layout.def
    }
}

impl Draft {
    /// A draft that fails at its first violation.
    pub fn new(snapshot: Snapshot) -> Self {
        Self {
            reads: Marks::capped(snapshot.engine().settings.max_footprint_keys),
            snapshot,
            tables: Vec::new(),
            violations: Violations::Fail,
            counts: Counts::default(),
        }
    }

    /// Notes up to `limit` violations instead of failing, for a load that sets rows aside.
    pub fn collect_violations(&mut self, limit: usize) {
        let found = Vec::new();
        self.violations = Violations::Collect { found, limit };
    }

    pub fn take_violations(&mut self) -> Vec<Violation> {
        self.violations.take()
    }

    /// Forgets the changes. What was read still counts, since it decided what is played next.
    pub fn start_over(&mut self) {
        self.tables.clear();
        self.counts = Counts::default();
    }

    pub fn count_rejected(&mut self, rows: usize) {
        self.counts.rejected = rows as u64;
    }

    /// The table's position in `self.tables`. Loading its key indexes here, even for a write
    /// that reads nothing, keeps that work and its failures out of the shared batch.
    pub(super) async fn open(&mut self, id: TableId) -> Result<usize> {
        if let Some(position) = self.tables.iter().position(|t| t.change.table == id) {
            return Ok(position);
        }
        let stored = self.snapshot.table(id).await?.clone();
        self.tables.push(TableDraft {
            by_key: stored.lookup(self.snapshot.files(), GroupId::KEY).await?,
            change: TableChange::new(id),
            stored,
        });
        Ok(self.tables.len() - 1)
    }

    /// Inserts or upserts the rows of `run` that `include` picks.
    pub async fn put(
        &mut self,
        mode: Mode,
        run: &Arc<Run>,
        include: impl Fn(u32) -> bool,
    ) -> Result<()> {
        let table = self.open(run.layout.def.id).await?;
        let runs = &mut self.tables[table].change.runs;
        let position = runs.len() as u32;
        runs.push(run.clone());
        for row in (0..run.len()).filter(|row| include(*row)) {
            let key = run.key(row);
            self.put_row(table, mode, key, RowRef { run: position, row })?;
            pace(row as usize).await;
        }
        Ok(())
    }

    fn put_row(&mut self, table: usize, mode: Mode, key: Key<'_>, row: RowRef) -> Result<()> {
        let table = &mut self.tables[table];
        let Some(touch) = table.change.touch_mut(key) else {
            if mode == Mode::Upsert {
                return table.change.add(key, FirstTouch::Upsert, Some(row));
            }
            self.reads.add(table.change.table, Facet::Row, key);
            if table.by_key.find(key).is_some() {
                return self.violations.add(Violation::key_taken(table, row));
            }
            self.counts.inserted += 1;
            return table.change.add(key, FirstTouch::Insert, Some(row));
        };
        match touch.row {
            None => self.counts.inserted += 1,
            Some(_) if mode == Mode::Insert => {
                return self.violations.add(Violation::key_repeated(table, row));
            }
            Some(earlier) if earlier.run == row.run => self.counts.duplicates += 1,
            Some(_) => self.counts.updated += 1,
        }
        touch.row = Some(row);
        Ok(())
    }

    /// Deletes rows by key, and every edge at a deleted node.
    pub async fn delete(&mut self, id: TableId, keys: &KeyList) -> Result<()> {
        let table = self.open(id).await?;
        for (position, key) in keys.keys().enumerate() {
            self.delete_row(table, key)?;
            pace(position).await;
        }
        let def = self.tables[table].def().clone();
        for (edges, end) in def.incident.iter().filter(|_| keys.len() > 0) {
            let edges = self.open(*edges).await?;
            let attached = self.edges_at(edges, *end, keys).await?;
            (attached.keys()).try_for_each(|edge| self.delete_row(edges, edge))?;
        }
        Ok(())
    }

    fn delete_row(&mut self, table: usize, key: Key<'_>) -> Result<()> {
        let change = &mut self.tables[table].change;
        match change.touch_mut(key) {
            Some(touch) => self.counts.deleted += u64::from(touch.row.take().is_some()),
            None => change.add(key, FirstTouch::Delete, None)?,
        }
        Ok(())
    }

    /// The keys of the edges that have one of `nodes` at one end.
    async fn edges_at(&mut self, table: usize, end: GroupId, nodes: &KeyList) -> Result<KeyList> {
        let TableDraft {
            stored,
            by_key,
            change,
        } = &self.tables[table];
        let by_node = stored.lookup(self.snapshot.files(), end).await?;
        let (mut edges, mut wanted) = (KeyList::default(), KeyIndex::default());
        for node in nodes.keys() {
            self.reads.add(change.table, Facet::Holders(end), node);
            wanted.push(Some(node))?;
            let keys = by_node.holders(node).map(|address| by_key.key(address));
            for key in keys.filter(|key| change.touch(*key).is_none()) {
                // An edge whose key leaves out its endpoints can be moved to another node.
                self.reads.add(change.table, Facet::Row, key);
                edges.push(Some(key.bytes()))?;
            }
        }
        for row in change.rows() {
            let node = change.run(row).value(end, row.row);
            if node.is_some_and(|node| wanted.first(node).is_some()) {
                edges.push(Some(change.run(row).key(row.row).bytes()))?;
            }
        }
        Ok(edges)
    }

    /// The error as an answer that rests on what was read up to it.
    pub fn fail(self, error: Error) -> Result<Prepared> {
        Prepared::failed(&self.snapshot, self.reads, error)
    }

    pub fn into_prepared(mut self, authorship: Authorship) -> Result<Prepared> {
        self.tables
            .retain(|table| !table.change.touches().is_empty());
        let mut writes = Marks::capped(self.snapshot.engine().settings.max_footprint_keys);
        let has_work = self.tables.iter().any(has_work);
        for table in &self.tables {
            match has_work {
                true => mark_writes(table, &mut writes),
                // A delete that is answered without a commit has read its keys.
                false => mark_keys(&table.change, &mut self.reads),
            }
        }
        let claim = Claim {
            captured: self.snapshot.projection().clone(),
            reads: self.reads,
            writes,
        };
        if !has_work {
            return Ok(Prepared::Answer(claim, Ok(self.counts)));
        }
        let changes: Vec<_> = self.tables.into_iter().map(|table| table.change).collect();
        let runs = changes.iter().flat_map(|change| &change.runs);
        if runs.map(|run| run.bytes()).sum::<usize>() > MAX_UNSTAGED_BYTES {
            let message = "the write's many small operations add up to over 1 GiB";
            return Err(Error::new(ErrorCode::TooLarge, message).with_hint(
                "give each type's rows in one operation, which is streamed to storage",
            ));
        }
        let note = authorship.message.as_ref().map_or(0, String::len);
        Ok(Prepared::Entry(Entry {
            bytes: note + changes.iter().map(TableChange::bytes).sum::<usize>(),
            claim,
            authorship,
            changes,
            counts: self.counts,
        }))
    }
}

fn has_work(table: &TableDraft) -> bool {
    let mut touches = table.change.touches().iter().enumerate();
    touches.any(|(position, touch)| {
        touch.row.is_some()
            || touch.first != FirstTouch::Delete
            || table.by_key.find(table.change.key(position)).is_some()
    })
}

fn mark_keys(change: &TableChange, marks: &mut Marks) {
    for position in 0..change.touches().len() {
        marks.add(change.table, Facet::Row, change.key(position));
    }
}

fn mark_writes(table: &TableDraft, writes: &mut Marks) {
    let change = &table.change;
    for (position, touch) in change.touches().iter().enumerate() {
        if writes.covers(change.table) {
            return;
        }
        let key = change.key(position);
        writes.add(change.table, Facet::Row, key);
        let Some(row) = touch.row else {
            writes.add(change.table, Facet::Presence, key);
            continue;
        };
        for group in table.def().groups.iter().filter(|g| g.id != GroupId::KEY) {
            if let Some(value) = change.run(row).value(group.id, row.row) {
                writes.add(change.table, Facet::Holders(group.id), value);
            }
        }
    }
}
