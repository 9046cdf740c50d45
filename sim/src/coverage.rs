//! How often a run reached each fault, each outcome and each rare path. A soak that misses one has not
//! tested it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;

use crate::history::{Record, Told};

/// Each group, and what a soak of `mixed` must reach in it. The last ones are the product's own counters.
const EXPECTED: [(&str, &str); 20] = [
    (
        "request",
        "fails_before fails_after lands_late falsely_exists exists_after refused slow stalls",
    ),
    ("packet", "delayed dropped doubled reset"),
    (
        "episode",
        "outage throttling pause partition crash restart skew",
    ),
    (
        "done",
        "insert put bump remove add_node drop_node link raise touch pay put_node pin unpin file refile replace join note erase transfer levy audit \
         fork merge delete_branch cleanup optimize hand_out reshape load reload find match trace revert restore create_index drop_index backup consume",
    ),
    (
        "declined",
        "add_node drop_node link pay put_node pin transfer revert",
    ),
    (
        "in_doubt",
        "insert transfer merge fork delete_branch cleanup reshape load revert restore create_index backup",
    ),
    ("http", "put bump drop_node link revert audit find"),
    // `life` is a backstop: an actor serves one life, so a write meets the next before it is queued.
    (
        "refusals",
        "batch commit horizon schema fence idempotency_key",
    ),
    (
        "evictions",
        "idle capacity failed_refresh in_doubt tombstone closed",
    ),
    ("forwards", "answered returned unsent lost"),
    ("turns", "asked waited expired"),
    ("hedges", "won lost"),
    ("projection_refreshes", "incremental full"),
    ("checkpoints", "ok failed"),
    ("compactions", "landed obsolete failed"),
    ("index_updates", "ok failed"),
    ("cleanups", "ok failed"),
    (
        "commits",
        "write maintenance schema merge restore tombstone",
    ),
    ("peer_refusals", "handshake"),
    (
        "any",
        "lost_races reservations stand_backs peer_failures publish_retries store_retries checkpoint_waits index_waits batches_cut_by_author cleaned_objects",
    ),
];

/// Counts by `group name`.
#[derive(Debug, Default)]
pub struct Coverage(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

impl Coverage {
    /// Counts a value of an enum, by the name of its variant.
    pub fn reach(&self, group: &str, variant: impl Serialize) {
        let name = match serde_json::json!(variant) {
            Value::Object(fields) => fields.keys().cloned().collect(),
            other => other.as_str().unwrap_or_default().to_owned(),
        };
        self.counter(group, &name).fetch_add(1, Ordering::Relaxed);
    }

    /// The counts of all that is expected, the outcomes of these calls included.
    pub fn report(&self, records: &[Record]) -> BTreeMap<String, u64> {
        for record in records {
            match record.told {
                Told::Declined => self.reach("declined", record.op),
                Told::InDoubt(_) => self.reach("in_doubt", record.op),
                Told::Failed(_) => {}
                _ => self.reach("done", record.op),
            }
        }
        let expected = EXPECTED
            .iter()
            .flat_map(|(group, names)| names.split_whitespace().map(move |name| (group, name)));
        expected
            .map(|(group, name)| {
                (
                    format!("{group} {name}"),
                    self.counter(group, name).load(Ordering::Relaxed),
                )
            })
            .collect()
    }

    fn counter(&self, group: &str, name: &str) -> Arc<AtomicU64> {
        self.0
            .lock()
            .entry(format!("{group} {name}"))
            .or_default()
            .clone()
    }
}

impl Recorder for Coverage {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        let name = key
            .name()
            .trim_start_matches("ferryline_")
            .trim_end_matches("_total");
        Counter::from_arc(match key.labels().next() {
            Some(label) => self.counter(name, label.value()),
            None => self.counter("any", name),
        })
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}
