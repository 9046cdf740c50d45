//! What to simulate.

use std::time::Duration;

use ferryline_protocol::{Error, Result, Settings};
use serde::Serialize;

use crate::rows::{Payloads, STAMP_BYTES};
use crate::{Front, Workload};

const LONGEST_RUN: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// A load test, and a check of everything that its writers were told.
///
/// ```
/// # use std::time::Duration;
/// # use ferryline_sim::Simulation;
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let simulation = Simulation::default().writers(8).latency(Duration::from_millis(30));
/// let report = simulation.duration(Duration::from_secs(1)).run(|_progress| {}).await?;
/// assert!(report.acked > 0 && report.violations == 0);
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone, Serialize)]
#[must_use = "call `run`"]
pub struct Simulation {
    pub(crate) workload: Workload,
    pub(crate) writers: u32,
    pub(crate) rate: Option<f64>,
    pub(crate) branches: u32,
    pub(crate) authors: u32,
    pub(crate) coordinators: u32,
    pub(crate) keys: u32,
    pub(crate) row_bytes: u32,
    pub(crate) latency: Duration,
    pub(crate) jitter: Duration,
    pub(crate) duration: Duration,
    pub(crate) seed: u64,
    pub(crate) faults: bool,
    pub(crate) vary_settings: bool,
    pub(crate) virtual_time: bool,
    pub(crate) coverage: bool,
    #[serde(skip)]
    pub(crate) front: Option<Front>,
    pub(crate) location: Option<String>,
    pub(crate) settings: Settings,
}

impl Default for Simulation {
    /// 64 writers insert for 10 seconds, in memory, with no added latency.
    fn default() -> Self {
        Self {
            workload: Workload::Insert,
            writers: 64,
            rate: None,
            branches: 1,
            authors: 1,
            coordinators: 1,
            keys: 1000,
            row_bytes: 32,
            latency: Duration::ZERO,
            jitter: Duration::ZERO,
            duration: Duration::from_secs(10),
            seed: 0,
            faults: false,
            vary_settings: false,
            virtual_time: false,
            coverage: false,
            front: None,
            location: None,
            settings: Settings::default(),
        }
    }
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty;)*) => {$(
        $(#[$doc])*
        pub fn $name(self, $name: $type) -> Self {
            Self { $name: $name.into(), ..self }
        }
    )*};
}

impl Simulation {
    setters! {
            /// What the writers do.
            workload: Workload;
            /// How many writers run at once.
            writers: u32;
            /// Sends this many calls a second in all, without waiting for answers. Latency then counts
            /// from when a call was due.
            rate: f64;
            /// How many branches the writers are spread over.
            branches: u32;
            /// How many authors they are.
            authors: u32;
            /// How many independent handles they are spread over, as if in as many processes. They
    /// forward writes over a simulated network, unless `peers.listen` is `off`.
            coordinators: u32;
            /// How many keys the upserts choose from.
            keys: u32;
            /// The size of each row's text.
            row_bytes: u32;
            /// What to add to every request to the store.
            latency: Duration;
            /// The most to add to that, at random.
            jitter: Duration;
            /// How long the writers keep starting calls.
            duration: Duration;
            /// Fixes each writer's calls and the plan of faults.
            seed: u64;
            /// Whether requests and connections fail, and coordinators pause, restart and crash.
            faults: bool;
            /// Whether small limits and short timeouts, drawn from the seed, replace the settings.
            vary_settings: bool;
            /// Whether it all runs on one thread and a virtual clock, so that a seed replays exactly.
            /// Computing then takes no time.
            virtual_time: bool;
            /// Whether the report says how often each fault and each rare path was reached. It needs a
            /// virtual clock.
            coverage: bool;
            /// An HTTP front, through which `mixed` then sends some of its calls.
            front: Front;
            /// The settings under test.
            settings: Settings;
        }

    /// Runs in a new folder under this path or URI, and touches nothing else there.
    pub fn location(self, location: impl Into<String>) -> Self {
        let location = Some(location.into());
        Self { location, ..self }
    }

    /// The same run with a commit for each write, to compare with.
    pub fn without_group_commit(mut self) -> Self {
        (self.settings.max_batch_writes, self.settings.horizon) = (1, 0);
        self
    }

    /// About what a request takes, to which faults and varied timeouts are scaled.
    pub(crate) fn round_trip(&self) -> Duration {
        let own = Duration::from_millis(if self.location.is_some() { 30 } else { 0 });
        (own + self.latency + self.jitter).max(Duration::from_millis(5))
    }

    pub(crate) fn payloads(&self) -> Payloads {
        Payloads {
            seed: self.seed,
            bytes: self.row_bytes as usize,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let refuse = |fault: String, hint: &str| Err(Error::invalid(fault).with_hint(hint));
        for (what, count, range) in [
            ("writers", self.writers, 1..=1 << 20),
            ("branches", self.branches, 1..=self.writers.min(1 << 14)),
            ("authors", self.authors, 1..=self.writers),
            ("coordinators", self.coordinators, 1..=self.writers.min(64)),
            ("keys", self.keys, 1..=u32::MAX),
            (
                "bytes in a row",
                self.row_bytes,
                STAMP_BYTES as u32..=1 << 20,
            ),
        ] {
            if !range.contains(&count) {
                return refuse(
                    format!("cannot run with {count} {what}"),
                    &format!("give from {} to {}", range.start(), range.end()),
                );
            }
        }
        if self.duration.is_zero() || self.duration > LONGEST_RUN {
            return refuse(
                format!("cannot run for {:?}", self.duration),
                "give a duration such as 10s, up to 30 days",
            );
        }
        if let Some(rate) = self.rate.filter(|rate| !(0.001..=1e7).contains(rate)) {
            return refuse(
                format!("cannot send {rate} calls a second"),
                "give from 0.001 to 10000000",
            );
        }
        if self.latency.saturating_add(self.jitter) >= self.settings.request_timeout {
            return refuse(
                "at that latency requests time out".to_owned(),
                "lower it, or raise request_timeout",
            );
        }
        if self.virtual_time && (self.location.is_some() || self.latency.is_zero()) {
            return refuse(
                "a virtual clock needs a store in memory, and some latency".to_owned(),
                "give a latency and no store",
            );
        }
        if self.coverage && !self.virtual_time {
            return refuse(
                "coverage is counted on one thread".to_owned(),
                "use a virtual clock",
            );
        }
        if !self.settings.retention.keeps_everything() && self.workload != Workload::Mixed {
            return refuse(
                "the check needs the commits that [retention] would remove".to_owned(),
                "leave it out, or use the mixed workload",
            );
        }
        Ok(())
    }
}
