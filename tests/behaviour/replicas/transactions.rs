//! A transaction runs where its closure is, and its reads are validated at the publisher.

use ferryline::{Error, Format, Load, Sql};
use futures::future::join_all;
use serde_json::Value;

use super::*;

#[test]
fn a_transaction_runs_again_for_the_keys_that_it_read_and_for_no_others() {
    run(async {
        let [publisher, follower, _] = replicas(&Site::memory()).await;
        for (rival, runs, age) in [("b", 1, 1), ("a", 2, 11)] {
            let pause = Pause::new();
            let mut increment = follower.start_paused(&pause, "a");
            pause.reached_by(&mut increment).await;
            publisher.write(set_age(rival, 10)).await;
            pause.release(runs);
            (&mut increment).await.unwrap();
            assert_eq!(
                (increment.runs(), publisher.age("a").await),
                (runs as u64, Some(age))
            );
        }
        assert_eq!(commits_tried(&follower), 0);
    });
}

#[test]
fn what_a_forwarded_transaction_saw_of_its_own_writes_is_what_commits() {
    run(async {
        let [publisher, follower, _] = replicas(&Site::memory()).await;
        publisher
            .write(
                insert("a")
                    .insert("Person", people(["b"]))
                    .insert("Knows", edge("a", "b")),
            )
            .await;
        let transaction = || {
            follower
                .main
                .transaction()
                .author("ann")
                .idempotency_key("k", ())
                .run(async |tx| {
                    tx.overwrite("Note", json!({"text": "new"}))?;
                    tx.delete("Person", ["b"])?;
                    tx.update("Person", ["a"], older())?;
                    tx.sql("SELECT id FROM Note").await?.rows::<Value>()
                })
        };
        let done = transaction().await.unwrap();
        assert_eq!(publisher.sql("SELECT id FROM Note").await, done.value);
        assert_eq!(
            (publisher.graph().await, counts(&done.receipt)),
            ("a:1".to_owned(), (1, 1, 5))
        );
        let again = transaction().await.unwrap();
        assert_eq!((again.value, again.receipt.replayed), (done.value, true));
        let load = Load::reader("Person", "id,age\nc,1\nd,old\n".as_bytes()).format(Format::Csv);
        let loaded = follower
            .main
            .load(load.fill_missing(true).rejects(true))
            .await
            .unwrap();
        assert_eq!((loaded.receipt.inserted, loaded.receipt.rejected), (1, 1));
        assert_eq!(commits_tried(&follower), 0);
    });
}

#[test]
fn transactions_of_every_replica_get_through_on_one_hot_row() {
    run(async {
        let all = replicas(&Site::memory()).await;
        let increments = async |replica: &Handle| {
            for _ in 0..10 {
                let increment = replica.main.transact(async |tx| {
                    let person: Value = tx.get("Person", "a").await?.unwrap_or_default();
                    tx.upsert(
                        "Person",
                        json!({"id": "a", "age": person["age"].as_i64().unwrap_or(0) + 1}),
                    )
                });
                increment.await.unwrap();
            }
        };
        join_all(all.iter().cycle().take(9).map(increments)).await;
        assert_eq!(all[1].age("a").await, Some(90));
    });
}

#[test]
fn a_reservation_holds_across_the_hop_until_its_transaction_gives_up() {
    run(async {
        let hour = Duration::from_secs(3600);
        let site = Site::memory().with(|settings| {
            (
                settings.reservation,
                settings.max_reservation,
                settings.refusals_before_reservation,
            ) = (hour, hour, 1);
        });
        let [publisher, follower, _] = replicas(&site).await;
        let (pause, main) = (Pause::new(), follower.main.clone());
        let paused = pause.clone();
        let mut transaction = Watched::new(async move {
            let body = main.transact(async |tx| {
                let person: Option<Value> = tx.get("Person", "a").await?;
                paused.wait().await;
                person.map_or_else(
                    || tx.insert("Person", people(["a"])),
                    |_| Err(Error::invalid("taken")),
                )
            });
            Ok(body.await?.receipt)
        });
        pause.reached_by(&mut transaction).await;
        publisher.write(set_age("a", 1)).await;
        pause.release(1);
        pause.reached_by(&mut transaction).await;
        let held = publisher.queue(set_age("a", 2)).await;
        publisher.write(insert("other")).await;
        assert_eq!(publisher.age("a").await, Some(1));
        pause.release(1);
        assert_eq!(transaction.await.unwrap_err().message(), "taken");
        held.await.unwrap();
    });
}

#[test]
fn a_forwarded_write_is_not_starved_by_the_publishers_own_writers() {
    run(async {
        let site = Site::memory().with(|settings| {
            let hour = Duration::from_secs(3600);
            (settings.reservation, settings.max_reservation) = (hour, hour);
            settings.refusals_before_reservation = 1;
        });
        let [publisher, follower, _] = replicas(&site).await;
        let mut crowd = Crowd::start(&publisher).await;
        let (pause, main) = (Pause::new(), follower.main.clone());
        let paused = pause.clone();
        // Every commit of the crowd spoils both: the one travels as an entry, the other as a request.
        let mut census = Watched::new(async move {
            let counting = main.transact(async |tx| {
                tx.sql("SELECT count(*) FROM Person").await?;
                paused.wait().await;
                tx.insert("Note", json!({}))
            });
            Ok(counting.await?.receipt)
        });
        pause.reached_by(&mut census).await;
        crowd.write_on(2).await;
        pause.release(1 << 20);
        (&mut census).await.unwrap();
        // A reservation does not hold back the writes that were there before its holder.
        assert!((2..=8).contains(&census.runs()), "{}", census.runs());
        let birthdays = Write::new().update("Person", Sql::new("true"), older());
        assert!(follower.write(birthdays).await.updated > 0);
        crowd.stop().await;
        assert_eq!(commits_tried(&follower), 0);
    });
}
