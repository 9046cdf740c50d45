//! One page of a snapshot's history.

use ferryline_engine as engine;
use ferryline_protocol::{Commit, CommitId, Result};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::Snapshot;

const DEFAULT_LIMIT: usize = 100;

/// Options for listing commits. Await it for the commits, newest first, without maintenance.
#[must_use = "await it"]
pub struct Log {
    snapshot: Snapshot,
    before: Option<CommitId>,
    limit: usize,
}

impl Log {
    pub(super) fn new(snapshot: Snapshot) -> Self {
        Self {
            snapshot,
            before: None,
            limit: DEFAULT_LIMIT,
        }
    }

    /// The most commits to list. The default is 100.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Lists the commits that are older than this one, which is the last of the previous page.
    pub fn before(self, commit: CommitId) -> Self {
        let before = Some(commit);
        Self { before, ..self }
    }
}

impl IntoFuture for Log {
    type Output = Result<Vec<Commit>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        async move {
            // All of the handle moves here, because it keeps the store's threads alive.
            let snapshot = self.snapshot;
            let log = engine::read_log(&snapshot.state, self.before, self.limit).await;
            log.map_err(engine::Error::into_public)
        }
        .boxed()
    }
}
