//! Closed-loop writers, with group commit and without, against a raw conditional PUT.

use ferryline::Settings;
use ferryline::sim::{Report, Simulation};

use crate::{LATENCY, Outcome};

async fn simulate(writers: u32, settings: Settings) -> Outcome<Report> {
    let simulation = Simulation::default().writers(writers).latency(LATENCY);
    let report = simulation.settings(settings).run(drop).await?;
    match report.failed + report.violations {
        0 => Ok(report),
        _ => Err(format!("writes failed or were lost: {report:?}").into()),
    }
}

pub async fn run() -> Outcome {
    let off = Settings::from_toml("max_batch_writes = 1\nhorizon = 0")?;
    println!("| Writers | Writes/s | Of the limit | p50 | p99 | Per writer | Group commit off |");
    println!("|---|---|---|---|---|---|---|");
    for writers in [1, 8, 64] {
        let on = simulate(writers, Settings::default()).await?;
        let baseline = simulate(writers, off.clone()).await?.writes_per_s;
        println!(
            "| {writers} | {:.0} | {:.0}% | {:.2} RT | {:.2} RT | {} to {} | {baseline:.0} |",
            on.writes_per_s,
            100.0 * on.writes_per_s / on.limit_per_s(),
            on.p50_ms / on.rt_ms,
            on.p99_ms / on.rt_ms,
            on.min_per_writer,
            on.max_per_writer,
        );
    }
    println!();
    Ok(())
}
