//! Finds out for certain whether an `in_doubt` commit exists.

use std::sync::Arc;

use ferryline_protocol::{Commit, CommitId, ErrorCode};

use crate::error::{Error, Result};
use crate::state::commits::{find_commit, state_before_open_slot};
use crate::state::engine::Engine;
use crate::state::snapshot::Snapshot;
use crate::write::commit::{Batch, publish};

/// Like [`find_commit`], but it takes the commit's slot if that is empty, so the answer is final.
pub async fn settle_commit(engine: &Arc<Engine>, id: CommitId) -> Result<Commit> {
    match find_commit(engine, id).await {
        Err(error) if error.code() == ErrorCode::InDoubt => {
            if let Some(before) = state_before_open_slot(engine, id).await? {
                fill_slot(&before, id).await?;
            }
            find_commit(engine, id).await
        }
        found => found,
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
