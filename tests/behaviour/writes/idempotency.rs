//! Idempotency keys.

use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use ferryline::ErrorCode::{Constraint, IdempotencyMismatch, Invalid, TooLarge};
use ferryline::arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use ferryline::{Error, Load, Receipt, Write};
use serde_json::{Value, json};

use crate::support::*;

on_disk_and_s3!(w3_a_resend_after_a_hang_up_and_a_restart_gets_the_first_receipt);

fn replay_of(mut receipt: Receipt) -> Receipt {
    assert!(!std::mem::replace(&mut receipt.replayed, true));
    receipt
}

/// It has a new generated id, and so a new effect, each time that it runs.
fn note(key: &str) -> Write {
    Write::new().insert("Note", json!({})).idempotency_key(key)
}

async fn notes(handle: &Handle) -> usize {
    handle.sql("SELECT id FROM Note").await.len()
}

async fn w3_a_resend_after_a_hang_up_and_a_restart_gets_the_first_receipt(site: Site) {
    let handle = site.create().await;
    let mut gate = handle.tap.hold(When::Before, commits);
    let hung_up = handle.queue(note("k")).await;
    gate.reached(1).await;
    drop((hung_up, gate));
    handle.store.close().await.unwrap();

    let restarted = site.open().await;
    let receipt = restarted.write(note("k")).await;
    assert_eq!(
        (receipt.commit, receipt.inserted, receipt.replayed),
        (restarted.head().await, 1, true)
    );
    let request =
        r#"{"idempotency_key": "k", "ops": [{"op": "insert", "type": "Note", "rows": [{}]}]}"#;
    assert_eq!(
        site.cli_with_input(&["write", "-", "--json"], request)
            .json(),
        json!(receipt)
    );

    let other = request.replace("{}", r#"{"text": "other"}"#);
    let (status, error) = site
        .cli_with_input(&["write", "-", "--json"], &other)
        .error();
    assert_eq!(
        (status, &error["code"]),
        (3, &json!("idempotency_mismatch"))
    );
    assert_eq!(notes(&restarted).await, 1);
}

#[test]
fn the_key_is_looked_up_before_any_other_check() {
    run(async {
        let handle = Site::memory().create().await;
        let write = insert("a")
            .expected_head(handle.head().await)
            .idempotency_key("k");
        let first = handle.write(write.clone()).await;
        assert_eq!(handle.write(write).await, replay_of(first));
        let nonsense = Write::new().insert("Nope", json!(1)).idempotency_key("k");
        assert_eq!(handle.refusal(nonsense).await.code(), IdempotencyMismatch);
    });
}

#[test]
fn a_twin_in_the_same_batch_or_behind_the_commit_in_flight_is_a_replay() {
    run(async {
        let handle = Site::memory().create().await;
        let answers = handle
            .together([
                note("k"),
                note("k"),
                insert("a").idempotency_key("k"),
                insert("b"),
            ])
            .await;
        assert_eq!(answers[1], answers[0].clone().map(replay_of));
        assert_eq!(
            (code(&answers[2]), code(&answers[3])),
            (Some(IdempotencyMismatch), None)
        );

        let blocker = handle.block_with(note("j")).await;
        let (twin, mut bystander) = (handle.queue(note("j")).await, handle.queue(note("i")).await);
        assert_eq!(replay_of(blocker.release().await), twin.await.unwrap());
        assert!(!(&mut bystander).await.unwrap().replayed);
        assert_eq!((bystander.runs(), notes(&handle).await), (1, 4));
    });
}

#[test]
fn a_key_that_another_process_used_is_found_whatever_the_stale_answer_was() {
    run(async {
        let site = Site::memory();
        let other = site.create().await;
        other.add_people(&["a"]).await;
        let invalid = Write::new().insert("Person", json!({"id": 1}));
        for (key, resent) in [
            ("entry", None),
            ("invalid", Some(invalid)),
            ("taken", Some(insert("a"))),
        ] {
            let stale = site.open().await;
            stale.snapshot().await;
            let first = other.write(note(key)).await;
            match resent {
                None => assert_eq!(stale.write(note(key)).await, replay_of(first)),
                Some(write) => assert_eq!(
                    stale.refusal(write.idempotency_key(key)).await.code(),
                    IdempotencyMismatch
                ),
            }
        }
        assert_eq!(notes(&other).await, 3);
    });
}

#[test]
fn other_keys_of_another_process_make_nobody_run_again() {
    run(async {
        let site = Site::memory();
        let handle = site.create().await;
        handle.write(note("first")).await;
        site.open().await.write(note("foreign")).await;
        let mut write = handle.start(insert("a").idempotency_key("own"));
        assert_eq!(((&mut write).await.unwrap().inserted, write.runs()), (1, 1));
    });
}

#[test]
fn a_write_with_nothing_to_do_still_uses_its_key_and_leaves_the_head() {
    run(async {
        let site = Site::memory();
        let handle = site.create().await;
        let (head, write) = (handle.head().await, delete("a").idempotency_key("k"));
        let first = handle.write(write.clone()).await;
        assert_eq!(
            (first.commit, first.deleted, handle.head().await),
            (head, 0, head)
        );
        handle.add_people(&["a"]).await;
        assert_eq!(site.open().await.write(write).await, replay_of(first));
        assert_eq!(handle.ids().await, ["a"]);
    });
}

#[test]
fn a_key_is_used_up_only_by_success_and_only_for_its_author() {
    run(async {
        let handle = Site::memory().create().await;
        assert_eq!(
            handle
                .refusal(link("a", "a").idempotency_key("k"))
                .await
                .code(),
            Constraint
        );
        for author in ["anonymous", "one", "other"] {
            assert!(!handle.write(note("k").author(author)).await.replayed);
        }
        assert_eq!(handle.refusal(note("")).await.code(), Invalid);
        assert_eq!(
            handle.refusal(note(&"k".repeat(513))).await.code(),
            TooLarge
        );
        let snapshot = handle.snapshot().await;
        assert_eq!(snapshot.tables().await.unwrap().len(), 3);
        assert_eq!(snapshot.log().limit(1).await.unwrap()[0].types, ["Note"]);
        assert!(
            snapshot
                .sql("SELECT * FROM _idempotency_keys")
                .await
                .is_err()
        );
    });
}

#[test]
fn a_request_is_its_logical_content() {
    run(async {
        let handle = Site::memory().create().await;
        let upsert = |row: Value| Write::new().upsert("Person", row).idempotency_key("k");
        let first = handle.write(upsert(json!({"id": "a", "age": 1}))).await;
        let columns: [(_, ArrayRef); 2] = [
            ("age", Arc::new(Int32Array::from(vec![1]))),
            ("id", Arc::new(StringArray::from(vec!["a"]))),
        ];
        let arrow = Write::new().upsert("Person", RecordBatch::try_from_iter(columns).unwrap());
        for same in [
            upsert(json!({"age": 1.0, "email": null, "id": "a"})).message("again"),
            arrow.idempotency_key("k"),
        ] {
            assert_eq!(handle.write(same).await, replay_of(first));
        }
        let inserted = Write::new().insert("Person", json!({"id": "a", "age": 1}));
        for other in [
            upsert(json!({"id": "a", "age": 2})),
            upsert(json!({"id": "a", "age": "1"})),
            inserted.idempotency_key("k"),
        ] {
            assert_eq!(handle.refusal(other).await.code(), IdempotencyMismatch);
        }
    });
}

#[test]
fn a_warm_keyed_write_is_one_put_too() {
    run(async {
        let handle = Site::memory().create().await;
        handle.write(note("first")).await;
        handle.tap.take();
        handle.write(note("second")).await;
        assert_eq!(handle.tap.take_verbs(), [Verb::Create]);
    });
}

#[test]
fn keys_outlast_compaction() {
    run(async {
        let site = Site::memory().with(|s| s.compaction_fragments = 4);
        let (handle, mut receipts) = (site.create().await, Vec::new());
        for key in 0..20 {
            receipts.push(handle.write(note(&key.to_string())).await);
        }
        handle.store.close().await.unwrap();
        let reopened = site.open().await;
        for (key, receipt) in receipts.into_iter().enumerate() {
            assert_eq!(
                reopened.write(note(&key.to_string())).await,
                replay_of(receipt)
            );
        }
        assert!(key_files_read(&reopened) < 12);
    });
}

fn key_files_read(handle: &Handle) -> usize {
    let requests = handle
        .tap
        .take()
        .into_iter()
        .filter(|r| r.verb == Verb::Get);
    let paths = requests.map(|request| request.path.to_string());
    let files = paths.filter(|path| path.starts_with("tables/0000000000000000/data"));
    files.collect::<std::collections::HashSet<_>>().len()
}

#[test]
fn an_expired_key_is_free_again_and_leaves_the_store_and_no_other_does() {
    run(async {
        let lasting = Site::memory().with(|s| s.compaction_fragments = 1000);
        let ttl = Duration::from_millis(1);
        let brief = lasting
            .clone()
            .with(|s| s.idempotency_ttl = ttl)
            .create()
            .await;
        for key in (0..20).chain([0]) {
            assert!(
                !brief
                    .write(
                        insert(key.to_string())
                            .delete("Person", ["0"])
                            .idempotency_key(key.to_string())
                    )
                    .await
                    .replayed
            );
            tokio::time::sleep(2 * ttl).await;
        }
        let handle = lasting.open().await;
        let kept = handle.write(note("kept")).await;
        assert!(key_files_read(&handle) <= 3);
        for key in 0..5 {
            brief.write(note(&key.to_string())).await;
            tokio::time::sleep(2 * ttl).await;
        }
        assert_eq!(brief.write(note("kept")).await, replay_of(kept));
    });
}

#[test]
fn a_load_is_known_by_its_bytes() {
    run(async {
        let site = Site::memory();
        let (handle, stale) = (site.create().await, site.open().await);
        stale.snapshot().await;
        let load = |text: &'static str| {
            Load::reader("Person", Cursor::new(text))
                .name("in.csv")
                .idempotency_key("k")
        };
        let first = handle
            .main
            .load(load("id,age\na,1\nb,old\n").rejects(true))
            .await
            .unwrap();
        let again = stale
            .main
            .load(load("id,age\na,1\nb,old\n").name("copy.csv"))
            .await
            .unwrap();
        assert_eq!(
            (again.receipt, again.receipt.rejected),
            (replay_of(first.receipt), 1)
        );
        assert_eq!(
            code(&stale.main.load(load("id,age\na,2\n")).await),
            Some(IdempotencyMismatch)
        );
    });
}

#[test]
fn a_load_that_its_twin_overtakes_is_a_replay() {
    run(async {
        let handle = Site::memory().create().await;
        let start = || {
            let (main, load) = (
                handle.main.clone(),
                Load::reader("Note", Cursor::new("text\nhi\n")),
            );
            Watched::new(async move { main.load(load.name("in.csv").idempotency_key("k")).await })
        };
        let blocker = handle.block().await;
        let (first, second) = (start().queued().await, start().queued().await);
        blocker.release().await;
        assert_eq!(
            replay_of(first.await.unwrap().receipt),
            second.await.unwrap().receipt
        );
        assert_eq!(notes(&handle).await, 2);
    });
}

#[test]
fn a_transaction_replays_its_value_without_running() {
    run(async {
        let site = Site::memory();
        site.create().await.write(set_age("a", 1)).await;
        let increment = async |request: &str| {
            let handle = site.open().await;
            let transaction = handle.main.transaction().idempotency_key("k", request);
            let done = transaction.run(async |tx| {
                tx.update("Person", ["a"], older())?;
                Ok::<_, Error>(tx.get::<Value>("Person", "a").await?.unwrap()["age"].as_i64())
            });
            done.await
        };
        let (first, again) = (increment("a").await.unwrap(), increment("a").await.unwrap());
        assert_eq!(
            (again.value, again.receipt),
            (Some(2), replay_of(first.receipt))
        );
        assert_eq!(code(&increment("b").await), Some(IdempotencyMismatch));
        assert_eq!(site.open().await.age("a").await, Some(2));
    });
}
