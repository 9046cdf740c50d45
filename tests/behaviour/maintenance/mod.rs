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

use ferryline::{ErrorCode, Write};
use serde_json::json;

use crate::support::*;

impl Site {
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
