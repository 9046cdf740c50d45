//! A condition selects the same rows in a query, a search, a write and a load, with or without an index.

use std::io::Cursor;

use ferryline::{ErrorCode, Format, Index, IndexKind, Load, Result, Search, Set, Sql, Write};
use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::support::*;

/// A store whose `main` has these values of `x`, with the ids 1, 2 and so on, and whose `indexed` has
/// an index on them too.
async fn holding(kind: &str, values: Value) -> Handle {
    let columns = format!("id = 'int64', x = '{kind}?', v = 'vector<1>'");
    let main = Site::memory()
        .create_with(&format!(
            "node.T = {{ key = ['id'], columns = {{ {columns} }} }}"
        ))
        .await;
    let rows = values.as_array().unwrap().iter().zip(1..);
    let rows = Vec::from_iter(rows.map(|(x, id)| json!({"id": id, "x": x, "v": [id]})));
    main.write(Write::new().insert("T", rows)).await;
    let index = Index::new("T", "x", IndexKind::Btree);
    main.fork("indexed")
        .await
        .main
        .create_index(index)
        .await
        .unwrap();
    main
}

/// The ids that each path selects.
async fn selections(main: &Handle, condition: &str) -> Vec<Result<Vec<i64>>> {
    let ids = |answer: Result<ferryline::Answer>| {
        let rows = answer?.rows::<Value>()?;
        let mut ids = Vec::from_iter(rows.iter().filter_map(|row| row["id"].as_i64()));
        ids.sort_unstable();
        Ok(ids)
    };
    let mut found = Vec::new();
    for branch in ["main", "indexed"] {
        let snapshot = main.on(branch).snapshot().await;
        found.push(ids(snapshot
            .sql(format!("SELECT id FROM T WHERE {condition}"))
            .await));
        found.push(ids(snapshot
            .search(Search::vector("T", "v", [0.0]).filter(condition))
            .await));
    }
    let scratch = main.fork("scratch").await;
    let marking = Write::new().update("T", Sql::new(condition), Set::new().value("v", [-1]));
    let marked = scratch.main.write(marking).await.map(drop);
    let snapshot = scratch.snapshot().await;
    found.push(marked.and(ids(snapshot.sql("SELECT id FROM T WHERE v[1] < 0").await)));

    scratch
        .write(Write::new().delete("T", Sql::new("true")))
        .await;
    let export = main
        .snapshot()
        .await
        .export("T", Format::Csv)
        .await
        .unwrap();
    let file = export.try_collect::<Vec<_>>().await.unwrap().concat();
    let loaded = scratch
        .main
        .load(Load::reader("T", Cursor::new(file)).filter(condition))
        .await;
    let snapshot = scratch.snapshot().await;
    found.push(loaded.and(ids(snapshot.sql("SELECT id FROM T").await)));
    scratch.main.delete().await.unwrap();
    found
}

fn check(kind: &str, values: Value, cases: &[(&str, &[i64])]) {
    run(async {
        let main = holding(kind, values).await;
        for (condition, ids) in cases {
            assert_eq!(
                selections(&main, condition).await,
                vec![Ok(ids.to_vec()); 6],
                "{condition}"
            );
        }
    });
}

#[test]
fn a_fraction_beside_a_float32_is_the_float32_that_it_spells() {
    let cases = [
        ("x < 0.7", &[2][..]),
        ("x = 0.7", &[1]),
        ("x IN (0.7, 1e-10)", &[1, 2]),
        ("array_has([0.7], x)", &[1]),
    ];
    check("float32", json!([0.7, 1e-10]), &cases);
}

#[test]
fn zeros_are_equal_and_nan_is_above_everything() {
    let cases = [
        ("x < 0", &[][..]),
        ("x = 0", &[1, 2]),
        ("-x >= 0.0", &[1, 2, 3]),
        ("x > 1e308", &[3]),
        ("x = -x", &[1, 2, 3]),
    ];
    check("float64", json!([-0.0, 0.0, "NaN", null]), &cases);
}

#[test]
fn a_null_is_in_no_list_and_outside_none() {
    let cases = [
        ("x NOT IN (1, 2) OR x NOT IN (7, 8)", &[1][..]),
        ("NOT (x IN (1, 2) AND x IN (7, 8))", &[1]),
        ("x >= 1 AND 1 < x", &[]),
        ("x = 1 AND 1 = x", &[1]),
        ("NULL", &[]),
    ];
    check("int64", json!([1, null]), &cases);
}

#[test]
fn times_compare_from_the_year_1_to_9999() {
    let times = json!([
        "2024-01-01T02:00:00.0005Z",
        "9999-12-31T00:00:00Z",
        "0001-01-01T00:00:00Z"
    ]);
    let cases = [
        ("CAST(x AS TIMESTAMP(3)) = '2024-01-01 02:00:00'", &[1][..]),
        ("x = CAST('2024-01-01 02:00:00' AS TIMESTAMP(3))", &[]),
        ("x < '9999-12-31'", &[1, 3]),
        ("x > now()", &[2]),
        ("x <= DATE '0001-01-01'", &[3]),
    ];
    check("timestamp", times, &cases);
}

#[test]
fn an_overflow_is_an_error_on_every_path_and_shows_no_source_file() {
    run(async {
        let main = holding("int32", json!([50_000, i32::MIN])).await;
        for condition in ["x * x > 1000", "-x > 0"] {
            for selection in selections(&main, condition).await {
                let error = selection.expect_err(condition);
                assert_eq!(error.code(), ErrorCode::Invalid);
                assert!(
                    error.message().contains("overflow") && !error.message().contains(".rs"),
                    "{error}"
                );
            }
        }
        let negating = Write::new().update("T", [2], Set::new().expr("x", "-x"));
        let error = main.refusal(negating).await;
        assert!(error.message().contains("overflow") && !error.message().contains("Arrow"));
        assert!(error.hint().contains("wider type"));
    });
}

#[test]
fn a_deleted_row_cannot_make_a_condition_fail() {
    run(async {
        let main = holding("int64", json!([0, 5])).await;
        for branch in ["main", "indexed"] {
            main.on(branch).write(Write::new().delete("T", [1])).await;
        }
        assert_eq!(selections(&main, "10 / x = 2").await, vec![Ok(vec![2]); 6]);
    });
}
