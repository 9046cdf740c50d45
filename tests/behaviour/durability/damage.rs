//! Damaged objects give `corrupt` or go unnoticed. They never give a wrong answer or a panic.

use ferryline::object_store::ObjectStoreExt;
use ferryline::{ErrorCode, Load, Result, Write};
use serde_json::{Value, json};

use crate::support::*;

/// Everything that reads can say about the people.
async fn read_all(site: &Site) -> [Result<Value>; 2] {
    let snapshot = async || site.builder().open().await?.snapshot("main").await;
    let by_sql = async {
        snapshot()
            .await?
            .sql("SELECT * FROM Person ORDER BY id")
            .await
    };
    let by_key = async { snapshot().await?.get("Person", ["ada", "bo", "p77"]).await };
    [
        by_sql.await.map(|rows| json!(rows)),
        by_key.await.map(|rows| json!(rows)),
    ]
}

#[test]
fn each_object_truncated_flipped_or_removed_in_turn() {
    run(async {
        let site = Site::folder();
        let handle = site.create().await;
        handle.add_people(&["ada", "bo", "cy"]).await;
        handle.checkpoint().await;
        handle.write_a_file(set_age("bo", 17)).await;
        handle.write(set_age("cy", 5)).await;
        handle.write(Write::new().insert("Note", json!({}))).await;
        let expected = read_all(&site).await;
        let is_head = |file: &std::path::Path| file.ends_with("18446744073709551608.manifest");

        let mut noticed = 0;
        for file in site.files() {
            let whole = std::fs::read(&file).unwrap();
            let mut flipped = whole.clone();
            flipped[whole.len() / 2] ^= 1;
            for damaged in [
                Some(&whole[..whole.len() / 2]),
                Some(&[]),
                Some(&flipped),
                None,
            ] {
                match damaged {
                    Some(bytes) => std::fs::write(&file, bytes).unwrap(),
                    // Nothing can tell a store without these from an older one, or from none.
                    None if is_head(&file) || file.extension() == Some("json".as_ref()) => continue,
                    None => std::fs::remove_file(&file).unwrap(),
                }
                for (found, expected) in read_all(&site).await.iter().zip(&expected) {
                    let is_corrupt = code(found) == Some(ErrorCode::Corrupt);
                    assert!(is_corrupt || found == expected, "{file:?}: {found:?}");
                    noticed += usize::from(is_corrupt);
                }
                std::fs::write(&file, &whole).unwrap();
            }
        }
        // The registry and the head, 3 ways. A checkpoint, a version of its tail, a table manifest, two
        // data files and a deletion file, 4 ways. Each by two reads.
        assert_eq!(noticed, 2 * (2 * 3 + 6 * 4));
    });
}

#[test]
fn a_large_file_that_is_read_in_ranges_is_found_truncated() {
    run(async {
        let site = Site::folder().with(|settings| settings.stage_bytes = 1024);
        let handle = site.create().await;
        let email = |n: u128| n.wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
        let rows: String = (0..20_000)
            .map(|n| format!("p{n},{:x}\n", email(n)))
            .collect();
        let file = site.file("big.csv", format!("id,email\n{rows}"));
        handle.main.load(Load::file("Person", file)).await.unwrap();
        let size = |file: &std::path::PathBuf| file.metadata().unwrap().len();
        let data = site
            .files()
            .into_iter()
            .filter(|file| file.extension().is_some_and(|e| e == "lance"))
            .max_by_key(size)
            .unwrap();
        let whole = std::fs::read(&data).unwrap();
        assert!(whole.len() > 256 << 10);
        for length in [whole.len() - 1, 100] {
            std::fs::write(&data, &whole[..length]).unwrap();
            for found in read_all(&site).await {
                assert_eq!(code(&found), Some(ErrorCode::Corrupt), "{length}");
            }
        }
    });
}

#[test]
fn a_damaged_table_fails_only_the_writes_to_it() {
    run(async {
        let site = Site::folder();
        let writer = site.create().await;
        let data = writer.write_a_file(insert("ada")).await;
        let note = || Write::new().insert("Note", json!({}));
        writer.write(note()).await;
        std::fs::write(site.scratch("store").join(data.as_ref()), "garbage").unwrap();

        let handle = site.open().await;
        let (person, note) = tokio::join!(
            handle.main.write(set_age("bo", 1)),
            handle.main.write(note())
        );
        assert_eq!(
            (code(&person), code(&note)),
            (Some(ErrorCode::Corrupt), None)
        );
    });
}

#[test]
fn a_table_that_cannot_be_read_after_a_lost_race_fails_only_its_own_writers() {
    run(async {
        let site = Site::memory();
        let (handle, rival) = (site.create().await, site.open().await);
        let note = || Write::new().upsert("Note", json!({}));
        let blocker = handle.block().await;
        let writes = [
            handle.queue(set_age("bo", 1)).await,
            handle.queue(note()).await,
        ];
        let lost = rival.write_a_file(insert("ada")).await;
        rival.write(note()).await;
        site.memory.as_ref().unwrap().delete(&lost).await.unwrap();
        let (_, answers) = tokio::join!(blocker.release(), futures::future::join_all(writes));
        assert_eq!(
            Vec::from_iter(answers.iter().map(code)),
            [Some(ErrorCode::Corrupt), None]
        );
    });
}

#[test]
fn a_damaged_fragment_does_not_stop_the_others_being_compacted() {
    Recorder::isolated(async |metrics| {
        let site = Site::memory().with(|settings| settings.row_cache_bytes = 0);
        let handle = site.create().await;
        let lost = handle.write_a_file(insert("ada")).await;
        site.memory.as_ref().unwrap().delete(&lost).await.unwrap();
        let mut ids = 0..;
        while metrics.count("compactions_total{landed}") == 0 {
            handle
                .write_a_file(insert(ids.next().unwrap().to_string()))
                .await;
        }
        assert_eq!(metrics.count("compactions_total{failed}"), 1);
    });
}

#[test]
fn a_listing_names_the_branch_that_is_damaged() {
    run(async {
        let site = Site::memory();
        let handle = site.create().await;
        handle.fork("bad").await;
        let version = handle.tap.take().into_iter().rfind(commits).unwrap().path;
        site.memory
            .as_ref()
            .unwrap()
            .put(&version, "garbage".into())
            .await
            .unwrap();
        let error = handle.store.branches("").await.unwrap_err();
        assert_eq!(
            (error.code(), error.detail("branch")),
            (ErrorCode::Corrupt, Some(&json!("bad")))
        );
        assert_eq!(handle.store.branches("m").await.unwrap().len(), 1);
    });
}
