//! Checks what the readers of history were told: a row's changes, and a named consumer's pages.

use std::collections::BTreeSet;

use ferryline_protocol::{CommitId, ErrorCode};

use super::Verdict;
use super::replay::Replay;
use crate::history::{Record, Told};
use crate::rows::Table;
use crate::workload::Op;

pub fn check(replay: &Replay, records: &[Record], verdict: &mut Verdict) {
    // The places at which the consumer's cursor may be, once it has read a commit.
    let mut cursors = BTreeSet::new();
    for record in records {
        let is_right = match (&record.told, record.op) {
            (Told::Traced(head, commits, are_all), Op::Trace { key }) => {
                is_the_history(replay, *head, key, commits, *are_all)
            }
            (Told::Consumed(page, is_stored), _) => follows(replay, &mut cursors, page, *is_stored),
            (Told::Failed(error), Op::Consume) => error.code() != ErrorCode::Expired,
            // It may have stored a cursor after a page that nobody has heard of.
            (Told::InDoubt(_), Op::Consume) => {
                cursors.clear();
                true
            }
            _ => true,
        };
        if !is_right {
            verdict.add(format!("it misses commits, or has others: {record:?}"));
        }
    }
}

fn is_the_history(
    replay: &Replay,
    head: CommitId,
    key: i64,
    told: &[CommitId],
    are_all: bool,
) -> bool {
    let changes = |commit: &&CommitId| {
        replay
            .written
            .get(commit)
            .is_some_and(|rows| rows.contains_key(&(Table::Item, key, 0)))
    };
    let own = replay
        .lives
        .get(&head.life())
        .into_iter()
        .flat_map(|life| life.commits.iter().rev());
    let expected = Vec::from_iter(
        own.filter(|commit| commit.version() <= head.version())
            .filter(changes),
    );
    let (on_the_branch, merged): (Vec<_>, Vec<_>) =
        told.iter().partition(|commit| commit.life() == head.life());
    merged.iter().all(changes)
        && expected.starts_with(&on_the_branch)
        && (!are_all || expected.len() == on_the_branch.len())
}

fn follows(
    replay: &Replay,
    cursors: &mut BTreeSet<usize>,
    page: &[CommitId],
    is_stored: bool,
) -> bool {
    let Some(first) = page.first() else {
        return true;
    };
    let commits = replay
        .lives
        .get(&first.life())
        .map_or(&[][..], |life| &life.commits);
    let start = commits.partition_point(|commit| commit.version() < first.version());
    let is_right =
        commits[start..].starts_with(page) && (cursors.is_empty() || cursors.contains(&start));
    cursors.insert(start);
    cursors.retain(|_| !is_stored);
    cursors.insert(start + page.len());
    is_right
}
