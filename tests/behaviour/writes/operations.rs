//! What one write means, and what it may not do.

use ferryline::{ErrorCode, Write};
use serde_json::json;

use crate::support::*;

on_disk_and_s3!(f4_keys_with_quotes_and_wildcards_name_exactly_their_rows);

async fn f4_keys_with_quotes_and_wildcards_name_exactly_their_rows(site: Site) {
    let keys = [
        "it's",
        "it''s",
        "\"q\"",
        "a\\",
        "a\\\\",
        "%",
        "a%",
        "a_",
        "ab",
        "' OR '1'='1",
        "",
        " ",
    ];
    site.create().await.add_people(&keys).await;
    let handle = site.open().await;
    for (age, key) in (0..).zip(keys) {
        assert_eq!(
            handle.refusal(insert(key)).await.code(),
            ErrorCode::Constraint
        );
        assert_eq!(counts(&handle.write(set_age(key, age)).await), (0, 1, 0));
    }
    for (age, key) in (0..).zip(keys) {
        assert_eq!(handle.age(key).await, Some(age), "{key}");
        assert_eq!(counts(&handle.write(delete(key)).await), (0, 0, 1));
        let mut left = keys[age as usize + 1..].to_vec();
        left.sort_unstable();
        assert_eq!(handle.ids().await, left);
    }
}

#[test]
fn operations_run_in_order_and_see_each_other() {
    run(async {
        let handle = Site::memory().create().await;
        handle.write(set_age("ada", 1)).await;
        let write = Write::new()
            .insert("Knows", edge("ada", "bo"))
            .insert("Person", people(["bo", "cy"]))
            .upsert("Person", json!({"id": "bo", "age": 2}))
            .delete("Person", ["cy", "nobody"])
            .insert("Person", json!({"id": "cy", "age": 3}));
        assert_eq!(counts(&handle.write(write).await), (4, 1, 1));
        assert_eq!(
            handle.column("SELECT age FROM Person ORDER BY id").await,
            ["1", "2", "3"]
        );
        assert_eq!(handle.edges().await, ["ada>bo"]);
    });
}

#[test]
fn an_upsert_replaces_the_whole_row_and_its_last_duplicate_wins() {
    run(async {
        let handle = Site::memory().create().await;
        let ada = json!({"id": "ada", "email": "a@example.org"});
        handle.write(Write::new().insert("Person", ada)).await;
        let rows = [1, 2, 3].map(|age| json!({"id": "ada", "age": age}));
        let receipt = handle.write(Write::new().upsert("Person", rows)).await;
        assert_eq!((counts(&receipt), receipt.duplicates), ((0, 1, 0), 2));
        let row = handle.get("Person", "ada").await.unwrap();
        assert_eq!(row.to_string(), r#"{"id":"ada","email":null,"age":3}"#);
    });
}

#[test]
fn bad_input_names_its_cause_and_changes_nothing() {
    use ErrorCode::{Constraint, Invalid, NotFound, TooLarge};
    run(async {
        let handle = Site::memory().create().await;
        let ada = json!({"id": "ada", "email": "taken"});
        let head = handle
            .write(Write::new().insert("Person", ada))
            .await
            .commit;
        let good = || Write::new().insert("Note", json!({}));
        let person = |row| good().insert("Person", row);
        #[rustfmt::skip]
        let cases = [
            (person(json!({"id": "bo", "age": "old"})), Invalid, r#"age of Person is int64, and "old" is not"#),
            (person(json!({"id": "bo", "agee": 1})), Invalid, r#"no column "agee""#),
            (person(json!({"id": null})), Invalid, "key column id of Person is null"),
            (person(json!({"age": 1})), Invalid, "key column id of Person is missing"),
            (person(json!([7])), Invalid, "a row of Person is 7"),
            (person(json!([{"id": "bo"}, {"id": "bo"}])), Constraint, r#""bo" is a repeated key"#),
            (person(json!({"id": "ada"})), Constraint, r#""ada" already exists"#),
            (person(json!({"id": "bo", "email": "taken"})), Constraint, r#"unique email "taken""#),
            (good().insert("Knows", edge("ada", "bo")), Constraint, r#"names Person "bo""#),
            (good().insert("person", json!({})), NotFound, r#"no type "person""#),
            (good().delete("Person", [1]), Invalid, "id of Person is string"),
            (good().delete("Knows", ["ada"]), Invalid, "is not a key of Knows"),
            (good().message("x".repeat(5000)), TooLarge, "message is longer"),
        ];
        for (write, code, cause) in cases {
            let error = handle.refusal(write).await;
            assert_eq!(error.code(), code, "{error}");
            assert!(error.message().contains(cause), "{error}");
        }
        assert_eq!(handle.head().await, head);
    });
}

#[test]
fn an_error_points_at_its_row() {
    run(async {
        let handle = Site::memory().create().await;
        let write = insert("ada").insert("Knows", [edge("ada", "ada"), edge("ada", "bo")]);
        let error = json!(handle.refusal(write).await);
        let details = ["type", "key", "operation", "row", "column"].map(|name| &error[name]);
        assert_eq!(json!(details), json!(["Knows", ["ada", "bo"], 2, 2, "dst"]));
    });
}

#[test]
fn unique_values_are_checked_at_the_end_and_nulls_are_exempt() {
    run(async {
        let site = Site::memory();
        let emails = |pairs: [(&str, &str); 2]| {
            let rows = pairs.map(|(id, email)| json!({"id": id, "email": email}));
            Write::new().upsert("Person", rows)
        };
        let first = site.create().await;
        first.add_people(&["null-1", "null-2"]).await;
        first.write(emails([("ada", "a"), ("bo", "b")])).await;

        let handle = site.open().await;
        handle.write(emails([("ada", "b"), ("bo", "a")])).await;
        for clash in [[("cy", "c"), ("di", "c")], [("ada", "x"), ("cy", "a")]] {
            assert_eq!(
                handle.refusal(emails(clash)).await.code(),
                ErrorCode::Constraint
            );
        }
        handle
            .write(emails([("cy", "a"), ("di", "")]).delete("Person", ["bo"]))
            .await;
        let stored = "SELECT id || '=' || email FROM Person WHERE email IS NOT NULL ORDER BY 1";
        assert_eq!(handle.column(stored).await, ["ada=b", "cy=a", "di="]);
    });
}

#[test]
fn deleting_a_node_deletes_its_edges_in_both_directions() {
    run(async {
        let site = Site::memory();
        let edges = [("a", "b"), ("b", "a"), ("a", "a"), ("b", "c")].map(|(s, d)| edge(s, d));
        let graph = Write::new().insert("Person", people(["a", "b", "c"]));
        site.create()
            .await
            .write(graph.insert("Knows", edges))
            .await;

        let handle = site.open().await;
        let write = link("c", "a").delete("Person", ["a"]);
        assert_eq!(counts(&handle.write(write).await), (1, 0, 5));
        assert_eq!(handle.edges().await, ["b>c"]);
        let dangling = delete("c").insert("Knows", edge("c", "b"));
        assert_eq!(handle.refusal(dangling).await.code(), ErrorCode::Constraint);
    });
}

#[test]
fn max_out_counts_the_edges_that_remain() {
    run(async {
        let handle = Site::memory().create().await;
        handle.add_people(&["a", "b", "c", "d"]).await;
        let three = ["a", "b", "c"].map(|dst| edge("a", dst));
        handle.write(Write::new().insert("Knows", &three)).await;
        let error = handle.refusal(link("a", "d")).await;
        assert!(error.message().contains("max_out = 3"), "{error}");
        handle.write(Write::new().upsert("Knows", &three)).await;
        handle
            .write(link("a", "d").delete("Knows", [("a", "b")]))
            .await;
        assert_eq!(handle.edges().await, ["a>a", "a>c", "a>d"]);
    });
}

#[test]
fn an_omitted_key_is_generated_only_when_absent() {
    run(async {
        let handle = Site::memory().create().await;
        let notes = [
            json!({"text": "a"}),
            json!({"text": "b"}),
            json!({"id": "mine"}),
        ];
        handle.write(Write::new().insert("Note", notes)).await;
        let lengths = "SELECT length(id) FROM Note GROUP BY id ORDER BY 1";
        assert_eq!(handle.column(lengths).await, ["4", "32", "32"]);
    });
}

#[test]
fn a_stale_handle_never_answers_from_its_cache() {
    run(async {
        let site = Site::memory();
        let (stale, other) = (site.create().await, site.open().await);
        stale.add_people(&["gone"]).await;

        other.write(delete("gone")).await;
        assert_eq!(counts(&stale.write(insert("gone")).await), (1, 0, 0));
        other.write(insert("new")).await;
        assert_eq!(counts(&stale.write(delete("new")).await), (0, 0, 1));
        other.write(insert("end")).await;
        stale.write(link("gone", "end")).await;
        other.write(delete("end")).await;
        assert_eq!(
            stale.refusal(link("end", "gone")).await.code(),
            ErrorCode::Constraint
        );
    });
}

#[test]
fn indexes_that_outgrow_their_budget_are_read_again() {
    run(async {
        let no_caches = |settings: &mut ferryline::Settings| {
            (settings.index_cache_bytes, settings.row_cache_bytes) = (0, 0);
        };
        let handle = Site::memory().with(no_caches).create().await;
        for number in 0..20 {
            handle.write(set_age(number.to_string(), number)).await;
        }
        assert_eq!(
            handle.refusal(insert("3")).await.code(),
            ErrorCode::Constraint
        );
        assert_eq!(counts(&handle.write(set_age("4", 40)).await), (0, 1, 0));
        assert_eq!(
            (handle.age("4").await, handle.age("5").await),
            (Some(40), Some(5))
        );
    });
}
