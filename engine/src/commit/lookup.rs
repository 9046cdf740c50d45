//! Finding a commit by its id, which also settles one that is in doubt.

use std::sync::Arc;

use ferryline_protocol::{CommitId, Error, ErrorCode, Result};

use super::{Batch, publish};
use crate::{Engine, Snapshot, catalog};

impl Engine {
    /// Reads the state at one commit. `not_found` means that it does not exist and never will.
    pub async fn open_commit(self: &Arc<Self>, id: CommitId) -> Result<Snapshot> {
        let mut owner = Snapshot::cached(self, id.life(), id.version());
        if owner.is_none() {
            owner = self.open_slot(id, id.version()).await?;
        }
        if owner.is_none() && self.fill_slot(id).await? {
            owner = self.open_slot(id, id.version()).await?;
        }
        let found = owner.filter(|owner| owner.projection().commit().id == id);
        let found = found.ok_or_else(|| {
            Error::new(ErrorCode::NotFound, format!("there is no commit {id}"))
                .with_hint("if it was in doubt, it was not made; the log lists a branch's commits")
        })?;
        found.make_durable().await.map(|()| found)
    }

    async fn open_slot(self: &Arc<Self>, near: CommitId, version: u64) -> Result<Option<Snapshot>> {
        let Some(bytes) = catalog::slots(&self.storage, near.life())
            .get(version)
            .await?
        else {
            return Ok(None);
        };
        (Snapshot::load(self, near.life(), (version, bytes), None).await).map(Some)
    }

    /// A PUT that timed out can still land in an empty slot, so this races it with an empty commit.
    /// Returns false if no PUT can have been sent, because the slot before is empty or a tombstone.
    async fn fill_slot(self: &Arc<Self>, id: CommitId) -> Result<bool> {
        let before = self.open_slot(id, id.version() - 1).await?;
        let Some(before) = before.filter(|before| !before.projection().is_deleted()) else {
            return Ok(false);
        };
        let filler = Batch {
            id: before.next_commit_id(),
            entries: Vec::new(),
            compactions: Vec::new(),
        };
        match Box::pin(publish(&before, &filler)).await {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.code(), ErrorCode::InDoubt | ErrorCode::Unavailable) => {
                let message =
                    format!("commit {id} is not there yet, and cannot be ruled out: {error}");
                Err(Error::unavailable(message)
                    .with_hint("look it up again; settling it needs write access to the store"))
            }
            Err(error) => Err(error),
        }
    }
}

impl Snapshot {
    /// The state at a version of this life up to its own.
    pub(crate) async fn earlier(&self, version: u64) -> Result<Self> {
        if let Some(known) = self.known_earlier(version) {
            return Ok(known);
        }
        let (engine, life) = (self.engine(), self.projection().life());
        let bytes = catalog::slots(&engine.storage, life).read(version).await?;
        Self::load(engine, life, (version, bytes), None).await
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
