//! Actors start, fail, idle and make room, and their callers hardly notice.

use std::time::Duration;

use ferryline::{ErrorCode, Receipt, Result};
use futures::future::join_all;
use futures::{StreamExt, stream};

use crate::support::*;

/// Checks that the answer to the insert of `id` was honest, and that the branch works on.
async fn assert_nothing_is_lost(site: &Site, handle: &Handle, id: &str, answer: Result<Receipt>) {
    let is_stored = match answer {
        Ok(_) => true,
        Err(error) => match error.commit() {
            Some(commit) => handle.store.commit(commit).await.is_ok(),
            None => false,
        },
    };
    handle.write(insert(format!("after {id}"))).await;
    let ids = site.open().await.ids().await;
    assert_eq!(ids.contains(&id.to_owned()), is_stored, "{id}");
    assert!(ids.contains(&"before".to_owned()) && ids.contains(&format!("after {id}")));
}

#[test]
fn a_panic_at_any_request_of_a_publication_loses_nothing() {
    let mut stages = 0;
    for (when, carried) in [
        (When::Before, 0),
        (When::Before, 1 << 20),
        (When::After, 1 << 20),
    ] {
        // A cold publisher checks the store, sends, loses, reads back,
        // catches up, opens the table again, and sends again.
        for stage in 0.. {
            let was_reached = run(async {
                let site = Site::memory().with(|settings| settings.max_carried_bytes = carried);
                let (rival, handle) = (site.create().await, site.open().await);
                handle.get("Person", "nobody").await;
                rival.write(insert("before")).await;
                let panic =
                    (handle.tap).fail(when, Fault::Panic, nth(move |n| n == stage, everything));
                let answer = handle.main.write(set_age("sent", 1)).await;
                let was_reached = panic.hits() > 0;
                panic.open();
                assert_nothing_is_lost(&site, &handle, "sent", answer).await;
                was_reached
            });
            if !was_reached {
                break;
            }
            stages += 1;
        }
    }
    assert!(stages >= 42, "{stages}");
}

#[test]
fn a_panic_on_the_actors_own_thread_loses_nothing() {
    Recorder::isolated(async |metrics| {
        let site = Site::memory();
        let handle = site.create().await;
        handle.write(insert("before")).await;
        // At admission, when the outcome arrives, and in the publisher once it has committed.
        let stages = [
            "queue_wait_seconds",
            "publish_duration_seconds",
            "batch_writes",
        ];
        for (panics, stage) in (1..).zip(stages) {
            metrics.trap(stage);
            let ids = [1, 2, 3].map(|n| format!("{stage}{n}"));
            let answers = join_all(ids.iter().map(|id| handle.main.write(insert(id)))).await;
            metrics.reaches("evictions_total{panic}", panics).await;
            // Only the first comes before anything is sent, so only then is nothing in doubt.
            assert_eq!(answers.iter().all(Result::is_ok), panics == 1, "{stage}");
            let stored = site.open().await.ids().await;
            assert!(ids.iter().all(|id| stored.contains(id)), "{stage}");
            for (id, answer) in ids.iter().zip(answers) {
                assert!(matches!(code(&answer), None | Some(ErrorCode::InDoubt)));
                assert_nothing_is_lost(&site, &handle, id, answer).await;
            }
        }
    });
}

#[test]
fn a_failed_refresh_evicts_the_actor_and_its_queue_moves_on() {
    Recorder::isolated(async |metrics| {
        let handle = Site::memory().create().await;
        assert_eq!(metrics.gauge("actors"), 0.0, "an actor starts on first use");
        let blocker = handle.block().await;
        let queued = handle.queue(insert("queued")).await;
        let _broken = handle.tap.fail(When::Before, Fault::TimeOut, first(gets));
        assert_eq!(
            code(&handle.main.snapshot().await),
            Some(ErrorCode::Unavailable)
        );
        blocker.release().await;
        queued.await.unwrap();
        metrics.reaches("evictions_total{failed_refresh}", 1).await;
        assert_eq!(handle.batch_sizes().await, [1, 1]);
    });
}

#[test]
fn a_refresh_that_fails_after_a_lost_race_evicts_too_and_fails_no_write() {
    Recorder::isolated(async |metrics| {
        let site = Site::memory();
        let handle = site.create().await;
        let blocker = handle.block().await;
        site.open().await.write(insert("rival")).await;
        let is_head = |request: &Request| request.verb == Verb::Head;
        let _broken = handle
            .tap
            .fail(When::Before, Fault::TimeOut, first(is_head));
        blocker.release().await;
        metrics.reaches("evictions_total{failed_refresh}", 1).await;
        assert_eq!(handle.batch_sizes().await, [1, 1]);
    });
}

#[test]
fn a_branch_that_keeps_failing_backs_off_and_holds_up_no_other() {
    Recorder::isolated(async |metrics| {
        let handle = Site::memory().create().await;
        let sick = handle.fork("sick").await;
        let life = handle.tap.take().into_iter().rfind(commits).unwrap().path;
        let life: String = life.as_ref().split("_versions").take(1).collect();
        let of_life = move |r: &Request| r.path.as_ref().starts_with(&life);
        let broken = handle
            .tap
            .fail(When::Before, Fault::TimeOut, of_life.clone());
        let retry = async {
            loop {
                assert_eq!(
                    sick.refusal(insert("a")).await.code(),
                    ErrorCode::Unavailable
                );
            }
        };
        let backs_off = async {
            metrics.reaches("evictions_total{failed_refresh}", 5).await;
            while metrics.gauge("actors_awaited") == 0.0 {
                tokio::task::yield_now().await;
            }
            handle.write(insert("during the back-off")).await;
        };
        tokio::select! { () = retry => {}, () = backs_off => {} }

        let mut hung = handle.tap.hold(When::Before, of_life);
        broken.open();
        let meanwhile = async {
            hung.reached(1).await;
            handle.write(insert("during the hang")).await;
            handle.fork("other").await.write(insert("a")).await;
            hung.open();
        };
        tokio::join!(sick.write(insert("a")), meanwhile);
    });
}

#[test]
fn an_idle_actor_is_evicted_and_one_in_use_is_not() {
    Recorder::isolated(async |metrics| {
        let site = Site::memory().with(|s| s.idle_timeout = Duration::from_millis(20));
        let (handle, pause) = (site.create().await, Pause::new());
        let mut slow = handle.start_paused(&pause, "ada");
        pause.reached_by(&mut slow).await;
        handle.fork("idle").await.write(insert("bo")).await;
        metrics.reaches("evictions_total{idle}", 1).await;
        let opens = || metrics.count("projection_refreshes_total{full}");
        let before = opens();
        handle.head().await;
        assert_eq!(opens(), before);
        assert_eq!(handle.on("idle").ids().await, ["bo"]);
        assert!(opens() > before);
    });
}

#[test]
fn at_the_cap_a_busy_actor_finishes_its_calls_and_makes_room() {
    run(async {
        let handle = Site::memory().with(|s| s.max_actors = 1).create().await;
        let other = handle.fork("other").await;
        let crowd = Crowd::start(&handle).await;
        for number in 0..3 {
            other.write(insert(number.to_string())).await;
        }
        let written = crowd.stop().await;
        assert_eq!(
            (handle.ids().await.len() as u64, other.ids().await.len()),
            (written, 3)
        );
    });
}

#[test]
fn a_branch_that_gets_no_actor_by_its_deadline_is_overloaded() {
    run(async {
        let site = Site::memory();
        site.create().await.fork("other").await;
        let timeout = Duration::from_millis(300);
        let site = site.with(|s| (s.max_actors, s.write_timeout) = (1, timeout));
        let (handle, pause) = (site.open().await, Pause::new());
        let mut endless = handle.start_paused(&pause, "ada");
        pause.reached_by(&mut endless).await;
        let error = handle.on("other").refusal(insert("bo")).await;
        assert!(error.code() == ErrorCode::Overloaded && error.hint().contains("max_actors"));
    });
}

/// A number from this process's status, such as its threads or its resident KiB.
#[cfg(target_os = "linux")]
fn status(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    line.unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

#[cfg(target_os = "linux")]
#[test]
fn touching_ten_thousand_branches_stays_within_the_limits() {
    Recorder::isolated(async |metrics| {
        let site = Site::memory().with(|settings| {
            settings.max_actors = 100;
            // So that it is full before memory is measured.
            settings.history_cache_bytes = 1 << 20;
        });
        let store = site
            .builder()
            .create(ferryline::Schema::from_toml(GRAPH).unwrap())
            .await
            .unwrap();
        let create = async |n: usize| store.create_branch(n.to_string(), "main").await.unwrap();
        stream::iter(0..10_000)
            .map(create)
            .buffer_unordered(1000)
            .count()
            .await;

        let touch = async |n: usize| {
            store.snapshot(n.to_string()).await.unwrap();
            assert!(metrics.gauge("actors") <= 100.0);
        };
        stream::iter(0..1000).for_each_concurrent(300, touch).await;
        let resident = status("VmRSS:");
        stream::iter(1000..10_000)
            .for_each_concurrent(300, touch)
            .await;
        let grown = status("VmRSS:").saturating_sub(resident);
        // An actor that stayed would hold over 10 KiB.
        assert!(grown < 9000 * 2, "{grown} KiB");
        let cores = std::thread::available_parallelism().unwrap().get();
        assert!(
            status("Threads:") <= 8 + 4 * cores,
            "{}",
            status("Threads:")
        );
        metrics.reaches("evictions_total{capacity}", 9900).await;
    });
}

#[cfg(target_os = "linux")]
#[test]
fn actors_spread_over_one_thread_for_each_core() {
    Recorder::isolated(async |_| {
        let handle = Site::memory().create().await;
        let cores = std::thread::available_parallelism().unwrap().get();
        for number in 0..2 * cores {
            handle.fork(&number.to_string()).await.head().await;
        }
        let names = std::fs::read_dir("/proc/self/task").unwrap();
        let names =
            names.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("comm")).ok());
        assert_eq!(
            names.filter(|name| name.starts_with("actix-rt")).count(),
            cores
        );
    });
}

#[test]
fn a_caller_that_is_parked_while_it_opens_a_table_holds_up_nobody() {
    run(async {
        let site = Site::memory();
        let writer = site.create().await;
        writer.write_a_file(insert("ada")).await;
        writer
            .write(ferryline::Write::new().insert("Note", people(["newest"])))
            .await;
        // The table's manifest, and then its key index.
        for read in 0..2 {
            let handle = site.open().await;
            let mut gate = handle
                .tap
                .hold(When::Before, nth(move |n| n == read, table_gets));
            let mut parked = handle.start(insert("parked"));
            tokio::select! { () = gate.reached(1) => {}, _ = &mut parked => unreachable!() }
            gate.open();
            assert!(handle.get("Person", "ada").await.is_some());
        }
    });
}
