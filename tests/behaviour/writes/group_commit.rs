//! Many writers, few commits.

use std::time::Duration;

use ferryline::sim::Simulation;
use ferryline::{ErrorCode, Settings, Write};
use futures::future::join_all;
use serde_json::json;

use crate::support::*;

on_disk_and_s3!(
    w1_five_hundred_inserts_at_once_share_a_few_commits,
    w2_racing_threads_leave_three_rows,
    w2_racing_handles_leave_three_rows,
);

async fn w1_five_hundred_inserts_at_once_share_a_few_commits(site: Site) {
    let handle = site.create().await;
    let writes = (0..500).map(|number| handle.main.write(insert(number.to_string())));
    for receipt in join_all(writes).await {
        assert_eq!(counts(&receipt.unwrap()), (1, 0, 0));
    }
    let reopened = site.open().await;
    assert_eq!(reopened.ids().await.len(), 500);
    let batches = reopened.batch_sizes().await;
    assert_eq!(batches.iter().sum::<u64>(), 500);
    assert!(batches.len() <= 50, "{batches:?}");
}

fn three(mode: &str) -> Write {
    let rows = people((1..=3).map(|number| format!("{mode}-{number}")));
    match mode {
        "insert" => Write::new().insert("Person", rows),
        _ => Write::new().upsert("Person", rows),
    }
}

fn assert_one_winner(mode: &str, outcomes: [ferryline::Result<ferryline::Receipt>; 2]) {
    let mut outcomes = outcomes.map(|r| r.map(|r| counts(&r)).map_err(|error| error.code()));
    outcomes.sort_by_key(|outcome| *outcome != Ok((3, 0, 0)));
    let loser = match mode {
        "insert" => Err(ErrorCode::Constraint),
        _ => Ok((0, 3, 0)),
    };
    assert_eq!(outcomes, [Ok((3, 0, 0)), loser]);
}

async fn w2_racing_threads_leave_three_rows(site: Site) {
    let handle = site.create().await;
    for mode in ["upsert", "insert"] {
        let blocker = handle.block().await;
        let (queued, mut both_queued) = tokio::sync::mpsc::channel(2);
        let threads = [(); 2].map(|()| {
            let (write, queued) = (handle.start(three(mode)), queued.clone());
            tokio::task::spawn_blocking(move || {
                run(async {
                    let write = write.queued().await;
                    queued.send(()).await.unwrap();
                    write.await
                })
            })
        });
        both_queued.recv().await.unwrap();
        both_queued.recv().await.unwrap();
        blocker.release().await;
        let [one, other] = threads;
        assert_one_winner(mode, [one.await.unwrap(), other.await.unwrap()]);
    }
    assert_eq!(site.open().await.ids().await.len(), 6);
}

/// Each handle is held at the conditional PUT until the other has reached the same version.
async fn w2_racing_handles_leave_three_rows(site: Site) {
    let handles = [site.create().await, site.open().await];
    for mode in ["upsert", "insert"] {
        let mut racers = Vec::new();
        for handle in &handles {
            handle.snapshot().await;
            let mut gate = handle.tap.hold(When::Before, commits);
            let write = handle.queue(three(mode)).await;
            gate.reached(1).await;
            racers.push((gate, write));
        }
        let writes: Vec<_> = racers.into_iter().map(|(_, write)| write).collect();
        assert_one_winner(mode, join_all(writes).await.try_into().unwrap());
    }
    assert_eq!(site.open().await.ids().await.len(), 6);
}

#[test]
fn receipts_count_in_admission_order_and_the_last_write_to_a_key_wins() {
    run(async {
        let site = Site::memory();
        let handle = site.create().await;
        handle.add_people(&["old"]).await;
        let writes = [
            (set_age("new", 1), (1, 0, 0)),
            (set_age("new", 2), (0, 1, 0)),
            (delete("old"), (0, 0, 1)),
            (delete("old"), (0, 0, 0)),
            (set_age("old", 3), (1, 0, 0)),
            (insert("brief"), (1, 0, 0)),
            (set_age("new", 4).delete("Person", ["brief"]), (0, 1, 1)),
        ];
        let (writes, expected): (Vec<_>, Vec<_>) = writes.into_iter().unzip();
        let receipts = handle.together(writes).await.into_iter();
        let found: Vec<_> = receipts.map(|receipt| counts(&receipt.unwrap())).collect();
        assert_eq!(found, expected);

        let reopened = site.open().await;
        assert_eq!(reopened.batch_sizes().await, [1, 1, 7]);
        assert_eq!(reopened.fragments("Person").await, 1);
        let rows = reopened.sql("SELECT id, age FROM Person ORDER BY id").await;
        assert_eq!(
            rows,
            [
                json!({"id": "new", "age": 4}),
                json!({"id": "old", "age": 3})
            ]
        );
    });
}

#[test]
fn writes_that_undo_each_other_in_one_batch_are_in_the_log_all_the_same() {
    run(async {
        let site = Site::memory();
        let handle = site.create().await;
        let blocker = handle.block().await;
        let added = handle.queue(set_age("brief", 1).message("added")).await;
        // A delete of an absent key is queued only if its write has something else to do.
        let removed = delete("brief").message("removed").idempotency_key("k");
        let removed = handle.queue(removed).await;
        let before = blocker.release().await.commit;
        let (added, removed) = (added.await.unwrap(), removed.await.unwrap());
        assert_eq!((counts(&added), counts(&removed)), ((1, 0, 0), (0, 0, 1)));

        let reopened = site.open().await;
        let newest = reopened.log(1).await.remove(0);
        assert_eq!(newest.messages, ["added", "removed"]);
        assert_eq!([added.commit, removed.commit], [newest.id; 2]);
        assert_eq!(newest.parents, [before]);
        assert_eq!(reopened.ids().await, NOBODY);
    });
}

#[test]
fn a_bad_write_never_fails_the_others_in_its_batch() {
    run(async {
        let handle = Site::memory().create().await;
        let mailbox = |id| Write::new().insert("Person", json!({"id": id, "email": "one"}));
        let writes = [
            insert("ada"),
            insert("ada"),
            mailbox("bo"),
            mailbox("cy"),
            insert("di"),
        ];
        let codes: Vec<_> = handle.together(writes).await.iter().map(code).collect();
        let broken = Some(ErrorCode::Constraint);
        assert_eq!(codes, [None, broken, None, broken, None]);
        assert_eq!(handle.ids().await, ["ada", "bo", "di"]);
        assert_eq!(handle.batch_sizes().await, [1, 3]);
    });
}

#[test]
fn staged_rows_and_small_rows_of_one_batch_replace_each_other_in_order() {
    run(async {
        let site = Site::memory().with(|settings| settings.stage_bytes = 200);
        let handle = site.create().await;
        let many = |age: i64| {
            let rows = (0..50).map(|n| json!({"id": format!("p{n}"), "age": age}));
            Write::new().upsert("Person", rows.collect::<Vec<_>>())
        };
        let writes = [
            set_age("p1", 1),
            many(2),
            many(3).delete("Person", ["p2"]),
            set_age("p3", 4),
        ];
        let receipts = handle.together(writes).await.into_iter();
        let found: Vec<_> = receipts.map(|receipt| counts(&receipt.unwrap())).collect();
        assert_eq!(found, [(1, 0, 0), (49, 1, 0), (0, 50, 1), (0, 1, 0)]);

        let reopened = site.open().await;
        assert_eq!(reopened.batch_sizes().await, [1, 4]);
        let ages = "SELECT age || ':' || count(*) FROM Person GROUP BY age ORDER BY age";
        assert_eq!(reopened.column(ages).await, ["3:48", "4:1"]);
        assert_eq!(reopened.age("p3").await, Some(4));
    });
}

#[test]
fn a_caller_that_leaves_is_dropped_before_admission_and_carried_after_it() {
    run(async {
        let handle = Site::memory().create().await;
        let mut gate = handle.tap.hold(When::Before, commits);
        let admitted = handle.queue(insert("admitted")).await;
        gate.reached(1).await;
        let waiting = handle.queue(insert("waiting")).await;
        let patient = handle.queue(insert("patient")).await;
        drop((admitted, waiting));
        gate.open();
        patient.await.unwrap();
        assert_eq!(handle.ids().await, ["admitted", "patient"]);
    });
}

#[test]
fn close_drains_the_queue_and_then_refuses_calls() {
    run(async {
        let site = Site::memory();
        let handle = site.create().await;
        let blocker = handle.block().await;
        let queued = [
            handle.queue(insert("ada")).await,
            handle.queue(insert("ada")).await,
        ];
        let mut closing = Box::pin(handle.store.close());
        assert!(futures::poll!(&mut closing).is_pending());
        assert_eq!(
            handle.refusal(insert("late")).await.code(),
            ErrorCode::Unavailable
        );

        let (closed, _, answers) = tokio::join!(closing, blocker.release(), join_all(queued));
        closed.unwrap();
        let codes: Vec<_> = answers.iter().map(code).collect();
        assert_eq!(codes, [None, Some(ErrorCode::Constraint)]);
        assert_eq!(
            code(&handle.main.snapshot().await),
            Some(ErrorCode::Unavailable)
        );
        assert_eq!(site.open().await.ids().await, ["ada"]);
        handle.store.close().await.unwrap();
    });
}

#[test]
fn a_store_outlives_the_runtime_that_opened_it() {
    let site = Site::folder();
    let single_threaded = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let handle = single_threaded.unwrap().block_on(async {
        let handle = site.create().await;
        handle.write(insert("ada")).await;
        handle
    });
    run(async {
        handle.write(insert("bo")).await;
        assert_eq!(handle.ids().await, ["ada", "bo"]);
    });
}

fn group_commit_off(settings: &mut Settings) {
    (settings.max_batch_writes, settings.horizon) = (1, 0);
}

#[test]
fn with_group_commit_off_eight_writers_pay_a_round_trip_each_as_one_does() {
    run(async {
        let handle = Site::memory().with(group_commit_off).create().await;
        let blocker = handle.block().await;
        let mut writes = Vec::new();
        for writer in 0..8 {
            writes.push(handle.queue(set_age(writer.to_string(), 1)).await);
        }
        blocker.release().await;
        handle.tap.take();
        assert!(join_all(&mut writes).await.iter().all(Result::is_ok));
        assert!(
            writes.iter().all(|write| write.entries() > 1),
            "each was invalidated"
        );
        assert_eq!(handle.batch_sizes().await, [1; 9]);
    });
}

#[test]
fn the_simulator_shows_the_baseline_and_the_gain() {
    run(async {
        let simulate = async |change: fn(&mut Settings)| {
            let mut settings = Settings::default();
            change(&mut settings);
            let simulation = Simulation::default().writers(8).settings(settings);
            let simulation = simulation.latency(Duration::from_millis(30));
            let report = simulation
                .duration(Duration::from_secs(1))
                .run(drop)
                .await
                .unwrap();
            assert_eq!((report.failed, report.violations), (0, 0));
            assert!(report.min_per_writer > 0);
            report
        };
        let (off, on) = (simulate(group_commit_off).await, simulate(|_| ()).await);
        assert_eq!(off.commits, off.acked);
        assert!(on.commits * 2 < on.acked, "{on:?}");
    });
}
