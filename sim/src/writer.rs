//! A client: it draws operations, sends them on time, and records what it is told.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rand::Rng;
use rand::rngs::SmallRng;
use tokio::time::{Instant, sleep, sleep_until};

use crate::call::Call;
use crate::chores::Chore;
use crate::cluster::Cluster;
use crate::history::{History, Record, Told};
use crate::rows;
use crate::workload::{Op, Place, Workload};
use crate::world::Stream;

/// Keeps a writer whose calls fail at once from spinning.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(10);
/// How often a call with an idempotency key is sent before its writer gives up.
const MAX_SENDS: usize = 4;
/// The first calls after the faults may still meet their aftermath.
const LAST_ATTEMPTS: usize = 5;

pub struct Writer {
    cluster: Arc<Cluster>,
    history: Arc<History>,
    number: u32,
    calls: u32,
    random: SmallRng,
}

impl Writer {
    pub fn new(cluster: &Arc<Cluster>, history: &Arc<History>, number: u32) -> Self {
        let random = cluster.world.random(Stream::Writer, number.into());
        Self {
            cluster: cluster.clone(),
            history: history.clone(),
            number,
            calls: 0,
            random,
        }
    }

    fn home(&self) -> Place {
        Place::Home(self.number % self.cluster.world.options.branches)
    }

    fn author(&self) -> Option<u32> {
        let authors = self.cluster.world.options.authors;
        (authors > 1).then(|| self.number % authors)
    }

    fn call(&mut self, place: Place, op: Op) -> Call {
        let options = &self.cluster.world.options;
        self.calls += 1;
        // A key would not hold across the lives of a side branch.
        let may_repeat = matches!(place, Place::Home(_))
            && !matches!(op, Op::Reshape | Op::Restore { .. } | Op::Consume);
        Call {
            id: u64::from(self.number) << 32 | u64::from(self.calls),
            place,
            op,
            author: self.author().map(rows::author),
            front: options
                .front
                .filter(|_| options.workload == Workload::Mixed && self.random.random_ratio(1, 3)),
            keyed: options.faults && may_repeat && self.random.random(),
            payloads: options.payloads(),
        }
    }

    fn next_call(&mut self) -> Call {
        let (options, home) = (&self.cluster.world.options, self.home());
        let (place, op) = options
            .workload
            .next(&mut self.random, home, options.keys.into());
        self.call(place, op)
    }

    /// Makes a call that is no part of the load. Returns false if it failed.
    pub async fn aside(&mut self, place: Place, op: Op) -> bool {
        let call = self.call(place, op);
        self.send(call, None).await
    }

    /// Waits for each answer before the next call.
    pub async fn closed_loop(&mut self, end: Instant) {
        while Instant::now() < end {
            let (call, due) = (self.next_call(), Instant::now());
            // An answer from the cache takes no virtual time.
            if !self.send(call, Some(due)).await || Instant::now() == due {
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }

    /// Sends its share of `rate` calls a second, however many are unanswered.
    pub async fn open_loop(&mut self, start: Instant, end: Instant, rate: f64) {
        let writers = self.cluster.world.options.writers as usize;
        let after = |nth: u64| Duration::try_from_secs_f64(nth as f64 / rate).ok();
        let turns = (u64::from(self.number)..).step_by(writers);
        let mut unanswered = FuturesUnordered::new();
        for due in turns.map_while(|nth| start.checked_add(after(nth)?).filter(|due| *due < end)) {
            let meanwhile = async {
                while unanswered.next().await.is_some() {}
                std::future::pending().await
            };
            tokio::select! {
                biased;
                () = sleep_until(due) => {}
                () = meanwhile => {}
            }
            let call = self.next_call();
            unanswered.push(self.send(call, Some(due)));
        }
        unanswered.count().await;
    }

    pub async fn do_chores(&mut self, end: Instant, next: Chore) {
        let longest_rest = self.cluster.world.options.duration / 10;
        while Instant::now() < end {
            let chore = next(&mut self.random, &self.history);
            self.aside(Place::MAIN, chore).await;
            sleep(self.random.random_range(Duration::ZERO..=longest_rest) + PAUSE_AFTER_FAILURE)
                .await;
        }
    }

    /// Whether it can still write, now that the faults have stopped.
    pub async fn makes_progress(&mut self) -> bool {
        if !self.cluster.world.options.faults && self.history.failed.load(Ordering::Relaxed) == 0 {
            return true;
        }
        for _ in 0..LAST_ATTEMPTS {
            if self.aside(self.home(), Op::Insert { rows: 1 }).await {
                return true;
            }
            sleep(self.cluster.world.settings.max_restart_backoff).await;
        }
        false
    }

    /// A call of the load is `due` at some time, and its latency counts from then.
    fn send(&self, call: Call, due: Option<Instant>) -> impl Future<Output = bool> + use<> {
        let (cluster, history, number) = (self.cluster.clone(), self.history.clone(), self.number);
        let author = self.author();
        async move {
            let (called, from) = (history.tick(), due.unwrap_or_else(Instant::now));
            let unanswered = cluster.world.options.faults.then_some(&history.unanswered);
            unanswered.map(|calls| calls.lock().insert(call.id, (call.place, call.op)));
            let told = persist(&cluster, number as usize, &call).await;
            unanswered.map(|calls| calls.lock().remove(&call.id));
            let record = Record {
                id: call.id,
                place: call.place,
                op: call.op,
                author,
                span: (called, history.tick()),
                due: cluster.world.time_of(from),
                took: from.elapsed(),
                measured: due.is_some(),
                told,
            };
            let is_sound = record.succeeded() || record.was_declined();
            history.add(record);
            is_sound
        }
    }
}

/// Sends a keyed call again blindly, each time to the next coordinator.
async fn persist(cluster: &Cluster, first: usize, call: &Call) -> Told {
    let mut doubts: Option<Vec<_>> = None;
    let mut sends = 0;
    loop {
        let told = cluster.call(first + sends, call).await;
        sends += 1;
        match &told {
            Told::InDoubt(commits) => doubts.get_or_insert_default().extend(commits),
            Told::Failed(error) if !crate::check::is_excusable(error, call.place) => return told,
            Told::Failed(_) => {}
            Told::Declined => return doubts.map_or(told, Told::InDoubt),
            _ => return told,
        }
        if !call.keyed || sends == MAX_SENDS {
            return doubts.map_or(told, Told::InDoubt);
        }
        sleep(PAUSE_AFTER_FAILURE).await;
    }
}
