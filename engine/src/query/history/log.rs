//! Follows first parents backwards, through forks and past maintenance.

use std::collections::HashSet;

use ferryline_protocol::{Commit, CommitId, ErrorCode, Refs};
use futures::future::join_all;

use crate::error::{Error, Result};
use crate::state::catalog::{commit_at, slots};
use crate::state::snapshot::Snapshot;

const READAHEAD: usize = 32;

/// Up to `limit` commits that led to this state, or that came `before` one of those. It ends
/// where cleanup has removed the history.
pub async fn read_log(
    snapshot: &Snapshot,
    before: Option<CommitId>,
    limit: usize,
) -> Result<Vec<Commit>> {
    let mut next = match before {
        None => Some(snapshot.projection().head()),
        Some(before) => find_ancestor(snapshot, before)
            .await?
            .parents
            .first()
            .copied(),
    };
    let (mut log, mut visited) = (Vec::new(), HashSet::new());
    // A commit's parent is usually just before it, so the versions there are read together.
    while let Some(newest) = next.filter(|_| log.len() < limit) {
        let commits = commits_up_to(snapshot, newest, limit - log.len()).await;
        let commits = match commits {
            Err(error)
                if error.code() == ErrorCode::Expired && (before.is_some() || !log.is_empty()) =>
            {
                break;
            }
            commits => commits?,
        };
        if commits[0].id != newest || !visited.insert(newest) {
            let slot = slots(&snapshot.engine().storage, newest.life()).path(newest.version());
            return Err(Error::corrupt(slot, "it holds another commit"));
        }
        let registry = snapshot.engine().registry.known();
        for commit in commits {
            if Some(commit.id) == next
                && (commit.id == newest || registry.refs.locate(commit.id).is_some())
            {
                next = commit.parents.first().copied();
                log.push(commit);
            }
        }
    }
    Ok(log)
}

/// A commit that has not expired, and some of the versions before it.
async fn commits_up_to(snapshot: &Snapshot, id: CommitId, limit: usize) -> Result<Vec<Commit>> {
    let (engine, storage) = (snapshot.engine(), &snapshot.engine().storage);
    let require = |refs: &Refs| {
        let expired = || refs.floors.expired(id.life(), format_args!("commit {id}"));
        refs.locate(id).ok_or_else(expired)
    };
    require(&engine.registry.known().refs)?;
    let floor = engine
        .registry
        .known()
        .refs
        .floor_version(id.life())
        .unwrap_or(u64::MAX);
    let earlier = (floor..id.version())
        .rev()
        .take(limit.clamp(1, READAHEAD) - 1);
    let versions = std::iter::once(id.version()).chain(earlier);
    let mut read = join_all(versions.map(|version| commit_at(storage, id.life(), version)))
        .await
        .into_iter();
    // An earlier version that fails is read again if its turn comes, and is judged then.
    let commits = read
        .next()
        .into_iter()
        .chain(read.take_while(Result::is_ok))
        .collect();
    (engine.registry)
        .judge(commits, |refs| require(refs).map(drop))
        .await
}

async fn find_ancestor(snapshot: &Snapshot, id: CommitId) -> Result<Commit> {
    let mut found = None;
    if snapshot.projection().descends_from(id) {
        found = commits_up_to(snapshot, id, 1).await?.pop();
    }
    found.filter(|commit| commit.id == id).ok_or_else(|| {
        Error::new(
            ErrorCode::NotFound,
            format!("commit {id} is not in this history"),
        )
        .with_hint("give the last commit of the previous page, on the same branch")
    })
}
