//! Reads of a table whose tail is as long as it gets before a checkpoint, beside the same with none.

use std::time::{Duration, Instant};

use ferryline::{Branch, Index, IndexKind, MAIN, Schema, Settings, Snapshot};

use crate::site::Medium;
use crate::targets::Goal::Within;
use crate::targets::Targets;
use crate::{Outcome, median, search};

const ROWS: u64 = 100_000;
/// With 63 such commits, the tail is just short of both its limits.
const ROWS_A_COMMIT: u64 = 40;
const SAMPLES: u64 = 201;
const WARMING: usize = 2 * SAMPLES as usize;

#[derive(Clone, Copy)]
enum Read {
    Get,
    Query,
    Search,
}

impl Read {
    async fn time(self, main: &Branch, sample: u64) -> Outcome<Duration> {
        let (key, began) = (sample * 7919 % ROWS, Instant::now());
        let snapshot: Snapshot = main.snapshot().await?;
        match self {
            Self::Get => drop(snapshot.get("Row", [key]).await?),
            Self::Query => drop(
                snapshot
                    .sql(format!("SELECT count(*) FROM Row WHERE n < {key}"))
                    .await?,
            ),
            Self::Search => drop(snapshot.search(search::search(sample)).await?),
        }
        Ok(began.elapsed())
    }

    /// The branches alternate, or the first would warm the caches for the second.
    async fn medians(self, branches: [&Branch; 2]) -> Outcome<[Duration; 2]> {
        let mut times: [Vec<Duration>; 2] = Default::default();
        for sample in (0..SAMPLES).cycle().take(WARMING + SAMPLES as usize) {
            for (branch, times) in branches.iter().zip(&mut times) {
                times.push(self.time(branch, sample).await?);
            }
        }
        Ok(times.map(|mut times| median(&mut times[WARMING..])))
    }
}

pub async fn run(targets: &mut Targets) -> Outcome {
    println!(
        "| Read | With no tail | With a full tail | The first after each commit |\n|---|---|---|---|"
    );
    for (name, read) in [
        ("A `get`", Read::Get),
        ("A small query", Read::Query),
        ("A search", Read::Search),
    ] {
        let site = Medium::Disk.site()?;
        let settings = Settings::from_toml("checkpoint_delay = '1h'\nindex_lag_rows = 1000000")?;
        let store = site
            .builder()
            .settings(settings)
            .create(Schema::from_toml(search::SCHEMA)?)
            .await?;
        let main = store.branch(MAIN);
        main.write(search::insert(0..ROWS)).await?;
        main.create_index(Index::new("Row", "embedding", IndexKind::Vector))
            .await?;
        main.checkpoint().await?;
        store.create_branch("settled", MAIN).await?;
        let (settled, mut firsts) = (store.branch("settled"), Vec::new());
        for commit in 0..63 {
            let start = ROWS + commit * ROWS_A_COMMIT;
            let write = search::insert(start..start + ROWS_A_COMMIT).delete("Row", [commit * 1511]);
            settled.write(write.clone()).await?;
            main.write(write).await?;
            firsts.push(read.time(&main, commit).await?);
        }
        settled.checkpoint().await?;
        let ([full, none], first) = (read.medians([&main, &settled]).await?, median(&mut firsts));
        println!("| {name} | {none:.1?} | {full:.1?} | {first:.1?} |");
        targets.add(
            format!("{name} with a full tail"),
            Within(1.5, "times the same with none"),
            full.div_duration_f64(none),
        );
        store.close().await?;
    }
    Ok(())
}
