//! Checkpointing and compacting a branch on request.

use std::sync::Arc;

use ferryline_engine::{self as engine, Change, Draft, Effort, Intent, Snapshot, Upkeep};
use ferryline_protocol::{CommitId, ErrorCode, LifeId, Result, TableId, Terms};
use futures::FutureExt;
use serde::Serialize;

use super::Branch;
use crate::submit::{require_life, submit};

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
        self.store().call(self.compact(Effort::Full)).await
    }

    /// Stores the writes so far as plain Lance now. That also happens by itself, within
    /// `checkpoint_delay` and on [`close`](super::Store::close). A write is durable either way.
    pub async fn checkpoint(&self) -> Result<()> {
        let checkpointing = async { self.checkpointed(self.read().await?).await.map(drop) };
        self.store().call(checkpointing).await
    }

    #[tracing::instrument(name = "optimize", level = "debug", skip_all, fields(branch = ?self.name()))]
    pub(super) async fn compact(&self, effort: Effort) -> engine::Result<Optimized> {
        let start = self.read().await?;
        let (life, mut rewritten) = (start.projection().life(), 0);
        let mut head = self.checkpointed(start.clone()).await?;
        for table in start.projection().tables().iter() {
            for _ in 0..MAX_PASSES {
                let pass = self.compact_table(&head, table.id, effort).await;
                match head.explain(pass).await {
                    Ok(0) => break,
                    Ok(fragments) => rewritten += fragments,
                    // A cleanup took what it was reading, and the head has other files.
                    Err(error) if error.code() == ErrorCode::Expired => {}
                    Err(error) => return Err(error),
                }
                head = require_life(self.read().await?, life)?;
            }
        }
        head = self.checkpointed(head).await?;
        Ok(Optimized {
            commit: head.projection().head(),
            fragments_before: fragments(&start),
            fragments_after: fragments(&head),
            rewritten,
        })
    }

    /// A state after a checkpoint that was cut at `start` or later. Another that lands first may have
    /// been cut earlier.
    pub(super) async fn checkpointed(&self, start: Snapshot) -> engine::Result<Snapshot> {
        let (life, version, mut head) = (
            start.projection().life(),
            start.projection().version(),
            start,
        );
        for _ in 0..MAX_PASSES {
            if !head.projection().has_a_tail() || head.projection().cut() >= version {
                break;
            }
            match engine::cut_checkpoint(&head).boxed().await {
                Err(error) if error.code() == ErrorCode::Expired => {}
                cut => {
                    let checkpoint = cut?;
                    let damage = checkpoint.damaged().first().cloned();
                    self.land(Upkeep::Checkpoint(checkpoint), life).await?;
                    damage.map_or(Ok(()), |(_, error)| Err(error))?;
                }
            }
            head = require_life(self.read().await?, life)?;
        }
        Ok(head)
    }

    async fn compact_table(
        &self,
        head: &Snapshot,
        table: TableId,
        effort: Effort,
    ) -> engine::Result<u64> {
        let mut fragments = 0;
        for job in engine::plan_optimize(head, table, effort).await? {
            fragments += job.fragments() as u64;
            self.land(
                Upkeep::Compacted(job.run().await?),
                head.projection().life(),
            )
            .await?;
        }
        Ok(fragments)
    }

    /// Commits finished upkeep, as far as it still applies. Fences count within a life, so another
    /// life could not tell whether a cleanup has taken the files.
    pub(super) async fn land(&self, done: Upkeep, life: LifeId) -> engine::Result<()> {
        self.maintain(life, Intent::Land(Arc::new(done))).await
    }

    /// Makes a commit that changes no row.
    pub(super) async fn maintain(&self, life: LifeId, intent: Intent) -> engine::Result<()> {
        let terms = Terms::default();
        submit(
            self.client(),
            &mut Maintenance {
                life,
                intent,
                terms,
            },
        )
        .await
        .map(drop)
    }
}

struct Maintenance {
    life: LifeId,
    intent: Intent,
    terms: Terms,
}

impl Change for Maintenance {
    type Output = ();

    fn terms(&self) -> &Terms {
        &self.terms
    }

    fn life(&self) -> Option<LifeId> {
        Some(self.life)
    }

    async fn prepare(&mut self, draft: &mut Draft) -> engine::Result<()> {
        draft.set_intent(self.intent.clone());
        Ok(())
    }
}

fn fragments(state: &Snapshot) -> u64 {
    let pins = state
        .projection()
        .pins()
        .filter(|pin| pin.table != TableId::KEYS);
    pins.map(|pin| pin.fragments).sum()
}
