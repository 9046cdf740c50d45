//! Vector search beside stock Lance on the same index, and writers beside a build.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferryline::arrow::array::{
    ArrayRef, FixedSizeListArray, Float32Array, Int64Array, RecordBatch,
};
use ferryline::arrow::datatypes::{DataType, Field};
use ferryline::{Index, IndexKind, MAIN, Schema, Search, Snapshot, Store, Write};
use rand::prelude::*;

use crate::drive::{WINDOW, closed_loop};
use crate::rows::FILLED_FROM;
use crate::site::{Medium, Site};
use crate::targets::Goal::{Share, Within};
use crate::targets::Targets;
use crate::{Outcome, median, peers, rows};

pub const SCHEMA: &str =
    "node.Row = { key = ['n'], columns = { n = 'int64', embedding = 'vector<384>' } }";
const LENGTH: usize = 384;
const ROWS: u64 = 200_000;
const CLUSTERS: u64 = 1000;
const QUERIES: u64 = 50;
/// Ferryline's defaults, which stock Lance is given too.
const K: usize = 10;
const PROBES: usize = 16;
const REFINE_FACTOR: u32 = 2;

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
    let floats = Arc::new(Float32Array::from_iter_values(
        numbers.clone().flat_map(vector),
    ));
    let vectors = FixedSizeListArray::new(
        Arc::new(Field::new_list_field(DataType::Float32, true)),
        LENGTH as i32,
        floats,
        None,
    );
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(numbers.map(|n| n as i64)));
    let rows = RecordBatch::try_from_iter([("n", numbers), ("embedding", Arc::new(vectors))]);
    Write::new().insert("Row", rows.expect("the columns are equally long"))
}

pub async fn run(targets: &mut Targets) -> Outcome {
    let site = Medium::SlowDisk.site()?;
    let store = site.builder().create(Schema::from_toml(SCHEMA)?).await?;
    store
        .branch(MAIN)
        .write(insert(FILLED_FROM..FILLED_FROM + ROWS))
        .await?;
    for branch in ["quiet", "busy"] {
        store.create_branch(branch, MAIN).await?;
    }
    let began = Instant::now();
    store
        .branch(MAIN)
        .create_index(Index::new("Row", "embedding", IndexKind::Vector))
        .await?;
    println!("The build takes {:.1?}.", began.elapsed());
    let snapshot = site.direct().open().await?.snapshot(MAIN).await?;
    targets.add(
        "200,000 vectors, recall at 10",
        Share(0.9, "the exact result"),
        recall(&snapshot).await?,
    );
    for (medium, snapshot, name) in [
        (Medium::Disk, snapshot, "local disk"),
        (Medium::SlowDisk, store.snapshot(MAIN).await?, "30 ms"),
    ] {
        let [ours, stock] = latencies(&snapshot, medium).await?;
        println!("At {name}, a search takes {ours:.1?}, and {stock:.1?} in stock Lance.");
        targets.add(
            format!("A search of them, {name}"),
            Within(1.25, "times stock Lance's time"),
            ours.div_duration_f64(stock),
        );
    }
    let (quiet, busy) = (
        writers(&site, &store, "quiet").await?,
        writers(&site, &store, "busy").await?,
    );
    println!("Writes/s: {busy:.0} during builds, and {quiet:.0} otherwise.");
    targets.add(
        "64 writers during an index build",
        Share(0.7, "their rate"),
        busy / quiet,
    );
    Ok(store.close().await?)
}

pub fn search(query: u64) -> Search {
    Search::vector("Row", "embedding", vector(query * 19)).columns(["n"])
}

async fn recall(snapshot: &Snapshot) -> Outcome<f64> {
    let mut hits = 0;
    for query in 0..QUERIES {
        let (found, exact) = (
            snapshot.search(search(query)).await?,
            snapshot.search(search(query).exact(true)).await?,
        );
        let exact: HashSet<u64> = exact.batches().iter().flat_map(rows::numbers).collect();
        hits += found
            .batches()
            .iter()
            .flat_map(rows::numbers)
            .filter(|n| exact.contains(n))
            .count();
    }
    Ok(hits as f64 / (K as f64 * QUERIES as f64))
}

/// The medians of Ferryline and stock Lance, once both have cached the index.
async fn latencies(snapshot: &Snapshot, medium: Medium) -> Outcome<[Duration; 2]> {
    let dataset = peers::open(&snapshot.tables().await?[0], medium).await?;
    let mut times = <[Vec<Duration>; 2]>::default();
    for query in (0..QUERIES).chain(0..QUERIES) {
        let (ours, floats) = (search(query), Float32Array::from(vector(query * 19)));
        let began = Instant::now();
        let ours = snapshot.search(ours).await?;
        times[0].push(began.elapsed());
        let (began, mut scanner) = (Instant::now(), dataset.scan());
        scanner
            .nearest("embedding", &floats, K)?
            .minimum_nprobes(PROBES)
            .refine(REFINE_FACTOR)
            .project(&["n", "_distance"])?;
        let stock = scanner.try_into_batch().await?;
        times[1].push(began.elapsed());
        assert!(
            ours.batches()
                .iter()
                .flat_map(rows::numbers)
                .eq(rows::numbers(&stock))
        );
    }
    Ok(times.map(|mut times| median(&mut times[QUERIES as usize..])))
}

/// The rate of 64 writers. On the branch `busy`, one build follows another all the while.
async fn writers(site: &Site, store: &Store, name: &str) -> Outcome<f64> {
    let branch = store.branch(name);
    let building = async {
        if name == "busy" {
            loop {
                branch
                    .create_index(Index::new("Row", "embedding", IndexKind::Vector))
                    .await?;
                branch.drop_index("Row", "embedding", None).await?;
            }
        }
        std::future::pending::<Outcome<_>>().await
    };
    let writing = closed_loop(
        64,
        2 * WINDOW,
        rows::sending(branch.clone(), |n| insert(n..n + 1)),
    );
    let tally = tokio::select! {
        tally = writing => tally?,
        failed = building => failed?,
    };
    tally.require_no_failure()?;
    tally.check(rows::stored(site, name).await?)?;
    Ok(tally.rate())
}
