//! The first change to a backup, but for a cleanup, makes it a store of its own, which no backup writes to again.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferryline_protocol::{AdoptionId, BackupState, CleanupPlan, Floor, RefEdit, Result};
use futures::TryStreamExt;

use super::survey::{Span, Survey};
use crate::{Engine, catalog};

impl Engine {
    pub(crate) async fn adopt_if_backup(self: &Arc<Self>) -> Result<()> {
        if self.registry.known().refs.backup.is_none() {
            return Ok(());
        }
        let refs = self.current_registry().await?.refs.clone();
        if refs.backup == Some(BackupState::Copying) {
            let (oldest_registry, cutoff) = (
                refs.floors.oldest_registry,
                refs.floors.began.unwrap_or_default(),
            );
            let mut plan = CleanupPlan {
                oldest_registry,
                cutoff,
                ..CleanupPlan::default()
            };
            let survey = Survey::take(self, refs).await?;
            for span in &survey.lives {
                let start = survey
                    .refs
                    .branches("")
                    .into_iter()
                    .find(|(_, life)| life.id == span.life);
                let floor = self.floor_above_gaps(span).await?;
                plan.lives.insert(
                    span.life,
                    floor.or(Some(Floor::at_start(start.and_then(|(_, life)| life.from)))),
                );
            }
            self.submit_edit(RefEdit::BeginCleanup(Arc::new(plan)))
                .await?;
        }
        let id = AdoptionId(self.ambient.random());
        self.submit_edit(RefEdit::Adopt(id)).await
    }

    /// An interrupted backup has stored every file, but only some of the new catalog versions.
    async fn floor_above_gaps(&self, span: &Span) -> Result<Option<Floor>> {
        let slots = catalog::slots(&self.storage, span.life);
        let listed = self
            .storage
            .list(&slots.folder)
            .map_ok(|object| slots.version_of(&object.location));
        let present: BTreeSet<Option<u64>> = listed.try_collect().await?;
        let Some(gap) = span
            .versions()
            .rfind(|version| !present.contains(&Some(*version)))
        else {
            return Ok(None);
        };
        let head = catalog::commit_at(&self.storage, span.life, gap + 1)
            .await?
            .head()?;
        let is_stored = head.life() == span.life && present.contains(&Some(head.version()));
        Ok(Some(Floor {
            version: gap + 1,
            head: is_stored.then_some(head),
        }))
    }
}
