//! Compaction on request: whatever is not yet a full fragment without dead rows.

use std::sync::Arc;

use ferryline_protocol::TableId;

use super::plan::{MAX_INPUTS, tier, weight};
use super::{Compaction, FIRST_LARGE_TIER};
use crate::error::Result;
use crate::state::snapshot::Snapshot;
use crate::tables::table::{Fragment, Table};

/// How much rewriting is worth it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// Leave no dead row, no dropped column, no unindexed key or unique value, and no two
    /// fragments that would fit in one.
    Full,
    /// Only where much of the space is wasted: small files, and those with many dead rows.
    Tidy,
}

/// The compactions of one table, each of a bounded size.
pub async fn plan_optimize(
    snapshot: &Snapshot,
    id: TableId,
    effort: Effort,
) -> Result<Vec<Arc<Compaction>>> {
    if snapshot
        .projection()
        .pin(id)
        .is_none_or(|pin| pin.fragments == 0)
    {
        return Ok(Vec::new());
    }
    let (table, full) = (
        snapshot.table(id).await?,
        snapshot.engine().settings.fragment_bytes as u64,
    );
    let is_wanted = |fragment: &&Arc<Fragment>| match effort {
        Effort::Full => is_wasteful(table, fragment, effort) || weight(fragment) < full,
        Effort::Tidy => is_wasteful(table, fragment, effort) || tier(fragment) < FIRST_LARGE_TIER,
    };
    let (mut groups, mut total) = (Vec::<Vec<Arc<Fragment>>>::new(), 0);
    for fragment in table.stored_fragments().filter(is_wanted) {
        total += weight(fragment);
        match groups
            .last_mut()
            .filter(|group| total <= full && group.len() < MAX_INPUTS)
        {
            Some(group) => group.push(fragment.clone()),
            None => {
                groups.push(vec![fragment.clone()]);
                total = weight(fragment);
            }
        }
    }
    groups.retain(|group| group.len() > 1 || is_wasteful(table, &group[0], effort));
    let job = |inputs: Vec<Arc<Fragment>>| {
        let tier = inputs
            .iter()
            .map(|fragment| tier(fragment))
            .max()
            .unwrap_or(0);
        Arc::new(Compaction::new(snapshot, table, tier, inputs))
    };
    Ok(groups.into_iter().map(job).collect())
}

fn is_wasteful(table: &Table, fragment: &Fragment, effort: Effort) -> bool {
    let (rows, dead) = (
        u64::from(fragment.file.rows),
        u64::from(fragment.file.rows - fragment.live_rows),
    );
    let tolerated = if effort == Effort::Tidy { rows / 5 } else { 0 };
    let lacks_an_index =
        effort == Effort::Full && fragment.file.lacks_an_index(table.layout.distinct_names());
    dead > tolerated || lacks_an_index || fragment.file.stores_more_than(&table.layout.shape)
}
