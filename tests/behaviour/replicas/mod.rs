//! Several handles on one store, which forward their writes to each other over real sockets.

mod failures;
mod forwarding;
mod processes;
mod relay;
mod soak;
mod transactions;
mod trust;

use std::time::Duration;

use ferryline::Write;
use serde_json::json;

use crate::support::*;

/// However slow a test is, no peer times out unless the test makes it.
fn patient(site: &Site) -> Site {
    site.clone().with(|settings| {
        countable(settings);
        settings.peers.timeout = Duration::from_secs(60);
    })
}

fn listening(site: &Site) -> Site {
    patient(site).with(|settings| settings.peers.listen = Some("127.0.0.1:0".to_owned()))
}

fn note() -> Write {
    Write::new().insert("Note", json!({}))
}

/// A new store's publisher, and two more handles that listen and have forwarded a write to it.
async fn replicas(site: &Site) -> [Handle; 3] {
    site.create().await;
    let site = listening(site);
    let all = [site.open().await, site.open().await, site.open().await];
    for replica in &all {
        replica.write(note()).await;
    }
    assert_eq!(all.each_ref().map(commits_tried), [3, 0, 0]);
    all
}

/// Since its requests were last taken.
fn commits_tried(handle: &Handle) -> usize {
    handle.tap.take().into_iter().filter(commits).count()
}

/// Waits until so many forwarded writes have joined a publisher's queue since `before`.
async fn hosted(recorder: &Recorder, before: u64, writes: u64) {
    while recorder.entries() < before + writes {
        tokio::task::yield_now().await;
    }
}
