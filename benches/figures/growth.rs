//! Inserts into tables that are large, or becoming so.

use std::sync::Arc;
use std::time::Duration;

use ferryline::sim::store::Verb;
use ferryline::{MAIN, Schema, Settings, Store};
use lance::dataset::statistics::DatasetStatisticsExt;
use serde::{Deserialize, Serialize};

use crate::counter::Counter;
use crate::drive::{WINDOW, closed_loop};
use crate::site::{Medium, Site};
use crate::targets::Goal::{Share, Times, Within};
use crate::targets::Targets;
use crate::{Outcome, child, peers, rows};

/// The argument that makes this program the process under load.
pub const ENDURE: &str = "endure";
/// The one that makes it fill a large table.
pub const GROW: &str = "grow";
/// The one that makes it insert one row.
pub const COLD_INSERT: &str = "cold-insert";
const ROWS: u64 = 10_000_000;
const KEY_BYTES: u64 = 32;

#[derive(Serialize, Deserialize)]
pub struct Endured {
    rows: u64,
    rate_by_minute: Vec<f64>,
    peak_mib: f64,
}

pub async fn endure() -> Outcome<Endured> {
    let site = Medium::SlowDisk.site()?;
    let store = site.create("").await?;
    let tally = closed_loop(
        1024,
        Duration::from_secs(600),
        rows::sending(store.branch(MAIN), rows::insert),
    )
    .await?;
    let peak_mib = child::peak_mib()?;
    let tally = rows::checked(&site, store, tally).await?;
    let rate_by_minute = tally
        .per_second
        .chunks(60)
        .map(|minute| minute.iter().sum::<u64>() as f64 / 60.0);
    Ok(Endured {
        rows: tally.sent,
        rate_by_minute: rate_by_minute.collect(),
        peak_mib,
    })
}

pub async fn endurance(targets: &mut Targets) -> Outcome {
    let Endured {
        rows,
        rate_by_minute: rates,
        peak_mib,
    } = child::ask(&[ENDURE]).await?;
    println!("Writes/s by the minute: {rates:.0?}");
    targets.add(
        "Ten minutes of 1024 writers",
        Times(1.0, "10 million rows"),
        rows as f64 / ROWS as f64,
    );
    targets.add(
        "The same, rate",
        Share(0.9, "the first minute in the last"),
        rates[9] / rates[0],
    );
    targets.add("The same, peak resident", Within(1024.0, "MiB"), peak_mib);
    Ok(())
}

pub async fn keys(targets: &mut Targets) -> Outcome {
    let (empty, site) = (Medium::SlowDisk.site()?, Medium::SlowDisk.site()?);
    let usual = rows::inserts(&empty, empty.create("").await?, 64, WINDOW)
        .await?
        .rate();
    rows::fill_as(&site, rows::WITH_A_UNIQUE_COLUMN, ROWS).await?;
    let budget = Settings::from_toml(&format!("index_cache_bytes = {}", ROWS * KEY_BYTES / 10))?;
    let rate = rows::inserts(
        &site,
        site.builder().settings(budget).open().await?,
        64,
        WINDOW,
    )
    .await?
    .rate();
    targets.add(
        "64 writers, keys ten times the index budget",
        Share(0.7, "the usual rate"),
        rate / usual,
    );
    // The table now has small fragments too, as one in use does.
    let ((read, peak), columns): ((u64, f64), _) = (
        child::ask(&[COLD_INSERT, &site.uri]).await?,
        indexed_bytes(&site).await?,
    );
    println!(
        "Writes/s: {rate:.0} against {usual:.0}. A cold insert reads {read} bytes, and the two columns have {columns}."
    );
    let work =
        "A cold process's first insert into 10 million rows with a unique column, bytes read";
    targets.add(
        work,
        Within(5.0, "% of the two columns"),
        100.0 * read as f64 / columns as f64,
    );
    targets.add("The same, peak resident", Within(150.0, "MiB"), peak);
    Ok(())
}

/// One size of the table that [`grow`] fills.
#[derive(Serialize, Deserialize)]
pub struct Stage {
    rows: u64,
    load_time: Duration,
    rate: f64,
    resident_mib: f64,
    peak_mib: f64,
}

/// Loads a table that has a unique column, then a larger one, and inserts into each.
pub async fn grow() -> Outcome<Vec<Stage>> {
    let (site, mut stages) = (Medium::SlowDisk.site()?, Vec::new());
    let store = site
        .builder()
        .create(Schema::from_toml(rows::WITH_A_UNIQUE_COLUMN)?)
        .await?;
    store.create_branch("small", MAIN).await?;
    for (branch, size) in [("small", ROWS), (MAIN, 10 * ROWS)] {
        let (main, began) = (store.branch(branch), std::time::Instant::now());
        main.load(rows::load_of(size)?).await?;
        let load_time = began.elapsed();
        let tally = closed_loop(64, 2 * WINDOW, rows::sending(main, rows::insert)).await?;
        stages.push(Stage {
            rows: size,
            load_time,
            rate: tally.rate(),
            resident_mib: child::resident_mib()?,
            peak_mib: child::peak_mib()?,
        });
        tally.require_no_failure()?;
        tally.check(rows::stored(&site, branch).await?)?;
    }
    store.close().await?;
    Ok(stages)
}

/// The rate and the memory of one process as its table becomes large.
pub async fn hundred_million(targets: &mut Targets) -> Outcome {
    const FILTER_BYTES_OF_A_ROW: f64 = 2.0 * 4096.0 / 1100.0;
    let [small, large]: [Stage; 2] = child::ask(&[GROW]).await?;
    for stage in [&small, &large] {
        println!(
            "{} rows load in {:.0?}, and then take {:.0} writes/s in {:.0} MiB. The peak is {:.0} MiB.",
            stage.rows, stage.load_time, stage.rate, stage.resident_mib, stage.peak_mib
        );
    }
    targets.add(
        "64 writers inserting into 100 million rows",
        Share(0.8, "the rate at 10 million"),
        large.rate / small.rate,
    );
    let new_filters = large.rows as f64 * FILTER_BYTES_OF_A_ROW / f64::from(1 << 20);
    targets.add(
        "The same, resident but for the filters",
        Within(128.0, "MiB more"),
        large.resident_mib - small.resident_mib - new_filters,
    );
    Ok(())
}

/// Every byte that it reads, from opening the store on, and its peak memory in MiB.
pub async fn cold_insert(uri: &str) -> Outcome<(u64, f64)> {
    let counter = Arc::new(Counter::default());
    let store = counter.around(Store::builder(uri)).open().await?;
    store.branch(MAIN).write(rows::insert(1 << 50)).await?;
    let gets = counter
        .take()
        .requests
        .into_iter()
        .filter(|request| request.verb == Verb::Get);
    let whole = |path| std::fs::metadata(format!("{uri}/{path}")).map_or(0, |file| file.len());
    let read = gets
        .map(|get| {
            get.range
                .map_or_else(|| whole(get.path), |range| range.end - range.start)
        })
        .sum();
    let peak = child::peak_mib()?;
    store.close().await?;
    Ok((read, peak))
}

async fn indexed_bytes(site: &Site) -> Outcome<u64> {
    let tables = site
        .direct()
        .open()
        .await?
        .snapshot(MAIN)
        .await?
        .tables()
        .await?;
    let table = tables
        .iter()
        .find(|table| table.name == "Row")
        .ok_or("no table")?;
    let dataset = peers::open(table, Medium::Disk).await?;
    let fields = Arc::new(dataset).calculate_data_stats().await?.fields;
    Ok(fields[0].bytes_on_disk + fields[2].bytes_on_disk)
}
