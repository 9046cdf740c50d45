//! What cleaning up and listing cost in a store of many branches.

use ferryline::{ErrorCode, MAIN};

use crate::http::client::Served;
use crate::support::*;

const BRANCHES: usize = 100;

async fn crowded(site: &Site) -> Handle {
    let handle = site.create().await;
    handle.write_a_file(insert("ada")).await;
    for number in 0..BRANCHES {
        handle
            .store
            .create_branch(format!("b/{number:03}"), MAIN)
            .await
            .unwrap();
    }
    handle.store.close().await.unwrap();
    site.open().await
}

#[test]
fn a_cleanup_that_removes_nothing_reads_each_idle_branch_once_and_fences_none() {
    run(async {
        let site = Site::memory();
        let handle = crowded(&site).await;
        handle.tap.take();
        assert_eq!(handle.store.cleanup().await.unwrap().objects, 0);
        let requests = handle.tap.take();
        assert!(
            requests.len() < 2 * BRANCHES && !requests.iter().any(commits),
            "{}",
            requests.len()
        );
    });
}

#[test]
fn one_that_finds_a_staged_file_fences_them_all_and_goes_by_their_true_heads() {
    run(async {
        let site = Site::memory().with(|s| s.stage_bytes = 1);
        let (handle, writer) = (crowded(&site).await, site.open().await.fork("late").await);
        let mut commit = writer.tap.hold(When::Before, first(commits));
        let staged = tokio::spawn(writer.start(numbered(0..100, 1)));
        commit.reached(1).await;
        // The branch moves on, to a file that looked like garbage, after the cleanup has listed it.
        let mut fence = handle.tap.hold(When::Before, commits);
        let store = handle.store.clone();
        let cleaning = tokio::spawn(store.cleanup().into_future());
        fence.reached(1).await;
        commit.open();
        staged.await.unwrap().unwrap();
        fence.open();
        cleaning.await.unwrap().unwrap();
        assert!(
            handle
                .tap
                .take()
                .iter()
                .filter(|request| commits(request))
                .count()
                > BRANCHES
        );
        site.whole().await;
    });
}

#[test]
fn pages_add_up_to_the_whole_list_and_each_costs_only_its_own_branches() {
    run(async {
        let site = Site::folder();
        let handle = crowded(&site).await;
        let (all, mut paged, mut after) = (
            handle.store.branches("b/").await.unwrap(),
            Vec::new(),
            Some(String::new()),
        );
        while let Some(last) = after {
            handle.tap.take();
            let page = handle
                .store
                .list_branches()
                .prefix("b/")
                .after(last)
                .limit(10)
                .await
                .unwrap();
            assert!(page.branches.len() == 10 && handle.tap.take().len() <= 32);
            paged.extend(page.branches);
            after = page.next;
        }
        assert!(all.len() == BRANCHES && paged == all);
        assert_eq!(
            code(&handle.store.list_branches().limit(0).await),
            Some(ErrorCode::Invalid)
        );
        let printed = site
            .cli(&[
                "branch", "list", "--after", "b/004", "--limit", "2", "--json",
            ])
            .json();
        assert_eq!(
            printed,
            serde_json::json!({"branches": all[5..7], "next": "b/006"})
        );
        assert_eq!(
            Served::start(&site, &[])
                .call("GET /v1/branches?after=b/004&limit=2")
                .await
                .ok(),
            printed
        );
    });
}
