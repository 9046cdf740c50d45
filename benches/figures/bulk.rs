//! Loading and scanning many rows, beside stock Lance.

use std::fs::File;
use std::io::BufReader;
use std::time::{Duration, Instant};

use ferryline::arrow::ipc::reader::StreamReader;

use ferryline::{Load, MAIN, Schema, Write};

use crate::site::Medium;
use crate::targets::Goal::{Share, Within};
use crate::targets::Targets;
use crate::{Outcome, child, median, peers, rows};

/// The argument that makes this program load one file.
pub const LOAD_ONCE: &str = "load-once";
const ROWS: u64 = 10_000_000;
const REPEATS: usize = 3;

/// The time, the peak memory in MiB, and the rows that are then stored.
pub async fn load_once(loader: &str, file: &str) -> Outcome<(Duration, u64, u64)> {
    let site = Medium::Disk.site()?;
    if loader == "lance" {
        let (began, rows) = (
            Instant::now(),
            StreamReader::try_new(BufReader::new(File::open(file)?), None)?,
        );
        let dataset = peers::dataset(&site, rows).await?;
        return Ok((
            began.elapsed(),
            child::peak_mib()? as u64,
            dataset.count_rows(None).await? as u64,
        ));
    }
    let began = Instant::now();
    let schema = if loader == "unique" {
        rows::WITH_A_UNIQUE_COLUMN
    } else {
        rows::SCHEMA
    };
    let store = site.builder().create(Schema::from_toml(schema)?).await?;
    store.branch(MAIN).load(Load::file("Row", file)).await?;
    let (took, peak) = (began.elapsed(), child::peak_mib()? as u64);
    let numbers = site
        .direct()
        .open()
        .await?
        .snapshot(MAIN)
        .await?
        .sql("SELECT n FROM Row")
        .await?;
    Ok((
        took,
        peak,
        numbers
            .batches()
            .iter()
            .map(|batch| batch.num_rows() as u64)
            .sum(),
    ))
}

pub async fn load(targets: &mut Targets) -> Outcome {
    println!("| Rows | Loader | Time | Peak MiB |\n|---|---|---|---|");
    let ([small, ..], [keyed, unique, stock]) = (loads(ROWS / 10).await?, loads(ROWS).await?);
    let of_stock = |least| Share(least, "stock Lance's speed");
    targets.add(
        "Loading 10 million rows with a key",
        of_stock(0.5),
        stock.0.div_duration_f64(keyed.0),
    );
    targets.add(
        "The same, time",
        Within(10.0, "times that of 1 million"),
        keyed.0.div_duration_f64(small.0),
    );
    targets.add(
        "Loading them with a unique column too",
        of_stock(0.4),
        stock.0.div_duration_f64(unique.0),
    );
    targets.add(
        "The same, peak resident",
        Within(768.0, "MiB"),
        unique.1 as f64,
    );
    targets.add(
        "Loading pyarrow's Parquet vectors",
        Within(1.0, "times the CPU of the same rows from Arrow"),
        vectors().await?,
    );
    Ok(())
}

/// The median runs on one Arrow file: Ferryline's with a key, and with a unique column too, and stock Lance's.
async fn loads(size: u64) -> Outcome<[(Duration, u64); 3]> {
    let file = tempfile::NamedTempFile::with_suffix(".arrow")?;
    rows::write_stream(&file, size)?;
    file.as_file().sync_all()?;
    let mut medians = <[_; 3]>::default();
    for (loader, middle) in ["key", "unique", "lance"].into_iter().zip(&mut medians) {
        let mut runs = Vec::new();
        for _ in 0..REPEATS {
            let (took, peak, stored): (_, _, u64) =
                child::ask(&[LOAD_ONCE, loader, &file.path().to_string_lossy()]).await?;
            assert_eq!(stored, size);
            runs.push((took, peak));
        }
        *middle = median(&mut runs);
        println!("| {size} | {loader} | {:.2?} | {} |", middle.0, middle.1);
    }
    Ok(medians)
}

/// The CPU that Parquet takes against Arrow, for 200,000 vectors as pyarrow writes them by default.
async fn vectors() -> Outcome<f64> {
    const SCRIPT: &str = "import sys, numpy, pyarrow as pa, pyarrow.parquet as pq
table = pa.table({'id': range(200_000), 'v': list(numpy.random.default_rng(1).random((200_000, 384), 'float32'))})
pq.write_table(table, sys.argv[1] + '/v.parquet')
table = table.cast(pa.schema({'id': pa.int64(), 'v': pa.list_(pa.float32(), 384)}))
with pa.ipc.new_stream(sys.argv[1] + '/v.arrow', table.schema) as file: file.write_table(table, 8192)
print(len(table))";
    let (folder, mut seconds) = (tempfile::tempdir()?, Vec::new());
    let mut python = tokio::process::Command::new(std::env::var("FERRYLINE_TEST_PYTHON")?);
    let rows: u64 = child::json_of(python.args(["-c", SCRIPT]).arg(folder.path())).await?;
    for name in ["v.parquet", "v.arrow"] {
        let site = Medium::Disk.site()?;
        let store = site
            .builder()
            .create(Schema::from_toml(
                "node.V = { key = ['id'], columns = { id = 'int64', v = 'vector<384>' } }",
            )?)
            .await?;
        let before = child::cpu_seconds()?;
        assert_eq!(
            store
                .branch(MAIN)
                .load(Load::file("V", folder.path().join(name)))
                .await?
                .receipt
                .inserted,
            rows
        );
        seconds.push(child::cpu_seconds()? - before);
        store.close().await?;
    }
    println!(
        "Vectors take {:.2} s of CPU from Parquet, and {:.2} s from Arrow.",
        seconds[0], seconds[1]
    );
    Ok(seconds[0] / seconds[1])
}

/// Both sides run one query that needs every value, through a handle that has run it before.
pub async fn scan(targets: &mut Targets) -> Outcome {
    const QUERY: &str = "SELECT min(id) AS a, max(n) AS b, max(note) AS c, count(*) AS d FROM rows";
    let site = Medium::Injected.site()?;
    rows::fill(&site, ROWS).await?;
    let store = site.builder().open().await?;
    // Rows are replaced by their equals all over the table, so `optimize` rewrites every fragment.
    for start in (rows::FILLED_FROM..).step_by(100_000).take(100) {
        let same = rows::batch(start..start + 100);
        store
            .branch(MAIN)
            .write(Write::new().upsert("Row", same))
            .await?;
    }
    store.branch(MAIN).optimize().await?;
    let (snapshot, dataset) = (
        store.snapshot(MAIN).await?,
        peers::dataset(&site, peers::reader(rows::filling(ROWS))).await?,
    );
    let [mut ours, mut stock]: [Vec<Duration>; 2] = Default::default();
    for _ in 0..4 * REPEATS {
        let began = Instant::now();
        let answer = snapshot.sql(QUERY.replace("rows", "Row")).await?;
        ours.push(began.elapsed());
        let began = Instant::now();
        let batches = dataset
            .sql(QUERY)
            .table_name("rows")
            .build()
            .await?
            .into_batch_records()
            .await?;
        stock.push(began.elapsed());
        assert_eq!(answer.batches()[0].columns(), batches[0].columns());
    }
    let (ours, stock) = (median(&mut ours[1..]), median(&mut stock[1..]));
    println!("A scan takes {ours:.0?}, and {stock:.0?} in stock Lance.");
    targets.add(
        "A full scan of 10 million rows after `optimize`",
        Within(1.1, "times stock Lance's time"),
        ours.div_duration_f64(stock),
    );
    Ok(())
}
