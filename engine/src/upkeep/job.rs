//! A finished compaction or index build. It changes no row, and *lands* (becomes part of the table)
//! in a batch's commit or in a commit of its own.

use ferryline_protocol::TableId;

use crate::state::snapshot::Snapshot;
use crate::tables::table::TableEdit;
use crate::upkeep::compaction::Compacted;
use crate::upkeep::indexing::Indexed;

/// Stored files that wait for a table version to name them.
pub enum Upkeep {
    /// Of a compaction.
    Compacted(Compacted),
    /// Of an index.
    Indexed(Indexed),
}

impl Upkeep {
    pub(crate) fn table(&self) -> TableId {
        match self {
            Self::Compacted(done) => done.table(),
            Self::Indexed(done) => done.table(),
        }
    }

    pub(crate) async fn land(&self, head: &Snapshot, edit: &mut TableEdit) {
        match self {
            Self::Compacted(done) => done.land(head, edit).await,
            Self::Indexed(done) => done.land(head, edit).await,
        }
    }
}
