//! The metrics that name a branch or a consumer. A recorder never forgets a series, so these are
//! worked out at each scrape instead, for the few names that matter most just then.

use std::fmt::{self, Write};
use std::time::{Duration, SystemTime};

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::{BranchStatus, Consumer, Store};

/// The most series of each metric.
const TOP: usize = 10;
/// Measuring the consumers' lag takes requests, so scrapes share it for this long.
const LAG_MAX_AGE: Duration = Duration::from_secs(10);
const LAG_PATIENCE: Duration = Duration::from_secs(3);

/// A gauge's name, its help, and its value for one branch or consumer.
type Gauge<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const OF_BRANCHES: [Gauge<BranchStatus>; 4] = [
    (
        "branch_writes_per_second",
        "Recent rate of writes, for the busiest branches.",
        |branch| Some(branch.writes_per_s),
    ),
    (
        "branch_queued_writes",
        "Writes with no answer yet, for the branches with the most.",
        |branch| Some(branch.queued as f64),
    ),
    (
        "branch_oldest_wait_seconds",
        "Wait of the oldest such write, for the slowest branches.",
        |branch| Some(branch.oldest_wait_ms as f64 / 1e3),
    ),
    (
        "branch_last_error_timestamp_seconds",
        "Time of the last error, for the branches that failed last.",
        |branch| {
            let time = SystemTime::from(branch.last_error.as_ref()?.time);
            Some(
                time.duration_since(SystemTime::UNIX_EPOCH)
                    .ok()?
                    .as_secs_f64(),
            )
        },
    ),
];

const OF_CONSUMERS: [Gauge<Consumer>; 3] = [
    (
        "consumer_lag_seconds",
        "Age of the oldest unread commit, for the slowest consumers.",
        |consumer| Some(consumer.lag_ms? as f64 / 1e3),
    ),
    (
        "consumer_lag_commits",
        "Unread commits, for the consumers with the most.",
        |consumer| Some(consumer.lag_commits? as f64),
    ),
    (
        "consumer_stranded",
        "1 for a consumer that cannot go on.",
        |consumer| Some(u8::from(consumer.error.is_some()).into()),
    ),
];

/// One store's metrics that name its busiest branches and slowest consumers, in Prometheus's text format.
pub struct NamedMetrics {
    store: Store,
    consumers: Mutex<Option<(Instant, Vec<Consumer>)>>,
}

impl NamedMetrics {
    /// It keeps the store open.
    pub fn new(store: Store) -> Self {
        Self {
            store,
            consumers: Mutex::default(),
        }
    }

    /// The lines to add to a scrape. They name only the branches that are `shown`. While the store does
    /// not answer, the consumers keep their last values, so that no alert ends.
    pub async fn render(&self, shown: impl Fn(&str) -> bool) -> String {
        let (mut branches, mut consumers) = (self.store.branch_statuses(), self.consumers().await);
        branches.retain(|branch| shown(&branch.name));
        consumers.retain(|consumer| shown(&consumer.branch));
        let mut text = String::new();
        for gauge in OF_BRANCHES {
            write_top(&mut text, gauge, &branches, |branch| {
                label("branch", &branch.name)
            });
        }
        for gauge in OF_CONSUMERS {
            write_top(&mut text, gauge, &consumers, |one| {
                label("branch", &one.branch) + "," + &label("consumer", &one.name)
            });
        }
        text
    }

    async fn consumers(&self) -> Vec<Consumer> {
        let mut last = self.consumers.lock().await;
        if last
            .as_ref()
            .is_none_or(|(at, _)| at.elapsed() >= LAG_MAX_AGE)
        {
            let found = timeout(LAG_PATIENCE, self.store.consumers(|_| true)).await;
            let known = last.take().map(|(_, consumers)| consumers);
            *last = Some((
                Instant::now(),
                found
                    .ok()
                    .and_then(Result::ok)
                    .or(known)
                    .unwrap_or_default(),
            ));
        }
        last.iter()
            .flat_map(|(_, consumers)| consumers)
            .cloned()
            .collect()
    }
}

fn write_top<T>(
    text: &mut String,
    (name, help, value): Gauge<T>,
    items: &[T],
    labels: impl Fn(&T) -> String,
) {
    let mut series = Vec::from_iter(items.iter().filter_map(|item| Some((value(item)?, item))));
    series.sort_by(|(one, _), (other, _)| other.total_cmp(one));
    _ = writeln!(
        text,
        "# HELP ferryline_{name} {help}\n# TYPE ferryline_{name} gauge"
    );
    for (value, item) in series.into_iter().take(TOP) {
        _ = writeln!(text, "ferryline_{name}{{{}}} {value}", labels(item));
    }
}

fn label(name: &str, value: &str) -> String {
    format!(
        "{name}=\"{}\"",
        metrics_exporter_prometheus::formatting::sanitize_label_value(value)
    )
}

impl fmt::Debug for NamedMetrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NamedMetrics").field(&self.store).finish()
    }
}
