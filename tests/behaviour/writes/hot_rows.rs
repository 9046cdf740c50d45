//! Updates by key are applied in admission order, and share a commit whatever rows they meet.

use ferryline::{ErrorCode, Set, Upsert, Write};
use futures::future::join_all;
use serde_json::json;

use crate::support::*;

fn age_is(id: &str, expression: &str) -> Write {
    Write::new().update("Person", [id], Set::new().expr("age", expression))
}

#[test]
fn updates_of_one_row_share_a_commit_and_apply_in_order() {
    run(async {
        let handle = Site::memory().create().await;
        handle
            .write(Write::new().insert("Person", json!({"id": "ada", "email": "e", "age": 0})))
            .await;
        let (blocker, mut queued) = (
            handle.block_with(age_is("ada", "age + 9")).await,
            Vec::new(),
        );
        for digit in 1..=8 {
            let write = age_is("ada", &format!("age * 10 + {digit}")).insert("Note", json!({}));
            queued.push(handle.queue(write).await);
        }
        blocker.release().await;
        let receipts = join_all(&mut queued).await;
        assert!(
            receipts
                .iter()
                .all(|receipt| receipt.as_ref().unwrap().updated == 1)
        );
        assert!(queued.iter().all(|write| write.runs() == 1));
        assert_eq!(handle.batch_sizes().await, [1, 1, 8]);
        assert_eq!(
            handle.sql("SELECT * FROM Person").await,
            [json!({"id": "ada", "email": "e", "age": 912_345_678})]
        );
    });
}

#[test]
fn an_update_builds_on_an_upsert_ahead_of_it_and_keeps_each_of_its_own_steps() {
    run(async {
        for stage_bytes in [100, 1 << 20] {
            let handle = Site::memory()
                .with(|s| s.stage_bytes = stage_bytes)
                .create()
                .await;
            handle
                .write(set_age("ada", 1).upsert("Person", json!({"id": "bo", "age": 1})))
                .await;
            let replace = Write::new().upsert(
                "Person",
                json!({"id": "ada", "email": "a".repeat(200), "age": 50}),
            );
            let both = age_is("ada", "age + 1").update(
                "Person",
                ["bo", "ada", "nobody"],
                Set::new().expr("age", "age * 2"),
            );
            let outcomes = handle.together([replace, both]).await;
            assert_eq!(outcomes[1].as_ref().unwrap().updated, 3);
            assert_eq!(
                outcomes[0].as_ref().unwrap().commit,
                outcomes[1].as_ref().unwrap().commit
            );
            assert_eq!(
                handle.get("Person", "ada").await,
                Some(json!({"id": "ada", "email": "a".repeat(200), "age": 102}))
            );
            assert_eq!(handle.age("bo").await, Some(2));
        }
    });
}

#[test]
fn an_update_never_revives_a_deleted_row_or_misses_a_new_one() {
    run(async {
        let handle = Site::memory().create().await;
        handle.add_people(&["ada", "cy"]).await;
        let of_both = Write::new().update("Person", ["bo", "cy"], older());
        let outcomes = handle
            .together([delete("ada"), birthday("ada"), set_age("bo", 5), of_both])
            .await;
        assert_eq!(
            [1, 3].map(|at| outcomes[at].as_ref().unwrap().updated),
            [0, 2]
        );
        assert_eq!(
            (handle.get("Person", "ada").await, handle.age("bo").await),
            (None, Some(6))
        );
    });
}

#[test]
fn an_update_that_fails_in_its_place_fails_alone_and_wholly() {
    run(async {
        let handle = Site::memory().create().await;
        handle.write(set_age("ada", i64::MAX - 2)).await;
        let write = |n: usize| birthday("ada").insert("Note", json!({"text": n.to_string()}));
        let outcomes = handle.together((0..4).map(write)).await;
        assert_eq!(
            Vec::from_iter(outcomes.iter().map(code)),
            [
                None,
                None,
                Some(ErrorCode::Invalid),
                Some(ErrorCode::Invalid)
            ]
        );
        assert_eq!(handle.age("ada").await, Some(i64::MAX));
        assert_eq!(
            handle
                .column("SELECT text FROM Note WHERE text IS NOT NULL ORDER BY text")
                .await,
            ["0", "1"]
        );
    });
}

#[test]
fn an_update_of_a_unique_column_is_still_checked_in_its_place() {
    run(async {
        let handle = Site::memory().create().await;
        handle
            .write(set_age("ada", 1).insert("Person", json!({"id": "bo", "email": "2"})))
            .await;
        let email_from_age = Write::new().update(
            "Person",
            ["ada"],
            Set::new().expr("email", "CAST(age AS VARCHAR)"),
        );
        let outcomes = handle.together([birthday("ada"), email_from_age]).await;
        assert_eq!(code(&outcomes[1]), Some(ErrorCode::Constraint));
    });
}

#[test]
fn an_upsert_of_many_rows_is_prepared_again_and_one_of_few_is_not() {
    run(async {
        for (rows, runs) in [(16, 1), (17, 2)] {
            let handle = Site::memory().create().await;
            handle.write(numbered(0..rows, 0)).await;
            let blocker = handle.block_with(birthday("p0")).await;
            let ages = Vec::from_iter((0..rows).map(|n| json!({"id": format!("p{n}"), "age": 7})));
            let upsert = Write::new().upsert_with("Person", ages, Upsert::new().partial(true));
            let mut write = handle.queue(upsert).await;
            blocker.release().await;
            (&mut write).await.unwrap();
            assert_eq!((write.runs(), handle.age("p0").await), (runs, Some(7)));
        }
    });
}

#[test]
fn a_batch_that_is_sent_back_leaves_without_the_writes_that_came_since() {
    run(async {
        let site = Site::memory().with(|s| (s.row_cache_bytes, s.max_carried_bytes) = (0, 0));
        let handle = site.create().await;
        handle.write(set_age("ada", 1)).await;
        let blocker = handle.block_with(set_age("ada", i64::MAX)).await;
        let (innocent, failing) = (
            handle.queue(insert("bo")).await,
            handle.queue(birthday("ada")).await,
        );
        // The row is in no cache or copy, so working the update out again has to read it.
        let mut reading = handle.tap.hold(When::Before, first(table_gets));
        blocker.release().await;
        reading.reached(1).await;
        let newcomer = handle.queue(insert("cy")).await;
        reading.open();
        assert_ne!(
            innocent.await.unwrap().commit,
            newcomer.await.unwrap().commit
        );
        assert_eq!(code(&failing.await), Some(ErrorCode::Invalid));
    });
}
