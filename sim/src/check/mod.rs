//! Checks a run's history against a plain model. It shares no logic with the engine.
//!
//! The store's log gives an order of the writes, which is not trusted: the checker replays it, and
//! accepts it if every answer, every commit's rows and the order of calls in real time agree.

mod answers;
mod backups;
mod hand_outs;
mod lives;
mod model;
mod names;
mod observe;
mod readers;
mod replay;
#[cfg(test)]
mod tests;
mod undo;

use ferryline_protocol::{Conflict, ConflictReason, Error, ErrorCode, Result};

use crate::cluster::Cluster;
use crate::history::Record;
use crate::rows::RESHAPED;
use crate::workload::Place;
use observe::Evidence;
use replay::Replay;

const DESCRIBED_VIOLATIONS: usize = 20;

#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    pub violations: u64,
    /// The first few, in words.
    pub examples: Vec<String>,
}

impl Verdict {
    pub fn add(&mut self, violation: String) {
        self.violations += 1;
        if self.examples.len() < DESCRIBED_VIOLATIONS {
            self.examples.push(violation);
        }
    }
}

#[derive(Default)]
pub struct Findings {
    pub verdict: Verdict,
    /// The fragments of `main` at the end.
    pub fragments: u64,
}

/// Whether a sound store may give this error, however its object store behaves.
pub fn is_excusable(error: &Error, place: Place) -> bool {
    use ErrorCode::*;
    match error.code() {
        Unavailable | Misconfigured | Overloaded | Conflict | Expired => true,
        NotFound | AlreadyExists | BranchReplaced => matches!(place, Place::Side(_)),
        MergeConflict => is_over_a_replaced_column(error),
        _ => false,
    }
}

/// A column that is dropped and added again is another one. If each side of a merge has values in
/// its own, neither can win.
fn is_over_a_replaced_column(error: &Error) -> bool {
    let is_about_it = |conflict: &Conflict| {
        conflict.reason == ConflictReason::Schema
            && matches!(&conflict.columns[..], [column] if RESHAPED.contains(&column.as_str()))
    };
    let conflicts = error.conflicts();
    !conflicts.is_empty() && conflicts.iter().all(is_about_it)
}

/// It fails only if the store cannot be reached. Any other error is a violation.
pub async fn check(cluster: &Cluster, records: &[Record]) -> Result<Findings> {
    let mut findings = Findings::default();
    match examine(cluster, records, &mut findings).await {
        Err(error) if error.code() == ErrorCode::Unavailable => return Err(error),
        Err(error) => findings
            .verdict
            .add(format!("the store cannot be read: {error}")),
        Ok(()) => {}
    }
    Ok(findings)
}

async fn examine(cluster: &Cluster, records: &[Record], findings: &mut Findings) -> Result<()> {
    let (store, archive) = (cluster.inspect().await?, cluster.archive().await?);
    let payloads = cluster.world.options.payloads();
    let archive = archive.as_ref().unwrap_or(&store);
    let evidence = Evidence::gather(&store.handle, &archive.handle, records, payloads).await?;
    let replay;
    (replay, findings.verdict) = judge(&evidence, records);
    findings.fragments = evidence.fragments;
    let hand_outs = hand_outs::Check {
        cluster,
        replay: &replay,
        store: &store,
        archive,
    };
    hand_outs.run(records, &mut findings.verdict).await?;
    backups::check(cluster, &replay, &mut findings.verdict).await;
    for damage in store.handle.verify().await?.damaged {
        findings.verdict.add(damage.message);
    }
    Ok(())
}

fn judge(evidence: &Evidence, records: &[Record]) -> (Replay, Verdict) {
    let mut verdict = Verdict::default();
    let replay = Replay::run(evidence, records, &mut verdict);
    answers::check(&replay, records, &mut verdict);
    lives::check(&replay, evidence, records, &mut verdict);
    readers::check(&replay, records, &mut verdict);
    names::check(&replay, evidence, records, &mut verdict);
    (replay, verdict)
}
