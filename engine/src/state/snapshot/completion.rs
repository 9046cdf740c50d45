//! Completes a commit whose publisher may have stopped early. In format 1, objects may then be only
//! in the copy that its catalog version carries.

use ferryline_protocol::CommitId;
use futures::future::try_join_all;

use crate::error::{Error, Result};
use crate::state::catalog;
use crate::store::storage::{Object, Storage};
use crate::telemetry::COMPLETIONS;

/// Stores each `carried` object that is absent, and makes the whole commit durable.
pub async fn complete(storage: &Storage, commit: CommitId, carried: &[Object]) -> Result<()> {
    let restore = async |object: &Object| {
        if !storage.exists(&object.path).await? {
            storage.put(object).await?;
            metrics::counter!(COMPLETIONS).increment(1);
        }
        Ok::<_, Error>(())
    };
    try_join_all(carried.iter().map(restore)).await?;
    let version = catalog::slots(storage, commit.life()).path(commit.version());
    let mut paths: Vec<_> = carried.iter().map(|object| &object.path).collect();
    paths.push(&version);
    storage.sync_folders(paths).await
}
