//! What keys cost in a table of large fragments, each of which has a filter.

use std::ops::Range;

use ferryline::{ErrorCode, Write};
use serde_json::json;

use crate::support::*;

const ROWS: u64 = 3 * 8192;

fn id(number: u64) -> String {
    let mix = |factor: u128| u128::from(number + 1).wrapping_mul(factor);
    format!(
        "{:032x}{:032x}",
        mix(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835),
        mix(0xda94_2042_e4dd_58b5_2360_ed05_1fc6_5da5)
    )
}

fn notes(numbers: Range<u64>) -> Write {
    Write::new().insert(
        "Note",
        Vec::from_iter(numbers.map(|n| json!({"id": id(n)}))),
    )
}

/// Three large fragments, and a head that needs no completion.
async fn filled(site: Site) -> Site {
    let site = site
        .with(countable)
        .with(|s| (s.stage_bytes, s.fragment_bytes) = (1024, 256 << 10));
    let handle = site.create().await;
    handle.write(notes(0..ROWS)).await;
    assert_eq!(handle.fragments("Note").await, 3);
    site
}

fn reads_of(requests: &[Request], extension: &str) -> Vec<Request> {
    let is_wanted = |request: &&Request| {
        gets(request)
            && request.path.as_ref().starts_with("tables/")
            && request.path.extension() == Some(extension)
    };
    requests.iter().filter(is_wanted).cloned().collect()
}

on_disk_and_s3!(a_cold_insert_reads_one_page_of_each_filter_and_no_key);

async fn a_cold_insert_reads_one_page_of_each_filter_and_no_key(site: Site) {
    let site = filled(site).await;
    let cold = site.open().await;
    cold.write(notes(ROWS..ROWS + 1)).await;
    let requests = cold.tap.take();
    assert_eq!(reads_of(&requests, "lance"), []);
    let sizes = reads_of(&requests, "keys")
        .into_iter()
        .map(|get| get.range.unwrap().count());
    assert_eq!(Vec::from_iter(sizes), [4096; 3]);
}

#[test]
fn inserts_go_on_without_reading_when_the_keys_outgrow_the_index_budget() {
    run(async {
        let site = filled(Site::memory())
            .await
            .with(|s| s.index_cache_bytes = ROWS as usize * 64 / 10);
        let handle = site.open().await;
        handle.write(notes(ROWS..ROWS + 10)).await;
        assert_eq!(reads_of(&handle.tap.take(), "keys").len(), 3);
        for number in ROWS + 10..ROWS + 20 {
            handle.write(notes(number..number + 1)).await;
        }
        assert!(handle.tap.take().iter().all(puts));
    });
}

#[test]
fn a_stored_key_is_found_by_reading_only_its_fragment_whatever_the_budgets() {
    run(async {
        let site = filled(Site::memory()).await;
        for budget in [0, 1 << 30] {
            let cold = site
                .clone()
                .with(|s| (s.index_cache_bytes, s.filter_cache_bytes) = (budget, budget))
                .open()
                .await;
            for number in [0, 8192, ROWS - 1] {
                assert_eq!(
                    cold.refusal(notes(number..number + 1)).await.code(),
                    ErrorCode::Constraint
                );
                let mut files = Vec::from_iter(
                    reads_of(&cold.tap.take(), "lance")
                        .into_iter()
                        .map(|get| get.path),
                );
                files.dedup();
                assert_eq!(files.len(), 1);
            }
        }
        let deleted = site
            .open()
            .await
            .write(Write::new().delete("Note", [id(5)]))
            .await
            .deleted;
        let inserted = site.open().await.write(notes(5..6)).await.inserted;
        assert_eq!((deleted, inserted), (1, 1));
    });
}

#[test]
fn a_damaged_filter_lets_no_key_in_twice_and_verify_names_it() {
    run(async {
        let site = filled(Site::folder()).await;
        let filters = site
            .files()
            .into_iter()
            .filter(|file| file.extension().is_some_and(|e| e == "keys"));
        let filters = Vec::from_iter(filters);
        std::fs::write(
            &filters[0],
            vec![0; filters[0].metadata().unwrap().len() as usize],
        )
        .unwrap();
        std::fs::write(&filters[1], b"").unwrap();
        std::fs::remove_file(&filters[2]).unwrap();
        let cold = site.open().await;
        for number in [0, 8192, ROWS - 1] {
            assert_eq!(
                cold.refusal(notes(number..number + 1)).await.code(),
                ErrorCode::Constraint
            );
        }
        cold.write(notes(ROWS..ROWS + 1)).await;
        assert_eq!(cold.store.verify().await.unwrap().damaged.len(), 3);
    });
}

#[test]
fn cleanup_keeps_the_filters_of_live_files_and_removes_the_rest() {
    run(async {
        let site = filled(Site::memory()).await;
        let handle = site.open().await;
        let filters = async || {
            site.objects("tables")
                .await
                .keys()
                .filter(|path| path.ends_with(".keys"))
                .count()
        };
        handle.store.cleanup().keep(1).await.unwrap();
        assert_eq!(filters().await, 3);
        handle
            .write(Write::new().overwrite("Note", json!({})))
            .await;
        handle.store.cleanup().keep(1).await.unwrap();
        assert_eq!(filters().await, 0);
    });
}

#[test]
fn a_lookup_that_is_still_open_keeps_no_index_for_others_beyond_the_budget() {
    run(async {
        let site = filled(Site::memory())
            .await
            .with(|s| s.index_cache_bytes = 10_000);
        let handle = site.open().await;
        let bytes_of_a_get = async || {
            handle.tap.take();
            handle.get("Note", id(1)).await.unwrap();
            let reads = reads_of(&handle.tap.take(), "lance").into_iter();
            reads
                .filter_map(|get| get.range)
                .map(Iterator::count)
                .sum::<usize>()
        };
        let alone = bytes_of_a_get().await;
        let beside = handle.main.transact(async |tx| {
            tx.find("Note", [id(0)]).await?;
            Ok::<_, ferryline::Error>(bytes_of_a_get().await)
        });
        assert!(alone > 256 << 10);
        assert_eq!(beside.await.unwrap().value, alone);
    });
}
