//! What it takes to follow a branch and to open it, as its history grows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ferryline::object_store::ObjectStoreExt;
use ferryline::object_store::local::LocalFileSystem;
use ferryline::sim::store::{Request, Verb};
use ferryline::{MAIN, Schema, Settings, Store, Write};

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
        "| Commits | Requests to open | To read, current | After a foreign commit | Its time  | Two raw reads |"
    );
    println!("|---|---|---|---|---|---|");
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
        let (mut requests, mut times) = (Vec::new(), <[Vec<Duration>; 2]>::default());
        for _ in 0..SAMPLES {
            written.take();
            commit().await?;
            let began = Instant::now();
            requests.push(up_to_a_snapshot().await?);
            times[0].push(began.elapsed());
            times[1].push(read_commit(&root, written.take()).await?);
        }
        made = depth + SAMPLES;
        let ([ours, raw], behind) = (
            times.map(|mut times| median(&mut times)),
            median(&mut requests),
        );
        println!("| {depth} | {cold} | {current} | {behind} | {ours:.0?}  | {raw:.0?} |");
        let work = format!("Refresh after one foreign commit, {depth} deep");
        targets.add(
            work,
            Within(3.0, "times two raw reads"),
            ours.div_duration_f64(raw),
        );
    }
    Ok(())
}

/// The time to fetch a commit's catalog version, and to find that nothing follows it.
async fn read_commit(root: &str, written: Seen) -> Outcome<Duration> {
    let is_the_commit =
        |put: &&Request| put.verb == Verb::Create && put.path.as_ref().starts_with("__manifest");
    let path = &written
        .requests
        .iter()
        .rfind(is_the_commit)
        .ok_or("no commit")?
        .path;
    let (disk, absent) = (
        LocalFileSystem::new_with_prefix(root)?,
        format!("{path}.next").into(),
    );
    let began = Instant::now();
    disk.get(path).await?.bytes().await?;
    disk.head(&absent).await.err().ok_or("it has a successor")?;
    Ok(began.elapsed())
}
