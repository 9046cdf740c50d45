//! Commits a compaction's output to a table that may have changed since the inputs were read.

use std::sync::Arc;

use ferryline_protocol::TableId;
use roaring::RoaringBitmap;

use super::Compaction;
use crate::error::Result;
use crate::state::snapshot::Snapshot;
use crate::tables::format::{DataFile, Origin};
use crate::tables::table::{Files, TableEdit};

/// A stored file that holds the rows of its inputs, in order.
pub struct Compacted {
    job: Arc<Compaction>,
    inputs: Vec<Origin>,
    output: DataFile,
}

impl Compacted {
    pub(super) fn new(job: Arc<Compaction>, inputs: Vec<Origin>, output: DataFile) -> Self {
        Self {
            job,
            inputs,
            output,
        }
    }

    /// The compaction that made it.
    pub fn job(&self) -> &Arc<Compaction> {
        &self.job
    }

    pub(crate) fn table(&self) -> TableId {
        self.job.table()
    }

    /// Swaps the inputs for the output, leaving the table's rows exactly as they are. It cannot
    /// fail the commit: on any trouble it does nothing.
    pub(crate) async fn land(&self, head: &Snapshot, edit: &mut TableEdit) {
        if !self.job.suits(head, &edit.base().layout) {
            return;
        }
        match self.reconcile(head.files(), edit).await {
            Ok((replaced, _)) if replaced.is_empty() => {}
            Ok((replaced, dead)) => edit.replace(&replaced, self.output.clone(), dead),
            Err(error) => tracing::warn!(%error, "a compaction is abandoned"),
        }
    }

    /// The positions of the fragments that the output can replace, and its dead rows.
    ///
    /// The copy of a row is live only if the original is. An input that has left the table, or in
    /// which a skipped row is live again, is not replaced, and all its copies are dead.
    async fn reconcile(
        &self,
        files: &Files,
        edit: &TableEdit,
    ) -> Result<(Vec<usize>, RoaringBitmap)> {
        let (mut replaced, mut dead) = (Vec::new(), RoaringBitmap::new());
        let mut start = 0;
        for input in &self.inputs {
            let end = start + input.copied_rows();
            let mut fragments = edit.base().fragments.iter();
            let current = match fragments.position(|f| f.file.id == input.file) {
                Some(position) => Some((position, edit.deletions(files, position).await?)),
                None => None,
            };
            match current.filter(|(_, dead_now)| dead_now.is_superset(&input.skipped)) {
                Some((position, dead_now)) => {
                    let died = &*dead_now - &input.skipped;
                    dead.extend(died.iter().map(|offset| start + input.copy_of(offset)));
                    replaced.push(position);
                }
                None => drop(dead.insert_range(start..end)),
            }
            start = end;
        }
        Ok((replaced, dead))
    }
}
