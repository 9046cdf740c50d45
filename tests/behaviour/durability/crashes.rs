//! Publishers that stop, and stores that answer wrongly or not at all.

use std::time::Duration;

use ferryline::object_store::ObjectStoreExt;
use ferryline::{ErrorCode, Write};
use futures::future::join_all;

use crate::support::*;

on_disk_and_s3!(
    an_insert_stopped_at_any_subset_of_its_puts_is_whole_or_absent,
    w4_a_commit_whose_answer_is_lost_succeeds_once,
);

/// Lets the PUTs in `subset`, a bit for each, reach the store. No answer ever comes back.
async fn stop_publisher(handle: &Handle, write: Write, puts_made: usize, subset: u32) -> Stopped {
    let is_lost = move |position: usize| subset & (1 << position) == 0;
    let mut lost = handle.tap.hold(When::Before, nth(is_lost, puts));
    let mut landed = handle.tap.hold(When::After, puts);
    handle.tap.take();
    let write = handle.queue(write).await;
    landed.reached(subset.count_ones() as usize).await;
    lost.reached(puts_made - subset.count_ones() as usize).await;
    let sent = handle.tap.take();
    assert_eq!(sent.len(), puts_made);
    let decided = !is_lost(sent.iter().position(commits).unwrap());
    Stopped {
        decided,
        _held: (lost, landed, write),
    }
}

struct Stopped {
    decided: bool,
    _held: (Gate, Gate, Watched),
}

async fn an_insert_stopped_at_any_subset_of_its_puts_is_whole_or_absent(site: Site) {
    for subset in 0..1 << 4 {
        let site = site.another();
        let crashed = site.create().await;
        crashed.write(insert("ada")).await;
        let stopped = stop_publisher(&crashed, insert("bo"), 4, subset).await;
        let mut expected = vec!["ada"];
        expected.extend(stopped.decided.then_some("bo"));

        let fresh = site.open().await;
        assert_eq!(fresh.ids().await, expected, "{subset:04b}");
        assert!(!fresh.tap.take().iter().any(puts), "reading writes nothing");
        fresh.write(insert("cy")).await;
        expected.push("cy");
        assert_eq!(site.open().await.ids().await, expected, "{subset:04b}");
    }
}

#[test]
fn a_write_to_two_tables_stopped_at_any_subset_of_its_puts_is_whole_or_absent() {
    run(async {
        let mut decided = 0;
        for subset in 0..1 << 7 {
            let site = Site::memory();
            let crashed = site.create().await;
            let graph = Write::new().insert("Person", people(["ada", "bo"]));
            crashed
                .write(graph.insert("Knows", edge("bo", "ada")))
                .await;
            let write = set_age("ada", 36).insert("Knows", edge("ada", "bo"));
            let stopped = stop_publisher(&crashed, write, 7, subset).await;
            decided += u32::from(stopped.decided);

            let assert_whole_or_absent = async |fresh: &Handle| {
                let has_edge = fresh.get("Knows", ["ada", "bo"]).await.is_some();
                let found = (fresh.age("ada").await.is_some(), has_edge);
                assert_eq!(found, (stopped.decided, stopped.decided), "{subset:07b}");
            };
            let fresh = site.open().await;
            assert_whole_or_absent(&fresh).await;
            // After this commit, which touches neither table, no reader consults the copy.
            fresh
                .write(Write::new().insert("Note", people(["note"])))
                .await;
            assert_whole_or_absent(&site.open().await).await;
        }
        assert_eq!(decided, 64);
    });
}

#[test]
fn a_stopped_checkpoint_is_served_from_its_copy_too() {
    run(async {
        let site = Site::memory().with(|settings| settings.checkpoint_interval = 1);
        let crashed = site.create().await;
        crashed.write(insert("ada")).await;
        let stopped = stop_publisher(&crashed, insert("bo"), 4, 0b0001).await;
        assert!(stopped.decided);
        assert_eq!(site.open().await.ids().await, ["ada", "bo"]);
    });
}

#[test]
fn handing_out_a_lance_uri_completes_the_commit() {
    run(async {
        let site = Site::folder();
        let crashed = site.create().await;
        crashed.write(insert("ada")).await;
        let _stopped = stop_publisher(&crashed, insert("bo"), 4, 0b0001).await;
        let snapshot = site.open().await.snapshot().await;
        let table = &snapshot.tables().await.unwrap()[0];
        assert_eq!(crate::reads::stock_lance::scan(table).await.num_rows(), 2);
    });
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
fn nothing_is_built_on_a_commit_whose_objects_cannot_be_stored() {
    run(async {
        let site = Site::memory();
        let handle = site.create().await;
        let broken = handle.tap.fail(When::Before, Fault::TimeOut, data_puts);
        handle.write(insert("ada")).await;
        let data_file = handle.tap.take().into_iter().find(data_puts).unwrap().path;

        assert_eq!(
            handle.refusal(insert("bo")).await.code(),
            ErrorCode::Unavailable
        );
        assert!(!handle.tap.take().iter().any(commits));
        assert_eq!(site.open().await.ids().await, ["ada"]);

        broken.open();
        handle.write(insert("bo")).await;
        site.memory
            .as_ref()
            .unwrap()
            .head(&data_file)
            .await
            .unwrap();
        assert_eq!(site.open().await.ids().await, ["ada", "bo"]);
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
