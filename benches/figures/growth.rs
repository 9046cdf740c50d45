//! Inserts into tables that are large, or becoming so.

use std::sync::Arc;
use std::time::Duration;

use ferryline::sim::store::Verb;
use ferryline::{MAIN, Settings};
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
    rows::fill(&site, ROWS).await?;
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
    let (read, column) = (cold_insert(&site).await?, key_column_bytes(&site).await?);
    println!(
        "Writes/s: {rate:.0} against {usual:.0}. A cold insert reads {read} bytes, and the key column has {column}."
    );
    let work = "A cold process's first insert into 10 million rows, bytes read";
    targets.add(
        work,
        Within(10.0, "% of the key column"),
        100.0 * read as f64 / column as f64,
    );
    Ok(())
}

/// Every byte that it reads, from opening the store on.
async fn cold_insert(site: &Site) -> Outcome<u64> {
    let counter = Arc::new(Counter::default());
    let store = counter.around(site.builder()).open().await?;
    store.branch(MAIN).write(rows::insert(1 << 50)).await?;
    let gets = counter
        .take()
        .requests
        .into_iter()
        .filter(|request| request.verb == Verb::Get);
    let whole =
        |path| std::fs::metadata(format!("{}/{path}", site.uri)).map_or(0, |file| file.len());
    let read = gets
        .map(|get| {
            get.range
                .map_or_else(|| whole(get.path), |range| range.end - range.start)
        })
        .sum();
    store.close().await?;
    Ok(read)
}

async fn key_column_bytes(site: &Site) -> Outcome<u64> {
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
    Ok(Arc::new(dataset).calculate_data_stats().await?.fields[0].bytes_on_disk)
}
