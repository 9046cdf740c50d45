//! Reading history: the log, a row's changes, merge bases, diffs and the change feed.

mod bases;
mod credits;
mod difference;
mod feed;
mod log;
mod numbers;
mod page;
mod revisions;
mod rows;
mod times;
mod version;
mod writers;

use ferryline_protocol::{CommitId, DiffPlace, Position, RowDiff, Scope, TypeDiff, type_changes};

pub use bases::merge_bases;
pub use difference::Difference;
pub use feed::{Feed, FeedStart, resume};
pub use log::{LogFilter, read_log};
pub use numbers::{at_version, last_with_this_head, version_of};
use page::Page;
pub use revisions::row_history;
pub use rows::RowSet;
pub use times::at_time;
pub use version::{Comparison, Picked, Version};
pub use writers::Writers;

use crate::error::Result;
use crate::state::commits::branch_of;
use crate::state::engine::Engine;
use crate::state::snapshot::Snapshot;

/// Says whether the commits of a branch may be shown.
pub type BranchFilter = dyn Fn(&str) -> bool + Send + Sync;

async fn may_show(engine: &Engine, only: Option<&BranchFilter>, commit: CommitId) -> Result<bool> {
    Ok(match only {
        Some(only) => branch_of(engine, commit)
            .await?
            .is_some_and(|name| only(&name)),
        None => true,
    })
}

/// The types in `scope` that differ in `to`. It makes no request.
pub fn diff_types(snapshot: &Snapshot, to: &Snapshot, scope: &Scope) -> Result<TypeDiff> {
    let mut diff = all_changed_types(snapshot, to, scope)?;
    diff.types.retain(|change| scope.has(change));
    Ok(diff)
}

/// Up to `limit` of the rows in `scope` that differ in `to`, from `start` on.
#[tracing::instrument(name = "diff", level = "debug", skip_all)]
pub async fn diff_rows(
    snapshot: &Snapshot,
    to: &Snapshot,
    scope: &Scope,
    start: Position,
    limit: usize,
) -> Result<RowDiff> {
    let types = all_changed_types(snapshot, to, scope)?;
    let mut page = Page::new(limit, snapshot.engine())?;
    let filled = page.fill([snapshot, to], &types.types, scope, start).await;
    let (changes, next) = to.explain(snapshot.explain(filled).await).await?;
    // Not the heads: a compaction since then has put the same rows in other places.
    let commits = [snapshot, to].map(|state| state.projection().commit().id);
    Ok(types.with_rows(
        changes,
        next.map(|position| DiffPlace { commits, position }.into()),
    ))
}

fn all_changed_types(snapshot: &Snapshot, to: &Snapshot, scope: &Scope) -> Result<TypeDiff> {
    let (from, to) = (snapshot.projection(), to.projection());
    scope.check(from.tables(), to.tables())?;
    Ok(TypeDiff::new(
        from.head(),
        to.head(),
        type_changes(from, to),
    ))
}
