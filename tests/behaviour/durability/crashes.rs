//! Publishers that stop, and stores that answer wrongly or not at all.

use std::time::Duration;

use ferryline::{ErrorCode, Write};
use futures::future::join_all;

use crate::support::*;

on_disk_and_s3!(
    a_write_to_two_tables_stopped_at_any_put_is_whole_or_absent,
    w4_a_commit_whose_answer_is_lost_succeeds_once,
);

/// Its rows are in the version, or in a file for each table that goes first.
async fn a_write_to_two_tables_stopped_at_any_put_is_whole_or_absent(site: Site) {
    for (max_carried_bytes, puts_made) in [(1 << 20, 1), (0, 3)] {
        for (position, when) in (0..puts_made).flat_map(|n| [(n, When::Before), (n, When::After)]) {
            let site = site
                .another()
                .with(|settings| settings.max_carried_bytes = max_carried_bytes);
            let crashed = site.create().await;
            crashed
                .write(Write::new().insert("Person", people(["ada", "bo"])))
                .await;
            let mut stop = crashed.tap.hold(when, nth(move |n| n == position, puts));
            let _write = crashed
                .queue(set_age("ada", 36).insert("Knows", edge("ada", "bo")))
                .await;
            stop.reached(1).await;
            let expected = match (position + 1 == puts_made, when) {
                (true, When::After) => "ada:36 bo ada>bo",
                _ => "ada bo",
            };
            let fresh = site.open().await;
            assert_eq!(fresh.graph().await, expected, "{position} {when:?}");
            assert!(!fresh.tap.take().iter().any(puts), "reading writes nothing");
            fresh
                .write(Write::new().insert("Note", people(["note"])))
                .await;
            assert_eq!(site.whole().await.graph().await, expected);
        }
    }
}

async fn w4_a_commit_whose_answer_is_lost_succeeds_once(site: Site) {
    let handle = site.create().await;
    handle.write(insert("warm-up")).await;
    handle.tap.take();
    for when in [When::After, When::Before] {
        for fault in [Fault::TimeOut, Fault::AlreadyExists] {
            let id = format!("{when:?} {fault:?}");
            let gate = handle.tap.fail(when, fault, first(commits));
            assert_eq!(counts(&handle.write(insert(&id)).await), (1, 0, 0));
            assert_eq!(gate.hits(), 1);
        }
    }
    assert!(!handle.tap.take_verbs().contains(&Verb::Delete));
    let reopened = site.open().await;
    assert_eq!(reopened.ids().await.len(), 5);
    assert_eq!(reopened.batch_sizes().await, [1; 5]);
}

#[test]
fn a_conditional_put_that_never_answers_is_read_back() {
    run(async {
        let site = Site::memory().with(|s| s.request_timeout = Duration::from_millis(500));
        let handle = site.create().await;
        let silent = handle.tap.hold(When::After, commits);
        handle.write(insert("ada")).await;
        assert!(silent.hits() > 0);
        assert_eq!(site.open().await.ids().await, ["ada"]);
    });
}

#[test]
fn a_failure_in_the_first_of_two_waves_commits_nothing() {
    run(async {
        let site = Site::memory().with(|settings| settings.max_carried_bytes = 0);
        let handle = site.create().await;
        let broken = handle.tap.fail(When::Before, Fault::TimeOut, data_puts);
        assert_eq!(
            handle.refusal(insert("ada")).await.code(),
            ErrorCode::Unavailable
        );
        broken.open();
        assert_eq!(handle.ids().await, NOBODY);
        handle.write(insert("ada")).await;
    });
}

#[test]
fn an_outage_leaves_the_batch_in_doubt_and_the_queue_unsent() {
    run(async {
        for (when, landed) in [(When::Before, false), (When::After, true)] {
            let site = Site::memory().with(|s| s.publish_timeout = Duration::from_millis(1));
            let handle = site.create().await;
            let mut gate = handle.tap.hold(When::Before, first(commits));
            let sent = handle.queue(insert("sent")).await;
            gate.reached(1).await;
            let queued = handle.queue(insert("queued")).await;
            let outage = [
                handle.tap.fail(when, Fault::TimeOut, commits),
                handle
                    .tap
                    .fail(When::Before, Fault::TimeOut, |r: &Request| !commits(r)),
            ];
            gate.open();

            let [sent, queued] = join_all([sent, queued]).await.try_into().unwrap();
            assert_eq!(code(&sent), Some(ErrorCode::InDoubt));
            assert_eq!(code(&queued), Some(ErrorCode::Unavailable));
            drop(outage);
            let commit = sent.unwrap_err().commit().unwrap();
            assert_eq!(handle.head().await == commit, landed);
            handle.write(insert("later")).await;
            assert_eq!(site.open().await.ids().await.len(), 1 + usize::from(landed));
        }
    });
}

#[test]
fn a_panic_in_the_publisher_is_in_doubt_and_the_queue_moves_to_a_new_actor() {
    run(async {
        let handle = Site::memory().create().await;
        let mut gate = handle.tap.hold(When::Before, first(commits));
        let _panic = handle.tap.fail(When::After, Fault::Panic, first(commits));
        let sent = handle.queue(insert("sent")).await;
        gate.reached(1).await;
        let queued = handle.queue(insert("queued")).await;
        gate.open();
        assert_eq!(code(&sent.await), Some(ErrorCode::InDoubt));
        queued.await.unwrap();
        assert_eq!(handle.ids().await, ["queued", "sent"]);
    });
}
