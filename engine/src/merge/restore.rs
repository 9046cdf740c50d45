//! Restoring: a new commit that adopts every pin of an earlier one.

use ferryline_protocol::{CommitKind, Result, Terms};

use crate::guard::floor_of;
use crate::write::{Draft, Overlay};
use crate::{Prepared, Snapshot, catalog};

impl Snapshot {
    /// Sees that this state's files are in place, and that no cleanup which has begun removes them.
    /// One that begins later fences the adopting branch first.
    pub(super) async fn make_adoptable(&self) -> Result<()> {
        futures::try_join!(self.require_retained(), self.complete()).map(drop)
    }

    /// The same rows, with all the maintenance that followed before the next commit.
    async fn last_with_this_head(&self) -> Result<Self> {
        let (engine, own) = (self.engine(), self.projection().commit());
        let (life, version) = (own.id.life(), own.id.version());
        if floor_of(&engine.registry.known().refs, life).is_none_or(|floor| floor > version) {
            return Ok(self.clone());
        }
        let newest = catalog::newest_commit(&engine.storage, life, version).await?;
        let is_newer = async |version| {
            let commit = catalog::commit_at(&engine.storage, life, version).await?;
            Ok(commit.number > own.number || commit.kind == CommitKind::Tombstone)
        };
        let next = catalog::first_past(version + 1..newest.id.version() + 1, is_newer).await?;
        self.earlier(next - 1).await
    }

    /// Prepares the commit that gives this branch the schema and rows of `to`. It reads nothing
    /// here, so no writer can make it run again.
    pub async fn prepare_restore(&self, to: &Self, terms: Terms) -> Result<Prepared> {
        let mut draft = Draft::new(self.clone(), terms);
        if let Err(error) = draft.check_head() {
            return draft.fail(error);
        }
        to.make_adoptable().await?;
        let mut to = to.clone();
        // An index that went with its column was created after the last commit that had it.
        if !to.projection().tables().same_as(self.projection().tables()) {
            to = to.explain(to.last_with_this_head().await).await?;
            to.make_adoptable().await?;
        }
        let overlay = Overlay::of_all(CommitKind::Restore, to.projection());
        draft.lay(overlay, self.next_stamp()).await?;
        draft.into_prepared(None)
    }
}
