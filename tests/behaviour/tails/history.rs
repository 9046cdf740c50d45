//! Forks, merges, restores, floors and backups that rest on a commit with a tail.

use std::sync::Arc;

use ferryline::Write;
use ferryline::sim::store::intercept;

use super::*;

#[test]
fn a_fork_a_merge_a_restore_and_a_tag_outlive_the_versions_that_held_their_rows() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        let (merging, restoring, source) = (
            main.fork("merging").await,
            main.fork("restoring").await,
            main.fork("source").await,
        );
        source.add_people(&["ada", "bo"]).await;
        source.write(insert("cy").delete("Person", ["bo"])).await;
        merging.write(Write::new().insert("Note", json!({}))).await;
        merging.main.merge("source").await.unwrap();
        restoring.main.restore("source").await.unwrap();
        source.fork("fork").await;
        main.store.create_tag("tag", "source").await.unwrap();
        source
            .write(Write::new().overwrite("Person", people(["other"])))
            .await;
        source.checkpoint().await;
        source.main.delete().await.unwrap();
        site.clean_up_for_good().await;

        let fresh = site.whole().await;
        for name in ["merging", "restoring", "fork", "tag"] {
            let snapshot = fresh.store.snapshot(name).await.unwrap();
            let ids = snapshot
                .sql("SELECT id FROM Person ORDER BY id")
                .await
                .unwrap();
            assert_eq!(
                ids.rows::<serde_json::Value>().unwrap(),
                people(["ada", "cy"]),
                "{name}"
            );
        }
    });
}

#[test]
fn a_floor_keeps_the_versions_of_its_tail_and_no_earlier_one() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        main.write(insert("a")).await;
        main.write_a_file(insert("b")).await;
        let mut commits = Vec::new();
        for id in ["c", "d", "e"] {
            commits.push(main.write(insert(id)).await.commit);
        }
        main.write_a_file(insert("f")).await;
        for _ in 0..2 {
            site.time.skip(A_LONG_TIME).await;
            site.open().await.store.cleanup().keep(2).await.unwrap();
        }
        let fresh = site.whole().await;
        let oldest = fresh.store.snapshot(commits[2]).await.unwrap();
        assert_eq!(
            oldest
                .sql("SELECT * FROM Person")
                .await
                .unwrap()
                .rows::<serde_json::Value>()
                .unwrap()
                .len(),
            5
        );
        assert_eq!(
            code(&fresh.store.snapshot(commits[1]).await),
            Some(ErrorCode::Expired)
        );
        let version =
            |path: String| u64::MAX - path[path.len() - 29..][..20].parse::<u64>().unwrap();
        let mut left = Vec::from_iter(site.objects("__manifest").await.into_keys().map(version));
        left.reverse();
        assert_eq!(left[..5], [1, 4, 5, 6, 7]);
    });
}

#[test]
fn a_backup_that_loses_any_version_opens_at_a_state_that_the_store_had() {
    run(async {
        for lost in 3..=12 {
            let site = Site::memory();
            let (main, copy) = (site.create().await, site.another());
            main.write(set_age("ada", 0)).await;
            main.store.backup(copy.builder()).await.unwrap();
            for age in 1..=8 {
                main.write(
                    insert(age.to_string()).upsert("Person", json!({"id": "ada", "age": age})),
                )
                .await;
                if age % 3 == 0 {
                    main.checkpoint().await;
                }
            }
            let (tap, name) = (
                Arc::new(Tap::default()),
                format!("{}.manifest", u64::MAX - lost),
            );
            let outage = tap.fail(When::Before, Fault::Refused, move |put: &Request| {
                puts(put) && put.path.filename() == Some(&name)
            });
            let interceptor = tap.clone();
            let interrupted = copy
                .builder()
                .wrap(move |store| intercept(store, interceptor));
            assert!(
                main.store.backup(interrupted).await.is_err() && outage.hits() > 0,
                "{lost}"
            );

            let opened = copy.open().await;
            let age = opened.age("ada").await.unwrap();
            assert_eq!(opened.ids().await.len() as i64, age + 1, "{lost}");
            if lost % 2 == 0 {
                main.store.backup(copy.builder()).await.unwrap();
                assert_eq!(copy.whole().await.age("ada").await, Some(8));
            } else {
                opened.write(insert("adopted")).await;
                assert_eq!(copy.whole().await.ids().await.len() as i64, age + 2);
            }
        }
    });
}

#[test]
fn a_backup_that_stops_between_a_checkpoint_and_the_floor_has_that_versions_files() {
    run(async {
        for is_adopted in [false, true] {
            let site = Site::memory().with(a_file_a_commit);
            let (main, copy) = (site.create().await, site.another());
            main.store.backup(copy.builder()).await.unwrap();
            main.write(insert("ada")).await;
            main.checkpoint().await;
            main.write(insert("bo")).await;
            let overwrite = Write::new().overwrite("Person", people(["cy"]));
            let floor = main.write(overwrite).await.commit;
            main.write(set_age("cy", 1)).await;
            main.store.cleanup().keep(2).await.unwrap();
            let tap = Arc::new(Tap::default());
            let name = format!("{}.manifest", u64::MAX - floor.version());
            let _outage = tap.fail(When::Before, Fault::Refused, move |put: &Request| {
                puts(put) && put.path.filename() == Some(&name)
            });
            let interceptor = tap.clone();
            let interrupted = (copy.builder()).wrap(move |store| intercept(store, interceptor));
            assert!(main.store.backup(interrupted).await.is_err());

            let opened = copy.open().await;
            assert_eq!(opened.ids().await, ["ada", "bo"]);
            if is_adopted {
                opened.write(insert("dee")).await;
                assert_eq!(copy.whole().await.ids().await, ["ada", "bo", "dee"]);
            } else {
                main.store.backup(copy.builder()).await.unwrap();
                assert_eq!(copy.whole().await.ids().await, ["cy"]);
            }
        }
    });
}

#[test]
fn a_merge_that_leaves_no_tail_lets_the_files_that_it_replaced_go() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        main.write(insert("ada")).await;
        main.checkpoint().await;
        let old = site.objects("tables").await;
        let side = main.fork("side").await;
        for id in ["bo", "cy"] {
            side.write(Write::new().overwrite("Person", people([id])))
                .await;
            side.checkpoint().await;
        }
        main.main.merge("side").await.unwrap();
        side.main.delete().await.unwrap();
        site.clean_up_for_good().await;
        let mut left = site.objects("tables").await.into_keys();
        assert!(!left.any(|path| path.ends_with(".lance") && old.contains_key(&path)));
        assert_eq!(site.whole().await.ids().await, ["cy"]);
    });
}

#[test]
fn damage_to_a_materialization_that_no_state_rests_on_does_not_stop_a_backup() {
    run(async {
        let site = Site::folder();
        let (main, copy) = (site.create().await, Site::folder());
        main.write(insert("ada")).await;
        main.table("Person").await;
        let mut files = site.objects("tables").await.into_keys();
        let file = files.find(|path| path.ends_with(".lance")).unwrap();
        std::fs::write(format!("{}/{file}", site.uri), "damaged").unwrap();
        main.store.backup(copy.builder()).await.unwrap();
        let table = copy.whole().await.table("Person").await;
        assert_eq!(in_stock_lance(&table).await, ["ada"]);
    });
}

#[test]
fn what_a_backup_hands_out_is_not_replaced_when_its_store_materializes_the_same_commit() {
    run(async {
        let site = Site::memory();
        let (main, copy) = (site.create().await, Site::folder());
        main.write(insert("ada")).await;
        main.store.backup(copy.builder()).await.unwrap();
        let early = copy.open().await.table("Person").await;
        main.checkpoint().await;
        main.store.backup(copy.builder()).await.unwrap();
        let late = copy.whole().await.table("Person").await;
        assert_ne!(early.version, late.version);
        for table in [early, late] {
            assert_eq!(in_stock_lance(&table).await, ["ada"]);
        }
    });
}
