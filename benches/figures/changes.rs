//! Writes that read, in large tables and on hot rows, beside plain inserts on the same S3 server.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use ferryline::{Expect, Index, IndexKind, MAIN, Schema, Set, Sql, Store, Upsert, Write};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::drive::{Tally, WINDOW, closed_loop};
use crate::rows::{self, checked, filled_id, sending};
use crate::shapes::{require, scattered};
use crate::site::{Medium, Site};
use crate::targets::Goal::{Share, Within};
use crate::targets::Targets;
use crate::{Outcome, median};

const WRITERS: usize = 64;
const MILLION: u64 = 1_000_000;
const CHUNKS_OF_A_DOCUMENT: u64 = 10;
const TRANSFERS: u64 = 256;

async fn insert_rate(medium: Medium, writers: usize) -> Outcome<f64> {
    let site = medium.site()?;
    let rate = rows::inserts(&site, site.create("").await?, writers, WINDOW)
        .await?
        .rate();
    println!("{writers} writers insert {rate:.0} rows a second.");
    Ok(rate)
}

fn add_share(targets: &mut Targets, work: String, least: f64, tally: &Tally, plain: f64) {
    println!(
        "{work}: {:.0} a second, p50 {:.0?}, p99 {:.0?}",
        tally.rate(),
        tally.latency(0.5),
        tally.latency(0.99)
    );
    targets.add(work, Share(least, "the insert rate"), tally.rate() / plain);
}

async fn filled(medium: Medium, schema: &str, size: u64) -> Outcome<(Site, Store)> {
    let site = medium.site()?;
    rows::fill_as(&site, schema, size).await?;
    let store = site.builder().open().await?;
    Ok((site, store))
}

pub async fn large_tables(targets: &mut Targets) -> Outcome {
    let medium = Medium::s3()?;
    let (plain, round_trip) = (
        insert_rate(medium, WRITERS).await?,
        medium.round_trip().await?,
    );
    let ((site, store), size) = (
        filled(medium, rows::SCHEMA, 4 * MILLION).await?,
        4 * MILLION,
    );
    let update = move |write: Write, n| {
        write.update(
            "Row",
            [filled_id(scattered(n, size))],
            Set::new().value("n", n),
        )
    };
    let tally = closed_loop(
        WRITERS,
        WINDOW,
        sending(store.branch(MAIN), move |n| update(Write::new(), n)),
    )
    .await?;
    add_share(
        targets,
        "64 writers updating random keys of 4 million rows".into(),
        0.4,
        &tally,
        plain,
    );
    tally.require_no_failure()?;
    tally.check(rows::stored(&site, MAIN).await?)?;
    let mut times = Vec::new();
    for first in (tally.sent..).step_by(100).take(9) {
        let (write, began) = (
            (first..first + 100).fold(Write::new(), update),
            Instant::now(),
        );
        assert_eq!(store.branch(MAIN).write(write).await?.updated, 100);
        times.push(began.elapsed());
    }
    targets.add(
        "One write with 100 one-key updates there",
        Within(5.0, "RT"),
        median(&mut times).div_duration_f64(round_trip),
    );
    store.close().await?;
    for size in [4 * MILLION, 10 * MILLION] {
        let (site, store) = filled(medium, rows::WITH_A_UNIQUE_COLUMN, size).await?;
        let upsert = move |n| Write::new().upsert("Row", rows::renumbered(scattered(n, size), n));
        let tally = closed_loop(WRITERS, WINDOW, sending(store.branch(MAIN), upsert)).await?;
        require(&site, "SELECT count(*) AS n FROM Row", size).await?;
        let work = format!(
            "64 writers upserting {} million rows that have a unique column",
            size / MILLION
        );
        add_share(
            targets,
            work,
            0.4,
            &checked(&site, store, tally).await?,
            plain,
        );
    }
    Ok(())
}

fn chunks(document: u64, version: u64) -> impl Iterator<Item = Value> {
    let chunk = move |nth| json!({"id": rows::id((version << 24 | document) << 4 | nth), "doc": format!("doc-{document}"), "text": "a chunk of a document"});
    (0..CHUNKS_OF_A_DOCUMENT).map(chunk)
}

pub async fn documents(targets: &mut Targets) -> Outcome {
    let medium = Medium::s3()?;
    let plain = insert_rate(medium, 32).await?;
    for size in [100_000, MILLION] {
        let (site, documents) = (medium.site()?, size / CHUNKS_OF_A_DOCUMENT);
        let store = site
            .builder()
            .create(Schema::from_toml(
                "node.Chunk.columns = { doc = 'string', text = 'string' }",
            )?)
            .await?;
        let main = store.branch(MAIN);
        main.write(Write::new().insert(
            "Chunk",
            Vec::from_iter((0..documents).flat_map(|document| chunks(document, 0))),
        ))
        .await?;
        main.create_index(Index::new("Chunk", "doc", IndexKind::Btree))
            .await?;
        let replace = move |n| {
            let document = scattered(n, documents);
            let old = Sql::new("doc = $1").bind(format!("doc-{document}"));
            Write::new()
                .delete("Chunk", old)
                .insert("Chunk", Vec::from_iter(chunks(document, n + 1)))
        };
        let tally = closed_loop(32, WINDOW, sending(main, replace)).await?;
        store.close().await?;
        tally.require_no_failure()?;
        require(&site, "SELECT count(*) AS n FROM Chunk", size).await?;
        add_share(
            targets,
            format!("32 writers replacing a document's 10 chunks among {size}"),
            0.4,
            &tally,
            plain,
        );
    }
    Ok(())
}

pub async fn hot_rows(targets: &mut Targets) -> Outcome {
    let medium = Medium::s3()?;
    let plain = insert_rate(medium, WRITERS).await?;
    for (work, keys) in [("recently written keys", 500), ("one key", 1)] {
        let (site, store) = filled(medium, rows::SCHEMA, 0).await?;
        let newer = move |n| {
            Write::new().upsert_with(
                "Row",
                rows::row_at(rows::id(n % keys), n),
                Upsert::new().only_if("new.n > old.n"),
            )
        };
        let tally = closed_loop(WRITERS, WINDOW, sending(store.branch(MAIN), newer)).await?;
        store.close().await?;
        tally.require_no_failure()?;
        require(&site, "SELECT min(n) AS n FROM Row", tally.sent - keys).await?;
        add_share(
            targets,
            format!("64 writers of conditional upserts on {work}"),
            0.5,
            &tally,
            plain,
        );
    }
    transfers(medium, targets).await
}

async fn transfers(medium: Medium, targets: &mut Targets) -> Outcome {
    let (site, schema) = (
        medium.site()?,
        "node.Account = { key = ['id'], columns = { id = 'int64', n = 'int64' }, checks.solvent = 'n >= 0' }",
    );
    let store = site.builder().create(Schema::from_toml(schema)?).await?;
    let main = store.branch(MAIN);
    main.write(Write::new().insert(
        "Account",
        Vec::from_iter((0..=TRANSFERS).map(|id| json!({"id": id, "n": 2}))),
    ))
    .await?;
    let by_updates = |from| {
        let add = |write: Write, (id, sum)| {
            write.update("Account", Expect::rows(1, [id]), Set::new().expr("n", sum))
        };
        main.write(
            [(from, "n - 1"), (0, "n + 1")]
                .into_iter()
                .fold(Write::new(), add),
        )
    };
    let commits = HashSet::<_>::from_iter(
        try_join_all((1..=TRANSFERS).map(by_updates))
            .await?
            .iter()
            .map(|receipt| receipt.commit),
    );
    targets.add(
        "256 transfers into one account, as updates",
        Within(5.0, "commits"),
        commits.len() as f64,
    );
    let by_closure = async |from| {
        let runs = Arc::new(AtomicU64::new(0));
        let transfer = main.transact(async |tx| {
            runs.fetch_add(1, Ordering::Relaxed);
            for (id, amount) in [(from, -1), (0, 1)] {
                let balance = tx
                    .get::<Value>("Account", id)
                    .await?
                    .and_then(|account| account["n"].as_i64());
                tx.update(
                    "Account",
                    [id],
                    Set::new().value("n", balance.unwrap_or(0) + amount),
                )?;
            }
            Ok::<_, ferryline::Error>(())
        });
        transfer.await.map(|_| runs.load(Ordering::Relaxed))
    };
    let most = try_join_all((1..=TRANSFERS).map(by_closure))
        .await?
        .into_iter()
        .max();
    targets.add(
        "The same as transactions",
        Within(3.0, "preparations each"),
        most.unwrap_or(0) as f64,
    );
    store.close().await?;
    require(&site, "SELECT max(n) AS n FROM Account", 2 + 2 * TRANSFERS).await
}
