//! The limit on the tails. Past it a commit waits for a checkpoint, whoever was to make that.

use ferryline_protocol::{Backlog, TableId};

use super::Batch;
use crate::error::{Error, Result};
use crate::state::catalog::Tails;
use crate::state::snapshot::Snapshot;
use crate::telemetry::CHECKPOINT_WAITS;
use crate::upkeep::checkpoint::{Checkpoint, cut_checkpoint};
use crate::write::prepare::Intent;

/// How many times what makes a checkpoint due.
const LIMIT: u64 = 4;

/// A checkpoint of `head`, if the batch must not be published without one.
pub async fn overdue_checkpoint(head: &Snapshot, batch: &Batch) -> Result<Option<Checkpoint>> {
    // These two free space, and a checkpoint takes some.
    if matches!(batch.intent(), Some(Intent::Fence(_) | Intent::Delete)) {
        return Ok(None);
    }
    let (state, settings, tails) = (
        head.projection(),
        &head.engine().settings,
        head.tails().await?,
    );
    let brings_one = batch
        .checkpoint()
        .is_some_and(|own| own.applies_to(state) && own.damaged().is_empty());
    let is_overdue = state.backlog().reaches(LIMIT, settings)
        || state
            .pins()
            .any(|pin| pin.deltas() > 0 && is_at_its_limit(head, tails, batch, pin.table));
    if brings_one || !is_overdue {
        return Ok(None);
    }
    metrics::counter!(CHECKPOINT_WAITS).increment(1);
    Box::pin(cut_checkpoint(head)).await.map(Some)
}

/// A table that the batch writes, though its tail is full and no checkpoint can empty it.
pub async fn stuck_table(
    head: &Snapshot,
    batch: &Batch,
    checkpoint: &Checkpoint,
) -> Result<Option<(TableId, Error)>> {
    let (tails, mut damaged) = (head.tails().await?, checkpoint.damaged().iter());
    Ok(damaged
        .find(|(table, _)| is_at_its_limit(head, tails, batch, *table))
        .cloned())
}

fn is_at_its_limit(head: &Snapshot, tails: &Tails, batch: &Batch, table: TableId) -> bool {
    let tail = tails.of(table);
    let own = Backlog {
        commits: tail.len() as u64,
        bytes: tail.iter().map(|delta| delta.bytes() as u64).sum(),
    };
    own.reaches(LIMIT, &head.engine().settings)
        && batch.entries.iter().any(|entry| entry.needs(table))
}
