//! The admission matrix: two writes that were prepared at the same state, and who must run again.

use ferryline::{Receipt, Result, Set, Sql, Write};
use futures::FutureExt;
use serde_json::{Value, json};

use crate::support::*;

#[derive(Clone)]
enum Racer {
    Write(Box<Write>),
    Transaction(Body),
}

impl From<Write> for Racer {
    fn from(write: Write) -> Self {
        Self::Write(Box::new(write))
    }
}

impl Racer {
    async fn queue(self, handle: &Handle) -> Watched {
        match self {
            Self::Write(write) => handle.queue(*write).await,
            Self::Transaction(body) => handle.start_transaction(body).queued().await,
        }
    }
}

/// What becomes of the second write. The first always commits at its first run.
#[derive(Clone, Copy)]
struct Then {
    runs: u64,
    /// Inserted, updated and deleted, or an error's code.
    answer: &'static str,
    /// Commits that the two make, when they reach admission together.
    commits: usize,
    graph: &'static str,
}

fn shares(answer: &'static str, graph: &'static str) -> Then {
    Then {
        runs: 1,
        answer,
        commits: 1,
        graph,
    }
}

fn follows(answer: &'static str, graph: &'static str) -> Then {
    Then {
        commits: 2,
        ..shares(answer, graph)
    }
}

fn runs_again(answer: &'static str, graph: &'static str) -> Then {
    Then {
        runs: 2,
        ..follows(answer, graph)
    }
}

fn runs_again_in_vain(answer: &'static str, graph: &'static str) -> Then {
    Then {
        runs: 2,
        ..shares(answer, graph)
    }
}

fn describe(answer: &Result<Receipt>) -> String {
    match answer.as_ref().map(counts) {
        Ok((inserted, updated, deleted)) => format!("{inserted} {updated} {deleted}"),
        Err(error) => error.code().to_string(),
    }
}

/// It sets a unique column too, so it is not applied in admission order.
fn reading_birthday(id: &str) -> Write {
    Write::new().update("Person", [id], older().expr("email", "email"))
}

/// `a:1 b:1 c d a>b`
async fn seeded(site: &Site) -> Handle {
    let handle = site.create().await;
    let rows = json!([{"id": "a", "age": 1}, {"id": "b", "age": 1}, {"id": "c"}, {"id": "d"}]);
    handle.write(link("a", "b").insert("Person", rows)).await;
    handle
}

/// Races the two within one batch, and again with the first in flight, where the effect log
/// decides. `setup` is committed before.
#[track_caller]
fn race_after(setup: Write, first: impl Into<Racer>, second: impl Into<Racer>, then: Then) {
    let (first, second) = (first.into(), second.into());
    for together in [true, false] {
        let (runs, answer, commits, graph) = run(async {
            let site = Site::memory();
            let handle = seeded(&site).await;
            handle.write(setup.clone()).await;
            let before = handle.batch_sizes().await.len() + usize::from(together);
            let mut gate = handle.tap.hold(When::Before, commits);
            if together {
                let _blocker = handle.queue(Write::new().insert("Note", json!({}))).await;
                gate.reached(1).await;
            }
            let mut first = first.clone().queue(&handle).await;
            gate.reached(1).await;
            let mut second = second.clone().queue(&handle).await;
            gate.open();
            (&mut first).await.unwrap();
            let answer = describe(&(&mut second).await);
            let reopened = site.open().await;
            let commits = reopened.batch_sizes().await.len() - before;
            (
                [first.runs(), second.runs()],
                answer,
                commits,
                reopened.graph().await,
            )
        });
        assert_eq!(
            (runs, &*answer, &*graph),
            ([1, then.runs], then.answer, then.graph)
        );
        assert!(!together || commits == then.commits, "{commits} commits");
    }
}

#[track_caller]
fn race(first: impl Into<Racer>, second: impl Into<Racer>, then: Then) {
    race_after(Write::new(), first, second, then);
}

#[test]
fn disjoint_keys_share_a_commit_whatever_is_done_to_them() {
    race(
        insert("x"),
        insert("y"),
        shares("1 0 0", "a:1 b:1 c d x y a>b"),
    );
    race(
        birthday("a"),
        birthday("b"),
        shares("0 1 0", "a:2 b:2 c d a>b"),
    );
    race(delete("c"), delete("d"), shares("0 0 1", "a:1 b:1 a>b"));
    race(delete("b"), birthday("a"), shares("0 1 0", "a:2 c d"));
}

#[test]
fn equal_keys_conflict_only_for_a_write_that_read_the_key() {
    race(
        set_age("x", 1),
        set_age("x", 2),
        shares("0 1 0", "a:1 b:1 c d x:2 a>b"),
    );
    race(
        birthday("a"),
        set_age("a", 7),
        shares("0 1 0", "a:7 b:1 c d a>b"),
    );
    race(
        set_age("a", 7),
        birthday("a"),
        shares("0 1 0", "a:8 b:1 c d a>b"),
    );
    race(
        set_age("a", 7),
        reading_birthday("a"),
        runs_again("0 1 0", "a:8 b:1 c d a>b"),
    );
    race(
        delete("c"),
        birthday("c"),
        runs_again_in_vain("0 0 0", "a:1 b:1 d a>b"),
    );
    race(
        insert("x"),
        insert("x"),
        runs_again_in_vain("constraint", "a:1 b:1 c d x a>b"),
    );
}

#[test]
fn an_insert_against_a_delete() {
    let and_y = |write: Write| write.insert("Person", people(["y"]));
    race(
        insert("x"),
        and_y(delete("x")),
        shares("1 0 1", "a:1 b:1 c d y a>b"),
    );
    race(
        and_y(delete("x")),
        insert("x"),
        runs_again("1 0 0", "a:1 b:1 c d x y a>b"),
    );
}

#[test]
fn an_edge_against_the_delete_of_its_endpoint() {
    race(
        delete("c"),
        link("a", "c"),
        runs_again_in_vain("constraint", "a:1 b:1 d a>b"),
    );
    race(
        link("a", "c"),
        delete("c"),
        runs_again("0 0 2", "a:1 b:1 d a>b"),
    );
    race(
        link("c", "a"),
        delete("c"),
        runs_again("0 0 2", "a:1 b:1 d a>b"),
    );
    race(
        set_age("c", 5),
        link("a", "c"),
        shares("1 0 0", "a:1 b:1 c:5 d a>b a>c"),
    );
}

#[test]
fn an_edge_against_the_overwrite_of_its_endpoint() {
    let only = |ids: &[&str]| Write::new().overwrite("Person", people(ids));
    race(
        only(&["a", "b"]),
        link("a", "c"),
        runs_again_in_vain("constraint", "a b a>b"),
    );
    race(
        only(&["a", "c"]),
        link("a", "c"),
        runs_again("1 0 0", "a c a>c"),
    );
    race(
        link("a", "c"),
        only(&["a", "b"]),
        runs_again("0 2 3", "a b a>b"),
    );
    race(
        insert("x"),
        only(&["a", "b", "x"]),
        follows("0 3 2", "a b x a>b"),
    );
}

#[test]
fn two_rows_with_one_unique_value() {
    let token =
        |src, token| Write::new().insert("Knows", json!({"src": src, "dst": "d", "token": token}));
    let graph = "a:1 b:1 c d a>b b>d";
    race(
        token("b", 7),
        token("c", 7),
        runs_again_in_vain("constraint", graph),
    );
    race(
        token("b", 7),
        token("c", 8),
        shares("1 0 0", "a:1 b:1 c d a>b b>d c>d"),
    );

    // The value appears nowhere in the update's request.
    let computed = Write::new().update("Person", ["c"], Set::new().expr("email", "id || '@x'"));
    let given = Write::new().insert("Person", json!({"id": "x", "email": "c@x"}));
    race(
        computed,
        given,
        runs_again_in_vain("constraint", "a:1 b:1 c d a>b"),
    );
}

#[test]
fn max_out_at_its_limit() {
    let full = "a:1 b:1 c d a>a a>b a>c";
    let refused = runs_again_in_vain("constraint", full);
    race_after(link("a", "a"), link("a", "c"), link("a", "d"), refused);
    race(link("a", "c"), link("a", "a"), runs_again("1 0 0", full));
    race(
        link("a", "c"),
        link("b", "c"),
        shares("1 0 0", "a:1 b:1 c d a>b a>c b>c"),
    );
}

async fn add_the_only_elder(tx: &mut ferryline::Transaction, id: &str) -> Result<()> {
    let elders = tx.sql("SELECT id FROM Person WHERE age > 99").await?;
    match elders.rows::<Value>()?.is_empty() {
        true => tx.insert("Person", json!({"id": id, "age": 100})),
        false => Ok(()),
    }
}

#[test]
fn two_scans_that_match_nothing_cannot_skew() {
    race(
        Racer::Transaction(|tx| add_the_only_elder(tx, "x").boxed()),
        Racer::Transaction(|tx| add_the_only_elder(tx, "y").boxed()),
        runs_again_in_vain("0 0 0", "a:1 b:1 c d x:100 a>b"),
    );
}

#[test]
fn each_inserts_the_row_that_the_other_updates() {
    let then = runs_again("1 1 0", "a:1 b:1 c d left:1 right a>b");
    let by_key = |mine, theirs| insert(mine).update("Person", [theirs], older());
    race(by_key("left", "right"), by_key("right", "left"), then);
    let named = |id| Sql::new("id = $1").bind(id);
    let by_scan = |mine, theirs| insert(mine).update("Person", named(theirs), older());
    race(by_scan("left", "right"), by_scan("right", "left"), then);
}

#[test]
fn a_read_of_an_edge_against_a_cascade() {
    let reader = Racer::Transaction(|tx| {
        Box::pin(async {
            let edge: Option<Value> = tx.get("Knows", ("a", "b")).await?;
            tx.insert(
                "Person",
                people([if edge.is_some() { "saw" } else { "missed" }]),
            )
        })
    });
    race(
        delete("b"),
        reader.clone(),
        runs_again("1 0 0", "a:1 c d missed"),
    );
    race(delete("c"), reader, shares("1 0 0", "a:1 b:1 d saw a>b"));
}

#[test]
fn a_delete_of_an_edge_by_key_reads_nothing() {
    let unlink = Write::new().delete("Knows", [("a", "b")]);
    race(delete("b"), unlink, shares("0 0 0", "a:1 c d"));
}

#[test]
fn two_authors_share_a_commit() {
    let then = shares("1 0 0", "a:1 b:1 c d x y a>b");
    race(insert("x").author("one"), insert("y").author("other"), then);
}

#[test]
fn keys_past_the_cap_count_as_the_whole_table() {
    run(async {
        let handle = seeded(&Site::memory().with(|s| s.max_footprint_keys = 4)).await;
        let many = Write::new().insert("Person", people(["p", "q", "r", "s", "t"]));
        let blocker = handle.block_with(insert("x")).await;
        let (mut many, mut few) = (handle.queue(many).await, handle.queue(insert("y")).await);
        blocker.release().await;
        (&mut few).await.unwrap();
        (&mut many).await.unwrap();
        assert_eq!((many.runs(), few.runs()), (2, 1));

        let many = Write::new().upsert("Person", people(["p", "q", "r", "s", "t"]));
        handle
            .together([set_age("x", 1), many, set_age("y", 1)])
            .await;
        assert_eq!(handle.batch_sizes().await, [1; 8]);
    });
}

#[test]
fn an_expected_head_commits_alone_and_only_once() {
    run(async {
        let handle = seeded(&Site::memory()).await;
        let mut gate = handle.tap.hold(When::Before, commits);
        // A key with nothing to do holds the actor up and leaves the head where it is.
        let idle = handle.queue(Write::new().idempotency_key("idle")).await;
        gate.reached(1).await;
        let head = handle.head().await;
        let mut winner = handle.queue(insert("x").expected_head(head)).await;
        let mut loser = handle.queue(insert("y").expected_head(head)).await;
        let mut bystander = handle.queue(insert("z")).await;
        gate.open();
        idle.await.unwrap();
        let answers = [
            (&mut winner).await,
            (&mut loser).await,
            (&mut bystander).await,
        ];
        assert_eq!(
            answers.each_ref().map(describe),
            ["1 0 0", "head_moved", "1 0 0"]
        );
        assert_eq!([winner.runs(), loser.runs(), bystander.runs()], [1, 2, 1]);
        assert_eq!(handle.batch_sizes().await, [1, 1, 1]);
        assert_eq!(handle.graph().await, "a:1 b:1 c d x z a>b");
        let commit = handle
            .store
            .commit(answers[0].clone().unwrap().commit)
            .await;
        assert_eq!(commit.unwrap().parents, [head]);
    });
}

#[test]
fn a_foreign_commit_counts_as_writing_all_of_the_tables_that_it_changed() {
    run(async {
        for (write, runs, graph) in [
            (birthday("a"), 2, "a:2 b:2 c d a>b"),
            (birthday("b"), 2, "a:1 b:3 c d a>b"),
            (set_age("b", 9), 1, "a:1 b:9 c d a>b"),
            (Write::new().insert("Note", json!({})), 1, "a:1 b:2 c d a>b"),
        ] {
            let site = Site::memory();
            let handle = seeded(&site).await;
            site.open().await.write(birthday("b")).await;
            let mut write = handle.start(write);
            (&mut write).await.unwrap();
            assert_eq!((write.runs(), &*handle.graph().await), (runs, graph));
            assert_eq!(handle.batch_sizes().await, [1, 1, 1]);
        }
    });
}

#[test]
fn past_the_horizon_only_an_unchanged_table_passes() {
    let note: fn(i64) -> Write = |_| Write::new().insert("Note", json!({}));
    let person: fn(i64) -> Write = |age| set_age("d", age);
    for (meanwhile, commits, runs) in [(person, 2, 1), (person, 3, 2), (note, 3, 1)] {
        run(async {
            let handle = seeded(&Site::memory().with(|s| s.horizon = 2)).await;
            let pause = Pause::new();
            let mut slow = handle.start_paused(&pause, "a");
            pause.reached_by(&mut slow).await;
            for round in 0..commits {
                handle.write(meanwhile(round)).await;
            }
            pause.release(2);
            (&mut slow).await.unwrap();
            assert_eq!((slow.runs(), handle.age("a").await), (runs, Some(2)));
            assert_eq!(handle.batch_sizes().await.len() as i64, commits + 2);
        });
    }
}

#[test]
fn a_cancelled_caller_conflicts_with_others_only_if_it_was_admitted() {
    run(async {
        let handle = seeded(&Site::memory()).await;
        let mut gate = handle.tap.hold(When::Before, commits);
        let admitted = handle.queue(birthday("a")).await;
        gate.reached(1).await;
        let waiting = handle.queue(birthday("b")).await;
        let mut behind = [
            handle.queue(reading_birthday("a")).await,
            handle.queue(reading_birthday("b")).await,
        ];
        drop((admitted, waiting));
        gate.open();
        for write in &mut behind {
            write.await.unwrap();
        }
        assert_eq!(behind.each_ref().map(Watched::runs), [2, 1]);
        assert_eq!(handle.graph().await, "a:3 b:2 c d a>b");
        assert_eq!(handle.batch_sizes().await.iter().sum::<u64>(), 4);
    });
}
