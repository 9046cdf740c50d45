//! Checkpoints beside writes, races and crashes.

use std::time::Duration;

use ferryline::Settings;
use ferryline::object_store::ObjectStoreExt;

use super::*;

on_disk_and_s3!(one_that_stops_at_any_request_loses_nothing_and_the_next_publisher_finishes_it);

#[test]
fn a_commit_is_one_put_whose_size_follows_the_batch_and_not_the_table() {
    run(async {
        let mut sizes = Vec::new();
        for rows in [10, 20_000] {
            let main = Site::memory().with(countable).create().await;
            main.write(
                numbered(0..rows, 0)
                    .insert("Note", json!({}))
                    .idempotency_key("first"),
            )
            .await;
            main.write(Write::new().delete(
                "Person",
                Vec::from_iter((5..rows).step_by(3).map(|n| format!("p{n}"))),
            ))
            .await;
            main.checkpoint().await;
            main.tap.take();
            let write = numbered(1..4, 1)
                .insert("Knows", edge("p1", "p2"))
                .insert("Note", json!({}));
            main.write(write.idempotency_key("second")).await;
            let sent = main.tap.take();
            assert!(matches!(&sent[..], [only] if commits(only)), "{sent:?}");
            sizes.push(sent[0].size);
        }
        assert!(sizes[1] < sizes[0] + 32, "{sizes:?}");
    });
}

#[test]
fn one_is_due_after_enough_commits_bytes_or_time_and_on_close() {
    let limits: [fn(&mut Settings); 3] = [
        |settings| settings.checkpoint_interval = 3,
        |settings| settings.checkpoint_bytes = 2000,
        |settings| settings.checkpoint_delay = Duration::from_millis(1),
    ];
    run(async {
        for limit in limits {
            let main = Site::memory().with(limit).create().await;
            let mut cut = main.tap.hold(When::After, materializations);
            for id in ["ada", "bo", "cy"] {
                main.write(insert(id)).await;
            }
            cut.reached(1).await;
        }
        let site = Site::memory();
        let main = site.create().await;
        main.write(insert("ada")).await;
        assert!(!main.tap.take().iter().any(table_puts));
        main.store.close().await.unwrap();
        assert!(has_no_tail(&site).await);
    });
}

#[test]
fn rows_that_die_between_the_cut_and_the_landing_stay_dead() {
    let meanwhile = || {
        [
            vec![delete("cy"), set_age("di", 2), birthday("ada")],
            vec![delete("cy"), delete("di"), delete("ed"), insert("cy")],
            vec![
                delete("di"),
                Write::new().overwrite("Person", people(["cy", "new"])),
            ],
        ]
    };
    run(async {
        for (writes, same) in meanwhile().into_iter().zip(meanwhile()) {
            let (site, reference) = (Site::memory(), Site::memory().create().await);
            let (main, follower) = (site.create().await, site.open().await);
            for handle in [&main, &reference] {
                handle.add_people(&["ada", "bo"]).await;
                handle.checkpoint().await;
                handle.add_people(&["gone", "cy", "di"]).await;
                handle
                    .write(insert("ed").delete("Person", ["gone", "bo"]))
                    .await;
            }
            let writing = async {
                for (write, same) in writes.into_iter().zip(same) {
                    main.write(write).await;
                    reference.write(same).await;
                    follower.graph().await;
                }
            };
            paused_at(
                main.tap.hold(When::After, materializations),
                main.checkpoint(),
                writing,
            )
            .await;
            let expected = reference.graph().await;
            for handle in [&main, &follower, &site.whole().await] {
                assert_eq!(handle.graph().await, expected);
            }
        }
    });
}

#[test]
fn a_compaction_and_a_schema_change_may_land_between_the_cut_and_the_landing() {
    run(async {
        let site = Site::memory().with(|settings| settings.compaction_fragments = 2);
        let main = site.create().await;
        main.write_a_file(Write::new().insert("Person", people(["ada", "bo"])))
            .await;
        let mut compaction = main.tap.hold(When::After, nth(|n| n == 1, data_puts));
        main.write_a_file(insert("cy")).await;
        compaction.reached(1).await;
        main.write(insert("di").delete("Person", ["ada"])).await;

        let meanwhile = async {
            let mut landing = main.tap.hold(When::After, commits);
            compaction.open();
            landing.reached(1).await;
            landing.open();
            main.alter(&[("age = \"int64?\"", "age = \"int64?\"\ntown = \"string?\"")])
                .await
                .unwrap();
            main.write(delete("bo").upsert("Person", json!({"id": "di", "town": "Oban"})))
                .await;
        };
        paused_at(
            main.tap.hold(When::After, materializations),
            main.checkpoint(),
            meanwhile,
        )
        .await;
        let rows = site
            .whole()
            .await
            .sql("SELECT id, town FROM Person ORDER BY id")
            .await;
        assert_eq!(
            json!(rows),
            json!([{"id": "cy", "town": null}, {"id": "di", "town": "Oban"}])
        );
    });
}

#[test]
fn one_that_a_restore_overtakes_does_not_bring_its_rows_back() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        let early = main.write(insert("ada")).await.commit;
        main.write(insert("bo")).await;
        let meanwhile = async {
            main.main.restore(early).await.unwrap();
            main.write(insert("cy")).await;
        };
        paused_at(
            main.tap.hold(When::After, materializations),
            main.checkpoint(),
            meanwhile,
        )
        .await;
        assert_eq!(site.whole().await.ids().await, ["ada", "cy"]);
    });
}

#[test]
fn one_whose_files_a_cleanup_has_removed_does_not_land() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        main.fork("side").await;
        let side = main.on("side");
        side.write(insert("ada")).await;
        let meanwhile = async {
            side.write(insert("bo")).await;
            assert!(site.clean_up().await.objects >= 2);
        };
        paused_at(
            side.tap.hold(When::After, materializations),
            side.checkpoint(),
            meanwhile,
        )
        .await;
        assert_eq!(site.whole().await.on("side").ids().await, ["ada", "bo"]);
    });
}

#[test]
fn it_changes_no_content_and_refuses_no_write() {
    run(async {
        let main = Site::memory().create().await;
        let head = main.write(set_age("ada", 1)).await.commit;
        let (pause, feed) = (Pause::new(), main.main.changes().await.unwrap().next);
        let (branch, waits) = (main.main.clone(), pause.clone());
        let mut scan = Watched::new(async move {
            let transaction = branch.transaction().expected_head(head);
            let counting = transaction.run(async |tx| {
                tx.sql("SELECT count(*) FROM Person").await?;
                waits.wait().await;
                tx.update("Person", ["ada"], older())
            });
            Ok(counting.await?.receipt)
        });
        pause.reached_by(&mut scan).await;
        main.checkpoint().await;
        assert_eq!(
            main.store.diff(head, "main").types().await.unwrap().types,
            []
        );
        assert_eq!(main.main.changes().cursor(feed).await.unwrap().commits, []);
        pause.release(1);
        (&mut scan).await.unwrap();
        assert_eq!((scan.runs(), main.age("ada").await), (1, Some(2)));
    });
}

/// A process knows its own commits key by key, and those of another only by their content ids.
#[test]
fn one_that_another_process_lands_makes_no_transaction_run_again() {
    run(async {
        let site = Site::memory();
        let (main, other, pause) = (site.create().await, site.open().await, Pause::new());
        main.write(set_age("ada", 1)).await;
        let mut increment = other.start_paused(&pause, "ada");
        pause.reached_by(&mut increment).await;
        main.checkpoint().await;
        pause.release(2);
        (&mut increment).await.unwrap();
        assert_eq!((increment.runs(), main.age("ada").await), (1, Some(2)));
    });
}

async fn one_that_stops_at_any_request_loses_nothing_and_the_next_publisher_finishes_it(
    site: Site,
) {
    // A data file, a deletion file, the manifest, and the commit that lands them.
    for (position, when) in (0..4).flat_map(|n| [(n, When::Before), (n, When::After)]) {
        let site = site.another().with(countable);
        let crashed = site.create().await;
        crashed
            .write_a_file(Write::new().insert("Person", people(["ada", "bo"])))
            .await;
        crashed.write(insert("cy").delete("Person", ["bo"])).await;
        let mut stop = crashed.tap.hold(when, nth(move |n| n == position, puts));
        let mut checkpoint = Box::pin(crashed.checkpoint());
        tokio::select! {
            () = &mut checkpoint => panic!("it has fewer than {position} requests"),
            () = stop.reached(1) => {}
        }
        let next = site.open().await;
        assert_eq!(next.ids().await, ["ada", "cy"]);
        next.write(Write::new().insert("Note", json!({}))).await;
        next.store.close().await.unwrap();
        assert!(has_no_tail(&site).await);
        assert_eq!(site.whole().await.ids().await, ["ada", "cy"]);
    }
}

#[test]
fn at_four_times_the_interval_writes_wait_for_it() {
    Recorder::isolated(async |metrics| {
        let main = Site::memory()
            .with(|settings| settings.checkpoint_interval = 2)
            .create()
            .await;
        let stalled = main.tap.hold(When::Before, materializations);
        for number in 0..8 {
            main.write(insert(number.to_string())).await;
        }
        assert_eq!(metrics.count("checkpoint_waits_total"), 0);
        assert!(metrics.gauge("tail_bytes") > 0.0);
        main.tap.take();
        let waiting = main.queue(insert("ninth")).await;
        metrics.reaches("checkpoint_waits_total", 1).await;
        assert!(!main.tap.take().iter().any(commits));
        stalled.open();
        waiting.await.unwrap();
        assert_eq!(main.ids().await.len(), 9);
    });
}

#[test]
fn a_table_that_cannot_be_materialized_keeps_its_tail_and_does_not_stop_the_others() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        main.write_a_file(Write::new().insert("Person", people(["ada", "bo", "cy"])))
            .await;
        main.write(delete("ada")).await;
        main.checkpoint().await;
        let is_of_deletions =
            |request: &Request| puts(request) && request.path.extension() == Some("bin");
        let lost = main
            .tap
            .take()
            .into_iter()
            .find(is_of_deletions)
            .unwrap()
            .path;
        main.write(delete("bo")).await;
        let memory = site.memory.as_ref().unwrap();
        let bytes = memory.get(&lost).await.unwrap().bytes().await.unwrap();
        memory.delete(&lost).await.unwrap();

        let other = site
            .clone()
            .with(|settings| settings.checkpoint_interval = 1)
            .open()
            .await;
        for _ in 0..12 {
            other.write(Write::new().insert("Note", json!({}))).await;
        }
        assert_eq!(
            code(&other.main.checkpoint().await),
            Some(ErrorCode::Corrupt)
        );
        assert!(other.tap.take().iter().any(materializations));
        memory.put(&lost, bytes.into()).await.unwrap();
        let fresh = site.whole().await;
        assert_eq!(
            (fresh.graph().await, fresh.table("Note").await.rows),
            ("cy".to_owned(), 12)
        );
    });
}

#[test]
fn a_cold_open_reads_the_checkpoint_and_the_tail_at_once() {
    run(async {
        let site = Site::memory().with(countable);
        let main = site.create().await;
        main.write_a_file(insert("first")).await;
        for number in 0..40 {
            main.write(insert(number.to_string())).await;
        }
        let fresh = site.open().await;
        let of_the_catalog =
            |request: &Request| gets(request) && request.path.as_ref().starts_with("__manifest");
        let mut earlier = fresh.tap.hold(When::Before, nth(|n| n > 0, of_the_catalog));
        let (ids, ()) = tokio::join!(fresh.ids(), async move { earlier.reached(40).await });
        assert_eq!(ids.len(), 41);
        assert_eq!(
            fresh
                .tap
                .take()
                .iter()
                .filter(|request| of_the_catalog(request))
                .count(),
            41
        );
    });
}
