//! What it takes to follow a branch and to open it, as its history grows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ferryline::object_store::ObjectStoreExt;
use ferryline::object_store::local::LocalFileSystem;
use ferryline::sim::store::Verb;
use ferryline::{MAIN, Schema, Settings, Store, Write};
use futures::TryStreamExt;
use lance::dataset::builder::DatasetBuilder;
use serde_json::json;

use crate::counter::{Counter, Seen};
use crate::targets::Goal::Within;
use crate::targets::Targets;
use crate::{Outcome, median};

const SAMPLES: usize = 101;

pub async fn run(targets: &mut Targets) -> Outcome {
    let folder = tempfile::tempdir()?;
    let (root, settings) = (
        folder.path().to_string_lossy(),
        Settings::from_toml("fsync = false")?,
    );
    let (builder, written) = (
        || Store::builder(&*root).settings(settings.clone()),
        Arc::new(Counter::default()),
    );
    let writer = written
        .around(builder())
        .create(Schema::from_toml("[node.Row]")?)
        .await?
        .branch(MAIN);
    let commit = || writer.write(Write::new().upsert("Row", json!({"id": "one"})));

    println!(
        "| Commits | Requests to open | To read, current | After a foreign commit | Its time | Two raw reads | Stock Lance |"
    );
    println!("|---|---|---|---|---|---|---|");
    let mut made = 1;
    for depth in [1500, 15_000] {
        for _ in made..depth {
            commit().await?;
        }
        let counter = Arc::new(Counter::default());
        let store = counter.around(builder()).open().await?;
        let up_to_a_snapshot = async || {
            store
                .snapshot(MAIN)
                .await
                .map(|_| counter.take().requests.len())
        };
        let (cold, current) = (up_to_a_snapshot().await?, up_to_a_snapshot().await?);
        let (mut requests, mut times) = (Vec::new(), <[Vec<Duration>; 3]>::default());
        for _ in 0..SAMPLES {
            written.take();
            commit().await?;
            let began = Instant::now();
            requests.push(up_to_a_snapshot().await?);
            times[0].push(began.elapsed());
            let (raw, stock) = read_commit(&root, written.take()).await?;
            times[1].push(raw);
            times[2].push(stock);
        }
        made = depth + SAMPLES;
        let ([ours, raw, stock], behind) = (
            times.map(|mut times| median(&mut times)),
            median(&mut requests),
        );
        println!(
            "| {depth} | {cold} | {current} | {behind} | {ours:.0?} | {raw:.0?} | {stock:.0?} |"
        );
        let work = format!("Refresh after one foreign commit, {depth} deep");
        targets.add(
            work,
            Within(3.0, "times two raw reads"),
            ours.div_duration_f64(raw),
        );
    }
    Ok(())
}

/// The time to fetch a commit's catalog version and fragment, and for stock Lance to decode them too.
async fn read_commit(root: &str, written: Seen) -> Outcome<(Duration, Duration)> {
    let puts = written
        .requests
        .iter()
        .filter(|put| matches!(put.verb, Verb::Put | Verb::Create));
    let paths: Vec<_> = puts
        .map(|put| &put.path)
        .filter(|path| path.as_ref().starts_with("__manifest"))
        .collect();
    assert_eq!(paths.len(), 2);
    let (disk, began) = (LocalFileSystem::new_with_prefix(root)?, Instant::now());
    for path in &paths {
        disk.get(path).await?.bytes().await?;
    }
    let raw = began.elapsed();
    let (life, name) = (paths
        .iter()
        .find_map(|path| path.as_ref().split_once("/_versions/")))
    .ok_or("no version")?;
    let (version, began) = (
        u64::MAX - name.trim_end_matches(".manifest").parse::<u64>()?,
        Instant::now(),
    );
    let catalog = DatasetBuilder::from_uri(format!("{root}/{life}"))
        .with_version(version)
        .load()
        .await?;
    let newest = catalog.get_fragments().pop().ok_or("no fragment")?;
    newest
        .scan()
        .try_into_stream()
        .await?
        .try_collect::<Vec<_>>()
        .await?;
    Ok((raw, began.elapsed()))
}
