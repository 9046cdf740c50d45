//! Types with `key = []`.

use ferryline::{ConflictReason, ErrorCode, Format, RowOp, Set, Sql, Upsert, Write};
use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::reads::stock_lance::scan;
use crate::support::*;

const EVENTS: &str = "node.Note.columns = { text = 'string?' }\nnode.Event = { key = [], columns = { user = 'string', n = 'int64?' } }";

fn log(users: &[&str]) -> Write {
    Write::new().insert(
        "Event",
        Vec::from_iter(users.iter().map(|user| json!({"user": user}))),
    )
}

async fn events(handle: &Handle) -> String {
    handle
        .column(r#"SELECT concat("user", n) FROM Event ORDER BY 1"#)
        .await
        .join(" ")
}

#[test]
fn only_stock_lance_sees_the_hidden_key() {
    run(async {
        let site = Site::folder();
        let handle = site.create_with(EVENTS).await;
        handle.write(log(&["a", "a"])).await;
        let (snapshot, row) = (handle.snapshot().await, json!({"user": "a", "n": null}));
        assert_eq!(handle.sql("SELECT * FROM Event").await, [row.clone(), row]);
        assert!(
            snapshot
                .sql("SELECT _ferryline_key FROM Event")
                .await
                .is_err()
        );
        let def = snapshot.schema().get("Event").unwrap();
        assert_eq!((def.columns().len(), def.key().len()), (2, 0));
        assert!(snapshot.schema().to_toml().unwrap().contains("key = []"));
        let csv: Vec<_> = snapshot
            .export("Event", Format::Csv)
            .await
            .unwrap()
            .try_collect()
            .await
            .unwrap();
        assert_eq!(csv.concat(), b"user,n\na,\na,\n");
        assert_eq!(scan(&handle.table("Event").await).await.num_columns(), 3);
        let forged = json!({"user": "a", "_ferryline_key": "123e4567-e89b-12d3-a456-426614174000"});
        for write in [
            Write::new().insert("Event", forged),
            Write::new().upsert("Event", json!({"user": "a"})),
            Write::new().delete("Event", ["a"]),
        ] {
            assert_eq!(handle.refusal(write).await.code(), ErrorCode::Invalid);
        }
        assert_eq!(
            site.cli(&["get", "Event", "a", "--json"]).error().1["message"],
            "Event has no key"
        );
        assert_eq!(
            code(&snapshot.get("Event", ["a"]).await),
            Some(ErrorCode::Invalid)
        );
    });
}

#[test]
fn an_insert_reads_nothing_and_is_never_refused() {
    run(async {
        let site = Site::memory().with(countable);
        let writer = site.create_with(EVENTS).await;
        writer.write_a_file(log(&["a"; 2000])).await;
        let cold = site.open().await;
        cold.table("Event").await;
        cold.tap.take();
        let blocker = cold.block_with(log(&["z"])).await;
        let mut late = cold.queue(log(&["b"])).await;
        blocker.release().await;
        (&mut late).await.unwrap();
        let requests = cold.tap.take();
        assert_eq!(
            (late.runs(), &*events(&cold).await),
            (1, &*format!("{}b z", "a ".repeat(2000)))
        );
        assert!(
            !requests
                .iter()
                .any(|request| gets(request) && request.path.as_ref().contains("/data/"))
        );
    });
}

#[test]
fn identical_rows_are_told_apart_by_diffs_merges_and_the_feed() {
    run(async {
        let main = Site::memory().create_with(EVENTS).await;
        main.write(log(&["a", "a", "b", "c"])).await;
        let (work, start) = (main.fork("work").await, main.head().await);
        work.write(log(&["a", "a"]).delete("Event", Sql::new(r#""user" = 'b'"#)))
            .await;
        main.write(log(&["a"]).upsert_with(
            "Event",
            json!({"user": "c", "n": 1}),
            Upsert::new().on(["user"]),
        ))
        .await;
        work.main.optimize().await.unwrap();
        main.main.merge("work").await.unwrap();
        assert_eq!(events(&main).await, "a a a a a c1");
        let commits = main.main.changes().after(start).await.unwrap().commits;
        let ops = commits
            .iter()
            .map(|commit| Vec::from_iter(commit.changes.iter().map(|change| change.op)));
        assert_eq!(
            Vec::from_iter(ops),
            [
                vec![RowOp::Insert, RowOp::Update],
                vec![RowOp::Insert, RowOp::Insert, RowOp::Delete]
            ]
        );
        assert!(
            commits
                .iter()
                .flat_map(|commit| &commit.changes)
                .all(|change| change.key.is_null())
        );

        let set = |n: i64| {
            Write::new().update(
                "Event",
                Sql::new(r#""user" = 'c'"#),
                Set::new().value("n", n),
            )
        };
        work.write(set(2)).await;
        let conflicts = main.main.merge("work").await.unwrap_err().conflicts();
        assert_eq!(
            (conflicts[0].reason, &conflicts[0].key),
            (ConflictReason::BothUpdated, &Value::Null)
        );
        assert_eq!(conflicts[0].source, Some(json!({"user": "c", "n": 2})));
    });
}
