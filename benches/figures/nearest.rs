//! Vector search beside LanceDB on the same rows, at rest and beside 64 writers.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferryline::sim::store::Verb;
use ferryline::{Branch, Index, IndexKind, MAIN, Schema, Search};
use rand::prelude::*;
use serde::Deserialize;

use crate::counter::Counter;
use crate::drive::{WINDOW, closed_loop};
use crate::rows::{self, FILLED_FROM};
use crate::search::insert_vectors;
use crate::site::{Medium, Site};
use crate::targets::Goal::{Share, Within};
use crate::targets::Targets;
use crate::{Outcome, child, median};

const K: usize = 10;
/// The queries that warm the caches, those that are timed at rest, and those beside the writers.
const WARM_UP: usize = 800;
const AT_REST: usize = 150;
const BUSY: usize = 50;

struct Data<'a> {
    name: &'a str,
    file: &'a Path,
    floats: Arc<[f32]>,
    length: usize,
    rows: usize,
}

#[derive(Default, Deserialize)]
struct Searches {
    found: Vec<Vec<u64>>,
    micros: Vec<u64>,
}

#[derive(Deserialize)]
struct Report {
    at_rest: Searches,
    busy: Searches,
    rate: f64,
}

pub async fn run(targets: &mut Targets) -> Outcome {
    let embeddings = std::env::var("FERRYLINE_BENCH_EMBEDDINGS")
        .map_err(|_| "it needs embeddings: run benches/run")?;
    let generated = tempfile::NamedTempFile::new()?;
    std::fs::write(
        &generated,
        Vec::from_iter(
            (0..1_001_000)
                .flat_map(generated_vector)
                .flat_map(f32::to_le_bytes),
        ),
    )?;
    println!(
        "| Rows | Store | System | Recall | At rest | Beside writers | Their writes/s | GETs |\n|---|---|---|---|---|---|---|---|"
    );
    for (name, file, length) in [
        ("100,000 embeddings", Path::new(&embeddings), 384),
        ("1 million vectors", generated.path(), 128),
    ] {
        let floats: Arc<[f32]> = std::fs::read(file)?
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(f32::from_le_bytes)
            .collect();
        let data = Data {
            name,
            file,
            rows: floats.len() / length - WARM_UP - AT_REST - BUSY,
            floats,
            length,
        };
        for (store, medium) in [("local disk", Medium::Disk), ("MinIO", Medium::s3()?)] {
            compare(&data, store, medium, targets).await?;
        }
    }
    Ok(())
}

/// One of 2,000 centres, plus noise of half their spread.
fn generated_vector(number: u64) -> impl Iterator<Item = f32> {
    let (mut centre, mut noise) = (
        SmallRng::seed_from_u64(number % 2000),
        SmallRng::seed_from_u64(!number),
    );
    (0..128).map(move |_| centre.random_range(-1.0..1.0) + noise.random_range(-0.5..0.5))
}

async fn compare(data: &Data<'_>, store: &str, medium: Medium, targets: &mut Targets) -> Outcome {
    let ((ours, gets, exact), theirs) = (
        of_ferryline(data, &medium.site()?).await?,
        of_lancedb(data, &medium.site()?).await?,
    );
    let figures = [("Ferryline", ours, format!("{gets:.1}")), ("LanceDB", theirs, String::new())].map(|(system, mut report, gets)| {
        let hits = report.at_rest.found.iter().zip(&exact).map(|(found, exact)| found.iter().filter(|n| exact.contains(n)).count());
        let recall = hits.sum::<usize>() as f64 / (K * AT_REST) as f64;
        let [at_rest, busy] = [&mut report.at_rest, &mut report.busy].map(|searches| Duration::from_micros(median(&mut searches.micros)));
        println!("| {} | {store} | {system} | {recall:.3} | {at_rest:.1?} | {busy:.1?} | {:.0} | {gets} |", data.name, report.rate);
        (recall, at_rest, busy)
    });
    let ([ours, theirs], work) = (figures, format!("{}, {store}", data.name));
    targets.add(
        format!("{work}: recall at 10"),
        Share(theirs.0.max(0.95), "the exact result"),
        ours.0,
    );
    targets.add(
        "The same, at rest",
        Within(1.5, "times LanceDB's time"),
        ours.1.div_duration_f64(theirs.1),
    );
    targets.add(
        "The same, beside 64 writers",
        Within(1.0, "times LanceDB's time"),
        ours.2.div_duration_f64(theirs.2),
    );
    Ok(())
}

async fn of_lancedb(data: &Data<'_>, site: &Site) -> Outcome<Report> {
    let mut python = tokio::process::Command::new(std::env::var("FERRYLINE_TEST_PYTHON")?);
    python
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/searcher.py"))
        .arg(&site.uri)
        .arg(data.file);
    python
        .args([data.length, data.rows].map(|number| number.to_string()))
        .env("AWS_EC2_METADATA_DISABLED", "true");
    child::json_of(python.envs(site.medium.variables())).await
}

/// With its reads for each search at rest, and the exact results.
async fn of_ferryline(data: &Data<'_>, site: &Site) -> Outcome<(Report, f64, Vec<HashSet<u64>>)> {
    let (length, counter) = (data.length, Arc::new(Counter::default()));
    let schema = format!(
        "node.Row = {{ key = ['n'], columns = {{ n = 'int64', embedding = 'vector<{length}>' }} }}"
    );
    let store = counter
        .around(site.builder())
        .create(Schema::from_toml(&schema)?)
        .await?;
    let (main, (stored, queries)) = (store.branch(MAIN), data.floats.split_at(data.rows * length));
    main.write(insert_vectors(0, stored.to_vec(), length))
        .await?;
    main.create_index(Index::new("Row", "embedding", IndexKind::Vector))
        .await?;
    let queries = Vec::from_iter(
        queries
            .chunks(length)
            .map(|query| Search::vector("Row", "embedding", query).columns(["n"])),
    );
    let (warm_up, (at_rest, busy)) = (&queries[..WARM_UP], queries[WARM_UP..].split_at(AT_REST));
    let exact = searches(
        &site.direct().open().await?.branch(MAIN),
        at_rest.iter().map(|search| search.clone().exact(true)),
    )
    .await?;
    searches(&main, warm_up.iter().cloned()).await?;
    counter.take();
    let at_rest = searches(&main, at_rest.iter().cloned()).await?;
    let gets = counter.take().count(&[Verb::Get, Verb::Head]) as f64 / AT_REST as f64;
    let floats = data.floats.clone();
    let opposite = move |n: u64| {
        insert_vectors(
            FILLED_FROM + n,
            floats
                .iter()
                .cycle()
                .skip(n as usize * length)
                .take(length)
                .map(|number| -number)
                .collect(),
            length,
        )
    };
    let searching = async {
        tokio::time::sleep(crate::drive::WARM_UP).await;
        searches(&main, busy.iter().cloned()).await
    };
    let (tally, busy) = futures::try_join!(
        closed_loop(64, WINDOW, rows::sending(main.clone(), opposite)),
        searching
    )?;
    tally.require_no_failure()?;
    store.close().await?;
    Ok((
        Report {
            at_rest,
            busy,
            rate: tally.rate(),
        },
        gets,
        exact.found.into_iter().map(HashSet::from_iter).collect(),
    ))
}

/// Each is of the branch as it is then.
async fn searches(main: &Branch, all: impl Iterator<Item = Search>) -> Outcome<Searches> {
    let mut done = Searches::default();
    for search in all {
        let began = Instant::now();
        let answer = main.snapshot().await?.search(search).await?;
        done.micros.push(began.elapsed().as_micros() as u64);
        done.found
            .push(answer.batches().iter().flat_map(rows::numbers).collect());
    }
    Ok(done)
}
