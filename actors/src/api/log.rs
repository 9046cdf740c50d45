//! One page of a snapshot's history.

use ferryline_engine::{self as engine, LogFilter};
use ferryline_protocol::{Commit, CommitId, Result, When};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::Snapshot;

pub(super) const DEFAULT_LIMIT: usize = 100;

/// Options for listing commits. Await it for the commits, newest first, without maintenance.
#[must_use = "await it"]
pub struct Log {
    snapshot: Snapshot,
    filter: LogFilter,
    limit: usize,
}

impl Log {
    pub(super) fn new(snapshot: Snapshot) -> Self {
        Self {
            snapshot,
            filter: LogFilter::default(),
            limit: DEFAULT_LIMIT,
        }
    }

    /// The most commits to list. The default is 100.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Lists the commits that are older than this one, which is the last of the previous page.
    pub fn before(mut self, commit: CommitId) -> Self {
        self.filter.before = Some(commit);
        self
    }

    /// Only the commits from this time on. If cleanup has removed some of them, that is `expired`.
    pub fn since(mut self, time: impl Into<When>) -> Self {
        self.filter.since = Some(time.into());
        self
    }

    /// Only the commits up to this time, which is found without reading those after it.
    pub fn until(mut self, time: impl Into<When>) -> Self {
        self.filter.until = Some(time.into());
        self
    }

    /// Only the commits that hold a write of this author.
    pub fn author(mut self, name: impl Into<String>) -> Self {
        self.filter.author = Some(name.into());
        self
    }

    /// Goes no further than the first commit of a branch whose name is not `wanted`, for access control.
    pub fn only(mut self, wanted: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.filter.only = Some(Box::new(wanted));
        self
    }

    /// Only the commits that changed this type, under whatever name it had then.
    pub fn type_name(mut self, name: impl Into<String>) -> Self {
        self.filter.type_name = Some(name.into());
        self
    }
}

impl IntoFuture for Log {
    type Output = Result<Vec<Commit>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        async move {
            // All of the handle moves here, because it keeps the store's threads alive.
            let snapshot = self.snapshot;
            let log = engine::read_log(&snapshot.state, &self.filter, self.limit).await;
            log.map_err(engine::Error::into_public)
        }
        .boxed()
    }
}
