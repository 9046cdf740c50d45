//! A branch's commits by number, for clients that cannot hold an id.

use ferryline_protocol::{CommitId, CommitKind, ErrorCode, Refs};

use crate::error::{Error, Result};
use crate::state::catalog;
use crate::state::commits::open_retained;
use crate::state::snapshot::Snapshot;

/// A commit's catalog version. The commit that a branch starts at is its version 1.
pub fn version_of(snapshot: &Snapshot, commit: CommitId) -> u64 {
    match commit.life() == snapshot.projection().life() {
        true => commit.version(),
        false => 1,
    }
}

/// The state at the commit that has this [version](version_of), with the indexes that followed it.
pub async fn at_version(snapshot: &Snapshot, version: u64) -> Result<Snapshot> {
    let (engine, life) = (snapshot.engine(), snapshot.projection().life());
    let own = |state: &Snapshot| version_of(state, state.projection().head());
    if version == own(snapshot) {
        return Ok(snapshot.clone());
    }
    let missing = || {
        Error::new(
            ErrorCode::NotFound,
            format!("the branch has no commit of version {version}"),
        )
        .with_hint("the log lists its commits")
    };
    if !(1..own(snapshot)).contains(&version) {
        return Err(missing());
    }
    let place = |refs: &Refs| {
        let oldest = refs.floors.of(life).and_then(|floor| floor.head);
        let is_kept = refs
            .floor_version(life)
            .is_some_and(|floor| floor <= version);
        (
            is_kept,
            oldest.filter(|head| version_of(snapshot, *head) == version),
        )
    };
    let read = async |place| match place {
        (true, _) => last_with_this_head(&snapshot.earlier(version).await?).await,
        (false, Some(oldest)) => open_retained(engine, oldest).await,
        (false, None) => Err(engine
            .registry
            .known()
            .refs
            .floors
            .expired(life, format_args!("version {version}"))
            .into()),
    };
    let found = engine.registry.read_under_floors(place, read).await?;
    Some(found)
        .filter(|found| version_of(snapshot, found.projection().head()) == version)
        .ok_or_else(missing)
}

/// The same rows, with all the maintenance that followed before the next commit.
pub async fn last_with_this_head(snapshot: &Snapshot) -> Result<Snapshot> {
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
