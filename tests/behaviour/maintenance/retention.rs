//! What a cleanup keeps.

use ferryline::{CommitId, HolderKind};

use super::*;

on_disk_and_s3!(it_keeps_so_many_commits_with_the_tags_and_the_merge_bases);

async fn states(handle: &Handle, commits: &[CommitId]) -> String {
    let mut states = String::new();
    for commit in commits {
        states.push(match handle.store.snapshot(commit).await {
            Ok(snapshot) => snapshot
                .sql("SELECT * FROM Person")
                .await
                .map(|_| '+')
                .unwrap(),
            Err(error) if error.code() == ErrorCode::Expired => '-',
            Err(error) => panic!("{error}"),
        });
    }
    states
}

async fn it_keeps_so_many_commits_with_the_tags_and_the_merge_bases(site: Site) {
    let (main, mut commits) = (site.create().await, Vec::new());
    for number in 0..8 {
        commits.push(main.write(only(&["ada", &number.to_string()])).await.commit);
    }
    main.store.create_tag("v1", commits[1]).await.unwrap();
    main.store.create_branch("side", commits[3]).await.unwrap();
    for age in 0..4 {
        main.on("side").write(set_age("ada", age)).await;
    }
    main.write(Write::new().idempotency_key("maintenance"))
        .await;
    let (before, cleaner) = (site.objects("").await, site.open().await);
    let dry = cleaner.store.cleanup().keep(3).dry_run(true).await.unwrap();
    assert_eq!(site.objects("").await, before);
    let cleaned = cleaner.store.cleanup().keep(3).await.unwrap();
    assert_eq!(
        (cleaned.commits, cleaned.objects, cleaned.bytes),
        (dry.commits, dry.objects, dry.bytes)
    );
    let after = site.objects("").await;
    assert_eq!(
        before
            .iter()
            .filter(|(path, _)| !after.contains_key(*path))
            .map(|(_, size)| size)
            .sum::<u64>(),
        cleaned.bytes
    );

    site.time.skip(A_LONG_TIME).await;
    cleaner.store.cleanup().keep(3).await.unwrap();
    let fresh = site.whole().await;
    assert_eq!(
        (cleaned.commits, states(&fresh, &commits).await),
        (7, "-+---+++".to_owned())
    );
    assert_eq!(
        Vec::from_iter(fresh.log(100).await.iter().rev().map(|commit| commit.id)),
        commits[5..]
    );
    let expired = fresh.store.commit(commits[0]).await.unwrap_err();
    assert_eq!(
        (expired.code(), expired.detail("oldest")),
        (ErrorCode::Expired, Some(&json!(commits[5])))
    );
    assert_eq!(
        code(&fresh.store.create_branch("b", commits[3]).await),
        Some(ErrorCode::Expired)
    );
    let holders = fresh.store.usage().await.unwrap().refs;
    assert!(holders.iter().any(
        |holder| holder.kind == HolderKind::MergeBase && holder.name == commits[3].to_string()
    ));
    fresh.main.merge("side").await.unwrap();
    assert_eq!(fresh.graph().await, "7 ada:3");
}

#[test]
fn either_option_keeps_a_commit_and_with_neither_only_what_no_commit_names_goes() {
    run(async {
        let site = Site::memory().with(|s| s.stage_bytes = 1);
        let (main, mut commits) = (site.create().await, Vec::new());
        let deleted = main.fork("deleted").await;
        for number in 0..4 {
            site.time
                .skip(if number == 2 {
                    A_LONG_TIME
                } else {
                    Duration::ZERO
                })
                .await;
            commits.push(main.write(only(&[&number.to_string()])).await.commit);
        }
        commits.push(deleted.write(insert("gone")).await.commit);
        deleted.main.delete().await.unwrap();
        let with_history = site.objects("tables").await;
        main.refusal(link("nobody", "nobody")).await;
        assert_eq!(
            main.store.usage().await.unwrap().objects,
            site.objects("").await.len() as u64 - 1
        );

        let (hour, cleanup) = (Duration::from_secs(3600), || main.store.cleanup());
        // The refused write's file, and the registry's first version.
        assert_eq!(cleanup().await.unwrap().objects, 2);
        assert_eq!(site.objects("tables").await, with_history);
        for (cleanup, expected) in [
            (cleanup().keep(3).older_than(hour), "-++++"),
            (cleanup().keep(1).older_than(hour), "-++++"),
            (cleanup().keep(100), "-+++-"),
            (cleanup().older_than(Duration::ZERO), "---+-"),
        ] {
            cleanup.await.unwrap();
            assert_eq!(states(&site.whole().await, &commits).await, expected);
        }
    });
}

#[test]
fn a_deleted_branch_leaves_nothing_but_what_its_tag_and_its_fork_need() {
    run(async {
        let site = Site::folder();
        let main = site.create().await;
        for name in ["plain", "tagged", "forked"] {
            main.fork(name).await.write(insert(name)).await;
        }
        let tagged = main.store.create_tag("v1", "tagged").await.unwrap().head;
        main.on("forked").fork("fork").await;
        for name in ["plain", "tagged", "forked"] {
            main.store.branch(name).delete().await.unwrap();
        }
        site.clean_up_for_good().await;
        let fresh = site.whole().await;
        assert_eq!(
            std::fs::read_dir(site.scratch("store/__manifest"))
                .unwrap()
                .count(),
            4
        );
        assert_eq!(fresh.on("fork").ids().await, ["forked"]);
        assert_eq!(
            fresh
                .store
                .commits_of(|name| name == "tagged", &[tagged])
                .await
                .unwrap()
                .len(),
            1
        );
        fresh.main.restore("v1").await.unwrap();
        assert_eq!(fresh.ids().await, ["tagged"]);
    });
}

#[test]
fn a_cached_commit_is_read_as_the_cleanup_of_another_process_has_left_it() {
    run(async {
        for asks in ["head", "older", "diff"] {
            // With no rows cached, the read needs the files.
            let site = Site::memory().with(|s| s.row_cache_bytes = 0);
            let main = site.create().await;
            let empty = main.store.create_tag("empty", "main").await.unwrap().head;
            let older = main.write(insert("ada")).await.commit;
            main.write(insert("bo")).await;
            let head = main.write(insert("cy")).await.commit;
            site.clean_up().await;
            match asks {
                "head" => assert_eq!(states(&main, &[head]).await, "+"),
                "older" => assert_eq!(
                    code(&main.store.snapshot(older).await),
                    Some(ErrorCode::Expired)
                ),
                _ => assert_eq!(
                    main.store
                        .diff(empty, head)
                        .rows()
                        .await
                        .unwrap()
                        .changes
                        .len(),
                    3
                ),
            }
        }
    });
}

#[test]
fn a_base_that_is_gone_is_expired_and_no_older_one_takes_its_place() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        main.store
            .create_tag("older", main.write(set_age("ada", 1)).await.commit)
            .await
            .unwrap();
        main.write(set_age("ada", 2)).await;
        let side = main.fork("side").await;
        main.store
            .create_tag("side-tip", side.write(insert("bo")).await.commit)
            .await
            .unwrap();
        side.main.delete().await.unwrap();
        main.write(only(&["cy"])).await;
        site.clean_up_for_good().await;
        let fresh = site.whole().await;
        assert_eq!(
            code(&fresh.main.merge("side-tip").await),
            Some(ErrorCode::Expired)
        );
    });
}

#[test]
fn the_ancestry_forgets_merged_branches_that_are_gone_and_merges_still_find_their_bases() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        // Only a checkpoint is sure to hold the ancestry.
        let checkpoint_bytes = async || {
            main.write_a_file(Write::new().insert("Note", json!({})))
                .await;
            *site
                .objects(&format!(
                    "__manifest/{}/_versions",
                    &main.head().await.to_string()[..16]
                ))
                .await
                .values()
                .next()
                .unwrap()
        };
        for number in 0..30 {
            main.fork("topic")
                .await
                .write(insert(number.to_string()))
                .await;
            main.main.merge("topic").delete_source(true).await.unwrap();
        }
        main.store.create_tag("before", "main").await.unwrap();
        main.store.cleanup().await.unwrap();
        let crowded = checkpoint_bytes().await;
        site.clean_up_for_good().await;
        assert!(checkpoint_bytes().await + 1000 < crowded);

        // Both sides learn of those lives again, and their base has forgotten them.
        main.write(insert("base")).await;
        let side = main.fork("side").await;
        for (branch, name) in [(&main, "a"), (&side, "b")] {
            main.store.create_branch(name, "before").await.unwrap();
            main.on(name).write(insert(name)).await;
            branch.main.merge(name).await.unwrap();
        }
        site.open().await.main.merge("side").await.unwrap();
        assert_eq!(site.whole().await.ids().await.len(), 33);
    });
}

#[test]
fn a_repeated_cleanup_reads_the_commits_since_and_not_the_history_that_it_keeps() {
    let reads_after = async |history| {
        let site = Site::memory();
        let main = site.create().await;
        let mut reads = Vec::new();
        for commits in [history, 20] {
            for age in 0..commits {
                main.write(set_age("ada", age)).await;
                // In the background, checkpoints would land at other places in each run.
                if age % 4 == 3 {
                    main.main.checkpoint().await.unwrap();
                }
            }
            let cleaner = site.open().await;
            cleaner.store.cleanup().keep(history as u64).await.unwrap();
            reads.push(
                cleaner
                    .tap
                    .take()
                    .iter()
                    .filter(|request| gets(request))
                    .count(),
            );
        }
        site.whole().await;
        reads[1]
    };
    let (short, long) = run(async { (reads_after(40).await, reads_after(640).await) });
    assert!(long <= short + 10 && long < 120, "{short} and {long}");
}

#[test]
fn a_store_cleans_up_by_itself_only_under_a_retention() {
    run(async {
        let site = Site::memory().with(|s| s.retention.interval = Duration::from_millis(1));
        let idle = site.create().await;
        let old = idle.write(insert("ada")).await.commit;
        idle.write(insert("bo")).await;
        assert!(!idle.tap.take().iter().any(
            |request| request.path.as_ref().starts_with("_cleanup") && !create_checks(request)
        ));
        let cleaning = site
            .clone()
            .with(|s| s.retention.keep = Some(1))
            .open()
            .await;
        while code(&idle.store.commit(old).await) != Some(ErrorCode::Expired) {}
        cleaning.store.close().await.unwrap();
        assert_eq!(site.whole().await.ids().await, ["ada", "bo"]);
    });
}

#[test]
fn it_deletes_in_bulk_leaves_strangers_alone_and_deletes_nothing_from_a_damaged_store() {
    run(async {
        let site = Site::folder().with(a_file_a_commit);
        let main = site.create().await;
        for age in 0..30 {
            main.write(set_age("ada", age)).await;
        }
        let table = main.table("Note").await;
        let strangers = [
            site.file("store/README", "x"),
            site.file(&format!("store/tables/{}/notes.txt", table.id), "x"),
        ];
        let manifest = format!("{}/_versions/d{}.manifest", table.uri, table.version);
        std::fs::rename(&manifest, site.scratch("aside")).unwrap();
        let cleaner = site.open().await;
        assert_eq!(
            code(&cleaner.store.cleanup().keep(1).await),
            Some(ErrorCode::Corrupt)
        );
        assert!(!cleaner.tap.take().iter().any(deletes));

        std::fs::rename(site.scratch("aside"), manifest).unwrap();
        // A data file for each write but the last.
        assert!(cleaner.store.cleanup().keep(1).await.unwrap().objects >= 29);
        assert_eq!(
            cleaner
                .tap
                .take()
                .iter()
                .filter(|request| deletes(request))
                .count(),
            1
        );
        assert!(strangers.iter().all(|file| std::fs::exists(file).unwrap()));
    });
}

#[test]
fn of_the_commands_only_cleanup_applies_the_retention_and_its_dry_run_does_not() {
    run(async {
        let site = Site::folder();
        let main = site.create().await;
        for age in 0..20 {
            main.write(set_age("ada", age)).await;
        }
        let config = site.file("config.toml", "retention = { keep = 1, interval = '1ms' }");
        let before = site.objects("").await;
        site.cli(&["verify", "--json", "--config", &config]).json();
        let dry = site
            .cli(&["cleanup", "--dry-run", "--json", "--config", &config])
            .json();
        assert_eq!(
            (&dry["commits"], site.objects("").await),
            (&json!(20), before)
        );
    });
}

#[test]
fn a_cleanup_of_one_branch_leaves_the_history_of_the_others() {
    let site = Site::folder();
    let commits = run(async {
        let main = site.create().await;
        let (scratch, deleted) = (main.fork("scratch").await, main.fork("deleted").await);
        let mut commits = Vec::new();
        for branch in [&main, &scratch, &deleted] {
            commits.push(branch.write(only(&["old"])).await.commit);
            branch.write(only(&["new"])).await;
        }
        deleted.main.delete().await.unwrap();
        commits
    });
    let clean_up = |branch| site.cli(&["cleanup", "--branch", branch, "--keep", "1", "--json"]);
    assert_eq!(clean_up("absent").error().1["code"], "not_found");
    assert_eq!(clean_up("scratch").json()["commits"], 1);
    run(async { assert_eq!(states(&site.whole().await, &commits).await, "+-+") });
}

#[test]
fn whatever_was_the_head_within_the_age_can_be_restored() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        let first = main.write(insert("ada")).await.commit;
        site.time.skip(Duration::from_secs(12)).await;
        main.write(delete("ada")).await;
        main.store
            .cleanup()
            .older_than(Duration::from_secs(10))
            .await
            .unwrap();
        site.whole().await.main.restore(first).await.unwrap();
        assert_eq!(main.ids().await, ["ada"]);
    });
}
