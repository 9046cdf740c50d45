//! A store that format 1's first release wrote. Every later release must open it, whole.
//!
//! It has a compacted file, floors and a fence, a tag, a merged and a deleted branch, a changed
//! schema, indexes and idempotency keys. The files of `main`'s last commit are only in its copy.

mod upgrade;

use std::time::SystemTime;

use ferryline::{Branch, CommitKind, ErrorCode, Merge, MergeOutcome, Search, Write};
use serde_json::{Value, json};

use crate::support::*;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");
/// What a consumer of the fixture's change feed has saved.
const CURSOR: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/fixtures/format-1.cursor"
);
/// Enough for a file to have a key filter.
const TICKS: i64 = 33_000;
const DOCS: i64 = 300;

fn sample() -> Value {
    json!({"id": -7, "text": "naïve \"text\"", "flag": true, "small": -2147483648, "single": 0.1,
           "double": -1.5e300, "day": "1969-07-20", "time": "2024-02-29T23:59:59.000001Z",
           "raw": "AP8=", "words": ["a", ""], "point": [0.5, -2.0]})
}

fn doc(id: i64) -> Value {
    let point = [id % 7, id % 11, id % 13, 1].map(|number| number as f64);
    json!({"id": id, "body": format!("crossing number{id}"), "point": point})
}

fn keyed() -> Write {
    insert("eve").author("importer").idempotency_key("order-17")
}

fn keyed_merge(main: &Branch) -> Merge {
    main.merge("team/side").idempotency_key("review-4")
}

fn copy_of_the_fixture() -> Site {
    Site::copy_of(FIXTURE)
}

async fn rows(handle: &Handle, at: &str, query: &str) -> Value {
    let snapshot = handle.store.snapshot(at).await.unwrap();
    snapshot
        .sql(query)
        .await
        .unwrap()
        .rows::<Value>()
        .unwrap()
        .into()
}

#[test]
fn every_row_of_every_branch_and_tag_is_there() {
    run(async {
        let site = copy_of_the_fixture();
        let (main, files) = (site.open().await, site.files());
        assert_eq!(main.branch_names().await, ["main", "team/side"]);
        let (people, edges) = (
            "SELECT * FROM Person ORDER BY id",
            "SELECT * FROM Knows ORDER BY dst",
        );
        let person = |id, age: Option<i64>| json!({"id": id, "email": format!("{id}@example.org"), "age": age});
        let plain = |id| json!({"id": id, "email": null, "age": null});
        let in_town =
            |(row, town): (Value, Option<&str>)| crate::http::client::with(row, "town", town);
        let expected = [
            (person("ada", Some(37)), Some("Oban")),
            (person("bo", None), None),
            (plain("di"), None),
            (plain("eve"), None),
            (plain("last"), None),
        ];
        assert_eq!(
            rows(&main, "main", people).await,
            json!(expected.map(in_town))
        );
        let side = json!([
            person("ada", Some(37)),
            person("bo", None),
            plain("unmerged")
        ]);
        assert_eq!(rows(&main, "team/side", people).await, side);
        let tagged = json!([
            person("ada", Some(36)),
            person("bo", None),
            person("cy", Some(52))
        ]);
        assert_eq!(rows(&main, "v1", people).await, tagged);
        let pets = "SELECT * FROM Pet ORDER BY id";
        assert_eq!(
            rows(&main, "main", pets).await,
            json!([{"id": "rex"}, {"id": "tom"}])
        );
        assert_eq!(rows(&main, "team/side", pets).await, json!([{"id": "kit"}]));
        for at in ["main", "team/side", "v1"] {
            let knows = ["bo", "cy"]
                .into_iter()
                .take(if at == "v1" { 2 } else { 1 });
            let knows = knows.map(|dst| json!({"src": "ada", "dst": dst}));
            assert_eq!(rows(&main, at, edges).await, Value::from_iter(knows));
            assert_eq!(
                rows(&main, at, "SELECT * FROM Sample").await,
                json!([sample()])
            );
            let docs = Value::from_iter((0..DOCS).map(doc));
            assert_eq!(rows(&main, at, "SELECT * FROM Doc ORDER BY id").await, docs);
            let ticks = (0..TICKS)
                .filter(|id| ![5, 6].contains(id))
                .map(|id| json!({"id": id}));
            assert_eq!(
                rows(&main, at, "SELECT * FROM Tick ORDER BY id").await,
                Value::from_iter(ticks)
            );
        }
        assert_eq!(main.store.verify().await.unwrap().damaged, []);
        assert_eq!(site.files(), files, "reading writes nothing");
        main.snapshot().await.tables().await.unwrap();
        assert_eq!(
            site.files().len(),
            files.len() + 3,
            "the newest commit was incomplete"
        );
        assert_eq!(main.store.verify().await.unwrap().damaged, []);
    });
}

#[test]
fn its_history_and_its_indexes_answer() {
    run(async {
        let site = copy_of_the_fixture();
        let main = site.open().await;
        let log = main.log(6).await;
        let kinds = Vec::from_iter(log.iter().map(|commit| commit.kind.as_str()));
        assert_eq!(
            kinds,
            ["write", "write", "write", "schema", "merge", "write"]
        );
        assert_eq!((log[4].kind, log[4].parents.len()), (CommitKind::Merge, 2));
        assert_eq!(
            (log[1].authors["importer"], &*log[1].by[0].author),
            (1, "importer")
        );
        let diff = main.store.diff("v1", "team/side").rows().await.unwrap();
        let mut changed = Vec::from_iter(diff.changes.iter().map(|change| change.key.to_string()));
        changed.sort();
        assert_eq!(
            changed.join(" "),
            r#""ada" "cy" "kit" "unmerged" ["ada","cy"]"#
        );

        let snapshot = main.snapshot().await;
        let indexes = snapshot.indexes().await.unwrap();
        assert_eq!(
            Vec::from_iter(
                indexes
                    .iter()
                    .map(|index| index.indexed_rows + index.unindexed_rows)
            ),
            [DOCS as u64; 3]
        );
        assert!(indexes.iter().all(
            |index| (index.kind == ferryline::IndexKind::Btree) == (index.unindexed_rows == 0)
        ));
        for search in [
            Search::text("Doc", "body", "number42"),
            Search::vector("Doc", "point", vec![0.0, 9.0, 3.0, 1.0]),
        ] {
            let hits: Vec<Value> = snapshot.search(search.k(1)).await.unwrap().rows().unwrap();
            assert_eq!(hits[0]["id"], 42);
        }
        assert_eq!(main.sql("SELECT * FROM Doc WHERE id = 42").await, [doc(42)]);
    });
}

/// A cursor may stop within a commit, so the order of a commit's changes has to stay too.
#[test]
fn a_saved_cursor_resumes_its_feed() {
    run(async {
        let site = copy_of_the_fixture();
        let side = site.open().await.store.branch("team/side");
        let cursor = std::fs::read_to_string(CURSOR).unwrap().parse().unwrap();
        let page = side.changes().cursor(cursor).await.unwrap();
        let keys = page.commits.iter().map(|commit| {
            let keys = commit.changes.iter().map(|change| change.key.to_string());
            Vec::from_iter(keys).join(" ")
        });
        assert_eq!(
            Vec::from_iter(keys),
            [
                r#""cy" ["ada","cy"]"#,
                "",
                r#""tom""#,
                r#""unmerged" "kit" "tom""#
            ]
        );
    });
}

#[test]
fn it_takes_writes_and_keeps_its_keys_and_constraints() {
    run(async {
        let site = copy_of_the_fixture();
        let main = site.open().await;
        let first = main.log(2).await.remove(1);
        // The key expires one day, so this handle lives when it was used.
        let then = SystemTime::from(first.time);
        let early = site.builder().clock(move || then).open().await.unwrap();
        let replayed = early.branch("main").write(keyed()).await.unwrap();
        assert_eq!((replayed.replayed, replayed.commit), (true, first.id));
        let merged = keyed_merge(&early.branch("main")).await.unwrap();
        let merge = main.log(5).await.remove(4);
        assert_eq!(
            (merged.replayed, merged.outcome),
            (true, MergeOutcome::Merged)
        );
        assert_eq!(
            (merged.commit, merged.source_head),
            (merge.id, merge.parents[1])
        );

        let tick = |id: i64| Write::new().insert("Tick", json!({"id": id}));
        let same_email = json!({"id": "x", "email": "ada@example.org"});
        for refused in [
            tick(0),
            tick(TICKS - 1),
            link("ada", "cy"),
            Write::new().insert("Person", same_email),
        ] {
            assert_eq!(main.refusal(refused).await.code(), ErrorCode::Constraint);
        }
        main.write(tick(5).insert("Tick", json!({"id": TICKS})))
            .await;
        assert_eq!(
            main.main.merge("team/side").await.unwrap().outcome,
            MergeOutcome::Merged
        );
        main.main.optimize().await.unwrap();
        main.store.cleanup().keep(1).await.unwrap();

        let fresh = site.open().await;
        assert_eq!(
            fresh.ids().await,
            ["ada", "bo", "di", "eve", "last", "unmerged"]
        );
        assert_eq!(
            fresh.column("SELECT id FROM Pet ORDER BY id").await,
            ["kit", "rex"]
        );
        assert_eq!(fresh.table("Tick").await.rows, TICKS as u64);
        assert_eq!(fresh.store.verify().await.unwrap().damaged, []);
    });
}

#[test]
fn its_search_indexes_are_scanned_past_until_they_are_built_again() {
    run(async {
        let site = copy_of_the_fixture();
        let lags = async || {
            let snapshot = site.open().await.snapshot().await;
            let found = snapshot
                .search(Search::text("Doc", "body", "NÚMBER7"))
                .await
                .unwrap();
            assert_eq!(found.rows::<Value>().unwrap()[0]["id"], 7);
            let searched = snapshot
                .indexes()
                .await
                .unwrap()
                .into_iter()
                .filter(|index| index.kind != ferryline::IndexKind::Btree);
            Vec::from_iter(searched.map(|index| index.indexed_rows))
        };
        assert_eq!(lags().await, [0, 0]);
        let writer = site.open().await;
        writer.write(insert("new")).await;
        writer.store.close().await.unwrap();
        assert!(lags().await.iter().all(|indexed| *indexed >= DOCS as u64));
    });
}
