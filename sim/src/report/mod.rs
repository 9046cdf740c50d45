//! What a run reports.

mod html;
mod words;

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use ferryline_protocol::{Error, Result};
use serde::Serialize;
use serde_json::json;

use crate::check::Findings;
use crate::history::{Record, Told};

use crate::world::World;

const INTERVALS: u32 = 50;

/// A run so far.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Progress {
    /// Since the writers started.
    pub elapsed: Duration,
    /// Calls that succeeded.
    pub acked: u64,
    /// Calls that failed.
    pub failed: u64,
}

/// A finished run.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Writes that got a receipt.
    pub acked: u64,
    /// Calls that got an error for the store's sake, or no answer.
    pub failed: u64,
    /// Those of them that may have taken effect.
    pub in_doubt: u64,
    /// Calls that were rightly refused, as for a constraint or a deleted branch.
    pub declined: u64,
    /// Reads that were answered.
    pub reads: u64,
    /// The commits that the receipts name.
    pub commits: u64,
    /// The median time of a raw conditional PUT on the same store, just before the run.
    pub rt_ms: f64,
    /// `acked` over the time from the start of the load to its last answer.
    pub writes_per_s: f64,
    /// The median time from when a write was due to its receipt.
    pub p50_ms: f64,
    /// The 99th percentile of that time.
    pub p99_ms: f64,
    /// The longest.
    pub max_ms: f64,
    /// The fewest receipts that any writer got.
    pub min_per_writer: u64,
    /// The most.
    pub max_per_writer: u64,
    /// The median number of receipts that name one commit.
    pub p50_batch: u64,
    /// The most.
    pub max_batch: u64,
    /// All requests to the object store, over `acked`.
    pub requests_per_write: f64,
    /// What the checker found wrong.
    pub violations: u64,
    /// The first few violations, in words.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub examples: Vec<String>,
    /// The first error that a writer got.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_error: Option<Error>,
    /// How many writers there were.
    pub writers: u32,
    /// The run's seed.
    pub seed: u64,
    /// The fragments of `main` at the end.
    pub fragments: u64,
    /// Where the run's store was left, unless it was in memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub store: Option<String>,
    /// With [`coverage`](crate::Simulation::coverage), how often each fault, outcome and rare path was reached.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub reached: BTreeMap<String, u64>,
    #[serde(skip)]
    run: Arc<Run>,
}

/// One stretch of a run.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Interval {
    /// When it ends, from the start of the load.
    pub end: Duration,
    /// Receipts that came in it.
    pub writes_per_s: f64,
    /// Failures that did.
    pub failures_per_s: f64,
    /// The median and the 99th percentile of its receipts' latencies, if it has any.
    pub latency_ms: Option<(f64, f64)>,
}

pub struct Run {
    pub world: Arc<World>,
    pub records: Vec<Record>,
    pub round_trip: Duration,
    pub requests: u64,
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} operations", self.records.len())
    }
}

impl Run {
    fn load(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|record| record.measured)
    }

    fn length(&self) -> Duration {
        self.load()
            .map(|record| record.due + record.took)
            .fold(self.world.options.duration, Duration::max)
    }
}

fn is_acked(record: &&Record) -> bool {
    record.succeeded() && !record.op.only_reads()
}

fn has_failed(record: &&Record) -> bool {
    !record.succeeded() && !record.was_declined()
}

fn sorted(values: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values
}

fn quantile(sorted: &[u64], share: f64) -> u64 {
    let rank = (sorted.len() as f64 * share).ceil() as usize;
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or(0)
}

fn latencies<'a, I: Iterator<Item = &'a Record>>(records: I) -> impl Fn(f64) -> f64 + use<I> {
    let micros = sorted(
        records
            .filter(is_acked)
            .map(|record| record.took.as_micros() as u64),
    );
    move |share| quantile(&micros, share) as f64 / 1e3
}

impl Report {
    pub(crate) fn new(run: Run, findings: Findings, store: Option<String>) -> Self {
        let (run, mut batches) = (Arc::new(run), HashMap::new());
        let options = &run.world.options;
        let mut per_writer = vec![0; options.writers as usize];
        for record in run.load().filter(is_acked) {
            per_writer[record.writer()] += 1;
            if let Told::Done(commit, _) | Told::Merged(commit, _) = record.told {
                *batches.entry(commit).or_insert(0) += 1;
            }
        }
        let count = |counts: fn(&&Record) -> bool| run.load().filter(counts).count() as u64;
        let (acked, latency) = (count(is_acked), latencies(run.load()));
        let (batches, per_writer) = (
            sorted(batches.into_values()),
            sorted(per_writer.into_iter()),
        );
        let first_error = run
            .load()
            .filter(has_failed)
            .find_map(|record| match &record.told {
                Told::Failed(error) => Some(error.clone()),
                _ => None,
            });
        Self {
            acked,
            failed: count(has_failed),
            in_doubt: count(|record| matches!(record.told, Told::InDoubt(_))),
            declined: count(|record| record.was_declined()),
            reads: count(|record| record.succeeded()) - acked,
            commits: batches.len() as u64,
            rt_ms: run.round_trip.as_nanos() as f64 / 1e6,
            writes_per_s: (acked as f64 / run.length().as_secs_f64() * 10.0).round() / 10.0,
            p50_ms: latency(0.5),
            p99_ms: latency(0.99),
            max_ms: latency(1.0),
            min_per_writer: quantile(&per_writer, 0.0),
            max_per_writer: quantile(&per_writer, 1.0),
            p50_batch: quantile(&batches, 0.5),
            max_batch: quantile(&batches, 1.0),
            requests_per_write: (run.requests as f64 / acked.max(1) as f64 * 1e4).round() / 1e4,
            violations: findings.verdict.violations,
            examples: findings.verdict.examples,
            first_error,
            writers: options.writers,
            seed: options.seed,
            fragments: findings.fragments,
            store,
            reached: if options.coverage {
                run.world.coverage.report(&run.records)
            } else {
                BTreeMap::new()
            },
            run: run.clone(),
        }
    }

    /// The most calls a second that the load allows: one for each writer and round trip, or what an
    /// open loop offered.
    pub fn limit_per_s(&self) -> f64 {
        let options = &self.run.world.options;
        match options.rate {
            Some(_) => self.run.load().count() as f64 / options.duration.as_secs_f64(),
            None => f64::from(self.writers) * 1000.0 / self.rt_ms,
        }
    }

    /// The run in up to 50 equal stretches, each of which is several round trips long.
    pub fn timeline(&self) -> Vec<Interval> {
        let length = self.run.length();
        let count = (length.div_duration_f64(self.run.round_trip * 10) as u32).clamp(1, INTERVALS);
        let mut stretches = vec![Vec::new(); count as usize];
        for record in self.run.load() {
            let stretch = (record.due + record.took).div_duration_f64(length) * f64::from(count);
            stretches[(stretch as u32).min(count - 1) as usize].push(record);
        }
        let interval = |(nth, records): (u32, Vec<&Record>)| {
            let rate = |counts: fn(&&Record) -> bool| {
                records.iter().copied().filter(counts).count() as f64 * f64::from(count)
                    / length.as_secs_f64()
            };
            let latency = latencies(records.iter().copied());
            Interval {
                end: length * nth / count,
                writes_per_s: rate(is_acked),
                failures_per_s: rate(has_failed),
                latency_ms: records
                    .iter()
                    .any(is_acked)
                    .then(|| (latency(0.5), latency(0.99))),
            }
        };
        (1..).zip(stretches).map(interval).collect()
    }

    /// Writes JSON Lines: the options with the seed and the plan of faults, then every operation
    /// with its answer, then on a virtual clock every request to the store.
    pub fn write_history(&self, mut out: impl Write) -> std::io::Result<()> {
        let world = &self.run.world;
        let header = json!({"options": world.options, "settings": world.settings, "faults": world.plan, "violations": self.examples});
        writeln!(out, "{header}")?;
        self.run
            .records
            .iter()
            .try_for_each(|record| writeln!(out, "{}", json!(record)))?;
        world
            .trace
            .lock()
            .iter()
            .try_for_each(|request| writeln!(out, "{}", json!({"request": request})))?;
        out.flush()
    }

    /// One page that needs no other file. A `baseline` is drawn beside this run.
    pub fn to_html(&self, baseline: Option<&Self>) -> Result<String> {
        html::page(self, baseline)
    }
}
