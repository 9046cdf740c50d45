//! Checks, `on_delete = "restrict"`, `expect` and defaults.

use ferryline::{ConflictReason, Error, ErrorCode, Expect, Load, Mode, Schema, Set, Sql, Write};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::support::*;

const LEDGER: &str = r#"
node.Note.columns = { text = "string?" }

[node.Account]
key = ["id"]
columns = { id = "string", balance = "decimal<12,2>", floor = "decimal<12,2>?", status = "string", opened = "date" }
defaults = { balance = 10, status = "new", opened = 2024-12-31 }
checks = { covered = "balance >= coalesce(floor, 0)" }

[edge.Owns]
from = "Account"
to = "Account"
on_delete = "restrict"
"#;

const CHECK: &str = r#"checks = { covered = "balance >= coalesce(floor, 0)" }"#;

async fn ledger(site: &Site, schema: &str) -> Handle {
    let handle = site.create_with(schema).await;
    handle
        .write(Write::new().insert("Account", people(["a", "b"])))
        .await;
    handle
}

fn transfer(from: &str, to: &str, amount: &str) -> Write {
    let by = |sign: &str| {
        Set::new().expr(
            "balance",
            Sql::new(format!("balance {sign} $1")).bind(amount),
        )
    };
    Write::new()
        .update("Account", Expect::rows(1, [from]), by("-"))
        .update("Account", Expect::rows(1, [to]), by("+"))
}

fn set(id: &str, column: &str, value: i64) -> Write {
    Write::new().update("Account", [id], Set::new().value(column, value))
}

async fn balances(handle: &Handle) -> String {
    handle
        .column("SELECT balance FROM Account ORDER BY id")
        .await
        .join(" ")
}

fn broken(error: &Error) -> &str {
    assert_eq!(error.code(), ErrorCode::Constraint, "{error:?}");
    error.detail("constraint").and_then(Value::as_str).unwrap()
}

#[test]
fn a_default_serves_a_row_that_leaves_its_column_out_on_every_path() {
    run(async {
        let handle = ledger(&Site::memory(), LEDGER).await;
        handle
            .main
            .load(Load::reader("Account", &b"id,floor\nc,\n"[..]))
            .await
            .unwrap();
        let arrow = handle
            .snapshot()
            .await
            .sql("SELECT 'd' AS id")
            .await
            .unwrap();
        handle
            .write(Write::new().insert("Account", arrow.batches().to_vec()))
            .await;
        let distinct = handle
            .sql("SELECT balance, status, opened, count(*) n FROM Account GROUP BY ALL")
            .await;
        assert_eq!(
            distinct,
            [json!({"balance": "10.00", "status": "new", "opened": "2024-12-31", "n": 4})]
        );
        assert_eq!(
            handle
                .refusal(Write::new().insert("Account", json!({"id": "e", "status": null})))
                .await
                .code(),
            ErrorCode::Invalid
        );
        let shown = handle.snapshot().await.schema().to_toml().unwrap();
        assert!(!handle.apply(&shown).await.unwrap().applied);
    });
}

#[test]
fn a_rule_that_cannot_work_is_refused_by_create_and_by_apply() {
    run(async {
        let handle = ledger(&Site::memory(), LEDGER).await;
        for (good, bad) in [
            ("balance = 10", "balance = 0.001"),
            ("balance >= ", "balanse >= "),
            ("balance >= coalesce(floor, 0)", "opened < now()"),
            ("balance >= coalesce(floor, 0)", "balance"),
        ] {
            let schema = Schema::from_toml(&LEDGER.replace(good, bad)).unwrap();
            assert_eq!(
                code(&handle.main.apply_schema(schema.clone()).await),
                Some(ErrorCode::Invalid),
                "{bad}"
            );
            assert_eq!(
                code(&Site::memory().builder().create(schema).await),
                Some(ErrorCode::Invalid),
                "{bad}"
            );
        }
    });
}

#[test]
fn a_check_holds_on_every_path_for_the_rows_that_stay() {
    for stage_bytes in [1, 1 << 20] {
        run(async {
            let handle = ledger(
                &Site::memory().with(|s| s.stage_bytes = stage_bytes),
                LEDGER,
            )
            .await;
            let overdrawn = json!({"id": "x", "balance": -1});
            for write in [
                Write::new().insert("Account", &overdrawn),
                Write::new().overwrite("Account", &overdrawn),
                set("a", "floor", 11),
                transfer("a", "b", "10.01"),
            ] {
                let error = handle.refusal(write).await;
                assert_eq!(
                    (broken(&error), error.detail("check")),
                    ("check", Some(&json!("covered")))
                );
            }
            assert_eq!(
                broken(
                    &handle
                        .main
                        .transact(async |tx| tx.upsert("Account", &overdrawn))
                        .await
                        .unwrap_err()
                ),
                "check"
            );
            let load = || Load::reader("Account", &b"id,balance\nc,1\nd,-1\n"[..]);
            assert_eq!(
                handle.main.load(load()).await.unwrap_err().detail("line"),
                Some(&json!(3))
            );
            assert_eq!(
                handle
                    .main
                    .load(load().rejects(true))
                    .await
                    .unwrap()
                    .rejects[0]
                    .line,
                3
            );
            handle
                .write(set("a", "balance", -5).update(
                    "Account",
                    ["a"],
                    Set::new().value("balance", 5),
                ))
                .await;
            assert_eq!(balances(&handle).await, "5.00 10.00 1.00");
        });
    }
}

#[test]
fn transfers_share_a_commit_and_only_the_one_that_overdraws_fails() {
    run(async {
        let handle = ledger(&Site::memory(), LEDGER).await;
        let outcomes = handle
            .together(["4", "4", "4", "1.5"].map(|amount| transfer("a", "b", amount)))
            .await;
        assert_eq!(
            Vec::from_iter(outcomes.iter().map(code)),
            [None, None, Some(ErrorCode::Constraint), None]
        );
        assert_eq!(balances(&handle).await, "0.50 19.50");

        let (blocker, mut queued) = (handle.block().await, Vec::new());
        for _ in 0..256 {
            queued.push(handle.queue(transfer("b", "a", "0.01")).await);
        }
        blocker.release().await;
        assert!(
            join_all(&mut queued).await.iter().all(Result::is_ok)
                && queued.iter().all(|write| write.runs() == 1)
        );
        assert_eq!(
            (handle.batch_sizes().await.pop(), &*balances(&handle).await),
            (Some(256), "3.06 16.94")
        );
    });
}

#[test]
fn a_write_that_matches_another_number_of_rows_commits_nothing() {
    run(async {
        let handle = ledger(&Site::memory(), LEDGER).await;
        let request = json!({"ops": [{"op": "delete", "type": "Account", "where": "balance > 0", "expect": 1}]});
        for write in [
            transfer("a", "mistyped", "1"),
            Write::new().delete("Account", Expect::rows(2, ["a", "x"])),
            Write::from_json(&request.to_string()).unwrap(),
        ] {
            assert_eq!(broken(&handle.refusal(write).await), "expect");
        }
        let outcomes = handle
            .together([
                Write::new().delete("Account", ["b"]),
                transfer("a", "b", "1"),
                Write::new().delete("Account", Expect::rows(1, ["b"])),
            ])
            .await;
        assert!(
            outcomes[1..]
                .iter()
                .all(|outcome| broken(outcome.as_ref().unwrap_err()) == "expect")
        );
        assert_eq!(balances(&handle).await, "10.00");
    });
}

#[test]
fn a_node_with_a_restricting_edge_stays_however_it_is_deleted() {
    run(async {
        let handle = ledger(&Site::memory(), LEDGER).await;
        let (own, close) = (
            || Write::new().insert("Owns", edge("a", "b")),
            || Write::new().delete("Account", ["b"]),
        );
        assert_eq!(
            broken(
                handle.together([own(), close()]).await[1]
                    .as_ref()
                    .unwrap_err()
            ),
            "on_delete"
        );
        for write in [
            close(),
            Write::new().delete("Account", Sql::new("id < 'b'")),
            Write::new().overwrite("Account", people(["a"])),
        ] {
            assert_eq!(broken(&handle.refusal(write).await), "on_delete");
        }
        let load = Load::reader("Account", &b"id\na\n"[..])
            .mode(Mode::Overwrite)
            .rejects(true);
        assert_eq!(
            handle.main.load(load).await.unwrap_err().detail("key"),
            Some(&json!("b"))
        );
        handle.write(close().insert("Account", people(["b"]))).await;
        assert_eq!(
            handle
                .write(close().delete("Owns", [("a", "b")]))
                .await
                .deleted,
            2
        );
    });
}

#[test]
fn a_new_check_is_tried_on_the_stored_rows_and_on_writes_that_get_ahead_of_it() {
    run(async {
        let handle = ledger(&Site::memory(), &LEDGER.replace(CHECK, "")).await;
        let lax = handle.write(set("a", "balance", -1)).await.commit;
        assert_eq!(
            handle.apply(LEDGER).await.unwrap_err().detail("key"),
            Some(&json!("a"))
        );
        handle.write(set("a", "balance", 1)).await;
        let blocker = handle.block_with(set("b", "balance", -1)).await;
        let change = Watched::new(handle.apply(LEDGER).into_future())
            .queued()
            .await;
        blocker.release().await;
        assert_eq!(broken(&change.await.unwrap_err()), "check");
        handle.write(set("b", "balance", 1)).await;
        assert_eq!(
            handle.apply(LEDGER).await.unwrap().changes[0].to_string(),
            "add check \"covered\" to Account"
        );

        // A restore brings its commit's rules along with its rows.
        handle.main.restore(lax).await.unwrap();
        assert_eq!(
            handle
                .snapshot()
                .await
                .schema()
                .get("Account")
                .unwrap()
                .checks()
                .len(),
            0
        );
    });
}

#[test]
fn a_merge_keeps_the_checks_of_either_side_and_of_a_blended_row() {
    run(async {
        for (checked, ours, theirs) in [
            ([true, true], set("a", "floor", 8), set("a", "balance", 5)),
            ([true, false], set("b", "floor", 1), set("a", "balance", -1)),
            ([false, true], set("a", "balance", -1), set("b", "floor", 1)),
        ] {
            let lax = LEDGER.replace(CHECK, "");
            let main = ledger(&Site::memory(), &lax).await;
            let work = main.fork("work").await;
            for ((side, write), is_checked) in
                [(&main, ours), (&work, theirs)].into_iter().zip(checked)
            {
                side.apply(if is_checked { LEDGER } else { &lax })
                    .await
                    .unwrap();
                side.write(write).await;
            }
            let conflicts = main.main.merge("work").await.unwrap_err().conflicts();
            assert_eq!(
                Vec::from_iter(conflicts.iter().map(|c| (c.reason, &c.key))),
                [(ConflictReason::Check, &json!("a"))]
            );
        }
    });
}

#[test]
fn under_an_idempotency_key_a_null_is_not_the_default() {
    run(async {
        let handle = Site::memory()
            .create_with(
                "node.T = { columns = { a = 'string?', b = 'string?' }, defaults.a = 'new' }",
            )
            .await;
        let insert = |row| Write::new().insert("T", row).idempotency_key("k");
        handle.write(insert(json!({}))).await;
        assert!(handle.write(insert(json!({"b": null}))).await.replayed);
        assert_eq!(
            handle.refusal(insert(json!({"a": null}))).await.code(),
            ErrorCode::IdempotencyMismatch
        );
    });
}

#[test]
fn a_check_does_not_fail_on_a_row_that_another_process_has_changed() {
    run(async {
        let site = Site::memory();
        let stale = site.create_with("node.T = { columns = { lo = 'int64', hi = 'int64' }, checks.ordered = 'lo <= hi' }").await;
        stale
            .write(Write::new().insert("T", json!({"id": "a", "lo": 0, "hi": 1})))
            .await;
        site.open()
            .await
            .write(Write::new().update("T", ["a"], Set::new().value("hi", 100)))
            .await;
        let partial = ferryline::Upsert::new().partial(true);
        assert_eq!(
            stale
                .write(Write::new().upsert_with("T", json!({"id": "a", "lo": 50}), partial))
                .await
                .updated,
            1
        );
    });
}
