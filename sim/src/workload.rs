//! What the writers send: one new row at a time, each waiting for its receipt.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ferryline_actors::Branch;
use ferryline_protocol::{CommitId, Error, ErrorCode, Result, Write};
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

pub const SCHEMA: &str = r#"
[node.Event]
key = ["id"]
[node.Event.columns]
id = "int64"
payload = "string"
"#;

/// Keeps a writer whose writes fail at once from spinning.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(10);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub id: i64,
    pub payload: String,
}

impl Event {
    /// The row that a writer sends as its `sequence`th write. The seed fixes its content.
    pub fn new(seed: u64, writer: u32, sequence: u32) -> Self {
        let id = u64::from(writer) << 32 | u64::from(sequence);
        let mut random = SmallRng::seed_from_u64(seed ^ id);
        Self {
            id: id as i64,
            payload: format!("{:016x}{:016x}", random.next_u64(), random.next_u64()),
        }
    }

    pub fn writer_and_sequence(&self) -> (u32, u32) {
        ((self.id >> 32) as u32, self.id as u32)
    }
}

/// What a writer was told about one write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Told {
    Committed,
    NotCommitted,
    InDoubt,
}

/// What all the writers have seen so far.
pub struct Tally {
    pub acked: AtomicU64,
    pub failed: AtomicU64,
    pub receipts: Mutex<Receipts>,
}

pub struct Receipts {
    pub micros: Histogram<u64>,
    pub commits: HashSet<CommitId>,
    pub first_error: Option<Error>,
}

impl Tally {
    pub fn new() -> Result<Self> {
        let receipts = Receipts {
            micros: Histogram::new(3).map_err(Error::internal)?,
            commits: HashSet::new(),
            first_error: None,
        };
        Ok(Self {
            acked: AtomicU64::new(0),
            failed: AtomicU64::new(0),
            receipts: Mutex::new(receipts),
        })
    }

    fn record(&self, outcome: Result<CommitId>, took: Duration) -> Told {
        let mut receipts = self.receipts.lock();
        match outcome {
            Ok(commit) => {
                self.acked.fetch_add(1, Ordering::Relaxed);
                receipts.commits.insert(commit);
                // The histogram grows to fit any value.
                receipts.micros.record(took.as_micros() as u64).ok();
                Told::Committed
            }
            Err(error) => {
                self.failed.fetch_add(1, Ordering::Relaxed);
                let code = error.code();
                receipts.first_error.get_or_insert(error);
                match code {
                    ErrorCode::InDoubt => Told::InDoubt,
                    _ => Told::NotCommitted,
                }
            }
        }
    }
}

pub struct Writer {
    pub branch: Branch,
    pub seed: u64,
    pub number: u32,
    pub tally: Arc<Tally>,
}

impl Writer {
    /// Writes until `end`, and returns what it was told, in order.
    pub async fn run(self, end: Instant) -> Vec<Told> {
        let mut history = Vec::new();
        while Instant::now() < end {
            let event = Event::new(self.seed, self.number, history.len() as u32);
            let sent = Instant::now();
            let receipt = self.branch.write(Write::new().insert("Event", event)).await;
            let told = self.tally.record(receipt.map(|r| r.commit), sent.elapsed());
            history.push(told);
            if told != Told::Committed {
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
        history
    }
}
