//! What must be true of a store before it is changed.
//!
//! The first change to a backup, other than a cleanup, *adopts* it: it becomes a store of its own,
//! and no backup writes to it again.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferryline_protocol::{AdoptionId, BackupState, CleanupPlan, ErrorCode, Floor, RefEdit};
use futures::TryStreamExt;

use super::Engine;
use crate::error::{Error, Result};
use crate::state::catalog::{self, Span};
use crate::store::registry::FORMAT;

/// A quarter of the smallest reserve.
const RESERVED_TAIL_BYTES: u64 = 256 << 10;

impl Engine {
    /// Readies the store for a change. Its format is raised before any object of the new one is
    /// stored, so that an older build's cleanup stops instead of taking that for garbage.
    pub(crate) async fn require_writable(&self) -> Result<()> {
        self.require_current_format().await?;
        self.require_storable().await
    }

    /// The same for a checkpoint that stores so many bytes of rows.
    pub(crate) async fn require_checkpointable(&self, bytes: u64) -> Result<()> {
        self.require_current_format().await?;
        self.require_room_for_a_tail(bytes).await
    }

    /// Until a tail is stored, a cleanup must keep every file that it names. So a small one may use the
    /// space that a full disk keeps in reserve.
    pub(crate) async fn require_room_for_a_tail(&self, bytes: u64) -> Result<()> {
        match bytes <= RESERVED_TAIL_BYTES {
            true => self.require_create_if_absent().await,
            false => self.require_storable().await,
        }
    }

    async fn require_current_format(&self) -> Result<()> {
        let known = self.registry.known();
        if known.refs.backup.is_some() || known.format < FORMAT {
            // It is no part of the write, which has not been sent.
            let readied = Box::pin(self.edit_refs(RefEdit::Upgrade)).await;
            readied.map_err(|error| match error.code() {
                ErrorCode::InDoubt => Error::unavailable(error.message()),
                _ => error,
            })?;
        }
        Ok(())
    }

    /// Whether the store takes new objects. This alone changes neither a backup nor a format.
    pub(crate) async fn require_storable(&self) -> Result<()> {
        let branches = self.registry.known().refs.branch_count();
        self.storage.require_reserve(branches).await?;
        self.require_create_if_absent().await
    }

    /// The storage's own check, which others may be waiting for, on the store's threads.
    pub async fn require_create_if_absent(&self) -> Result<()> {
        if self.storage.is_known_to_enforce_create() {
            return Ok(());
        }
        let storage = self.storage.clone();
        let checking = async move { storage.require_create_if_absent().await };
        self.runtimes.shared(checking).await
    }

    /// Makes one change to the names.
    pub(crate) async fn edit_refs(&self, edit: RefEdit) -> Result<()> {
        Box::pin(self.adopt_if_backup()).await?;
        self.registry.edit(edit).await
    }

    async fn adopt_if_backup(&self) -> Result<()> {
        if self.registry.known().refs.backup.is_none() {
            return Ok(());
        }
        let refs = self.registry.current().await?.refs.clone();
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
            for span in &catalog::spans(&self.storage, &refs).await? {
                let start = refs
                    .branches("")
                    .into_iter()
                    .find(|(_, life)| life.id == span.life);
                let floor = self.floor_above_gaps(span).await?;
                plan.lives.insert(
                    span.life,
                    floor.or(Some(Floor::at_start(start.and_then(|(_, life)| life.from)))),
                );
            }
            self.registry
                .edit(RefEdit::BeginCleanup(Arc::new(plan)))
                .await?;
        }
        let id = AdoptionId(self.random.next());
        self.registry.edit(RefEdit::Adopt(id)).await
    }

    /// An interrupted backup has stored every file, but only some of the new catalog versions. Each
    /// run of them starts at a checkpoint.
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
