//! Restoring: a new commit that adopts every pin of an earlier one.

use ferryline_protocol::CommitKind;

use crate::error::Result;
use crate::state::catalog;
use crate::state::snapshot::Snapshot;
use crate::write::prepare::{Draft, Overlay};

/// The same rows, with all the maintenance that followed before the next commit.
async fn last_with_this_head(snapshot: &Snapshot) -> Result<Snapshot> {
    let (engine, own) = (snapshot.engine(), snapshot.projection().commit());
    let (life, version) = (own.id.life(), own.id.version());
    if engine
        .registry
        .known()
        .refs
        .floor_version(life)
        .is_none_or(|floor| floor > version)
    {
        return Ok(snapshot.clone());
    }
    let newest = catalog::newest_commit(&engine.storage, life, version).await?;
    let is_newer = async |version| {
        let commit = catalog::commit_at(&engine.storage, life, version).await?;
        Ok(commit.number > own.number || commit.kind == CommitKind::Tombstone)
    };
    let next = catalog::first_past(version + 1..newest.id.version() + 1, is_newer).await?;
    snapshot.earlier(next - 1).await
}

/// Gives a draft the schema and rows of `to`. It reads nothing of the branch, so no writer can make
/// it run again.
pub async fn prepare_restore(draft: &mut Draft, to: &Snapshot) -> Result<()> {
    to.make_adoptable().await?;
    let mut to = to.clone();
    // An index that went with its column was created after the last commit that had it.
    if !to
        .projection()
        .tables()
        .same_as(draft.snapshot.projection().tables())
    {
        to = to.explain(last_with_this_head(&to).await).await?;
        to.make_adoptable().await?;
    }
    let overlay = Overlay::of_all(CommitKind::Restore, &to);
    draft.apply_overlay(overlay).await
}
