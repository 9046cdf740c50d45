//! Another party is paused at the point that matters, while whole cleanups run.

use std::io::Cursor;
use std::sync::atomic::{AtomicBool, Ordering};

use ferryline::{Format, Load};
use serde_json::Value;

use super::*;

#[test]
fn whatever_staged_its_files_before_a_fence_stages_them_again() {
    run(async {
        for kind in ["load", "write", "update", "transaction", "merge"] {
            let site = Site::memory().with(|s| s.stage_bytes = 1);
            let main = site.create().await;
            main.write(insert("ada")).await;
            let side = main.fork("side").await;
            side.write(set_age("ada", 1)).await;
            main.write(insert("bo")).await;
            let work = async {
                let csv =
                    Load::reader("Person", Cursor::new("id,email,age\nada,,1")).format(Format::Csv);
                let reads_its_own_write = async |tx: &mut ferryline::Transaction| {
                    tx.update("Person", ["ada"], older())?;
                    tx.sql("SELECT * FROM Person").await?.rows::<Value>()
                };
                match kind {
                    "load" => main
                        .main
                        .load(csv.mode(ferryline::Mode::Upsert))
                        .await
                        .map(drop),
                    "write" => main.main.write(set_age("ada", 1)).await.map(drop),
                    "update" => main.main.write(birthday("ada")).await.map(drop),
                    "transaction" => main.main.transact(reads_its_own_write).await.map(drop),
                    _ => main.main.merge("side").await.map(drop),
                }
            };
            let staged = main.tap.hold(When::After, first(data_puts));
            let cleanups = async {
                let file = main
                    .tap
                    .take()
                    .into_iter()
                    .rfind(data_puts)
                    .unwrap()
                    .path
                    .to_string();
                site.clean_up().await;
                site.clean_up().await;
                assert!(!site.objects("tables").await.contains_key(&file), "{kind}");
            };
            paused_at(staged, work, cleanups).await.unwrap();
            assert_eq!(site.whole().await.graph().await, "ada:1 bo", "{kind}");
        }
    });
}

#[test]
fn a_compaction_whose_output_is_older_than_a_fence_does_not_land() {
    run(async {
        for is_requested in [false, true] {
            let site = Site::memory().with(a_file_a_commit);
            let main = site.create().await;
            main.write(insert("ada")).await;
            let compacting = site
                .clone()
                .with(|s| s.compaction_fragments = if is_requested { 16 } else { 2 })
                .open()
                .await;
            let output = compacting.tap.hold(When::After, nth(|n| n == 1, data_puts));
            let work = async {
                compacting.write(insert("bo")).await;
                if is_requested {
                    compacting.main.optimize().await.unwrap();
                }
                compacting.store.close().await.unwrap();
            };
            paused_at(output, work, async {
                assert_eq!(main.store.cleanup().await.unwrap().objects, 1)
            })
            .await;
            let fresh = site.whole().await;
            assert_eq!(
                (fresh.graph().await, fresh.fragments("Person").await),
                ("ada bo".to_owned(), 2 - u64::from(is_requested))
            );
        }
    });
}

#[test]
fn a_commit_whose_files_are_stored_but_whose_version_is_not_loses_to_the_fence() {
    run(async {
        let site = Site::memory().with(a_file_a_commit);
        let main = site.create().await;
        let held = main.tap.hold(When::Before, first(commits));
        paused_at(held, main.write(insert("ada")), async {
            assert!(site.clean_up().await.objects == 1)
        })
        .await;
        assert_eq!(site.whole().await.ids().await, ["ada"]);
    });
}

#[test]
fn an_adoption_that_a_fence_overtakes_checks_its_source_against_the_floors() {
    run(async {
        for (restores, by_name) in [(false, false), (true, false), (false, true), (true, true)] {
            let site = Site::memory();
            let main = site.create().await;
            let side = main.fork("side").await;
            let old = side.write(insert("old")).await.commit;
            let source = if by_name {
                "side".to_owned()
            } else {
                old.to_string()
            };
            let adopt = async {
                match restores {
                    true => main.main.restore(&source).await.map(drop),
                    false => main.main.merge(&source).await.map(drop),
                }
            };
            let meanwhile = async {
                site.open().await.on("side").write(only(&["new"])).await;
                site.clean_up().await;
            };
            let adopted = paused_at(
                main.tap.hold(When::Before, first(commits)),
                adopt,
                meanwhile,
            )
            .await;
            let expected = if by_name {
                (None, "new")
            } else {
                (Some(ErrorCode::Expired), "")
            };
            assert_eq!(
                (code(&adopted), &*site.whole().await.graph().await),
                expected
            );
        }
    });
}

#[test]
fn an_adoption_that_starts_again_does_not_land_on_a_branch_that_took_the_name_meanwhile() {
    run(async {
        for restores in [false, true] {
            let site = Site::memory();
            let main = site.create().await;
            let (side, target) = (main.fork("side").await, main.fork("target").await);
            let source = side.write(insert("old")).await.commit.life().to_string();
            let adopt = async {
                match restores {
                    true => target.main.restore("side").await.map(drop),
                    false => target.main.merge("side").await.map(drop),
                }
            };
            let has_tried = AtomicBool::new(false);
            let resolves_again = move |request: &Request| {
                has_tried.fetch_or(commits(request), Ordering::SeqCst)
                    && request.path.as_ref().contains(&source)
            };
            let restart = main.tap.hold(When::Before, first(resolves_again));
            let overtaken = paused_at(main.tap.hold(When::Before, first(commits)), adopt, async {
                site.open().await.on("side").write(only(&["new"])).await;
                site.clean_up().await;
            });
            let adopted = paused_at(restart, overtaken, async {
                target.main.delete().await.unwrap();
                main.fork("target").await;
            });
            assert_eq!(code(&adopted.await), Some(ErrorCode::BranchReplaced));
            assert_eq!(site.whole().await.on("target").graph().await, "");
        }
    });
}

#[test]
fn an_adoption_that_gets_in_between_the_floors_and_the_fence_is_traced() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        let old = main.write(insert("old")).await.commit;
        main.write(only(&["new"])).await;
        let (cleaner, mut restoring) = (
            site.open().await,
            main.tap.hold(When::Before, first(commits)),
        );
        let restore = tokio::spawn(main.main.restore(old).into_future());
        restoring.reached(1).await;
        let meanwhile = async {
            restoring.open();
            restore.await.unwrap().unwrap();
        };
        paused_at(
            cleaner.tap.hold(When::Before, first(commits)),
            cleaner.store.cleanup().keep(1),
            meanwhile,
        )
        .await
        .unwrap();
        assert_eq!(site.whole().await.ids().await, ["old"]);
    });
}

#[test]
fn the_registry_refuses_a_name_that_rests_on_what_a_cleanup_may_remove() {
    run(async {
        for (is_tag, from) in [
            (false, "id"),
            (true, "id"),
            (false, "main"),
            (true, "main"),
            (false, "kept"),
        ] {
            let site = Site::memory();
            let main = site.create().await;
            main.store
                .create_tag("kept", main.write(insert("kept")).await.commit)
                .await
                .unwrap();
            let old = main.write(only(&["old"])).await.commit.to_string();
            let source = if from == "id" { &old } else { from };
            let create = async {
                match is_tag {
                    true => main.store.create_tag("name", source).await,
                    false => main.store.create_branch("name", source).await,
                }
            };
            let meanwhile = async {
                site.open().await.write(only(&["new"])).await;
                site.clean_up().await;
            };
            let created = paused_at(
                main.tap.hold(When::Before, first(registry_edits)),
                create,
                meanwhile,
            )
            .await;
            assert_eq!(code(&created), (from == "id").then_some(ErrorCode::Expired));
            let fresh = site.whole().await;
            if created.is_ok() {
                let named = fresh.store.snapshot("name").await.unwrap();
                let id = if from == "main" { "new" } else { "kept" };
                assert_eq!(
                    named.get("Person", [id]).await.unwrap().batch().num_rows(),
                    1
                );
            }
        }
    });
}

#[test]
fn a_branch_cannot_rest_on_a_tag_that_was_deleted_after_the_floors_were_recorded() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        let old = main
            .store
            .create_tag("v1", main.write(insert("old")).await.commit)
            .await
            .unwrap()
            .head;
        main.write(only(&["new"])).await;
        site.clean_up().await;
        let meanwhile = async { site.open().await.store.delete_tag("v1").await.unwrap() };
        let created = paused_at(
            main.tap.hold(When::Before, first(registry_edits)),
            main.store.create_branch("b", old),
            meanwhile,
        );
        assert_eq!(code(&created.await), Some(ErrorCode::Expired));
    });
}

#[test]
fn a_write_that_reads_a_file_which_cleanup_has_just_removed_is_prepared_again() {
    run(async {
        let site = Site::memory();
        site.create().await.write(set_age("ada", 1)).await;
        site.open()
            .await
            .write(Write::new().insert("Note", json!({})))
            .await;
        let cold = site.open().await;
        let meanwhile = async {
            site.open().await.write(only(&["ada"])).await;
            site.clean_up().await;
        };
        paused_at(
            cold.tap.hold(When::Before, first(table_gets)),
            cold.write(birthday("ada")),
            meanwhile,
        )
        .await;
        assert_eq!(site.whole().await.graph().await, "ada:1");
    });
}

/// A store with history, a tag, a branch and a deleted one.
async fn lived_in() -> Site {
    let site = Site::memory().with(countable);
    let main = site.create().await;
    main.store
        .create_tag("v1", main.write(insert("tagged")).await.commit)
        .await
        .unwrap();
    main.write(only(&["ada"])).await;
    main.fork("side").await.write(insert("bo")).await;
    main.fork("gone").await.main.delete().await.unwrap();
    main.write(set_age("ada", 1)).await;
    site.time.skip(A_LONG_TIME).await;
    site
}

#[test]
fn a_cleanup_that_is_killed_at_any_request_leaves_the_store_whole_and_the_next_one_finishes() {
    run(async {
        let is_a_write = |request: &Request| puts(request) || request.verb == Verb::Delete;
        for position in 0.. {
            let site = lived_in().await;
            let cleaner = site.open().await;
            let mut killed = cleaner
                .tap
                .hold(When::Before, nth(move |n| n >= position, is_a_write));
            tokio::select! {
                done = cleaner.store.cleanup().keep(1) => return assert!(done.is_ok() && position > 10),
                () = killed.reached(1) => {}
            }
            let fresh = site.whole().await;
            fresh.main.merge("side").await.unwrap();
            site.clean_up_for_good().await;
            assert_eq!(site.whole().await.graph().await, "ada:1 bo");
            assert_eq!(fresh.store.branches("").await.unwrap().len(), 2);
            std::mem::forget(killed);
        }
    });
}

#[test]
fn a_cleanup_that_is_paused_at_any_request_harms_nothing_that_happens_meanwhile() {
    run(async {
        for position in (0..).step_by(3) {
            let site = lived_in().await;
            let cleaner = site.open().await;
            let mut paused = cleaner
                .tap
                .hold(When::Before, nth(move |n| n == position, everything));
            let mut cleanup = cleaner.store.cleanup().keep(1).into_future();
            tokio::select! {
                done = &mut cleanup => return assert!(done.is_ok() && position > 30),
                () = paused.reached(1) => {}
            }
            let other = site.open().await;
            other.store.create_branch("late", "v1").await.unwrap();
            other.store.delete_tag("v1").await.unwrap();
            other.main.merge("side").delete_source(true).await.unwrap();
            if position % 2 == 0 {
                site.clean_up_for_good().await;
            }
            paused.open();
            let outcome = cleanup.await;
            assert!(
                matches!(code(&outcome), None | Some(ErrorCode::InDoubt)),
                "{position}: {outcome:?}"
            );
            let fresh = site.whole().await;
            assert_eq!(
                [fresh.graph().await, fresh.on("late").graph().await],
                ["ada:1 bo", "tagged"]
            );
        }
    });
}
