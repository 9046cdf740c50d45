//! Follows first parents backwards, through forks and past maintenance.

use std::collections::HashSet;

use ferryline_protocol::{Commit, CommitId, Error, ErrorCode, Result};

use super::{StoredVersion, slots};
use crate::Snapshot;

impl Snapshot {
    /// Up to `limit` commits that led to this state, or that came `before` one of those.
    pub async fn log(&self, before: Option<CommitId>, limit: usize) -> Result<Vec<Commit>> {
        let mut next = match before {
            None => Some(self.projection().head()),
            Some(before) => self.ancestor(before).await?.parents.first().copied(),
        };
        let (mut log, mut visited) = (Vec::new(), HashSet::new());
        // One version lists the commits back to its checkpoint, so they are read together.
        while let Some(newest) = next.filter(|_| log.len() < limit) {
            let stored = self.version_of(newest).await?;
            let commits = stored.newest_commits(limit - log.len()).await?;
            if commits[0].id != newest || !visited.insert(newest) {
                return Err(stored.misplaced());
            }
            for commit in commits {
                if Some(commit.id) == next {
                    next = commit.parents.first().copied();
                    log.push(commit);
                }
            }
        }
        Ok(log)
    }

    async fn ancestor(&self, id: CommitId) -> Result<Commit> {
        let mut found = None;
        if self.projection().descends_from(id) {
            found = self.version_of(id).await?.newest_commits(1).await?.pop();
        }
        found.filter(|commit| commit.id == id).ok_or_else(|| {
            Error::new(
                ErrorCode::NotFound,
                format!("commit {id} is not in this history"),
            )
            .with_hint("give the last commit of the previous page, on the same branch")
        })
    }

    async fn version_of(&self, id: CommitId) -> Result<StoredVersion> {
        let storage = &self.engine().storage;
        let bytes = slots(storage, id.life()).read(id.version()).await?;
        StoredVersion::decode(storage, id.life(), &(id.version(), bytes))
    }
}
