//! Updates, and deletes by condition.

use ferryline::ErrorCode::{Constraint, Invalid, TooLarge};
use ferryline::{Set, Sql, Write};
use serde_json::{Value, json};

use crate::support::*;

on_disk_and_s3!(a_cold_handle_updates_and_deletes_across_many_fragments);

async fn seeded() -> Handle {
    let handle = Site::memory().create().await;
    let rows = json!([{"id": "a", "age": 10, "email": "a@"}, {"id": "b", "age": 20}, {"id": "c"}]);
    handle.write(link("a", "b").insert("Person", rows)).await;
    handle
}

fn request(operations: Value) -> Write {
    Write::from_json(&json!({"ops": operations}).to_string()).unwrap()
}

fn update_where(condition: impl Into<Sql>) -> Write {
    Write::new().update("Person", condition.into(), older())
}

#[test]
fn operations_run_in_order_and_change_only_the_named_columns() {
    run(async {
        let handle = seeded().await;
        let write = request(json!([
            {"op": "insert", "type": "Person", "rows": [{"id": "d", "age": 5}]},
            {"op": "update", "type": "Person", "keys": ["d", "d", "nobody"], "set": {"email": "d@"}},
            {"op": "update", "type": "Person", "where": "age < $1", "params": [18, 100],
             "set_expr": {"age": "age + $2"}},
            {"op": "update", "type": "Person", "keys": ["a"], "set": {"age": null},
             "set_expr": {"email": "email || age"}},
            {"op": "delete", "type": "Person", "where": "Person.age = 20"},
        ]));
        assert_eq!(counts(&handle.write(write).await), (1, 4, 2));
        let expected = [
            json!({"id": "a", "email": "a@110", "age": null}),
            json!({"id": "c", "email": null, "age": null}),
            json!({"id": "d", "email": "d@", "age": 105}),
        ];
        assert_eq!(
            handle.sql("SELECT * FROM Person ORDER BY id").await,
            expected
        );
        assert_eq!(handle.edges().await, NOBODY);
    });
}

#[test]
fn matching_nothing_succeeds_without_a_commit() {
    run(async {
        let handle = seeded().await;
        let head = handle.head().await;
        for write in [
            birthday("nobody"),
            update_where("age > 99"),
            update_where("NULL"),
            Write::new().delete("Person", Sql::new("age = $1").bind(None::<i64>)),
        ] {
            let receipt = handle.write(write).await;
            assert_eq!((receipt.commit, counts(&receipt)), (head, (0, 0, 0)));
        }
    });
}

#[test]
fn a_parameter_is_a_value_and_never_sql() {
    run(async {
        let handle = seeded().await;
        let awkward = ["' OR true --", "o'neil", "a\\", "100%", "\"q\"", "$1", "''"];
        handle.add_people(&awkward).await;
        for id in awkward {
            let named = || Sql::new("id = $1").bind(id);
            assert_eq!(handle.write(update_where(named())).await.updated, 1, "{id}");
            assert_eq!(handle.write(birthday(id)).await.updated, 1, "{id}");
            let query = Sql::new("SELECT age FROM Person WHERE id = $1 LIMIT $2")
                .bind(id)
                .bind(5);
            let answer = handle.snapshot().await.sql(query).await.unwrap();
            assert_eq!(answer.rows::<Value>().unwrap(), [json!({"age": 2})]);
            assert_eq!(
                handle
                    .write(Write::new().delete("Person", named()))
                    .await
                    .deleted,
                1
            );
        }
        let listed = Sql::new("array_has($1, id) AND age > $2")
            .bind(["a", "c"])
            .bind(-1.5);
        handle.write(update_where(listed)).await;
        assert_eq!(handle.graph().await, "a:11 b:20 c a>b");
    });
}

#[test]
fn a_bad_update_names_its_cause_and_changes_nothing() {
    run(async {
        let handle = seeded().await;
        let set = |set: Set| Write::new().update("Person", ["a", "b"], set);
        let on_nobody = |set: Set| Write::new().update("Person", ["nobody"], set);
        let age = |expression: &str| set(Set::new().expr("age", expression));
        let deep = format!("age{} > 0", " + 1".repeat(500));
        #[rustfmt::skip]
        let cases = [
            (on_nobody(Set::new()), Invalid, "sets no column"),
            (on_nobody(Set::new().value("agee", 1)), Invalid, "no column \"agee\""),
            (on_nobody(Set::new().value("age", "old")), Invalid, "is int64"),
            (on_nobody(Set::new().expr("age", "email")), Invalid, "is int64, not Utf8"),
            (on_nobody(Set::new().value("id", "z")), Invalid, "cannot change key column id"),
            (on_nobody(older().value("age", 1)), Invalid, "sets age twice"),
            (age("age / 4.0"), Invalid, "2.5 is not"),
            (age("age + 9223372036854775800"), Invalid, "verflow"),
            (age("9223372036854775807 + 1"), Invalid, "verflow"),
            (age("1 / (age - 20)"), Invalid, "zero"),
            (age("max(age)"), Invalid, "failed"),
            (set(Set::new().value("email", "same")), Constraint, "unique email"),
            (update_where("agee > 1"), Invalid, "agee"),
            (update_where("age"), Invalid, "is Int64"),
            (update_where("true oops"), Invalid, "found: oops"),
            (update_where("true AS oops"), Invalid, "oops follows"),
            (update_where("true; DROP TABLE Person"), Invalid, "end of expression"),
            (update_where(""), Invalid, "failed"),
            (update_where("id IN (SELECT src FROM Knows)"), Invalid, "Knows"),
            (update_where("age < $2"), Invalid, "\"$2\" has no value"),
            (update_where(Sql::new("age < $1").bind(json!({}))), Invalid, "cannot be a parameter"),
            (update_where(deep), TooLarge, "operators in a row"),
        ];
        for (write, code, cause) in cases {
            let error = handle.refusal(write).await;
            assert!(
                error.code() == code && error.message().contains(cause),
                "{cause}: {error:?}"
            );
            assert_eq!(
                error.position().unwrap().split(',').next(),
                Some("operation 1")
            );
        }
        assert_eq!(
            handle.refusal(age("age / 4.0")).await.detail("key"),
            Some(&json!("a"))
        );
        assert_eq!(handle.batch_sizes().await, [1]);
    });
}

#[test]
fn a_request_that_does_not_say_which_rows_is_refused() {
    for operation in [
        json!({"op": "delete", "type": "Person"}),
        json!({"op": "delete", "type": "Person", "keys": ["a"], "where": "true"}),
        json!({"op": "delete", "type": "Person", "where": "true", "set": {"age": 1}}),
        json!({"op": "update", "type": "Person", "were": "true", "set": {"age": 1}}),
    ] {
        let write = Write::from_json(&json!({"ops": [operation]}).to_string());
        assert_eq!(code(&write), Some(Invalid), "{operation}");
    }
}

#[test]
fn a_row_that_is_gone_cannot_fail_a_condition() {
    run(async {
        let handle = seeded().await;
        handle.write(delete("a")).await;
        let write = delete("b").delete("Person", Sql::new("1 / (age - 10) + 1 / (age - 20) > 0"));
        assert_eq!(counts(&handle.write(write).await), (0, 0, 1));
    });
}

#[test]
fn every_column_type_can_be_set_and_compared() {
    run(async {
        let schema = r#"node.T.columns = { day = "date?", time = "timestamp?", n = "int32", v = "vector<2>?", tags = "list<string>?", x = "float32?" }"#;
        let handle = Site::memory().create_with(schema).await;
        let row = json!({"id": "a", "day": "2024-01-31", "n": 2147483646, "tags": ["x"]});
        handle.write(Write::new().insert("T", row)).await;
        let set = Set::new()
            .value("v", [0.5, 2.0])
            .expr("time", "now()")
            .expr("n", "n + 1");
        let set = set
            .expr("day", "day + INTERVAL '1 day'")
            .expr("x", "n % 4 / 4.0");
        let set = set.expr("tags", Sql::new("array_append(tags, $1)").bind("y"));
        let update = Write::new().update("T", Sql::new("day >= $1").bind("2024-01-01"), set);
        assert_eq!(handle.write(update.clone()).await.updated, 1);
        let expected = json!({"day": "2024-02-01", "n": 2147483647, "v": [0.5, 2.0], "tags": ["x", "y"], "x": 0.5});
        let query = "SELECT day, n, v, tags, x FROM T WHERE time <= now()";
        assert_eq!(handle.sql(query).await, [expected]);
        assert_eq!(
            handle.refusal(update).await.detail("column"),
            Some(&json!("n"))
        );
        let nulled = Write::new().update("T", ["a"], Set::new().expr("n", "nullif(n, n)"));
        assert!(handle.refusal(nulled).await.message().contains("is null"));
    });
}

async fn a_cold_handle_updates_and_deletes_across_many_fragments(site: Site) {
    let site = site.with(|s| (s.stage_bytes, s.fragment_bytes) = (4096, 64 << 10));
    let rows = (0..20_000).map(|age| json!({"id": format!("p{age}"), "age": age}));
    let write = Write::new().insert("Person", rows.collect::<Vec<_>>());
    site.create().await.write(write).await;

    let write = update_where("age % 2 = 0").delete("Person", Sql::new("age % 4 = 1"));
    assert_eq!(
        counts(&site.open().await.write(write).await),
        (0, 10_000, 10_000)
    );
    let left = "SELECT count(*) AS n, count(DISTINCT age) AS ages, min(age) AS least FROM Person";
    let expected = json!({"n": 10_000, "ages": 5_000, "least": 3});
    assert_eq!(site.open().await.sql(left).await, [expected]);
}

/// Makes a query of a given size.
type Shape = fn(usize) -> String;

#[test]
fn sql_of_any_shape_is_answered_or_refused_and_never_overflows_the_stack() {
    #[rustfmt::skip]
    let shapes: [(Shape, usize); 7] = [
        (|n| format!("SELECT age{} FROM Person", " + 1".repeat(n)), 99),
        (|n| format!("SELECT 1 FROM Person WHERE false{}", " OR length(id) = age".repeat(n)), 97),
        (|n| format!("SELECT 1{}", " UNION SELECT 2".repeat(n)), 32),
        (|n| (0..n).fold("SELECT 1 FROM Knows".into(), |from, n| format!("{from}, Knows k{n}")), 31),
        (|n| format!("SELECT {}age{} FROM Person", "abs(".repeat(n), ")".repeat(n)), 45),
        (|n| format!("{}SELECT * FROM Person{}", "SELECT * FROM (".repeat(n), ") LIMIT 2".repeat(n)), 22),
        (|n| format!("SELECT 1 FROM Person WHERE age IN (0{})", ", 1".repeat(n)), 10_000),
    ];
    run(async {
        let handle = seeded().await;
        let snapshot = handle.snapshot().await;
        for (shape, most) in shapes {
            for size in [most, 200, 1_000, 2_000, 10_000] {
                let (snapshot, query) = (snapshot.clone(), shape(size));
                let answer = tokio::spawn(async move { snapshot.sql(query).await });
                let refusal = answer.await.unwrap().err();
                assert_eq!(refusal.is_none(), size <= most, "{}: {refusal:?}", shape(2));
            }
        }
        let deepest = update_where(format!("false{}", " OR length(id) = age".repeat(97)));
        let receipt = tokio::spawn(handle.start(deepest)).await.unwrap();
        assert_eq!(receipt.unwrap().updated, 0);
    });
}
