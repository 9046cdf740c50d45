//! Choosing what to compact: fragments of about the same size, so that a row is copied only a
//! few times in its life.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferryline_protocol::TableId;

use super::Compaction;
use crate::state::snapshot::Snapshot;
use crate::tables::format::Packing;
use crate::tables::table::{Fragment, ROW_WEIGHT};

/// Fragments under this weight are all of tier 0.
const SMALLEST_TIER_BYTES: u64 = 64 << 10;
/// Each tier holds fragments this many times heavier, and is merged once it has this many.
const FAN_IN: usize = 8;
pub(super) const MAX_INPUTS: usize = 512;

/// The compactions that a table needs now, at most one for each tier, apart from those that
/// are `underway`. A table that is not open has not been written here, and needs none.
pub fn plan_compactions(
    snapshot: &Snapshot,
    id: TableId,
    underway: &[Arc<Compaction>],
) -> Vec<Compaction> {
    let settings = &snapshot.engine().settings;
    let crowded = |count: usize| count >= settings.compaction_fragments;
    let Some(table) = snapshot
        .opened(id)
        .filter(|t| crowded(t.stored_fragments().count()))
    else {
        return Vec::new();
    };
    let underway = || underway.iter().filter(|job| job.table() == id);
    let mut taken = snapshot.engine().jobs.damaged();
    taken.extend((underway().flat_map(|job| &job.inputs)).map(|fragment| fragment.file.id));
    let full = settings.fragment_bytes as u64;
    let mut tiers: BTreeMap<u32, Vec<&Arc<Fragment>>> = BTreeMap::new();
    for fragment in table.stored_fragments() {
        if weight(fragment) < full && !taken.contains(&fragment.file.id) {
            tiers.entry(tier(fragment)).or_default().push(fragment);
        }
    }
    tiers.retain(|tier, members| {
        members.len() >= FAN_IN.min(settings.compaction_fragments)
            && underway().all(|job| job.tier != *tier)
    });
    let job = |(tier, members)| {
        let mut job = Compaction::new(snapshot, table, tier, up_to(2 * full, members));
        let decoded =
            |input: &Arc<Fragment>| snapshot.files().cached_bytes(&table.layout, &input.file);
        let bytes: Option<usize> = job.inputs.iter().map(decoded).sum();
        job.packing = bytes.map_or(Packing::Dense, Packing::for_bytes);
        job
    };
    tiers.into_iter().map(job).collect()
}

/// The size of the live rows. A fragment whose rows die sinks to a lower tier and is merged there.
pub(super) fn weight(fragment: &Fragment) -> u64 {
    let least = u64::from(fragment.live_rows) * ROW_WEIGHT as u64;
    fragment.live_bytes().max(least)
}

pub(super) fn tier(fragment: &Fragment) -> u32 {
    let multiple = weight(fragment) / SMALLEST_TIER_BYTES;
    multiple
        .checked_ilog(FAN_IN as u64)
        .map_or(0, |log| log + 1)
}

/// The oldest members that weigh no more than `limit` together.
fn up_to(limit: u64, members: Vec<&Arc<Fragment>>) -> Vec<Arc<Fragment>> {
    let mut total = 0;
    let fits = |fragment: &&Arc<Fragment>| {
        total += weight(fragment);
        total <= limit
    };
    let members = members.into_iter().take(MAX_INPUTS);
    members.take_while(fits).cloned().collect()
}
