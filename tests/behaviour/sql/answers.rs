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
        ("SELECT to_timestamp(0) a, '1970-01-01'::timestamptz b, from_unixtime(0) c", json!([["1970-01-01T00:00:00Z", "1970-01-01T00:00:00Z", "1970-01-01T00:00:00"]])),
        ("SELECT date_trunc('month', TIMESTAMP '9999-12-31 10:00:00')", json!([["9999-12-01T00:00:00"]])),
        ("SELECT DATE '2024-01-01' + INTERVAL '1 hour'", json!([["2024-01-01T01:00:00"]])),
    ]);
}

#[test]
fn what_has_no_right_answer_or_would_be_ignored_is_refused_by_name() {
    run(async {
        let snapshot = two_rows().await.snapshot().await;
        for (query, named) in [
            ("SELECT sum(9223372036854775807 - id) FROM T", "cast"),
            ("SELECT 9223372036854775807 + 1", "overflow"),
            ("SELECT 9223372036854775807 << 1", "overflow"),
            ("SELECT 1 << 64", "overflow"),
            ("SELECT 1_000", "underscore"),
            ("SELECT count(T.*) FROM T", ".*"),
            (
                "WITH RECURSIVE r AS (SELECT 1 n UNION SELECT n + 1 FROM r LIMIT 3) SELECT * FROM r",
                "LIMIT",
            ),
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

#[test]
#[rustfmt::skip]
fn rows_are_compared_column_by_column() {
    check(&[
        ("SELECT id FROM T WHERE (y, id) < (5, 1)", json!([[1]])),
        ("SELECT id FROM T WHERE (id, y) > (1, 1)", json!([[2]])),
        ("SELECT (y, id) = (NULL, 2), (y, id) <> (1, 1) FROM T ORDER BY id", json!([[false, false], [null, true]])),
        ("SELECT id FROM T WHERE (id, y) NOT IN ((2, 7), (3, 3))", json!([[1]])),
        ("SELECT id FROM T WHERE (id, y) BETWEEN (1, 0) AND (2, 0)", json!([[1]])),
        ("SELECT (id, 1) IN (SELECT id, y FROM T) FROM T a ORDER BY id", json!([[true], [null]])),
        ("SELECT id FROM T WHERE (g, id) NOT IN (SELECT g, id FROM T WHERE y = 1)", json!([[2]])),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_recursion_keeps_the_columns_that_the_outer_query_leaves_out() {
    check(&[
        ("WITH RECURSIVE r AS (SELECT 1 n, 0 p UNION ALL SELECT n + 1, n * 10 FROM r WHERE n < 3) SELECT p FROM r LIMIT 5", json!([[0], [10], [20]])),
        ("WITH RECURSIVE r AS (SELECT 1 n, 5 k UNION SELECT n + 1, 5 FROM r WHERE n < 3) SELECT sum(k) FROM r", json!([[15]])),
        ("WITH RECURSIVE r AS (SELECT 1 n, 1 p UNION ALL SELECT n + 1, NULL FROM r WHERE n < 3) SELECT count(p), count(*) FROM r", json!([[1, 3]])),
        ("WITH RECURSIVE r AS (SELECT 1 n UNION SELECT (n + 1) % 3 FROM r) SELECT count(*) FROM r", json!([[3]])),
        ("WITH RECURSIVE r AS (SELECT id, 0 k FROM T WHERE id = 1 UNION ALL SELECT T.id, k + 1 FROM r JOIN T ON T.id = r.id + 1) SELECT max(k) FROM r", json!([[1]])),
        ("WITH RECURSIVE r(a, b) AS (SELECT 1 AS b, 10 AS a UNION ALL SELECT a + 1, b + 1 FROM r WHERE a < 3) SELECT max(b) FROM r", json!([[12]])),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_window_frame_may_fall_between_rows() {
    let over = "OVER (ORDER BY i RANGE BETWEEN 2 PRECEDING AND 1 PRECEDING)";
    check(&[(
        &format!("SELECT sum(i) {over}, count(*) FILTER (WHERE i > 1) {over} FROM (VALUES (1), (3), (9), (11)) V(i) ORDER BY i"),
        json!([[null, 0], [1, 0], [null, 0], [9, 1]]),
    )]);
}

#[test]
#[rustfmt::skip]
fn intervals_are_compared_by_length() {
    check(&[
        ("SELECT INTERVAL '1 day' = INTERVAL '24 hours', INTERVAL '1 month' < INTERVAL '40 days'", json!([[true, true]])),
        ("SELECT id FROM T WHERE CASE id WHEN 1 THEN TIMESTAMP '2024-03-01 20:00:00' ELSE TIMESTAMP '2024-03-02 16:00:00' END - TIMESTAMP '2024-03-01' < INTERVAL '1 day'", json!([[1]])),
        ("SELECT TIMESTAMP '9999-12-31' - TIMESTAMP '0001-01-01' > INTERVAL '1 day'", json!([[true]])),
        ("SELECT max(span) = INTERVAL '50 hours' FROM (VALUES (INTERVAL '2 days'), (INTERVAL '50 hours')) V(span)", json!([[true]])),
        ("SELECT to_unixtime(TIMESTAMP '1969-12-31 23:59:59.5')", json!([[-1]])),
    ]);
}

#[test]
#[rustfmt::skip]
fn functions_keep_whole_values() {
    check(&[
        ("SELECT round(9007199254740993), floor(9007199254740993), round(-150, -2), trunc(199, -2)", json!([[9007199254740993i64, 9007199254740993i64, -200, 100]])),
        ("SELECT 1 << 62, -8 >> 1, 1 >> 64", json!([[1i64 << 62, -4, 0]])),
        ("SELECT replace('abc', '', 'x'), replace(g, 'a', 'x') FROM T WHERE id = 1", json!([["abc", "x"]])),
        ("SELECT TRY_CAST(s AS DECIMAL(4, 1)) FROM (VALUES (''), ('-'), ('.'), (' .5')) V(s)", json!([[null], [null], [null], ["0.5"]])),
    ]);
}

#[test]
#[rustfmt::skip]
fn outputs_may_repeat_or_differ_only_by_a_cast() {
    check(&[
        ("SELECT id, id, T.id, 1 AS id FROM T WHERE id = 2", json!([[2, 2, 2, 1]])),
        ("SELECT g, * FROM T WHERE id = 1", json!([["a", 1, "a", 1]])),
        ("SELECT id, CAST(id AS TEXT), CAST(id AS DOUBLE) FROM T WHERE id = 1", json!([[1, "1", 1.0]])),
        ("SELECT sum(x), sum(CAST(x AS INT)) FROM (VALUES (1.5), (2.5)) V(x)", json!([[4.0, 3]])),
        ("SELECT CAST(x AS TEXT) FROM (VALUES (10), (9)) V(x) ORDER BY V.x", json!([["9"], ["10"]])),
    ]);
}

#[test]
fn a_group_key_may_repeat_and_a_limit_may_follow_constants_in_a_correlated_subquery() {
    check(&[
        (
            "SELECT g, a.g AS h, a.id FROM T a JOIN T b USING (g) GROUP BY g, a.g, a.id ORDER BY 3",
            json!([["a", "a", 1], ["b", "b", 2]]),
        ),
        (
            "SELECT a.id FROM T a WHERE (SELECT DISTINCT TRUE AS c FROM (SELECT b.id AS x, a.g AS z FROM T b \
             ORDER BY x DESC, z LIMIT 10) s WHERE s.x IS NOT DISTINCT FROM a.y ORDER BY c LIMIT 1)",
            json!([[1]]),
        ),
    ]);
}

#[test]
fn a_set_operator_with_one_correlated_side_counts_for_each_outer_row() {
    let query = |operator| {
        format!(
            "SELECT id FROM T a WHERE EXISTS (SELECT 'a' FROM T b WHERE b.id <= a.id {operator} SELECT g FROM T) ORDER BY id"
        )
    };
    check(&[
        (&query("INTERSECT"), json!([[1], [2]])),
        (&query("INTERSECT ALL"), json!([[1], [2]])),
        (&query("EXCEPT"), json!([])),
        (&query("EXCEPT ALL"), json!([[2]])),
    ]);
}

#[test]
fn a_list_of_expressions_a_coarse_time_and_equal_partition_keys_are_computed_like_any_other() {
    check(&[
        (
            "SELECT id FROM (SELECT id, CASE WHEN TRUE THEN y END AS c FROM T) WHERE id IN (NULL, c)",
            json!([[1]]),
        ),
        (
            "SELECT date_trunc('year', CAST('1600-06-01' AS TIMESTAMP(3))) AS t",
            json!([["1600-01-01T00:00:00"]]),
        ),
        (
            "SELECT cume_dist() OVER (PARTITION BY a, b ORDER BY a) AS c FROM (SELECT id AS a, id AS b FROM T)",
            json!([[1.0], [1.0]]),
        ),
        (
            "SELECT t FROM (SELECT to_timestamp(id) AS t FROM T EXCEPT ALL SELECT to_timestamp(y) FROM T) \
             WHERE CAST(t AS TIMESTAMP(3)) NOT IN ('2020-01-01')",
            json!([["1970-01-01T00:00:02Z"]]),
        ),
    ]);
}

#[test]
fn a_constant_key_of_a_rollup_is_still_sorted_by() {
    let query =
        |order| format!("SELECT g FROM T WHERE g = 'a' GROUP BY ROLLUP (g) ORDER BY g {order}");
    check(&[
        (&query("NULLS FIRST"), json!([[null], ["a"]])),
        (&query("NULLS LAST"), json!([["a"], [null]])),
    ]);
}

#[test]
fn a_false_condition_that_names_no_column_removes_a_total_too() {
    let queries = [
        "SELECT count(*) FROM T HAVING count(*) >= 0 AND 1 = 0",
        "SELECT n FROM (SELECT count(*) AS n, 1 AS c FROM T HAVING count(*) >= 0) WHERE c > 12",
        "SELECT n FROM (SELECT count(*) AS n, 1 AS c FROM range(9) WHERE value > 1) WHERE c > 12",
        "SELECT n FROM (SELECT count(*) AS n, 1 AS c FROM range(9) WHERE value > 1 GROUP BY ROLLUP (value)) WHERE c > 12",
        "SELECT g FROM (SELECT g, 1 AS c, (SELECT y FROM T WHERE id = 7) AS z FROM T) WHERE c > 12",
        "SELECT g FROM (SELECT g, 1 AS c FROM (SELECT count(*) FROM T) s, T) WHERE c > 12",
    ];
    check(&queries.map(|query| (query, json!([]))));
}

#[test]
fn a_limit_holds_above_a_total_that_is_joined_in() {
    let total = "SELECT min(a.g) FILTER (WHERE a.y > 1) FROM T a, T b";
    let first = format!("SELECT ({total}) AS c FROM T ORDER BY c LIMIT 1");
    check(&[
        (
            &format!("SELECT count(*), max(c) FROM ({first})"),
            json!([[1, null]]),
        ),
        (&format!("SELECT ({first}) FROM T"), json!([[null], [null]])),
    ]);
}

#[test]
#[rustfmt::skip]
fn operands_that_differ_only_in_type_or_spelling_are_kept_apart() {
    let floats = "(SELECT CAST(id AS REAL) AS f, CAST(id AS DOUBLE) AS d FROM T)";
    check(&[
        (&format!("SELECT count(*) FROM {floats} a JOIN {floats} b ON a.f = b.f AND a.f = b.d"), json!([[2]])),
        ("SELECT coalesce(y, -7, 0.5), nvl(3, 0.5) FROM T ORDER BY id", json!([[1.0, 3.0], [-7.0, 3.0]])),
        ("SELECT g, count(*) n FROM T GROUP BY ROLLUP (T.g, g) ORDER BY g", json!([["a", 1], ["a", 1], ["b", 1], ["b", 1], [null, 2]])),
        ("SELECT count(*) FROM (SELECT g FROM T GROUP BY CUBE (g, g))", json!([[7]])),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_group_has_just_the_keys_that_the_query_names() {
    let lateral = "T a, LATERAL (SELECT b.y > 5 AS k, count(*) + a.id AS n FROM T b WHERE b.y = 1 GROUP BY 1) s";
    let padded = "T a LEFT JOIN (SELECT y, count(*) AS n FROM T GROUP BY ALL) s ON a.id = 1 AND s.y IS NULL";
    check(&[
        (&format!("SELECT k, sum(n) FROM {lateral} GROUP BY k"), json!([[false, 5]])),
        (&format!("SELECT s.y, count(n) FROM {padded} GROUP BY s.y"), json!([[null, 1]])),
        (&format!("SELECT s.y, count(n) FROM {padded} GROUP BY ALL"), json!([[null, 1]])),
        (&format!("SELECT s.y FROM {padded} GROUP BY s.y, s.n"), json!([[null], [null]])),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_case_has_the_type_of_all_its_results() {
    check(&[
        ("SELECT floor(CASE WHEN y = 1 THEN id ELSE -2.5 END) FROM T ORDER BY id", json!([[1.0], [-3.0]])),
        ("SELECT id FROM T WHERE CASE WHEN y = 1 THEN 5 ELSE CAST(id AS DOUBLE) * 1e18 END > 100.25", json!([[2]])),
        ("SELECT coalesce(id + 16777216, 0.5) * CAST(1 AS REAL) FROM T WHERE y = 1", json!([[16777217.0]])),
        ("SELECT CAST(0.1 AS DECIMAL(5, 2)) * 3 = CASE WHEN y = 5 THEN 1 ELSE 0.3 END FROM T", json!([[true], [true]])),
    ]);
}

#[test]
fn a_union_may_have_nulls_on_one_side_only() {
    let sides = ["SELECT DISTINCT id FROM T", "SELECT DISTINCT y FROM T"];
    for [first, second] in [sides, [sides[1], sides[0]]] {
        let query = format!("{first} UNION ALL {second} ORDER BY 1 DESC LIMIT 2");
        check(&[(&query, json!([[null], [2]]))]);
    }
}
