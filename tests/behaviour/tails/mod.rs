//! A commit is one object: the deltas in it, the checkpoints that turn them into plain Lance, and
//! all that may rest on a commit which has a tail.

mod checkpoints;
mod hand_outs;
mod history;

use ferryline::{ErrorCode, TableInfo, Write};
use serde_json::json;

use crate::support::*;

/// The people that stock Lance finds, in order.
async fn in_stock_lance(table: &TableInfo) -> Vec<String> {
    use ferryline::arrow::array::AsArray;
    let rows = crate::reads::stock_lance::scan(table).await;
    let mut ids = Vec::from_iter(
        rows["id"]
            .as_string::<i32>()
            .iter()
            .flatten()
            .map(str::to_owned),
    );
    ids.sort();
    ids
}

/// Whether every table at the head is plain Lance, so that opening it reads no other version.
async fn has_no_tail(site: &Site) -> bool {
    let fresh = site.open().await;
    let head = fresh.snapshot().await;
    fresh.tap.take();
    head.tables().await.unwrap();
    !fresh
        .tap
        .take()
        .iter()
        .any(|request| request.path.as_ref().starts_with("tables/"))
}
