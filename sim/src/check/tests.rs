//! Each way in which a history can be wrong, made by hand.

use std::time::Duration;

use ferryline_protocol::{CommitId, Conflict, ConflictReason, Error, ErrorCode};
use serde_json::json;

use super::model::{Cell, Key};
use super::observe::{Evidence, Head, Step};
use super::{is_excusable, judge};
use crate::history::{Effect, Record, Told};
use crate::rows::Table;
use crate::workload::{Op, Place};

const ITEM: Key = (Table::Item, 7, 0);

fn commit(version: u64) -> CommitId {
    format!("000000000000000a-{version}-000000000000000b")
        .parse()
        .unwrap()
}

fn cell(value: i64, stamp: u64) -> Cell {
    Cell {
        value,
        stamp: Some(stamp),
    }
}

fn done(version: u64, counts: [u64; 3]) -> Told {
    Told::Done(
        commit(version),
        Effect {
            counts,
            saw: Vec::new(),
        },
    )
}

/// A put, an increment, an edge without its nodes, and a delete that is in doubt and absent.
fn sound() -> (Evidence, Vec<Record>) {
    let calls = [
        (Op::Put { key: 7 }, done(2, [1, 0, 0])),
        (Op::Bump { key: 7 }, done(3, [0, 1, 0])),
        (Op::Link { from: 1, to: 2 }, Told::Declined),
        (Op::Remove { key: 7 }, Told::InDoubt(Vec::new())),
    ];
    let record = |(id, (op, told))| Record {
        id,
        place: Place::MAIN,
        op,
        author: None,
        span: (2 * id, 2 * id + 1),
        due: Duration::ZERO,
        took: Duration::ZERO,
        measured: true,
        told,
    };
    let step = |version: u64| Step {
        id: commit(version),
        parents: Vec::from_iter((version > 1).then(|| commit(version - 1))),
        named: Vec::from_iter((version > 1).then(|| version - 1)),
        delta: (version > 1)
            .then(|| (ITEM, Some(cell(version as i64 - 1, 1))))
            .into_iter()
            .collect(),
    };
    let head = Head {
        branch: "main".to_owned(),
        commit: commit(3),
        rows: vec![(ITEM, cell(2, 1))],
    };
    let evidence = Evidence {
        steps: (1..=3).map(step).collect(),
        heads: vec![head],
        fragments: 0,
    };
    (evidence, (1..).zip(calls).map(record).collect())
}

#[test]
fn a_sound_history_passes() {
    let (evidence, records) = sound();
    assert_eq!(judge(&evidence, &records).1.examples, [""; 0]);
}

#[test]
fn every_kind_of_wrong_history_is_caught() {
    type Spoil = fn(&mut Evidence, &mut Vec<Record>);
    let cases: [(&str, Spoil); 15] = [
        ("is in no commit", |_, records| {
            records[3].told = done(3, [0, 0, 1])
        }),
        ("does not exist", |_, records| {
            records[3].told = done(4, [0, 0, 1])
        }),
        ("was refused, and is in", |_, records| {
            records[1].told = Told::Failed(Error::unavailable(""))
        }),
        ("no fault excuses", |_, records| {
            records[3].told = Told::Failed(Error::corrupt("", ""))
        }),
        ("should have got", |_, records| {
            records[0].told = done(2, [0, 1, 0])
        }),
        ("had already ended", |_, records| records[0].span = (20, 21)),
        ("no state during its call", |_, records| {
            records[2].op = Op::AddNode { key: 1, value: 1 }
        }),
        ("another branch", |_, records| {
            records[1].place = Place::Home(1)
        }),
        ("has vanished", |_, records| {
            (records[3].place, records[3].op, records[3].told) =
                (Place::Side(0), Op::Fork, done(3, [0; 3]))
        }),
        ("not true of the branch", |_, records| {
            (records[3].place, records[3].op, records[3].told) =
                (Place::Side(0), Op::DeleteBranch, done(3, [0; 3]))
        }),
        ("never sent", |evidence, _| evidence.steps[2].named.push(9)),
        ("twice", |evidence, _| evidence.steps[2].named.insert(0, 1)),
        ("did not allow", |evidence, _| {
            evidence.steps[2].named.push(3)
        }),
        ("and should to Some(None)", |evidence, _| {
            evidence.steps[2].named.push(4)
        }),
        ("add up to", |evidence, _| {
            evidence.heads[0].rows.push((ITEM, cell(1, 1)))
        }),
    ];
    for (complaint, spoil) in cases {
        let (mut evidence, mut records) = sound();
        spoil(&mut evidence, &mut records);
        let found = judge(&evidence, &records).1.examples;
        assert!(
            found.iter().any(|found| found.contains(complaint)),
            "{complaint}: {found:?}"
        );
    }
}

#[test]
fn a_merge_may_conflict_only_over_the_column_that_comes_and_goes() {
    let is_excused = |reason, column: &str| {
        let mut conflict = Conflict::new("Item", json!(1), reason, String::new());
        conflict.columns = vec![column.to_owned()];
        let error = Error::new(ErrorCode::MergeConflict, "").with("conflicts", json!([conflict]));
        is_excusable(&error, Place::Side(0))
    };
    assert!(is_excused(ConflictReason::Schema, "extra"));
    assert!(!is_excused(ConflictReason::Schema, "value"));
    assert!(!is_excused(ConflictReason::BothUpdated, "extra"));
}
