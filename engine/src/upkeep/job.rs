//! A finished checkpoint, compaction or index build. It changes no row, and *lands* (becomes part of the table)
//! in a batch's commit or in a commit of its own.

use ferryline_protocol::TableId;

use crate::state::snapshot::Snapshot;
use crate::tables::table::TableEdit;
use crate::upkeep::checkpoint::Checkpoint;
use crate::upkeep::compaction::Compacted;
use crate::upkeep::indexing::Indexed;

/// Stored files that wait for a table version to name them.
pub enum Upkeep {
    /// Of a checkpoint.
    Checkpoint(Checkpoint),
    /// Of a compaction.
    Compacted(Compacted),
    /// Of an index.
    Indexed(Indexed),
}

impl Upkeep {
    /// The one table that it edits. A checkpoint lands before any edit.
    pub(crate) fn table(&self) -> Option<TableId> {
        match self {
            Self::Checkpoint(_) => None,
            Self::Compacted(done) => Some(done.table()),
            Self::Indexed(done) => Some(done.table()),
        }
    }

    pub(crate) async fn land(&self, head: &Snapshot, edit: &mut TableEdit) {
        match self {
            Self::Checkpoint(_) => {}
            Self::Compacted(done) => done.land(head, edit).await,
            Self::Indexed(done) => done.land(head, edit).await,
        }
    }
}
