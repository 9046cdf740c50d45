//! Stock Lance reads any commit that is handed out, for as long as that commit is retained.

use std::time::{Duration, SystemTime};

use super::*;

/// Its people are `ada` in a data file, where `bo` is dead, and `cy` in the tail.
async fn with_a_tail(site: &Site) -> Handle {
    let main = site.create().await;
    main.write_a_file(Write::new().insert("Person", people(["ada", "bo"])))
        .await;
    main.write(insert("cy").delete("Person", ["bo"])).await;
    main
}

fn manifests(site: &Site) -> Vec<Vec<u8>> {
    let mut files = site.files();
    files.retain(|file| file.extension() == Some("manifest".as_ref()));
    Vec::from_iter(files.iter().map(|file| std::fs::read(file).unwrap()))
}

async fn read_only(site: &Site) -> (Handle, Gate) {
    let reader = site.open().await;
    let refusal = reader.tap.fail(When::Before, Fault::Refused, puts);
    (reader, refusal)
}

#[test]
fn it_makes_no_commit_and_is_done_once_for_everyone() {
    run(async {
        let site = Site::folder();
        let (main, other) = (with_a_tail(&site).await, site.open().await);
        let table = other.table("Person").await;
        assert_eq!(
            (in_stock_lance(&table).await, table.commit),
            (vec!["ada".into(), "cy".into()], main.head().await)
        );
        assert!(!other.tap.take().iter().any(commits));

        let (reader, _refusal) = read_only(&site).await;
        assert_eq!(reader.table("Person").await, table);
        main.tap.take();
        main.checkpoint().await;
        assert!(!main.tap.take().iter().any(table_puts));
        assert_eq!(site.whole().await.table("Person").await, table);
    });
}

#[test]
fn two_processes_at_once_and_a_cleanup_between_their_steps_give_one_readable_version() {
    run(async {
        for finishes_first in [false, true] {
            let site = Site::folder();
            let (main, other) = (with_a_tail(&site).await, site.open().await);
            let (mut theirs, mut stored) = (None, Vec::new());
            let meanwhile = async {
                if finishes_first {
                    theirs = Some(other.table("Person").await);
                }
                site.time.skip(A_LONG_TIME).await;
                other.store.cleanup().await.unwrap();
                stored = manifests(&site);
            };
            let gate = main.tap.hold(When::Before, materializations);
            let ours = paused_at(gate, main.table("Person"), meanwhile).await;
            let now = manifests(&site);
            assert!(
                stored.iter().all(|bytes| now.contains(bytes)),
                "one was replaced"
            );
            assert_eq!(in_stock_lance(&ours).await, ["ada", "cy"]);
            assert_eq!(theirs.unwrap_or(other.table("Person").await), ours);
        }
    });
}

#[test]
fn it_stays_readable_through_compaction_until_its_commit_expires() {
    run(async {
        let site = Site::folder();
        let main = with_a_tail(&site).await;
        let table = main.table("Person").await;
        main.main.optimize().await.unwrap();
        site.clean_up_for_good().await;
        assert_eq!(in_stock_lance(&table).await, ["ada", "cy"]);
        let holders = main.store.usage().await.unwrap().refs;
        assert!(
            holders
                .iter()
                .any(|holder| holder.kind == ferryline::HolderKind::HandOut)
        );

        main.write(insert("di")).await;
        site.clean_up_for_good().await;
        let manifest = format!("d{}.manifest", table.version);
        let is_left = |file: &std::path::PathBuf| {
            file.ends_with(&manifest) || file.extension() == Some("handed".as_ref())
        };
        assert!(!site.files().iter().any(is_left));
    });
}

#[test]
fn what_is_found_under_its_number_is_taken_only_if_it_is_its_own_and_whole() {
    run(async {
        for damage in [
            "another version",
            "flipped manifest",
            "flipped data",
            "lost deletions",
        ] {
            let site = Site::folder();
            let (main, other) = (with_a_tail(&site).await, site.open().await);
            let (before, first) = (site.files(), other.table("Person").await);
            let new = |extension: &str| {
                let is_new = |file: &std::path::PathBuf| {
                    !before.contains(file) && file.extension() == Some(extension.as_ref())
                };
                site.files().into_iter().find(is_new).unwrap()
            };
            let flip = |file| {
                let mut bytes = std::fs::read(&file).unwrap();
                bytes[10] ^= 1;
                std::fs::write(file, bytes).unwrap();
            };
            match damage {
                "another version" => {
                    let mut older = before
                        .iter()
                        .filter(|file| file.parent() == new("manifest").parent());
                    std::fs::copy(older.next_back().unwrap(), new("manifest")).unwrap();
                }
                "flipped manifest" => flip(new("manifest")),
                "flipped data" => flip(new("lance")),
                _ => std::fs::remove_file(new("bin")).unwrap(),
            }
            main.checkpoint().await;
            let table = site.whole().await.table("Person").await;
            assert_eq!(table.version, first.version + 1, "{damage}");
            assert_eq!(in_stock_lance(&table).await, ["ada", "cy"]);
        }
    });
}

#[test]
fn a_process_that_cannot_write_waits_for_a_checkpoint_that_was_cut_after_its_probe() {
    run(async {
        let site = Site::folder();
        let (main, (reader, mut refusal)) = (with_a_tail(&site).await, read_only(&site).await);
        let mut asking = None;
        let meanwhile = async {
            main.write(insert("di")).await;
            let head = reader.snapshot().await;
            asking = Some(tokio::spawn(async move { head.tables().await }));
            refusal.reached(1).await;
        };
        paused_at(
            main.tap.hold(When::After, materializations),
            main.checkpoint(),
            meanwhile,
        )
        .await;
        // It has seen the checkpoint that was cut too early by the time that it looks for a third time.
        let probes =
            |request: &Request| gets(request) && request.path.as_ref().starts_with("__manifest");
        let third = reader.tap.hold(When::Before, nth(|n| n == 2, probes));
        let another = async {
            main.write(insert("ed")).await;
            main.checkpoint().await;
        };
        let tables = paused_at(third, asking.unwrap(), another).await;
        let table = tables.unwrap().unwrap().remove(0);
        assert_eq!(table.commit, main.head().await);
        assert_eq!(in_stock_lance(&table).await, ["ada", "cy", "di", "ed"]);
    });
}

#[test]
fn it_says_so_if_none_comes_and_can_still_scan_and_read_a_tag() {
    run(async {
        let site = Site::folder();
        let main = with_a_tail(&site).await;
        let impatient = site.with(|settings| settings.checkpoint_delay = Duration::from_millis(1));
        let (reader, _refusal) = read_only(&impatient).await;
        for at in ["main".to_owned(), main.head().await.to_string()] {
            let snapshot = reader.store.snapshot(at).await.unwrap();
            let error = snapshot.tables().await.unwrap_err();
            assert_eq!(error.code(), ErrorCode::Misconfigured);
            assert!(
                error.message().contains("not stored as plain Lance yet"),
                "{error}"
            );
            let scanned = snapshot
                .scanner("Person")
                .await
                .unwrap()
                .try_into_batch()
                .await;
            assert_eq!(scanned.unwrap().num_rows(), 2);
        }
        main.store.create_tag("v1", "main").await.unwrap();
        main.write(insert("di")).await;
        let tagged = reader
            .store
            .snapshot("v1")
            .await
            .unwrap()
            .tables()
            .await
            .unwrap();
        assert_eq!(in_stock_lance(&tagged[0]).await, ["ada", "cy"]);
    });
}

#[test]
fn numbers_rise_along_a_branch_through_restores_merges_and_a_clock_that_goes_back() {
    run(async {
        let site = Site::memory();
        let main = with_a_tail(&site).await;
        let (early, side) = (main.head().await, main.fork("side").await);
        side.write(insert("di")).await;
        let slow = site
            .builder()
            .clock(|| SystemTime::UNIX_EPOCH)
            .open()
            .await
            .unwrap()
            .branch("main");
        let mut numbers = vec![main.table("Person").await.version];
        for step in 0..7 {
            match step {
                0 => drop(slow.write(insert("ed")).await.unwrap()),
                1 => drop(main.main.restore(early).await.unwrap()),
                2 => drop(slow.merge("side").await.unwrap()),
                3 => drop(main.main.optimize().await.unwrap()),
                4 => drop(slow.restore(early).await.unwrap()),
                5 => {
                    main.apply("[node.Other]").allow_drop(true).await.unwrap();
                    slow.restore(early).await.unwrap();
                }
                _ => drop(slow.write(insert("fay")).await.unwrap()),
            }
            numbers.push(main.table("Person").await.version);
        }
        assert!(numbers.is_sorted_by(|one, next| one < next), "{numbers:?}");
    });
}

const READ_WITH_DUCKDB_AND_POLARS: &str = r#"
import json, sys, duckdb, lance, polars
people = lance.dataset(sys.argv[1], version=int(sys.argv[2]))
by_duckdb = [id for (id,) in duckdb.sql("SELECT id FROM people ORDER BY id").fetchall()]
by_polars = polars.scan_pyarrow_dataset(people).sort("id").collect()["id"].to_list()
print(json.dumps([by_duckdb, by_polars]))
"#;

#[test]
fn duckdb_and_polars_read_a_commit_that_has_a_tail() {
    let Some(python) = optional("FERRYLINE_TEST_PYTHON", "a Python with pylance") else {
        return;
    };
    let site = Site::folder();
    run(with_a_tail(&site));
    let table = site.cli(&["tables", "--json"]).json()["tables"][0].take();
    let [uri, version] = ["uri", "version"].map(|name| table[name].as_str().unwrap());
    let mut reader = site.command(python);
    reader.args(["-c", READ_WITH_DUCKDB_AND_POLARS, uri, version]);
    assert_eq!(
        Ran::of(reader.spawn().unwrap()).json(),
        json!([["ada", "cy"], ["ada", "cy"]])
    );
}
