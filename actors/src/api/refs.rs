//! A store's branches and tags.

use std::collections::HashSet;
use std::fmt;

use ferryline_engine as engine;
use ferryline_engine::{BranchPage, Snapshot};
use ferryline_protocol::{CommitId, Error, Ref, Result, check_ref_name};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::Store;
use crate::runtime::Created;

impl Store {
    /// Creates a branch at a branch, a tag or a commit id. No row is copied.
    ///
    /// Any name that git accepts for a branch will do, unless a branch or a tag has it.
    pub async fn create_branch(
        &self,
        name: impl AsRef<str>,
        from: impl fmt::Display,
    ) -> Result<Ref> {
        let (name, from) = (name.as_ref(), from.to_string());
        let create = async || {
            let source = self.source_for(name, &from).await?;
            Ok((
                engine::create_branch(self.engine(), name, &source).await?,
                source,
            ))
        };
        let (life, source) = self.call_with_retries(|| create().boxed()).await?;
        // A supervisor that is gone has no actor to evict.
        self.0
            .runtime
            .supervisor
            .send(Created(name.into(), life))
            .await
            .ok();
        Ok(Ref::new(name, source.projection().head()))
    }

    /// The branches whose names start with `prefix`, which may be empty, in order of name.
    pub async fn branches(&self, prefix: impl AsRef<str>) -> Result<Vec<Ref>> {
        Ok(self.list_branches().prefix(prefix).await?.branches)
    }

    /// Starts on a listing of branches, which can be had a page at a time.
    pub fn list_branches(&self) -> ListBranches {
        ListBranches {
            store: self.clone(),
            filters: Vec::new(),
            limit: usize::MAX,
        }
    }

    /// Names the commit that a branch, a tag or a commit id points to now. A tag never moves.
    pub async fn create_tag(&self, name: impl AsRef<str>, from: impl fmt::Display) -> Result<Ref> {
        let (name, from) = (name.as_ref(), from.to_string());
        let create = async || {
            let source = self.source_for(name, &from).await?;
            engine::create_tag(self.engine(), name, &source).await?;
            Ok(Ref::new(name, source.projection().head()))
        };
        self.call_with_retries(|| create().boxed()).await
    }

    /// Frees a tag's name.
    pub fn delete_tag(&self, name: impl AsRef<str>) -> DeleteTag {
        DeleteTag {
            store: self.clone(),
            name: name.as_ref().to_owned(),
            expected: None,
        }
    }

    /// The tags whose names start with `prefix`, which may be empty, in order of name.
    pub async fn tags(&self, prefix: impl AsRef<str>) -> Result<Vec<Ref>> {
        self.call(engine::list_tags(self.engine(), prefix.as_ref()))
            .await
    }

    /// The commit that a tag names, if there is such a tag.
    pub async fn tag(&self, name: impl AsRef<str>) -> Result<Option<CommitId>> {
        self.call(engine::find_tag(self.engine(), name.as_ref()))
            .await
    }

    /// Those of `commits` that belong to a branch whose name is `wanted`, for access control. A
    /// branch owns the commits made on it, even once it is deleted, and the one that it starts at.
    pub async fn commits_of(
        &self,
        wanted: impl Fn(&str) -> bool + Send + Sync,
        commits: &[CommitId],
    ) -> Result<HashSet<CommitId>> {
        self.call(engine::commits_of(self.engine(), wanted, commits))
            .await
    }

    /// The name of the branch that a commit was made on, even if it has been deleted since.
    pub async fn branch_of(&self, commit: CommitId) -> Result<Option<String>> {
        self.call(engine::branch_of(self.engine(), commit)).await
    }

    async fn source_for(&self, name: &str, from: &str) -> engine::Result<Snapshot> {
        check_ref_name(name)?;
        self.resolve_to_build_on(from).await
    }
}

type NameFilter = Box<dyn Fn(&str) -> bool + Send + Sync>;

/// Options for listing branches. Await it for them. Only those that are listed cost requests.
#[must_use = "await it"]
pub struct ListBranches {
    store: Store,
    filters: Vec<NameFilter>,
    limit: usize,
}

impl ListBranches {
    /// Only the names that start with this.
    pub fn prefix(self, prefix: impl AsRef<str>) -> Self {
        let prefix = prefix.as_ref().to_owned();
        self.only(move |name| name.starts_with(&prefix))
    }

    /// Only the names after this one, which is the `next` of the page before.
    pub fn after(self, name: impl Into<String>) -> Self {
        let last = name.into();
        self.only(move |name| *name > *last)
    }

    /// Only the names for which this holds.
    pub fn only(mut self, wanted: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.filters.push(Box::new(wanted));
        self
    }

    /// No more than this many, which must be one at least. By default all are listed.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }
}

impl IntoFuture for ListBranches {
    type Output = Result<BranchPage>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self {
            store,
            filters,
            limit,
        } = self;
        async move {
            if limit == 0 {
                return Err(
                    Error::invalid("the limit is 0").with_hint("give 1 or more, or no limit")
                );
            }
            let wanted = |name: &str| filters.iter().all(|wanted| wanted(name));
            store
                .call(engine::list_branches(store.engine(), wanted, limit))
                .await
        }
        .boxed()
    }
}

/// Options for deleting a tag. Await it to do so.
#[must_use = "await it"]
pub struct DeleteTag {
    store: Store,
    name: String,
    expected: Option<CommitId>,
}

impl DeleteTag {
    /// Deletes only a tag of this commit, and otherwise fails with `head_moved`.
    pub fn expected_head(self, commit: CommitId) -> Self {
        let expected = Some(commit);
        Self { expected, ..self }
    }
}

impl IntoFuture for DeleteTag {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self {
            store,
            name,
            expected,
        } = self;
        async move {
            store
                .call(engine::delete_tag(store.engine(), &name, expected))
                .await
        }
        .boxed()
    }
}
