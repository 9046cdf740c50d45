//! The limits on the tails and on unindexed rows. Past them a commit waits for a checkpoint or for an
//! index build, whoever was to make that.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferryline_protocol::{Backlog, TableId};

use super::Batch;
use crate::error::{Error, Result};
use crate::state::catalog::Tails;
use crate::state::snapshot::Snapshot;
use crate::telemetry::CHECKPOINT_WAITS;
use crate::upkeep::checkpoint::{Checkpoint, cut_checkpoint};
use crate::upkeep::indexing::overdue_segments;
use crate::upkeep::job::Upkeep;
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

/// The batch with more upkeep, if it writes a table whose indexes have fallen too far behind.
pub async fn with_overdue_segments(head: &Snapshot, batch: &Batch) -> Option<Batch> {
    let (indexes, mut segments) = (head.projection().indexes().iter(), Vec::new());
    let is_written = |table: &TableId| {
        batch
            .entries
            .iter()
            .any(|entry| entry.writes_rows() && entry.needs(*table))
    };
    for table in BTreeSet::from_iter(indexes.map(|index| index.table).filter(is_written)) {
        segments.extend(
            overdue_segments(head, table)
                .await
                .into_iter()
                .map(Upkeep::Indexed)
                .map(Arc::new),
        );
    }
    (!segments.is_empty()).then(|| Batch {
        id: batch.id,
        entries: batch.entries.clone(),
        upkeep: [batch.upkeep.clone(), segments].concat(),
        publisher: batch.publisher.clone(),
    })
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
