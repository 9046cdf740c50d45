use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ferryline::http::Prometheus;
use ferryline::sim::{Progress, Report, Simulation, Workload};
use ferryline::{Error, Result};
use serde::Serialize;

use crate::cli::context::Context;
use crate::cli::output::{print, printable, progress_bar};

/// Run a load test, with or without faults, and check every answer against a model
///
/// It runs in memory, or with --store in a new folder under that location.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  ferryline sim --writers 64 --latency 30ms --compare --report run.html\n  ferryline sim --workload mixed --writers 8 --coordinators 2 --faults"
)]
pub struct Sim {
    /// What the writers do
    #[arg(long, default_value = "insert", value_name = "NAME", value_parser = workloads())]
    workload: Workload,
    /// Writers, each of which waits for its answer before it writes again
    #[arg(long, default_value_t = 64, value_name = "N")]
    writers: u32,
    /// Send this many calls a second instead, without waiting for answers
    #[arg(long, value_name = "N")]
    rate: Option<f64>,
    /// Spread the writers over this many branches
    #[arg(long, default_value_t = 1, value_name = "N")]
    branches: u32,
    /// Spread them over this many authors
    #[arg(long, default_value_t = 1, value_name = "N")]
    authors: u32,
    /// Spread them over this many independent handles on the store
    #[arg(long, default_value_t = 1, value_name = "N")]
    coordinators: u32,
    /// The keys that upserts choose from
    #[arg(long, default_value_t = 1000, value_name = "N")]
    keys: u32,
    /// The size of each row's text
    #[arg(long, default_value_t = 32, value_name = "BYTES")]
    row_size: u32,
    /// Added to every request to the store [default: 30ms in memory, none with --store]
    #[arg(long, value_parser = humantime::parse_duration, value_name = "TIME")]
    latency: Option<Duration>,
    /// The most that is added to that, at random
    #[arg(long, default_value = "0s", value_parser = humantime::parse_duration, value_name = "TIME")]
    jitter: Duration,
    /// How long to write
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration, value_name = "TIME")]
    duration: Duration,
    /// Fixes each writer's calls and the plan of faults
    #[arg(long, default_value_t = 0, value_name = "N")]
    seed: u64,
    /// Run this many seeds from there on, up to the first violation
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    seeds: u32,
    /// Fail and delay requests and packets, and pause, restart and crash coordinators
    #[arg(long)]
    faults: bool,
    /// Draw small limits and short timeouts from the seed
    #[arg(long)]
    vary_settings: bool,
    /// Run on one thread and a virtual clock, so that a seed replays exactly
    #[arg(long)]
    virtual_time: bool,
    /// Count how often each fault and rare path is reached over all the seeds, and fail if one never is
    #[arg(long, requires = "virtual_time", conflicts_with = "metrics")]
    coverage: bool,
    /// Run once more with group commit off
    #[arg(long, conflicts_with_all = ["vary_settings", "seeds"])]
    compare: bool,
    /// Write a page with charts to this file
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Save every call and answer to this file [default after a violation: sim-seed-N.jsonl]
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    /// Serve /metrics at this address during the run
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
}

fn workloads() -> impl TypedValueParser<Value = Workload> {
    PossibleValuesParser::new(Workload::ALL.map(|(name, _)| name))
        .try_map(|name| name.parse::<Workload>())
}

/// About what a PUT to S3 takes.
const IN_MEMORY_LATENCY: Duration = Duration::from_millis(30);

#[derive(Serialize)]
struct Outcome {
    #[serde(flatten)]
    last: Report,
    /// The runs so far, and their receipts.
    seeds: u32,
    total_acked: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    baseline: Option<Report>,
    #[serde(skip_serializing_if = "Option::is_none")]
    history: Option<String>,
}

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
        // Before the run, which a mistyped folder would waste.
        for path in self.report.iter().chain(&self.history) {
            File::options()
                .create(true)
                .append(true)
                .open(path)
                .map_err(|fault| unwritable(path, &fault))?;
        }
        let mut outcome = self.run_seeds(context).await?;
        let reports = || [&outcome.last].into_iter().chain(&outcome.baseline);
        let failure = reports().find(|report| report.violations > 0);
        let history = self
            .history
            .clone()
            .or(failure.map(|report| format!("sim-seed-{}.jsonl", report.seed).into()));
        let saved = history.iter().try_for_each(|path| {
            save(path, |file| {
                failure.unwrap_or(&outcome.last).write_history(file)
            })
        });
        let status = ExitCode::from(u8::from(
            failure.is_some() || outcome.last.reached.values().any(|count| *count == 0),
        ));
        outcome.history = history
            .filter(|_| saved.is_ok())
            .map(|path| path.display().to_string());
        print(context, &outcome, |outcome| Ok(describe(outcome)))?;
        if let Some(path) = &self.report {
            let page = outcome.last.to_html(outcome.baseline.as_ref())?;
            save(path, |file| file.write_all(page.as_bytes()))?;
        }
        saved.map(|()| status)
    }

    async fn run_seeds(&self, context: &Context) -> Result<Outcome> {
        let simulation = self.simulation(context)?;
        let last = self.watch(context, simulation.clone()).await?;
        let mut outcome = Outcome {
            seeds: 1,
            total_acked: last.acked,
            last,
            baseline: None,
            history: None,
        };
        while outcome.seeds < self.seeds && outcome.last.violations == 0 {
            let seed = self.seed.wrapping_add(outcome.seeds.into());
            let earlier = std::mem::take(&mut outcome.last.reached);
            outcome.last = self
                .watch(context, simulation.clone().seed(seed))
                .await
                .map_err(|error| error.with("seed", seed))?;
            outcome
                .last
                .reached
                .iter_mut()
                .for_each(|(name, count)| *count += earlier[name]);
            (outcome.seeds, outcome.total_acked) =
                (outcome.seeds + 1, outcome.total_acked + outcome.last.acked);
        }
        if self.compare {
            outcome.baseline = Some(
                self.watch(context, simulation.without_group_commit())
                    .await?,
            );
        }
        Ok(outcome)
    }

    fn simulation(&self, context: &Context) -> Result<Simulation> {
        let mut simulation = match &context.store {
            Some(location) => Simulation::default().location(location),
            None => Simulation::default().latency(IN_MEMORY_LATENCY),
        };
        simulation = self
            .latency
            .into_iter()
            .fold(simulation, Simulation::latency);
        simulation = self.rate.into_iter().fold(simulation, Simulation::rate);
        Ok(simulation
            .workload(self.workload)
            .writers(self.writers)
            .branches(self.branches)
            .authors(self.authors)
            .coordinators(self.coordinators)
            .keys(self.keys)
            .row_bytes(self.row_size)
            .jitter(self.jitter)
            .duration(self.duration)
            .seed(self.seed)
            .faults(self.faults)
            .vary_settings(self.vary_settings)
            .virtual_time(self.virtual_time)
            .coverage(self.coverage)
            .front(ferryline::http::post)
            .settings(context.settings()?))
    }

    async fn watch(&self, context: &Context, simulation: Simulation) -> Result<Report> {
        let length = u64::try_from(self.duration.as_millis()).ok();
        let bar = progress_bar(context, length, "{bar:30} {elapsed} {msg}");
        let show = |Progress {
                        elapsed,
                        acked,
                        failed,
                        ..
                    }| {
            let rate = acked as f64 / elapsed.as_secs_f64().max(f64::EPSILON);
            bar.set_position(elapsed.as_millis() as u64);
            bar.set_message(format!(
                "{acked} calls, {rate:.0} a second, {failed} failed"
            ));
        };
        let report = simulation.run(show).await;
        bar.finish_and_clear();
        report
    }
}

fn unwritable(path: &Path, fault: &std::io::Error) -> Error {
    Error::invalid(format!("cannot write {}: {fault}", path.display()))
        .with_hint("name a file in a folder that exists")
}

fn save(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<File>) -> std::io::Result<()>,
) -> Result<()> {
    let written = File::create(path)
        .map(BufWriter::new)
        .and_then(|mut file| write(&mut file).and_then(|()| file.flush()));
    written.map_err(|fault| unwritable(path, &fault))
}

fn describe(
    Outcome {
        last,
        seeds,
        total_acked,
        baseline,
        history,
    }: &Outcome,
) -> String {
    let mut lines = last.summary();
    if let Some(off) = baseline {
        let (rate, p50, gain) = (
            off.writes_per_s,
            off.p50_ms,
            last.writes_per_s / off.writes_per_s.max(0.1),
        );
        lines.push(("compared", format!("{gain:.1} times group commit off, which makes {rate:.0} writes/s at p50 {p50:.1} ms")));
        lines.extend(
            off.examples
                .iter()
                .map(|example| ("", format!("FAILED there: {example}"))),
        );
    }
    lines.extend((*seeds > 1).then(|| {
        (
            "seeds",
            format!("{seeds} ran, with {total_acked} writes; above is the last"),
        )
    }));
    lines.extend(last.reached.iter().map(|(name, count)| {
        (
            if *count == 0 { "MISSED" } else { "reached" },
            format!("{count:>9}  {name}"),
        )
    }));
    lines.extend(history.iter().map(|path| ("history", path.clone())));
    Vec::from_iter(
        lines
            .iter()
            .map(|(label, text)| format!("{label:12}{}", printable(text))),
    )
    .join("\n")
}
