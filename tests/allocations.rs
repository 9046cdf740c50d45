//! What a write allocates, on all threads. It has a binary to itself, since the count is global.

use std::alloc::System;
use std::sync::Arc;

use ferryline::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use ferryline::object_store::memory::InMemory;
use ferryline::{Branch, MAIN, Schema, Settings, Store, Write};
use serde_json::json;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Allocations and bytes for each write, when they all share commits.
async fn cost(main: &Branch, writes: Vec<Write>) -> (usize, usize) {
    let (count, region) = (writes.len(), Region::new(ALLOCATOR));
    futures::future::try_join_all(writes.into_iter().map(|write| main.write(write)))
        .await
        .unwrap();
    let stats = region.change();
    (
        (stats.allocations + stats.reallocations) / count,
        stats.bytes_allocated / count,
    )
}

#[tokio::test]
async fn writes_stay_within_their_allocation_budgets() {
    let schema = Schema::from_toml(
        "node.Row = { key = ['id'], columns = { id = 'int64', note = 'string?' } }",
    );
    // Commits are few, however the writes happen to arrive.
    let settings = Settings::from_toml("check_folds = false\nmin_commit_interval = '500ms'");
    let builder = Store::builder("memory://test").object_store(Arc::new(InMemory::new()));
    let store = builder
        .settings(settings.unwrap())
        .create(schema.unwrap())
        .await
        .unwrap();
    let (main, row) = (
        store.branch(MAIN),
        |id| json!({"id": id, "note": "a short note"}),
    );
    main.write(Write::new().insert("Row", row(-1)))
        .await
        .unwrap();

    let inserts = cost(
        &main,
        (0..8000)
            .map(|id| Write::new().insert("Row", row(id)))
            .collect(),
    )
    .await;
    let upserts = cost(
        &main,
        (0..8000)
            .map(|id| Write::new().upsert("Row", row(id)))
            .collect(),
    )
    .await;
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(10_000..210_000));
    let bulk = cost(
        &main,
        vec![Write::new().insert("Row", RecordBatch::try_from_iter([("id", ids)]).unwrap())],
    )
    .await;
    let costs = format!("{inserts:?} {upserts:?} {bulk:?}");
    assert!(
        inserts.0.max(upserts.0) <= 30 && inserts.1.max(upserts.1) <= 8000,
        "{costs}"
    );
    assert!(
        bulk.0 <= 4000,
        "a large write allocates by the batch, not by the row: {costs}"
    );
}
