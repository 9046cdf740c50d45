//! A metrics recorder that tests can read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use metrics::{Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, SharedString, Unit};
use parking_lot::Mutex;

/// Every series of this process.
static SERIES: Mutex<BTreeMap<String, Arc<AtomicU64>>> = Mutex::new(BTreeMap::new());

/// The series whose next use panics, on whichever thread that is.
static TRAP: Mutex<Option<String>> = Mutex::new(None);

#[derive(Default, Clone)]
pub struct Recorder {
    entries: Arc<AtomicU64>,
    prepares: Arc<AtomicU64>,
}

struct Samples(Arc<AtomicU64>);

impl HistogramFn for Samples {
    fn record(&self, _: f64) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

impl Recorder {
    /// Runs `test` in a process of its own, where no other test moves its metrics.
    pub fn isolated<F: Future<Output = ()>>(test: impl FnOnce(Self) -> F) {
        const MARKER: &str = "FERRYLINE_TEST_ISOLATED";
        if std::env::var_os(MARKER).is_some() {
            let recorder = Self::default();
            assert!(metrics::set_global_recorder(recorder.clone()).is_ok());
            return super::run(test(recorder));
        }
        let name = std::thread::current().name().unwrap().to_owned();
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let output = child.args(["--exact", &name]).env(MARKER, "1").output();
        let printed = String::from_utf8(output.unwrap().stdout).unwrap();
        assert!(
            printed.contains("ok. 1 passed"),
            "{}",
            printed.replace("test result", "child")
        );
    }

    /// A counter, or how many samples a histogram has. Name it as in `writes_total{ok}`.
    pub fn count(&self, series: &str) -> u64 {
        let all = SERIES.lock();
        all.get(series).map_or(0, |s| s.load(Ordering::Relaxed))
    }

    pub fn gauge(&self, series: &str) -> f64 {
        f64::from_bits(self.count(series))
    }

    /// Waits for what an actor counts after it has answered.
    pub async fn reaches(&self, series: &str, count: u64) {
        while self.count(series) < count {
            tokio::task::yield_now().await;
        }
    }

    /// Makes the next use of a series panic. That is a way to a panic on an actor's own thread.
    pub fn trap(&self, series: &str) {
        *TRAP.lock() = Some(series.to_owned());
    }

    /// How many entries have joined a queue under this recorder.
    pub fn entries(&self) -> u64 {
        self.entries.load(Ordering::Relaxed)
    }

    /// How many preparations have begun under this recorder.
    pub fn prepares(&self) -> u64 {
        self.prepares.load(Ordering::Relaxed)
    }

    fn series(&self, key: &Key) -> Arc<AtomicU64> {
        let name = key.name().trim_start_matches("ferryline_").to_owned();
        match &*name {
            "queue_bytes" => self.entries.fetch_add(1, Ordering::Relaxed),
            "prepares_total" => self.prepares.fetch_add(1, Ordering::Relaxed),
            _ => 0,
        };
        let labels = key.labels().map(|label| format!("{{{}}}", label.value()));
        let series = name + &labels.collect::<String>();
        let is_trapped = TRAP.lock().take_if(|trapped| *trapped == series).is_some();
        assert!(!is_trapped, "injected panic");
        SERIES.lock().entry(series).or_default().clone()
    }
}

impl metrics::Recorder for Recorder {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.series(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.series(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(Arc::new(Samples(self.series(key))))
    }
}
