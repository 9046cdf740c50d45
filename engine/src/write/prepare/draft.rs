//! A snapshot plus one write's uncommitted changes. It records every read, for the write's footprint.

use std::sync::Arc;

use ferryline_formats::values::KeyList;
use ferryline_protocol::{
    CommitKind, Counts, ErrorCode, Facet, Footprint, Key, KeySet, TableId, Terms,
};

use super::table_draft::TableDraft;
use super::violations::Violations;
use super::{Entry, Intent, Overlay, Prepared, Violation};
use crate::error::{Error, Result};
use crate::resources::pacing::pace;
use crate::state::snapshot::Snapshot;
use crate::write::idempotency::KeyUse;

/// The most that one write may hold in memory. It keeps a batch within Arrow's 32-bit offsets.
const MAX_UNSTAGED_BYTES: usize = 1 << 30;

/// One preparation of a change.
pub struct Draft {
    /// Includes the overlay, if there is one.
    pub(crate) snapshot: Snapshot,
    /// The captured state, and what the write depends on other than rows.
    pub(super) footprint: Footprint,
    /// `None` if nothing is to be committed, as in a dry run.
    intent: Option<Intent>,
    pub(super) terms: Terms,
    pub(crate) tables: Vec<TableDraft>,
    pub(crate) reads: KeySet,
    pub(super) violations: Violations,
    pub(super) counts: Counts,
}

impl Draft {
    /// A draft that fails at its first violation.
    pub fn new(snapshot: Snapshot, terms: Terms) -> Self {
        Self {
            reads: snapshot.engine().key_set(),
            footprint: Footprint {
                expected_head: terms.expected_head,
                ..Footprint::new(snapshot.projection().clone())
            },
            intent: Some(Intent::Rows),
            snapshot,
            terms,
            tables: Vec::with_capacity(1),
            violations: Violations::Fail,
            counts: Counts::default(),
        }
    }

    /// Makes it remember what it reads by value, which a forwarded entry needs. Call it first.
    pub fn keep_reads(&mut self) {
        self.reads.keep_values();
    }

    /// Notes up to `limit` violations instead of failing, for a load that sets rows aside.
    pub(crate) fn collect_violations(&mut self, limit: usize) {
        let found = Vec::new();
        self.violations = Violations::Collect { found, limit };
    }

    pub(crate) fn take_violations(&mut self) -> Vec<Violation> {
        self.violations.take()
    }

    /// Forgets the changes. What was read still counts, since it decided what is applied next.
    pub(crate) fn start_over(&mut self) {
        self.tables.clear();
        self.counts = Counts::default();
    }

    /// Lets go of the tables that it has only looked rows up in.
    pub(crate) fn close_unchanged(&mut self) {
        self.tables.retain(|table| !table.change.is_empty());
    }

    pub(crate) fn count_rejected(&mut self, rows: usize) {
        self.counts.rejected = rows as u64;
    }

    /// The table's position in `self.tables`.
    pub(crate) async fn open(&mut self, id: TableId) -> Result<usize> {
        if let Some(position) = self.tables.iter().position(|t| t.change.table == id) {
            return Ok(position);
        }
        let stored = self.snapshot.table(id).await?.clone();
        self.tables
            .push(TableDraft::new(stored, self.snapshot.files()));
        Ok(self.tables.len() - 1)
    }

    /// The footprint of a result that commits nothing.
    fn into_footprint(self) -> Footprint {
        Footprint {
            reads: self.reads,
            ..self.footprint
        }
    }

    /// The footprint of an error, which must be validated because a stale snapshot may have caused
    /// it. A failure of the store is final, and is returned as it is.
    pub fn fail(mut self, error: &Error) -> Result<Footprint> {
        use ErrorCode::*;
        self.note_failure(error);
        if error.is_missing() {
            // Whether the file is gone does not depend on what others write.
            self.reads.clear();
        }
        match error.code() {
            Corrupt | InDoubt | Internal | Misconfigured | Overloaded | Unavailable
            | Unsupported
                if !error.is_missing() =>
            {
                Err(error.clone())
            }
            _ => Ok(self.into_footprint()),
        }
    }

    /// The state that its changes to rows are made on.
    pub fn state(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Applies an overlay to the snapshot. Call it before any change to rows.
    pub(crate) async fn apply_overlay(&mut self, overlay: Overlay) -> Result<()> {
        let stamp = self.snapshot.next_stamp();
        self.snapshot = overlay.apply_to(&self.snapshot, stamp).await?.state;
        self.intent = Some(Intent::Overlay(Box::new(overlay)));
        Ok(())
    }

    /// Stores the files that its overlay has to write anew, unless nothing is to be committed.
    pub(crate) async fn stage_rewrites(&self) -> Result<()> {
        if let Some(Intent::Overlay(overlay)) = &self.intent {
            for table in overlay
                .tables
                .iter()
                .filter_map(|def| self.snapshot.opened(def.id))
            {
                overlay.rewrites.stage(&self.snapshot, table).await?;
            }
        }
        Ok(())
    }

    /// Makes it a commit that changes no row.
    pub fn set_intent(&mut self, intent: Intent) {
        self.intent = Some(intent);
    }

    /// Commits nothing, as for a dry run. What was read must still hold for the answer to be given.
    pub fn skip_commit(&mut self) {
        self.intent = None;
    }

    /// Whether it is to be committed.
    pub fn commits(&self) -> bool {
        self.intent.is_some()
    }

    /// A cleanup removes files only after its fence, so without one a missing file is damage.
    pub(crate) fn note_failure(&mut self, error: &Error) {
        self.footprint.needs_same_fence |= error.is_missing();
    }

    /// Whether it puts or deletes this key.
    pub(crate) fn touches(&self, table: TableId, key: Key<'_>) -> bool {
        (self.tables.iter()).any(|t| t.change.table == table && t.change.touch(key).is_some())
    }

    /// The types whose rows it changes.
    pub(crate) fn changed_types(&self) -> impl Iterator<Item = String> {
        let changed = self.tables.iter().filter(|table| table.has_work());
        changed.map(|table| table.def().name().to_owned())
    }

    pub(crate) fn read_ancestry_and_indexes(&mut self) {
        self.footprint.is_a_merge = true;
    }

    /// The result holds only while nothing else is committed.
    pub(crate) fn read_head(&mut self) {
        self.footprint.expected_head = Some(self.snapshot.projection().head());
    }

    pub(crate) async fn read_keys(&mut self, table: TableId, keys: &KeyList) {
        for (position, key) in keys.keys().enumerate() {
            self.reads.add(table, Facet::Row, key);
            pace(position).await;
        }
    }

    pub(crate) fn read_table(&mut self, table: TableId) {
        self.reads.add_table(table);
    }

    /// `key_use` is what to store under the idempotency key, if the terms have one.
    pub fn into_prepared(mut self, key_use: Option<KeyUse>) -> Prepared {
        let Some(intent) = self.intent.take() else {
            return Prepared::Answer(self.into_footprint(), Ok(Counts::default()));
        };
        self.close_unchanged();
        let (keyed, counts) = (self.terms.request_key().zip(key_use), self.counts);
        let is_of_rows = matches!(intent, Intent::Rows);
        if is_of_rows && keyed.is_none() && !self.tables.iter().any(TableDraft::has_work) {
            // A delete that is answered without a commit has read its keys.
            (self.tables.iter()).for_each(|table| table.mark(&mut self.reads, false));
            return Prepared::Answer(self.into_footprint(), Ok(counts));
        }
        let mut writes = self.snapshot.engine().key_set();
        // An update that can be redone changes no value of a group.
        for table in &self.tables {
            table.mark(&mut writes, table.change.redos.is_empty());
            table.mark_values(&mut writes);
        }
        if let Intent::Overlay(overlay) = &intent {
            self.footprint.needs_same_fence |=
                overlay.rewrites.has_copies() || overlay.kind != CommitKind::Schema;
            overlay
                .adopted
                .iter()
                .for_each(|pin| writes.add_table(pin.table));
        }
        let changes: Vec<_> = self.tables.drain(..).map(TableDraft::into_change).collect();
        let runs = changes.iter().flat_map(|change| &change.runs);
        self.footprint.needs_same_fence |= runs.clone().any(|run| !run.staged.is_empty());
        if runs.map(|run| run.bytes()).sum::<usize>() > MAX_UNSTAGED_BYTES {
            let message = "the write's many small operations add up to over 1 GiB";
            let hint = "give each type's rows in one operation, which is streamed to storage";
            let error = Error::new(ErrorCode::TooLarge, message).with_hint(hint);
            return Prepared::Answer(self.into_footprint(), Err(error));
        }
        let footprint = Footprint {
            reads: self.reads,
            writes,
            ..self.footprint
        };
        let entry = Entry::new(footprint, self.terms, keyed, intent, changes, counts);
        Prepared::Entry(Arc::new(entry))
    }
}
