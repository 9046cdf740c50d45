use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use ferryline::Result;
use ferryline::http::Prometheus;
use ferryline::sim::{Progress, Report, Simulation};

use crate::cli::context::Context;
use crate::cli::output::{print, printable, progress_bar};

/// Load-test with concurrent one-row writers, then check every row
///
/// It runs in memory, or with --store in a new folder under that location.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferryline sim --writers 64 --latency 30ms")]
pub struct Sim {
    /// Writers, each of which waits for its receipt before it writes again
    #[arg(long, default_value_t = 64, value_name = "N")]
    writers: u32,
    /// Added to every request to the store [default: 30ms in memory, none with --store]
    #[arg(long, value_parser = humantime::parse_duration, value_name = "TIME")]
    latency: Option<Duration>,
    /// How long to write
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration, value_name = "TIME")]
    duration: Duration,
    /// Fixes the content of the rows
    #[arg(long, default_value_t = 0, value_name = "N")]
    seed: u64,
    /// Serve /metrics at this address during the run
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
}

/// About what a PUT to S3 takes.
const IN_MEMORY_LATENCY: Duration = Duration::from_millis(30);

impl Sim {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let endpoint = self.metrics.as_ref().map(Prometheus::serve).transpose()?;
        if let Some(endpoint) = &endpoint {
            writeln!(
                std::io::stderr(),
                "metrics at http://{}/metrics",
                endpoint.address()
            )
            .ok();
        }
        let simulation = match &context.store {
            Some(location) => Simulation::default().location(location),
            None => Simulation::default().latency(IN_MEMORY_LATENCY),
        };
        let simulation = (self
            .latency
            .into_iter()
            .fold(simulation, Simulation::latency))
        .writers(self.writers)
        .duration(self.duration)
        .seed(self.seed)
        .settings(context.settings()?);
        let length = u64::try_from(self.duration.as_millis()).ok();
        let bar = progress_bar(context, length, "{bar:30} {elapsed} {msg}");
        let show = |progress: Progress| {
            let rate = progress.acked as f64 / progress.elapsed.as_secs_f64().max(f64::EPSILON);
            let (acked, failed) = (progress.acked, progress.failed);
            bar.set_position(progress.elapsed.as_millis() as u64);
            bar.set_message(format!(
                "{acked} writes, {rate:.0} a second, {failed} failed"
            ));
        };
        let report = simulation.run(show).await;
        bar.finish_and_clear();
        let report = report?;
        print(context, &report, |report| Ok(describe(report)))?;
        Ok(ExitCode::from(u8::from(report.violations > 0)))
    }
}

fn describe(report: &Report) -> String {
    let Report {
        acked,
        failed,
        commits,
        rt_ms,
        writes_per_s,
        p50_ms,
        p99_ms,
        ..
    } = report;
    let (least, most) = (report.min_per_writer, report.max_per_writer);
    let share = 100.0 * writes_per_s / report.limit_per_s();
    let mut lines = vec![
        format!("writes      {acked} acknowledged in {commits} commits, {failed} failed"),
        format!("throughput  {writes_per_s:.0} writes/s, {share:.0}% of one round trip per write"),
        format!(
            "latency     p50 {p50_ms:.1} ms, p99 {p99_ms:.1} ms; a raw conditional PUT takes {rt_ms:.1} ms"
        ),
        format!("fairness    {least} to {most} writes per writer"),
        match report.violations {
            0 => "check       every acknowledged row is stored exactly once".to_owned(),
            count => format!("check       FAILED with {count} violations"),
        },
    ];
    let extra = |label: &str, text: &str| format!("{label:12}{}", printable(text));
    lines.extend(report.examples.iter().map(|example| extra("", example)));
    lines.extend((report.first_error.iter()).map(|error| extra("first error", error.message())));
    lines.extend(report.store.iter().map(|store| extra("store", store)));
    lines.join("\n")
}
