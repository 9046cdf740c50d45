//! Finding a commit by its id, which also settles one that is in doubt.

use std::sync::Arc;

use ferryline_protocol::{Commit, CommitId, Error, ErrorCode, LifeId, Refs, Result};

use super::{Batch, publish};
use crate::{Engine, Snapshot, catalog};

impl Engine {
    /// Reads the state at one commit, and writes nothing. `not_found` means that it does not exist
    /// and never will, and `in_doubt` that it may yet be made.
    ///
    /// A cached state costs no request, so a cleanup may have moved or expired it unheard of. Its
    /// pins hold either way, but its files may not.
    pub async fn open_commit(self: &Arc<Self>, id: CommitId) -> Result<Snapshot> {
        let found = match self.cached_commit(id) {
            Some(known) => holding(Some(known), id)?,
            None => {
                Box::pin(self.undisturbed(
                    |refs| refs.locate(id),
                    |version| self.read_commit(id, version, false),
                ))
                .await?
            }
        };
        found.make_durable().await.map(|()| found)
    }

    /// The same, in the files that hold the commit now.
    pub async fn open_retained(self: &Arc<Self>, id: CommitId) -> Result<Snapshot> {
        // Without the cache, opening it reads the floors anyway.
        if self.cached_commit(id).is_some() {
            self.current_registry().await?;
        }
        self.open_commit(id).await
    }

    fn cached_commit(self: &Arc<Self>, id: CommitId) -> Option<Snapshot> {
        Snapshot::cached(self, id.life(), self.registry.known().refs.locate(id)?)
    }

    /// The commit's own row, and never from a cache. With `settle`, it is never `in_doubt`.
    pub async fn find_commit(self: &Arc<Self>, id: CommitId, settle: bool) -> Result<Commit> {
        let read =
            |version: Option<u64>| self.read_commit(id, version.map(|_| id.version()), settle);
        let found = self.undisturbed(|refs| refs.locate(id), read).await?;
        found.make_durable().await?;
        Ok(found.projection().commit().clone())
    }

    /// A state that nothing is to be built on, for as long as its files are there: a merge base, or
    /// what a cursor pins. With `exact`, no later version stands in for it.
    pub async fn open_if_present(self: &Arc<Self>, id: CommitId, exact: bool) -> Result<Snapshot> {
        let version = |refs: &Refs| {
            if exact {
                id.version()
            } else {
                refs.floors.version_of(id)
            }
        };
        let read = async |version| holding(self.open_slot(id.life(), version).await?, id);
        let found = match Snapshot::cached(self, id.life(), version(&self.registry.known().refs)) {
            Some(known) => holding(Some(known), id),
            None => Box::pin(self.undisturbed(version, read)).await,
        };
        let registry = self.registry.known();
        found.map_err(|error| match error.code() {
            ErrorCode::NotFound | ErrorCode::Corrupt
                if registry.refs.locate(id) != Some(id.version()) =>
            {
                expired(&registry.refs, id)
            }
            _ => error,
        })
    }

    async fn read_commit(
        self: &Arc<Self>,
        id: CommitId,
        version: Option<u64>,
        settle: bool,
    ) -> Result<Snapshot> {
        let version = version.ok_or_else(|| expired(&self.registry.known().refs, id))?;
        let mut owner = self.open_slot(id.life(), version).await?;
        if owner.is_none()
            && let Some(before) = self.state_before_open_slot(id).await?
        {
            if !settle {
                return Err(Error::in_doubt(id, "its place is still empty").with_hint(
                    "ask again after the branch's next commit, or settle it with write access",
                ));
            }
            fill_slot(&before, id).await?;
            owner = self.open_slot(id.life(), version).await?;
        }
        holding(owner, id)
    }

    async fn open_slot(self: &Arc<Self>, life: LifeId, version: u64) -> Result<Option<Snapshot>> {
        let Some(bytes) = catalog::slots(&self.storage, life).get(version).await? else {
            return Ok(None);
        };
        Snapshot::load(self, life, (version, bytes), None)
            .await
            .map(Some)
    }

    /// `None` if no PUT can have been sent for this empty slot, because the one before is empty or a
    /// tombstone, or because this is a backup, which a writer would have adopted first.
    async fn state_before_open_slot(self: &Arc<Self>, id: CommitId) -> Result<Option<Snapshot>> {
        let was_a_backup = self.registry.known().refs.backup.is_some();
        if was_a_backup && self.current_registry().await?.refs.backup.is_some() {
            return Ok(None);
        }
        let before = self.open_slot(id.life(), id.version() - 1).await?;
        Ok(before.filter(|before| !before.projection().is_deleted()))
    }
}

/// A PUT that timed out can still land in an empty slot, so this races it with an empty commit.
async fn fill_slot(before: &Snapshot, id: CommitId) -> Result<()> {
    let filler = Batch {
        id: before.next_commit_id(),
        entries: Vec::new(),
        upkeep: Vec::new(),
    };
    let unsettled =
        |cause: &Error| format!("commit {id} is not there yet, and cannot be ruled out: {cause}");
    let hint = "settling it needs write access to the store";
    match Box::pin(publish(before, &filler)).await {
        Err(error) if error.code() == ErrorCode::Misconfigured => {
            Err(Error::new(error.code(), unsettled(&error)).with_hint(hint))
        }
        Err(error) if matches!(error.code(), ErrorCode::InDoubt | ErrorCode::Unavailable) => {
            Err(Error::unavailable(unsettled(&error))
                .with_hint(format!("look it up again; {hint}")))
        }
        published => published.map(drop),
    }
}

/// For a change that names a commit which is in doubt. From it, `in_doubt` would say that the change
/// itself may have been made.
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
    state.filter(holds).ok_or_else(|| {
        Error::new(ErrorCode::NotFound, format!("there is no commit {id}"))
            .with_hint("if it was in doubt, it was not made; the log lists a branch's commits")
    })
}

fn expired(refs: &Refs, id: CommitId) -> Error {
    refs.floors
        .expired(id.life(), format_args!("the history at commit {id}"))
}

impl Snapshot {
    /// The state at a version of this life, from its floor up to this one's.
    pub(crate) async fn earlier(&self, version: u64) -> Result<Self> {
        match self.projection().version() == version {
            true => Ok(self.clone()),
            false => Self::of_version(self.engine(), self.projection().life(), version).await,
        }
    }

    /// The same, if it costs no request.
    pub(crate) fn known_earlier(&self, version: u64) -> Option<Self> {
        match self.projection().version() == version {
            true => Some(self.clone()),
            false => Self::cached(self.engine(), self.projection().life(), version),
        }
    }

    /// The state at a commit, which costs nothing if it is this one.
    pub(crate) async fn at(&self, id: CommitId) -> Result<Self> {
        match self.projection().head() == id {
            true => Ok(self.clone()),
            false => self.engine().open_commit(id).await,
        }
    }
}
