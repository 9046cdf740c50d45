//! Rows of vectors, and how far their index falls behind the writers.

use std::sync::Arc;
use std::time::Duration;

use ferryline::arrow::array::{
    ArrayRef, FixedSizeListArray, Float32Array, Int64Array, RecordBatch,
};
use ferryline::arrow::datatypes::{DataType, Field};
use ferryline::{Index, IndexKind, MAIN, Schema, Search, Write};
use rand::prelude::*;

use crate::drive::{WINDOW, closed_loop};

use crate::site::Medium;
use crate::targets::Goal::Within;
use crate::targets::Targets;
use crate::{Outcome, median, rows};

pub const SCHEMA: &str =
    "node.Row = { key = ['n'], columns = { n = 'int64', embedding = 'vector<384>' } }";
const LENGTH: usize = 384;
const CLUSTERS: u64 = 1000;

/// A cluster's centre, plus noise of half its spread.
fn vector(number: u64) -> Vec<f32> {
    let (mut centre, mut noise) = (
        SmallRng::seed_from_u64(number % CLUSTERS),
        SmallRng::seed_from_u64(!number),
    );
    (0..LENGTH)
        .map(|_| centre.random_range(-1.0..1.0) + noise.random_range(-0.5..0.5))
        .collect()
}

pub fn insert(numbers: std::ops::Range<u64>) -> Write {
    insert_vectors(numbers.start, numbers.flat_map(vector).collect(), LENGTH)
}

/// The rows are numbered from `first`.
pub fn insert_vectors(first: u64, floats: Vec<f32>, length: usize) -> Write {
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(
        (first as i64..).take(floats.len() / length),
    ));
    let vectors = FixedSizeListArray::new(
        Arc::new(Field::new_list_field(DataType::Float32, true)),
        length as i32,
        Arc::new(Float32Array::from(floats)),
        None,
    );
    let rows = RecordBatch::try_from_iter([("n", numbers), ("embedding", Arc::new(vectors))]);
    Write::new().insert("Row", rows.expect("the columns are equally long"))
}

pub fn search(query: u64) -> Search {
    Search::vector("Row", "embedding", vector(query * 19)).columns(["n"])
}

/// Sustained batches, as fast as they are taken.
pub async fn lag(targets: &mut Targets) -> Outcome {
    const BATCH: u64 = 1000;
    let site = Medium::SlowDisk.site()?;
    let store = site.builder().create(Schema::from_toml(SCHEMA)?).await?;
    let (main, mut lags) = (store.branch(MAIN), Vec::new());
    main.create_index(Index::new("Row", "embedding", IndexKind::Vector))
        .await?;
    let watching = async {
        loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            lags.push(main.snapshot().await?.indexes().await?[0].unindexed_rows);
        }
    };
    let writing = closed_loop(
        4,
        4 * WINDOW,
        rows::sending(main.clone(), |n| insert(n * BATCH..(n + 1) * BATCH)),
    );
    let tally = tokio::select! { tally = writing => tally?, failed = watching => return failed };
    tally.require_no_failure()?;
    let (middle, most) = (median(&mut lags), lags[lags.len() - 1]);
    println!(
        "{:.0} rows a second, {} in all. The median lag is {middle} rows, and the longest write takes {:.1?}.",
        tally.rate() * BATCH as f64,
        tally.sent * BATCH,
        tally.latency(1.0)
    );
    targets.add(
        "Batches of vectors at full speed, the most that is unindexed",
        Within(256.0, "MiB"),
        (most * LENGTH as u64 * 4) as f64 / f64::from(1 << 20),
    );
    Ok(store.close().await?)
}
