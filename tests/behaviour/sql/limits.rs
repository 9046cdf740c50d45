//! SQL and predicates that would take too much memory or time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ferryline::arrow::array::{FixedSizeListArray, Float32Array, RecordBatch};
use ferryline::arrow::datatypes::{DataType, Field};
use ferryline::{ErrorCode, Set, Sql, Write};
use parking_lot::Mutex;
use serde_json::json;

use crate::support::*;

#[test]
fn a_value_that_would_not_fit_in_memory_is_refused_before_it_is_made() {
    run(async {
        let handle = Site::memory().create().await;
        handle.write(set_age("ada", 1 << 40)).await;
        let snapshot = handle.main.snapshot().await.unwrap();
        for huge in [
            "repeat('x', 1000000000000)",
            "repeat(id, age)",
            "lpad(id, 2000000000)",
            "array_to_string(array_repeat(id, age), '')",
            "array_to_string(array_resize([1], age), '')",
            "replace(repeat(id, 100000), 'a', repeat(id, 100000))",
        ] {
            let by_query = snapshot
                .sql(format!("SELECT length({huge}) FROM Person"))
                .await;
            let by_set = Write::new().update("Person", ["ada"], Set::new().expr("email", huge));
            let by_where = Write::new().delete("Person", Sql::new(format!("{huge} = id")));
            let codes = [
                code(&by_query),
                code(&handle.main.write(by_set).await),
                code(&handle.main.write(by_where).await),
            ];
            assert_eq!(codes, [Some(ErrorCode::TooLarge); 3], "{huge}");
        }
        let double = |inner| format!("SELECT id || id || id || id AS id FROM ({inner})");
        let doubled = (0..20).fold("SELECT id FROM Person".to_owned(), |inner, _| double(inner));
        assert_eq!(
            code(&snapshot.sql(doubled).await),
            Some(ErrorCode::TooLarge)
        );
        assert_eq!(
            code(&snapshot.sql("SELECT range(1000000000000)").await),
            Some(ErrorCode::Invalid)
        );
    });
}

#[test]
fn equal_select_lists_in_nested_subqueries_are_each_computed() {
    run(async {
        let handle = Site::memory().create().await;
        handle.write(set_age("ada", 0)).await;
        let nest = |inner, _| format!("SELECT age + 1 AS age FROM ({inner})");
        let query = (0..3).fold("SELECT age FROM Person".to_owned(), nest);
        assert_eq!(handle.column(&query).await, ["3"]);
    });
}

#[test]
fn what_would_swell_while_it_is_planned_or_be_copied_to_every_row_is_refused() {
    run(async {
        let snapshot = Site::memory().create().await.snapshot().await;
        let columns = Vec::from_iter((0..30).map(|n| format!("age + {n}"))).join(", ");
        let doublings =
            (1..15).map(|n| format!(", t{n} AS (SELECT a.id FROM t{0} a, t{0} b)", n - 1));
        for query in [
            format!("SELECT count(*) FROM Person GROUP BY CUBE({columns})"),
            format!(
                "WITH t0 AS (SELECT id FROM Person){} SELECT * FROM t14",
                String::from_iter(doublings)
            ),
            format!("SELECT 'a' IN ({}'b')", "$1, ".repeat(6000)),
            "SELECT repeat('x', 1000000) FROM range(8192)".to_owned(),
            "SELECT $1 FROM range(8192)".to_owned(),
        ] {
            let answer = snapshot
                .sql(Sql::new(&query).bind("x".repeat(1 << 20)))
                .await;
            assert_eq!(code(&answer), Some(ErrorCode::TooLarge), "{query:.60}");
        }
        let negated = snapshot
            .sql(Sql::new("SELECT -$1 AS n").bind(-5))
            .await
            .unwrap();
        assert_eq!(
            negated.rows::<serde_json::Value>().unwrap(),
            [json!({"n": 5})]
        );
    });
}

#[test]
fn the_guarded_functions_still_work_and_keep_their_names() {
    run(async {
        let handle = Site::memory().create().await;
        handle.write(set_age("ada", 2)).await;
        let query = "SELECT id || '!', repeat(id, age) AS r, concat(id, age) AS c, [age, 1] AS l, count(*) AS n \
                     FROM Person WHERE replace(id, 'a', 'o') = 'odo' GROUP BY id || '!', id, age";
        let expected = json!({"Person.id || Utf8(\"!\")": "ada!", "r": "adaada", "c": "ada2", "l": [2, 1], "n": 1});
        assert_eq!(handle.sql(query).await, [expected]);
    });
}

#[test]
fn a_query_has_a_budget_of_memory_of_time_and_for_its_result() {
    run(async {
        let site = Site::memory()
            .with(|s| (s.sql_timeout, s.max_result_bytes) = (Duration::from_secs(3), 1000));
        site.create().await.write(insert("x".repeat(400))).await;
        let snapshot = site.open().await.snapshot().await;
        let cramped = site
            .with(|s| s.sql_memory_bytes = 1 << 20)
            .open()
            .await
            .snapshot()
            .await;
        let endless = "generate_series(1, 1000000000000000)";
        for (query, setting) in [
            (format!("SELECT count(DISTINCT value) FROM {endless}"), "sql_memory_bytes"),
            (format!("SELECT * FROM {endless}"), "max_result_bytes"),
            (format!("SELECT max(value) FROM {endless}"), "sql_timeout"),
            ("WITH RECURSIVE t AS (SELECT 1 AS n UNION ALL SELECT n FROM t) SELECT max(n) FROM t".into(), "sql_timeout"),
        ] {
            let snapshot = if setting == "sql_memory_bytes" { &cramped } else { &snapshot };
            let error = snapshot.sql(&query).await.unwrap_err();
            assert!(error.code() == ErrorCode::TooLarge && error.hint().contains(setting), "{query}: {error}");
        }
        let get = async |times| code(&snapshot.get("Person", vec!["x".repeat(400); times]).await);
        assert_eq!(
            [get(2).await, get(3).await],
            [None, Some(ErrorCode::TooLarge)]
        );
    });
}

#[test]
fn what_a_window_keeps_or_collects_counts_against_the_memory_budget() {
    run(async {
        let site = Site::memory().with(|s| s.memory_bytes = Some(36 << 20));
        let snapshot = site.create().await.snapshot().await;
        for (call, too_many) in [
            ("count(*) OVER ()", 5_000_000),
            ("lead(value, 100000000) OVER ()", 5_000_000),
            ("array_length(array_agg(value) OVER ())", 8000),
            (
                "length(string_agg('12345678', '') OVER (ORDER BY value))",
                8000,
            ),
        ] {
            let query =
                |rows| format!("SELECT max(n) FROM (SELECT {call} AS n FROM range({rows}))");
            let refused = snapshot.sql(query(too_many)).await.unwrap_err();
            assert!(
                refused.hint().contains("raise memory_bytes"),
                "{call}: {refused}"
            );
            snapshot.sql(query(100)).await.unwrap();
        }
    });
}

#[test]
fn wide_rows_pass_between_operators_in_small_batches() {
    run(async {
        let handle = Site::memory().create().await;
        let noise = || hex::encode(Vec::from_iter((0..100_000).map(|_| rand::random::<u8>())));
        let rows = (0..200).map(|n| json!({"id": n.to_string(), "email": noise()}));
        handle
            .write(Write::new().insert("Person", Vec::from_iter(rows)))
            .await;
        let query = "SELECT a.email FROM Person a JOIN Person b ON a.id = b.id";
        let answer = handle.snapshot().await.sql(query).await.unwrap();
        let rows = Vec::from_iter(answer.batches().iter().map(|batch| batch.num_rows()));
        assert_eq!(rows.iter().sum::<usize>(), 200);
        assert!(rows.iter().all(|rows| *rows < 90), "{rows:?}");
    });
}

#[test]
fn a_series_never_wraps_around() {
    run(async {
        let handle = Site::memory().create().await;
        for series in [
            "generate_series(9223372036854775806, 9223372036854775807)",
            "range(-1, -9223372036854775807, -5000000000000000000)",
        ] {
            let query = format!("SELECT * FROM {series} LIMIT 5");
            let refused = handle.snapshot().await.sql(query).await.unwrap_err();
            assert!(refused.message().contains("BIGINT's limit"), "{refused}");
        }
        assert_eq!(
            handle.column("SELECT * FROM range(5, 0, -3)").await,
            ["5", "2"]
        );
    });
}

#[test]
fn a_predicate_has_a_budget_of_time() {
    run(async {
        let handle = Site::memory()
            .with(|s| s.sql_timeout = Duration::from_millis(1))
            .create()
            .await;
        handle.write(insert("x".repeat(3000))).await;
        let slow = Write::new().delete("Person", Sql::new("levenshtein(id, upper(id)) > 0"));
        assert!(handle.refusal(slow).await.hint().contains("sql_timeout"));
    });
}

#[test]
fn a_result_that_has_begun_goes_on_while_other_work_takes_all_the_memory() {
    use futures::TryStreamExt;
    run(async {
        let handle = Site::memory().create().await;
        let query = "SELECT 'row ' || value FROM generate_series(100000, 199999)";
        let snapshot = handle.snapshot().await;
        let export = snapshot.export_sql(query, ferryline::Format::Csv).await;
        let mut export = export.unwrap();
        let mut bytes = export.try_next().await.unwrap().unwrap().len();
        bytes += export.try_next().await.unwrap().unwrap().len();
        let engine = ferryline_actors::engine_of(&handle.store);
        let other_work = engine.memory.work.hold();
        other_work.overdraw(handle.store.settings().memory_bytes.unwrap());
        let refused = snapshot.sql("SELECT 1").await.unwrap_err();
        assert_eq!(refused.code(), ErrorCode::Overloaded);
        while let Some(piece) = export.try_next().await.unwrap() {
            bytes += piece.len();
        }
        assert!(bytes > 100_000 * "row 100000".len());
    });
}

#[test]
fn a_scan_fetches_far_ahead_while_memory_is_spare() {
    const MIB: u64 = 1 << 20;
    run(async {
        let schema = "node.Row = { key = [], columns = { v = 'vector<4096>' } }";
        let site = Site::memory().with(|s| s.memory_bytes = Some(2 << 30));
        let handle = site.create_with(schema).await;
        let numbers = Float32Array::from_iter_values((0..60 * MIB / 4).map(|n| n as f32));
        let number = Field::new_list_field(DataType::Float32, true);
        let vectors = FixedSizeListArray::new(number.into(), 4096, Arc::new(numbers), None);
        let rows = RecordBatch::try_from_iter([("v", Arc::new(vectors) as _)]).unwrap();
        handle.write(Write::new().insert("Row", rows)).await;
        // By place, so that a request that is sent again counts once.
        let asked = Mutex::new(HashMap::new());
        let size = |get: &Request| get.range.clone().map_or(0, |at| at.end - at.start);
        let mut far = handle.tap.hold(When::Before, move |get| {
            let mut asked = asked.lock();
            asked.insert((get.path.clone(), get.range.clone()), size(get));
            asked.values().sum::<u64>() >= 56 * MIB
        });
        let _unanswered = handle.tap.hold(When::Before, move |get| size(get) >= MIB);
        let snapshot = handle.snapshot().await;
        tokio::select! {
            () = far.reached(1) => {}
            answer = snapshot.sql("SELECT v FROM Row") => panic!("{:?}", answer.err()),
        }
    });
}
