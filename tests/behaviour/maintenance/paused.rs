//! Writers and readers that are paused for so long that cleanup frees the slots they aim at.

use super::*;

on_disk_and_s3!(a_writer_that_fills_a_freed_slot_is_in_doubt_and_its_key_settles_that);

async fn moves_on_for_good(site: &Site) {
    let other = site.open().await;
    for name in ["a", "b"] {
        other.write(insert(name)).await;
        other.store.create_tag(name, "main").await.unwrap();
        other.store.delete_tag(name).await.unwrap();
    }
    site.clean_up_for_good().await;
}

async fn a_writer_that_fills_a_freed_slot_is_in_doubt_and_its_key_settles_that(site: Site) {
    let (main, write) = (site.create().await, || insert("ada").idempotency_key("k"));
    main.write(insert("first")).await;
    let held = main.tap.hold(When::Before, first(commits));
    let doubt = paused_at(held, main.refusal(write()), moves_on_for_good(&site)).await;
    assert_eq!(doubt.code(), ErrorCode::InDoubt);
    let ghost = main
        .tap
        .take()
        .into_iter()
        .rfind(commits)
        .unwrap()
        .path
        .to_string();
    assert!(site.objects("__manifest").await.contains_key(&ghost));

    let fresh = site.whole().await;
    assert_eq!(
        code(&fresh.store.commit(doubt.commit().unwrap()).await),
        Some(ErrorCode::Expired)
    );
    assert!(!main.write(write()).await.replayed);
    assert_eq!(fresh.graph().await, "a ada b first");
}

#[test]
fn a_writer_in_a_life_that_is_gone_is_in_doubt() {
    run(async {
        let site = Site::memory();
        let side = site.create().await.fork("side").await;
        let meanwhile = async {
            site.open()
                .await
                .store
                .branch("side")
                .delete()
                .await
                .unwrap();
            site.clean_up_for_good().await;
        };
        let held = side.tap.hold(When::Before, first(commits));
        assert_eq!(
            paused_at(held, side.refusal(insert("ada")), meanwhile)
                .await
                .code(),
            ErrorCode::InDoubt
        );
        assert_eq!(side.refusal(insert("bo")).await.code(), ErrorCode::NotFound);
    });
}

#[test]
fn a_writer_that_is_paused_after_its_commit_or_with_no_cleanup_is_acknowledged() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        for (when, id) in [(When::Before, "ada"), (When::After, "bo")] {
            paused_at(
                main.tap.hold(when, first(commits)),
                main.write(insert(id)),
                site.time.skip(A_LONG_TIME),
            )
            .await;
        }
        assert_eq!(site.whole().await.graph().await, "ada bo");
    });
}

#[test]
fn a_change_of_names_that_fills_a_freed_slot_is_in_doubt() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        let held = main.tap.hold(When::Before, first(registry_edits));
        let created = paused_at(
            held,
            main.store.create_tag("v1", "main"),
            moves_on_for_good(&site),
        )
        .await;
        assert_eq!(code(&created), Some(ErrorCode::InDoubt));
        assert_eq!(
            [
                main.store.tags("").await.unwrap(),
                site.whole().await.store.tags("").await.unwrap()
            ],
            [[], []]
        );
    });
}

#[test]
fn a_probe_that_finds_a_freed_slot_empty_does_not_take_its_state_for_current() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        main.write(insert("first")).await;
        let ids = paused_at(
            main.tap.hold(When::Before, first(gets)),
            main.ids(),
            moves_on_for_good(&site),
        );
        assert_eq!(ids.await, ["a", "b", "first"]);

        let meanwhile = async {
            site.open()
                .await
                .store
                .create_tag("v1", "main")
                .await
                .unwrap();
            site.clean_up_for_good().await;
        };
        let tags = paused_at(
            main.tap.hold(When::Before, first(gets)),
            main.store.tags(""),
            meanwhile,
        );
        assert_eq!(tags.await.unwrap().len(), 1);
    });
}

#[test]
fn no_version_that_is_younger_than_the_safety_window_is_deleted() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        main.write(insert("ada")).await;
        main.fork("side").await.main.delete().await.unwrap();
        let versions = async || {
            let all = site.objects("").await.into_keys();
            Vec::from_iter(
                all.filter(|path| !path.starts_with("tables/") && !path.contains("/data/")),
            )
        };
        let before = versions().await;
        // The window is the store's, whatever a later handle's settings say.
        let hasty = site
            .clone()
            .with(|s| s.safety_window = Duration::from_secs(1));
        site.time.skip(Duration::from_secs(3000)).await;
        assert!(hasty.clean_up().await.deferred_bytes > 0);
        let after = versions().await;
        assert!(before.iter().all(|path| after.contains(path)));
        site.clean_up_for_good().await;
        assert_eq!(
            versions()
                .await
                .iter()
                .filter(|path| before.contains(path))
                .count(),
            3
        );
    });
}
