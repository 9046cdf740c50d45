//! What a run reports.

use std::time::Duration;

use ferryline_protocol::Error;
use serde::Serialize;

/// A run so far.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Progress {
    /// Since the writers started.
    pub elapsed: Duration,
    /// Writes that have a receipt.
    pub acked: u64,
    /// Writes that got an error.
    pub failed: u64,
}

/// A finished run.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Writes that got a receipt.
    pub acked: u64,
    /// Writes that got an error.
    pub failed: u64,
    /// The commits that the receipts name.
    pub commits: u64,
    /// The median time of a raw conditional PUT on the same store, just before the run.
    pub rt_ms: f64,
    /// `acked` over the time from the first write's start to the last one's answer.
    pub writes_per_s: f64,
    /// The median time from call to receipt.
    pub p50_ms: f64,
    /// The 99th percentile of that time.
    pub p99_ms: f64,
    /// The fewest receipts that any writer got.
    pub min_per_writer: u64,
    /// The most.
    pub max_per_writer: u64,
    /// Rows that a fresh handle found missing, repeated, changed, or stored though refused.
    pub violations: u64,
    /// The first few violations, in words.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub examples: Vec<String>,
    /// The first error that a writer got.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_error: Option<Error>,
    /// How many writers there were.
    pub writers: u32,
    /// The table's fragments at the end.
    pub fragments: u64,
    /// Where the run's store was left, unless it was in memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub store: Option<String>,
}

impl Report {
    /// The most writes a second that these writers could make at one round trip each.
    pub fn limit_per_s(&self) -> f64 {
        f64::from(self.writers) * 1000.0 / self.rt_ms
    }
}
