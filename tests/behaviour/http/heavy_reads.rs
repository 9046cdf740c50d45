//! A query may take any time and give any number of rows. It still ends on demand, and holds up
//! nothing else.

use bytes::Bytes;
use ferryline::arrow::array::RecordBatchReader;
use ferryline::arrow::ipc::reader::StreamReader;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use serde_json::json;

use super::client::*;
use super::limits::assert_refused;
use crate::support::*;

/// Each would run for hours, in a different loop.
pub const ENDLESS: [&str; 6] = [
    "SELECT count(*) FROM generate_series(1,1000000) a, generate_series(1,1000000) b WHERE a.value + b.value = -5",
    "SELECT count(*) FROM generate_series(1,1000000) a JOIN generate_series(1,1000000) b ON a.value % 1 = b.value % 1 AND a.value + b.value = -5",
    "SELECT count(*) FROM generate_series(1,1000000) a WHERE NOT EXISTS (SELECT 1 FROM generate_series(1,1000000) b WHERE a.value + b.value = -5)",
    "SELECT max(a.value + b.value) FROM generate_series(1,1000000) a, generate_series(1,1000000) b",
    "WITH RECURSIVE t AS (SELECT 1 AS n UNION ALL SELECT n FROM t) SELECT max(n) FROM t",
    "SELECT max(m) FROM (SELECT min(value) OVER (ORDER BY value ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING) m FROM generate_series(1,5000000))",
];

async fn begin_endless(server: &Served) -> Vec<Raw> {
    let bodies = ENDLESS.map(|query| json!({"query": query}).to_string());
    let clients = bodies
        .iter()
        .map(|body| server.begin("POST /v1/sql", body.len(), body));
    let clients = join_all(clients).await;
    server.until("queries", ENDLESS.len() as f64).await;
    clients
}

#[test]
fn endless_queries_hold_up_nothing_and_end_when_their_clients_hang_up() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "sql_timeout = '1h'").await;
        let clients = begin_endless(&server).await;
        for number in 0..10 {
            server.add("main", &number.to_string()).await;
            server.call("GET /readyz").await.ok();
        }
        assert_eq!(server.ids("main").await.as_array().unwrap().len(), 10);
        assert_eq!(server.metric("queries").await, ENDLESS.len() as f64);
        drop(clients);
        // A query counts for as long as any of its tasks lives.
        server.until("queries", 0.0).await;
        server.until(r#"memory_bytes{pool="reads"}"#, 0.0).await;
    });
}

#[test]
fn endless_queries_past_the_limit_on_threads_are_turned_away_and_other_reads_go_on() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "sql_timeout = '1h'").await;
        let query = ENDLESS[0].replace("1000000", "100000");
        let mut answers = FuturesUnordered::from_iter((0..60).map(|_| server.sql(&query, "*/*")));
        assert_eq!(answers.next().await.unwrap().outcome(), "429 overloaded");
        server.add("main", "ada").await;
        let found = server.send("POST /v1/get", json!({"type": "Person", "keys": ["ada"]}));
        assert_eq!(found.await.ok()["rows"][0]["id"], "ada");
        drop(answers);
        server.until("queries", 0.0).await;
    });
}

#[test]
fn endless_queries_end_at_their_timeout() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "sql_timeout = '5s'").await;
        for answer in join_all(ENDLESS.map(|query| server.sql(query, "*/*"))).await {
            assert!(answer.outcome() == "413 too_large" && answer.text().contains("sql_timeout"));
        }
        server.until("queries", 0.0).await;
    });
}

#[cfg(unix)]
#[test]
fn sigterm_ends_endless_queries_and_endless_results() {
    run(async {
        let site = Site::folder();
        let mut server = Served::new(&site, "sql_timeout = '1h'\nhttp.drain_timeout = '1h'").await;
        let clients = begin_endless(&server).await;
        let rows = json!({"query": "SELECT * FROM generate_series(1, 1000000000000)"});
        let stream = server.request("POST /v1/sql").header("accept", ARROW);
        let mut stream = stream.body(rows.to_string()).send().await.unwrap();
        server.terminate();
        while let Ok(piece) = stream.chunk().await {
            assert!(piece.is_some(), "a part passed for the whole");
        }
        for client in clients {
            assert_refused(&client.answer().await, 503, "stopping");
        }
        assert!(server.process.0.wait().unwrap().success());
    });
}

/// The processor time of each thread of a process, with its niceness.
#[cfg(target_os = "linux")]
fn thread_times(process: u32) -> Vec<(u64, i64)> {
    let threads = std::fs::read_dir(format!("/proc/{process}/task"))
        .unwrap()
        .flatten();
    let stats = threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("stat")));
    let times = stats.map(|stat| {
        let fields = Vec::from_iter(stat.rsplit_once(") ").unwrap().1.split(' '));
        (fields[11].parse().unwrap(), fields[16].parse().unwrap())
    });
    times.collect()
}

#[cfg(target_os = "linux")]
#[test]
fn a_large_result_is_computed_and_encoded_on_threads_that_give_way_to_writes() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "").await;
        let query = "SELECT value, 'row ' || value AS name FROM generate_series(1, 200000)";
        let rows = server.sql(query, "*/*").await.ok()["rows"].take();
        assert_eq!(rows.as_array().unwrap().len(), 200_000);
        let times = thread_times(server.process.0.id());
        let spent = |is_low| {
            times
                .iter()
                .filter(|(_, nice)| (*nice == 10) == is_low)
                .map(|t| t.0)
                .sum()
        };
        let (reading, other): (u64, u64) = (spent(true), spent(false));
        assert!(reading > 2 * other, "{times:?}");
    });
}

fn rows_in(format: &str, file: Vec<u8>) -> usize {
    let lines = |bytes: &[u8]| bytes.iter().filter(|byte| **byte == b'\n').count();
    let batches: Box<dyn RecordBatchReader> = match format {
        "jsonl" => return lines(&file),
        "csv" => return lines(file.strip_prefix(b"\"'=n, o\",x\n").unwrap()),
        "arrow" => Box::new(StreamReader::try_new(&file[..], None).unwrap()),
        _ => Box::new(ParquetRecordBatchReader::try_new(Bytes::from(file), 8192).unwrap()),
    };
    batches.map(|batch| batch.unwrap().num_rows()).sum()
}

#[test]
fn a_result_streams_in_each_format_past_the_limit_on_whole_ones() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "max_result_bytes = 1000\nmemory_bytes = 67108864").await;
        let (head, settings) = (
            server.add("main", "ada").await,
            site.scratch("settings.toml"),
        );
        let query =
            r#"SELECT value AS "=n, o", repeat('x', 20) AS x FROM generate_series(1, 60000)"#;
        assert_eq!(
            server
                .sql(query, "application/json, text/csv;q=0.5")
                .await
                .outcome(),
            "413 too_large"
        );
        for (format, accept) in [
            ("jsonl", "application/x-ndjson"),
            ("csv", "text/csv"),
            ("parquet", "application/vnd.apache.parquet"),
            ("arrow", ARROW),
        ] {
            let answer = server
                .sql(query, &format!("text/html, {accept};q=0.9"))
                .await;
            let headers = ["content-type", "ferryline-commit"].map(|name| &answer.headers[name]);
            assert_eq!(headers, [accept, &head]);
            assert_eq!(rows_in(format, answer.body), 60_000, "{format}");
            let file = site.scratch(&format!("rows.{format}"));
            let [file, settings] = [&file, &settings].map(|path| path.to_str().unwrap());
            site.cli(&["sql", query, "-o", file, "--config", settings])
                .text();
            assert_eq!(
                rows_in(format, std::fs::read(file).unwrap()),
                60_000,
                "{format}"
            );
        }
        let none = site.cli(&[
            "sql",
            "SELECT id, age FROM Person WHERE false",
            "--format",
            "csv",
        ]);
        assert_eq!(none.text(), "id,age\n");
    });
}

#[test]
fn a_streamed_result_that_fails_never_passes_for_a_whole_one() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "").await;
        let failing_at =
            |row| format!("SELECT 1 / ({row} - value) FROM generate_series(1, 1000000)");
        assert_eq!(
            server.sql(&failing_at(9000), ARROW).await.outcome(),
            "400 invalid"
        );
        let late = server.request("POST /v1/sql").header("accept", ARROW);
        let late = late.body(json!({"query": failing_at(900_000)}).to_string());
        assert!(async { late.send().await?.bytes().await }.await.is_err());

        let file = site.file("rows.arrow", "as it was");
        let ran = site.cli(&["sql", &failing_at(900_000), "-o", &file]);
        assert_eq!(
            (ran.status, &*std::fs::read_to_string(&file).unwrap()),
            (2, "as it was")
        );
    });
}

#[test]
fn the_time_that_a_result_waits_for_its_reader_is_not_the_querys() {
    run(async {
        use futures::TryStreamExt;
        let limit = std::time::Duration::from_secs(3);
        let snapshot = Site::memory()
            .with(|s| s.sql_timeout = limit)
            .create()
            .await
            .snapshot()
            .await;
        let rows = snapshot.export_sql(
            "SELECT * FROM generate_series(1, 100000)",
            ferryline::Format::Arrow,
        );
        let rows = rows.await.unwrap();
        tokio::time::sleep(limit).await;
        assert!(rows.try_collect::<Vec<_>>().await.unwrap().concat().len() > 800_000);
    });
}
