//! Named consumers of the feed, and the cleanups that wait for them.

use std::time::Duration;

use ferryline::{ChangePage, Consumer};

use super::*;

const DAY: Duration = Duration::from_secs(24 * 3600);

impl Handle {
    async fn page(&self, consumer: &str) -> ferryline::Result<ChangePage> {
        self.main.changes().consumer(consumer).await
    }

    async fn consumers(&self) -> Vec<Consumer> {
        self.store.consumers(|_| true).await.unwrap()
    }
}

async fn a_cleanup_keeps_what_a_consumer_has_not_read_and_no_more(site: Site) {
    let main = site.create().await;
    main.write(set_age("ada", 0)).await;
    assert_eq!(main.page("slow").await.unwrap().commits, []);
    for age in 1..=3 {
        main.write(Write::new().overwrite("Person", json!({"id": "ada", "age": age})))
            .await;
    }
    assert_eq!(site.clean_up().await.commits, 1);

    let reader = site.open().await;
    assert_eq!(reader.consumers().await[0].lag_commits, Some(3));
    let page = reader
        .main
        .changes()
        .consumer("slow")
        .limit(2)
        .await
        .unwrap();
    assert_eq!(
        page.commits[0].changes[0].before.as_ref().unwrap()["age"],
        0
    );
    assert_eq!(
        reader.page("slow").await.unwrap().commits.len(),
        3,
        "reading moves nothing"
    );
    reader
        .main
        .commit_consumer("slow", page.next)
        .await
        .unwrap();
    assert_eq!(site.clean_up().await.commits, 2);
    assert_eq!(main.page("slow").await.unwrap().commits.len(), 1);

    main.main.delete_consumer("slow").await.unwrap();
    assert_eq!(
        code(&main.main.delete_consumer("slow").await),
        Some(ErrorCode::NotFound)
    );
    assert_eq!(site.clean_up().await.commits, 1);
    assert_eq!(
        code(&main.main.commit_consumer("slow", page.next).await),
        Some(ErrorCode::Expired)
    );
    assert_eq!(site.whole().await.consumers().await, []);
}
on_disk_and_s3!(a_cleanup_keeps_what_a_consumer_has_not_read_and_no_more);

#[test]
fn past_the_longest_lag_it_is_expired_and_an_idle_one_never_is() {
    run(async {
        let site = Site::memory();
        let (main, side) = forked(&site).await;
        for branch in [&main, &side] {
            branch.page("reader").await.unwrap();
        }
        main.write(insert("di")).await;
        site.time.skip(6 * DAY).await;
        main.write(insert("ed")).await;
        site.clean_up().await;
        let lag = main.consumers().await[0].lag_ms.unwrap();
        assert_eq!(Duration::from_millis(lag).as_secs() / DAY.as_secs(), 6);
        assert_eq!(main.page("reader").await.unwrap().commits.len(), 2);

        site.time.skip(2 * DAY).await;
        assert_eq!(
            main.store
                .cleanup()
                .keep(1)
                .dry_run(true)
                .await
                .unwrap()
                .expired_consumers,
            ["reader"]
        );
        site.clean_up_for_good().await;
        assert_eq!(code(&main.page("reader").await), Some(ErrorCode::Expired));
        let states = Vec::from_iter(
            main.consumers()
                .await
                .into_iter()
                .map(|one| (one.lag_commits, one.error)),
        );
        assert_eq!(states, [(None, Some("expired")), (Some(0), None)]);
        side.write(insert("fay")).await;
        assert_eq!(side.page("reader").await.unwrap().commits.len(), 1);
    });
}

#[test]
fn one_that_is_created_or_moved_back_while_a_cleanup_plans_is_not_stranded() {
    run(async {
        for exists in [false, true] {
            let site = Site::memory();
            let main = site.create().await;
            site.clean_up().await;
            let start = main.main.changes().await.unwrap().next;
            for id in ["ada", "bo", "cy"] {
                main.write(Write::new().overwrite("Person", people([id])))
                    .await;
            }
            if exists {
                main.page("late").await.unwrap();
            }
            let cleaner = site.open().await;
            let gate = cleaner.tap.hold(When::Before, first(registry_edits));
            let rewind = async { main.main.commit_consumer("late", start).await.unwrap() };
            paused_at(gate, cleaner.store.cleanup().keep(1), rewind)
                .await
                .unwrap();
            assert_eq!(
                site.whole().await.page("late").await.unwrap().commits.len(),
                3
            );
        }
    });
}

#[test]
fn one_that_loses_the_race_to_a_cleanup_is_refused() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        let start = main.head().await;
        main.write(insert("ada")).await;
        let gate = main.tap.hold(When::Before, first(registry_edits));
        let created = paused_at(
            gate,
            main.main.changes().consumer("late").after(start),
            async { drop(site.clean_up().await) },
        )
        .await;
        assert_eq!(
            (code(&created), main.consumers().await),
            (Some(ErrorCode::Expired), vec![])
        );
    });
}

#[test]
fn it_never_passes_to_another_branch_of_the_name_and_a_backup_carries_it() {
    run(async {
        let site = Site::memory();
        let (main, side) = forked(&site).await;
        let (own, theirs) = (
            main.page("reader").await.unwrap(),
            side.page("reader").await.unwrap(),
        );
        assert_eq!(
            code(&main.main.commit_consumer("reader", theirs.next).await),
            Some(ErrorCode::BranchReplaced)
        );
        assert_eq!(
            code(&main.main.commit_consumer("no spaces", own.next).await),
            Some(ErrorCode::Invalid)
        );
        side.main.delete().await.unwrap();
        let side = main.fork("side").await;
        assert_eq!(
            code(&side.page("reader").await),
            Some(ErrorCode::BranchReplaced)
        );
        assert_eq!(main.consumers().await[1].error, Some("branch_replaced"));

        main.write(insert("di")).await;
        let copy = site.another();
        main.store.backup(copy.builder()).await.unwrap();
        let reader = copy.open().await;
        assert_eq!(reader.page("reader").await.unwrap().commits.len(), 1);
        assert_eq!(code(&reader.page("new").await), Some(ErrorCode::Invalid));
        main.store
            .backup(copy.builder())
            .await
            .expect("it is still a backup");
    });
}
