//! One run: make a store, measure a round trip, write, and check from a fresh handle.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ferryline_actors::{Store, StoreBuilder};
use ferryline_protocol::{Error, MAIN, Result, Schema, Settings};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::check::{Check, Verdict};
use crate::store::{Latency, intercept};
use crate::workload::{SCHEMA, Tally, Told, Writer};
use crate::{Progress, Report};

const MAX_WRITERS: u32 = 1 << 20;
const LONGEST_RUN: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const ROUND_TRIP_SAMPLES: usize = 9;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// About how many rows the final check holds in memory at once.
const ROWS_PER_QUERY: u64 = 1 << 20;

/// A load test of closed-loop writers, each inserting one row at a time.
#[derive(Debug, Clone)]
#[must_use = "call `run`"]
pub struct Simulation {
    writers: u32,
    latency: Duration,
    duration: Duration,
    seed: u64,
    settings: Settings,
    location: Option<String>,
}

impl Default for Simulation {
    /// 64 writers for 10 seconds, in memory, with no added latency.
    fn default() -> Self {
        Self {
            writers: 64,
            latency: Duration::ZERO,
            duration: Duration::from_secs(10),
            seed: 0,
            settings: Settings::default(),
            location: None,
        }
    }
}

impl Simulation {
    /// How many writers run at once.
    pub fn writers(self, writers: u32) -> Self {
        Self { writers, ..self }
    }

    /// What to add to every request to the store.
    pub fn latency(self, latency: Duration) -> Self {
        Self { latency, ..self }
    }

    /// How long the writers keep starting writes.
    pub fn duration(self, duration: Duration) -> Self {
        Self { duration, ..self }
    }

    /// Fixes the content of the rows.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The settings under test.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Runs in a new folder under this path or URI, and touches nothing else there.
    pub fn location(self, location: impl Into<String>) -> Self {
        let location = Some(location.into());
        Self { location, ..self }
    }

    /// Runs the test, calling `on_progress` a few times a second.
    pub async fn run(self, on_progress: impl FnMut(Progress)) -> Result<Report> {
        self.check_options()?;
        let site = Site::new(self.location.as_deref());
        let (store, raw) = self.create(&site).await?;
        let round_trip = measure_round_trip(&*raw).await?;
        store.branch(MAIN).snapshot().await?;

        let tally = Arc::new(Tally::new()?);
        let started = Instant::now();
        let histories = self.write(&store, &tally, on_progress).await?;
        let elapsed = started.elapsed();
        store.close().await?;

        let (verdict, fragments) = self.check(&site, &histories).await?;
        let acked_by = |told: &Vec<Told>| told.iter().filter(|t| **t == Told::Committed).count();
        let (acked, receipts) = (tally.acked.load(Ordering::Relaxed), tally.receipts.lock());
        let percentile = |quantile| receipts.micros.value_at_quantile(quantile) as f64 / 1e3;
        Ok(Report {
            acked,
            failed: tally.failed.load(Ordering::Relaxed),
            commits: receipts.commits.len() as u64,
            rt_ms: round_trip.as_nanos() as f64 / 1e6,
            writes_per_s: (acked as f64 / elapsed.as_secs_f64() * 10.0).round() / 10.0,
            p50_ms: percentile(0.5),
            p99_ms: percentile(0.99),
            min_per_writer: histories.iter().map(acked_by).min().unwrap_or(0) as u64,
            max_per_writer: histories.iter().map(acked_by).max().unwrap_or(0) as u64,
            violations: verdict.violations,
            examples: verdict.examples,
            first_error: receipts.first_error.clone(),
            writers: self.writers,
            fragments,
            store: self.location.is_some().then(|| store.uri().to_owned()),
        })
    }

    fn check_options(&self) -> Result<()> {
        if !(1..=MAX_WRITERS).contains(&self.writers) {
            return Err(
                Error::invalid(format!("cannot run {} writers", self.writers))
                    .with_hint(format!("give from 1 to {MAX_WRITERS}")),
            );
        }
        if self.duration.is_zero() || self.duration > LONGEST_RUN {
            return Err(
                Error::invalid(format!("cannot run for {:?}", self.duration))
                    .with_hint("give a duration such as 10s, up to 30 days"),
            );
        }
        if self.latency >= self.settings.request_timeout {
            return Err(Error::invalid("at that latency every request times out")
                .with_hint("lower it, or raise request_timeout"));
        }
        Ok(())
    }

    /// The store, and the slow object store under it.
    async fn create(&self, site: &Site) -> Result<(Store, Arc<dyn ObjectStore>)> {
        let raw = Arc::new(OnceLock::new());
        let (slot, latency) = (raw.clone(), Arc::new(Latency(self.latency)));
        let slow_down = move |store| Arc::clone(slot.get_or_init(|| intercept(store, latency)));
        let builder = site.builder().settings(self.settings.clone());
        let store = builder.wrap(slow_down).create(Schema::from_toml(SCHEMA)?);
        let store = store.await?;
        let raw = raw.get().cloned();
        Ok((store, raw.ok_or_else(|| Error::internal("no store"))?))
    }

    async fn write(
        &self,
        store: &Store,
        tally: &Arc<Tally>,
        mut on_progress: impl FnMut(Progress),
    ) -> Result<Vec<Vec<Told>>> {
        let (branch, started) = (store.branch(MAIN), Instant::now());
        let (mut writers, end) = (JoinSet::new(), started + self.duration);
        for number in 0..self.writers {
            let writer = Writer {
                branch: branch.clone(),
                seed: self.seed,
                number,
                tally: tally.clone(),
            };
            writers.spawn(async move { (number, writer.run(end).await) });
        }
        let mut histories = vec![Vec::new(); self.writers as usize];
        let mut ticks = tokio::time::interval(PROGRESS_INTERVAL);
        loop {
            tokio::select! {
                finished = writers.join_next() => match finished {
                    Some(Ok((number, history))) => histories[number as usize] = history,
                    Some(Err(fault)) => return Err(Error::internal(fault)),
                    None => return Ok(histories),
                },
                _ = ticks.tick() => on_progress(Progress {
                    elapsed: started.elapsed(),
                    acked: tally.acked.load(Ordering::Relaxed),
                    failed: tally.failed.load(Ordering::Relaxed),
                }),
            }
        }
    }

    /// Reads every row through a handle that shares no cache with the writers'.
    async fn check(&self, site: &Site, histories: &[Vec<Told>]) -> Result<(Verdict, u64)> {
        let store = site.builder().open().await?;
        let snapshot = store.branch(MAIN).snapshot().await?;
        let tables = snapshot.tables().await?;
        let slices = 1 + tables.iter().map(|table| table.rows).sum::<u64>() / ROWS_PER_QUERY;
        let mut check = Check::new(self.seed, histories);
        for slice in 0..slices {
            let query = format!("SELECT id, payload FROM Event WHERE abs(id % {slices}) = {slice}");
            let rows = snapshot.sql(&query).await?.rows()?;
            rows.iter().for_each(|row| check.stored(row));
        }
        store.close().await?;
        Ok((check.verdict(), tables.iter().map(|t| t.fragments).sum()))
    }
}

/// Where a run keeps its store.
enum Site {
    Memory(Arc<InMemory>),
    At(String),
}

impl Site {
    fn new(location: Option<&str>) -> Self {
        let fresh = |root: &str| {
            let name = format!("sim-{:016x}", rand::random::<u64>());
            Self::At(format!("{}/{name}", root.trim_end_matches('/')))
        };
        location.map_or_else(|| Self::Memory(Arc::default()), fresh)
    }

    fn builder(&self) -> StoreBuilder {
        match self {
            Self::Memory(memory) => Store::builder("memory://sim").object_store(memory.clone()),
            Self::At(location) => Store::builder(location),
        }
    }
}

/// The median time of a raw conditional PUT.
async fn measure_round_trip(store: &dyn ObjectStore) -> Result<Duration> {
    let failed = |fault| Error::unavailable(format!("cannot measure a round trip: {fault}"));
    let path = |sample| Path::from(format!("round-trip-{sample}"));
    let mut times = Vec::new();
    for sample in 0..ROUND_TRIP_SAMPLES {
        let (path, started) = (path(sample), Instant::now());
        let put = store.put_opts(&path, "sample".into(), PutMode::Create.into());
        put.await.map_err(failed)?;
        times.push(started.elapsed());
    }
    let remove = async |sample| store.delete(&path(sample)).await;
    let removals = futures::future::try_join_all((0..ROUND_TRIP_SAMPLES).map(remove));
    removals.await.map_err(failed)?;
    times.sort_unstable();
    Ok(times[ROUND_TRIP_SAMPLES / 2])
}
