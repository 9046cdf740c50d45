//! Merge bases, from the two ancestries. No commit in between is read.

use ferryline_protocol::{Error, Result};

use crate::Snapshot;

impl Snapshot {
    /// The common ancestors that no other descends from, newest first. There is at least one.
    pub async fn merge_bases(&self, other: &Self) -> Result<Vec<Self>> {
        let shared = self
            .projection()
            .lineage()
            .shared_with(&other.projection().lineage());
        let mut bases: Vec<Self> = Vec::new();
        for candidate in shared {
            if bases
                .iter()
                .any(|base| base.projection().descends_from(candidate))
            {
                continue;
            }
            let nearest = if other.projection().head() == candidate {
                other
            } else {
                self
            };
            let base = nearest.at(candidate).await?;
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
