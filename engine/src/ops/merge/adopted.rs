//! Checks edges' endpoints where a merge takes an edge table from one side and its node table from
//! the other. Each side is consistent in itself, so only the rows that differ between them are
//! checked.

use ferryline_formats::values::KeyList;
use ferryline_protocol::{Pairing, TableId, Take, TypePair};

use super::Commits;
use crate::error::{Error, Result};
use crate::query::history::{Difference, Version};
use crate::resources::pacing::pace;
use crate::write::prepare::Draft;

pub async fn check_endpoints(
    commits: &Commits<'_>,
    pairing: &Pairing,
    draft: &mut Draft,
) -> Result<()> {
    let is_adopted =
        |id: TableId| (pairing.types.iter()).any(|pair| pair.id == id && pair.take == Take::Source);
    for pair in &pairing.types {
        let def = pairing
            .tables
            .get(pair.id)
            .ok_or_else(|| Error::internal("a merged type has no table"))?;
        let met = |other: &TableId| pair.take != Take::Source || !is_adopted(*other);
        let incident: Vec<_> = def
            .incident
            .iter()
            .filter(|(edges, _)| met(edges))
            .collect();
        if !incident.is_empty() {
            let gone = match pair.take {
                Take::Source => gone_nodes(commits, pair).await?,
                _ => draft.deleted_keys(pair.id)?,
            };
            for (edges, end) in incident.into_iter().filter(|_| !gone.is_empty()) {
                draft.check_no_edges_at(*edges, *end, def, &gone).await?;
            }
        }
        let ends: Vec<_> = def.endpoints().filter(|(_, nodes)| met(nodes)).collect();
        if pair.take == Take::Source && !ends.is_empty() {
            let new_edges = difference(commits, pair).await?.0.after;
            for (end, nodes) in ends.into_iter().filter(|_| !new_edges.is_empty()) {
                draft
                    .check_stored_edges(pair.id, end, nodes, new_edges.addresses())
                    .await?;
            }
        }
    }
    Ok(())
}

/// From the target's version of an adopted table to the source's, which it also returns.
async fn difference(commits: &Commits<'_>, pair: &TypePair) -> Result<(Difference, Version)> {
    let (ours, theirs) = futures::try_join!(
        Version::find(commits.target, pair.target),
        Version::open(commits.source, pair.id)
    )?;
    // Key columns and endpoints are never dropped, so every file reads alike in them.
    Ok((
        Difference::between(ours.as_ref(), Some(&theirs), &[]).await?,
        theirs,
    ))
}

/// The nodes that the target has, and the version that it adopts lacks.
async fn gone_nodes(commits: &Commits<'_>, pair: &TypePair) -> Result<KeyList> {
    let (Difference { before, after }, _) = difference(commits, pair).await?;
    let mut gone = KeyList::default();
    if before.is_empty() {
        return Ok(gone);
    }
    let (old, new) = futures::try_join!(before.keys(), after.keys())?;
    for (position, row) in before.addresses().enumerate() {
        if new.find(old.key(row)).is_none() {
            gone.push(Some(old.key(row).bytes()))?;
        }
        pace(position).await;
    }
    Ok(gone)
}
