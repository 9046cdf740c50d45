//! A checkpoint turns the tails into plain Lance, while writes go on.
//!
//! It is *cut* at one commit, where every table is materialized, and *lands* with a later one, whose
//! version then holds the whole state. It changes no row, and is safe to lose at any step.

use std::sync::Arc;

use ferryline_protocol::{ErrorCode, Projection, TableId};
use futures::{StreamExt, stream};

use crate::error::{Error, Result};
use crate::state::snapshot::Snapshot;
use crate::tables::table::{Materialized, PARALLEL_TABLES, Stamp, Table};
use crate::telemetry::CHECKPOINTS;

/// Materialized tables that wait for a commit to make them bases.
pub struct Checkpoint {
    cut: Arc<Projection>,
    /// Each table at the cut, and its new base.
    tables: Vec<(Arc<Table>, Arc<Materialized>)>,
    /// These keep their tails, so that one table's damage does not stop the others.
    damaged: Vec<(TableId, Error)>,
}

/// Materializes every table that has a tail at this state.
#[tracing::instrument(name = "checkpoint", level = "debug", skip_all)]
pub async fn cut_checkpoint(at: &Snapshot) -> Result<Checkpoint> {
    let cut = Checkpoint::cut(at).await;
    let outcome = match &cut {
        Ok(checkpoint) if checkpoint.damaged.is_empty() => "ok",
        _ => "failed",
    };
    metrics::counter!(CHECKPOINTS, "outcome" => outcome).increment(1);
    cut
}

impl Checkpoint {
    async fn cut(at: &Snapshot) -> Result<Self> {
        at.complete().await?;
        let pins = at.projection().pins();
        let with_tails = Vec::from_iter(pins.filter_map(|pin| pin.tail.map(|_| pin.table)));
        // A table that cannot be read is dealt with below.
        let size = async |id: TableId| at.table(id).await.map_or(0, |table| table.inline_bytes());
        let sizes = Vec::from_iter(with_tails.iter().copied().map(size));
        let sizes: Vec<u64> = stream::iter(sizes)
            .buffered(PARALLEL_TABLES)
            .collect()
            .await;
        let bytes = sizes.iter().sum();
        at.engine().require_checkpointable(bytes).await?;
        let materialize = async |id: TableId| {
            let both = async { Ok((at.table(id).await?.clone(), at.materialize(id).await?)) };
            (id, at.explain(both.await).await)
        };
        let jobs = Vec::from_iter(with_tails.into_iter().map(materialize));
        let mut jobs = stream::iter(jobs).buffered(PARALLEL_TABLES);
        let (mut tables, mut damaged) = (Vec::new(), Vec::new());
        while let Some((table, result)) = jobs.next().await {
            match result {
                Err(error) if error.code() == ErrorCode::Corrupt => {
                    tracing::warn!(%table, %error, "a table is left out of a checkpoint");
                    damaged.push((table, error));
                }
                result => tables.push(result?),
            }
        }
        let cut = at.projection().clone();
        Ok(Self {
            cut,
            tables,
            damaged,
        })
    }

    /// The version that it was cut at.
    pub(crate) fn version(&self) -> u64 {
        self.cut.version()
    }

    /// The tables that it could not materialize, and why.
    pub fn damaged(&self) -> &[(TableId, Error)] {
        &self.damaged
    }

    /// It does not once another has landed, or a cleanup may be removing its files.
    pub(crate) fn applies_to(&self, head: &Projection) -> bool {
        let place = |state: &Projection| (state.life(), state.checkpoint(), state.fence());
        place(head) == place(&self.cut)
    }

    /// `head` with its tables on their new bases, and those tables. `None` if there is nothing to gain.
    pub(crate) async fn land(
        &self,
        head: &Snapshot,
        stamp: Stamp,
    ) -> Result<Option<(Snapshot, Vec<Arc<Table>>)>> {
        let (now, settings) = (head.projection(), &head.engine().settings);
        if !self.applies_to(now) || (self.tables.is_empty() && !now.backlog().reaches(1, settings))
        {
            return Ok(None);
        }
        let mut rebased = Vec::new();
        for (cut, base) in &self.tables {
            // One that was restored or adopted meanwhile has a tail that the next checkpoint sees to.
            if now
                .pin(cut.pin.table)
                .is_some_and(|pin| pin.version == cut.pin.version)
            {
                let table = head.table(cut.pin.table).await?;
                rebased.extend(table.rebased(cut, base, stamp)?.map(Arc::new));
            }
        }
        let state = now.overlaid(now.tables().clone(), rebased.iter().map(|table| table.pin));
        Ok(Some((
            head.overlaid(state, head.tails().await?.clone(), &rebased),
            rebased,
        )))
    }
}
