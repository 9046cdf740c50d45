//! This build's command beside that of release 0.1, which `FERRYLINE_BENCH_RELEASED` names.

use std::path::Path;
use std::time::{Duration, Instant};

use ferryline::{MAIN, Settings};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::site::{Medium, Site};
use crate::targets::Goal::Within;
use crate::targets::Targets;
use crate::{Outcome, child, median, rows};

const OURS: &str = env!("CARGO_BIN_EXE_ferryline");
/// So long that a process's own time is a small part of one.
const LONG_LATENCY: Duration = Duration::from_millis(200);

pub async fn run(targets: &mut Targets) -> Outcome {
    let Ok(released) = std::env::var("FERRYLINE_BENCH_RELEASED") else {
        println!("Left out: FERRYLINE_BENCH_RELEASED does not name the command of release 0.1.");
        return Ok(());
    };
    let (ours, theirs) = (
        left_by_a_busy_minute(OURS).await?,
        left_by_a_busy_minute(&released).await?,
    );
    for (unit, (ours, theirs), most) in [
        ("objects", (ours[0], theirs[0]), 0.33),
        ("bytes", (ours[1], theirs[1]), 1.0),
    ] {
        println!(
            "A busy hour leaves {:.0} {unit}, and {:.0} in 0.1.",
            60.0 * ours,
            60.0 * theirs
        );
        targets.add(
            format!("What a busy branch leaves, {unit}"),
            Within(most, "times what 0.1 does"),
            ours / theirs,
        );
    }
    let medium = Medium::s3_with(|| LONG_LATENCY)?;
    let round_trip = medium.round_trip().await?;
    let (ours, theirs) = (medium.site()?, medium.site()?);
    futures::try_join!(fill_our_tail(&ours), fill_their_catalog(&released, &theirs))?;
    let [ours, theirs] = [
        cold_get(OURS, &ours).await?,
        cold_get(&released, &theirs).await?,
    ]
    .map(|time| time.div_duration_f64(round_trip));
    println!("A new process's first `get` takes {ours:.1} RT, and {theirs:.1} in 0.1.");
    targets.add(
        "A cold open and a `get`",
        Within(2.0, "RT more than 0.1"),
        ours - theirs,
    );
    Ok(())
}

/// The objects and the bytes.
async fn left_by_a_busy_minute(program: &str) -> Outcome<[f64; 2]> {
    let site = Medium::Disk.site()?;
    ask(
        program,
        &site,
        &[
            "sim",
            "--writers",
            "64",
            "--latency",
            "30ms",
            "--duration",
            "60s",
        ],
    )
    .await?;
    size_of(Path::new(&site.uri))
}

fn size_of(folder: &Path) -> Outcome<[f64; 2]> {
    let mut sum = [0.0; 2];
    for entry in std::fs::read_dir(folder)? {
        let (entry, [objects, bytes]) = (entry?, &mut sum);
        let [more, larger] = match entry.metadata()? {
            inner if inner.is_dir() => size_of(&entry.path())?,
            _ if entry.file_name() == ".reserve" => continue,
            file => [1.0, file.len() as f64],
        };
        (*objects, *bytes) = (*objects + more, *bytes + larger);
    }
    Ok(sum)
}

/// It is left just before its next checkpoint, when a cold open has most to read.
async fn fill_our_tail(site: &Site) -> Outcome {
    let store = site.create("checkpoint_delay = '1h'").await?;
    let main = store.branch(MAIN);
    main.write(rows::insert(0)).await?;
    main.checkpoint().await?;
    for number in 1..Settings::default().checkpoint_interval {
        main.write(rows::insert(number as u64)).await?;
    }
    Ok(())
}

async fn fill_their_catalog(program: &str, site: &Site) -> Outcome {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("input").display().to_string();
    std::fs::write(&file, rows::SCHEMA)?;
    ask(program, site, &["init", "--schema", &file]).await?;
    for number in 0..8 {
        let write = json!({"ops": [{"op": "insert", "type": "Row", "rows": [rows::row(number)]}]});
        std::fs::write(&file, write.to_string())?;
        ask(program, site, &["write", &file]).await?;
    }
    Ok(())
}

async fn cold_get(program: &str, site: &Site) -> Outcome<Duration> {
    let mut times = Vec::new();
    for _ in 0..3 {
        let began = Instant::now();
        ask(program, site, &["get", "Row", &rows::id(0)]).await?;
        times.push(began.elapsed());
    }
    Ok(median(&mut times))
}

async fn ask(program: &str, site: &Site, arguments: &[&str]) -> Outcome<Value> {
    let mut command = Command::new(program);
    command.env_clear().envs(site.medium.variables());
    child::json_of(
        command
            .args(arguments)
            .args(["--json", "--store", &site.uri]),
    )
    .await
}
