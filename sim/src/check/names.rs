//! Checks each answer that says whether a side branch exists, against the forks and deletes around it.

use std::collections::BTreeMap;

use ferryline_protocol::ErrorCode;

use super::Verdict;
use super::observe::Evidence;
use super::replay::Replay;
use crate::history::{Record, Told};
use crate::workload::{Op, Place};

/// Pairs of ticks, for finding the highest second one among those whose first is below a limit.
struct Highest(Vec<(u64, u64)>);

impl Highest {
    fn of(pairs: impl Iterator<Item = (u64, u64)>) -> Self {
        let mut pairs = Vec::from_iter(pairs);
        pairs.sort_unstable();
        for later in 1..pairs.len() {
            pairs[later].1 = pairs[later].1.max(pairs[later - 1].1);
        }
        Self(pairs)
    }

    fn below(&self, limit: u64) -> Option<u64> {
        self.0[..self.0.partition_point(|(first, _)| *first < limit)]
            .last()
            .map(|(_, second)| *second)
    }
}

/// Something that some calls prove, and that others may undo.
struct Fact {
    proofs: Highest,
    undoings: Highest,
}

impl Fact {
    fn new(calls: &[&Record], proves: impl Fn(&Record) -> bool, undone_by: Op) -> Self {
        let proofs = calls.iter().filter(|call| call.succeeded() && proves(call));
        let undoings =
            calls
                .iter()
                .filter(|call| call.op == undone_by)
                .filter_map(|call| match call.told {
                    Told::InDoubt(_) => Some((call.span.0, u64::MAX)),
                    _ => call.succeeded().then_some(call.span),
                });
        Self {
            proofs: Highest::of(proofs.map(|call| (call.span.1, call.span.0))),
            undoings: Highest::of(undoings),
        }
    }

    /// Whether it must have been true from one tick to the other, given whether it was at the start.
    fn is_certain(&self, (call, answer): (u64, u64), at_first: bool) -> bool {
        match (self.proofs.below(call), self.undoings.below(answer)) {
            (None, undone) => at_first && undone.is_none(),
            (proved, undone) => undone < proved,
        }
    }
}

pub fn check(replay: &Replay, evidence: &Evidence, records: &[Record], verdict: &mut Verdict) {
    let mut by_name: BTreeMap<Place, Vec<&Record>> = BTreeMap::new();
    for record in records
        .iter()
        .filter(|record| matches!(record.place, Place::Side(_)))
    {
        by_name.entry(record.place).or_default().push(record);
    }
    for (place, calls) in by_name {
        let present = Fact::new(&calls, |call| call.op != Op::DeleteBranch, Op::DeleteBranch);
        let absent = Fact::new(&calls, |call| call.op == Op::DeleteBranch, Op::Fork);
        let written = Fact::new(
            &calls,
            |call| call.op != Op::Merge && replay.applied.contains_key(&call.id),
            Op::DeleteBranch,
        );
        for call in &calls {
            let is_wrong = match &call.told {
                Told::Failed(error) if error.code() == ErrorCode::NotFound => {
                    present.is_certain(call.span, false)
                }
                Told::Failed(error) if error.code() == ErrorCode::AlreadyExists => {
                    absent.is_certain(call.span, true)
                }
                Told::Done(..) if call.op == Op::Fork => present.is_certain(call.span, false),
                Told::Merged(_, source)
                    if replay.place_of(*source) != Some(place)
                        && written.is_certain(call.span, false) =>
                {
                    true
                }
                _ => call.succeeded() && absent.is_certain(call.span, true),
            };
            if is_wrong {
                verdict.add(format!(
                    "its answer is not true of the branch at any time during {call:?}"
                ));
            }
        }
        let (name, end) = (String::from(place), (u64::MAX, u64::MAX));
        match evidence.heads.iter().any(|head| head.branch == name) {
            true if absent.is_certain(end, true) => {
                verdict.add(format!("{name} has outlived its delete"))
            }
            false if present.is_certain(end, false) => verdict.add(format!("{name} has vanished")),
            _ => {}
        }
    }
}
