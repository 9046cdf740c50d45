//! What a transaction sees, and what its caller gets.

use std::sync::atomic::{AtomicU32, Ordering};

use ferryline::{Error, ErrorCode, Sql, Transaction, Write};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::*;

on_disk_and_s3!(gets_and_scans_see_its_own_writes);

async fn ages(tx: &mut Transaction) -> ferryline::Result<Vec<String>> {
    let answer = tx
        .sql("SELECT id || ':' || age AS row FROM Person ORDER BY id")
        .await?;
    let text = |row: &Value| row["row"].as_str().unwrap().to_owned();
    Ok(answer.rows()?.iter().map(text).collect())
}

async fn gets_and_scans_see_its_own_writes(site: Site) {
    let site = site.with(|s| s.stage_bytes = 300);
    let handle = site.create().await;
    let rows = json!([{"id": "a", "age": 1}, {"id": "b", "age": 2}, {"id": "c", "age": 3}]);
    handle.write(link("a", "b").insert("Person", rows)).await;
    let done = handle.main.transact(async |tx| {
        tx.delete("Person", ["b"])?;
        tx.insert("Person", json!({"id": "d", "age": 4}))?;
        tx.update("Person", Sql::new("age > 2"), older())?;
        assert_eq!(ages(tx).await?, ["a:1", "c:4", "d:5"]);
        assert_eq!(tx.get::<Value>("Knows", ("a", "b")).await?, None);
        let found = tx
            .find("Person", ["d", "b", "a", "d"])
            .await?
            .rows::<Value>()?;
        let found: Vec<_> = found
            .iter()
            .map(|row| row.as_ref()?["age"].as_i64())
            .collect();
        assert_eq!(found, [Some(5), None, Some(1), Some(5)]);
        assert_eq!(
            handle.graph().await,
            "a:1 b:2 c:3 a>b",
            "nobody else sees them"
        );

        let staged = (0..50).map(|age| json!({"id": format!("s{age}"), "age": age}));
        tx.overwrite("Person", staged.collect::<Vec<_>>())?;
        tx.delete("Person", Sql::new("age >= $1").bind(2))?;
        assert_eq!(tx.get::<Value>("Person", "a").await?, None);
        assert_eq!(tx.get::<Value>("Person", "s1").await?.unwrap()["age"], 1);
        ages(tx).await
    });
    let done = done.await.unwrap();
    assert_eq!(done.value, ["s0:0", "s1:1"]);
    assert_eq!(counts(&done.receipt), (51, 2, 2 + 3 + 48));
    assert_eq!(handle.graph().await, "s0:0 s1:1");
}

#[derive(Serialize, Deserialize)]
struct Account {
    id: String,
    age: i64,
}

#[derive(Debug, PartialEq)]
enum Failure {
    TooPoor,
    Store(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

/// Borrows its arguments, as a service's function would.
async fn withdraw(handle: &Handle, id: &str, amount: i64) -> Result<i64, Failure> {
    let withdrawal = handle.main.transact(async |tx| {
        let mut account: Account = tx.get("Person", id).await?.ok_or(Failure::TooPoor)?;
        account.age -= amount;
        tx.upsert("Person", &account)?;
        (account.age >= 0)
            .then_some(account.age)
            .ok_or(Failure::TooPoor)
    });
    Ok(withdrawal.await?.value)
}

#[test]
fn the_closures_own_error_commits_nothing_and_is_never_stale() {
    run(async {
        let site = Site::memory();
        let handle = site.create().await;
        handle.write(set_age("a", 5)).await;
        assert_eq!(withdraw(&handle, "a", 7).await, Err(Failure::TooPoor));
        assert_eq!(handle.batch_sizes().await, [1]);

        site.open().await.write(set_age("a", 10)).await;
        let spawned = tokio::spawn(async move { withdraw(&handle, "a", 7).await });
        assert_eq!(spawned.await.unwrap(), Ok(3));
    });
}

#[test]
fn a_read_only_transaction_is_current_and_commits_nothing() {
    run(async {
        let site = Site::memory();
        let handle = site.create().await;
        handle.write(set_age("a", 1)).await;
        let foreign = site.open().await.write(set_age("a", 2)).await;
        let runs = AtomicU32::new(0);
        let read = async |tx: &mut Transaction| {
            runs.fetch_add(1, Ordering::Relaxed);
            tx.get::<Account>("Person", "a").await
        };
        let done = handle.main.transact(read).await.unwrap();
        assert_eq!(
            (done.value.unwrap().age, done.receipt.commit),
            (2, foreign.commit)
        );
        assert_eq!(runs.load(Ordering::Relaxed), 2);

        handle.tap.take();
        handle.main.transact(read).await.unwrap();
        assert_eq!(handle.tap.take_verbs(), [Verb::Get], "one probe");
        assert_eq!(handle.batch_sizes().await, [1, 1]);
    });
}

#[test]
fn a_query_that_fails_has_read_its_tables() {
    run(async {
        let site = Site::memory();
        let handle = site.create().await;
        handle.write(set_age("a", 0)).await;
        site.open().await.write(set_age("a", 2)).await;
        let divide = handle
            .main
            .transact(async |tx| tx.sql("SELECT 6 / age AS n FROM Person").await);
        assert_eq!(
            divide.await.unwrap().value.rows::<Value>().unwrap(),
            [json!({"n": 3})]
        );
    });
}

#[test]
fn after_a_failed_write_nothing_commits_even_if_the_closure_goes_on() {
    run(async {
        let handle = Site::memory().create().await;
        handle.add_people(&["a"]).await;
        let careless = handle.main.transact(async |tx| {
            tx.insert("Person", people(["b", "a", "c"]))?;
            assert_eq!(
                code(&tx.find("Person", ["b"]).await),
                Some(ErrorCode::Constraint)
            );
            tx.insert("Person", people(["d"]))
        });
        let error = careless.await.unwrap_err();
        assert_eq!(error.position().unwrap(), "operation 1, row 2");
        assert_eq!(handle.ids().await, ["a"]);
    });
}

#[test]
fn a_read_that_is_dropped_while_it_applies_writes_commits_none_of_them() {
    run(async {
        let site = Site::memory();
        site.create()
            .await
            .write(link("a", "a").insert("Person", people(["a"])))
            .await;
        site.open()
            .await
            .write(Write::new().insert("Note", json!({})))
            .await;
        let handle = site.open().await;
        let impatient = handle.main.transact(async |tx| {
            tx.find("Person", ["a"]).await?;
            tx.delete("Person", ["a"])?;
            // The node is deleted by now, and the cascade waits for the table of edges.
            let mut gate = handle.tap.hold(When::Before, everything);
            tokio::select! {
                _ = tx.find("Person", ["a"]) => panic!("it needed no request"),
                () = gate.reached(1) => Ok::<_, Error>(()),
            }
        });
        assert!(impatient.await.unwrap_err().message().contains("cancelled"));
        assert_eq!(handle.graph().await, "a a>a");
    });
}

#[test]
fn constraints_are_checked_at_the_end_and_options_reach_the_log() {
    run(async {
        let handle = Site::memory().create().await;
        let options = handle.main.transaction().author("service").message("why");
        let done = options.expected_head(handle.head().await).run(async |tx| {
            tx.insert("Knows", edge("a", "b"))?;
            tx.sql("SELECT * FROM Knows").await?;
            tx.insert("Person", people(["a", "b"]))
        });
        let commit = handle
            .store
            .commit(done.await.unwrap().receipt.commit)
            .await
            .unwrap();
        assert_eq!(
            json!([commit.authors, commit.messages]),
            json!([{"service": 1}, ["why"]])
        );

        let late = handle.main.transaction().expected_head(commit.parents[0]);
        let late = late.run(async |tx| tx.delete("Person", ["a"])).await;
        assert_eq!(code(&late), Some(ErrorCode::HeadMoved));
        let dangling = handle
            .main
            .transact(async |tx| tx.insert("Knows", edge("a", "z")))
            .await;
        assert_eq!(code(&dangling), Some(ErrorCode::Constraint));
        assert_eq!(handle.graph().await, "a b a>b");
    });
}
