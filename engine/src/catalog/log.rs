//! Walks a life's commits backwards, one checkpoint interval at a time.

use std::sync::Arc;

use ferryline_protocol::{CatalogRow, Commit, CommitKind, Error, Result};
use futures::future::try_join_all;

use super::{StoredVersion, slots};
use crate::Snapshot;

impl Snapshot {
    /// Up to `limit` commits that led to this state, newest first, without maintenance.
    pub async fn log(&self, limit: usize) -> Result<Vec<Commit>> {
        let (storage, life) = (&self.engine().storage, self.projection().life());
        let mut commits = Vec::new();
        let mut version = self.projection().version();
        while version > 0 && commits.len() < limit {
            let bytes = slots(storage, life).read(version).await?;
            let stored = StoredVersion::decode(storage, life, version, &bytes)?;
            let newest = stored.newest_commits(limit - commits.len()).await?;
            version = version.saturating_sub(newest.len() as u64);
            commits.extend((newest.into_iter()).filter(|c| c.kind != CommitKind::Maintenance));
        }
        Ok(commits)
    }
}

impl StoredVersion {
    /// At least one commit, and at most `limit`.
    async fn newest_commits(&self, limit: usize) -> Result<Vec<Commit>> {
        let fragments = self.object.manifest.fragments.iter().rev().take(limit);
        let reads: Vec<_> = fragments.map(|fragment| self.rows(fragment)).collect();
        let rows = try_join_all(reads).await?.into_iter().flatten();
        let commits: Vec<Commit> = rows
            .filter_map(|row| match row {
                CatalogRow::Commit(commit) => Some(Arc::unwrap_or_clone(commit)),
                _ => None,
            })
            .collect();
        match commits.is_empty() {
            true => Err(Error::corrupt(&self.path, "it holds no commit")),
            false => Ok(commits),
        }
    }
}
