//! Applying a schema, and reading what was written under an earlier one.

use ferryline::{CommitKind, ErrorCode, Schema, Set, Sql, Write};
use serde_json::{Value, json};

use crate::support::*;
use crate::writes::values::{EVERY_TYPE, extreme_rows};

pub const AGE: &str = "age = \"int64?\"";
pub const ADD_CITY: (&str, &str) = (AGE, "city = \"string?\"\nage = \"int64?\"");
pub const DROP_AGE: (&str, &str) = (AGE, "");
pub const UNIQUE_AGES: (&str, &str) = (r#"[["email"]]"#, r#"[["email"], ["age"]]"#);
pub const DROP_NOTE: (&str, &str) = ("[node.Note.columns]\ntext = \"string?\"", "");
const RENAME_PERSON: [(&str, &str); 2] = [
    ("Person", "Human"),
    ("[node.Human]", "[node.Human]\nrenamed_from = \"Person\""),
];

on_disk_and_s3!(an_added_column_is_null_in_old_rows_and_old_commits_keep_their_schema);

async fn an_added_column_is_null_in_old_rows_and_old_commits_keep_their_schema(site: Site) {
    let handle = site.create().await;
    let before = handle
        .write(set_age("ada", 36).insert("Person", people(["bo"])))
        .await
        .commit;
    handle.tap.take();
    let applied = handle
        .alter(&[ADD_CITY])
        .author("dba")
        .message("why")
        .await
        .unwrap();
    assert!(
        !handle.tap.take().iter().any(data_puts),
        "no row is rewritten"
    );
    let expected = json!([{"change": "add_column", "column": "city", "type": "Person"}]);
    assert_eq!(json!(applied.changes), expected);
    let commit = handle.store.commit(applied.commit).await.unwrap();
    assert_eq!(
        (commit.kind, commit.types, commit.parents),
        (CommitKind::Schema, vec!["Person".into()], vec![before])
    );

    let homeless = Sql::new("city IS NULL AND age IS NULL");
    let move_in = Write::new().update("Person", homeless, Set::new().value("city", "Oslo"));
    assert_eq!(counts(&handle.write(move_in).await), (0, 1, 0));
    for reader in [handle, site.open().await] {
        let ada = reader.get("Person", "ada").await.unwrap().to_string();
        assert_eq!(ada, r#"{"id":"ada","email":null,"city":null,"age":36}"#);
        assert_eq!(
            reader.column("SELECT city FROM Person ORDER BY city").await,
            ["Oslo", "null"]
        );
        let old = reader.store.snapshot(before.to_string()).await.unwrap();
        assert_eq!(old.schema(), &Schema::from_toml(GRAPH).unwrap());
        assert_eq!(
            old.sql("SELECT * FROM Person")
                .await
                .unwrap()
                .schema()
                .fields()
                .len(),
            3
        );
    }
}

#[test]
fn a_column_of_every_type_can_be_added_compacted_and_read_by_stock_lance() {
    run(async {
        let site = Site::folder().with(|settings| settings.compaction_fragments = 4);
        let handle = site
            .create_with("node.All = { key = ['id'], columns.id = 'int64' }")
            .await;
        let insert = async |id: i64| {
            handle
                .write(Write::new().insert("All", json!({"id": id})))
                .await
        };
        insert(1).await;
        handle.apply(EVERY_TYPE).await.unwrap();
        handle
            .write(Write::new().insert("All", extreme_rows()))
            .await;
        let assert_readable = async |rows| {
            let fresh = site.open().await;
            let old = fresh.get("All", 1).await.unwrap();
            assert!(
                old.as_object()
                    .unwrap()
                    .values()
                    .skip(1)
                    .all(Value::is_null)
            );
            assert_eq!(fresh.sql("SELECT * FROM All WHERE id = 1").await, [old]);
            let stock = crate::reads::stock_lance::scan(&fresh.table("All").await).await;
            assert_eq!(stock.num_rows(), rows);
        };
        assert_readable(4).await;
        insert(2).await;
        insert(3).await;
        handle.store.close().await.unwrap();
        assert_eq!(site.open().await.fragments("All").await, 1);
        assert_readable(6).await;
    });
}

#[test]
fn dropping_needs_leave_and_a_dry_run_shows_it_without() {
    run(async {
        let handle = Site::memory().create().await;
        let head = handle.write(set_age("ada", 36)).await.commit;
        for (edit, step) in [
            (DROP_AGE, "drop column Person.age"),
            (DROP_NOTE, "drop type Note"),
        ] {
            let error = handle.alter(&[edit]).await.unwrap_err();
            assert!(error.message().contains(step) && error.hint().contains("`allow_drop`"));
            let plan = handle.alter(&[edit]).dry_run(true).await.unwrap();
            assert_eq!(
                (plan.applied, plan.changes[0].to_string()),
                (false, step.to_owned())
            );
        }
        let same = handle.alter(&[]).await.unwrap();
        assert_eq!(
            (same.applied, same.commit, same.changes),
            (false, head, vec![])
        );
        assert_eq!(
            (handle.head().await, handle.age("ada").await),
            (head, Some(36))
        );
    });
}

#[test]
fn a_column_or_a_type_that_is_dropped_and_added_again_is_a_new_one() {
    run(async {
        let site = Site::memory();
        let handle = site.create().await;
        handle
            .write(set_age("ada", 36).insert("Note", people(["n"])))
            .await;
        let old = handle.table("Note").await;
        handle
            .alter(&[DROP_AGE, DROP_NOTE])
            .allow_drop(true)
            .await
            .unwrap();
        assert_eq!(
            handle.refusal(set_age("bo", 1)).await.code(),
            ErrorCode::Invalid
        );
        handle.alter(&[]).await.unwrap();
        for reader in [handle, site.open().await] {
            assert_eq!(
                (reader.graph().await, reader.age("ada").await),
                ("ada".into(), None)
            );
            let new = reader.table("Note").await;
            assert!(new.id != old.id && new.rows == 0);
        }
    });
}

#[test]
fn a_renamed_type_keeps_its_table_and_its_edges() {
    run(async {
        let handle = Site::memory().create().await;
        handle.add_people(&["ada", "bo"]).await;
        handle.write(link("ada", "bo")).await;
        let old = handle.table("Person").await;
        assert_eq!(handle.alter(&RENAME_PERSON).await.unwrap().changes.len(), 1);
        assert!(!handle.alter(&RENAME_PERSON).await.unwrap().applied);

        let new = handle.table("Human").await;
        assert_eq!((new.id, new.version), (old.id, old.version));
        assert_eq!(
            handle.refusal(insert("cy")).await.code(),
            ErrorCode::NotFound
        );
        let repeated = handle
            .refusal(Write::new().insert("Human", people(["bo"])))
            .await;
        assert_eq!(repeated.detail("type"), Some(&json!("Human")));
        let deleted = handle.write(Write::new().delete("Human", ["bo"])).await;
        assert_eq!(counts(&deleted), (0, 0, 2));
    });
}

#[test]
fn deleting_a_node_cascades_to_an_edge_type_that_came_later() {
    run(async {
        let handle = Site::memory().create().await;
        handle.add_people(&["ada"]).await;
        let wrote = (
            "[edge.Knows]",
            "[edge.Wrote]\nfrom = 'Person'\nto = 'Note'\n[edge.Knows]",
        );
        handle.alter(&[wrote]).await.unwrap();
        let note = Write::new().insert("Note", people(["n"]));
        handle.write(note.insert("Wrote", edge("ada", "n"))).await;
        assert_eq!(counts(&handle.write(delete("ada")).await), (0, 0, 2));
    });
}

#[test]
fn a_new_constraint_holds_for_the_live_rows_first_and_for_every_write_after() {
    let unique = (
        UNIQUE_AGES,
        set_age("bo", 1),
        set_age("bo", 2),
        set_age("cy", 1),
    );
    let required = (
        (AGE, "age = \"int64\""),
        insert("cy"),
        set_age("cy", 3),
        insert("di"),
    );
    let unlink = Write::new().delete("Knows", [["ada", "ada"]]);
    let max_out = (
        ("= 3", "= 1"),
        link("ada", "ada"),
        unlink,
        link("ada", "ada"),
    );
    for (edit, breaks, cures, breaks_again) in [unique, required, max_out] {
        run(async {
            let site = Site::memory();
            let handle = site.create().await;
            let rows = json!([{"id": "ada", "age": 1}, {"id": "bo", "age": 0}]);
            handle
                .write(
                    Write::new()
                        .insert("Person", rows)
                        .insert("Knows", edge("ada", "bo")),
                )
                .await;
            // The second row keeps the fragment alive once the first is dead.
            handle
                .write(breaks.upsert("Person", json!({"id": "other", "age": 9})))
                .await;
            for dry_run in [true, false] {
                let error = handle.alter(&[edit]).dry_run(dry_run).await.unwrap_err();
                assert!(error.code() == ErrorCode::Constraint && error.detail("key").is_some());
            }
            handle.write(cures).await;
            assert!(handle.alter(&[edit]).await.unwrap().applied);
            for writer in [handle, site.open().await] {
                let refusal = writer.refusal(breaks_again.clone()).await.code();
                assert!(matches!(
                    refusal,
                    ErrorCode::Constraint | ErrorCode::Invalid
                ));
                let everyone = Write::new().update(
                    "Person",
                    Sql::new("age > 0"),
                    Set::new().expr("age", "age"),
                );
                assert!(writer.write(everyone).await.updated >= 2);
            }
            let handle = site.open().await;
            handle.alter(&[]).await.unwrap();
            handle.write(breaks_again).await;
        });
    }
}

#[test]
fn a_required_column_can_allow_null() {
    run(async {
        let site = Site::folder();
        let handle = site
            .create_with(&graph_with(&[(AGE, "age = \"int64\"")]))
            .await;
        handle.write(set_age("ada", 36)).await;
        handle.alter(&[]).await.unwrap();
        handle
            .write(insert("bo").update("Person", ["ada"], Set::new().value("email", "a")))
            .await;
        handle.write(insert("cy")).await;
        assert_eq!(site.open().await.graph().await, "ada:36 bo cy");
        let stock = crate::reads::stock_lance::scan(&handle.table("Person").await).await;
        assert_eq!(stock.column(2).null_count(), 2);
    });
}

#[test]
fn branches_give_the_same_field_id_to_different_columns_and_never_mix_them() {
    run(async {
        let handle = Site::memory().create().await;
        handle.write(insert("ada")).await;
        let fork = handle.fork("fork").await;
        for (branch, kind, value) in [
            (&handle, "string?", json!("x")),
            (&fork, "bool?", json!(true)),
        ] {
            branch
                .alter(&[(AGE, &format!("{AGE}\nextra = '{kind}'"))])
                .await
                .unwrap();
            branch
                .write(Write::new().insert("Person", json!({"id": "bo", "extra": value})))
                .await;
        }
        for (branch, value) in [(&handle, "x"), (&fork, "true")] {
            assert_eq!(
                branch.get("Person", "ada").await.unwrap()["extra"],
                Value::Null
            );
            assert_eq!(
                branch.column("SELECT extra FROM Person ORDER BY id").await,
                ["null", value]
            );
        }
    });
}
