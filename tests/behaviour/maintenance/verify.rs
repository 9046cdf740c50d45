//! Finding damage.

use std::collections::BTreeSet;

use super::*;

/// A store that has every kind of object, each needed by a retained commit. Returns those from
/// before its newest version, whose removal nothing could notice.
async fn with_every_kind(site: &Site) -> Vec<String> {
    let main = site.create().await;
    main.write_a_file(numbered(0..12_000, 1)).await;
    main.write(numbered(12_000..24_000, 1)).await;
    main.main.optimize().await.unwrap();
    main.write(delete("p1").insert("Knows", edge("p2", "p3")))
        .await;
    main.checkpoint().await;
    main.store.create_tag("v1", "main").await.unwrap();
    main.write(Write::new().idempotency_key("k")).await;
    let earlier = site.objects("").await.into_keys().collect();
    main.store.cleanup().await.unwrap();
    earlier
}

#[test]
fn it_names_each_kind_of_object_that_is_cut_changed_or_removed() {
    run(async {
        let site = Site::folder();
        let (mut kinds, all) = (BTreeSet::new(), with_every_kind(&site).await);
        // Backwards, so that the version of each sequence is its oldest.
        for object in all.iter().rev().filter(|object| object.contains('.')) {
            let parts: Vec<&str> = object.split('/').collect();
            if !kinds.insert((parts[0], parts.get(2).copied())) {
                continue;
            }
            let file = site.scratch("store").join(object);
            let whole = std::fs::read(&file).unwrap();
            let mut changed = whole.clone();
            changed[whole.len() * 3 / 4] ^= 1;
            for damaged in [Some(&whole[..whole.len() / 2]), Some(&changed), None] {
                damaged
                    .map_or_else(
                        || std::fs::remove_file(&file),
                        |bytes| std::fs::write(&file, bytes),
                    )
                    .unwrap();
                let (status, error) = site.cli(&["verify", "--json"]).error();
                let named = Vec::from_iter(
                    error["damaged"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .map(|damage| &damage["object"]),
                );
                assert_eq!((status, named), (1, vec![&json!(object)]));
            }
            std::fs::write(&file, whole).unwrap();
        }
        assert_eq!(kinds.len(), 8, "{kinds:?}");
        site.whole().await;
    });
}

#[test]
fn a_changed_byte_in_a_large_file_is_corrupt_and_never_a_wrong_answer() {
    run(async {
        let site = Site::folder();
        let main = site.create().await;
        main.write_a_file(numbered(0..20_000, 7)).await;
        let (query, mut refused) = ("SELECT max(id), min(email), sum(age) FROM Person", 0);
        let right = main.sql(query).await;
        let (object, size) = site
            .objects("tables")
            .await
            .into_iter()
            .filter(|(path, _)| path.ends_with(".lance"))
            .max_by_key(|(_, size)| *size)
            .unwrap();
        let file = site.scratch("store").join(&object);
        let whole = std::fs::read(&file).unwrap();
        assert!(size > 256 << 10);
        for position in (0..whole.len()).step_by(whole.len() / 8) {
            let mut changed = whole.clone();
            changed[position] ^= 1;
            std::fs::write(&file, changed).unwrap();
            match site.open().await.snapshot().await.sql(query).await {
                Ok(answer) => assert_eq!(answer.rows::<serde_json::Value>().unwrap(), right),
                Err(error) => {
                    assert_eq!(error.detail("object"), Some(&json!(object)), "{error:?}");
                    refused += 1;
                }
            }
        }
        assert!(refused >= 8, "{refused}");
    });
}

#[test]
fn damage_to_a_merge_base_is_named_and_does_not_pass_for_expiry() {
    run(async {
        let site = Site::folder().with(a_file_a_commit);
        let main = site.create().await;
        main.write(only(&["ada", "bo"])).await;
        let files = site.objects("tables").await;
        let side = main.fork("side").await;
        side.write(only(&["ada", "cy"])).await;
        main.write(only(&["bo", "di"])).await;
        site.clean_up_for_good().await;
        let object = files
            .keys()
            .find(|object| object.ends_with(".lance"))
            .unwrap();
        std::fs::write(site.scratch("store").join(object), "cut").unwrap();
        let fresh = site.open().await;
        let damaged = fresh.store.verify().await.unwrap().damaged;
        assert_eq!(
            Vec::from_iter(damaged.iter().map(|damage| &damage.object)),
            [object]
        );
        assert_eq!(
            code(&fresh.main.merge("side").await),
            Some(ErrorCode::Corrupt)
        );
    });
}
