//! Comparing commits: merge bases, row diffs and the change feed.

mod bases;
mod delta;
mod feed;
mod log;
mod page;
mod rows;
mod version;

pub use delta::Delta;
pub use feed::{Feed, FeedStart};
pub use rows::RowSet;
pub use version::{Comparison, Picked, Version};

use ferryline_protocol::{DiffCursor, Position, Result, RowDiff, Scope, TypeDiff, type_changes};

use crate::Snapshot;
use page::Page;

impl Snapshot {
    /// The types in `scope` that differ in `to`. It makes no request.
    pub fn diff_types(&self, to: &Self, scope: &Scope) -> Result<TypeDiff> {
        let mut diff = self.footprint(to, scope)?;
        diff.types.retain(|change| scope.has(change));
        Ok(diff)
    }

    /// Up to `limit` of the rows in `scope` that differ in `to`, from `start` on.
    #[tracing::instrument(name = "diff", level = "debug", skip_all)]
    pub async fn diff_rows(
        &self,
        to: &Self,
        scope: &Scope,
        start: Position,
        limit: usize,
    ) -> Result<RowDiff> {
        let footprint = self.footprint(to, scope)?;
        let mut page = Page::new(limit, self.engine())?;
        let filled = page.fill([self, to], &footprint.types, scope, start).await;
        let (changes, next) = to.explain(self.explain(filled).await).await?;
        // Not the heads: a compaction since then has put the same rows in other places.
        let commits = [self, to].map(|state| state.projection().commit().id);
        Ok(footprint.with_rows(
            changes,
            next.map(|position| DiffCursor { commits, position }),
        ))
    }

    fn footprint(&self, to: &Self, scope: &Scope) -> Result<TypeDiff> {
        let (from, to) = (self.projection(), to.projection());
        scope.check(from.tables(), to.tables())?;
        Ok(TypeDiff::new(
            from.head(),
            to.head(),
            type_changes(from, to),
        ))
    }
}
