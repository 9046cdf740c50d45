//! Faults that users of comparable systems have reported.

use std::sync::atomic::{AtomicBool, Ordering};

use ferryline::Format;
use futures::{StreamExt, TryStreamExt, stream};

use super::*;

on_disk_and_s3!(
    w5_a_write_through_an_idle_handle_is_never_acknowledged_and_missing,
    b2_branches_that_come_and_go_fail_no_listing_write_or_cleanup,
    d3_a_feed_that_cleanup_has_passed_is_expired_and_never_has_a_gap,
    c2_a_slow_export_is_whole_or_expired,
    c3_ten_thousand_upserts_of_a_hundred_keys_leave_about_the_live_size,
);

async fn w5_a_write_through_an_idle_handle_is_never_acknowledged_and_missing(site: Site) {
    let (idle, other) = (site.create().await, site.open().await);
    idle.write(set_age("ada", 0)).await;
    for (round, is_long) in [false, true].into_iter().enumerate() {
        other.write(birthday("ada")).await;
        other.write(insert(round.to_string())).await;
        other.main.optimize().await.unwrap();
        if is_long {
            site.clean_up_for_good().await
        } else {
            site.clean_up().await;
        }
        idle.write(birthday("ada")).await;
    }
    assert_eq!(site.whole().await.graph().await, "0 1 ada:4");
}

async fn b2_branches_that_come_and_go_fail_no_listing_write_or_cleanup(site: Site) {
    let (churner, done) = (site.create().await, AtomicBool::new(false));
    let churn = async {
        for round in 0..12 {
            let branch = churner.fork(&format!("b{}", round % 2)).await;
            branch.write(insert("own")).await;
            branch.main.delete().await.unwrap();
        }
        done.store(true, Ordering::SeqCst);
    };
    let repeat = async |step: fn(&Handle, u64) -> futures::future::BoxFuture<'_, ()>| {
        let (handle, mut rounds) = (site.open().await, 0);
        while !done.load(Ordering::SeqCst) {
            step(&handle, rounds).await;
            rounds += 1;
        }
        rounds
    };
    let cleanups = || {
        repeat(|handle, _| {
            Box::pin(async {
                handle.store.cleanup().keep(2).await.unwrap();
            })
        })
    };
    let (_, written, ..) = tokio::join!(
        churn,
        repeat(|handle, n| Box::pin(async move {
            handle.write(insert(n.to_string())).await;
        })),
        repeat(|handle, _| Box::pin(async {
            assert!(handle.branch_names().await.contains(&"main".to_owned()))
        })),
        cleanups(),
        cleanups(),
    );
    assert_eq!(site.whole().await.table("Person").await.rows, written);
}

async fn d3_a_feed_that_cleanup_has_passed_is_expired_and_never_has_a_gap(site: Site) {
    let main = site.create().await;
    let old = main.write(insert("ada")).await.commit;
    let behind = main.main.changes().await.unwrap().next;
    main.write(insert("bo")).await;
    let head = main.write(insert("cy")).await.commit;
    let caught_up = main.main.changes().await.unwrap().next;
    site.clean_up_for_good().await;
    main.write(insert("di")).await;
    for handle in [main, site.open().await] {
        for feed in [
            handle.main.changes().after(old),
            handle.main.changes().cursor(behind),
        ] {
            let error = feed.await.unwrap_err();
            assert_eq!(
                (error.code(), error.detail("oldest")),
                (ErrorCode::Expired, Some(&json!(head)))
            );
            assert!(error.hint().contains("export"));
        }
        for feed in [
            handle.main.changes().after(head),
            handle.main.changes().cursor(caught_up),
        ] {
            let commits = feed.await.unwrap().commits;
            assert_eq!(
                (
                    commits.len(),
                    commits[0].changes.len(),
                    &commits[0].changes[0].key
                ),
                (1, 1, &json!("di"))
            );
        }
    }
}

async fn c2_a_slow_export_is_whole_or_expired(site: Site) {
    let site = site.with(a_file_a_commit);
    let main = site.create().await;
    for id in ["ada", "bo", "cy"] {
        main.write(insert(id)).await;
    }
    let start = async |handle: &Handle| {
        let snapshot = handle.snapshot().await;
        let mut export = snapshot.export("Person", Format::Jsonl).await.unwrap();
        export.try_next().await.unwrap();
        (snapshot, export)
    };
    let ((_, cached), (snapshot, cold)) = (start(&main).await, start(&site.open().await).await);
    main.write(only(&["new"])).await;
    main.main.optimize().await.unwrap();
    site.clean_up().await;
    assert_eq!(cached.try_collect::<Vec<_>>().await.unwrap().len(), 2);
    assert_eq!(
        code(&cold.try_collect::<Vec<_>>().await),
        Some(ErrorCode::Expired)
    );
    assert_eq!(
        code(&snapshot.sql("SELECT * FROM Person").await),
        Some(ErrorCode::Expired)
    );
    assert_eq!(
        code(&snapshot.get("Person", ["bo"]).await),
        Some(ErrorCode::Expired)
    );
}

async fn c3_ten_thousand_upserts_of_a_hundred_keys_leave_about_the_live_size(site: Site) {
    let (main, mut requests) = (site.create().await, Vec::new());
    for round in 0..10 {
        let write = async |n: u64| {
            main.write(numbered(n * 37 % 100..n * 37 % 100 + 1, round))
                .await
        };
        stream::iter(0..1000)
            .map(write)
            .buffer_unordered(30)
            .count()
            .await;
        main.checkpoint().await;
        let made = main.tap.take();
        requests.push(made.len() / made.iter().filter(|request| commits(request)).count());
    }
    assert!(
        requests
            .iter()
            .all(|per_commit| *per_commit <= 2 * requests[0]),
        "{requests:?}"
    );
    assert!(main.main.optimize().await.unwrap().fragments_before <= 16);
    main.store.close().await.unwrap();
    site.clean_up().await;
    let fresh = site.another();
    fresh.create().await.write_a_file(numbered(0..100, 9)).await;
    let (kept, loaded) = (site.bytes("tables").await, fresh.bytes("tables").await);
    assert!(2 * kept <= 3 * loaded, "{kept} and {loaded}");
    assert_eq!(
        site.whole()
            .await
            .column("SELECT sum(age) FROM Person")
            .await,
        ["900"]
    );
}
