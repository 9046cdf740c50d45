//! Cleanup, optimize, usage, verify and backup.

mod backup;
mod cases;
mod compaction;
mod paused;
mod races;
mod retention;
mod space;
mod verify;

use std::time::Duration;

use ferryline::{Cleaned, ErrorCode, Write};
use serde_json::json;

use crate::support::*;

/// Twice the default safety window.
const A_LONG_TIME: Duration = Duration::from_secs(2 * 3600);

impl Site {
    /// Another process cleans up to the heads, from start to end.
    async fn clean_up(&self) -> Cleaned {
        self.open().await.store.cleanup().keep(1).await.unwrap()
    }

    /// The same twice, so far apart that the second frees the slots of old versions too.
    async fn clean_up_for_good(&self) {
        for _ in 0..2 {
            self.clean_up().await;
            self.time.skip(A_LONG_TIME).await;
        }
        self.clean_up().await;
    }

    /// A fresh handle, after checking that no retained commit names a missing file.
    async fn whole(&self) -> Handle {
        let fresh = self.open().await;
        assert_eq!(fresh.store.verify().await.unwrap().damaged, []);
        fresh
    }

    async fn bytes(&self, folder: &str) -> u64 {
        self.objects(folder).await.values().sum()
    }
}

/// Replaces every file of `Person`.
fn only(ids: &[&str]) -> Write {
    Write::new().overwrite("Person", people(ids))
}

fn deletes(request: &Request) -> bool {
    request.verb == Verb::Delete
        && !request.path.as_ref().contains("clock-")
        && !create_checks(request)
}

/// Runs `work` up to a gate, then `meanwhile`, and then the rest of `work`.
async fn paused_at<T>(
    mut gate: Gate,
    work: impl IntoFuture<Output = T>,
    meanwhile: impl Future<Output = ()>,
) -> T {
    let mut work = std::pin::pin!(work.into_future());
    tokio::select! {
        _ = &mut work => panic!("it never reached the gate"),
        () = gate.reached(1) => meanwhile.await,
    }
    gate.open();
    work.await
}
