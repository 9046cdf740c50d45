//! Several processes on one branch. Each handle here shares nothing with the others but the store.

use std::sync::Arc;
use std::time::Duration;

use ferryline::sim::store::{Latency, intercept};
use ferryline::{ErrorCode, Settings};

use crate::schema::changes::UNIQUE_AGES;
use crate::support::*;

/// So that only what the test does can start or end a turn.
fn by_hand(settings: &mut Settings) {
    settings.turn = Duration::from_secs(600);
    settings.max_turn = settings.turn;
    settings.turn_look_interval = Duration::ZERO;
}

fn marker_puts(request: &Request) -> bool {
    turn_markers(request) && request.verb == Verb::Put
}

/// A write that loses two races, and is then held, with its marker, before its third.
async fn lose_twice(loser: &Handle, winner: &Handle) -> (Watched, Gate) {
    loser.head().await;
    let mut gate = loser.tap.hold(When::Before, commits);
    let write = loser.queue(set_age("loser", 1)).await;
    for race in 0..2 {
        gate.reached(1).await;
        assert!(!loser.tap.take().iter().any(marker_puts));
        winner.write(insert(format!("race {race}"))).await;
        // The PUT that is being held meets the new gate too, as its first.
        gate = loser.tap.hold(When::Before, nth(|put| put > 0, commits));
    }
    gate.reached(1).await;
    assert!(loser.tap.take().iter().any(marker_puts));
    (write, gate)
}

on_disk_and_s3!(a_busy_publisher_stands_back_for_a_loser_and_no_longer_than_needed);

async fn a_busy_publisher_stands_back_for_a_loser_and_no_longer_than_needed(site: Site) {
    let site = site.with(by_hand);
    let (busy, loser) = (site.create().await, site.open().await);
    let (write, held) = lose_twice(&loser, &busy).await;
    let mut queued_behind = busy.tap.hold(When::After, marker_puts);
    let take_the_turn = async {
        queued_behind.reached(1).await;
        queued_behind.open();
        let stood_back_at = site.open().await.head().await;
        held.open();
        let commit = loser
            .store
            .commit(write.await.unwrap().commit)
            .await
            .unwrap();
        assert_eq!(commit.parents, [stood_back_at]);
    };
    let (crowd, ()) = tokio::join!(
        async {
            let mut crowd = Crowd::start(&busy).await;
            crowd.write_on(20).await;
            crowd
        },
        take_the_turn
    );
    let written = crowd.stop().await;
    assert_eq!(loser.ids().await.len() as u64, written + 3);
}

#[test]
fn a_process_that_writes_only_once_stands_back_too() {
    run(async {
        let site = Site::memory().with(by_hand);
        let (loser, brief) = (site.create().await, site.open().await);
        let (write, held) = lose_twice(&loser, &site.open().await).await;
        let mut queued_behind = brief.tap.hold(When::After, marker_puts);
        let take_the_turn = async {
            queued_behind.reached(1).await;
            assert!(!brief.tap.take().iter().any(commits));
            drop((queued_behind, held));
            write.await.unwrap();
        };
        tokio::join!(brief.write(insert("brief")), take_the_turn);
    });
}

#[test]
fn the_marker_of_a_process_that_died_costs_one_turn() {
    Recorder::isolated(async |metrics| {
        let site = Site::memory().with(by_hand);
        let loser = site.create().await;
        // With no gathering, the actor is without writers between any two commits.
        let impatient =
            |s: &mut Settings| (s.turn, s.gather_share) = (Duration::from_millis(20), 0.0);
        let busy = site
            .with(impatient)
            .with(|s| s.max_turn = s.turn)
            .open()
            .await;
        let _died = lose_twice(&loser, &busy).await;
        for number in 0..40 {
            busy.write(insert(number.to_string())).await;
        }
        assert_eq!(metrics.count("turns_total{expired}"), 1);
    });
}

#[test]
fn looking_for_markers_is_rare_and_off_the_commit_path() {
    run(async {
        let handle = Site::memory().with(by_hand).create().await;
        let crowd = Crowd::start(&handle).await;
        let mut looks = handle.tap.hold(When::Before, turn_markers);
        looks.reached(1).await;
        crowd.stop().await;
        let requests = handle.tap.take();
        let count = |picks: fn(&Request) -> bool| requests.iter().filter(|r| picks(r)).count();
        assert!(count(turn_markers) <= 1 + count(commits) / 4);
    });
}

#[test]
fn writes_are_safe_and_go_on_when_markers_cannot_be_stored() {
    run(async {
        let site = Site::memory().with(by_hand);
        let (winner, loser) = (site.create().await, site.open().await);
        let broken = loser.tap.fail(When::Before, Fault::TimeOut, marker_puts);
        let (write, held) = lose_twice(&loser, &winner).await;
        held.open();
        write.await.unwrap();
        assert!(broken.hits() > 0);
        assert_eq!(winner.ids().await, ["loser", "race 0", "race 1"]);
    });
}

/// With latency, a loser's refresh always takes longer than the winner's next commit.
async fn distant(site: &Site) -> Handle {
    let latency = Arc::new(Latency(Duration::from_millis(20)));
    let builder = site.builder().wrap(|store| intercept(store, latency));
    let store = builder.open().await.unwrap();
    Handle {
        main: store.branch("work"),
        store,
        tap: Arc::default(),
    }
}

#[test]
fn three_processes_that_saturate_a_branch_all_keep_going() {
    run(async {
        let site = Site::memory();
        let checker = site.create().await.fork("work").await;
        let go_on = async |_| {
            let mut crowd = Crowd::start(&distant(&site).await).await;
            crowd.write_on(20).await;
            crowd
        };
        let crowds = futures::future::join_all((0..3).map(go_on)).await;
        let written = futures::future::join_all(crowds.into_iter().map(Crowd::stop)).await;
        assert_eq!(
            checker.ids().await.len() as u64,
            written.iter().sum::<u64>()
        );
    });
}

#[test]
fn every_kind_of_call_gets_through_to_a_branch_that_another_process_saturates() {
    run(async {
        let site = Site::memory();
        site.create().await.fork("work").await;
        let busy = distant(&site).await;
        let saturate = async {
            for number in 0.. {
                if let Err(error) = busy.main.write(insert(format!("busy {number}"))).await {
                    return error.code();
                }
            }
            unreachable!()
        };
        let get_through = async {
            let other = distant(&site).await;
            other.write(insert("ada")).await;
            let mut repeated = other.start(insert("ada"));
            assert_eq!(code(&(&mut repeated).await), Some(ErrorCode::Constraint));
            assert!(repeated.runs() <= 2);
            assert!(other.alter(&[UNIQUE_AGES]).await.unwrap().applied);
            other.main.delete().await.unwrap();
        };
        assert_eq!(tokio::join!(saturate, get_through).0, ErrorCode::NotFound);
    });
}
