//! Merge bases, from the two ancestries. No commit in between is read.

use ferryline_protocol::ErrorCode;

use crate::error::{Error, Result};
use crate::state::commits::open_if_present;
use crate::state::snapshot::Snapshot;

/// The common ancestors that no other descends from, newest first. There is at least one.
pub async fn merge_bases(snapshot: &Snapshot, other: &Snapshot) -> Result<Vec<Snapshot>> {
    let lineage = snapshot.projection().lineage();
    let shared = lineage.shared_with(&other.projection().lineage());
    let mut bases: Vec<Snapshot> = Vec::new();
    for candidate in shared {
        if bases
            .iter()
            .any(|base| base.projection().descends_from(candidate))
        {
            continue;
        }
        let base = match [snapshot, other]
            .into_iter()
            .find(|side| side.projection().head() == candidate)
        {
            Some(side) => Ok(side.clone()),
            None => open_if_present(snapshot.engine(), candidate, false).await,
        };
        let has_forgotten = |base: &Snapshot| {
            base.projection()
                .ancestry()
                .may_have_forgotten(candidate.life(), &lineage)
        };
        let base = match base {
            Err(error) if error.code() == ErrorCode::Expired && bases.iter().any(has_forgotten) => {
                continue;
            }
            // An older base would take changes that both sides have for conflicts, or undo them.
            Err(error) if error.code() == ErrorCode::Expired => {
                return Err(error.with_hint("that is the merge base; compare the branches with `diff`, and write or restore what is wanted"));
            }
            base => base?,
        };
        bases.retain(|older| !base.projection().descends_from(older.projection().head()));
        bases.push(base);
    }
    match bases.is_empty() {
        true => Err(Error::corrupt(
            "the catalog",
            "two commits have no common ancestor",
        )),
        false => Ok(bases),
    }
}
