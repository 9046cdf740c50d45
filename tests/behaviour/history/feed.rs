//! The change feed.

use std::time::Duration;

use ferryline::{ChangePage, CommitKind, View};

use super::*;

const FOR_EVER: Duration = Duration::from_secs(3600);

fn all_ops(page: &ChangePage) -> Vec<Vec<String>> {
    page.commits
        .iter()
        .map(|commit| ops(&commit.changes))
        .collect()
}

on_disk_and_s3!(it_gives_each_commit_in_order_and_a_merge_once);

async fn it_gives_each_commit_in_order_and_a_merge_once(site: Site) {
    let site = site.with(|s| s.checkpoint_interval = 3);
    let (main, side) = forked(&site).await;
    let start = main.head().await;
    side.write(insert("di")).await;
    side.write(delete("bo")).await;
    main.write(set_age("ada", 1)).await;
    main.merge(&side).await;
    main.write(set_age("ada", 2)).await;
    let cold = site.open().await;
    let page = cold.main.changes().after(start).await.unwrap();
    let expected = [
        &["Person ada update"][..],
        &["Person di insert", "Person bo delete"],
        &["Person ada update"],
    ];
    assert_eq!(all_ops(&page), expected);
    assert!(page.caught_up && page.commits[1].kind == CommitKind::Merge);
    assert_eq!(
        cold.main.changes().cursor(page.next).await.unwrap().commits,
        []
    );

    let of_fork = cold.on("side").main.changes().after(start).await.unwrap();
    assert_eq!(
        all_ops(&of_fork),
        [["Person di insert"], ["Person bo delete"]]
    );
    let foreign = cold
        .on("side")
        .main
        .changes()
        .after(main.head().await)
        .await;
    assert_eq!(code(&foreign), Some(ErrorCode::NotFound));
}

#[test]
fn it_resumes_in_the_middle_of_a_large_commit_and_under_other_filters() {
    run(async {
        let handle = Site::memory().create().await;
        let start = handle.main.changes().await.unwrap().next;
        let large = handle
            .write(numbered(0..25, 1).insert("Knows", edge("p0", "p1")))
            .await
            .commit;
        handle.write(note("n")).await;
        let (mut cursor, mut pages, mut cursors) = (start, Vec::new(), Vec::new());
        for _ in 0..3 {
            let page = handle
                .main
                .changes()
                .cursor(cursor)
                .limit(10)
                .await
                .unwrap();
            pages.push(Vec::from_iter(
                page.commits
                    .iter()
                    .map(|c| (c.id == large, c.changes.len(), c.complete)),
            ));
            cursor = page.next.to_string().parse().unwrap();
            cursors.push(cursor);
        }
        assert_eq!(
            pages,
            [
                vec![(true, 10, false)],
                vec![(true, 10, false)],
                vec![(true, 6, true), (false, 1, true)]
            ]
        );

        let edges = handle
            .main
            .changes()
            .cursor(cursors[0])
            .type_name("Knows")
            .await
            .unwrap();
        assert_eq!(
            (all_ops(&edges), edges.next),
            (vec![vec!["Knows [p0,p1] insert".to_owned()]], cursor)
        );
        let types = handle
            .main
            .changes()
            .cursor(start)
            .view(View::Types)
            .limit(1)
            .await
            .unwrap();
        assert_eq!(
            (names(&types.commits[0].types), types.caught_up),
            (vec!["Person", "Knows"], false)
        );
    });
}

#[test]
fn d2_identical_rows_and_compaction_change_nothing_and_the_cursor_passes_them() {
    run(async {
        let site = Site::memory().with(|s| s.compaction_fragments = 2);
        let handle = site.create().await;
        let start = handle.write(numbered(0..5000, 1)).await.commit;
        for first in [0, 2400] {
            handle.write(numbered(first..first + 2400, 1)).await;
        }
        handle.store.close().await.unwrap();
        let cold = site.open().await;
        assert!(cold.fragments("Person").await < 3);
        let page = cold.main.changes().after(start).await.unwrap();
        assert_eq!(
            (all_ops(&page), page.next),
            (vec![vec![]; 2], cold.main.changes().await.unwrap().next)
        );
        assert_eq!(
            cold.store.diff(start, "main").rows().await.unwrap().changes,
            []
        );
    });
}

#[test]
fn a_long_poll_ends_with_the_first_commit_that_it_is_about_whoever_makes_it() {
    run(async {
        for is_foreign in [false, true] {
            let interval = if is_foreign {
                Duration::from_millis(1)
            } else {
                FOR_EVER
            };
            let site = Site::memory().with(|s| s.feed_poll_interval = interval);
            let handle = site.create().await;
            let writer = if is_foreign {
                site.open().await
            } else {
                handle.on("main")
            };
            let feed = handle
                .main
                .changes()
                .after(handle.head().await)
                .type_name("Person");
            let mut probe = handle.tap.hold(When::After, first(gets));
            let waiting = tokio::spawn(feed.wait(FOR_EVER).into_future());
            probe.reached(1).await;
            probe.open();
            writer.write(note("n")).await;
            writer.write(insert("ada")).await;
            assert_eq!(
                all_ops(&waiting.await.unwrap().unwrap()),
                [["Person ada insert"]]
            );
            let quiet = handle
                .main
                .changes()
                .wait(Duration::from_millis(5))
                .await
                .unwrap();
            assert!(quiet.commits.is_empty() && quiet.caught_up);
        }
    });
}

#[test]
fn a_recreated_branch_is_not_followed_as_if_it_were_the_old_one() {
    run(async {
        let (main, side) = forked(&Site::memory()).await;
        let old = side.write(insert("di")).await.commit;
        let cursor = side.main.changes().await.unwrap().next;
        side.main.delete().await.unwrap();
        assert_eq!(
            code(&side.main.changes().cursor(cursor).await),
            Some(ErrorCode::NotFound)
        );
        main.fork("side").await.write(insert("eve")).await;
        for feed in [
            side.main.changes().cursor(cursor),
            side.main.changes().after(old),
        ] {
            assert_eq!(code(&feed.await), Some(ErrorCode::BranchReplaced));
        }
    });
}

#[test]
fn a_feed_follows_its_type_through_renames_and_not_another_that_takes_the_name() {
    run(async {
        let site = Site::memory();
        let main = site.create_with("node.A = {}").await;
        let start = main.head().await;
        let put = |name: &str, id: &str| Write::new().insert(name, json!({"id": id}));
        main.write(put("A", "1")).await;
        main.apply("node.B = { renamed_from = 'A' }\nnode.A = {}")
            .await
            .unwrap();
        main.write(put("B", "2").insert("A", json!({"id": "other"})))
            .await;
        main.apply("node.C = { renamed_from = 'B' }\nnode.A = {}")
            .await
            .unwrap();
        main.write(put("C", "3")).await;
        for name in ["A", "C"] {
            let mut page = main
                .main
                .changes()
                .after(start)
                .type_name(name)
                .limit(1)
                .await
                .unwrap();
            let mut seen = Vec::new();
            while !page.commits.is_empty() {
                seen.extend(ops(&page.commits[0].changes));
                let saved = page.next.to_string().parse().unwrap();
                let feed = site.open().await.main.changes().cursor(saved);
                page = feed.type_name(name).limit(1).await.unwrap();
            }
            assert_eq!(seen, ["A 1 insert", "B 2 insert", "C 3 insert"], "{name}");
        }
    });
}
