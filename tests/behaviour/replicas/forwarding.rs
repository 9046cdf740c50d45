//! What holds in one process holds across the hop.

use std::sync::Arc;

use ferryline::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use ferryline::{ErrorCode, Format, Load, ReadSet, Set, Sql};
use futures::future::join_all;

use super::*;

on_disk_and_s3!(changes_that_cannot_travel_work_from_any_replica_and_leave_the_publisher_in_place);

#[test]
fn writes_of_all_replicas_share_a_commit_and_cost_the_senders_no_request() {
    Recorder::isolated(|recorder| async move {
        let [publisher, second, third] = replicas(&Site::memory()).await;
        let (blocker, before) = (publisher.block().await, recorder.entries());
        let mut writes = Vec::new();
        for (replica, name) in [(&publisher, "ann"), (&second, "bea"), (&third, "cy")] {
            writes.push(replica.queue(insert(name).author(name).message(name)).await);
            hosted(&recorder, before, writes.len() as u64 - 1).await;
        }
        blocker.release().await;
        let receipts = Vec::from_iter(join_all(writes).await.into_iter().map(Result::unwrap));
        assert_eq!((second.tap.take(), third.tap.take()), (vec![], vec![]));
        let commit = publisher.log(1).await.remove(0);
        assert!(
            receipts
                .iter()
                .all(|receipt| (receipt.commit, receipt.inserted) == (commit.id, 1))
        );
        assert_eq!(commit.messages, ["ann", "bea", "cy"]);
        assert!(commit.authors.keys().eq(["ann", "bea", "cy"]));
        assert_eq!(recorder.count("forwards_total{answered}"), 4);
    });
}

#[test]
fn every_kind_of_write_gets_the_same_answer_through_a_follower() {
    let batch = |ids: &[&str]| {
        let columns: [(_, ArrayRef); 2] = [
            ("age", Arc::new(Int64Array::from(vec![i64::MIN; ids.len()]))),
            ("id", Arc::new(StringArray::from(ids.to_vec()))),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    };
    let new = Write::new;
    let writes = [
        new().insert("Person", people(["a", "é\"\n", "c"])),
        new().upsert("Person", vec![batch(&["a", "d"]), batch(&[]), batch(&["x", "e"]).slice(1, 1)]).insert("Knows", edge("a", "d")),
        Write::from_json(r#"{"ops": [{"op": "upsert", "type": "Person", "rows": [{"id": "f", "age": 9007199254740993.0}]}]}"#).unwrap(),
        new().update("Person", Sql::new("id > $1").bind("d"), Set::new().expr("age", "7").value("email", ())),
        birthday("c"),
        insert("a"),
        link("a", "nobody"),
        set_age("g", 1).insert("Person", json!({"id": "h", "age": "old"})),
        new().insert("Nothing", json!({})),
        new().delete("Person", Sql::new("age / 0 = 1")),
        delete("nobody"),
        delete("d"),
        new().overwrite("Knows", edge("a", "c")),
        numbered(0..3000, 5),
    ];
    run(async {
        let site = Site::memory().with(|settings| settings.stage_bytes = 16 << 10);
        let (alone, [_publisher, follower, _]) =
            (site.another().create().await, replicas(&site).await);
        for write in writes {
            let (here, there) = (
                alone.main.write(write.clone()).await,
                follower.main.write(write).await,
            );
            assert_eq!(
                here.map(|receipt| counts(&receipt)),
                there.map(|receipt| counts(&receipt))
            );
            assert_eq!(alone.graph().await, follower.graph().await);
        }
        assert!(!follower.tap.take().iter().any(puts));
    });
}

#[test]
fn keys_expected_heads_and_earlier_reads_hold_across_replicas() {
    run(async {
        let [publisher, second, third] = replicas(&Site::memory()).await;
        let keyed = || insert("a").idempotency_key("k");
        let first = second.write(keyed()).await;
        for replica in [&publisher, &second, &third] {
            let again = replica.write(keyed()).await;
            assert_eq!((again.commit, again.replayed), (first.commit, true));
        }
        assert_eq!(
            third.refusal(insert("b").idempotency_key("k")).await.code(),
            ErrorCode::IdempotencyMismatch
        );
        third
            .write(set_age("a", 1).expected_head(first.commit))
            .await;
        assert_eq!(
            second
                .refusal(insert("c").expected_head(first.commit))
                .await
                .code(),
            ErrorCode::HeadMoved
        );
        let stale = ReadSet::at(first.commit).keys("Person", ["a"]);
        assert_eq!(
            second.refusal(insert("c").read(stale)).await.code(),
            ErrorCode::Conflict
        );
    });
}

#[test]
fn a_read_on_any_replica_has_every_acknowledged_write() {
    run(async {
        let all = replicas(&Site::memory()).await;
        for (age, writer) in (1..).zip(all.iter().cycle().take(6)) {
            writer.write(set_age("a", age)).await;
            let lazy = Handle {
                main: writer.main.max_staleness(Duration::from_secs(3600)),
                ..writer.on("main")
            };
            assert_eq!(lazy.age("a").await, Some(age));
            for reader in &all {
                assert_eq!(reader.age("a").await, Some(age));
            }
        }
    });
}

#[test]
fn a_follower_reads_the_commits_that_it_has_heard_of_all_at_once() {
    run(async {
        let [_publisher, follower, _] = replicas(&Site::memory()).await;
        follower.snapshot().await;
        for _ in 0..10 {
            follower.write(note()).await;
        }
        follower.tap.take();
        let mut gate = follower.tap.hold(When::Before, everything);
        let all_at_once = async {
            gate.reached(13).await;
            gate.open();
        };
        tokio::join!(follower.snapshot(), all_at_once);
        assert_eq!(follower.tap.take_verbs(), [Verb::Get; 13]);
    });
}

#[test]
fn a_write_belongs_to_the_life_that_its_sender_knows() {
    run(async {
        let [publisher, follower, _] = replicas(&Site::memory()).await;
        let (side, followed) = (publisher.fork("side").await, follower.on("side"));
        side.write(note()).await;
        followed.write(note()).await;
        side.main.delete().await.unwrap();
        let again = publisher.fork("side").await;
        // Past the version that the sender knows, so that only the life tells the two apart.
        for _ in 0..4 {
            again.write(note()).await;
        }
        assert_eq!(
            followed.refusal(insert("a")).await.code(),
            ErrorCode::BranchReplaced
        );
        followed.write(insert("b")).await;
        assert_eq!(side.ids().await, ["b"]);
        assert_eq!(commits_tried(&follower), 0);
    });
}

#[test]
fn a_full_queue_at_the_publisher_fails_a_write_at_its_senders_deadline() {
    run(async {
        for (entries, bytes) in [(1, 1 << 20), (100, 1)] {
            let site = Site::memory().with(|settings| {
                (settings.max_queue_entries, settings.max_queue_bytes) = (entries, bytes);
                settings.write_timeout = Duration::from_secs(600);
            });
            let [publisher, ..] = replicas(&site).await;
            let hasty =
                patient(&site).with(|settings| settings.write_timeout = Duration::from_millis(500));
            let (hasty, blocker) = (hasty.open().await, publisher.block().await);
            let (first, second) = (
                patient(&site)
                    .with(|settings| *settings = hasty.store.settings().clone())
                    .open()
                    .await,
                &hasty,
            );
            let both =
                futures::future::join(first.refusal(insert("a")), second.refusal(insert("c")));
            let errors = tokio::time::timeout(Duration::from_secs(30), both).await;
            let errors = errors.expect("they wait for the publisher's deadline");
            assert_eq!(
                [errors.0.code(), errors.1.code()],
                [ErrorCode::Overloaded; 2]
            );
            blocker.release().await;
            publisher.write(insert("b")).await;
            assert_eq!(
                (publisher.ids().await, commits_tried(&hasty)),
                (vec!["b".to_owned()], 0)
            );
        }
    });
}

async fn changes_that_cannot_travel_work_from_any_replica_and_leave_the_publisher_in_place(
    site: Site,
) {
    let site = site.with(|settings| {
        settings.stage_bytes = 1024;
        (settings.turn, settings.max_turn) = (Duration::from_secs(3600), Duration::from_secs(3600));
    });
    let [publisher, second, third] = replicas(&site).await;
    let side = second.fork("side").await;
    side.write(insert("merged")).await;
    let (portless, before) = (patient(&site).open().await, third.head().await);
    let ids = String::from_iter((0..500).map(|n| format!("p{n}\n")));
    let load = Load::reader("Person", std::io::Cursor::new(format!("id\n{ids}")));
    let still_publishes = async || {
        publisher.tap.take();
        third.tap.take();
        third.write(note()).await;
        assert_eq!([&publisher, &third].map(commits_tried), [1, 0]);
    };
    third.main.restore(before).await.unwrap();
    still_publishes().await;
    portless
        .main
        .load(load.format(Format::Csv).fill_missing(true))
        .await
        .unwrap();
    still_publishes().await;
    second.main.merge("side").await.unwrap();
    still_publishes().await;
    portless
        .alter(&[("text = ", "more = \"int64?\"\ntext = ")])
        .await
        .unwrap();
    still_publishes().await;
    second.main.optimize().await.unwrap();
    portless.store.cleanup().keep(1).await.unwrap();
    still_publishes().await;
    assert_eq!(site.whole().await.ids().await.len(), 501);
}

#[test]
fn a_publisher_holds_its_writes_while_it_stands_back() {
    run(async {
        let hour = Duration::from_secs(3600);
        let site =
            Site::memory().with(|settings| (settings.turn, settings.max_turn) = (hour, hour));
        let [publisher, follower, _] = replicas(&site).await;
        let mut held = None;
        let meanwhile = async {
            held = Some(publisher.queue(insert("a")).await);
            publisher.snapshot().await;
        };
        let change = follower.alter(&[("text = ", "more = \"int64?\"\ntext = ")]);
        let applied = paused_at(follower.tap.hold(When::Before, commits), change, meanwhile).await;
        assert!(applied.unwrap().commit < held.unwrap().await.unwrap().commit);
        assert_eq!([&publisher, &follower].map(commits_tried), [1, 1]);
    });
}

#[test]
fn each_branch_keeps_its_own_publisher() {
    run(async {
        let [first, second, _] = replicas(&Site::memory()).await;
        second.fork("side").await.write(note()).await;
        second.tap.take();
        for _ in 0..2 {
            first.on("side").write(note()).await;
        }
        second.write(note()).await;
        assert_eq!([&first, &second].map(commits_tried), [1, 2]);
    });
}

#[test]
fn a_write_that_takes_the_publisher_longer_than_its_ticket_lasts_is_committed_by_its_sender() {
    run(async {
        let site = Site::memory().with(|settings| {
            (
                settings.stage_bytes,
                settings.checkpoint_interval,
                settings.compaction_fragments,
            ) = (1024, 4096, 1 << 20)
        });
        let [publisher, follower, _] = replicas(&site).await;
        let gates = [0, 1].map(|wanted| {
            publisher
                .tap
                .hold(When::Before, nth(move |at| at == wanted, data_puts))
        });
        let busy = async {
            for mut gate in gates {
                gate.reached(1).await;
                for _ in 0..256 {
                    publisher.write(note()).await;
                }
            }
        };
        assert_eq!(
            tokio::join!(follower.write(numbered(0..500, 1)), busy)
                .0
                .inserted,
            500
        );
        assert_eq!(commits_tried(&follower), 1);
    });
}
