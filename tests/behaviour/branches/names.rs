//! Branches, tags and the log, where nothing races a delete.

use ferryline::{CommitId, ErrorCode, Ref};
use futures::future::{join_all, try_join_all};

use crate::support::*;

on_disk_and_s3!(
    b1_each_life_shows_only_main_and_its_own_rows,
    b2_branches_come_and_go_and_the_others_never_fail,
);

async fn b1_each_life_shows_only_main_and_its_own_rows(site: Site) {
    let handle = site.create().await;
    handle.write(insert("ada")).await;
    let work = handle.on("work");
    for life in 0..20 {
        handle.fork("work").await;
        let own = format!("life-{life}");
        let commit = work.write(insert(&own)).await.commit;
        assert_eq!(work.ids().await, ["ada", &own]);
        assert_eq!(work.main.delete().await, Ok(commit));
        assert_eq!(code(&work.main.snapshot().await), Some(ErrorCode::NotFound));
    }
    assert_eq!(handle.ids().await, ["ada"]);
    assert_eq!(handle.branch_names().await, ["main"]);
}

async fn b2_branches_come_and_go_and_the_others_never_fail(site: Site) {
    let (writer, lister) = (site.create().await, site.open().await);
    let churn = async |name: &str| {
        let handle = site.open().await;
        for _ in 0..8 {
            handle.fork(name).await.main.delete().await.unwrap();
        }
    };
    let crowd = Crowd::start(&writer).await;
    let list = async {
        loop {
            assert!(lister.branch_names().await.contains(&"main".to_owned()));
        }
    };
    tokio::select! {
        _ = join_all(["a", "b"].map(churn)) => {}
        () = list => {}
    }
    let written = crowd.stop().await;
    assert_eq!(lister.ids().await.len() as u64, written);
    assert_eq!(lister.branch_names().await, ["main"]);
}

#[test]
fn a_branch_starts_at_any_ref_and_then_goes_its_own_way() {
    run(async {
        let site = Site::memory();
        let handle = site.create().await;
        let first = handle.write(insert("ada")).await.commit;
        handle.store.create_tag("v1", "main").await.unwrap();
        let second = handle.write(insert("bo")).await.commit;
        let by_id = first.to_string();
        for (name, from, head) in [
            ("of-branch", "main", second),
            ("of-tag", "v1", first),
            ("of-commit", &by_id, first),
            ("of-fork", "of-tag", first),
        ] {
            let created = handle.store.create_branch(name, from).await;
            assert_eq!(created, Ok(Ref::new(name, head)));
            assert_eq!(handle.on(name).head().await, head);
        }
        let fork = handle.on("of-fork");
        fork.write(insert("bo").delete("Person", ["ada"]).expected_head(first))
            .await;

        let fresh = site.open().await;
        assert_eq!(fresh.ids().await, ["ada", "bo"]);
        assert_eq!(fresh.on("of-tag").ids().await, ["ada"]);
        assert_eq!(fresh.on("of-fork").ids().await, ["bo"]);
        let listed = [Ref::new("of-fork", fork.head().await)];
        assert_eq!(fresh.store.branches("of-f").await.unwrap(), listed);
    });
}

#[test]
fn idempotency_keys_are_never_inherited() {
    run(async {
        let handle = Site::memory().create().await;
        let write = set_age("ada", 1).idempotency_key("k");
        handle.write(write.clone()).await;
        let fork = handle.fork("fork").await;
        assert!(!fork.write(write.clone()).await.replayed);
        assert!(fork.write(write).await.replayed);
    });
}

#[test]
fn a_tag_never_moves_outlives_its_branch_and_shares_the_names() {
    run(async {
        let site = Site::memory();
        let (handle, other) = (site.create().await, site.open().await);
        let work = handle.fork("work").await;
        let tagged = work.write(insert("ada")).await.commit;
        handle.store.create_tag("v1", "work").await.unwrap();
        work.write(insert("bo")).await;
        work.main.delete().await.unwrap();

        let at_tag = other.store.snapshot("v1").await.unwrap();
        assert_eq!(
            (at_tag.commit(), at_tag.tables().await.unwrap()[0].rows),
            (tagged, 1)
        );
        assert_eq!(
            other.store.tags("v").await,
            Ok(vec![Ref::new("v1", tagged)])
        );
        assert_eq!(other.store.tags("w").await, Ok(vec![]));
        for taken in [
            other.store.create_tag("v1", "main").await,
            other.store.create_tag("main", "main").await,
            other.store.create_branch("v1", "main").await,
            other.store.create_branch("main", "main").await,
        ] {
            assert_eq!(code(&taken), Some(ErrorCode::AlreadyExists));
        }
        assert!(
            other
                .on("v1")
                .refusal(insert("cy"))
                .await
                .hint()
                .contains("tag")
        );

        handle.store.delete_tag("v1").await.unwrap();
        assert_eq!(
            code(&other.store.snapshot("v1").await),
            Some(ErrorCode::NotFound)
        );
        assert_eq!(
            code(&other.store.delete_tag("v1").await),
            Some(ErrorCode::NotFound)
        );
        assert_eq!(code(&handle.main.delete().await), Some(ErrorCode::Invalid));
    });
}

const GOOD_NAMES: [&str; 12] = [
    "a",
    "a/b",
    "A",
    "merge",
    "@",
    "a@b",
    "a{b",
    "a/-b",
    "a/HEAD",
    "a./b",
    "żółć/船",
    "a'\"%#<&;",
];
const BAD_NAMES: [(&str, &str); 14] = [
    ("", "empty"),
    ("a b", "a space"),
    ("a\u{1b}", "control"),
    ("a~1", "~"),
    ("a\\b", "\\"),
    ("../a", "hold .."),
    ("a@{1}", "@{"),
    ("-a", "start with -"),
    ("a.", "end with ."),
    ("HEAD", "HEAD"),
    ("/a", "with /"),
    ("a//b", "//"),
    ("a/.b", "starts with ."),
    ("a.lock/b", ".lock"),
];

#[test]
fn every_name_that_git_accepts_works_and_the_others_get_their_rule() {
    run(async {
        let site = Site::folder();
        let handle = site.create().await;
        let like_an_id = "0000000000000001-1-0000000000000001";
        for name in GOOD_NAMES.into_iter().chain([like_an_id, &"x".repeat(300)]) {
            handle.fork(name).await.write(insert(name)).await;
            let snapshot = site.open().await.store.snapshot(name).await.unwrap();
            assert_eq!(
                snapshot
                    .get("Person", [name])
                    .await
                    .unwrap()
                    .batch()
                    .num_rows(),
                1
            );
        }
        for (name, rule) in BAD_NAMES {
            for error in [
                handle.store.create_branch(name, "main").await.unwrap_err(),
                handle.store.create_tag(name, "main").await.unwrap_err(),
                handle.on(name).refusal(insert("a")).await,
            ] {
                let (_, stated) = error.message().split_once("cannot").unwrap();
                assert!(
                    error.code() == ErrorCode::Invalid && stated.contains(rule),
                    "{error}"
                );
            }
        }
    });
}

#[test]
fn concurrent_creates_share_registry_versions_and_one_wins_each_name() {
    run(async {
        let site = Site::memory();
        let handles = [site.create().await, site.open().await];
        let mut edits = handles
            .each_ref()
            .map(|h| h.tap.hold(When::Before, registry_edits));
        let create = |n: usize| {
            handles[n % 2]
                .store
                .create_branch(format!("b{}", n / 2), "main")
        };
        let lives = handles.each_ref().map(|h| h.tap.hold(When::After, commits));
        let release = async move {
            for mut gate in lives {
                gate.reached(50).await;
            }
            join_all(edits.iter_mut().map(|gate| gate.reached(1))).await;
        };
        let (created, ()) = tokio::join!(join_all((0..100).map(create)), release);
        for pair in created.chunks(2) {
            let codes: Vec<_> = pair.iter().filter_map(code).collect();
            assert_eq!(codes, [ErrorCode::AlreadyExists]);
        }
        assert_eq!(handles[0].branch_names().await.len(), 51);
        let requests = handles.iter().flat_map(|handle| handle.tap.take());
        assert!(requests.filter(registry_edits).count() < 25);
    });
}

#[test]
fn two_processes_that_make_the_same_tag_do_not_both_win() {
    run(async {
        let site = Site::memory();
        let (slow, quick) = (site.create().await, site.open().await);
        let mut gate = slow.tap.hold(When::Before, registry_edits);
        let overtake = async {
            gate.reached(1).await;
            quick.store.create_tag("v1", "main").await.unwrap();
            gate.open();
        };
        let (lost, ()) = tokio::join!(slow.store.create_tag("v1", "main"), overtake);
        assert_eq!(code(&lost), Some(ErrorCode::AlreadyExists));
    });
}

#[test]
fn changes_to_the_names_have_a_bounded_queue() {
    run(async {
        let handle = Site::memory()
            .with(|s| s.max_queue_entries = 1)
            .create()
            .await;
        let mut gate = handle.tap.hold(When::Before, registry_edits);
        let meanwhile = async {
            gate.reached(1).await;
            let deletes =
                ["x", "y"].map(|name| Box::pin(handle.store.delete_tag(name).into_future()));
            let (first_answer, ..) = futures::future::select_all(deletes).await;
            gate.open();
            code(&first_answer)
        };
        let (created, refusal) = tokio::join!(handle.store.create_tag("v1", "main"), meanwhile);
        assert_eq!(
            (code(&created), refusal),
            (None, Some(ErrorCode::Overloaded))
        );
    });
}

#[test]
fn the_log_pages_through_forks_and_past_maintenance() {
    run(async {
        let site = Site::memory().with(|settings| settings.checkpoint_interval = 4);
        let mut branch = site.create().await;
        let (mut expected, mut elsewhere) = (vec![branch.head().await], Vec::new());
        for name in ["child", "grandchild"] {
            for number in 0..7 {
                expected.push(branch.write(insert(format!("{name}{number}"))).await.commit);
                // A keyed write with nothing to do is a maintenance commit.
                branch
                    .write(delete("nobody").idempotency_key(number.to_string()))
                    .await;
            }
            let fork = branch.fork(name).await;
            elsewhere.push(branch.write(insert("later")).await.commit);
            branch = fork;
        }
        expected.reverse();
        branch.on("child").main.delete().await.unwrap();

        let snapshot = branch.snapshot().await;
        for limit in [1, 3, 100] {
            let mut found: Vec<CommitId> = Vec::new();
            loop {
                let log = found
                    .last()
                    .into_iter()
                    .copied()
                    .fold(snapshot.log(), ferryline::Log::before);
                let page = log.limit(limit).await.unwrap();
                assert_eq!(page.len(), limit.min(expected.len() - found.len()));
                if page.is_empty() {
                    break;
                }
                found.extend(page.iter().map(|commit| commit.id));
            }
            assert_eq!(found, expected);
        }
        for commit in elsewhere {
            assert_eq!(
                code(&snapshot.log().before(commit).await),
                Some(ErrorCode::NotFound)
            );
        }
        let at = expected
            .iter()
            .map(|id| branch.store.snapshot(id.to_string()));
        for (snapshot, rows) in try_join_all(at).await.unwrap().iter().rev().zip(0..) {
            assert_eq!(snapshot.tables().await.unwrap()[0].rows, rows);
        }
    });
}
