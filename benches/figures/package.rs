//! The Python package, beside the libraries that Python programs write tables with.

use std::path::Path;
use std::time::Instant;

use ferryline::Receipt;
use serde::de::DeserializeOwned;
use tokio::process::Command;

use crate::site::{Medium, Site};
use crate::targets::Goal::{Share, Within};
use crate::targets::Targets;
use crate::{Outcome, child, median, rows};

const LOADED_ROWS: u64 = 5_000_000;
const LOADS: usize = 5;

pub async fn run(targets: &mut Targets) -> Outcome {
    let round_trip = Medium::s3()?.round_trip().await?;
    println!(
        "RT is {round_trip:.1?}.\n\n| System | Writers | Processes | Writes/s | Failed or unanswered |\n|---|---|---|---|---|"
    );
    let (one, four) = (rate("threads", 64, 1).await?, rate("threads", 64, 4).await?);
    let tasks = rate("asyncio", 1024, 1).await?;
    for peer in ["pylance", "lancedb", "delta"] {
        rate(peer, 64, 1).await?;
    }
    let limit = |writers: f64| writers / round_trip.as_secs_f64();
    targets.add(
        "Python, 64 threads",
        Share(0.8, "the limit"),
        one / limit(64.0),
    );
    targets.add(
        "Python, 1,024 asyncio tasks",
        Share(0.4, "the limit"),
        tasks / limit(1024.0),
    );
    targets.add(
        "Python, 64 threads over four processes",
        Share(0.7, "one process"),
        four / one,
    );
    targets.add(
        "Python, loading an Arrow table",
        Within(1.1, "times the command's time"),
        loads().await?,
    );
    Ok(())
}

async fn rate(system: &str, writers: usize, processes: usize) -> Outcome<f64> {
    let (rate, failed): (f64, u64) = script(
        &Medium::s3()?.site()?,
        system,
        &[writers.to_string(), processes.to_string()],
    )
    .await?;
    println!("| {system} | {writers} | {processes} | {rate:.1} | {failed} |");
    Ok(rate)
}

/// The package's median time for a table in memory, over the command's for the same rows in a file.
async fn loads() -> Outcome<f64> {
    let (file, mut ours, mut commands) = (
        tempfile::NamedTempFile::with_suffix(".arrow")?,
        Vec::new(),
        Vec::new(),
    );
    rows::write_stream(&file, LOADED_ROWS)?;
    file.as_file().sync_all()?;
    for _ in 0..LOADS {
        let (site, other) = (Medium::s3()?.site()?, Medium::s3()?.site()?);
        site.create("").await?.close().await?;
        other.create("").await?.close().await?;
        ours.push(std::time::Duration::from_secs_f64(
            script(&site, "load", &[file.path().display().to_string()]).await?,
        ));
        let (began, mut command) = (
            Instant::now(),
            command(&other, env!("CARGO_BIN_EXE_ferryline")),
        );
        let receipt: Receipt = child::json_of(
            command
                .args(["--json", "--store", &other.uri, "load", "Row"])
                .arg(file.path()),
        )
        .await?;
        commands.push(began.elapsed());
        assert_eq!(receipt.inserted, LOADED_ROWS);
    }
    let (ours, commands) = (median(&mut ours), median(&mut commands));
    println!("\n{LOADED_ROWS} rows load in {ours:.2?}, and by the command in {commands:.2?}.");
    Ok(ours.div_duration_f64(commands))
}

async fn script<T: DeserializeOwned>(site: &Site, system: &str, more: &[String]) -> Outcome<T> {
    let python = std::env::var("FERRYLINE_BENCH_WHEEL")
        .map_err(|_| "it needs the wheel: run benches/run")?;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/package.py");
    child::json_of(
        command(site, python)
            .args([script, system, &site.uri])
            .args(more),
    )
    .await
}

fn command(site: &Site, program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command
        .env_clear()
        .envs(site.medium.variables())
        .env("AWS_EC2_METADATA_DISABLED", "true");
    command
}
