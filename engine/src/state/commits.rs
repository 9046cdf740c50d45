//! Finding a commit by its id.

use std::sync::Arc;

use ferryline_protocol::{Commit, CommitId, ErrorCode, LifeId, Refs, Ticket};

use crate::error::{Error, Result};
use crate::state::catalog::{self, StoredVersion};
use crate::state::engine::Engine;
use crate::state::snapshot::Snapshot;

/// Reads the state at one commit, and writes nothing. `not_found` means that it does not exist and
/// never will, and `in_doubt` that it may yet be made.
///
/// A cached state costs no request, so a cleanup may have moved or expired it without this handle
/// knowing. Its pins are right either way, but its files may be gone.
pub async fn open_commit(engine: &Arc<Engine>, id: CommitId) -> Result<Snapshot> {
    let found = match cached_commit(engine, id) {
        Some(known) => holding(Some(known), id)?,
        None => {
            Box::pin(engine.registry.read_under_floors(
                |refs| refs.locate(id),
                |version| read_commit(engine, id, version),
            ))
            .await?
        }
    };
    found.make_durable().await.map(|()| found)
}

/// The same, in the files that hold the commit now.
pub async fn open_retained(engine: &Arc<Engine>, id: CommitId) -> Result<Snapshot> {
    // Without the cache, opening it reads the floors anyway.
    if cached_commit(engine, id).is_some() {
        engine.registry.current().await?;
    }
    open_commit(engine, id).await
}

fn cached_commit(engine: &Arc<Engine>, id: CommitId) -> Option<Snapshot> {
    Snapshot::cached(engine, id.life(), engine.registry.known().refs.locate(id)?)
}

/// The commit's own row, from its own version alone and never from a cache.
pub async fn find_in_slot(engine: &Arc<Engine>, id: CommitId) -> Result<Commit> {
    let (storage, slots) = (&engine.storage, catalog::slots(&engine.storage, id.life()));
    let read = async |version: Option<u64>| {
        version.ok_or_else(|| expired(&engine.registry.known().refs, id))?;
        let Some(bytes) = slots.get(id.version()).await? else {
            return Err(in_an_empty_slot(engine, id).await?);
        };
        let stored = StoredVersion::decode(storage, id.life(), (id.version(), bytes))?;
        Some(stored.commit().await?)
            .filter(|found| found.id == id)
            .ok_or_else(|| not_found(id))
    };
    let found = (engine.registry)
        .read_under_floors(|refs| refs.locate(id), read)
        .await?;
    catalog::make_durable(storage, id).await.map(|()| found)
}

/// Opens a state for reading only, if its files are still there: a merge base, or what a cursor
/// points at. With `exact`, a later version with the same head is not accepted in its place.
pub async fn open_if_present(engine: &Arc<Engine>, id: CommitId, exact: bool) -> Result<Snapshot> {
    let version = |refs: &Refs| {
        if exact {
            id.version()
        } else {
            refs.floors.version_of(id)
        }
    };
    let read = async |version| holding(open_slot(engine, id.life(), version).await?, id);
    let found = match Snapshot::cached(engine, id.life(), version(&engine.registry.known().refs)) {
        Some(known) => holding(Some(known), id),
        None => Box::pin(engine.registry.read_under_floors(version, read)).await,
    };
    let registry = engine.registry.known();
    found.map_err(|error| match error.code() {
        code if (code == ErrorCode::NotFound || error.is_missing())
            && registry.refs.locate(id) != Some(id.version()) =>
        {
            expired(&registry.refs, id)
        }
        _ => error,
    })
}

async fn read_commit(engine: &Arc<Engine>, id: CommitId, version: Option<u64>) -> Result<Snapshot> {
    let version = version.ok_or_else(|| expired(&engine.registry.known().refs, id))?;
    match open_slot(engine, id.life(), version).await? {
        None => Err(in_an_empty_slot(engine, id).await?),
        owner => holding(owner, id),
    }
}

/// What to answer for a commit whose slot is empty.
async fn in_an_empty_slot(engine: &Arc<Engine>, id: CommitId) -> Result<Error> {
    if Ticket::in_id(id).is_some() {
        return Ok(Error::invalid(format!(
            "{id} stands for a forwarded write, and not for a state"
        ))
        .with_hint("look it up with `commit`, which gives the commit that holds the write"));
    }
    let hint = "ask again after the branch's next commit, or settle it with write access";
    Ok(match state_before_open_slot(engine, id).await? {
        Some(_) => Error::in_doubt(id, "its place is still empty").with_hint(hint),
        None => not_found(id),
    })
}

async fn open_slot(engine: &Arc<Engine>, life: LifeId, version: u64) -> Result<Option<Snapshot>> {
    let Some(bytes) = catalog::slots(&engine.storage, life).get(version).await? else {
        return Ok(None);
    };
    Snapshot::load(engine, life, (version, bytes), None)
        .await
        .map(Some)
}

/// `None` if no PUT can have been sent for this empty slot, because the one before is empty or a
/// tombstone, or because this is a backup, which a writer would have adopted first.
pub async fn state_before_open_slot(
    engine: &Arc<Engine>,
    id: CommitId,
) -> Result<Option<Snapshot>> {
    if is_a_backup(engine).await? {
        return Ok(None);
    }
    let before = open_slot(engine, id.life(), id.version() - 1).await?;
    Ok(before.filter(|before| !before.projection().is_deleted()))
}

pub async fn is_a_backup(engine: &Engine) -> Result<bool> {
    let was_one = engine.registry.known().refs.backup.is_some();
    Ok(was_one && engine.registry.current().await?.refs.backup.is_some())
}

/// Converts the error for a change that refers to an in-doubt commit. Passed on, `in_doubt` would
/// wrongly say that the change itself may have been committed.
pub fn not_there_yet(error: Error) -> Error {
    match error
        .commit()
        .filter(|_| error.code() == ErrorCode::InDoubt)
    {
        Some(id) => Error::invalid(format!("there is no commit {id} so far"))
            .with_hint("nothing was changed; check the id, or look the commit up to settle it"),
        None => error,
    }
}

/// The state, if it is the commit's own or a later one with that head.
fn holding(state: Option<Snapshot>, id: CommitId) -> Result<Snapshot> {
    let holds = |state: &Snapshot| {
        [state.projection().commit().id, state.projection().head()].contains(&id)
    };
    state.filter(holds).ok_or_else(|| not_found(id))
}

pub fn not_found(id: CommitId) -> Error {
    Error::new(ErrorCode::NotFound, format!("there is no commit {id}"))
        .with_hint("if it was in doubt, it was not made; the log lists a branch's commits")
}

pub fn expired(refs: &Refs, id: CommitId) -> Error {
    refs.floors
        .expired(id.life(), format_args!("the history at commit {id}"))
        .into()
}

/// The state at a commit, which costs nothing if it is this one.
pub async fn state_at(snapshot: &Snapshot, id: CommitId) -> Result<Snapshot> {
    match snapshot.projection().head() == id {
        true => Ok(snapshot.clone()),
        false => open_commit(snapshot.engine(), id).await,
    }
}

/// The name of the branch that a commit was made on, even a deleted one.
pub async fn branch_of(engine: &Engine, commit: CommitId) -> Result<Option<String>> {
    let registry = engine.registry.current().await?;
    let mut branches = registry.refs.branches("").into_iter();
    match branches.find(|(_, life)| life.id == commit.life()) {
        Some((name, _)) => Ok(Some(name.to_owned())),
        None => catalog::name_of(&engine.storage, commit.life()).await,
    }
}
