//! Snapshots: `get`, SQL and the log.

use ferryline::{CommitKind, ErrorCode, Write};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_snapshot_joins_tables_at_one_commit_whatever_comes_later() {
    run(async {
        let handle = Site::memory().create().await;
        handle.add_people(&["ada", "bo"]).await;
        let commit = handle.write(link("ada", "bo")).await.commit;
        let held = handle.snapshot().await;
        handle.write(delete("bo")).await;

        let by_id = handle.store.snapshot(commit.to_string()).await.unwrap();
        for snapshot in [held, by_id] {
            let query = "SELECT a.id, b.id FROM Person a JOIN Knows ON a.id = src \
                         JOIN Person b ON b.id = dst";
            let answer = json!(snapshot.sql(query).await.unwrap());
            let expected = json!({"commit": commit, "rows": [{"a.id": "ada", "b.id": "bo"}],
                "types_read": ["Knows", "Person"]});
            assert_eq!(answer, expected);
        }
        assert_eq!(handle.edges().await, NOBODY);
    });
}

#[test]
fn a_snapshot_holds_what_another_process_has_acknowledged() {
    run(async {
        let site = Site::memory().with(|settings| settings.checkpoint_interval = 8);
        let (reader, writer) = (site.create().await, site.open().await);
        let mut age = 0;
        for commits in [1, 1, 2, 3, 20] {
            for _ in 0..commits {
                age += 1;
                writer.write(set_age("ada", age)).await;
            }
            assert_eq!(reader.age("ada").await, Some(age));
        }
    });
}

#[test]
fn a_reader_does_not_share_a_probe_that_was_sent_before_it_asked() {
    run(async {
        let site = Site::memory();
        let (reader, writer) = (site.create().await, site.open().await);
        reader.snapshot().await;
        let mut probe = reader.tap.hold(When::After, first(everything));
        let mut early = Box::pin(reader.main.snapshot());
        assert!(futures::poll!(&mut early).is_pending());
        probe.reached(1).await;

        let commit = writer.write(insert("ada")).await.commit;
        let mut late = Box::pin(reader.main.snapshot());
        assert!(futures::poll!(&mut late).is_pending());
        probe.open();
        assert_ne!(early.await.unwrap().commit(), commit);
        assert_eq!(late.await.unwrap().commit(), commit);
    });
}

#[test]
fn sql_finds_names_as_the_schema_spells_them() {
    run(async {
        let schema =
            "node.Order.columns = { userName = 'string', 'Größe' = 'int32', group = 'bool?' }";
        let handle = Site::memory().create_with(schema).await;
        let rows =
            [("a", 1), ("b", 2)].map(|(name, size)| json!({"userName": name, "Größe": size}));
        handle.write(Write::new().insert("Order", rows)).await;
        let query = "SELECT UPPER(userName) FROM Order WHERE Größe > 1 AND userName LIKE 'b%'";
        assert_eq!(handle.column(query).await, ["B"]);
        assert_eq!(handle.column("SELECT COUNT(*) FROM Order").await, ["2"]);
        assert_eq!(
            handle
                .column("SELECT 1 FROM Order o WHERE o.Größe < 9 LIMIT 1")
                .await,
            ["1"]
        );
    });
}

#[test]
fn sql_only_reads() {
    run(async {
        let site = Site::folder();
        let handle = site.create().await;
        handle.add_people(&["ada"]).await;
        let (secret, copy) = (site.file("secret.csv", "a\n1\n"), site.scratch("copy.csv"));
        let snapshot = handle.snapshot().await;
        for query in [
            "INSERT INTO Person (id) VALUES ('bo')".to_owned(),
            "DELETE FROM Person".to_owned(),
            "DROP TABLE Person".to_owned(),
            "SET datafusion.execution.batch_size = 1".to_owned(),
            format!("COPY Person TO '{}'", copy.display()),
            format!("EXPLAIN ANALYZE COPY Person TO '{}'", copy.display()),
            format!("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{secret}'"),
            format!("SELECT * FROM '{secret}'"),
        ] {
            let refusal = code(&snapshot.sql(&query).await);
            assert!(
                matches!(refusal, Some(ErrorCode::Invalid | ErrorCode::NotFound)),
                "{query}"
            );
        }
        assert!(!copy.exists());
        assert_eq!(handle.ids().await, ["ada"]);
    });
}

#[test]
fn a_failed_query_says_whose_fault_it_is() {
    run(async {
        let site = Site::memory();
        let writer = site.create().await;
        writer.write_a_file(set_age("ada", 0)).await;
        let handle = site.open().await;
        let snapshot = handle.snapshot().await;
        let unknown = snapshot.sql("SELECT * FROM Persons").await.unwrap_err();
        assert_eq!(
            (unknown.code(), unknown.hint()),
            (ErrorCode::NotFound, "did you mean Person?")
        );
        for query in [
            "SELEC 1",
            "SELECT nope FROM Person",
            "SELECT 1 / age FROM Person",
            "",
        ] {
            assert_eq!(
                code(&snapshot.sql(query).await),
                Some(ErrorCode::Invalid),
                "{query}"
            );
        }
        let _outage = handle.tap.fail(When::Before, Fault::TimeOut, everything);
        assert_eq!(
            code(&snapshot.sql("SELECT * FROM Person").await),
            Some(ErrorCode::Unavailable)
        );
    });
}

#[test]
fn the_log_runs_back_through_checkpoints_and_leaves_out_maintenance() {
    run(async {
        let site = Site::memory().with(|settings| {
            (settings.checkpoint_interval, settings.compaction_fragments) = (4, 3);
        });
        site.create().await;
        let mut commits = Vec::new();
        for number in 0..10 {
            let handle = site.open().await;
            let write = insert(number.to_string())
                .author("ada")
                .message(format!("#{number}"));
            commits.insert(0, handle.write(write).await.commit);
            handle.store.close().await.unwrap();
        }
        let snapshot = site.open().await.snapshot().await;
        let log = snapshot.log().limit(100).await.unwrap();
        assert_eq!(
            log.iter()
                .map(|commit| commit.id)
                .take(10)
                .collect::<Vec<_>>(),
            commits
        );
        assert_eq!((log.len(), log[10].kind), (11, CommitKind::Init));
        assert!(log.windows(2).all(|pair| pair[0].parents == [pair[1].id]));
        let newest: Value = json!(log[0]);
        let fields = ["kind", "authors", "writes", "types", "messages"].map(|name| &newest[name]);
        assert_eq!(
            json!(fields),
            json!(["write", {"ada": 1}, 1, ["Person"], ["#9"]])
        );
        assert_eq!(snapshot.log().limit(6).await.unwrap(), log[..6]);
    });
}
