//! What keys and unique values cost in a table of large fragments, which have filters and stored indexes.

use std::ops::Range;

use ferryline::{ErrorCode, Set, Write};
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
fn a_stored_key_is_found_by_reading_one_block_whatever_the_budgets() {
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
                let requests = cold.tap.take();
                assert_eq!(
                    [
                        reads_of(&requests, "lance").len(),
                        reads_of(&requests, "index").len()
                    ],
                    [0, 1]
                );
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
                .filter(|path| path.contains("/_keys/"))
                .count()
        };
        handle.store.cleanup().keep(1).await.unwrap();
        assert_eq!(filters().await, 6);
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
            let reads = reads_of(&handle.tap.take(), "index").into_iter();
            reads
                .filter_map(|get| get.range)
                .map(Iterator::count)
                .sum::<usize>()
        };
        let alone = bytes_of_a_get().await;
        let beside = handle.main.transact(async |tx| {
            tx.find("Note", [id(1)]).await?;
            Ok::<_, ferryline::Error>(bytes_of_a_get().await)
        });
        assert!(alone > 0);
        assert_eq!(beside.await.unwrap().value, alone);
    });
}

const USERS: &str = "node.User = { columns = { mail = 'string?', n = 'int64' }, unique = [['mail']] }\nnode.Note.columns.text = 'string?'";

fn user(number: u64, mail: u64) -> serde_json::Value {
    json!({"id": id(number), "mail": id(ROWS * 2 + mail), "n": 0})
}

fn put_user(number: u64, mail: u64) -> Write {
    Write::new().upsert("User", user(number, mail))
}

async fn with_users(site: Site, schema: &str) -> Site {
    let site = site
        .with(countable)
        .with(|s| (s.stage_bytes, s.fragment_bytes) = (1024, 256 << 10));
    let handle = site.create_with(schema).await;
    handle
        .write_a_file(Write::new().insert("User", Vec::from_iter((0..ROWS).map(|n| user(n, n)))))
        .await;
    assert_eq!(handle.fragments("User").await, 3);
    site
}

/// Every way in which a write can meet a stored unique value.
async fn assert_mail_is_unique(handle: &Handle) {
    for number in [0, 8192, ROWS - 1] {
        assert_eq!(
            handle
                .refusal(put_user(ROWS, number))
                .await
                .detail("constraint"),
            Some(&json!("unique"))
        );
        assert_eq!(
            handle.refusal(put_user(77, number)).await.code(),
            ErrorCode::Constraint
        );
        assert_eq!(handle.write(put_user(number, number)).await.updated, 1);
    }
    assert_eq!(
        handle
            .write(put_user(1, 9000).upsert("User", user(9000, 1)))
            .await
            .updated,
        2
    );
    assert_eq!(
        handle
            .write(put_user(ROWS, 2).delete("User", [id(2)]))
            .await
            .inserted,
        1
    );
}

#[test]
fn unique_values_are_checked_without_reading_their_column() {
    run(async {
        let site = with_users(Site::memory(), USERS)
            .await
            .with(|s| s.index_cache_bytes = 0);
        let cold = site.open().await;
        cold.write(put_user(ROWS + 1, ROWS + 1)).await;
        let sizes = Vec::from_iter(
            reads_of(&cold.tap.take(), "index")
                .into_iter()
                .map(|get| get.range.unwrap().count()),
        );
        assert_eq!(sizes, [4096; 3]);
        cold.write(put_user(5, 5)).await;
        assert_eq!(reads_of(&cold.tap.take(), "lance"), []);
        assert_mail_is_unique(&cold).await;
    });
}

#[test]
fn a_damaged_index_lets_no_value_in_twice_and_verify_names_it() {
    run(async {
        let site = with_users(Site::folder(), USERS).await;
        let indexes = Vec::from_iter(
            site.files()
                .into_iter()
                .filter(|file| file.extension().is_some_and(|e| e == "index")),
        );
        std::fs::write(
            &indexes[0],
            vec![0; indexes[0].metadata().unwrap().len() as usize],
        )
        .unwrap();
        std::fs::write(&indexes[1], b"").unwrap();
        std::fs::remove_file(&indexes[2]).unwrap();
        let cold = site.open().await;
        assert_mail_is_unique(&cold).await;
        assert_eq!(cold.store.verify().await.unwrap().damaged.len(), 3);
    });
}

#[test]
fn a_group_that_is_newer_than_the_files_holds_and_optimize_indexes_it() {
    run(async {
        let site = with_users(Site::memory(), &USERS.replace("[['mail']]", "[]")).await;
        site.open().await.apply(USERS).await.unwrap();
        let reads_of_an_insert = async |number| {
            let cold = site.open().await;
            cold.write(put_user(number, number)).await;
            reads_of(&cold.tap.take(), "lance")
                .into_iter()
                .filter(|get| get.path.as_ref().contains('-'))
                .count()
        };
        assert!(reads_of_an_insert(ROWS + 1).await >= 3);
        site.open().await.main.optimize().await.unwrap();
        assert_eq!(reads_of_an_insert(ROWS + 2).await, 0);
        assert_mail_is_unique(&site.open().await).await;
    });
}

#[test]
fn upserts_that_keep_a_unique_value_share_a_commit_but_not_with_one_that_takes_it() {
    run(async {
        let handle = Site::memory().create_with(USERS).await;
        handle.write(put_user(1, 1)).await;
        let commits = handle
            .together([put_user(1, 1), put_user(1, 1), put_user(1, 1)])
            .await
            .into_iter()
            .map(|receipt| receipt.unwrap().commit);
        assert_eq!(std::collections::HashSet::<_>::from_iter(commits).len(), 1);
        let outcomes = handle
            .together([put_user(1, 2).upsert("User", user(2, 1)), put_user(1, 1)])
            .await;
        assert_eq!(
            Vec::from_iter(outcomes.iter().map(code)),
            [None, Some(ErrorCode::Constraint)]
        );
    });
}

#[test]
fn the_operations_of_one_write_make_their_reads_together() {
    run(async {
        let handle = with_users(Site::memory(), USERS).await.open().await;
        let updates = |first: u64| {
            (0..100).fold(Write::new(), |write, nth| {
                write.update(
                    "User",
                    [id(first + nth * 240)],
                    Set::new().expr("n", "n + 1"),
                )
            })
        };
        handle.write(updates(0)).await;
        // Each file's first read is waiting, so no operation has waited for the one before it.
        let mut gate = handle.tap.hold(When::Before, |request: &Request| {
            gets(request) && request.path.extension() == Some("lance")
        });
        let opening = async {
            gate.reached(3).await;
            gate.open()
        };
        assert_eq!(
            tokio::join!(handle.write(updates(1)), opening).0.updated,
            100
        );
        assert_eq!(handle.column("SELECT sum(n) FROM User").await, ["200"]);
    });
}

#[test]
fn a_row_of_a_file_that_was_read_before_takes_no_request_for_metadata() {
    run(async {
        let handle = filled(Site::memory()).await.open().await;
        handle.get("Note", id(1)).await.unwrap();
        let first = reads_of(&handle.tap.take(), "lance").len();
        handle.get("Note", id(4000)).await.unwrap();
        assert!(
            first > 1 && reads_of(&handle.tap.take(), "lance").len() == 1,
            "{first}"
        );
    });
}

#[test]
fn a_unique_group_may_repeat_the_key() {
    run(async {
        let schema = USERS.replace("[['mail']]", "[['mail'], ['id']]");
        let writer = Site::memory()
            .with(|s| s.stage_bytes = 1024)
            .create_with(&schema)
            .await;
        writer
            .write(Write::new().insert("User", Vec::from_iter((0..ROWS).map(|n| user(n, n)))))
            .await;
        assert_mail_is_unique(&writer).await;
    });
}

#[test]
fn a_file_that_rows_are_often_read_from_is_kept_whole_if_its_table_fits() {
    for (budget, is_kept) in [(16 << 20, true), (700 << 10, false)] {
        run(async {
            let handle = filled(Site::memory())
                .await
                .with(|s| s.data_cache_bytes = budget)
                .open()
                .await;
            let is_whole = |get: &Request| get.range.is_none();
            for number in 0..16 {
                assert!(!reads_of(&handle.tap.take(), "lance").iter().any(is_whole));
                handle.get("Note", id(number)).await.unwrap();
            }
            // It is fetched in the background.
            let reads_of_a_get = async || {
                handle.tap.take();
                assert_eq!(handle.get("Note", id(99)).await.unwrap()["id"], id(99));
                reads_of(&handle.tap.take(), "lance").len()
            };
            while is_kept && reads_of_a_get().await > 0 {}
            assert_eq!(reads_of_a_get().await == 0, is_kept);
        });
    }
}
