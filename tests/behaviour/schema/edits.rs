//! Schema changes that a program makes a step at a time, and that bring their rows along.

use ferryline::{Column, ColumnType, ErrorCode, Format, Load, Schema, Write};
use serde_json::{Value, json};

use crate::support::*;

fn with_log(schema: Schema, name: &str) -> ferryline::Result<Schema> {
    schema.add_type(
        name,
        vec![Column::new("line-no", ColumnType::Int64, false)],
        &[],
    )
}

fn lines(name: &str, count: usize) -> Load {
    let rows = String::from_iter((0..count).map(|n| format!("{n}\n")));
    Load::reader(name, std::io::Cursor::new(format!("line-no\n{rows}"))).format(Format::Csv)
}

async fn count(handle: &Handle, name: &str) -> Value {
    let query = format!("SELECT count(\"line-no\") AS n FROM \"{name}\"");
    let answer = handle
        .main
        .snapshot()
        .await
        .unwrap()
        .sql(query)
        .await
        .unwrap();
    answer.rows::<Value>().unwrap()[0]["n"].take()
}

#[test]
fn an_edit_that_is_overtaken_keeps_the_other_change_and_its_own_staged_rows() {
    run(async {
        let site = Site::memory().with(|settings| settings.stage_bytes = 1000);
        let (one, other) = (site.create().await, site.open().await);
        let edit = one
            .main
            .alter_schema(|schema| with_log(with_log(schema, "a.1")?, "a.2"));
        let meanwhile = async {
            other
                .main
                .alter_schema(|schema| with_log(schema, "b"))
                .load(lines("b", 3))
                .await
                .unwrap();
            other.store.cleanup().await.unwrap();
        };
        let both = edit
            .allow_drop(true)
            .load(lines("a.1", 2000))
            .load(lines("a.2", 5));
        paused_at(one.tap.hold(When::Before, first(commits)), both, meanwhile)
            .await
            .unwrap();
        let fresh = site.open().await;
        assert_eq!(
            [
                count(&fresh, "a.1").await,
                count(&fresh, "a.2").await,
                count(&fresh, "b").await
            ],
            [2000, 5, 3]
        );
        assert_eq!(fresh.log(usize::MAX).await.len(), 3);
        assert!(fresh.store.verify().await.unwrap().damaged.is_empty());
    });
}

#[test]
fn a_type_that_is_dropped_and_added_in_one_edit_starts_empty() {
    run(async {
        let handle = Site::memory().create().await;
        handle
            .main
            .alter_schema(|schema| with_log(schema, "Log"))
            .load(lines("Log", 3))
            .await
            .unwrap();
        let anew = || {
            handle
                .main
                .alter_schema(|schema| with_log(schema.drop_type("Log")?, "Log"))
        };
        assert_eq!(anew().await.unwrap_err().code(), ErrorCode::Invalid);
        let bad_row = Write::new().insert("Log", json!({"line-no": null}));
        assert_eq!(
            anew()
                .allow_drop(true)
                .write(bad_row)
                .await
                .unwrap_err()
                .code(),
            ErrorCode::Invalid
        );
        assert_eq!(count(&handle, "Log").await, 3);
        anew().allow_drop(true).await.unwrap();
        assert_eq!(count(&handle, "Log").await, 0);
    });
}

#[test]
fn steps_keep_keys_groups_defaults_and_edges_on_their_columns() {
    let edge = |node: &str| format!("\nedge.E = {{ from = '{node}', to = '{node}' }}");
    let before = "node.A = { key = ['k'], unique = [['u']], defaults = { u = 1 }, columns = { x = 'bool', k = 'string', u = 'int32' } }";
    let after = "node.B = { key = ['k'], unique = [['v']], defaults = { v = 1 }, columns = { k = 'string', v = 'int64', y = 'bool?' }, \
                 renamed_from = 'A', renamed_columns = { v = 'u' }, metadata = { owner = 'ops' } }";
    let schema = Schema::from_toml(&(before.to_owned() + &edge("A"))).unwrap();
    let edit = || {
        let schema = schema.clone().drop_column("A", "x")?.alter_column(
            "A",
            "u",
            Column::new("v", ColumnType::Int64, false),
        )?;
        let schema = schema
            .rename_type("A", "B")?
            .add_column("B", Column::new("y", ColumnType::Bool, true))?;
        schema.set_metadata("B", "owner", Some("ops".to_owned()))
    };
    assert_eq!(edit(), Schema::from_toml(&(after.to_owned() + &edge("B"))));
    for refused in [
        schema.clone().drop_column("A", "k"),
        schema.clone().drop_column("E", "src"),
        schema.clone().drop_type("A"),
    ] {
        assert_eq!(refused.unwrap_err().code(), ErrorCode::Invalid);
    }
}

#[test]
fn one_type_is_restored_beside_a_writer_of_another_unless_it_has_edges() {
    run(async {
        let site = Site::memory();
        let (one, other) = (site.create().await, site.open().await);
        let start = one
            .main
            .alter_schema(|schema| with_log(schema, "Log"))
            .load(lines("Log", 3))
            .await
            .unwrap()
            .commit;
        one.main
            .alter_schema(|schema| schema.drop_type("Log"))
            .allow_drop(true)
            .await
            .unwrap();
        let write = async {
            other
                .main
                .write(Write::new().insert("Person", json!({"id": "ada"})))
                .await
                .unwrap();
        };
        paused_at(
            one.tap.hold(When::Before, first(commits)),
            one.main.restore(start).only("Log"),
            write,
        )
        .await
        .unwrap();
        let fresh = site.open().await;
        assert_eq!(count(&fresh, "Log").await, 3);
        let found = fresh
            .main
            .snapshot()
            .await
            .unwrap()
            .get("Person", ["ada"])
            .await
            .unwrap();
        assert!(found.rows::<Value>().unwrap()[0].is_some());
        assert!(
            one.main
                .restore(start)
                .only("Person")
                .await
                .unwrap_err()
                .message()
                .contains("has edges")
        );
    });
}
