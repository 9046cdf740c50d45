//! What operations cost, counted in requests.

use ferryline::Write;

use crate::support::Verb::{Create, Get, Head, Put};
use crate::support::*;

on_disk_and_s3!(a_warm_insert_is_one_put_and_nothing_else);

async fn a_warm_insert_is_one_put_and_nothing_else(site: Site) {
    let site = site.with(countable).with(|s| s.checkpoint_interval = 1000);
    let handle = site.create().await;
    handle.write(insert("warm-up")).await;
    for depth in 0..100 {
        handle.tap.take();
        handle.write(insert(depth.to_string())).await;
        assert_eq!(handle.tap.take_verbs(), [Create], "{depth}");
    }
}

#[test]
fn checkpoints_and_compactions_add_few_requests_at_any_depth() {
    run(async {
        let handle = Site::memory().with(countable).create().await;
        handle.write(insert("warm-up")).await;
        for round in 0..4 {
            handle.tap.take();
            for number in 0..320 {
                handle.write(insert(format!("{round}-{number}"))).await;
            }
            // Each of five checkpoints looks for its manifest, and stores that and a data file.
            let requests = handle.tap.take().len();
            assert!((320 + 9..=320 + 24).contains(&requests), "{requests}");
        }
    });
}

#[test]
fn a_warm_upsert_with_edges_reads_nothing_either() {
    run(async {
        let handle = Site::memory().create().await;
        handle.add_people(&["ada", "bo"]).await;
        handle.write(link("bo", "ada")).await;
        handle.tap.take();
        let write = set_age("ada", 1).insert("Knows", edge("ada", "bo"));
        handle.write(write).await;
        let expected = [Create];
        assert_eq!(handle.tap.take_verbs(), expected);
    });
}

#[test]
fn a_commit_too_large_to_carry_stores_its_objects_before_it_is_decided() {
    run(async {
        let site = Site::memory().with(|settings| settings.max_carried_bytes = 10);
        let handle = site.create().await;
        handle.write(insert("warm-up")).await;
        handle.tap.take();
        let mut objects = handle.tap.hold(When::After, puts);
        let write = handle.queue(insert("ada")).await;
        objects.reached(1).await;
        assert_eq!(handle.tap.take_verbs(), [Put]);
        objects.open();
        write.await.unwrap();
        assert_eq!(handle.tap.take_verbs(), [Create]);
    });
}

#[test]
fn a_current_snapshot_and_a_write_with_nothing_to_do_cost_one_probe_each() {
    run(async {
        let handle = Site::memory().create().await;
        let head = handle.write(insert("ada")).await.commit;
        handle.tap.take();
        assert!(handle.get("Person", "ada").await.is_some());
        assert_eq!(handle.tap.take_verbs(), [Get]);
        for idle in [Write::new(), Write::new().insert("Person", people(NOBODY))] {
            assert_eq!(handle.write(idle).await.commit, head);
        }
        assert_eq!(
            handle
                .tap
                .take_verbs()
                .iter()
                .filter(|verb| **verb != Get)
                .count(),
            0
        );
    });
}

#[test]
fn checkpoints_bound_what_a_cold_open_reads() {
    run(async {
        let site = Site::memory().with(|settings| settings.checkpoint_interval = 8);
        let writer = site.create().await;
        for number in 0..60 {
            let head = writer.write(set_age("ada", number)).await.commit;
            let cold = site.open().await;
            assert_eq!(cold.head().await, head);
            // Four for the registry, three to find the version, and the tail, which at its limit is four intervals.
            assert!(cold.tap.take().len() <= 4 + 3 + 4 * 8);
        }
    });
}

#[test]
fn following_one_foreign_commit_costs_the_same_at_any_depth() {
    run(async {
        let site = Site::memory().with(countable);
        let (writer, follower) = (site.create().await, site.open().await);
        for depth in 1..=1500 {
            let is_measured = [15, 1500].contains(&depth);
            if is_measured {
                writer.checkpoint().await;
                follower.head().await;
                follower.tap.take();
            }

            let commit = writer.write(set_age("ada", depth)).await.commit;
            if is_measured {
                assert_eq!(follower.head().await, commit);
                assert_eq!(follower.tap.take_verbs(), [Get, Head], "{depth}");
            }
        }
        let cold = site.open().await;
        cold.head().await;
        assert!(cold.tap.take().len() <= 4 + 3 + site.settings.checkpoint_interval);
    });
}

#[test]
fn creating_a_branch_costs_the_same_with_3_types_and_with_653() {
    let cost = async |types: usize| {
        let schema: String = (0..types).map(|n| format!("[node.T{n}]\n")).collect();
        let handle = Site::memory().with(countable).create_with(&schema).await;
        handle
            .write_a_file(Write::new().insert("T0", people(["a"])))
            .await;
        handle.tap.take();
        let fork = handle.fork("fork").await;
        let verbs = handle.tap.take_verbs();
        assert!(fork.get("T0", "a").await.is_some());
        verbs
    };
    run(async {
        // Probes of the source and the registry, the life's version 1, and the registry's next.
        let expected = [Get, Get, Get, Create, Create];
        assert_eq!([cost(3).await, cost(653).await], [expected; 2]);
    });
}
