//! Writes a table's files anew for a schema change that widens a column, or adds one with a default.
//!
//! The files are copied beside the writers, as a compaction's are, so the change reads no row that
//! they could invalidate. What they add meanwhile is copied by the commit itself if it is little,
//! and otherwise by another preparation, which keeps the copies that it has.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::plan::{tier, weight};
use super::{Compacted, Compaction};
use crate::error::Result;
use crate::state::snapshot::Snapshot;
use crate::store::storage::FileId;
use crate::tables::table::{Fragment, Stamp, Table, TableEdit};

const PARALLEL_COPIES: usize = 8;

/// Clones share the copies.
#[derive(Clone, Default)]
pub struct Rewrites(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// By the file that was copied.
    copies: HashMap<FileId, Arc<Compacted>>,
    /// How often a commit has found too much left to copy.
    refusals: u32,
}

impl Rewrites {
    /// Copies the converted files that have no copy yet. Inline rows wait for the commit.
    pub async fn stage(&self, at: &Snapshot, table: &Table) -> Result<()> {
        let is_wanted = |fragment: &&Arc<Fragment>| {
            let copy = self.copy_of(fragment);
            fragment.file.is_converted()
                && !copy.is_some_and(|copy| copy.job().suits(at, &table.layout))
        };
        let copy = async |fragment: &Arc<Fragment>| {
            let job = Compaction::new(at, table, tier(fragment), vec![fragment.clone()]);
            let copy = Arc::new(Arc::new(job).run().await?);
            self.0.lock().copies.insert(fragment.file.id, copy);
            Ok(())
        };
        let copies = Vec::from_iter(table.stored_fragments().filter(is_wanted).map(copy));
        stream::iter(copies)
            .buffer_unordered(PARALLEL_COPIES)
            .try_collect()
            .await
    }

    /// Whether it has stored any file.
    pub fn has_copies(&self) -> bool {
        !self.0.lock().copies.is_empty()
    }

    fn copy_of(&self, fragment: &Fragment) -> Option<Arc<Compacted>> {
        self.0.lock().copies.get(&fragment.file.id).cloned()
    }

    /// The table with no converted file. `None` if too much is left to copy while writers wait.
    pub async fn finish(
        &self,
        head: &Snapshot,
        table: Arc<Table>,
        stamp: Stamp,
    ) -> Result<Option<Arc<Table>>> {
        if !table
            .fragments
            .iter()
            .any(|fragment| fragment.file.is_converted())
        {
            return Ok(Some(table));
        }
        let mut edit = TableEdit::new(table.clone());
        for copy in Vec::from_iter(
            table
                .fragments
                .iter()
                .filter_map(|fragment| self.copy_of(fragment)),
        ) {
            copy.land(head, &mut edit).await;
        }
        let left = Vec::from_iter(edit.staying().cloned());
        let stored = left.iter().filter(|fragment| !fragment.file.is_inline());
        if !self.allows(head, stored.map(|fragment| weight(fragment)).sum()) {
            return Ok(None);
        }
        let (small, large): (Vec<_>, Vec<_>) = left
            .into_iter()
            .partition(|fragment| fragment.file.is_inline() || fragment.file.is_small());
        for inputs in large
            .into_iter()
            .map(|one| vec![one])
            .chain([small])
            .filter(|inputs| !inputs.is_empty())
        {
            Arc::new(Compaction::new(head, &table, 0, inputs))
                .run()
                .await?
                .land(head, &mut edit)
                .await;
        }
        if edit.staying().next().is_some() {
            return Ok(None);
        }
        Ok(Some(Arc::new(edit.finish(&head.engine().tables, stamp)?.0)))
    }

    /// The limit doubles with each refusal, so that no rate of writes can starve the change.
    fn allows(&self, head: &Snapshot, bytes: u64) -> bool {
        let mut state = self.0.lock();
        let fits = bytes
            <= (head.engine().settings.stage_bytes as u64)
                .max(1)
                .saturating_mul(1 << state.refusals.min(40));
        state.refusals += u32::from(!fits);
        fits
    }
}
