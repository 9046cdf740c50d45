//! What a type diff and a merge cost, as the schema, the history and the table grow.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ferryline::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use ferryline::object_store::memory::InMemory;
use ferryline::object_store::{ObjectStoreExt, PutMode};
use ferryline::sim::store::{Latency, intercept};
use ferryline::{MAIN, Schema, Store, StoreBuilder, Write};
use serde_json::json;

use crate::counter::Counter;
use crate::{LATENCY, Outcome, median};

const NODE_TYPES: usize = 101;
const EDGE_TYPES: usize = 552;
const COMMITS: usize = 4900;
const SAMPLES: usize = 15;

fn in_memory(memory: &Arc<InMemory>) -> StoreBuilder {
    Store::builder("memory://bench").object_store(memory.clone())
}

pub async fn run() -> Outcome {
    footprints().await?;
    println!("| Rows | Commits | Requests per merge, median | Most |\n|---|---|---|---|");
    for rows in [1000, 1_000_000] {
        merges(rows).await?;
    }
    println!();
    Ok(())
}

async fn footprints() -> Outcome {
    let nodes = (0..NODE_TYPES).map(|n| format!("[node.N{n}]\n"));
    let edges = (0..EDGE_TYPES).map(|e| {
        format!(
            "[edge.E{e}]\nfrom = 'N{}'\nto = 'N{}'\n",
            e % NODE_TYPES,
            e / 6
        )
    });
    let (memory, schema) = (
        Arc::default(),
        Schema::from_toml(&String::from_iter(nodes.chain(edges)))?,
    );
    let writer = in_memory(&memory).create(schema).await?.branch(MAIN);
    let (mut commits, row) = (Vec::new(), |n| {
        Write::new().insert(format!("N{}", n % NODE_TYPES), json!({}))
    });
    for number in 0..COMMITS {
        commits.push(writer.write(row(number)).await?.commit);
    }
    let slow = intercept(memory, Arc::new(Latency(LATENCY)));
    let store = Store::builder("memory://bench")
        .object_store(slow.clone())
        .open()
        .await?;
    let [mut round_trips, mut warm, mut cold]: [Vec<Duration>; 3] = Default::default();
    for sample in 0..SAMPLES {
        let (path, began) = (format!("sample-{sample}").into(), Instant::now());
        slow.put_opts(&path, "x".into(), PutMode::Create.into())
            .await?;
        round_trips.push(began.elapsed());
        slow.delete(&path).await?;
        let shown = store.branch(MAIN).write(row(sample)).await?.commit;
        store.branch(MAIN).write(row(sample + 1)).await?;
        for (from, times) in [(shown, &mut warm), (commits[sample * 301], &mut cold)] {
            let began = Instant::now();
            assert!(!store.diff(from, MAIN).types().await?.types.is_empty());
            times.push(began.elapsed());
        }
    }
    let round_trip = median(&mut round_trips);
    println!("| Type diff to the head | Median | Slowest |\n|---|---|---|");
    for (name, times) in [
        ("From a recent commit", &mut warm),
        ("From one that is not cached", &mut cold),
    ] {
        let [middle, worst] =
            [median(times), times[SAMPLES - 1]].map(|time| time.div_duration_f64(round_trip));
        println!("| {name} | {middle:.2} RT | {worst:.2} RT |");
    }
    println!();
    Ok(())
}

fn rows(ids: impl Iterator<Item = i64>, value: i64) -> Outcome<Write> {
    let ids = Int64Array::from_iter_values(ids);
    let values: ArrayRef = Arc::new(Int64Array::from_value(value, ids.len()));
    Ok(Write::new().upsert(
        "Row",
        RecordBatch::try_from_iter([("id", Arc::new(ids) as _), ("value", values)])?,
    ))
}

/// Each round is three commits: ten rows on each side, and the merge.
async fn merges(size: i64) -> Outcome {
    let (counter, schema) = (
        Arc::new(Counter::default()),
        "node.Row = { key = ['id'], columns = { id = 'int64', value = 'int64' } }",
    );
    let store = counter
        .around(in_memory(&Arc::default()))
        .create(Schema::from_toml(schema)?)
        .await?;
    let (main, side) = (store.branch(MAIN), store.branch("side"));
    main.write(rows(0..size, 0)?).await?;
    store.create_branch("side", MAIN).await?;
    let mut costs = Vec::new();
    for round in 1..=3500 / 3 + 5 {
        for (parity, branch) in [&main, &side].into_iter().enumerate() {
            let ids = (0..10).map(|row| (round * 10 + row) * 7919 % (size / 2) * 2 + parity as i64);
            branch.write(rows(ids, round)?).await?;
        }
        counter.take();
        main.merge("side").await?;
        costs.push(counter.take().requests.len());
    }
    for depth in [35, 3500] {
        let around = &mut costs[depth / 3 - 6..depth / 3 + 5];
        println!("| {size} | {depth} | {} | {} |", median(around), around[10]);
    }
    println!(
        "| {size} | All | {} | {} |",
        median(&mut costs),
        costs[costs.len() - 1]
    );
    Ok(())
}
