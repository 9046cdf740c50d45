//! Sending writes, in a closed or an open loop, and timing them. Every system gets the same driver.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use hdrhistogram::Histogram;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::Outcome;

pub const WARM_UP: Duration = Duration::from_secs(2);
pub const WINDOW: Duration = Duration::from_secs(8);
/// How long after the end a write may still be answered. Only starved peers take longer.
const GRACE: Duration = Duration::from_secs(3);

/// One run. Its writes are numbered from 0, and only those that end inside the window are timed.
pub struct Tally {
    opens: Instant,
    pub sent: u64,
    /// The writes that failed or were never answered.
    pub unacknowledged: HashSet<u64>,
    pub first_error: Option<String>,
    pub per_second: Vec<u64>,
    micros: Histogram<u64>,
}

type Shared = Arc<Mutex<Tally>>;

impl Tally {
    fn start(window: Duration) -> Outcome<Shared> {
        Ok(Arc::new(Mutex::new(Self {
            opens: Instant::now() + WARM_UP,
            sent: 0,
            unacknowledged: HashSet::new(),
            first_error: None,
            per_second: vec![0; window.as_secs() as usize],
            micros: Histogram::new_with_max(3_600_000_000, 3)?,
        })))
    }

    fn send(&mut self) -> u64 {
        self.unacknowledged.insert(self.sent);
        self.sent += 1;
        self.sent - 1
    }

    fn answer(&mut self, number: u64, since: Instant, outcome: Outcome) {
        if let Err(error) = outcome {
            self.first_error.get_or_insert_with(|| error.to_string());
            return;
        }
        self.unacknowledged.remove(&number);
        let now = Instant::now();
        let second = now
            .checked_duration_since(self.opens)
            .map(|time| time.as_secs() as usize);
        if let Some(count) = second.and_then(|second| self.per_second.get_mut(second)) {
            *count += 1;
            self.micros
                .saturating_record((now - since).as_micros() as u64);
        }
    }

    pub fn rate(&self) -> f64 {
        self.micros.len() as f64 / self.per_second.len() as f64
    }

    pub fn latency(&self, quantile: f64) -> Duration {
        Duration::from_micros(self.micros.value_at_quantile(quantile))
    }

    /// Fails unless each acknowledged write is among the `stored` numbers once.
    pub fn check(&self, stored: impl IntoIterator<Item = u64>) -> Outcome {
        let mut copies = vec![0_u8; self.sent as usize];
        for number in stored {
            let count = copies
                .get_mut(number as usize)
                .ok_or("a row was never sent")?;
            *count = count.saturating_add(1);
        }
        let is_wrong =
            |number: &u64| copies[*number as usize] != 1 && !self.unacknowledged.contains(number);
        match (0..self.sent).find(is_wrong) {
            Some(number) => {
                Err(format!("write {number} is stored {} times", copies[number as usize]).into())
            }
            None => Ok(()),
        }
    }

    pub fn require_no_failure(&self) -> Outcome {
        match self.unacknowledged.len() {
            0 => Ok(()),
            count => Err(format!("{count} writes failed: {:?}", self.first_error).into()),
        }
    }
}

async fn finish(tally: Shared, mut tasks: JoinSet<()>, closes: Instant) -> Outcome<Tally> {
    while let Ok(Some(ended)) = timeout_at(closes + GRACE, tasks.join_next()).await {
        ended?;
    }
    tasks.shutdown().await;
    Ok(Arc::into_inner(tally)
        .ok_or("a writer is still running")?
        .into_inner())
}

/// Each writer sends its next write when the last is answered. `write` gets the writer and a number.
pub async fn closed_loop<F: Future<Output = Outcome> + Send>(
    writers: usize,
    window: Duration,
    write: impl Fn(usize, u64) -> F + Send + Sync + 'static,
) -> Outcome<Tally> {
    let (tally, write, mut tasks) = (Tally::start(window)?, Arc::new(write), JoinSet::new());
    let closes = tally.lock().opens + window;
    for writer in 0..writers {
        let (tally, write) = (tally.clone(), write.clone());
        tasks.spawn(async move {
            while let Some(since) = Some(Instant::now()).filter(|now| *now < closes) {
                let number = tally.lock().send();
                let outcome = write(writer, number).await;
                tally.lock().answer(number, since, outcome);
            }
        });
    }
    finish(tally, tasks, closes).await
}

/// Sends `rate` writes a second whatever is answered. Each is timed from when it was due.
pub async fn open_loop<F: Future<Output = Outcome> + Send + 'static>(
    rate: f64,
    window: Duration,
    write: impl Fn(usize, u64) -> F,
) -> Outcome<Tally> {
    let (tally, began, mut tasks) = (Tally::start(window)?, Instant::now(), JoinSet::new());
    let closes = tally.lock().opens + window;
    let schedule = (0..).map(|sent: u32| began + Duration::from_secs_f64(f64::from(sent) / rate));
    for due in schedule.take_while(|due| *due < closes) {
        if due > Instant::now() {
            sleep_until(due).await;
        }
        let (tally, number) = (tally.clone(), tally.lock().send());
        let writing = write(0, number);
        tasks.spawn(async move {
            let outcome = writing.await;
            tally.lock().answer(number, due, outcome);
        });
        tasks.try_join_next().transpose()?;
    }
    finish(tally, tasks, closes).await
}
