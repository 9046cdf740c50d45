//! The indexes that a merge or a restore brings along. Neither drops one whose column stays.

use ferryline_protocol::{ErrorCode, IndexDef, Tables};

use crate::error::Result;
use crate::state::snapshot::Snapshot;
use crate::write::prepare::indexes_under;

/// The source's indexes that the target lacks, unless that is because it dropped them. They are
/// named by the tables of `merged`, as are the target's own, which come first.
pub async fn of_merge(
    source: &Snapshot,
    target: &Snapshot,
    bases: &[Snapshot],
    merged: &Tables,
) -> Result<Vec<IndexDef>> {
    let (mut indexes, mut new) = (
        indexes_under(target, merged).await?,
        indexes_under(source, merged).await?,
    );
    new.retain(|index| !indexes.iter().any(|kept| kept.rivals(index)));
    let inherited = match new.is_empty() {
        true => None,
        false => inherited(source, target).await?,
    };
    let mut dropped = Vec::new();
    for state in bases.iter().chain(&inherited).filter(|_| !new.is_empty()) {
        dropped.extend(indexes_under(state, merged).await?);
    }
    indexes.extend(new.into_iter().filter(|index| !dropped.contains(index)));
    Ok(indexes)
}

/// The source's first state, if it forked from the target. A base would lack the indexes that were
/// created between its commit and the fork.
async fn inherited(source: &Snapshot, target: &Snapshot) -> Result<Option<Snapshot>> {
    let first = match Snapshot::of_version(source.engine(), source.projection().life(), 1).await {
        Err(error) if error.code() == ErrorCode::Corrupt => return Ok(None),
        first => first?,
    };
    let (commit, life) = (first.projection().commit(), target.projection().life());
    let is_from_target = commit
        .parents
        .first()
        .is_some_and(|parent| parent.life() == life);
    Ok(is_from_target.then_some(first))
}
