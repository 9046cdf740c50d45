//! The difference between two commits.

use std::fmt;

use ferryline_engine as engine;
use ferryline_engine::Snapshot;
use ferryline_protocol::{DiffCursor, DiffPlace, Position, Result, RowDiff, Scope, TypeDiff};
use futures::try_join;

use super::Store;
use super::example::example;
use super::options::{PAGE_LIMIT, scope_options};
use super::resolve::Need;

/// Options for comparing two commits.
#[derive(Debug, Clone)]
#[must_use = "call `types` or `rows`"]
pub struct Diff {
    store: Store,
    from: String,
    to: String,
    /// Whether to compare from the merge base of `from` and `to`, instead of from `from`.
    from_base: bool,
    scope: Scope,
    limit: usize,
    cursor: Option<DiffPlace>,
}

impl Store {
    /// Starts on what differs in `to`. Each side is a branch, a tag or a commit id, of any branch.
    #[doc = example!()]
    /// let shown = main.snapshot().await?.commit();
    /// main.write(Write::new().delete("Person", ["bo"])).await?;
    /// assert_eq!(store.diff(shown, "main").types().await?.types[0].name, "Person");
    /// assert_eq!(store.diff(shown, "main").rows().await?.changes[0].op, RowOp::Delete);
    #[doc = example!(end)]
    pub fn diff(&self, from: impl fmt::Display, to: impl fmt::Display) -> Diff {
        Diff {
            store: self.clone(),
            from: from.to_string(),
            to: to.to_string(),
            from_base: false,
            scope: Scope::default(),
            limit: PAGE_LIMIT,
            cursor: None,
        }
    }

    /// Starts on what `branch` has changed since its merge base with `into`: what merging it would
    /// bring. Of several bases, the newest counts.
    pub fn branch_diff(&self, branch: impl fmt::Display, into: impl fmt::Display) -> Diff {
        Diff {
            from_base: true,
            ..self.diff(into, branch)
        }
    }
}

impl Diff {
    scope_options!();

    /// The most rows in a page. The default is 1,000, and a page of large rows ends sooner.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Goes on where a page ended, between that page's commits, wherever the names lead by now.
    pub fn cursor(self, cursor: DiffCursor) -> Self {
        let cursor = Some(cursor.into());
        Self { cursor, ..self }
    }

    /// The types that differ. It opens no table, and never leaves out one whose rows differ.
    pub async fn types(&self) -> Result<TypeDiff> {
        let comparing = async {
            let (from, to) = self.states(Need::Pins).await?;
            engine::diff_types(&from, &to, &self.scope)
        };
        self.store.call(comparing).await
    }

    /// One page of the rows that differ.
    pub async fn rows(&self) -> Result<RowDiff> {
        let comparing = async {
            let (from, to) = self.states(Need::Files).await?;
            let start = self
                .cursor
                .map_or_else(Position::default, |cursor| cursor.position);
            engine::diff_rows(&from, &to, &self.scope, start, self.limit).await
        };
        self.store.call(comparing).await
    }

    async fn states(&self, need: Need) -> engine::Result<(Snapshot, Snapshot)> {
        let (store, max_age) = (&self.store, self.store.settings().max_staleness);
        if let Some(DiffPlace {
            commits: [from, to],
            ..
        }) = self.cursor
        {
            return try_join!(
                engine::open_if_present(store.engine(), from, true),
                engine::open_if_present(store.engine(), to, true)
            );
        }
        let (from, to) = try_join!(
            store.resolve_for(need, &self.from, max_age),
            store.resolve_for(need, &self.to, max_age)
        )?;
        match self.from_base {
            true => Ok((engine::merge_bases(&from, &to).await?.swap_remove(0), to)),
            false => Ok((from, to)),
        }
    }
}
