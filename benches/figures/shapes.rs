//! Other work than plain inserts, beside plain inserts in the same run.

use std::sync::Arc;

use ferryline::sim::store::Verb;
use ferryline::{MAIN, Schema, Set, Settings, Store, Write};
use serde_json::{Value, json};

use crate::Outcome;
use crate::counter::Counter;
use crate::drive::{Tally, WINDOW, closed_loop, open_loop};
use crate::rows::{self, checked, filled_id, sending};
use crate::site::{Medium, Site};
use crate::targets::Goal::{Share, Within};
use crate::targets::Targets;

const WRITERS: usize = 64;
const LARGE_TABLE: u64 = 1_000_000;

pub async fn run(targets: &mut Targets) -> Outcome {
    let round_trip = Medium::Injected.round_trip().await?;
    println!("| Work | Writes/s | p50 | p99 |\n|---|---|---|---|");
    let show = |work: &str, tally: Tally| {
        let [p50, p99] =
            [0.5, 0.99].map(|quantile| tally.latency(quantile).div_duration_f64(round_trip));
        println!(
            "| {work} | {:.0} | {p50:.2} RT | {p99:.2} RT |",
            tally.rate()
        );
        (tally.rate(), p50, p99)
    };
    let (plain, ..) = show("64 writers inserting", inserts(WRITERS).await?);
    for (work, least, tally) in [
        (
            "64 writers upserting existing keys of 1,000,000 rows",
            0.5,
            upserts().await?,
        ),
        (
            "64 writers of a node and two edges, with idempotency keys",
            0.7,
            graph().await?,
        ),
        ("64 writers updating one hot row", 0.5, hot_row().await?),
    ] {
        targets.add(
            work,
            Share(least, "the insert rate"),
            show(work, tally).0 / plain,
        );
    }
    let (work, limit) = (
        "64 branches with 8 writers each",
        512.0 / round_trip.as_secs_f64(),
    );
    targets.add(
        work,
        Share(0.6, "the limit"),
        show(work, branches().await?).0 / limit,
    );
    let (most, ..) = show("1024 writers inserting", inserts(1024).await?);
    let (_, p50, p99) = show("Open loop at half that rate", open(most / 2.0).await?);
    targets.add(
        "Open loop at half the rate of 1024 writers, p50",
        Within(1.8, "RT"),
        p50,
    );
    targets.add("The same, p99", Within(3.0, "RT"), p99);
    Ok(())
}

async fn filled(rows: u64) -> Outcome<(Site, Store)> {
    let site = Medium::Injected.site()?;
    rows::fill(&site, rows).await?;
    let store = site.builder().open().await?;
    Ok((site, store))
}

async fn inserts(writers: usize) -> Outcome<Tally> {
    let (site, store) = filled(0).await?;
    rows::inserts(&site, store, writers, WINDOW).await
}

async fn open(rate: f64) -> Outcome<Tally> {
    let (site, store) = filled(0).await?;
    let tally = open_loop(rate, 4 * WINDOW, sending(store.branch(MAIN), rows::insert)).await?;
    checked(&site, store, tally).await
}

pub async fn require(site: &Site, query: &str, expected: u64) -> Outcome {
    let answer = site
        .direct()
        .open()
        .await?
        .snapshot(MAIN)
        .await?
        .sql(query)
        .await?;
    match &answer.rows::<Value>()?[0]["n"] {
        found if *found == expected => Ok(()),
        found => Err(format!("{query} gives {found}, not {expected}").into()),
    }
}

/// The step shares no factor with the size, so the keys are scattered and none repeats.
pub fn scattered(n: u64, rows: u64) -> u64 {
    n * 618_031 % rows
}

pub fn scattered_upsert(n: u64, rows: u64) -> Write {
    Write::new().upsert("Row", rows::row_at(filled_id(scattered(n, rows)), n))
}

async fn upserts() -> Outcome<Tally> {
    let (site, store) = filled(LARGE_TABLE).await?;
    let upsert = |n| scattered_upsert(n, LARGE_TABLE);
    let tally = closed_loop(WRITERS, WINDOW, sending(store.branch(MAIN), upsert)).await?;
    require(&site, "SELECT count(*) AS n FROM Row", LARGE_TABLE).await?;
    checked(&site, store, tally).await
}

async fn graph() -> Outcome<Tally> {
    let (site, store) = filled(1000).await?;
    let with_edges = format!(
        "{}\nedge.Link = {{ from = 'Row', to = 'Row' }}",
        rows::SCHEMA
    );
    store
        .branch(MAIN)
        .apply_schema(Schema::from_toml(&with_edges)?)
        .await?;
    let write = |n| {
        let edges = [n, n + 1].map(|to| json!({"src": rows::id(n), "dst": filled_id(to % 1000)}));
        rows::insert(n)
            .insert("Link", edges)
            .idempotency_key(format!("request-{n}"))
    };
    let tally = closed_loop(WRITERS, WINDOW, sending(store.branch(MAIN), write)).await?;
    require(&site, "SELECT count(*) AS n FROM Link", 2 * tally.sent).await?;
    checked(&site, store, tally).await
}

async fn hot_row() -> Outcome<Tally> {
    let (site, store) = filled(0).await?;
    store.branch(MAIN).write(rows::insert(0)).await?;
    let add_one = |_| Write::new().update("Row", [rows::id(0)], Set::new().expr("n", "n + 1"));
    let tally = closed_loop(WRITERS, WINDOW, sending(store.branch(MAIN), add_one)).await?;
    store.close().await?;
    tally.require_no_failure()?;
    require(&site, "SELECT n FROM Row", tally.sent).await?;
    Ok(tally)
}

async fn branches() -> Outcome<Tally> {
    let ((site, store), mut senders) = (filled(0).await?, Vec::new());
    let names: Vec<String> = (0..64).map(|number| format!("b{number}")).collect();
    for name in &names {
        store.create_branch(name, MAIN).await?;
        senders.push(sending(store.branch(name), rows::insert));
    }
    let write = move |writer: usize, number| senders[writer % senders.len()](writer, number);
    let (tally, mut stored) = (
        closed_loop(8 * names.len(), WINDOW, write).await?,
        Vec::new(),
    );
    store.close().await?;
    for name in &names {
        stored.extend(rows::stored(&site, name).await?);
    }
    tally.require_no_failure()?;
    tally.check(stored)?;
    Ok(tally)
}

/// What a commit costs at 64 writers, with all the background work up to the store's close.
pub async fn requests(targets: &mut Targets) -> Outcome {
    const ROWS: u64 = 3_000_000;
    let three_tables = |n| {
        let write = rows::insert(n)
            .insert("Second", json!({}))
            .insert("Third", json!({}));
        write.idempotency_key(format!("request-{n}"))
    };
    type Work = (&'static str, f64, u64, fn(u64) -> Write);
    let works: [Work; 3] = [
        ("inserts", 1.3, 0, rows::insert),
        ("random upserts into 3 million rows", 2.0, ROWS, |n| {
            scattered_upsert(n, ROWS)
        }),
        ("three tables with a key", 2.0, 0, three_tables),
    ];
    for (work, most, size, write) in works {
        let ((site, store), counter) = (filled(size).await?, Arc::new(Counter::default()));
        let schema = Schema::from_toml(&format!(
            "{}\nnode.Second = {{}}\nnode.Third = {{}}",
            rows::SCHEMA
        ))?;
        store.branch(MAIN).apply_schema(schema).await?;
        store.close().await?;
        let store = counter.around(site.builder()).open().await?;
        let tally = closed_loop(WRITERS, 4 * WINDOW, sending(store.branch(MAIN), write)).await?;
        checked(&site, store, tally).await?;
        let seen = counter.take();
        let figure =
            seen.count(&[Verb::Put, Verb::Create, Verb::List]) as f64 / seen.commits() as f64;
        targets.add(
            format!("64 writers, {work}"),
            Within(most, "PUTs and listings a commit"),
            figure,
        );
    }
    Ok(())
}

/// Requests and bytes, background work included, for 1,000 inserts a second.
pub async fn cost() -> Outcome {
    println!(
        "| `min_commit_interval` | Commits/s | p50 | PUTs | LISTs | GETs and HEADs | KiB written |"
    );
    println!("|---|---|---|---|---|---|---|");
    for interval in ["0ms", "100ms", "1s"] {
        let ((site, _), counter) = (filled(0).await?, Arc::new(Counter::default()));
        let settings = Settings::from_toml(&format!("min_commit_interval = '{interval}'"))?;
        let store = counter
            .around(site.builder())
            .settings(settings)
            .open()
            .await?;
        let (began, send) = (
            std::time::Instant::now(),
            sending(store.branch(MAIN), rows::insert),
        );
        let tally = open_loop(1000.0, 4 * WINDOW, send).await?;
        let (seconds, seen) = (began.elapsed().as_secs_f64(), counter.take());
        let p50 = checked(&site, store, tally).await?.latency(0.5);
        let commits = seen.commits() as f64;
        let kinds = [
            &[Verb::Put, Verb::Create][..],
            &[Verb::List],
            &[Verb::Get, Verb::Head],
        ];
        let [puts, lists, reads] = kinds.map(|verbs| seen.count(verbs) as f64 / commits);
        let kib = seen.bytes_written as f64 / 1024.0 / commits;
        println!(
            "| {interval} | {:.1} | {p50:.0?} | {puts:.2} | {lists:.2} | {reads:.2} | {kib:.0} |",
            commits / seconds
        );
    }
    Ok(())
}
