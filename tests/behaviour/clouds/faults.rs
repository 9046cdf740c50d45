//! S3 at its worst, played by a proxy in front of a real server.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use ferryline::{ErrorCode, Schema, Write};
use futures::StreamExt;
use futures::future::join_all;
use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};

use super::*;
use crate::http::client::{Served, inserting};
use crate::support::wire::{refusal, response};
use crate::support::*;

fn on_s3<F: Future<Output = ()>>(test: impl FnOnce(Site) -> F) {
    if let Some(site) = Site::s3() {
        run(test(site));
    }
}

/// What never arrives.
#[derive(Debug, Clone, Copy)]
enum Stall {
    Request,
    Answer,
    LastByte,
}

/// Whether a new handle's write and read made so many requests. The stall never ends.
async fn outlast_stall(site: &Site, position: usize, stall: Stall) -> bool {
    let (site, seen) = (site.another(), Arc::new(AtomicUsize::new(0)));
    site.create().await.write(insert("ada")).await;
    let counted = seen.clone();
    let stalling = site.behind(move |mut exchange, upstream| {
        if counted.fetch_add(1, SeqCst) != position {
            return pass(exchange, upstream);
        }
        match stall {
            Stall::Request => {}
            Stall::Answer => drop(exchange.forward(upstream)?),
            Stall::LastByte => {
                let response = exchange.forward(upstream)?;
                exchange.send(&response[..response.len() - 1])?;
            }
        }
        exchange.hang()
    });
    let stalling = stalling.with(|s| s.request_timeout = Duration::from_secs(3600));
    let handle = stalling.open().await;
    assert_eq!(handle.write(insert("bo")).await.inserted, 1);
    assert_eq!(handle.ids().await, ["ada", "bo"], "{position} {stall:?}");
    assert_eq!(site.open().await.log(10).await.len(), 3);
    seen.load(SeqCst) > position
}

#[test]
fn a_call_does_not_wait_for_a_request_that_stalls_whichever_it_is() {
    on_s3(async |site| {
        const REQUESTS: usize = 30;
        let stalls = [Stall::Request, Stall::Answer, Stall::LastByte];
        let cases = stalls
            .into_iter()
            .flat_map(|stall| (0..REQUESTS).map(move |at| (at, stall)));
        let cases = futures::stream::iter(cases).map(|(at, stall)| outlast_stall(&site, at, stall));
        let reached: Vec<bool> = cases.buffered(6).collect().await;
        assert!(reached[10] && !reached[REQUESTS - 1]);
    });
}

/// A site that answers `SlowDown` to what `picks` picks, until the instant that is put in the cell.
fn throttled(site: &Site, picks: fn(&Exchange) -> bool) -> (Site, Arc<Mutex<(Instant, usize)>>) {
    let state = Arc::new(Mutex::new((Instant::now(), 0)));
    let shared = state.clone();
    let site = site.behind(move |mut exchange, upstream| {
        if !picks(&exchange) || shared.lock().0 <= Instant::now() {
            return pass(exchange, upstream);
        }
        shared.lock().1 += 1;
        exchange.send(&refusal(503, "SlowDown"))
    });
    (site, state)
}

async fn outlast_throttling(site: Site, seconds: u64, picks: fn(&Exchange) -> bool) {
    let (slow, state) = throttled(&site, picks);
    site.create().await;
    let warm = slow.open().await;
    warm.write(insert("ada")).await;
    state.lock().0 = Instant::now() + Duration::from_secs(seconds);
    let cold = async { slow.open().await.write(insert("cy")).await };
    tokio::join!(warm.write(insert("bo")), warm.ids(), cold);
    assert_eq!(site.open().await.ids().await, ["ada", "bo", "cy"]);
    // About ten requests wait at a time, each with pauses that grow to over a second.
    let refused = state.lock().1 as u64;
    assert!((5..100 + 10 * seconds).contains(&refused), "{refused}");
}

#[test]
fn calls_wait_out_throttling_of_5_and_of_20_seconds_with_few_requests() {
    on_s3(async |site| {
        let picks: [fn(&Exchange) -> bool; 2] = [|_| true, |request| request.method == "PUT"];
        let cases = [5, 20]
            .into_iter()
            .flat_map(|seconds| picks.map(|picks| (seconds, picks)));
        join_all(cases.map(|(seconds, picks)| outlast_throttling(site.another(), seconds, picks)))
            .await;
    });
}

#[test]
fn throttling_that_outlasts_the_deadline_fails_the_call_honestly() {
    on_s3(async |site| {
        site.create().await;
        let (slow, state) = throttled(&site, |_| true);
        let handle = slow
            .with(|s| s.write_timeout = Duration::from_secs(1))
            .open()
            .await;
        handle.write(insert("ada")).await;
        state.lock().0 = Instant::now() + Duration::from_secs(3600);
        let unsettled = handle.refusal(set_age("bo", 1)).await.commit().unwrap();
        assert_eq!(
            code(&handle.main.snapshot().await),
            Some(ErrorCode::Unavailable)
        );
        state.lock().0 = Instant::now();
        assert_eq!(
            code(&handle.store.commit(unsettled).await),
            Some(ErrorCode::NotFound)
        );
    });
}

#[test]
fn a_cleanup_goes_on_after_a_throttled_page_of_a_listing_and_a_throttled_delete() {
    run(async {
        let (site, refused) = (
            Site::gcs().with(a_file_a_commit),
            Arc::new(Mutex::new(BTreeSet::new())),
        );
        let handle = site.create().await;
        for age in 0..120 {
            handle.write(set_age("ada", age)).await;
        }
        let kinds = refused.clone();
        let slow = site.behind(move |mut exchange, upstream| {
            let is_later_page = exchange.target.contains("continuation-token");
            let is_delete = exchange.method == "DELETE" && exchange.target.contains("tables");
            match (is_later_page || is_delete) && kinds.lock().insert(is_delete) {
                true => exchange.send(&refusal(429, "TooManyRequests")),
                false => pass(exchange, upstream),
            }
        });
        slow.open().await.store.cleanup().keep(1).await.unwrap();
        assert_eq!(refused.lock().len(), 2);
        assert!(site.objects("tables").await.len() < 20);
        assert_eq!(site.open().await.store.verify().await.unwrap().damaged, []);
    });
}

/// The message and the hint of a command that fails as `misconfigured`.
fn misconfigured(site: &Site, arguments: &[&str]) -> String {
    let (status, error) = site.cli(&[arguments, &["--json"]].concat()).error();
    assert_eq!(
        (status, &error["code"]),
        (1, &json!("misconfigured")),
        "{error}"
    );
    assert!(!error.to_string().contains("again"), "{error}");
    error.to_string()
}

#[test]
fn wrong_credentials_and_a_missing_bucket_fail_at_once_with_the_stores_own_code() {
    on_s3(async |site| {
        site.create().await;
        let requests = Arc::new(AtomicUsize::new(0));
        let counted = requests.clone();
        let mut wrong = site.behind(move |exchange, upstream| {
            counted.fetch_add(1, SeqCst);
            pass(exchange, upstream)
        });
        wrong.variables[2].1 = "another-secret".to_owned();
        assert!(misconfigured(&wrong, &["log"]).contains("SignatureDoesNotMatch"));
        // A second one would be the twin of a request that a busy machine has held up.
        assert!(requests.load(SeqCst) <= 2);

        let mut absent = site.clone();
        absent.uri = "s3://no-such-bucket/store".to_owned();
        assert!(misconfigured(&absent, &["log"]).contains("NoSuchBucket"));
        let mut local = site.clone();
        local.uri = site.scratch("local").display().to_string();
        local.create().await;
        let load = ["load", "Person", &absent.uri];
        assert!(misconfigured(&local, &load).contains("NoSuchBucket"));
    });
}

#[test]
fn a_store_that_refuses_writes_shows_in_the_metrics_and_the_log_and_reads_go_on() {
    on_s3(async |site| {
        let is_read_only = Arc::new(AtomicBool::new(false));
        let switch = is_read_only.clone();
        let site = site.behind(move |mut exchange, upstream| {
            match exchange.method == "PUT" && switch.load(SeqCst) {
                true => exchange.send(&refusal(403, "AccessDenied")),
                false => pass(exchange, upstream),
            }
        });
        let server = Served::new(&site, "publish_timeout = '1h'").await;
        server.add("main", "ada").await;
        is_read_only.store(true, SeqCst);
        let refused = server.send("POST /v1/write", inserting("bo")).await;
        assert_eq!(refused.outcome(), "500 misconfigured");
        assert!(refused.text().contains("AccessDenied"));
        let request = site.file("write.json", inserting("bo").to_string());
        assert!(misconfigured(&site, &["write", &request]).contains("AccessDenied"));
        assert_eq!(server.ids("main").await, json!(["ada"]));
        server.call("GET /readyz").await.ok();
        assert_eq!(server.metric("store_unwritable").await, 1.0);
        assert!(
            server
                .metric(r#"store_failures_total{kind="refused"}"#)
                .await
                >= 1.0
        );

        is_read_only.store(false, SeqCst);
        server.add("main", "bo").await;
        assert_eq!(server.metric("store_unwritable").await, 0.0);
        for line in ["the store takes no writes", "the store takes writes again"] {
            assert_eq!(server.log().matches(line).count(), 1, "{}", server.log());
        }
    });
}

#[test]
fn a_bucket_in_another_region_is_named_with_it() {
    on_s3(async |site| {
        let moved = "<Error><Code>PermanentRedirect</Code></Error>";
        let malformed =
            "<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-3</Region></Error>";
        for (answer, code) in [
            (
                response(301, &[("x-amz-bucket-region", "eu-west-3")], moved),
                "PermanentRedirect",
            ),
            (
                response(400, &[], malformed),
                "AuthorizationHeaderMalformed",
            ),
        ] {
            let elsewhere = site.behind(move |mut exchange, _| exchange.send(&answer));
            let error: Value = serde_json::from_str(&misconfigured(&elsewhere, &["log"])).unwrap();
            let [message, hint] = ["message", "hint"].map(|part| error[part].as_str().unwrap());
            assert!(
                message.contains(code) && message.contains("eu-west-3"),
                "{message}"
            );
            assert!(
                hint.contains("AWS_REGION") && hint.contains("eu-west-3"),
                "{hint}"
            );
        }
    });
}

#[test]
fn a_transfer_that_makes_progress_outlives_the_request_timeout() {
    on_s3(async |site| {
        site.create().await;
        let slow = site.behind(|mut exchange, upstream| {
            exchange.pace = Some(200_000);
            pass(exchange, upstream)
        });
        let (slow, text) = (
            slow.with(|s| s.request_timeout = Duration::from_secs(2)),
            noise(1_500_000),
        );
        let note = Write::new().insert("Note", json!({"id": "long", "text": text}));
        slow.open().await.write(note).await;
        assert!(slow.open().await.get("Note", "long").await.unwrap()["text"] == text);
    });
}

/// Looks whether a name is free, lets a rival catch up if there is one, and only then writes.
fn looking_before_it_writes(site: &Site) -> Site {
    let (written, looked, rival) = (
        Mutex::new(BTreeSet::new()),
        Mutex::new(Vec::new()),
        Condvar::new(),
    );
    site.behind(move |mut exchange, upstream| {
        let name = exchange.target.clone();
        if !exchange.is_create() || written.lock().contains(&name) {
            return pass(exchange, upstream);
        }
        let mut lookers = looked.lock();
        lookers.push(name.clone());
        rival.notify_all();
        let is_alone = |all: &mut Vec<String>| all.iter().filter(|one| **one == name).count() < 2;
        rival.wait_while_for(&mut lookers, is_alone, Duration::from_millis(500));
        drop(lookers);
        exchange.forward(upstream)?;
        written.lock().insert(name);
        exchange.send(&response(200, &[("etag", "1")], ""))
    })
}

#[test]
fn a_store_that_lets_two_concurrent_creates_win_is_never_written() {
    on_s3(async |site| {
        let (racy, schema) = (
            looking_before_it_writes(&site),
            Schema::from_toml(GRAPH).unwrap(),
        );
        assert_eq!(
            code(&racy.builder().create(schema).await),
            Some(ErrorCode::Unsupported)
        );
        site.create().await.write(insert("ada")).await;
        let (before, moved) = (site.objects("").await, racy.open().await);
        assert_eq!(
            moved.refusal(insert("bo")).await.code(),
            ErrorCode::Unsupported
        );
        assert_eq!(moved.ids().await, ["ada"]);
        assert_eq!(site.objects("").await, before);
    });
}

#[test]
fn a_conflict_between_racers_does_not_pass_for_a_condition_that_holds() {
    on_s3(async |site| {
        site.create().await;
        let raced = Mutex::new(BTreeSet::new());
        let careless = site.behind(move |mut exchange, upstream| {
            let is_late =
                exchange.target.contains("check-") && !raced.lock().insert(exchange.target.clone());
            match exchange.is_create() {
                true if is_late => exchange.send(&refusal(409, "ConditionalRequestConflict")),
                true => exchange.send(&response(200, &[("etag", "1")], "")),
                false => pass(exchange, upstream),
            }
        });
        let refusal = careless.open().await.refusal(insert("ada")).await;
        assert_eq!(refusal.code(), ErrorCode::Unsupported);
    });
}

#[test]
fn a_versioned_bucket_with_object_lock_takes_writes_and_cleanups() {
    on_s3(async |mut site| {
        let bucket = format!("locked-{:x}", rand::random::<u64>());
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--fail", "--noproxy", "*", "--request", "PUT"])
            .args([
                "--aws-sigv4",
                "aws:amz:us-east-1:s3",
                "--user",
                "ferryline:not-a-secret",
            ])
            .args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"])
            .args(["--header", "x-amz-bucket-object-lock-enabled: true"]);
        assert!(
            curl.arg(format!("{}/{bucket}", site.variables[0].1))
                .status()
                .unwrap()
                .success()
        );
        site.uri = format!("s3://{bucket}/store");
        // Unlike AWS, this server would take a PUT that has no checksum.
        let locked = site.behind(|mut exchange, upstream| {
            match exchange.method == "PUT" && exchange.header("x-amz-checksum-sha256").is_none() {
                true => exchange.send(&refusal(400, "InvalidRequest")),
                false => pass(exchange, upstream),
            }
        });
        let handle = locked.create().await;
        for age in 0..3 {
            handle.write(set_age("ada", age)).await;
        }
        assert!(handle.store.cleanup().keep(1).await.unwrap().objects > 0);
        handle.write(birthday("ada")).await;
        assert_eq!(locked.open().await.age("ada").await, Some(3));

        let request = site.file("write.json", inserting("bo").to_string());
        let mut plain = locked.clone();
        plain.variables.push((
            "AWS_REQUEST_CHECKSUM_CALCULATION",
            "when_required".to_owned(),
        ));
        assert!(misconfigured(&plain, &["write", &request]).contains("InvalidRequest"));
    });
}
