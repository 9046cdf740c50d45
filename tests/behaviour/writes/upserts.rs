//! Upserts that are partial or conditional, match by other columns, or delete what they lack.

use ferryline::{Error, ErrorCode, Format, Load, Receipt, Sql, Upsert, Write};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::support::*;

const DOCS: &str = r#"
node.Note.columns = { text = "string?" }
[node.Chunk]
key = ["id"]
columns = { id = "string", version = "int64", doc = "string?", title = "string?" }
checks = { counted = "version >= 0" }
"#;

fn newer() -> Upsert {
    Upsert::new().only_if("new.version > old.version")
}

fn upsert(rows: Value, options: Upsert) -> Write {
    Write::new().upsert_with("Chunk", rows, options)
}

fn event(id: &str, version: i64) -> Write {
    upsert(json!({"id": id, "version": version}), newer().partial(true))
}

/// Inserted, updated, deleted, duplicates and skipped.
fn tally(receipt: &Receipt) -> [u64; 5] {
    [
        receipt.inserted,
        receipt.updated,
        receipt.deleted,
        receipt.duplicates,
        receipt.skipped,
    ]
}

async fn chunks(handle: &Handle) -> String {
    handle
        .column("SELECT concat_ws(':', id, version, doc, title) FROM Chunk ORDER BY id")
        .await
        .join(" ")
}

async fn seeded(site: &Site) -> Handle {
    let handle = site.create_with(DOCS).await;
    let row = |id, doc| json!({"id": id, "version": 5, "doc": doc, "title": "T"});
    handle
        .write(Write::new().insert("Chunk", [row("a", "d1"), row("b", "d1"), row("c", "d2")]))
        .await;
    handle
}

/// The rows, the options, the receipt and what is stored afterwards.
fn cases() -> Vec<(Value, Upsert, [u64; 5], &'static str)> {
    let partial = || Upsert::new().partial(true);
    vec![
        (
            json!([{"id": "a", "title": "U"}, {"id": "b", "title": null}]),
            partial(),
            [0, 2, 0, 0, 0],
            "a:5:d1:U b:5:d1 c:5:d2:T",
        ),
        (
            json!([{"id": "a", "version": 4}, {"id": "b", "version": 6}, {"id": "d", "version": 0}]),
            newer(),
            [1, 1, 0, 0, 1],
            "a:5:d1:T b:6 c:5:d2:T d:0",
        ),
        (
            json!([{"id": "a", "version": 9}, {"id": "d", "version": 1}, {"id": "d", "version": 2}]),
            Upsert::new().only_if("false"),
            [1, 0, 0, 0, 2],
            "a:5:d1:T b:5:d1:T c:5:d2:T d:1",
        ),
        (
            json!([{"id": "a", "version": 7, "title": "U"}, {"id": "a", "version": 6, "doc": "no"}, {"id": "a", "version": 8}]),
            newer().partial(true),
            [0, 1, 0, 1, 1],
            "a:8:d1:U b:5:d1:T c:5:d2:T",
        ),
        (
            json!([{"doc": "d1", "title": "U"}]),
            partial().on(["doc"]),
            [0, 2, 0, 0, 0],
            "a:5:d1:U b:5:d1:U c:5:d2:T",
        ),
        (
            json!([{"id": "x", "version": 1, "doc": "d2"}, {"id": "y", "version": 1, "doc": null}]),
            Upsert::new().on(["doc"]),
            [2, 0, 1, 0, 0],
            "a:5:d1:T b:5:d1:T x:1:d2 y:1",
        ),
        (
            json!([{"id": "a", "version": 1, "doc": "d1"}, {"id": "e", "version": 1, "doc": "d1"}]),
            newer().delete_missing(Sql::new("doc = $1").bind("d1")),
            [1, 0, 1, 0, 1],
            "a:5:d1:T c:5:d2:T e:1:d1",
        ),
        (
            json!([{"doc": "d1", "version": 5, "title": "U"}]),
            partial().on(["doc", "version"]).delete_missing("true"),
            [0, 2, 1, 0, 0],
            "a:5:d1:U b:5:d1:U",
        ),
    ]
}

#[test]
fn each_option_means_the_same_in_a_write_a_transaction_and_a_load() {
    for (stage_bytes, way) in [
        (1 << 20, "write"),
        (1 << 20, "transaction"),
        (1 << 20, "load"),
        (1, "write"),
        (1, "load"),
    ] {
        for (rows, options, expected, stored) in cases() {
            run(async {
                let handle = seeded(&Site::memory().with(|s| s.stage_bytes = stage_bytes)).await;
                let load = Load::reader("Chunk", std::io::Cursor::new(rows.to_string()))
                    .format(Format::Json);
                let receipt = match way {
                    "write" => handle.write(upsert(rows.clone(), options)).await,
                    "load" => {
                        handle
                            .main
                            .load(load.upsert(options).fill_missing(true))
                            .await
                            .unwrap()
                            .receipt
                    }
                    _ => {
                        handle
                            .main
                            .transact(async |tx| tx.upsert_with("Chunk", &rows, options.clone()))
                            .await
                            .unwrap()
                            .receipt
                    }
                };
                assert_eq!(
                    (tally(&receipt), &*chunks(&handle).await),
                    (expected, stored),
                    "{way} {rows}"
                );
            });
        }
    }
}

#[test]
fn the_options_have_fields_in_json_and_flags_in_the_command() {
    run(async {
        let site = Site::folder();
        let handle = seeded(&site).await;
        let request = json!({"ops": [{"op": "upsert", "type": "Chunk", "rows": [{"id": "a", "version": 7, "title": "New"}],
            "partial": true, "if": "new.version > old.version", "on": ["id"], "delete_missing": "doc = $1", "params": ["d1"]}]});
        assert_eq!(
            site.cli_with_input(&["write", "-", "--json"], &request.to_string())
                .json()["deleted"],
            1
        );
        let file = site.file("new.csv", "doc,version\nd1,6\nd2,6\n");
        let loaded = site.cli(&[
            "load",
            "Chunk",
            &file,
            "--partial",
            "--on",
            "doc",
            "--if",
            "new.version > old.version",
        ]);
        assert!(
            loaded.text().starts_with("1 updated, 1 skipped"),
            "{}",
            loaded.text()
        );
        assert_eq!(chunks(&handle).await, "a:7:d1:New c:6:d2:T");
    });
}

#[test]
fn what_cannot_be_upserted_is_named_and_nothing_is_committed() {
    run(async {
        let (handle, partial) = (seeded(&Site::memory()).await, || {
            Upsert::new().partial(true)
        });
        for (rows, options, expected, words) in [
            (
                json!([{"id": "a"}, {"id": "new"}]),
                partial(),
                ErrorCode::Invalid,
                "column version of Chunk is missing",
            ),
            (
                json!([{"title": "U"}]),
                partial(),
                ErrorCode::Invalid,
                "key column id of Chunk is missing",
            ),
            (
                json!([{"id": "a", "version": null}]),
                partial(),
                ErrorCode::Invalid,
                "is null",
            ),
            (
                json!([{"id": "a", "version": -1}]),
                partial(),
                ErrorCode::Constraint,
                "fails the check counted",
            ),
            (
                json!([{"id": "x", "doc": "d1"}]),
                partial().on(["doc"]),
                ErrorCode::Constraint,
                "repeated key",
            ),
            (
                json!([{"id": "a", "version": 1, "doc": "d9"}]),
                partial().on(["doc"]),
                ErrorCode::Constraint,
                "already exists",
            ),
            (
                json!([{"id": "a"}]),
                partial().on(["dok"]),
                ErrorCode::Invalid,
                "no column",
            ),
            (
                json!([{"id": "a"}]),
                partial().only_if("version > 1"),
                ErrorCode::Invalid,
                "version",
            ),
        ] {
            let error = handle.refusal(upsert(rows, options)).await;
            assert!(
                error.code() == expected && error.message().contains(words),
                "{error:?}"
            );
        }
        assert_eq!(chunks(&handle).await, "a:5:d1:T b:5:d1:T c:5:d2:T");
    });
}

#[test]
fn a_node_keeps_its_edges_unless_it_is_deleted_as_missing() {
    run(async {
        let handle = Site::memory().create().await;
        let people = json!([{"id": "ada", "email": "a"}, {"id": "bo", "email": "b"}]);
        handle
            .write(
                Write::new()
                    .insert("Person", people)
                    .insert("Knows", edge("ada", "bo")),
            )
            .await;
        let by_email =
            |row, options: Upsert| Write::new().upsert_with("Person", row, options.on(["email"]));
        let error = handle
            .refusal(by_email(json!({"id": "new", "email": "a"}), Upsert::new()))
            .await;
        assert_eq!(error.detail("constraint"), Some(&json!("on_delete")));
        handle
            .write(by_email(
                json!({"email": "a", "age": 3}),
                Upsert::new().partial(true),
            ))
            .await;
        assert_eq!(handle.graph().await, "ada:3 bo ada>bo");
        handle
            .write(by_email(
                json!({"email": "a"}),
                Upsert::new().partial(true).delete_missing("true"),
            ))
            .await;
        assert_eq!(handle.graph().await, "ada:3");
    });
}

#[test]
fn a_row_that_a_load_sets_aside_keeps_its_stored_row_from_being_deleted() {
    run(async {
        let handle = seeded(&Site::memory()).await;
        let load = |text: &'static str| {
            Load::reader("Chunk", text.as_bytes())
                .upsert(Upsert::new().partial(true).delete_missing("true"))
                .rejects(true)
        };
        let loaded = handle
            .main
            .load(load("id,version\na,x\nb,-1\nd,1\n"))
            .await
            .unwrap();
        assert_eq!(
            Vec::from_iter(loaded.rejects.iter().map(|reject| reject.line)),
            [2, 3]
        );
        assert_eq!(chunks(&handle).await, "a:5:d1:T b:5:d1:T d:1");
        assert!(
            handle
                .main
                .load(load("id,version\n"))
                .await
                .unwrap_err()
                .hint()
                .contains("allow_empty")
        );
    });
}

#[test]
fn conditional_upserts_of_one_key_share_a_commit_and_none_is_refused() {
    run(async {
        let handle = seeded(&Site::memory()).await;
        let (blocker, mut queued) = (
            handle.block_with(Write::new().delete("Chunk", ["b"])).await,
            Vec::new(),
        );
        // The first is skipped as it is prepared, and finds its row gone at the commit.
        let events = [
            ("b", 1),
            ("a", 9),
            ("a", 7),
            ("a", 3),
            ("a", 10),
            ("new", 2),
            ("new", 1),
            ("new", 3),
        ];
        for (id, version) in events {
            queued.push(handle.queue(event(id, version)).await);
        }
        blocker.release().await;
        let receipts = join_all(&mut queued)
            .await
            .into_iter()
            .map(|receipt| tally(&receipt.unwrap()));
        let ([inserted, updated], skipped) = ([[1, 0, 0, 0, 0], [0, 1, 0, 0, 0]], [0, 0, 0, 0, 1]);
        assert_eq!(
            Vec::from_iter(receipts),
            [
                inserted, updated, skipped, skipped, updated, inserted, skipped, updated
            ]
        );
        assert!(queued.iter().all(|write| write.runs() == 1));
        assert_eq!(handle.batch_sizes().await, [1, 1, 8]);
        assert_eq!(chunks(&handle).await, "a:10:d1:T b:1 c:5:d2:T new:3");
    });
}

#[test]
fn an_upsert_that_is_skipped_moves_no_head() {
    run(async {
        let handle = seeded(&Site::memory()).await;
        let head = handle.head().await;
        let receipt = handle.write(event("a", 1)).await;
        assert_eq!(
            (receipt.commit, receipt.skipped, handle.head().await),
            (head, 1, head)
        );
    });
}

#[test]
fn a_partial_row_whose_stored_one_goes_meanwhile_fails_alone() {
    run(async {
        let handle = seeded(&Site::memory()).await;
        let title = |id| upsert(json!({"id": id, "title": "U"}), Upsert::new().partial(true));
        let outcomes = handle
            .together([Write::new().delete("Chunk", ["a"]), title("a"), title("b")])
            .await;
        assert_eq!(
            Vec::from_iter(outcomes.iter().map(code)),
            [None, Some(ErrorCode::Invalid), None]
        );
        assert_eq!(chunks(&handle).await, "b:5:d1:U c:5:d2:T");
    });
}

#[test]
fn an_upsert_that_could_change_a_unique_value_is_validated_and_one_that_cannot_is_redone() {
    run(async {
        let handle = Site::memory().create().await;
        handle.add_people(&["ada", "bo"]).await;
        let patch = |row| Write::new().upsert_with("Person", row, Upsert::new().partial(true));
        let outcomes = handle
            .together([
                patch(json!({"id": "ada", "email": "e"})),
                patch(json!({"id": "bo", "email": "e"})),
                patch(json!({"id": "ada", "age": 3})),
            ])
            .await;
        assert_eq!(
            Vec::from_iter(outcomes.iter().map(code)),
            [None, Some(ErrorCode::Constraint), None]
        );
        assert_eq!(
            outcomes[0].as_ref().unwrap().commit,
            outcomes[2].as_ref().unwrap().commit
        );
        assert_eq!(
            handle.get("Person", "ada").await,
            Some(json!({"id": "ada", "email": "e", "age": 3}))
        );
    });
}

#[test]
fn an_upsert_that_could_move_an_endpoint_is_validated() {
    run(async {
        let schema = r#"
            node.Note.columns = { text = "string?" }
            node.Port = { key = ["id"], columns = { id = "string" } }
            edge.Route = { from = "Port", to = "Port", key = ["id"], max_out = 1, columns = { id = "int64" } }
        "#;
        let handle = Site::memory().create_with(schema).await;
        let ports = ["a", "b", "c", "d"].map(|id| json!({"id": id}));
        let routes = [(1, "a"), (2, "b")].map(|(id, at)| json!({"id": id, "src": at, "dst": at}));
        let seed = Write::new().insert("Port", ports).insert("Route", routes);
        handle.write(seed).await;
        let patch = |row| Write::new().upsert_with("Route", row, Upsert::new().partial(true));
        let outcomes = handle
            .together([
                patch(json!({"id": 1, "src": "c"})),
                patch(json!({"id": 2, "src": "c"})),
                Write::new().delete("Port", ["d"]),
                patch(json!({"id": 2, "dst": "d"})),
            ])
            .await;
        let refused = Some(ErrorCode::Constraint);
        assert_eq!(
            Vec::from_iter(outcomes.iter().map(code)),
            [None, refused, None, refused]
        );
        assert_eq!(
            handle.sql("SELECT src, dst FROM Route ORDER BY id").await,
            [
                json!({"src": "c", "dst": "a"}),
                json!({"src": "b", "dst": "b"})
            ]
        );
    });
}

#[test]
fn racing_upserts_on_a_column_never_double_a_row() {
    run(async {
        let handle = seeded(&Site::memory()).await;
        let by_title = |id: &str| {
            upsert(
                json!({"id": id, "version": 1, "title": "once"}),
                Upsert::new().on(["title"]).only_if("false"),
            )
        };
        let receipts = handle
            .together(["x", "y", "z"].map(by_title))
            .await
            .into_iter()
            .collect::<Result<Vec<_>, Error>>()
            .unwrap();
        assert_eq!(
            Vec::from_iter(receipts.iter().map(|receipt| receipt.inserted)),
            [1, 0, 0]
        );
    });
}

#[test]
fn under_an_idempotency_key_the_options_and_a_partial_rows_nulls_are_part_of_the_request() {
    run(async {
        let handle = seeded(&Site::memory()).await;
        let keyed = |row, options: Upsert| upsert(row, options.partial(true)).idempotency_key("k");
        let first = handle
            .write(keyed(json!({"id": "a", "version": 1}), newer()))
            .await;
        let again = handle
            .write(keyed(json!({"id": "a", "version": 1}), newer()))
            .await;
        assert_eq!((first.skipped, again.skipped, again.replayed), (1, 1, true));
        for other in [
            keyed(json!({"id": "a", "version": 1}), Upsert::new()),
            keyed(json!({"id": "a", "version": 1, "doc": null}), newer()),
        ] {
            assert_eq!(
                handle.refusal(other).await.code(),
                ErrorCode::IdempotencyMismatch
            );
        }
    });
}

#[test]
fn the_example_mirrors_shuffled_and_repeated_events_through_a_restart() {
    let Some(example) = example("change_sink") else {
        return;
    };
    let site = Site::folder();
    let ran = Ran::of(site.command(example).arg(&site.uri).spawn().unwrap());
    assert!(ran.text().contains(" orders are exact"), "{}", ran.stdout);
}
