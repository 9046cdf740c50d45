//! Branches and tags: opening, creating, listing and forgetting them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ferryline_protocol::text::quoted;
use ferryline_protocol::{
    Commit, CommitId, CommitKind, Life, LifeId, Ref, RefEdit, Refs, check_ref_name,
};
use futures::{StreamExt, TryStreamExt, stream};

use crate::error::{Error, Result};
use crate::state::catalog;
use crate::state::engine::Engine;
use crate::state::snapshot::Snapshot;
use crate::store::registry;
use crate::write::commit;

/// Branches whose heads a listing reads at the same time.
const PARALLEL_HEADS: usize = 128;

/// Some branches, in order of name.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct BranchPage {
    /// Each with its head.
    pub branches: Vec<Ref>,
    /// What to ask for the names after, unless these are the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

/// Reads a branch's newest state from storage.
#[tracing::instrument(level = "debug", skip(engine))]
pub async fn open_branch(engine: &Arc<Engine>, name: &str) -> Result<Snapshot> {
    let absent = || engine.registry.known().refs.no_branch(name);
    let basis = |refs: &Refs| {
        refs.life(name)
            .and_then(|life| Some((life, refs.floor_version(life)?)))
    };
    let read = async |named: Option<_>| {
        let (life, floor) = named.ok_or_else(absent)?;
        Snapshot::search_newest(engine, life, floor, None).await
    };
    let (snapshot, asked) = engine.registry.read_under_floors(basis, read).await?;
    snapshot.confirm(asked);
    match snapshot.projection().is_deleted() {
        true => Err(absent().into()),
        false => Ok(snapshot),
    }
}

/// Begins a life at `source`, and gives it the name.
#[tracing::instrument(level = "debug", skip(engine, source))]
pub async fn create_branch(engine: &Arc<Engine>, name: &str, source: &Snapshot) -> Result<LifeId> {
    require_vacant_name(engine, name).await?;
    let (registry, state_ref) = (engine.registry.known(), source.projection().state_ref());
    registry.refs.require_retained(state_ref)?;
    let life = commit::fork_life(source, name).await?;
    let edit = RefEdit::AddBranch(
        name.to_owned(),
        life,
        state_ref,
        registry.refs.floors.cleanups,
    );
    engine.edit_refs(edit).await.map(|()| life)
}

/// Frees a branch's name if its life has a tombstone, whoever published that.
pub async fn finish_delete(engine: &Arc<Engine>, name: &str) -> Result<()> {
    let registry = engine.registry.current().await?;
    let Some(life) = registry.refs.life(name) else {
        return Ok(());
    };
    let newest = engine.registry.read_under_floors(
        |refs| refs.floor_version(life),
        |floor| newest_of_life(engine, life, floor),
    );
    let Some(newest) = newest
        .await?
        .filter(|newest| newest.kind == CommitKind::Tombstone)
    else {
        return Ok(());
    };
    // Without this, a power loss could undo the tombstone after the name is freed, and stale
    // writers could commit to a life that has no name.
    catalog::make_durable(&engine.storage, newest.id).await?;
    (engine.edit_refs(RefEdit::DropBranch(name.to_owned(), life))).await
}

/// The first `limit` branches whose names are `wanted`. It starts no actor and scans no catalog.
pub async fn list_branches(
    engine: &Engine,
    wanted: impl Fn(&str) -> bool,
    limit: usize,
) -> Result<BranchPage> {
    let registry = engine.registry.current().await?;
    let mut branches = registry.refs.branches("");
    branches.retain(|(name, _)| wanted(name));
    let has_more = branches.len() > limit;
    branches.truncate(limit);
    let next = branches
        .last()
        .filter(|_| has_more)
        .map(|(name, _)| (*name).to_owned());
    let head = async |((name, life), floor): (&(&str, Life), Option<u64>)| {
        let newest = newest_of_life(engine, life.id, floor)
            .await
            .map_err(|error| in_branch(name, &error))?;
        let live = newest.filter(|newest| newest.kind != CommitKind::Tombstone);
        live.map(|newest| Ok(Ref::new(*name, newest.head()?)))
            .transpose()
    };
    let heads = |floors: Vec<Option<u64>>| {
        let reads: Vec<_> = branches.iter().zip(floors).map(&head).collect();
        stream::iter(reads)
            .buffered(PARALLEL_HEADS)
            .try_collect::<Vec<_>>()
    };
    let floors =
        |refs: &Refs| Vec::from_iter(branches.iter().map(|(_, life)| refs.floor_version(life.id)));
    let heads = engine.registry.read_under_floors(floors, heads).await?;
    Ok(BranchPage {
        branches: heads.into_iter().flatten().collect(),
        next,
    })
}

/// `None` if the life has no floor, and so is gone.
async fn newest_of_life(
    engine: &Engine,
    life: LifeId,
    floor: Option<u64>,
) -> Result<Option<Commit>> {
    match floor {
        Some(floor) => catalog::newest_commit(&engine.storage, life, floor)
            .await
            .map(Some),
        None => Ok(None),
    }
}

/// Those of `commits` that are a `wanted` branch's own: made on a branch of such a name, even a
/// deleted one, or where such a branch starts. None of them is read, or need exist.
pub async fn commits_of(
    engine: &Engine,
    wanted: impl Fn(&str) -> bool,
    commits: &[CommitId],
) -> Result<HashSet<CommitId>> {
    let registry = engine.registry.current().await?;
    let (mut lives, mut own) = (HashMap::new(), HashSet::new());
    for (name, life) in registry.refs.branches("") {
        lives.insert(life.id, wanted(name));
        own.extend(life.from.filter(|_| lives[&life.id]));
    }
    for commit in commits {
        if !own.contains(commit) && !lives.contains_key(&commit.life()) {
            let name = catalog::name_of(&engine.storage, commit.life()).await?;
            lives.insert(commit.life(), name.is_some_and(|name| wanted(&name)));
        }
    }
    let is_own = |commit: &CommitId| own.contains(commit) || lives[&commit.life()];
    Ok(commits.iter().copied().filter(is_own).collect())
}

/// Whether the store answers, and is still there.
pub async fn check_store(engine: &Engine) -> Result<()> {
    let known = engine.registry.current().await?.number;
    let slots = registry::slots(&engine.storage);
    match engine.storage.exists(&slots.path(known)).await? {
        true => Ok(()),
        false => Err(Error::missing(slots.path(known))),
    }
}

/// Gives `source`'s head a name.
pub async fn create_tag(engine: &Arc<Engine>, name: &str, source: &Snapshot) -> Result<()> {
    require_vacant_name(engine, name).await?;
    let state = source.projection();
    let edit = RefEdit::AddTag(name.to_owned(), state.state_ref());
    // A tag is often for readers that cannot write, so the state that it is read at is materialized.
    let mut refs = engine.registry.known().refs.clone();
    refs.apply(&edit)?;
    let (life, version) = (state.head().life(), refs.floors.version_of(state.head()));
    let tagged = match (life, version) == (state.life(), state.version()) {
        true => source.clone(),
        false => Snapshot::of_version(engine, life, version).await?,
    };
    engine.require_writable().await?;
    tagged.plain_pins().await?;
    engine.edit_refs(edit).await
}

/// Frees a tag's name.
pub async fn delete_tag(
    engine: &Arc<Engine>,
    name: &str,
    expected: Option<CommitId>,
) -> Result<()> {
    check_ref_name(name)?;
    engine
        .edit_refs(RefEdit::DropTag(name.to_owned(), expected))
        .await
}

/// The tags whose names start with `prefix`.
pub async fn list_tags(engine: &Engine, prefix: &str) -> Result<Vec<Ref>> {
    Ok(engine.registry.current().await?.refs.tags(prefix))
}

/// The commit that a tag names, if there is such a tag.
pub async fn find_tag(engine: &Engine, name: &str) -> Result<Option<CommitId>> {
    Ok(engine.registry.current().await?.refs.tag(name))
}

/// Whether the name was a tag's when this handle last looked. It only says where to look first.
pub fn was_a_tag(engine: &Engine, name: &str) -> bool {
    engine.registry.known().refs.tag(name).is_some()
}

/// An early check, to avoid writing a life that could get no name. The registry's edit checks
/// again, and decides.
async fn require_vacant_name(engine: &Arc<Engine>, name: &str) -> Result<()> {
    check_ref_name(name)?;
    finish_delete(engine, name).await?;
    Ok(engine.registry.known().refs.require_vacant(name)?)
}

fn in_branch(name: &str, error: &Error) -> Error {
    let message = format!("in branch {}: {}", quoted(name), error.message());
    let hint = format!("{}; a prefix lists the other branches", error.hint());
    Error::new(error.code(), message)
        .with_hint(hint)
        .with("branch", name)
}
