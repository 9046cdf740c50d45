//! Loading and scanning many rows, beside stock Lance.

use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::time::{Duration, Instant};

use ferryline::arrow::ipc::reader::StreamReader;
use ferryline::arrow::ipc::writer::StreamWriter;
use ferryline::{Load, MAIN, Write};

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
    let site = Medium::SlowDisk.site()?;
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
    let store = site.create("").await?;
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
    let ([small, _], [large, stock]) = (loads(ROWS / 10).await?, loads(ROWS).await?);
    targets.add(
        "Loading 10 million rows, keys checked",
        Share(0.5, "stock Lance's speed"),
        stock.0.div_duration_f64(large.0),
    );
    targets.add(
        "The same, time",
        Within(10.0, "times that of 1 million"),
        large.0.div_duration_f64(small.0),
    );
    targets.add(
        "The same, memory",
        Within(10.0, "times that of 1 million"),
        large.1 as f64 / small.1 as f64,
    );
    Ok(())
}

/// The median runs of Ferryline and of stock Lance on one Arrow file.
async fn loads(size: u64) -> Outcome<[(Duration, u64); 2]> {
    let file = tempfile::NamedTempFile::with_suffix(".arrow")?;
    let mut writer = StreamWriter::try_new(BufWriter::new(&file), &rows::batch(0..0).schema())?;
    rows::filling(size).try_for_each(|batch| writer.write(&batch))?;
    writer.finish()?;
    file.as_file().sync_all()?;
    let mut medians = <[_; 2]>::default();
    for (loader, middle) in ["ferryline", "lance"].into_iter().zip(&mut medians) {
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
