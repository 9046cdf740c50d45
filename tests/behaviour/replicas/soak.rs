//! Real replicas that are killed, frozen and stopped at random, beside cleanups. The tests run it
//! briefly, and the manual says how to run it long.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::sleep;

use super::*;
use crate::http::client::*;

const REPLICAS: usize = 4;
const WRITERS: usize = 32;
/// A client tries another replica after this long.
const PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_FREEZE_MS: u64 = 6000;
const SETTINGS: &str = "retention = { keep = 20, interval = '3s' }";

struct Soak {
    site: Site,
    servers: Mutex<Vec<Served>>,
    end: Instant,
    /// By each write's id, the commit of its receipt, or none if it got no answer.
    told: Mutex<HashMap<String, Option<String>>>,
    events: Mutex<BTreeMap<String, u64>>,
}

fn start(site: &Site) -> Served {
    let program = std::env::var("FERRYLINE_TEST_SOAK_PROGRAM");
    let program = program
        .as_deref()
        .unwrap_or(env!("CARGO_BIN_EXE_ferryline"));
    Served::of(
        site,
        site.command(program),
        &[
            "--config",
            &site.scratch("settings.toml").display().to_string(),
        ],
    )
}

impl Soak {
    fn count(&self, event: &str) {
        *self.events.lock().entry(event.to_owned()).or_default() += 1;
    }

    /// The answer of some replica, if it succeeds.
    async fn send(&self, line: &str, body: Option<&Value>) -> Option<Value> {
        let client = self.servers.lock()[rand::random_range(0..REPLICAS)]
            .client
            .clone();
        let request = body.iter().fold(client.request(line), |request, body| {
            request.body(body.to_string())
        });
        let answer = async { request.timeout(PATIENCE).send().await?.bytes().await };
        let answer = answer
            .await
            .map(|body| serde_json::from_slice::<Value>(&body).unwrap());
        let outcome = answer.as_ref().map_or("unanswered", |answer| {
            answer["error"]["code"].as_str().unwrap_or("ok")
        });
        assert!(
            ["ok", "unanswered", "unavailable", "overloaded", "in_doubt"].contains(&outcome),
            "{line}: {answer:?}"
        );
        self.count(outcome);
        answer.ok().filter(|answer| answer["error"].is_null())
    }

    /// Each write adds a row and counts it. Every other writer has keys, and sends until it gets a receipt.
    async fn write(&self, writer: usize) {
        for id in (0..)
            .map(|n| format!("{writer}-{n}"))
            .take_while(|_| Instant::now() < self.end)
        {
            let add = json!({"op": "insert", "type": "Note", "rows": [{"id": id}]});
            let count = json!({"op": "update", "type": "Person", "keys": ["count"], "set_expr": {"age": "age + 1"}});
            let key = writer.is_multiple_of(2).then_some(&id);
            let (request, mut receipt) =
                (json!({"ops": [add, count], "idempotency_key": key}), None);
            for _ in (0..).take_while(|sends| *sends == 0 || key.is_some()) {
                receipt = self.send("POST /v1/write", Some(&request)).await;
                sleep(Duration::from_millis(20)).await;
                if receipt.is_some() {
                    break;
                }
            }
            self.told.lock().insert(
                id,
                receipt.map(|receipt| receipt["commit"].as_str().unwrap().to_owned()),
            );
        }
    }

    async fn disturb(&self) {
        while Instant::now() < self.end {
            sleep(Duration::from_millis(rand::random_range(500..3000))).await;
            let (victim, signal) = (
                rand::random_range(0..REPLICAS),
                ["KILL", "STOP", "TERM"][rand::random_range(0..3)],
            );
            self.count(signal);
            self.servers.lock()[victim].signal(signal);
            sleep(Duration::from_millis(rand::random_range(
                0..LONGEST_FREEZE_MS,
            )))
            .await;
            if signal == "STOP" {
                self.servers.lock()[victim].signal("CONT");
            } else {
                let site = self.site.clone();
                let successor = tokio::task::spawn_blocking(move || start(&site))
                    .await
                    .unwrap();
                self.servers.lock()[victim] = successor;
            }
        }
    }

    /// The commit that the feed shows each row in. Cleanups must wait for it.
    async fn follow(&self, is_over: &AtomicBool) -> HashMap<String, String> {
        let mut stored = HashMap::new();
        loop {
            let is_last = is_over.load(SeqCst);
            let Some(page) = self
                .send("GET /v1/changes?consumer=check&type=Note&limit=2000", None)
                .await
            else {
                continue;
            };
            for commit in page["commits"].as_array().unwrap() {
                for change in commit["changes"].as_array().unwrap() {
                    let (id, commit) = (
                        change["key"].as_str().unwrap(),
                        commit["id"].as_str().unwrap(),
                    );
                    assert_eq!(
                        stored.entry(id.to_owned()).or_insert(commit.to_owned()),
                        commit,
                        "{id}"
                    );
                }
            }
            self.send(
                "POST /v1/consumers",
                Some(&json!({"name": "check", "cursor": page["next"]})),
            )
            .await;
            match page["caught_up"] == true {
                true if is_last => return stored,
                true => sleep(Duration::from_millis(500)).await,
                false => {}
            }
        }
    }
}

#[test]
fn every_receipt_names_the_one_commit_that_holds_its_write() {
    // A frozen replica then sleeps through the freeing of old slots.
    let Some(site) = Site::s3()
        .map(|site| site.with(|settings| settings.safety_window = Duration::from_secs(4)))
    else {
        return;
    };
    let seconds =
        std::env::var("FERRYLINE_TEST_SOAK_SECONDS").map_or(10, |seconds| seconds.parse().unwrap());
    site.file("settings.toml", SETTINGS);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let owner = site.create().await;
        owner.write(set_age("count", 0)).await;
        owner.main.changes().consumer("check").await.unwrap();
        owner.store.close().await.unwrap();
        let soak = Soak {
            servers: Mutex::new((0..REPLICAS).map(|_| start(&site)).collect()),
            site: site.clone(),
            end: Instant::now() + Duration::from_secs(seconds),
            told: Mutex::default(),
            events: Mutex::default(),
        };
        let is_over = AtomicBool::new(false);
        let load = async {
            tokio::join!(join_all((0..WRITERS).map(|writer| soak.write(writer))), soak.disturb());
            // Nothing that was left unanswered may land after the feed's last page.
            let successors = (0..REPLICAS).map(|_| start(&site)).collect();
            *soak.servers.lock() = successors;
            while soak.send("POST /v1/write", Some(&inserting("last"))).await.is_none() && site.open().await.get("Person", "last").await.is_none() {}
            is_over.store(true, SeqCst);
        };
        let ((), stored) = tokio::join!(load, soak.follow(&is_over));
        soak.servers.lock().clear();

        let (told, fresh) = (soak.told.into_inner(), site.whole().await);
        let receipts = Vec::from_iter(told.iter().filter_map(|(id, commit)| Some((id, commit.as_ref()?))));
        receipts.iter().for_each(|(id, commit)| assert_eq!(stored.get(*id), Some(*commit), "{id}"));
        assert!(!receipts.is_empty() && stored.keys().all(|id| told.contains_key(id)));
        let rows = stored.len().to_string();
        assert_eq!(fresh.column("SELECT count(*) FROM Note UNION ALL SELECT count(DISTINCT id) FROM Note UNION ALL SELECT max(age) FROM Person").await, [&*rows; 3]);
        let (left, cleanup) = (fresh.log(usize::MAX).await, fresh.store.status().await.last_cleanup);
        println!("{} receipts, {rows} rows, {} of {} commits left, last cleanup {cleanup:?}, {:?}", receipts.len(), left.len(), left[0].number, soak.events.lock());
        assert!(cleanup.is_some());
    });
}
