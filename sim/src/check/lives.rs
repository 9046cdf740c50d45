//! Checks that each life of a branch began and ended as its callers were told, one after another.

use std::collections::BTreeMap;

use ferryline_protocol::{CommitId, LifeId};

use super::Verdict;
use super::observe::Evidence;
use super::replay::Replay;
use crate::history::{Record, Told};
use crate::workload::{Op, Place};

pub fn check(replay: &Replay, evidence: &Evidence, records: &[Record], verdict: &mut Verdict) {
    let about_names = Vec::from_iter(
        records
            .iter()
            .filter(|record| matches!(record.op, Op::Fork | Op::DeleteBranch)),
    );
    for life in replay.lives.values() {
        let (Some(place), Some(&last)) = (life.place, life.commits.last()) else {
            continue;
        };
        let may_have = |op, head: Option<CommitId>| {
            let mut calls = about_names
                .iter()
                .filter(|record| (record.op, record.place) == (op, place));
            calls.any(|record| match record.told {
                Told::Done(told, _) => Some(told) == head,
                Told::InDoubt(_) => true,
                _ => false,
            })
        };
        let is_alive = evidence
            .heads
            .iter()
            .any(|head| head.commit == last && head.branch == String::from(place));
        if !is_alive && !may_have(Op::DeleteBranch, Some(last)) {
            verdict.add(format!(
                "commit {last} is the head of no branch, and no delete ended there"
            ));
        }
        if matches!(place, Place::Side(_)) && !may_have(Op::Fork, life.origin) {
            verdict.add(format!("no fork started the life of commit {last}"));
        }
    }
    for record in about_names
        .iter()
        .filter(|record| record.op == Op::DeleteBranch)
    {
        if let Told::Done(head, _) = record.told
            && replay.place_of(head) == Some(record.place)
            && replay.lives[&head.life()].commits.last() != Some(&head)
        {
            verdict.add(format!("a branch has commits after its delete: {record:?}"));
        }
    }
    check_succession(replay, records, verdict);
}

/// Two lives of a name overlap if each answered a write before the other was sent one.
fn check_succession(replay: &Replay, records: &[Record], verdict: &mut Verdict) {
    let mut spans: BTreeMap<(Place, LifeId), (u64, u64)> = BTreeMap::new();
    for record in records.iter().filter(|record| record.op != Op::Merge) {
        if let Some(applied) = replay.applied.get(&record.id) {
            let (first_answer, last_call) = spans
                .entry((record.place, applied.commit.life()))
                .or_insert((u64::MAX, 0));
            *last_call = record.span.0.max(*last_call);
            if record.succeeded() {
                *first_answer = record.span.1.min(*first_answer);
            }
        }
    }
    for (index, ((place, life), ours)) in spans.iter().enumerate() {
        for ((_, other), theirs) in spans
            .iter()
            .skip(index + 1)
            .take_while(|((other, _), _)| other == place)
        {
            if ours.0 < theirs.1 && theirs.0 < ours.1 {
                verdict.add(format!(
                    "writes to {} crossed between lives {life} and {other}",
                    String::from(*place)
                ));
            }
        }
    }
}
