//! Writes, loads and compactions that a schema change overtakes, and the other way round.

use ferryline::{Applied, ErrorCode, Load, Loaded, Mode, Result, Schema, Write};
use serde_json::json;

use crate::schema::changes::{ADD_CITY, AGE, DROP_AGE, DROP_NOTE, UNIQUE_AGES};
use crate::support::*;

async fn queue_change(handle: &Handle, edits: &[(&str, &str)]) -> Watched<Applied> {
    let change = handle.alter(edits).allow_drop(true).into_future();
    Watched::new(change).queued().await
}

#[test]
fn a_write_that_was_prepared_under_the_old_schema_is_prepared_again() {
    for is_foreign in [false, true] {
        run(async {
            let site = Site::memory();
            let (handle, other) = (site.create().await, site.open().await);
            handle.write(set_age("ada", 1)).await;
            let edits = [ADD_CITY, UNIQUE_AGES, DROP_NOTE];
            let blocker = handle.block_with(link("ada", "ada")).await;
            let mut change = None;
            match is_foreign {
                true => drop(other.alter(&edits).allow_drop(true).await.unwrap()),
                false => change = Some(queue_change(&handle, &edits).await),
            }
            let mut writes = Vec::new();
            for write in [
                set_age("bo", 2),
                set_age("cy", 1),
                Write::new().insert("Note", json!({})),
            ] {
                writes.push(handle.queue(write).await);
            }
            let change = futures::future::OptionFuture::from(change);
            let (_, change, answers) = tokio::join!(
                blocker.release(),
                change,
                futures::future::join_all(&mut writes)
            );
            assert!(change.is_none_or(|change| change.unwrap().applied));
            let expected = [None, Some(ErrorCode::Constraint), Some(ErrorCode::NotFound)];
            assert_eq!(Vec::from_iter(answers.iter().map(code)), expected);
            assert!(writes.iter().all(|write| write.runs() > 1));
            assert_eq!(other.graph().await, "ada:1 bo:2 ada>ada");
        });
    }
}

#[test]
fn a_stale_handle_can_write_a_column_that_another_process_added() {
    run(async {
        let site = Site::memory();
        let handle = site.create().await;
        handle.head().await;
        site.open().await.alter(&[ADD_CITY]).await.unwrap();
        let row = json!({"id": "a", "city": "Oslo"});
        let mut write = handle.start(Write::new().insert("Person", row));
        (&mut write).await.unwrap();
        assert_eq!(write.runs(), 2, "the first run meets the old schema");
        assert_eq!(handle.column("SELECT city FROM Person").await, ["Oslo"]);
    });
}

#[test]
fn a_constraint_is_checked_again_if_a_write_gets_ahead_of_it() {
    run(async {
        let handle = Site::memory().create().await;
        handle.write(set_age("ada", 1)).await;
        let blocker = handle.block_with(set_age("bo", 1)).await;
        let mut change = queue_change(&handle, &[UNIQUE_AGES]).await;
        blocker.release().await;
        assert_eq!(code(&(&mut change).await), Some(ErrorCode::Constraint));
        assert_eq!(change.runs(), 2);
        handle.write(set_age("cy", 1)).await;
        assert_eq!(handle.graph().await, "ada:1 bo:1 cy:1");
    });
}

#[test]
fn a_constraint_is_added_while_64_writers_keep_its_table_busy() {
    run(async {
        let handle = Site::memory().create().await;
        let crowd = Crowd::start(&handle).await;
        // Left to chance, the change could slip in between two of the crowd's commits.
        let blocker = handle.block_with(set_age("ahead", 1)).await;
        let mut change = queue_change(&handle, &[UNIQUE_AGES, ADD_CITY]).await;
        blocker.release().await;
        assert!((&mut change).await.unwrap().applied);
        assert!(change.runs() > 1);
        assert_eq!(crowd.stop().await + 1, handle.ids().await.len() as u64);
        let twin = handle.refusal(set_age("twin", 1)).await;
        assert_eq!(twin.code(), ErrorCode::Constraint);
    });
}

#[test]
fn staged_rows_keep_their_values_when_a_column_is_dropped_and_added_again() {
    run(async {
        let site = Site::memory().with(|settings| settings.stage_bytes = 1);
        let (handle, other) = (site.create().await, site.open().await);
        let mut gate = handle.tap.hold(When::Before, first(commits));
        let mut write = handle.queue(set_age("ada", 36)).await;
        gate.reached(1).await;
        other.alter(&[DROP_AGE]).allow_drop(true).await.unwrap();
        other.alter(&[]).await.unwrap();
        gate.open();
        (&mut write).await.unwrap();
        assert_eq!(write.runs(), 2, "the schema only looks the same");
        assert_eq!(other.age("ada").await, Some(36));
    });
}

/// Loads `csv`, and lets another process change the schema after the file has been read.
async fn overtaken_load(
    site: &Site,
    csv: &str,
    (mode, rejects): (Mode, bool),
    edit: (&str, &str),
) -> Result<Loaded> {
    let (handle, other) = (site.create().await, site.open().await);
    let mut gate = handle.tap.hold(When::Before, commits);
    let overtake = async {
        gate.reached(1).await;
        other.alter(&[edit]).allow_drop(true).await.unwrap();
        gate.open();
    };
    let load = Load::file("Person", site.file("in.csv", csv));
    let load = load.mode(mode).rejects(rejects);
    tokio::join!(handle.main.load(load), overtake).0
}

#[test]
fn a_load_ends_as_if_it_had_begun_after_the_schema_change() {
    let (aged, ageless) = ("id,email,age\na,,1\nb,,1\n", "id,email\na,\nb,\n");
    let (invalid, required) = (ErrorCode::Invalid, (AGE, "age = 'int64'"));
    for stage_bytes in [1, 1 << 20] {
        for (csv, mode, edit, expected) in [
            (
                aged,
                Mode::Insert,
                DROP_NOTE,
                Ok(json!({"id": "b", "email": null, "age": 1})),
            ),
            (
                aged,
                Mode::Insert,
                ADD_CITY,
                Ok(json!({"id": "b", "email": null, "city": null, "age": 1})),
            ),
            (
                ageless,
                Mode::Insert,
                DROP_AGE,
                Ok(json!({"id": "b", "email": null})),
            ),
            (aged, Mode::Insert, DROP_AGE, Err((invalid, None))),
            (aged, Mode::Upsert, ADD_CITY, Err((invalid, Some(1)))),
            (ageless, Mode::Insert, required, Err((invalid, Some(2)))),
            (
                aged,
                Mode::Insert,
                UNIQUE_AGES,
                Err((ErrorCode::Constraint, Some(3))),
            ),
        ] {
            run(async {
                let site = Site::memory().with(|settings| settings.stage_bytes = stage_bytes);
                let found = match overtaken_load(&site, csv, (mode, false), edit).await {
                    Ok(_) => Ok(site.open().await.get("Person", "b").await.unwrap()),
                    Err(error) => {
                        Err((error.code(), error.detail("line").and_then(|l| l.as_u64())))
                    }
                };
                assert_eq!(found, expected, "{edit:?}");
            });
        }
    }
}

#[test]
fn a_load_sets_aside_no_row_by_a_schema_that_is_gone() {
    let (malformed, ageless) = ("id,age\na,1\nb,x\n", "id,age\na,1\nb,\n");
    for (csv, edit, expected) in [
        (malformed, DROP_NOTE, None),
        (malformed, ADD_CITY, Some(ErrorCode::Conflict)),
        (ageless, (AGE, "age = 'int64'"), Some(ErrorCode::Conflict)),
    ] {
        let site = Site::memory();
        let loaded = run(overtaken_load(&site, csv, (Mode::Insert, true), edit));
        assert_eq!(code(&loaded), expected, "{edit:?}");
    }
}

#[test]
fn a_load_stores_no_value_that_only_the_old_schema_would_give() {
    let item = |more: &str| format!("[node.Item]\nkey = ['id']\ncolumns.id = 'int64'\n{more}");
    let [plain, old, new] = ["", "defaults.state = 'old'", "defaults.state = 'new'"]
        .map(|default| format!("columns.state = 'string?'\n{default}"));
    let (single, double) = ("columns.x = 'float32?'", "columns.x = 'float64?'");
    for (before, after) in [
        (&*old, &*new),
        (&old, ""),
        (&old, &plain),
        (&plain, &new),
        (single, double),
        ("", double),
    ] {
        run(async {
            let site = Site::memory();
            let (handle, other) = (site.create_with(&item(before)).await, site.open().await);
            let schema = Schema::from_toml(&item(after)).unwrap();
            let overtake = async {
                _ = other
                    .main
                    .apply_schema(schema)
                    .allow_drop(true)
                    .await
                    .unwrap()
            };
            let load = Load::file("Item", site.file("in.csv", "id,x\n1,0.1\n")).ignore_extra(true);
            let loaded = paused_at(
                handle.tap.hold(When::Before, commits),
                handle.main.load(load),
                overtake,
            )
            .await;
            assert_eq!(code(&loaded), Some(ErrorCode::Conflict), "{before} {after}");
        });
    }
}

#[test]
fn a_compaction_lands_only_on_the_columns_that_it_copied() {
    for (edits, fragments) in [
        (vec![DROP_AGE], 16),
        (vec![("Person", "Other"), ("Knows", "Met")], 0),
        (vec![UNIQUE_AGES], 1),
    ] {
        run(async {
            let site = Site::memory().with(a_file_a_commit);
            let handle = site.create().await;
            let mut output = handle
                .tap
                .hold(When::Before, nth(|put| put == 16, data_puts));
            for number in 0..16 {
                handle.write(set_age(number.to_string(), number)).await;
            }
            output.reached(1).await;
            let other = site
                .clone()
                .with(|s| s.compaction_fragments = 1000)
                .open()
                .await;
            for edits in [&edits[..], &[]] {
                other.alter(edits).allow_drop(true).await.unwrap();
            }
            handle.head().await;
            output.open();
            handle.store.close().await.unwrap();
            assert_eq!(other.fragments("Person").await, fragments);
            assert_eq!(other.age("3").await, (fragments == 1).then_some(3));
        });
    }
}
