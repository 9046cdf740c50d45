//! The indexes that a merge or a restore brings along. Neither drops one whose column stays.

use ferryline_protocol::{ErrorCode, IndexDef, TableId, Tables};

use crate::error::Result;
use crate::state::snapshot::Snapshot;

/// The source's indexes that the target lacks, unless that is because it dropped them. They are
/// named by the tables of `merged`, as are the target's own, which come first.
pub async fn of_merge(
    source: &Snapshot,
    target: &Snapshot,
    bases: &[Snapshot],
    merged: &Tables,
) -> Result<Vec<IndexDef>> {
    let listed = |state: &Snapshot| moved_to(merged, state.projection().indexes());
    let (mut indexes, mut new) = (listed(target), listed(source));
    new.retain(|index| !indexes.iter().any(|kept| kept.rivals(index)));
    let inherited = match new.is_empty() {
        true => None,
        false => inherited(source, target).await?,
    };
    let dropped = Vec::from_iter(bases.iter().chain(&inherited).flat_map(listed));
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

/// The indexes that still suit `tables`, named by those.
pub fn moved_to(tables: &Tables, indexes: &[IndexDef]) -> Vec<IndexDef> {
    let holder = |id: TableId| {
        tables
            .iter()
            .find(|def| def.id == id || def.aliases.contains(&id))
    };
    let moved = |index: &IndexDef| {
        let table = holder(index.table)?.id;
        Some(IndexDef {
            table,
            ..index.clone()
        })
        .filter(|index| index.suits(tables))
    };
    indexes.iter().filter_map(moved).collect()
}
