//! A write without an idempotency key takes effect once, whatever becomes of its publisher.

use ferryline::ErrorCode;

use super::relay::*;
use super::*;

/// A publisher behind a relay, and a follower that has made a person `a` through it.
async fn pair(site: &Site) -> (Relay, Handle, Handle) {
    let (relay, publisher) = Relay::with_publisher(site).await;
    let follower = listening(site).open().await;
    follower.write(set_age("a", 0)).await;
    assert_eq!(commits_tried(&follower), 0);
    (relay, publisher, follower)
}

#[test]
fn a_write_whose_answer_is_lost_gets_its_true_receipt() {
    run(async {
        let (relay, publisher, follower) = pair(&Site::memory()).await;
        let write = follower
            .main
            .write(birthday("a").insert("Person", people(["b", "c"])));
        let cutting = async {
            stall(&relay.answers, true);
            relay.cut();
        };
        let receipt = paused_at(publisher.tap.hold(When::After, commits), write, cutting)
            .await
            .unwrap();
        assert_eq!(
            (receipt.commit, counts(&receipt), receipt.replayed),
            (publisher.head().await, (2, 1, 0), false)
        );
        assert_eq!(publisher.graph().await, "a:1 b c");
    });
}

#[test]
fn a_frozen_publisher_whose_commit_is_on_its_way_loses_it_and_never_admits_the_write_again() {
    run(async {
        let site = Site::memory();
        let (relay, publisher) = Relay::with_publisher(&site).await;
        let watchful =
            listening(&site).with(|settings| settings.peers.timeout = Duration::from_secs(2));
        let follower = watchful.open().await;
        follower.write(set_age("a", 0)).await;
        let (mut frozen, write) = (
            publisher.tap.hold(When::Before, commits),
            follower.start(birthday("a")),
        );
        let freezing = async {
            frozen.reached(1).await;
            stall(&relay.answers, true);
        };
        tokio::join!(write, freezing).0.unwrap();
        // It is the publisher again when it wakes, so only the broken run stops it.
        follower.store.close().await.unwrap();
        frozen.open();
        publisher.write(insert("b")).await;
        assert_eq!(publisher.graph().await, "a:1 b");
    });
}

#[test]
fn a_publisher_that_is_heard_but_hears_nothing_holds_up_no_write() {
    run(async {
        let site = Site::memory();
        let (relay, publisher) = Relay::with_publisher(&site).await;
        let watchful =
            listening(&site).with(|settings| settings.peers.timeout = Duration::from_secs(2));
        let follower = watchful.open().await;
        follower.write(set_age("a", 0)).await;
        stall(&relay.calls, true);
        follower.write(birthday("a")).await;
        stall(&relay.calls, false);
        publisher.write(insert("b")).await;
        assert_eq!(publisher.graph().await, "a:1 b");
    });
}

#[test]
fn a_write_that_arrives_after_its_sender_gave_up_is_handed_back() {
    Recorder::isolated(|recorder| async move {
        let site = Site::memory();
        let (relay, publisher) = Relay::with_publisher(&site).await;
        let portless = patient(&site).open().await;
        portless.write(set_age("a", 0)).await;
        stall(&relay.calls, true);
        let cutting = async {
            holds_a_packet(&relay.calls).await;
            relay.cut();
        };
        tokio::join!(portless.write(birthday("a")), cutting);
        let (blocker, before) = (publisher.block().await, recorder.entries());
        stall(&relay.calls, false);
        hosted(&recorder, before, 1).await;
        blocker.release().await;
        publisher.write(insert("b")).await;
        assert_eq!(publisher.graph().await, "a:1 b");
    });
}

#[test]
fn if_the_store_fails_too_the_error_names_what_commit_can_settle() {
    run(async {
        for (when, is_committed) in [(When::After, true), (When::Before, false)] {
            let site = Site::memory()
                .with(|settings| settings.publish_timeout = Duration::from_millis(50));
            let (relay, publisher, follower) = pair(&site).await;
            let (mut held, outage) = (
                publisher.tap.hold(when, first(commits)),
                follower.tap.fail(When::Before, Fault::Refused, everything),
            );
            let cutting = async {
                held.reached(1).await;
                relay.cut();
            };
            let error = tokio::join!(follower.refusal(birthday("a")), cutting).0;
            assert_eq!(error.code(), ErrorCode::InDoubt);
            outage.open();
            let id = error.commit().unwrap();
            assert_eq!(
                code(&follower.store.find_commit(id).await),
                (!is_committed).then_some(ErrorCode::InDoubt)
            );
            assert_eq!(
                code(&follower.store.snapshot(id).await),
                Some(ErrorCode::Invalid)
            );
            let copy = site.another();
            follower.store.backup(copy.builder()).await.unwrap();
            let copy = copy.open().await;
            assert_eq!(
                code(&copy.store.commit(id).await),
                (!is_committed).then_some(ErrorCode::NotFound)
            );
            assert!(!copy.tap.take().iter().any(puts));
            // Even the publisher can be asked.
            let settled = publisher
                .store
                .commit(id)
                .await
                .map(|commit| commit.id)
                .map_err(|error| error.code());
            assert_eq!(
                settled,
                if is_committed {
                    Ok(follower.head().await)
                } else {
                    Err(ErrorCode::NotFound)
                }
            );
            held.open();
            publisher.write(insert("b")).await;
            assert_eq!(publisher.age("a").await, Some(is_committed.into()));
        }
    });
}

#[test]
fn a_publisher_that_is_cut_off_from_the_store_fails_nobody_else() {
    run(async {
        for when in [When::Before, When::After] {
            let site = Site::memory()
                .with(|settings| settings.publish_timeout = Duration::from_millis(50));
            let (_relay, publisher, follower) = pair(&site).await;
            let _outage = [
                publisher.tap.fail(when, Fault::TimeOut, commits),
                publisher.tap.fail(When::Before, Fault::Refused, gets),
            ];
            follower.write(birthday("a")).await;
            assert_eq!(follower.age("a").await, Some(1));
        }
    });
}

#[test]
fn a_write_in_doubt_is_settled_though_its_branch_is_deleted() {
    run(async {
        let (relay, publisher, follower) = pair(&Site::memory()).await;
        let side = publisher.fork("side").await;
        side.write(note()).await;
        let (followed, mut landed) = (
            follower.on("side"),
            publisher.tap.hold(When::After, commits),
        );
        let deleting = async {
            landed.reached(1).await;
            stall(&relay.answers, true);
            landed.open();
            let last = side.main.delete().await.unwrap();
            relay.cut();
            last
        };
        let (receipt, last) = tokio::join!(followed.write(birthday("a")), deleting);
        assert_eq!(receipt.commit, last);
    });
}

#[test]
fn a_publisher_that_closes_names_a_successor_and_nobody_races() {
    run(async {
        let site = Site::memory();
        let [publisher, second, third] = replicas(&site).await;
        publisher.store.close().await.unwrap();
        second.write(insert("a")).await;
        third.write(insert("b")).await;
        assert_eq!([&publisher, &second, &third].map(commits_tried), [1, 0, 2]);
        assert_eq!(site.objects("_peers").await.len(), 2);
    });
}

#[test]
fn a_process_that_finds_nobody_there_drops_the_name() {
    run(async {
        let site = Site::memory();
        let (relay, _publisher) = Relay::with_publisher(&site).await;
        relay.cut();
        let asks_for_peers = async |id| {
            let portless = patient(&site).open().await;
            portless.write(insert(id)).await;
            portless
                .tap
                .take()
                .iter()
                .any(|request| request.path.as_ref().starts_with("_peers"))
        };
        assert_eq!(
            [asks_for_peers("a").await, asks_for_peers("b").await],
            [true, false]
        );
    });
}

#[test]
fn a_process_that_could_not_reach_the_publisher_forwards_again_once_it_can() {
    run(async {
        let site = Site::memory();
        let (relay, publisher) = Relay::with_publisher(&site).await;
        let portless = patient(&site)
            .with(|settings| settings.peers.timeout = Duration::from_millis(500))
            .open()
            .await;
        relay.cut();
        portless.write(note()).await;
        assert_eq!(commits_tried(&portless), 1);
        relay.mend();
        loop {
            publisher.write(note()).await;
            portless.write(note()).await;
            if commits_tried(&portless) == 0 {
                break;
            }
        }
    });
}

#[test]
fn a_peer_of_another_version_publishes_for_itself() {
    run(async {
        let site = Site::memory();
        let (relay, publisher) = Relay::with_publisher(&site).await;
        relay.version.send_replace(b'2');
        let newer = patient(&site).open().await;
        newer.write(insert("a")).await;
        publisher.write(insert("b")).await;
        assert_eq!(
            (commits_tried(&newer), publisher.graph().await),
            (1, "a b".to_owned())
        );
    });
}

#[test]
fn a_publisher_stands_back_no_longer_than_the_askers_connection_lasts() {
    run(async {
        let (site, hour) = (Site::folder(), Duration::from_secs(3600));
        let site = site.with(|settings| (settings.turn, settings.max_turn) = (hour, hour));
        let (relay, publisher, follower) = pair(&site).await;
        let change = follower.alter(&[("text = ", "more = \"int64?\"\ntext = ")]);
        let meanwhile = async {
            drop(relay.sockets);
            publisher.write(insert("b")).await;
        };
        paused_at(
            follower.tap.hold(When::Before, first(commits)),
            change,
            meanwhile,
        )
        .await
        .unwrap();
    });
}
