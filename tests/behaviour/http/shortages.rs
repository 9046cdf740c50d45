//! Running short of memory, descriptors or disk. None of it is final.

use ferryline::http::Server;
use futures::future::join_all;
use serde_json::{Value, json};

use super::client::*;
use super::limits::assert_refused;
use crate::support::*;

const MIB: usize = 1 << 20;
const WORK: &str = r#"memory_bytes{pool="work"}"#;

/// A write of small rows, of about this size.
pub fn many_rows(prefix: &str, bytes: usize) -> String {
    let row = |number| format!(r#"{{"id":"{prefix}-{number:07}","age":{}}}"#, number % 90);
    let rows = Vec::from_iter((0..bytes / (row(10).len() + 1)).map(row)).join(",");
    format!(r#"{{"ops":[{{"op":"upsert","type":"Person","rows":[{rows}]}}]}}"#)
}

fn assert_served_or_turned_away(answers: &[Answer]) -> usize {
    let count = |outcome| {
        answers
            .iter()
            .filter(|answer| answer.outcome() == outcome)
            .count()
    };
    let all = Vec::from_iter(answers.iter().map(Answer::outcome));
    assert_eq!(count("200") + count("429 overloaded"), all.len(), "{all:?}");
    count("200")
}

#[test]
fn large_writes_at_once_share_one_budget_and_each_fits_by_itself() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "memory_bytes = 33554432").await;
        let bodies =
            Vec::from_iter((0..12).map(|writer| many_rows(&format!("{writer:02}"), 2 * MIB)));
        let answers = join_all(
            bodies
                .iter()
                .map(|body| server.send("POST /v1/write", body)),
        )
        .await;
        let served = assert_served_or_turned_away(&answers);
        assert!(served < bodies.len());
        server.until(WORK, 0.0).await;
        let rows = server
            .send("POST /v1/write", many_rows("zz", 2 * MIB))
            .await
            .ok()["inserted"]
            .take();
        let stored = server
            .sql("SELECT count(*) AS n FROM Person", "*/*")
            .await
            .ok();
        assert_eq!(
            stored["rows"][0]["n"],
            (served as u64 + 1) * rows.as_u64().unwrap()
        );
    });
}

#[test]
fn results_that_nobody_reads_fill_the_part_of_reads_and_leave_writes_theirs() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "memory_bytes = 134217728").await;
        let query = json!({"query": "SELECT * FROM generate_series(1, 2000000)"}).to_string();
        let (mut unread, ask) = (Vec::new(), || {
            server.request("POST /v1/sql").body(query.clone())
        });
        while let answer = ask().send().await.unwrap()
            && answer.status() != 429
        {
            assert!(answer.status() == 200 && unread.len() < 4);
            unread.push(answer);
        }
        assert_eq!(unread.len(), 3);
        server
            .send("POST /v1/write", many_rows("a", MIB))
            .await
            .ok();
        server.sql("SELECT 1", "*/*").await.ok();
        drop(unread);
        server.until(WORK, 0.0).await;
        assert_eq!(ask().send().await.unwrap().status(), 200);
    });
}

#[test]
fn what_could_never_fit_is_refused_before_it_is_made() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "memory_bytes = 33554432").await;
        server.add("main", "ada").await;
        let zeros = Value::from(vec![0; 500_000]);
        let wide = Vec::from_iter((0..40).map(|n| format!("repeat('x', 100 + value % 2 + {n})")));
        let queries = [
            format!("SELECT {} FROM generate_series(1, 8192)", wide.join(", ")),
            format!("SELECT 1 IN ({}1)", "1,".repeat(100_000)),
            "SELECT id FROM Person WHERE length(repeat(id, 4000000)) = 0".to_owned(),
            "SELECT count(DISTINCT value) FROM generate_series(1, 100000000)".to_owned(),
        ];
        let swelling = format!("concat({}) = ''", ["repeat(id, 500000)"; 20].join(", "));
        let requests = [
            (
                "POST /v1/write",
                json!({"ops": [{"op": "delete", "type": "Person", "where": swelling}]}),
            ),
            (
                "POST /v1/load?type=Note&format=jsonl",
                json!({"text": zeros}),
            ),
            (
                "POST /v1/write",
                json!({"ops": [{"op": "delete", "type": "Person", "keys": zeros}]}),
            ),
            (
                "POST /v1/write",
                json!({"ops": [{"op": "insert", "type": "Note", "rows": [{"text": zeros}]}]}),
            ),
            (
                "POST /v1/sql",
                json!({"query": "SELECT $1", "params": [zeros]}),
            ),
        ];
        let queries = queries.map(|query| ("POST /v1/sql", json!({"query": query})));
        for (line, body) in requests.into_iter().chain(queries) {
            let answer = server.send(line, body).await;
            assert_eq!(answer.outcome(), "413 too_large");
            assert!(
                answer.text().contains("raise memory_bytes"),
                "{}",
                answer.text()
            );
        }
        server.until(WORK, 0.0).await;
    });
}

#[test]
fn what_can_come_in_parts_does_so_within_a_small_budget() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "memory_bytes = 33554432").await;
        let (before, id) = (server.add("main", "ada").await, "x".repeat(200_000));
        server.add("main", &id).await;
        server
            .send("POST /v1/write", many_rows("a", MIB))
            .await
            .ok();

        let page = server
            .call(&format!("GET /v1/diff?from={before}&to=main&limit=1000000"))
            .await
            .ok();
        assert!(page["next"].is_string() && page["changes"].as_array().unwrap().len() > 1000);

        let note = json!({"op": "insert", "type": "Note", "rows": [{"id": "n", "text": id}]});
        server
            .send("POST /v1/write", json!({"ops": [note]}))
            .await
            .ok();
        let repeats = json!({"type": "Note", "keys": vec!["n"; 200]}).to_string();
        let rows = Answer::of(
            server
                .request("POST /v1/get")
                .header("accept", ARROW)
                .body(repeats),
        )
        .await;
        assert!(rows.status == 200 && rows.body.len() > 200 * id.len());
    });
}

#[test]
fn a_batch_of_a_loaded_file_counts_while_it_is_decoded() {
    run(async {
        let site = Site::folder();
        let snapshot = site.create().await.snapshot().await;
        let query = "SELECT CAST(value AS TEXT) AS id, repeat('x', 4000) AS text FROM generate_series(1, 8000)";
        let answer = snapshot.sql(query).await.unwrap();
        let mut file =
            ferryline::arrow::ipc::writer::StreamWriter::try_new(Vec::new(), answer.schema())
                .unwrap();
        answer
            .batches()
            .iter()
            .for_each(|batch| file.write(batch).unwrap());
        let (file, settings) = (
            site.file("notes.arrow", file.into_inner().unwrap()),
            site.file("settings.toml", "memory_bytes = 33554432"),
        );
        let load = ["load", "Note", &file, "--json", "--config", &settings];
        let error = site.cli(&load).error().1;
        assert!(
            error["hint"].as_str().unwrap().contains("memory_bytes"),
            "{error}"
        );
        assert_eq!(site.cli(&load[..4]).json()["inserted"], 8000);
    });
}

#[test]
fn caches_shrink_to_a_third_of_the_budget_which_is_half_of_what_the_process_may_have() {
    run(async {
        let site = Site::memory();
        let budget = site.create().await.store.settings().memory_bytes.unwrap();
        if let Ok(machine) = std::fs::read_to_string("/proc/meminfo") {
            let kibibytes: usize = machine.split_whitespace().nth(1).unwrap().parse().unwrap();
            assert!((64 * MIB..=kibibytes * 512).contains(&budget), "{budget}");
        }
        let small = site.with(|s| s.memory_bytes = Some(300 * MIB)).open().await;
        let s = small.store.settings();
        let caches = s.index_cache_bytes
            + s.filter_cache_bytes
            + s.row_cache_bytes
            + s.data_cache_bytes
            + 2 * s.history_cache_bytes
            + s.search_cache_bytes
            + s.lance_cache_bytes;
        assert!((95 * MIB..=100 * MIB).contains(&caches), "{caches}");
    });
}

#[test]
fn the_queues_of_all_branches_count_together() {
    Recorder::isolated(async |metrics| {
        let handle = Site::memory()
            .with(|s| s.memory_bytes = Some(16 * MIB))
            .create()
            .await;
        let branches = [handle.fork("a").await, handle.fork("b").await];
        let gate = handle.tap.hold(When::Before, commits);
        let note = ferryline::Write::new().insert("Note", json!({"text": "x".repeat(15_000)}));
        let writes = (0..1000).map(|number| branches[number % 2].write(note.clone()));
        let watch = async {
            while metrics.gauge("queue_waiters") == 0.0 {
                tokio::task::yield_now().await;
            }
            assert!(metrics.gauge("queue_bytes") < 12e6);
            gate.open();
        };
        tokio::join!(join_all(writes), watch);
        assert_eq!(metrics.gauge("memory_bytes{work}"), 0.0);
    });
}

#[test]
fn uploads_that_stall_give_way_to_those_that_do_not() {
    run(async {
        let site = Site::folder();
        let limits =
            "[http]\nmax_body_bytes = 1048576\nmax_held_bytes = 8388608\nclient_timeout = '1h'";
        let (server, start) = (Served::new(&site, limits).await, " ".repeat(MIB - 1));
        let stalled = join_all([(); 8].map(|()| server.begin("POST /v1/write", MIB, &start))).await;
        server
            .until("http_held_bytes", (8 * start.len()) as f64)
            .await;
        server.add("main", "ada").await;
        server
            .send("POST /v1/write", many_rows("a", MIB / 2))
            .await
            .ok();
        let answers = stalled.into_iter().map(|upload| Box::pin(upload.answer()));
        assert_refused(
            &futures::future::select_all(answers).await.0,
            429,
            "stalled",
        );
    });
}

#[cfg(target_os = "linux")]
#[test]
fn more_clients_than_descriptors_leave_the_store_its_own() {
    run(async {
        rlimit::increase_nofile_limit(u64::MAX).unwrap();
        let site = Site::folder();
        site.create().await.fork("cold").await;
        let mut limited = site.command("/bin/sh");
        limited.args([
            "-c",
            r#"ulimit -n 1024 && exec "$0" "$@""#,
            env!("CARGO_BIN_EXE_ferryline"),
        ]);
        let server = Served::of(&site, limited, &[]);
        server.add("main", "ada").await;
        let idle = join_all((0..1100).map(|_| Raw::send(server.address(), ""))).await;
        server.until("http_connections", 512.0).await;
        server.add("cold", "bo").await;
        drop(idle);
        while server.metric("http_connections").await > 2.0 {
            tokio::time::sleep(POLL).await;
        }
        Client::new(&server.url).call("GET /readyz").await.ok();
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_process_that_had_no_descriptor_while_an_actor_started_serves_again() {
    run(async {
        let site = Site::folder();
        // A server starts the actor of `main` before it listens.
        let store = site.create().await.store;
        store.create_branch("work", "main").await.unwrap();
        let server = Served::start(&site, &[]);
        server.call("GET /readyz").await.ok();
        let allow = |files| {
            let (id, mut limit) = (server.process.0.id() as i32, (0, 0));
            let resource = rlimit::Resource::NOFILE;
            rlimit::prlimit(id, resource, None, Some((&mut limit.0, &mut limit.1))).unwrap();
            rlimit::prlimit(id, resource, Some((files, limit.1)), None).unwrap();
        };
        // With no descriptor it accepts no connection, and a client's pool may open one at any time.
        let (writer, prober) = (server.accepted().await, server.accepted().await);
        allow(0);
        let body = inserting("ada").to_string();
        let write = writer.begin("POST /v1/write?branch=work", body.len(), &body);
        assert_refused(&write.await.answer().await, 503, "unavailable");
        let probe = prober.begin("GET /readyz", 0, "");
        assert_refused(&probe.await.answer().await, 503, "unavailable");
        allow(1024);
        server.add("work", "ada").await;
        server.call("GET /readyz").await.ok();
        assert!(
            server.log().contains("cannot start another thread"),
            "{}",
            server.log()
        );
    });
}

#[test]
fn a_server_whose_supervisor_is_gone_is_not_ready_and_stops() {
    Recorder::isolated(async |metrics| {
        let site = Site::memory();
        site.create().await.store.close().await.unwrap();
        metrics.trap("actors_awaited");
        let store = site.open().await.store;
        let failure = store.failed().await;
        assert_eq!(store.check().await, Err(failure.clone()));
        let server = Server::builder(store).bind("127.0.0.1:0").unwrap();
        assert_eq!(server.run_until(std::future::pending()).await, Err(failure));
    });
}

/// Runs `test` in a process of its own, whose temporary files are on a disk of 16 MiB.
#[cfg(target_os = "linux")]
fn on_a_small_disk(test: impl Future<Output = ()>) {
    const MARKER: &str = "FERRYLINE_TEST_SMALL_DISK";
    if std::env::var_os(MARKER).is_some() {
        return run(test);
    }
    let folder = tempfile::TempDir::new().unwrap();
    let mounted = || {
        let mut unshare = std::process::Command::new("unshare");
        let script = r#"mount -t tmpfs -o size=16m tmpfs "$0" && exec "$@""#;
        unshare.args(["--map-root-user", "--mount", "sh", "-c", script]);
        unshare.arg(folder.path()).env(MARKER, folder.path());
        unshare
    };
    if !mounted()
        .arg("true")
        .output()
        .is_ok_and(|ran| ran.status.success())
    {
        return leave_out("a mount namespace");
    }
    let (name, program) = (std::thread::current(), std::env::current_exe().unwrap());
    let ran = mounted()
        .arg(program)
        .args(["--exact", name.name().unwrap()])
        .output();
    let printed = String::from_utf8(ran.unwrap().stdout).unwrap();
    assert!(
        printed.contains("ok. 1 passed"),
        "{}",
        printed.replace("test result", "child")
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_cleanup_frees_a_full_disk_beside_a_writer_and_writes_resume() {
    on_a_small_disk(async {
        let (mut site, disk) = (
            Site::folder(),
            std::env::var("FERRYLINE_TEST_SMALL_DISK").unwrap(),
        );
        site.uri = format!("{disk}/store");
        // No checkpoint comes by itself, so the tail names all the garbage.
        let server = Served::new(&site, "publish_timeout = '1h'\ncheckpoint_delay = '1h'").await;
        let write = async |bytes| {
            let text =
                String::from_iter((0..bytes).map(|_| char::from(rand::random_range(b'a'..=b'z'))));
            let note = json!({"op": "upsert", "type": "Note", "rows": [{"id": "n", "text": text}]});
            server.send("POST /v1/write", json!({"ops": [note]})).await
        };
        for _ in 0..2 {
            while write(2 * MIB).await.status == 200 {}
            std::fs::write(format!("{disk}/other"), vec![1; 16 * MIB]).unwrap_err();
            let refused = write(10).await;
            assert!(refused.outcome() == "503 unavailable" && refused.text().contains("no space"));
            assert_eq!(server.metric("store_unwritable").await, 1.0);
            server
                .sql("SELECT length(text) FROM Note", "*/*")
                .await
                .ok();

            let mut cleanup = site.spawn(&["cleanup", "--keep", "1", "--json"]);
            while cleanup.try_wait().unwrap().is_none() {
                write(10).await;
            }
            let cleaned = Ran::of(cleanup).json();
            assert!(cleaned["bytes"].as_u64() > Some(MIB as u64), "{cleaned}");
            write(MIB).await.ok();
            assert_eq!(server.metric("store_unwritable").await, 0.0);
        }
        site.cli(&["verify"]).text();
    });
}
