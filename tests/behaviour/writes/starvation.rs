//! A write that keeps being refused still gets its turn, or an answer by its deadline.

use std::io::{Cursor, Read};
use std::time::Duration;

use ferryline::{Error, ErrorCode, Format, Load, Settings, Sql, Write};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::support::*;

/// So that a slow machine cannot end a reservation or a write early.
fn patient(settings: &mut Settings) {
    settings.reservation = Duration::from_secs(600);
    settings.max_reservation = settings.reservation;
    settings.write_timeout = settings.reservation;
}

#[test]
fn sixty_four_tasks_increment_one_counter_twenty_times_each() {
    run(async {
        let site = Site::memory();
        let handle = site.create().await;
        handle.write(set_age("counter", 0)).await;
        let task = |_| {
            let main = handle.main.clone();
            tokio::spawn(async move {
                let mut seen = Vec::new();
                for _ in 0..20 {
                    let increment = main.transact(async |tx| {
                        let row: Option<Value> = tx.get("Person", "counter").await?;
                        let next = row.unwrap()["age"].as_i64().unwrap() + 1;
                        tx.upsert("Person", json!({"id": "counter", "age": next}))?;
                        Ok::<_, Error>(next)
                    });
                    seen.push(increment.await.unwrap().value);
                }
                seen
            })
        };
        let mut seen = try_join_all((0..64).map(task)).await.unwrap().concat();
        seen.sort_unstable();
        assert_eq!(seen, Vec::from_iter(1..=1280));
        assert_eq!(site.open().await.age("counter").await, Some(1280));
    });
}

#[test]
fn a_whole_table_update_finishes_among_sixty_four_writers() {
    run(async {
        let handle = Site::memory().create().await;
        let crowd = Crowd::start(&handle).await;
        let receipt = handle
            .write(Write::new().update("Person", Sql::new("true"), older()))
            .await;
        let written = crowd.stop().await;

        let then = handle
            .store
            .snapshot(receipt.commit.to_string())
            .await
            .unwrap();
        let before = handle.store.commit(receipt.commit).await.unwrap().parents[0];
        let before = handle.store.snapshot(before.to_string()).await.unwrap();
        assert_eq!(receipt.updated, before.tables().await.unwrap()[0].rows);
        let totals = "SELECT count(*) AS people, sum(age) AS years FROM Person";
        let then: Vec<Value> = then.sql(totals).await.unwrap().rows().unwrap();
        assert_eq!(then[0]["years"], receipt.updated);
        let expected = json!({"people": written, "years": receipt.updated});
        assert_eq!(handle.sql(totals).await, [expected]);
    });
}

/// Blocks until its sender is dropped, and then ends.
struct Stall(std::sync::mpsc::Receiver<()>);

impl Read for Stall {
    fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
        Ok(self.0.recv().map_or(0, |()| 0))
    }
}

#[test]
fn a_load_that_outlasts_the_horizon_finishes_among_sixty_four_writers() {
    // Under the cap on a footprint's keys, and over it.
    for rows in [1_000, 20_000] {
        run(async {
            let handle = Site::memory().create().await;
            let mut crowd = Crowd::start(&handle).await;
            let lines: String = (0..rows).map(|row| format!("loaded-{row}\n")).collect();
            let (stall, stalled) = std::sync::mpsc::channel();
            let file = Cursor::new(format!("id\n{lines}")).chain(Stall(stalled));
            let (main, load) = (
                handle.main.clone(),
                Load::reader("Person", file).format(Format::Csv),
            );
            let mut load = Watched::new(async move { main.load(load).await });
            let outlast = async {
                crowd
                    .write_on(Settings::default().horizon as u64 + 16)
                    .await;
                drop(stall);
            };
            let (loaded, ()) = tokio::join!(&mut load, outlast);
            assert_eq!(loaded.unwrap().receipt.inserted, rows);
            assert!(load.runs() > 1);
            let total = (rows + crowd.stop().await).to_string();
            assert_eq!(handle.column("SELECT count(*) FROM Person").await, [total]);
        });
    }
}

#[test]
fn a_refused_write_keeps_its_place_and_its_staged_files() {
    run(async {
        let handle = Site::memory().with(|s| s.stage_bytes = 500).create().await;
        handle.add_people(&["a"]).await;
        let table = handle.table("Person").await.id.to_string();
        let staged = people((0..100).map(|number| number.to_string()));
        let blocker = handle.block_with(birthday("a")).await;
        let old = handle
            .queue(birthday("a").insert("Person", staged).message("old"))
            .await;
        let third_write =
            |r: &Request| commits(r) && r.path.as_ref().contains(&(u64::MAX - 4).to_string());
        let mut next = handle.tap.hold(When::Before, third_write);
        let _bridge = handle.queue(Write::new().insert("Note", json!({}))).await;
        blocker.release().await;
        next.reached(1).await;

        handle.tap.take();
        let young = handle.queue(insert("young").message("young")).await;
        let old = old.queued().await;
        let stages = |request: &Request| puts(request) && request.path.as_ref().contains(&table);
        assert!(!handle.tap.take().iter().any(stages));
        next.open();
        let (old, young) = (old.await.unwrap(), young.await.unwrap());
        assert_eq!(old.commit, young.commit);
        assert_eq!(
            handle.store.commit(old.commit).await.unwrap().messages,
            ["old", "young"]
        );
    });
}

/// Has a paused increment of `a` refused twice by `spoil`, and leaves it paused in its third run.
async fn reserved(handle: &Handle, pause: &Pause, spoil: &[Write]) -> Watched {
    let mut slow = handle.start_paused(pause, "a");
    for _ in 0..2 {
        pause.reached_by(&mut slow).await;
        for write in spoil {
            handle.write(write.clone()).await;
        }
        pause.release(1);
    }
    pause.reached_by(&mut slow).await;
    slow
}

#[test]
fn a_reservation_holds_back_only_what_would_invalidate_its_holder() {
    run(async {
        let (handle, pause) = (Site::memory().with(patient).create().await, Pause::new());
        let mut slow = reserved(&handle, &pause, &[set_age("a", 1)]).await;
        let rival = handle.queue(set_age("a", 50)).await;
        handle.write(set_age("b", 1)).await;
        assert_eq!(handle.graph().await, "a:1 b:1");
        pause.release(1);
        (&mut slow).await.unwrap();
        rival.await.unwrap();
        assert_eq!((slow.runs(), handle.age("a").await), (3, Some(50)));
    });
}

#[test]
fn past_the_horizon_a_reservation_covers_the_whole_table() {
    run(async {
        let site = Site::memory().with(patient).with(|s| s.horizon = 1);
        let (handle, pause) = (site.create().await, Pause::new());
        let mut slow = reserved(&handle, &pause, &[set_age("b", 1), set_age("b", 2)]).await;
        let rival = handle.queue(set_age("b", 3)).await;
        for _ in 0..2 {
            handle.write(Write::new().insert("Note", json!({}))).await;
        }
        pause.release(1);
        (&mut slow).await.unwrap();
        rival.await.unwrap();
        assert_eq!((slow.runs(), &*handle.graph().await), (3, "a:1 b:3"));
    });
}

#[test]
fn a_reservation_ends_with_its_time_or_with_its_caller() {
    run(async {
        let brief = |s: &mut Settings| s.max_reservation = s.reservation;
        let (handle, pause) = (Site::memory().with(brief).create().await, Pause::new());
        let _stuck = reserved(&handle, &pause, &[set_age("a", 1)]).await;
        assert_eq!(handle.write(set_age("a", 2)).await.updated, 1);

        let (handle, pause) = (Site::memory().with(patient).create().await, Pause::new());
        let cancelled = reserved(&handle, &pause, &[set_age("a", 1)]).await;
        let rival = handle.queue(set_age("a", 2)).await;
        drop(cancelled);
        assert_eq!(rival.await.unwrap().updated, 1);
    });
}

#[test]
fn a_transaction_that_another_process_always_spoils_ends_in_conflict() {
    run(async {
        let site = Site::memory();
        let spoiler = site.create().await;
        let site = site.with(|s| s.write_timeout = Duration::from_millis(500));
        let handle = site.open().await;
        let doomed = handle.main.transact(async |tx| {
            tx.get::<Value>("Person", "a").await?;
            spoiler.write(set_age("a", 1)).await;
            tx.insert("Person", people(["never"]))
        });
        assert_eq!(code(&doomed.await), Some(ErrorCode::Conflict));
        assert_eq!(spoiler.ids().await, ["a"]);
    });
}

#[test]
fn a_transaction_that_runs_longer_than_every_limit_on_reservations_commits_among_rivals() {
    run(async {
        let limit = Duration::from_millis(100);
        let site = Site::memory().with(|s| (s.reservation, s.max_reservation) = (limit, limit));
        let handle = site.create().await;
        let crowd = Crowd::start(&handle).await;
        let slow = handle.main.transact(async |tx| {
            tx.sql("SELECT count(*) FROM Person").await?;
            tokio::time::sleep(10 * limit).await;
            tx.insert("Note", json!({}))
        });
        let mut slow = std::pin::pin!(slow);
        let patience = tokio::time::timeout(100 * limit, &mut slow).await;
        assert_eq!(patience.expect("it starves").unwrap().receipt.inserted, 1);
        crowd.stop().await;
    });
}

#[test]
fn transactions_on_one_row_go_one_after_another_with_three_runs_each_at_most() {
    run(async {
        let handle = Site::memory().create().await;
        handle
            .write(Write::new().insert("Person", serde_json::json!({"id": "ada", "age": 0})))
            .await;
        let (blocker, mut waiting) = (handle.block().await, Vec::new());
        for _ in 0..100 {
            let body: Body = |tx| {
                Box::pin(async move {
                    let ada: Option<serde_json::Value> = tx.get("Person", "ada").await?;
                    tx.update(
                        "Person",
                        ["ada"],
                        ferryline::Set::new()
                            .value("age", ada.unwrap()["age"].as_i64().unwrap() + 1),
                    )
                })
            };
            waiting.push(handle.start_transaction(body).queued().await);
        }
        blocker.release().await;
        for mut transaction in waiting {
            (&mut transaction).await.unwrap();
            assert!(transaction.runs() <= 3, "{}", transaction.runs());
        }
        assert_eq!(handle.age("ada").await, Some(100));
    });
}
