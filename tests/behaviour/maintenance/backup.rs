//! Backups, and stores that move.

use std::sync::Arc;

use ferryline::sim::store::intercept;

use super::*;

on_disk_and_s3!(a_backup_under_load_is_whole_and_equals_the_source_at_its_commit);

async fn a_backup_under_load_is_whole_and_equals_the_source_at_its_commit(site: Site) {
    let main = site.create().await;
    main.store
        .create_tag("v1", main.write(insert("tagged")).await.commit)
        .await
        .unwrap();
    main.fork("side").await.write(insert("bo")).await;
    let mut crowd = Crowd::start(&main).await;
    let (elsewhere, other) = (Site::folder(), site.open().await);
    for _ in 0..2 {
        let backed_up = other.store.backup(elsewhere.builder()).await.unwrap();
        let copy = elsewhere.whole().await;
        let (source, query) = (
            main.store.snapshot(backed_up.commit).await.unwrap(),
            "SELECT * FROM Person ORDER BY id",
        );
        assert_eq!(
            copy.sql(query).await,
            source
                .sql(query)
                .await
                .unwrap()
                .rows::<serde_json::Value>()
                .unwrap()
        );
        assert_eq!(copy.store.branches("").await.unwrap(), backed_up.branches);
        assert_eq!(copy.store.tags("").await.unwrap().len(), 1);
        crowd.write_on(2).await;
        other.store.cleanup().keep(2).await.unwrap();
    }
    crowd.stop().await;

    let back = site.another();
    elsewhere
        .open()
        .await
        .store
        .backup(back.builder())
        .await
        .unwrap();
    back.whole().await.main.merge("side").await.unwrap();
}

#[test]
fn a_place_whose_first_check_failed_halfway_is_still_vacant() {
    run(async {
        let site = Site::memory();
        let (main, tap) = (site.create().await, Arc::new(Tap::default()));
        let _faults = [
            tap.fail(When::After, Fault::TimeOut, create_checks),
            tap.fail(When::Before, Fault::Refused, |request| {
                create_checks(request) && !puts(request)
            }),
        ];
        let (copy, new) = (site.another(), site.another());
        let failing = |site: &Site| {
            let tap = tap.clone();
            site.builder().wrap(|store| intercept(store, tap))
        };
        main.store.backup(failing(&copy)).await.unwrap_err();
        main.store.backup(copy.builder()).await.unwrap();
        let schema = ferryline::Schema::from_toml(GRAPH).unwrap();
        failing(&new).create(schema).await.unwrap_err();
        new.create().await;
    });
}

#[test]
fn a_backup_needs_only_to_read_its_source_though_that_has_a_tail() {
    run(async {
        let site = Site::folder();
        let (main, copy) = (site.create().await, site.another());
        main.write(set_age("ada", 36)).await;
        let reader = site.open().await;
        let _read_only = reader.tap.fail(When::Before, Fault::Refused, puts);
        reader.store.backup(copy.builder()).await.unwrap();
        assert_eq!(copy.whole().await.graph().await, "ada:36");
    });
}

#[test]
fn a_second_backup_reads_and_copies_only_what_is_new() {
    run(async {
        let site =
            Site::memory().with(|s| (s.checkpoint_interval, s.compaction_fragments) = (64, 1000));
        let (main, copy) = (site.create().await, site.another());
        for age in 0..200 {
            main.write(set_age("ada", age)).await;
        }
        main.checkpoint().await;
        assert!(main.store.backup(copy.builder()).await.unwrap().objects > 200);
        main.write(insert("bo")).await;
        main.tap.take();
        assert_eq!(main.store.backup(copy.builder()).await.unwrap().objects, 1);
        assert!(main.tap.take().len() < 40);
        assert_eq!(copy.whole().await.graph().await, "ada:199 bo");
    });
}

#[test]
fn a_backup_that_a_cleanup_or_a_merge_overtakes_at_any_read_is_whole_all_the_same() {
    run(async {
        for position in (0..).step_by(2) {
            let site = Site::memory().with(countable);
            let (main, copy) = (site.create().await, site.another());
            main.write(insert("ada")).await;
            main.fork("side").await.write(insert("bo")).await;
            let source = site.open().await;
            let mut paused = source
                .tap
                .hold(When::Before, nth(move |n| n == position, everything));
            let mut backup = source.store.backup(copy.builder()).into_future();
            tokio::select! {
                done = &mut backup => return assert!(done.is_ok() && position > 20),
                () = paused.reached(1) => {}
            }
            main.on("side").write(only(&["cy"])).await;
            main.main.merge("side").await.unwrap();
            if position % 4 == 0 {
                site.clean_up_for_good().await;
            }
            paused.open();
            backup.await.unwrap();
            let copy = copy.whole().await;
            copy.on("side").write(insert("di")).await;
            copy.main.merge("side").await.unwrap();
            assert!(copy.graph().await.ends_with(" di"), "{position}");
        }
    });
}

#[test]
fn a_backup_that_is_cut_short_is_finished_by_the_next() {
    run(async {
        let site = Site::memory().with(a_file_a_commit);
        let (main, copy) = (site.create().await, site.another());
        main.write(insert("ada")).await;
        let outage = main
            .tap
            .fail(When::Before, Fault::TimeOut, |request: &Request| {
                table_gets(request) && request.path.extension() == Some("lance")
            });
        assert_eq!(
            code(&main.store.backup(copy.builder()).await),
            Some(ErrorCode::Unavailable)
        );
        assert_eq!(
            code(&copy.builder().open().await),
            Some(ErrorCode::NotFound)
        );
        outage.open();
        main.store.backup(copy.builder()).await.unwrap();
        assert_eq!(copy.whole().await.ids().await, ["ada"]);
    });
}

#[test]
fn it_never_writes_over_a_store_that_is_not_its_own_untouched_backup() {
    run(async {
        let site = Site::memory();
        let [stranger, written, tagged] = [0; 3].map(|_| site.another());
        let main = site.create().await;
        stranger.create().await;
        for copy in [&written, &tagged] {
            main.store.backup(copy.builder()).await.unwrap();
        }
        written.open().await.write(insert("theirs")).await;
        tagged
            .open()
            .await
            .store
            .create_tag("theirs", "main")
            .await
            .unwrap();
        main.write(insert("ours")).await;
        for other in [&site, &stranger, &written, &tagged] {
            let before = other.objects("").await;
            assert_eq!(
                code(&main.store.backup(other.builder()).await),
                Some(ErrorCode::AlreadyExists)
            );
            assert_eq!(other.objects("").await, before);
        }
    });
}

#[test]
fn stores_that_were_restored_from_one_source_do_not_share_a_destination() {
    run(async {
        let site = Site::memory();
        let ([one, other, copy], main) = ([0; 3].map(|_| site.another()), site.create().await);
        for (restored, id) in [(&one, "one"), (&other, "two")] {
            main.store.backup(restored.builder()).await.unwrap();
            restored.open().await.write(insert(id)).await;
        }
        let back_up = async |site: &Site| site.open().await.store.backup(copy.builder()).await;
        back_up(&one).await.unwrap();
        assert_eq!(code(&back_up(&other).await), Some(ErrorCode::AlreadyExists));
        one.open().await.write(insert("three")).await;
        back_up(&one).await.unwrap();
        assert_eq!(copy.whole().await.graph().await, "one three");
    });
}

/// The format's fixture was never a backup, so it does not hold these names still.
#[test]
fn the_registry_of_a_backup_is_spelled_as_the_format_says() {
    run(async {
        let (main, copy) = (Site::memory().create().await, Site::folder());
        let newest = async || {
            let mut names = copy.objects("_refs").await.into_keys();
            let name = names.find(|name| name.ends_with(".json")).unwrap();
            let bytes = std::fs::read(format!("{}/{name}", copy.uri)).unwrap();
            let version: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
            let refs = &version["refs"];
            (
                refs["backup"].clone(),
                refs["adoption"].as_str().map(str::len),
            )
        };
        main.store.backup(copy.builder()).await.unwrap();
        assert_eq!(newest().await, (json!("whole"), None));
        copy.open().await.write(insert("ada")).await;
        assert_eq!(newest().await, (json!(null), Some(16)));
    });
}

#[test]
fn looking_in_a_backup_for_a_commit_that_it_lacks_leaves_it_a_backup() {
    run(async {
        let site = Site::memory();
        let (main, copy) = (site.create().await, site.another());
        main.store.backup(copy.builder()).await.unwrap();
        let (later, reader) = (main.write(insert("ada")).await.commit, copy.open().await);
        assert_eq!(
            code(&reader.store.commit(later).await),
            Some(ErrorCode::NotFound)
        );
        main.store.backup(copy.builder()).await.unwrap();
        assert_eq!(reader.store.commit(later).await.unwrap().id, later);
    });
}

#[test]
fn a_restored_store_refuses_a_feed_cursor_that_has_passed_a_commit_which_it_lacks() {
    run(async {
        let site = Site::memory();
        let (main, copy) = (site.create().await, site.another());
        let start = main.main.changes().await.unwrap().next;
        main.store.backup(copy.builder()).await.unwrap();
        main.add_people(&["lost", "too"]).await;
        let restored = copy.open().await;
        for id in ["one", "two"] {
            // One row ends the page within the commit, and two after it.
            for limit in [1, 2] {
                let cursor = main
                    .main
                    .changes()
                    .cursor(start)
                    .limit(limit)
                    .await
                    .unwrap()
                    .next;
                main.main.changes().cursor(cursor).await.unwrap();
                let resumed = restored.main.changes().cursor(cursor).await;
                assert_eq!(code(&resumed), Some(ErrorCode::NotFound), "{id} {limit}");
            }
            restored.write(insert(id)).await;
        }
        assert_eq!(
            restored
                .main
                .changes()
                .cursor(start)
                .await
                .unwrap()
                .commits
                .len(),
            2
        );
    });
}

#[test]
fn a_store_opens_after_it_is_moved() {
    run(async {
        let (site, moved) = (Site::folder(), Site::folder());
        site.create().await.write(insert("ada")).await;
        site.clean_up().await;
        std::fs::rename(&site.uri, &moved.uri).unwrap();
        moved.whole().await.write(insert("bo")).await;
        assert_eq!(moved.open().await.graph().await, "ada bo");
    });
}

#[test]
fn a_written_copy_is_refused_even_once_the_source_has_expired_its_head() {
    run(async {
        let site = Site::memory();
        let (main, copy) = (site.create().await, site.another());
        main.store.backup(copy.builder()).await.unwrap();
        copy.open().await.write(insert("precious")).await;
        main.add_people(&["ada"]).await;
        main.add_people(&["bo"]).await;
        site.clean_up().await;
        assert_eq!(
            code(&main.store.backup(copy.builder()).await),
            Some(ErrorCode::AlreadyExists)
        );
        assert_eq!(copy.whole().await.ids().await, ["precious"]);
        let theirs = copy.objects("_refs").await;
        assert!(
            site.objects("_refs")
                .await
                .keys()
                .all(|name| !name.ends_with(".json") || !theirs.contains_key(name))
        );
    });
}

#[test]
fn a_copy_whose_update_failed_among_files_or_versions_can_be_written_and_cleaned_up() {
    run(async {
        for lost_version in [None, Some(10)] {
            let site = Site::memory().with(a_file_a_commit);
            let (main, copy) = (site.create().await, site.another());
            main.store.backup(copy.builder()).await.unwrap();
            for age in 0..20 {
                main.write(set_age("ada", age)).await;
            }
            let name = lost_version.map_or(".lance".to_owned(), |version: u64| {
                format!("{}.manifest", u64::MAX - version)
            });
            let tap = Arc::new(Tap::new(site.time.clone()));
            let _lost = tap.fail(When::Before, Fault::TimeOut, move |request: &Request| {
                puts(request) && request.path.as_ref().ends_with(&name)
            });
            let to = copy.builder().wrap(|store| intercept(store, tap));
            assert_eq!(
                code(&main.store.backup(to).await),
                Some(ErrorCode::Unavailable)
            );
            let restored = copy.open().await;
            restored.write(only(&["bo"])).await;
            restored.write(insert("cy")).await;
            restored.store.cleanup().await.unwrap();
            assert_eq!(copy.whole().await.ids().await, ["bo", "cy"]);
        }
    });
}

/// What a REF holds in a store, or `expired` or `not_found`.
async fn held(site: &Site, reference: impl std::fmt::Display) -> String {
    match site.whole().await.store.snapshot(reference).await {
        Ok(snapshot) => {
            let answer = snapshot.sql("SELECT id FROM Person").await.unwrap();
            answer.rows::<serde_json::Value>().unwrap()[0]["id"]
                .to_string()
                .replace('"', "")
        }
        Err(error) => error.code().to_string(),
    }
}

#[test]
fn a_backup_keeps_what_its_store_has_lost_until_it_is_cleaned_up_itself() {
    run(async {
        for (cleans_up, commits_between) in [(false, 0), (true, 0), (true, 5)] {
            let site = Site::memory();
            let (main, copy) = (site.create().await, site.another());
            let old = main.write(only(&["old"])).await.commit;
            main.store
                .create_tag("v1", main.write(only(&["tagged"])).await.commit)
                .await
                .unwrap();
            main.store.create_tag("moved", old).await.unwrap();
            let side = main.fork("side").await;
            side.write(only(&["side"])).await;
            main.store.backup(copy.builder()).await.unwrap();

            side.main.delete().await.unwrap();
            for tag in ["v1", "moved"] {
                main.store.delete_tag(tag).await.unwrap();
            }
            for number in 0..=commits_between {
                main.write(only(&[&format!("n{}", commits_between - number)]))
                    .await;
            }
            main.store.create_tag("moved", "main").await.unwrap();
            if cleans_up {
                site.clean_up_for_good().await;
            }
            let names = [
                old.to_string(),
                "v1".into(),
                format!("moved@{old}"),
                "side".into(),
                "moved".into(),
                "main".into(),
            ];
            let contents = async || {
                futures::future::join_all(names.iter().map(|name| held(&copy, name))).await
            };
            for _ in 0..2 {
                main.store.backup(copy.builder()).await.unwrap();
                copy.open()
                    .await
                    .store
                    .cleanup()
                    .older_than(100 * A_LONG_TIME)
                    .await
                    .unwrap();
                copy.open().await.store.cleanup().keep(1000).await.unwrap();
                assert_eq!(
                    contents().await,
                    ["old", "tagged", "old", "side", "n0", "n0"]
                );
            }

            let before = copy.bytes("tables").await;
            // Only an age lets go of the names that the store has lost.
            copy.time.skip(3 * A_LONG_TIME).await;
            let cleaner = copy.open().await.store;
            cleaner.cleanup().older_than(A_LONG_TIME).await.unwrap();
            copy.clean_up_for_good().await;
            main.write(only(&["later"])).await;
            main.store.backup(copy.builder()).await.unwrap();
            assert_eq!(
                contents().await,
                [
                    "expired",
                    "not_found",
                    "not_found",
                    "not_found",
                    "n0",
                    "later"
                ]
            );
            assert!(copy.bytes("tables").await < before);
        }
    });
}

#[test]
fn a_backup_and_a_cleanup_of_the_copy_never_overlap() {
    run(async {
        let site = Site::memory().with(a_file_a_commit);
        let (main, copy) = (site.create().await, site.another());
        for id in ["a", "b"] {
            main.write(only(&[id])).await;
            main.checkpoint().await;
        }
        main.store.backup(copy.builder()).await.unwrap();
        let cleaner = copy.open().await;
        let gate = cleaner.tap.hold(When::Before, first(deletes));
        let backing_up = async {
            assert_eq!(
                code(&main.store.backup(copy.builder()).await),
                Some(ErrorCode::Conflict)
            );
        };
        paused_at(gate, cleaner.store.cleanup().keep(1), backing_up)
            .await
            .unwrap();

        let gate = cleaner.tap.hold(When::Before, first(registry_edits));
        let backing_up = async {
            main.write(only(&["c"])).await;
            main.store.backup(copy.builder()).await.unwrap();
        };
        let overtaken = paused_at(gate, cleaner.store.cleanup().keep(1), backing_up).await;
        assert_eq!(code(&overtaken), Some(ErrorCode::Conflict));
        assert_eq!(held(&copy, "main").await, "c");
    });
}
