//! Renaming a column, widening it, and adding one with a default.

use ferryline::arrow::util::display::array_value_to_string;
use ferryline::{ConflictReason, ErrorCode, Index, IndexKind, Set, Write};
use serde_json::json;

use crate::reads::stock_lance::scan;
use crate::support::*;

const BEFORE: &str = "node.Note.columns = { text = 'string?' }
[edge.Next]\nfrom = 'T'\nto = 'T'
[node.T]\nkey = ['id']\nunique = [['uid']]\ncolumns = { id = 'int32', uid = 'string?', n = 'int32?', x = 'float32?' }\n";

fn renamed() -> String {
    BEFORE.replace("uid", "user") + "renamed_columns = { user = 'uid' }\n"
}

fn widened() -> String {
    BEFORE
        .replace("int32", "int64")
        .replace("float32", "float64")
}

fn with_a_default(value: &str) -> String {
    BEFORE.replace("x = ", "status = 'string', x = ")
        + &format!("defaults = {{ status = '{value}' }}\n")
}

fn rows(ids: std::ops::Range<i64>) -> Write {
    Write::new().insert(
        "T",
        Vec::from_iter(ids.map(|id| json!({"id": id, "n": id, "x": 0.5}))),
    )
}

fn set(id: i64, column: &str, value: impl serde::Serialize) -> Write {
    Write::new().update("T", [id], Set::new().value(column, value))
}

/// A large file with a dead row, a small one, and a tail.
async fn seeded(site: &Site) -> Handle {
    let handle = site.create_with(BEFORE).await;
    for write in [
        rows(0..5000),
        set(1, "uid", "u1").insert("Next", json!({"src": 1, "dst": 2})),
    ] {
        handle.write_a_file(write).await;
    }
    handle.write(set(2, "uid", "u2")).await;
    handle
}

/// The rows of `T`, which stock Lance must see alike.
async fn stored(handle: &Handle) -> Vec<String> {
    let texts = |batch: &ferryline::arrow::array::RecordBatch| {
        let row = |row| {
            batch
                .columns()
                .iter()
                .map(|column| array_value_to_string(column, row).unwrap())
                .collect::<Vec<_>>()
                .join(",")
        };
        Vec::from_iter((0..batch.num_rows()).map(row))
    };
    let answer = handle
        .snapshot()
        .await
        .sql("SELECT * FROM T")
        .await
        .unwrap();
    let (mut ours, theirs) = (
        Vec::from_iter(answer.batches().iter().flat_map(texts)),
        scan(&handle.table("T").await).await,
    );
    let columns = |schema: &ferryline::arrow::datatypes::Schema| {
        Vec::from_iter(
            schema
                .fields()
                .iter()
                .map(|f| (f.name().clone(), f.data_type().clone())),
        )
    };
    assert_eq!(columns(answer.schema()), columns(&theirs.schema()));
    let mut theirs = texts(&theirs);
    [&mut ours, &mut theirs].into_iter().for_each(|rows| {
        rows.sort_by_key(|row| row.split(',').next().unwrap().parse::<i64>().unwrap())
    });
    assert_eq!(ours, theirs);
    ours
}

#[test]
fn each_change_is_one_commit_in_which_no_row_changes() {
    for (schema, step, second) in [
        (renamed(), "rename column T.uid to user", "1,u1,1,0.5"),
        (widened(), "widen column T.id to int64", "1,u1,1,0.5"),
        (
            with_a_default("new"),
            "add column T.status",
            "1,u1,1,new,0.5",
        ),
    ] {
        run(async {
            let site = Site::folder();
            let handle = seeded(&site).await;
            let (start, files) = (handle.head().await, site.objects("").await.len());
            let planned = handle.apply(&schema).dry_run(true).await.unwrap();
            assert_eq!(
                (
                    &*planned.changes[0].to_string(),
                    site.objects("").await.len()
                ),
                (step, files)
            );
            handle.apply(&schema).await.unwrap();
            assert!(
                !handle.apply(&schema).await.unwrap().applied,
                "a rename may stay in the file"
            );

            let cold = site.open().await;
            let commits = cold.main.changes().after(start).await.unwrap().commits;
            assert_eq!((commits.len(), &commits[0].changes[..]), (1, &[][..]));
            let all = stored(&cold).await;
            assert_eq!((all.len(), &*all[1]), (5000, second));
            assert_eq!(cold.write(Write::new().delete("T", [2])).await.deleted, 2);
            assert_eq!(cold.refusal(rows(7..8)).await.code(), ErrorCode::Constraint);
            cold.main.optimize().await.unwrap();
            for (from, to) in [(start, cold.head().await), (cold.head().await, start)] {
                assert_eq!(
                    cold.store
                        .diff(from, to)
                        .rows()
                        .await
                        .unwrap()
                        .changes
                        .len(),
                    2,
                    "{step}"
                );
            }
            cold.main.restore(start).await.unwrap();
            assert_eq!(stored(&cold).await[2], "2,u2,2,0.5");
            assert!(cold.store.verify().await.unwrap().damaged.is_empty());
        });
    }
}

#[test]
fn a_renamed_column_keeps_its_index_its_constraint_and_its_place_in_a_diff() {
    run(async {
        let handle = seeded(&Site::memory()).await;
        handle
            .main
            .create_index(Index::new("T", "uid", IndexKind::Btree))
            .await
            .unwrap();
        let start = handle.head().await;
        // Its old name goes to a new column.
        let applied = handle
            .apply(&renamed().replace("x = ", "uid = 'string?', x = "))
            .await
            .unwrap();
        assert_eq!(applied.changes.len(), 2, "{:?}", applied.changes);
        let index = handle.snapshot().await.indexes().await.unwrap().remove(0);
        assert_eq!((&*index.column, index.unindexed_rows), ("user", 0));
        assert_eq!(
            handle.refusal(set(3, "user", "u1")).await.code(),
            ErrorCode::Constraint
        );
        handle.write(set(1, "user", "v")).await;
        let changes = handle
            .store
            .diff(start, "main")
            .rows()
            .await
            .unwrap()
            .changes;
        let images = json!([{"id": 1, "uid": "u1", "n": 1, "x": 0.5}, {"id": 1, "user": "v", "n": 1, "uid": null, "x": 0.5}]);
        assert_eq!(
            (changes.len(), json!([changes[0].before, changes[0].after])),
            (1, images)
        );
    });
}

#[test]
fn a_change_that_would_lose_values_is_refused() {
    run(async {
        let handle = seeded(&Site::memory()).await;
        for schema in [
            BEFORE.replace("n = 'int32?'", "n = 'int16?'"),
            BEFORE.replace("n = 'int32?'", "n = 'uint64?'"),
            BEFORE.replace("x = ", "status = 'string', x = "),
            BEFORE.to_owned() + "renamed_columns = { n = 'x', x = 'n' }",
            renamed().replace("= 'uid'", "= 'uyd'"),
        ] {
            assert_eq!(
                code(&handle.apply(&schema).allow_drop(true).await),
                Some(ErrorCode::Invalid),
                "{schema}"
            );
        }
    });
}

#[test]
fn files_are_written_anew_beside_writers_checkpoints_and_compactions() {
    for (schema, stage_bytes) in [
        (widened(), 1 << 20),
        (with_a_default("new"), 1 << 20),
        (with_a_default("new"), 64),
    ] {
        run(async {
            let site = Site::folder().with(|s| s.stage_bytes = stage_bytes);
            let handle = seeded(&site).await;
            let mut copying = handle.tap.hold(When::Before, first(data_puts));
            let mut change = Watched::new(handle.apply(&schema).into_future());
            tokio::select! { _ = &mut change => unreachable!(), () = copying.reached(1) => {} }
            handle.write_a_file(rows(5000..5100).delete("T", [0])).await;
            handle.write(set(3, "n", -3)).await;
            if stage_bytes == 64 {
                handle.main.optimize().await.unwrap();
            }
            handle.write(set(4, "n", -4)).await;
            let before = handle.head().await;
            copying.open();
            assert!((&mut change).await.unwrap().applied);
            assert_eq!(change.runs(), if stage_bytes == 64 { 2 } else { 1 });
            let all = stored(&site.open().await).await;
            assert!(
                all.len() == 5099 && all[2].starts_with("3,,-3,") && all[3].starts_with("4,,-4,")
            );
            assert!(schema == widened() || all.iter().all(|row| row.contains(",new,")));
            assert_eq!(
                handle
                    .store
                    .diff(before, "main")
                    .rows()
                    .await
                    .unwrap()
                    .changes,
                []
            );
        });
    }
}

#[test]
fn a_checkpoint_that_was_cut_before_the_change_leaves_no_file_of_the_old_schema() {
    run(async {
        let site = Site::folder();
        let (handle, other) = (seeded(&site).await, site.open().await);
        let mut storing = handle.tap.hold(When::Before, first(materializations));
        let changing = async {
            storing.reached(1).await;
            other.apply(&with_a_default("new")).await.unwrap();
            storing.open();
        };
        tokio::join!(handle.checkpoint(), changing);
        assert!(
            stored(&site.open().await)
                .await
                .iter()
                .all(|row| row.contains(",new,"))
        );
    });
}

#[test]
fn a_merge_follows_a_column_through_either_sides_change() {
    for (schema, name, expected) in [
        (
            renamed(),
            "user",
            ["1,mine,-1,0.5", "2,theirs,2,0.5", "9000,,9000,0.5"],
        ),
        (
            widened(),
            "uid",
            ["1,mine,-1,0.5", "2,theirs,2,0.5", "9000,,9000,0.5"],
        ),
        (
            with_a_default("new"),
            "uid",
            [
                "1,mine,-1,new,0.5",
                "2,theirs,2,new,0.5",
                "9000,,9000,new,0.5",
            ],
        ),
    ] {
        for source_changes in [false, true] {
            run(async {
                let site = Site::folder();
                let main = seeded(&site).await;
                let work = main.fork("work").await;
                let (changed, plain) = if source_changes {
                    (&work, &main)
                } else {
                    (&main, &work)
                };
                changed.apply(&schema).await.unwrap();
                changed.write(set(1, name, "mine")).await;
                plain
                    .write(
                        rows(9000..9001)
                            .update("T", [1], Set::new().value("n", -1))
                            .update("T", [2], Set::new().value("uid", "theirs")),
                    )
                    .await;
                main.main.merge("work").dry_run(true).await.unwrap();
                main.main.merge("work").await.unwrap();
                let all = stored(&main).await;
                assert_eq!(
                    [&all[1], &all[2], &all[5000]],
                    expected,
                    "{schema} {source_changes}"
                );
            });
        }
    }
}

#[test]
fn both_sides_values_in_a_renamed_column_conflict() {
    run(async {
        let main = seeded(&Site::memory()).await;
        let work = main.fork("work").await;
        main.apply(&renamed()).await.unwrap();
        main.write(set(1, "user", "mine")).await;
        work.write(set(1, "uid", "theirs")).await;
        let conflict = main
            .main
            .merge("work")
            .await
            .unwrap_err()
            .conflicts()
            .remove(0);
        assert_eq!(
            (conflict.reason, conflict.columns),
            (ConflictReason::BothUpdated, vec!["user".to_owned()])
        );
    });
}

#[test]
fn rows_keep_the_default_that_their_column_was_added_with() {
    run(async {
        let main = seeded(&Site::memory()).await;
        let (start, work) = (main.head().await, main.fork("work").await);
        main.apply(&with_a_default("first")).await.unwrap();
        main.apply(&with_a_default("second")).await.unwrap();
        main.write(rows(9000..9001)).await;
        assert_eq!(
            main.column("SELECT status FROM T WHERE id IN (1, 9000) ORDER BY id")
                .await,
            ["first", "second"]
        );
        assert_eq!(
            main.store
                .diff(start, "main")
                .rows()
                .await
                .unwrap()
                .changes
                .len(),
            1
        );
        work.apply(&with_a_default("other")).await.unwrap();
        assert_eq!(
            main.store
                .diff("work", "main")
                .limit(10_000)
                .rows()
                .await
                .unwrap()
                .changes
                .len(),
            5001
        );
    });
}
