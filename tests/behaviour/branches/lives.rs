//! A branch is deleted, and perhaps created again, under its writers.

use ferryline::ErrorCode::{BranchReplaced, HeadMoved, InDoubt, NotFound};
use ferryline::Write;
use futures::future::join_all;
use serde_json::json;

use crate::support::*;

on_disk_and_s3!(no_write_crosses_into_a_life_that_another_process_made);

async fn recreate(handle: &Handle) {
    handle.on("work").main.delete().await.unwrap();
    handle.on("main").fork("work").await;
}

async fn no_write_crosses_into_a_life_that_another_process_made(site: Site) {
    let site = site.with(|settings| settings.max_queue_entries = 4);
    let (work, other) = (site.create().await.fork("work").await, site.open().await);
    let (mut gate, pause) = (work.tap.hold(When::Before, commits), Pause::new());
    let in_flight = work.queue(insert("in flight")).await;
    gate.reached(1).await;
    let (blind, checked) = (
        work.queue(set_age("a", 1)).await,
        work.queue(insert("b")).await,
    );
    let mut preparing = work.start_paused(&pause, "c");
    pause.reached_by(&mut preparing).await;
    let mut without_room = work.start(insert("d"));
    assert!(futures::poll!(&mut without_room).is_pending());

    recreate(&other).await;
    gate.open();
    pause.release(1);
    let answers = join_all([in_flight, blind, checked, preparing, without_room]).await;
    assert_eq!(
        Vec::from_iter(answers.iter().map(code)),
        [Some(BranchReplaced); 5]
    );
    work.write(insert("new")).await;
    assert_eq!(other.on("work").ids().await, ["new"]);
}

#[test]
fn in_one_process_the_writes_ahead_of_a_delete_commit_and_no_other_does() {
    run(async {
        let (work, pause) = (
            Site::memory().create().await.fork("work").await,
            Pause::new(),
        );
        let blocker = work.block().await;
        let ahead = work.queue(insert("ahead")).await;
        let deleting = Watched::new(work.main.delete().into_future())
            .queued()
            .await;
        let (early, late) = (
            work.queue(insert("early")).await,
            work.queue(insert("late")).await,
        );
        let mut preparing = work.start_paused(&pause, "preparing");
        pause.reached_by(&mut preparing).await;

        blocker.release().await;
        let last = ahead.await.unwrap().commit;
        assert_eq!(deleting.await, Ok(last));
        assert_eq!(code(&early.await), Some(NotFound));
        work.on("main").fork("work").await;
        pause.release(1);
        assert_eq!(
            [code(&late.await), code(&preparing.await)],
            [Some(BranchReplaced); 2]
        );
        assert_eq!(work.ids().await, NOBODY);
        let old = work.store.snapshot(last.to_string()).await.unwrap();
        assert_eq!(old.tables().await.unwrap()[0].rows, 1);
    });
}

#[test]
fn a_cached_life_never_answers_for_the_new_one() {
    run(async {
        let site = Site::memory();
        let (work, other) = (site.create().await.fork("work").await, site.open().await);
        // An error, a write with nothing to do, and a second delete.
        for case in 0..3 {
            work.write(insert("old")).await;
            recreate(&other).await;
            let answer = match case {
                0 => code(&work.main.write(insert("old")).await),
                1 => code(&work.main.write(delete("nobody")).await),
                _ => code(&work.main.delete().await),
            };
            assert_eq!(answer, Some(BranchReplaced));
        }
        work.write(insert("old")).await;
        recreate(&other).await;
        assert_eq!(work.ids().await, NOBODY);
    });
}

#[test]
fn a_handle_can_write_to_the_branch_that_it_has_just_created_again() {
    run(async {
        let site = Site::memory();
        let work = site.create().await.fork("work").await;
        work.write(insert("old")).await;
        site.open().await.on("work").main.delete().await.unwrap();
        work.on("main").fork("work").await;
        work.write(insert("new")).await;
        assert_eq!(work.ids().await, ["new"]);
    });
}

#[test]
fn not_found_from_a_probe_that_was_sent_before_the_call_is_no_answer() {
    run(async {
        let site = Site::memory();
        let (work, other) = (site.create().await.on("work"), site.open().await);
        let mut probe = work.tap.hold(When::After, first(gets));
        let mut early = work.start(insert("early"));
        tokio::select! { () = probe.reached(1) => {}, _ = &mut early => unreachable!() }
        other.fork("work").await;
        let mut late = work.start(insert("late"));
        assert!(futures::poll!(&mut late).is_pending());
        probe.open();
        assert_eq!(
            (code(&early.await), code(&late.await)),
            (Some(NotFound), None)
        );
    });
}

#[test]
fn callers_that_are_too_late_for_one_not_found_share_the_next_from_the_same_actor() {
    Recorder::isolated(async |metrics| {
        let absent = Site::memory().create().await.on("absent");
        let mut probe = absent.tap.hold(When::After, first(gets));
        let mut early = absent.start(insert("early"));
        tokio::select! { () = probe.reached(1) => {}, _ = &mut early => unreachable!() }
        let mut late = join_all((0..20).map(|_| absent.start(insert("late"))));
        assert!(futures::poll!(&mut late).is_pending());
        probe.open();
        assert!(
            late.await
                .iter()
                .all(|answer| code(answer) == Some(NotFound))
        );
        assert_eq!(metrics.count("evictions_total{not_found}"), 0);
        assert_eq!(code(&early.await), Some(NotFound));
        metrics.reaches("evictions_total{not_found}", 1).await;
    });
}

#[test]
fn anyone_finishes_an_interrupted_delete_and_drops_only_that_life() {
    run(async {
        let site = Site::memory();
        let (work, other) = (site.create().await.fork("work").await, site.open().await);
        let mut gate = work.tap.hold(When::Before, registry_edits);
        let meanwhile = async {
            gate.reached(1).await;
            assert_eq!(other.branch_names().await, ["main"]);
            assert_eq!(other.on("work").refusal(insert("a")).await.code(), NotFound);
            other.fork("work").await.write(insert("new")).await;
            gate.open();
        };
        tokio::join!(work.main.delete().into_future(), meanwhile)
            .0
            .unwrap();
        assert_eq!(work.ids().await, ["new"]);
    });
}

#[test]
fn a_delete_with_an_expected_head_meets_the_real_one() {
    run(async {
        let site = Site::memory();
        let work = site.create().await.fork("work").await;
        let forked = work.head().await;
        let moved = site
            .open()
            .await
            .on("work")
            .write(insert("ada"))
            .await
            .commit;
        assert_eq!(
            code(&work.main.delete().expected_head(forked).await),
            Some(HeadMoved)
        );
        assert_eq!(work.main.delete().expected_head(moved).await, Ok(moved));
        assert_eq!(code(&work.main.delete().await), Some(NotFound));
    });
}

#[test]
fn a_write_in_doubt_whose_slot_a_tombstone_took_is_not_found_and_nothing_follows() {
    run(async {
        let site = Site::memory().with(|s| s.publish_timeout = std::time::Duration::from_millis(1));
        let (work, other) = (site.create().await.fork("work").await, site.open().await);
        let _down = work.tap.fail(When::Before, Fault::TimeOut, commits);
        let error = work.refusal(Write::new().insert("Note", json!({}))).await;
        assert_eq!(error.code(), InDoubt);
        other.on("work").main.delete().await.unwrap();

        other.tap.take();
        let id = error.commit().unwrap();
        for id in [id, id.to_string().replace("-2-", "-3-").parse().unwrap()] {
            assert_eq!(code(&other.store.commit(id).await), Some(NotFound));
        }
        assert!(!other.tap.take().iter().any(puts));
    });
}
