//! A full queue makes callers wait, up to their deadline.

use std::time::Duration;

use ferryline::{ErrorCode, Settings, Write};
use serde_json::json;

use crate::support::*;

fn two_entries(settings: &mut Settings) {
    settings.max_queue_entries = 2;
}

fn two_notes(settings: &mut Settings) {
    settings.max_queue_bytes = 25_000;
}

fn note(bytes: usize) -> Write {
    Write::new().insert("Note", json!({"text": "x".repeat(bytes)}))
}

#[test]
fn a_caller_waits_for_room_and_then_goes() {
    for limit in [two_entries, two_notes] {
        run(async {
            let handle = Site::memory().with(limit).create().await;
            let blocker = handle.block_with(note(10_000)).await;
            let queued = handle.queue(note(10_000)).await;
            let mut waiting = handle.start(note(10_000));
            assert!(futures::poll!(&mut waiting).is_pending());
            assert_eq!(waiting.entries(), 0);
            blocker.release().await;
            queued.await.unwrap();
            waiting.await.unwrap();
            assert_eq!(handle.column("SELECT count(*) FROM Note").await, ["3"]);
        });
    }
}

#[test]
fn at_the_deadline_every_write_but_the_one_in_flight_is_overloaded() {
    for limit in [two_entries, two_notes] {
        run(async {
            let site = Site::memory().with(limit);
            let site = site.with(|s| s.write_timeout = Duration::from_secs(1));
            let handle = site.create().await;
            let blocker = handle.block_with(note(10_000)).await;
            let queued = handle.queue(note(10_000)).await;
            let answers = tokio::join!(queued, handle.start(note(10_000)));
            let overloaded = Some(ErrorCode::Overloaded);
            assert_eq!(
                (code(&answers.0), code(&answers.1)),
                (overloaded, overloaded)
            );
            blocker.release().await;
            assert_eq!(handle.column("SELECT count(*) FROM Note").await, ["1"]);
        });
    }
}

#[test]
fn a_write_larger_than_the_whole_queue_gets_it_to_itself() {
    run(async {
        let handle = Site::memory().with(two_notes).create().await;
        assert_eq!(handle.write(note(100_000)).await.inserted, 1);
    });
}

#[test]
fn a_refused_write_keeps_its_room() {
    run(async {
        let handle = Site::memory().with(two_notes).create().await;
        handle.add_people(&["a"]).await;
        let heavy = || note(10_000).update("Person", ["a"], older());
        let blocker = handle.block_with(heavy()).await;
        let refused = handle.queue(heavy()).await;
        // It is first in line for whatever is freed, and never polled again.
        let mut greedy = handle.start(note(25_000));
        assert!(futures::poll!(&mut greedy).is_pending());
        blocker.release().await;
        refused.await.unwrap();
        assert_eq!((greedy.entries(), handle.age("a").await), (0, Some(2)));
    });
}

#[test]
fn callers_that_wait_for_room_are_counted() {
    Recorder::isolated(async |metrics| {
        for limit in [two_entries, two_notes] {
            let handle = Site::memory().with(limit).create().await;
            let blocker = handle.block_with(note(10_000)).await;
            let queued = handle.queue(note(10_000)).await;
            let mut waiting = handle.start(note(10_000));
            assert!(futures::poll!(&mut waiting).is_pending());
            assert_eq!(metrics.gauge("queue_waiters"), 1.0);
            blocker.release().await;
            tokio::try_join!(queued, waiting).unwrap();
            assert_eq!(metrics.gauge("queue_waiters"), 0.0);
        }
    });
}
