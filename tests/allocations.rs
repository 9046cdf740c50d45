//! What a write allocates, on all threads. It has a binary to itself, since the count is global.

use std::alloc::System;
use std::sync::Arc;

use ferryline::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use ferryline::object_store::memory::InMemory;
use ferryline::{Branch, MAIN, Result, Schema, Settings, Store, Write};
use ferryline_actors::{simulate, simulated};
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

/// Those of small inserts, of small upserts, and of one large write.
async fn costs() -> Result<[(usize, usize); 3]> {
    let schema = Schema::from_toml(
        "node.Row = { key = ['id'], columns = { id = 'int64', note = 'string?' } }",
    )?;
    let settings = Settings::from_toml("check_folds = false\nmin_commit_interval = '500ms'")?;
    let builder = Store::builder("memory://test").object_store(Arc::new(InMemory::new()));
    let store = simulated(builder, 1)
        .settings(settings)
        .create(schema)
        .await?;
    let main = store.branch(MAIN);
    let row = |id| json!({"id": id, "note": "a short note"});
    main.write(Write::new().insert("Row", row(-1))).await?;

    let inserts = (0..8000).map(|id| Write::new().insert("Row", row(id)));
    let upserts = (0..8000).map(|id| Write::new().upsert("Row", row(id)));
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(10_000..210_000));
    let bulk = Write::new().insert("Row", RecordBatch::try_from_iter([("id", ids)]).unwrap());
    Ok([
        cost(&main, inserts.collect()).await,
        cost(&main, upserts.collect()).await,
        cost(&main, vec![bulk]).await,
    ])
}

#[tokio::test]
async fn writes_stay_within_their_allocation_budgets() {
    // On a real clock, the machine's speed would decide how many commits and checkpoints are counted.
    let costs @ [inserts, upserts, bulk] = simulate(costs).await.unwrap();
    assert!(
        inserts.0.max(upserts.0) <= 30 && inserts.1.max(upserts.1) <= 8000,
        "{costs:?}"
    );
    assert!(
        bulk.0 <= 4000,
        "a large write allocates by the batch, not by the row: {costs:?}"
    );
}
