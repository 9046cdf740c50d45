//! Compacting a branch on request.

use std::sync::Arc;
use std::time::Duration;

use ferryline_engine::{Effort, Snapshot, Upkeep};
use ferryline_protocol::{CommitId, ErrorCode, Result, TableId};
use futures::FutureExt;
use serde::Serialize;

use super::Branch;
use super::life::OneLife;
use super::submission::Submission;

/// On a busy branch there is always more to do.
const MAX_PASSES: usize = 3;

/// What optimizing a branch did.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Optimized {
    /// The branch's head, which compaction does not move.
    pub commit: CommitId,
    /// The fragments of all its types, at the start.
    pub fragments_before: u64,
    /// And at the end.
    pub fragments_after: u64,
    /// How many fragments were rewritten.
    pub rewritten: u64,
}

impl Branch {
    /// Compacts every table fully, and drops its deleted rows and columns, one fragment's worth at a
    /// time. Writers go on meanwhile. The space comes back once cleanup expires the old files.
    pub async fn optimize(&self) -> Result<Optimized> {
        let _call = self.store().begin_call()?;
        self.compact(Effort::Full).boxed().await
    }

    #[tracing::instrument(name = "optimize", level = "debug", skip_all, fields(branch = ?self.name()))]
    pub(super) async fn compact(&self, effort: Effort) -> Result<Optimized> {
        let (life, mut rewritten) = (OneLife::default(), 0);
        let start = life.require(self.read(Duration::ZERO).await?)?;
        let mut head = start.clone();
        for table in start.projection().tables().iter() {
            for _ in 0..MAX_PASSES {
                let pass = self.compact_table(&head, table.id, effort, &life).await;
                match head.explain(pass).await {
                    Ok(0) => break,
                    Ok(fragments) => rewritten += fragments,
                    // A cleanup took what it was reading, and the head has other files.
                    Err(error) if error.code() == ErrorCode::Expired => {}
                    Err(error) => return Err(error),
                }
                head = life.require(self.read(Duration::ZERO).await?)?;
            }
        }
        Ok(Optimized {
            commit: head.projection().head(),
            fragments_before: fragments(&start),
            fragments_after: fragments(&head),
            rewritten,
        })
    }

    async fn compact_table(
        &self,
        head: &Snapshot,
        table: TableId,
        effort: Effort,
        life: &OneLife,
    ) -> Result<u64> {
        let mut fragments = 0;
        for job in head.plan_optimize(table, effort).await? {
            fragments += job.fragments() as u64;
            self.land(Upkeep::Compacted(job.run().await?), life).await?;
        }
        Ok(fragments)
    }

    /// Commits finished maintenance, as far as it still applies. Fences count within a life, so
    /// another life could not tell whether a cleanup has taken the files.
    pub(super) async fn land(&self, done: Upkeep, life: &OneLife) -> Result<()> {
        let (done, mut submission) = (Arc::new(done), Submission::new(self, None).held_to(life));
        loop {
            let prepared = submission.capture().await?.prepare_landing(done.clone())?;
            if submission.send(prepared).await?.is_some() {
                return Ok(());
            }
        }
    }
}

fn fragments(state: &Snapshot) -> u64 {
    let pins = state
        .projection()
        .pins()
        .filter(|pin| pin.table != TableId::KEYS);
    pins.map(|pin| pin.fragments).sum()
}
