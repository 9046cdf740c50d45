//! Merge bases, from the two ancestries. No commit in between is read.

use ferryline_protocol::{Error, ErrorCode, Result};

use crate::Snapshot;

impl Snapshot {
    /// The common ancestors that no other descends from, newest first. There is at least one.
    pub async fn merge_bases(&self, other: &Self) -> Result<Vec<Self>> {
        let lineage = self.projection().lineage();
        let shared = lineage.shared_with(&other.projection().lineage());
        let mut bases: Vec<Self> = Vec::new();
        for candidate in shared {
            if bases
                .iter()
                .any(|base| base.projection().descends_from(candidate))
            {
                continue;
            }
            let base = match [self, other]
                .into_iter()
                .find(|side| side.projection().head() == candidate)
            {
                Some(side) => Ok(side.clone()),
                None => self.engine().open_if_present(candidate, false).await,
            };
            let has_forgotten = |base: &Self| {
                base.projection()
                    .ancestry()
                    .may_have_forgotten(candidate.life(), &lineage)
            };
            let base = match base {
                Err(error)
                    if error.code() == ErrorCode::Expired && bases.iter().any(has_forgotten) =>
                {
                    continue;
                }
                // An older base would take changes that both sides have for conflicts, or undo them.
                Err(error) if error.code() == ErrorCode::Expired => {
                    return Err(error.with_hint("that is the merge base; compare the branches with `ferryline diff`, and write or restore what is wanted"));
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
}
