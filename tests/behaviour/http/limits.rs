//! Each limit of the server gives a quick and clear refusal, and leaves it working.

use serde_json::json;

use super::client::*;
use crate::support::*;

const LOAD: &str = "POST /v1/load?type=Person&format=csv";

pub fn assert_refused(answer: &str, status: u16, cause: &str) {
    assert!(
        answer.starts_with(&format!("HTTP/1.1 {status} ")) && answer.contains(cause),
        "{answer}"
    );
}

#[test]
fn sizes_and_counts() {
    run(async {
        let site = Site::folder();
        let limits = "[http]\nmax_body_bytes = 1000\nmax_load_bytes = 2000\nmax_rows = 3\nmax_operations = 2";
        let server = Served::new(&site, limits).await;
        let op = |rows: &[&str]| json!({"op": "upsert", "type": "Person", "rows": people(rows)});
        let (two, write) = (op(&["a", "b"]), "POST /v1/write");
        for (line, body, setting) in [
            (write, inserting(&"x".repeat(1000)), "max_body_bytes"),
            (write, json!({"ops": [two, two]}), "max_rows"),
            (
                write,
                json!({"ops": [op(&[]), op(&[]), op(&[])]}),
                "max_operations",
            ),
            (
                "POST /v1/get",
                json!({"type": "Person", "keys": ["a", "b", "c", "d"]}),
                "max_rows",
            ),
            ("GET /v1/log?limit=4", json!(null), "max_rows"),
        ] {
            let answer = server.send(line, body).await;
            assert!(
                answer.outcome() == "413 too_large" && answer.text().contains(setting),
                "{setting}"
            );
        }
        let nested = format!(r#"{{"ops": [{{"op": "insert", "rows": {}"#, "[".repeat(500));
        assert!(
            server
                .send(write, nested)
                .await
                .text()
                .contains("recursion limit")
        );

        // A declared length is refused before any of the body is sent, and an undeclared one when it is reached.
        for (line, setting) in [(write, "max_body_bytes"), (LOAD, "max_load_bytes")] {
            assert_refused(
                &server.begin(line, 1 << 40, "").await.answer().await,
                413,
                setting,
            );
            let head =
                format!("{line} HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n");
            let body = format!("1000\r\nid\n{}\r\n", "x".repeat(4093));
            let endless = Raw::send(server.address(), &(head + &body)).await;
            assert_refused(&endless.answer().await, 413, setting);
        }
        server
            .send(write, json!({"ops": [two, op(&["c"])]}))
            .await
            .ok();
        assert_eq!(server.ids("main").await, json!(["a", "b", "c"]));
    });
}

#[test]
fn what_all_clients_hold_together() {
    run(async {
        let site = Site::folder();
        let limits = "[http]\nmax_body_bytes = 1000\nmax_held_bytes = 1000\nmax_streams = 1";
        let server = Served::new(&site, limits).await;
        let holder = server.begin("POST /v1/write", 1000, &" ".repeat(990)).await;
        let loader = server.begin(LOAD, 5, "id\n").await;
        server.until("http_held_bytes", 990.0).await;
        server.until("http_streams", 1.0).await;
        for line in [LOAD, "GET /v1/export?type=Person"] {
            assert_eq!(
                server.send(line, inserting("ada")).await.outcome(),
                "429 overloaded",
                "{line}"
            );
        }
        // A body that has stalled gives way.
        server.add("main", "ada").await;
        assert_refused(&holder.answer().await, 429, "stalled");
        assert_refused(
            &loader.more("a\n").await.answer().await,
            200,
            r#""inserted":1"#,
        );
        server.until("http_held_bytes", 0.0).await;
        server.add("main", "bo").await;
    });
}

#[test]
fn connections() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "http.max_connections = 3").await;
        let answer_with = async |status: &str| loop {
            let answer = server.begin("GET /v1/log", 0, "").await.answer().await;
            if answer.starts_with(&format!("HTTP/1.1 {status} ")) {
                return answer;
            }
        };
        let idle =
            futures::future::join_all([""; 8].map(|text| Raw::send(server.address(), text))).await;
        assert_refused(&answer_with("429").await, 429, "max_connections");
        drop(idle);
        assert_refused(&answer_with("200").await, 200, "commits");
    });
}

#[test]
fn a_full_queue_is_overloaded() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "max_queue_entries = 1\nwrite_timeout = '1s'").await;
        let loader = server.begin(LOAD, 5, "id\n").await;
        server.until("queue_entries", 1.0).await;
        assert_eq!(
            server
                .send("POST /v1/write", inserting("ada"))
                .await
                .outcome(),
            "429 overloaded"
        );
        assert_refused(
            &loader.more("a\n").await.answer().await,
            200,
            r#""inserted":1"#,
        );
    });
}

#[test]
fn clients_that_stall_or_vanish_commit_nothing() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "http.client_timeout = '1s'").await;
        let (half_a_head, half_a_write, half_a_file) = tokio::join!(
            async {
                Raw::send(server.address(), "POST /v1/write HTTP/1.1\r\nho")
                    .await
                    .answer()
                    .await
            },
            async {
                server
                    .begin("POST /v1/write", 100, "{")
                    .await
                    .answer()
                    .await
            },
            async { server.begin(LOAD, 100, "id\nada\n").await.answer().await },
        );
        assert_refused(&half_a_head, 408, "");
        assert_refused(&half_a_write, 400, "too slowly");
        assert_refused(&half_a_file, 400, "too slowly");

        let vanishing = server.begin(LOAD, 100, "id\nada\n").await;
        server.until("http_streams", 1.0).await;
        drop(vanishing);
        server.until("http_streams", 0.0).await;
        assert_eq!(server.ids("main").await, json!([]));
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_client_that_stops_reading_is_cut_off() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "http.client_timeout = '1s'").await;
        // Many times what the sockets' buffers hold.
        for number in 0..8 {
            let row = json!({"id": number.to_string(), "text": "x".repeat(4 << 20)});
            site.open()
                .await
                .write(ferryline::Write::new().insert("Note", row))
                .await;
        }
        let deaf = server
            .begin("GET /v1/export?type=Note&format=arrow", 0, "")
            .await;
        server.until("http_streams", 1.0).await;
        server.until("http_streams", 0.0).await;
        assert!(!deaf.answer().await.ends_with("0\r\n\r\n"));
    });
}

#[test]
fn sql_stays_within_the_store_and_its_limits() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "sql_timeout = '3s'\nmax_result_bytes = 100000").await;
        let (secret, target) = (
            site.file("secret.csv", "a\nsecret\n"),
            site.scratch("copy.csv"),
        );
        for (query, expected) in [
            (format!("SELECT * FROM '{secret}'"), "404 not_found"),
            (
                format!("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{secret}'"),
                "400 invalid",
            ),
            (
                format!("COPY Person TO '{}'", target.display()),
                "400 invalid",
            ),
            (
                "SELECT * FROM generate_series(1, 1000000)".to_owned(),
                "413 too_large",
            ),
            (
                "SELECT max(value) FROM generate_series(1, 1e15::bigint)".to_owned(),
                "413 too_large",
            ),
            (format!("SELECT {}1", "1 + ".repeat(200)), "413 too_large"),
        ] {
            assert_eq!(
                server
                    .send("POST /v1/sql", json!({"query": query}))
                    .await
                    .outcome(),
                expected,
                "{query}"
            );
        }
        assert!(!target.exists());
    });
}
