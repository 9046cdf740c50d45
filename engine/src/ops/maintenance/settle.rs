//! Finds the deleted lives that ancestries can drop. An ancestry would otherwise grow with every
//! branch that was ever merged.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferryline_protocol::{Ancestry, CommitId, MAIN, Settled};

use super::bases;
use super::survey::{Survey, states};
use crate::error::Result;
use crate::state::engine::Engine;

/// A life is settled when it is gone, and all of its commits that anything retained descends from
/// are ancestors of one commit of `main`, from which everything retained descends too. That commit
/// is a newer common ancestor, so the life can never hold a merge base again.
pub async fn settled_lives(engine: &Arc<Engine>, survey: &Survey) -> Result<Settled> {
    let floors = &survey.refs.floors;
    let is_gone = |commit: &CommitId| floors.of(commit.life()).is_none();
    let heads = survey.heads(engine).await?;
    if !heads
        .iter()
        .any(|head| head.ancestry().commits().any(|commit| is_gone(&commit)))
    {
        return Ok(Settled::default());
    }
    // Each life's oldest commit is named, so these are both ends of everything that is retained.
    let named = survey
        .refs
        .named_commits()
        .into_iter()
        .map(|id| (id.life(), floors.version_of(id)));
    let ends = survey
        .lives
        .iter()
        .chain(&survey.stretches)
        .flat_map(|span| {
            [span.floor, span.newest.id.version()].map(|version| (span.life, version))
        });
    let retained = states(
        engine,
        BTreeSet::from_iter(named.chain(ends)).into_iter().collect(),
    )
    .await?;
    let lineages: Vec<Ancestry> = retained.iter().map(|state| state.lineage()).collect();
    let of_main = |lineage: &Ancestry| lineage.newest_in(survey.refs.life(MAIN)?);
    let common = lineages
        .iter()
        .map(of_main)
        .min_by_key(|commit| commit.map(CommitId::version));
    let Some(common) = common.flatten() else {
        return Ok(Settled::default());
    };
    let Some(common) = bases::open(engine, common).await? else {
        return Ok(Settled::default());
    };
    let is_agreed = |commit: CommitId| {
        let mut theirs = lineages
            .iter()
            .filter_map(|lineage| lineage.newest_in(commit.life()));
        theirs.all(|newest| common.descends_from(newest))
    };
    let candidates = heads
        .iter()
        .flat_map(|head| head.ancestry().commits())
        .filter(is_gone);
    let candidates = BTreeSet::from_iter(candidates).into_iter();
    Ok(common.lineage().settle(
        candidates
            .filter(|commit| is_agreed(*commit))
            .map(CommitId::life)
            .collect(),
    ))
}
