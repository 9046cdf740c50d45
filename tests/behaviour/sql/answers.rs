//! Queries that DataFusion by itself answers wrongly, or not at all.

use ferryline::{ErrorCode, Sql, Write};
use serde_json::{Value, json};

use crate::support::*;

async fn two_rows() -> Handle {
    let schema =
        "node.T = { key = ['id'], columns = { id = 'int64', g = 'string', y = 'int64?' } }";
    let handle = Site::memory().create_with(schema).await;
    let rows = json!([{"id": 1, "g": "a", "y": 1}, {"id": 2, "g": "b"}]);
    handle.write(Write::new().insert("T", rows)).await;
    handle
}

/// Each query's rows, as arrays.
fn check(cases: &[(&str, Value)]) {
    run(async {
        let handle = two_rows().await;
        for (query, expected) in cases {
            let cells = |row: Value| Value::from_iter(row.as_object().unwrap().values().cloned());
            let answer = handle.snapshot().await.sql(*query).await.expect(query);
            let rows = Value::from_iter(answer.rows().unwrap().into_iter().map(cells));
            assert_eq!(rows, *expected, "{query}");
        }
    });
}

#[test]
#[rustfmt::skip]
fn nulls_count_in_groups_and_subqueries() {
    check(&[
        ("SELECT g, max(y) m FROM T GROUP BY g ORDER BY m DESC LIMIT 10", json!([["b", null], ["a", 1]])),
        ("SELECT id FROM T WHERE id > 0 AND id NOT IN (SELECT y FROM T)", json!([])),
        ("SELECT id FROM T WHERE id < 0 OR id NOT IN (SELECT y FROM T)", json!([])),
        ("SELECT id FROM T a WHERE id NOT IN (SELECT y FROM T b WHERE b.id <= a.id)", json!([])),
        ("SELECT id IN (SELECT y FROM T) FROM T ORDER BY id", json!([[true], [null]])),
        ("SELECT id > ALL (SELECT y FROM T WHERE y > 5) FROM T", json!([[true], [true]])),
        ("SELECT (SELECT count(*) FROM T b WHERE b.id < a.id) FROM T a ORDER BY id", json!([[0], [1]])),
        ("SELECT (SELECT g FROM T b WHERE b.id <> a.id ORDER BY g LIMIT 1) FROM T a ORDER BY id", json!([["b"], ["a"]])),
        ("SELECT a.id, n FROM T a, LATERAL (SELECT a.id + b.id AS n FROM T b WHERE b.y = a.y) c", json!([[1, 2]])),
        ("SELECT NOT 2 = ANY ([1, NULL])", json!([[null]])),
    ]);
}

#[test]
#[rustfmt::skip]
fn set_operators_and_joins_match_each_row_as_the_standard_says() {
    let other = "(VALUES (2), (3)) A(id)";
    check(&[
        ("SELECT * FROM (VALUES ('a'), ('a'), ('b')) INTERSECT ALL VALUES ('a'), ('b') ORDER BY 1", json!([["a"], ["b"]])),
        ("SELECT * FROM (VALUES ('a'), ('a'), ('b')) EXCEPT ALL VALUES ('a'), ('b')", json!([["a"]])),
        (&format!("SELECT id FROM T FULL JOIN {other} USING (id) ORDER BY id"), json!([[1], [2], [3]])),
        (&format!("SELECT id, T.id AS own FROM T RIGHT JOIN {other} USING (id) WHERE id > 2"), json!([[3, null]])),
        (&format!("SELECT * FROM T NATURAL LEFT JOIN {other} ORDER BY id"), json!([[1, "a", 1], [2, "b", null]])),
        ("SELECT id FROM T WHERE y IS DISTINCT FROM 1 AND id = 1 OR id = 2", json!([[2]])),
    ]);
}

#[test]
#[rustfmt::skip]
fn numbers_and_times_keep_their_digits() {
    check(&[
        ("SELECT CAST('82544000000000707.52' AS DECIMAL(38,2)) + 0.01", json!([["82544000000000707.53"]])),
        ("SELECT CAST(n AS DECIMAL(38,2)) FROM (VALUES ('1.5'), ('12345678901234567890')) v(n)", json!([["1.50"], ["12345678901234567890.00"]])),
        ("SELECT y * 1.5, 0.1 + 0.2 = 0.3, median(id) OVER () FROM T ORDER BY id LIMIT 1", json!([[1.5, true, 1.5]])),
        ("SELECT sum(n) FROM (VALUES (9223372036854775807), (1), (-2)) v(n)", json!([[9223372036854775806i64]])),
        ("SELECT min(x), max(x) FROM (VALUES (1, '-inf'::DOUBLE), (1, -('NaN'::DOUBLE))) v(k, x) GROUP BY k", json!([["-Infinity", "NaN"]])),
        ("SELECT count(DISTINCT x) FROM (VALUES (0.0), (-0.0)) v(x)", json!([[1]])),
        ("SELECT sum(x) OVER (ORDER BY k ROWS CURRENT ROW) FROM (VALUES (1, 'NaN'::DOUBLE), (2, 1.0)) v(k, x)", json!([["NaN"], [1.0]])),
        ("SELECT date_trunc('month', TIMESTAMP '9999-12-31 10:00:00')", json!([["9999-12-01T00:00:00Z"]])),
        ("SELECT DATE '2024-01-01' + INTERVAL '1 hour'", json!([["2024-01-01T01:00:00Z"]])),
    ]);
}

#[test]
fn what_has_no_right_answer_or_would_be_ignored_is_refused_by_name() {
    run(async {
        let snapshot = two_rows().await.snapshot().await;
        for (query, named) in [
            ("SELECT sum(9223372036854775807 - id) FROM T", "cast"),
            ("SELECT 9223372036854775807 + 1", "overflow"),
            ("SELECT CAST(1e300 AS FLOAT)", "out of range"),
            ("SELECT (SELECT id FROM T)", "more than one row"),
            ("SELECT * FROM T WHERE g SIMILAR TO 'a%'", "SIMILAR TO"),
            ("SELECT * FROM T TABLESAMPLE (10 PERCENT)", "TABLESAMPLE"),
            ("SELECT * FROM T FOR UPDATE", "FOR UPDATE"),
            ("SELECT * FROM T PREWHERE id = 1", "PREWHERE"),
            ("SELECT g FROM T GROUP BY g WITH ROLLUP", "GROUP BY"),
            ("SELECT CAST(g AS VARCHAR(1)) FROM T", "length"),
            ("SELECT abs(y) FILTER (WHERE id > 1) FROM T", "FILTER"),
            (
                "SELECT rank() OVER (w ORDER BY y) FROM T WINDOW w AS (PARTITION BY g)",
                "window",
            ),
        ] {
            let error = snapshot.sql(Sql::new(query)).await.expect_err(query);
            assert_eq!(error.code(), ErrorCode::Invalid, "{query}");
            let message = error.message();
            assert!(
                message.to_lowercase().contains(&named.to_lowercase()),
                "{query}: {message}"
            );
        }
    });
}
