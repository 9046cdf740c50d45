//! Holds a run's history against a plain model. It shares no logic with the engine.
//!
//! The store's log offers an order of the writes. That is only a claim: the checker replays it, and
//! accepts it if every answer, every commit's rows and the order of calls in real time agree.

mod answers;
mod lives;
mod model;
mod observe;
mod replay;
#[cfg(test)]
mod tests;

use ferryline_actors::Store;
use ferryline_protocol::{Error, ErrorCode, Result};

use crate::history::Record;
use crate::rows::Payloads;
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
        Unavailable | Overloaded | Conflict | Expired => true,
        NotFound | AlreadyExists | BranchReplaced => matches!(place, Place::Side(_)),
        _ => false,
    }
}

/// `archive` has the commits that `store` may have lost to cleanup.
pub async fn check(
    store: &Store,
    archive: Option<&Store>,
    records: &[Record],
    payloads: Payloads,
) -> Result<Findings> {
    let mut findings = Findings::default();
    match Evidence::gather(store, archive.unwrap_or(store), records, payloads).await {
        Ok(evidence) => {
            (findings.verdict, findings.fragments) = (judge(&evidence, records), evidence.fragments)
        }
        Err(error) if error.code() == ErrorCode::Unavailable => return Err(error),
        Err(error) => findings
            .verdict
            .add(format!("the store cannot be read: {error}")),
    }
    for damage in store.verify().await?.damaged {
        findings
            .verdict
            .add(format!("{} is damaged: {}", damage.object, damage.message));
    }
    Ok(findings)
}

fn judge(evidence: &Evidence, records: &[Record]) -> Verdict {
    let mut verdict = Verdict::default();
    let replay = Replay::run(evidence, records, &mut verdict);
    answers::check(&replay, records, &mut verdict);
    lives::check(&replay, evidence, records, &mut verdict);
    verdict
}
