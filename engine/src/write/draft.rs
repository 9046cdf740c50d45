//! A snapshot with one write's changes laid over it, which notes everything that it reads.

use std::sync::Arc;

use ferryline_protocol::{
    Claim, CommitKind, Counts, Error, ErrorCode, Facet, GroupId, Key, Marks, Result, TableDef,
    TableId, Terms,
};

use super::violations::Violations;
use super::{Entry, FirstTouch, Intent, Overlay, Prepared, TableChange, Violation};
use crate::pacing::pace;
use crate::table::{Files, Finder, Lookup, Stamp, Table};
use crate::values::KeyList;
use crate::{Memo, Snapshot};

/// The most that one write may hold in memory. It keeps a batch within Arrow's 32-bit offsets.
const MAX_UNSTAGED_BYTES: usize = 1 << 30;

pub struct Draft {
    /// With the overlay on it, if there is one.
    pub snapshot: Snapshot,
    /// The captured state, and all that was read of it but rows.
    claim: Claim,
    intent: Intent,
    pub(super) terms: Terms,
    pub tables: Vec<TableDraft>,
    pub reads: Marks,
    pub(super) violations: Violations,
    pub(super) counts: Counts,
}

pub struct TableDraft {
    pub stored: Arc<Table>,
    pub by_key: Finder,
    pub change: TableChange,
    /// Whether it deletes, by key, a row that the snapshot has.
    pub deletes_stored: bool,
}

impl TableDraft {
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

    /// The same, and the lookup that gives their keys.
    pub async fn lookup_with_keys(
        &self,
        files: &Files,
        group: GroupId,
    ) -> Result<(Lookup, Lookup)> {
        futures::try_join!(self.lookup(files, group), self.lookup(files, GroupId::KEY))
    }

    /// Notes a read of the stored rows. After an overwrite, nothing depends on them.
    pub fn read(&self, reads: &mut Marks, facet: Facet, key: Key<'_>) {
        if !self.change.clears {
            reads.add(self.change.table, facet, key);
        }
    }

    /// Like [`read`](Self::read), for all of them.
    pub fn read_all(&self, reads: &mut Marks) {
        if !self.change.clears {
            reads.add_table(self.change.table);
        }
    }

    fn into_change(mut self) -> TableChange {
        self.change.guides = self.by_key.into_guides();
        self.change
    }

    /// Whether committing it would change a row of the snapshot.
    fn has_work(&self) -> bool {
        let mut touches = self.change.touches().iter();
        (self.change.clears && self.stored.pin.rows > 0)
            || self.deletes_stored
            || touches.any(|touch| touch.row.is_some() || touch.first != FirstTouch::Delete)
    }

    /// Marks each row that it touches, with its values in every group if `with_values`.
    fn mark(&self, marks: &mut Marks, with_values: bool) {
        let change = &self.change;
        if change.clears {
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
                        }
                    }
                }
            }
        }
    }
}

impl Draft {
    /// A draft that fails at its first violation.
    pub fn new(snapshot: Snapshot, terms: Terms) -> Self {
        Self {
            reads: Marks::capped(snapshot.engine().settings.max_footprint_keys),
            claim: Claim {
                expected_head: terms.expected_head,
                ..Claim::new(snapshot.projection().clone())
            },
            intent: Intent::Rows,
            snapshot,
            terms,
            tables: Vec::with_capacity(1),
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

    /// The table's position in `self.tables`.
    pub async fn open(&mut self, id: TableId) -> Result<usize> {
        if let Some(position) = self.tables.iter().position(|t| t.change.table == id) {
            return Ok(position);
        }
        let stored = self.snapshot.table(id).await?.clone();
        self.tables.push(TableDraft {
            by_key: stored.finder(self.snapshot.files()),
            deletes_stored: false,
            change: TableChange::new(id),
            stored,
        });
        Ok(self.tables.len() - 1)
    }

    /// What an answer that changes nothing rests on.
    pub fn into_claim(self) -> Claim {
        Claim {
            reads: self.reads,
            ..self.claim
        }
    }

    /// An error that may be due to a stale snapshot becomes an answer, which rests on what was
    /// read up to it. A fault of the store is final.
    pub fn fail(self, error: Error) -> Result<Prepared> {
        use ErrorCode::*;
        match error.code() {
            Corrupt | InDoubt | Internal | Misconfigured | Overloaded | Unavailable
            | Unsupported => Err(error),
            _ => Ok(Prepared::Answer(self.into_claim(), Err(error))),
        }
    }

    /// The state that its changes to rows are made on.
    pub fn state(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Puts an overlay on the snapshot. It comes before any change to rows.
    pub async fn lay(&mut self, overlay: Overlay, stamp: Stamp) -> Result<()> {
        self.snapshot = overlay.lay_over(&self.snapshot, stamp).await?.state;
        self.intent = Intent::Overlay(overlay);
        Ok(())
    }

    /// For a commit that changes no row.
    pub fn with_intent(self, intent: Intent) -> Self {
        Self { intent, ..self }
    }

    /// A file that is missing may be one that a cleanup has removed since the snapshot.
    pub fn note<T>(&mut self, result: Result<T>) -> Result<T> {
        self.claim.minds_fences |= result
            .as_ref()
            .is_err_and(|error| error.code() == ErrorCode::Corrupt);
        result
    }

    /// Whether it puts or deletes this key.
    pub fn touches(&self, table: TableId, key: Key<'_>) -> bool {
        (self.tables.iter()).any(|t| t.change.table == table && t.change.touch(key).is_some())
    }

    /// The types whose rows it changes.
    pub fn changed_types(&self) -> impl Iterator<Item = String> {
        let changed = self.tables.iter().filter(|table| table.has_work());
        changed.map(|table| table.def().name().to_owned())
    }

    pub fn read_ancestry(&mut self) {
        self.claim.reads_ancestry = true;
    }

    pub async fn read_keys(&mut self, table: TableId, keys: &KeyList) {
        for (position, key) in keys.keys().enumerate() {
            self.reads.add(table, Facet::Row, key);
            pace(position).await;
        }
    }

    pub fn read_table(&mut self, table: TableId) {
        self.reads.add_table(table);
    }

    /// `memo` is what to keep under the idempotency key, if the terms have one.
    pub fn into_prepared(mut self, memo: Option<Memo>) -> Result<Prepared> {
        self.tables.retain(|table| !table.change.is_empty());
        let (keyed, counts) = (self.terms.request_key().zip(memo), self.counts);
        let is_of_rows = matches!(self.intent, Intent::Rows);
        if is_of_rows && keyed.is_none() && !self.tables.iter().any(TableDraft::has_work) {
            // A delete that is answered without a commit has read its keys.
            (self.tables.iter()).for_each(|table| table.mark(&mut self.reads, false));
            return Ok(Prepared::Answer(self.into_claim(), Ok(counts)));
        }
        let mut writes = Marks::capped(self.snapshot.engine().settings.max_footprint_keys);
        // An update that can be redone changes no value of a group.
        (self.tables.iter())
            .for_each(|table| table.mark(&mut writes, table.change.redos.is_empty()));
        if let Intent::Overlay(overlay) = &self.intent {
            self.claim.minds_fences |= overlay.kind != CommitKind::Schema;
            overlay
                .adopted
                .iter()
                .for_each(|pin| writes.add_table(pin.table));
        }
        let changes: Vec<_> = self.tables.drain(..).map(TableDraft::into_change).collect();
        let runs = changes.iter().flat_map(|change| &change.runs);
        self.claim.minds_fences |= runs.clone().any(|run| !run.staged.is_empty());
        if runs.map(|run| run.bytes()).sum::<usize>() > MAX_UNSTAGED_BYTES {
            let message = "the write's many small operations add up to over 1 GiB";
            return self.fail(Error::new(ErrorCode::TooLarge, message).with_hint(
                "give each type's rows in one operation, which is streamed to storage",
            ));
        }
        let claim = Claim {
            reads: self.reads,
            writes,
            ..self.claim
        };
        let entry = Entry::new(claim, self.terms, keyed, self.intent, changes, counts);
        Ok(Prepared::Entry(Arc::new(entry)))
    }
}
