//! The merge bases of every pair of live branches.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use ferryline_protocol::{Ancestry, CommitId, ErrorCode, LifeId, Projection};

use crate::error::Result;
use crate::state::commits::open_if_present;
use crate::state::engine::Engine;

pub async fn among(engine: &Arc<Engine>, heads: &[Arc<Projection>]) -> Result<BTreeSet<CommitId>> {
    let mut known: HashMap<CommitId, Option<Arc<Projection>>> = HashMap::new();
    let lineages = distinct_lineages(heads);
    for (position, (one, copies)) in lineages.iter().enumerate() {
        for (other, _) in &lineages[position + usize::from(*copies == 1)..] {
            let mut bases: Vec<Arc<Projection>> = Vec::new();
            for candidate in one.shared_with(other) {
                if bases.iter().any(|base| base.descends_from(candidate)) {
                    continue;
                }
                let state = match known.get(&candidate) {
                    Some(state) => state.clone(),
                    None => known
                        .entry(candidate)
                        .insert_entry(open(engine, candidate).await?)
                        .get()
                        .clone(),
                };
                // No merge of this pair will use an older base than the one that is gone.
                let Some(state) = state else { break };
                bases.push(state);
            }
        }
        tokio::task::yield_now().await;
    }
    Ok(known
        .into_iter()
        .filter_map(|(commit, state)| state.map(|_| commit))
        .collect())
}

/// A life that only one head descends from cannot hold a merge base. Without those lives most
/// branches have the same lineage, which leaves few pairs to compare.
fn distinct_lineages(heads: &[Arc<Projection>]) -> Vec<(Ancestry, usize)> {
    let lineages: Vec<Ancestry> = heads.iter().map(|head| head.lineage()).collect();
    let (mut seen, mut shared) = (HashSet::new(), HashSet::<LifeId>::new());
    for life in lineages
        .iter()
        .flat_map(Ancestry::commits)
        .map(CommitId::life)
    {
        shared.extend((!seen.insert(life)).then_some(life));
    }
    let mut copies: indexmap::IndexMap<Ancestry, usize> = Default::default();
    for lineage in lineages {
        *copies
            .entry(lineage.only(|life| shared.contains(&life)))
            .or_default() += 1;
    }
    copies.into_iter().collect()
}

/// `None` if it is gone.
pub async fn open(engine: &Arc<Engine>, commit: CommitId) -> Result<Option<Arc<Projection>>> {
    match open_if_present(engine, commit, false).await {
        Err(error) if error.code() == ErrorCode::Expired => Ok(None),
        state => Ok(Some(state?.projection().clone())),
    }
}
