//! One server under everything at once: small and large writes, heavy queries, large results,
//! stalled uploads and a faulty store. The tests run it briefly, and the manual says how to run it long.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::client::*;
use super::heavy_reads::ENDLESS;
use super::shortages::many_rows;
use crate::support::wire::refusal;
use crate::support::*;

const SMALL_WRITERS: usize = 16;
const LARGE_WRITERS: usize = 8;
const READERS: usize = 12;

struct Soak {
    server: Served,
    end: Instant,
    /// The short run divides every size by this.
    divisor: usize,
    outcomes: Mutex<BTreeMap<String, u64>>,
    acknowledged: Mutex<Vec<(String, Duration)>>,
    large_rows: Mutex<BTreeMap<usize, u64>>,
}

/// Stalls, resets and loses the answers of a few requests, and throttles for 5 s of each minute.
fn faulty(site: &Site) -> Site {
    let started = Instant::now();
    site.behind(move |mut exchange, upstream| {
        if started.elapsed().as_secs() % 60 >= 55 {
            return exchange.send(&refusal(503, "SlowDown"));
        }
        match rand::random_range(0..1000) {
            0 | 1 => return exchange.body().map(drop),
            2 | 3 => return exchange.forward(upstream).map(drop),
            4 | 5 => return exchange.send(&refusal(500, "InternalError")),
            6 | 7 => std::thread::sleep(Duration::from_secs(8)),
            _ => {}
        }
        let response = exchange.forward(upstream)?;
        exchange.send(&response)
    })
}

impl Soak {
    fn is_on(&self) -> bool {
        Instant::now() < self.end
    }

    /// Counts a request's outcome, and returns the start of its answer if it succeeded.
    async fn send(&self, kind: &str, request: reqwest::RequestBuilder) -> Option<Vec<u8>> {
        let (mut status, mut start) = (None, Vec::new());
        let read = async {
            let mut response = request.send().await?;
            status = Some(response.status().as_u16());
            while let Some(piece) = response.chunk().await? {
                start.extend(piece.iter().take(4096 - start.len()));
            }
            Ok::<_, reqwest::Error>(())
        };
        let outcome = match (read.await, status) {
            (Ok(()), Some(status)) => status.to_string(),
            // The server closes the connection of an upload that it has refused.
            (_, None) => "unsent".to_owned(),
            (Err(_), Some(_)) => "cut".to_owned(),
        };
        assert!(
            ["200", "429", "unsent", "cut"].contains(&&*outcome),
            "{kind}: {}",
            String::from_utf8_lossy(&start)
        );
        *self
            .outcomes
            .lock()
            .entry(format!("{kind} {outcome}"))
            .or_default() += 1;
        if outcome != "200" {
            sleep(Duration::from_secs(1)).await;
        }
        (outcome == "200").then_some(start)
    }

    async fn write_small(&self, writer: usize) {
        for id in (0..)
            .map(|n| format!("{writer}-{n}"))
            .take_while(|_| self.is_on())
        {
            let note = json!({"ops": [{"op": "insert", "type": "Note", "rows": [{"id": id}]}]});
            let (started, request) = (Instant::now(), self.server.request("POST /v1/write"));
            if self
                .send("small write", request.body(note.to_string()))
                .await
                .is_some()
            {
                self.acknowledged.lock().push((id, started.elapsed()));
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    async fn write_large(&self, (writer, body): (usize, bytes::Bytes)) {
        while self.is_on() {
            let request = self.server.request("POST /v1/write").body(body.clone());
            if let Some(receipt) = self.send("large write", request).await {
                let receipt: Value = serde_json::from_slice(&receipt).unwrap();
                let rows = ["inserted", "updated"].map(|count| receipt[count].as_u64().unwrap());
                self.large_rows.lock().insert(writer, rows.iter().sum());
            }
        }
    }

    async fn read_large(&self, reader: usize) {
        let rows = 2_000_000 / self.divisor;
        let queries = [
            format!("SELECT value, 'row ' || value AS name FROM generate_series(1, {rows})"),
            format!("SELECT * FROM Person LIMIT {rows}"),
            format!("SELECT * FROM (SELECT * FROM Person LIMIT {rows}) ORDER BY age, id"),
        ];
        let accept = [
            "application/json",
            ARROW,
            "text/csv",
            "application/vnd.apache.parquet",
        ];
        while self.is_on() {
            let request = self
                .server
                .request("POST /v1/sql")
                .header("accept", accept[reader % 4]);
            let query = json!({"query": queries[reader % 3]}).to_string();
            self.send("large result", request.body(query)).await;
        }
    }

    /// Begins an endless query and an upload that stalls, and hangs up on both.
    async fn abandon(&self) {
        let (start, linger) = (
            " ".repeat((60 << 20) / self.divisor),
            Duration::from_secs(5),
        );
        for query in ENDLESS.iter().cycle().take_while(|_| self.is_on()) {
            let query = json!({"query": query}).to_string();
            let _query = self.server.begin("POST /v1/sql", query.len(), &query).await;
            let mut upload = self
                .server
                .begin("POST /v1/write", 2 * start.len().min(32 << 20), "")
                .await;
            let sending = tokio::io::AsyncWriteExt::write_all(&mut upload.0, start.as_bytes());
            drop(tokio::join!(timeout(linger, sending), sleep(linger)));
        }
    }

    async fn require_every_receipt_stored(&self) {
        let notes = self
            .server
            .sql("SELECT id FROM Note", "text/csv")
            .await
            .text();
        let stored = BTreeSet::from_iter(notes.lines().skip(1));
        assert_eq!(stored.len() + 1, notes.lines().count());
        assert!(
            self.acknowledged
                .lock()
                .iter()
                .all(|(id, _)| stored.contains(&**id))
        );
        let query =
            "SELECT substr(id, 1, 1) AS writer, count(*) AS n FROM Person GROUP BY 1 ORDER BY 1";
        let expected = self.large_rows.lock().clone().into_iter();
        let expected = expected.map(|(writer, n)| json!({"writer": writer.to_string(), "n": n}));
        assert_eq!(
            self.server.sql(query, "*/*").await.ok()["rows"],
            Value::from_iter(expected)
        );
    }

    async fn report(&self) {
        let mut waits = Vec::from_iter(self.acknowledged.lock().iter().map(|(_, wait)| *wait));
        waits.sort();
        let [median, p99] = [50, 99].map(|percent| waits[waits.len() * percent / 100]);
        println!(
            "{:#?}\nsmall writes: median {median:?}, p99 {p99:?}",
            self.outcomes.lock()
        );
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.server.process.0.id()));
        let metrics = self.server.call("GET /metrics").await.text() + &status.unwrap_or_default();
        let wanted = [
            "VmHWM",
            "memory_limit",
            "hedges",
            "store_fail",
            "store_retr",
            "store_requests",
        ];
        let is_wanted =
            |line: &&str| !line.starts_with('#') && wanted.iter().any(|name| line.contains(name));
        metrics
            .lines()
            .filter(is_wanted)
            .for_each(|line| println!("{line}"));
    }
}

#[test]
fn every_receipt_is_stored_and_the_server_is_ready_after_a_mixed_run() {
    let Some(site) = Site::s3() else { return };
    let seconds = std::env::var("FERRYLINE_TEST_SOAK_SECONDS").ok();
    let (seconds, divisor) = seconds.map_or((10, 64), |seconds| (seconds.parse().unwrap(), 1));
    let program = std::env::var("FERRYLINE_TEST_SOAK_PROGRAM");
    let program = program
        .as_deref()
        .unwrap_or(env!("CARGO_BIN_EXE_ferryline"));
    let body = |writer: usize| {
        (
            writer,
            many_rows(&format!("{writer}-large"), (31 << 20) / divisor).into(),
        )
    };
    let bodies = Vec::from_iter((0..LARGE_WRITERS).map(body));
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        site.create().await;
        let site = faulty(&site);
        let soak = Soak {
            server: Served::of(&site, site.command(program), &[]),
            end: Instant::now() + Duration::from_secs(seconds),
            divisor,
            outcomes: Mutex::default(),
            acknowledged: Mutex::default(),
            large_rows: Mutex::default(),
        };
        tokio::join!(
            join_all((0..SMALL_WRITERS).map(|writer| soak.write_small(writer))),
            join_all(bodies.into_iter().map(|body| soak.write_large(body))),
            join_all((0..READERS).map(|reader| soak.read_large(reader))),
            soak.abandon(),
        );
        soak.report().await;
        soak.require_every_receipt_stored().await;
        soak.server.call("GET /readyz").await.ok();
        for kind in ["small write", "large write", "large result"] {
            assert!(
                soak.outcomes.lock().contains_key(&format!("{kind} 200")),
                "{kind}"
            );
        }
    });
}
