//! One run: make a store, measure a round trip, apply the load, and check.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferryline_protocol::{Error, MAIN, Result};
use futures::FutureExt;
use futures::future::join_all;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::chores::{CHORES, Chore};
use crate::cluster::Cluster;
use crate::faults::{Episode, Trouble};
use crate::history::History;
use crate::report::Run;
use crate::workload::{Op, Place};
use crate::world::World;
use crate::writer::Writer;
use crate::{Progress, Report, Simulation, Workload, check};

const ROUND_TRIP_SAMPLES: usize = 9;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// A call that is unanswered this many write timeouts after the load counts as stuck.
const PATIENCE: u32 = 30;

impl Simulation {
    /// Runs the test, calling `on_progress` a few times a second.
    pub async fn run(self, mut on_progress: impl FnMut(Progress)) -> Result<Report> {
        self.check()?;
        let (sender, mut progress) = mpsc::unbounded_channel();
        let running = match self.virtual_time {
            true => ferryline_actors::simulate(async move || {
                let world = Arc::new(World::new(self));
                let _counting = world
                    .options
                    .coverage
                    .then(|| metrics::set_default_local_recorder(&world.coverage));
                conduct(world.clone(), sender).await
            })
            .boxed(),
            false => conduct(Arc::new(World::new(self)), sender).boxed(),
        };
        let showing = async {
            while let Some(progress) = progress.recv().await {
                on_progress(progress);
            }
        };
        tokio::join!(running, showing).0
    }
}

async fn conduct(world: Arc<World>, progress: mpsc::UnboundedSender<Progress>) -> Result<Report> {
    let cluster = Arc::new(Cluster::create(world).await?);
    let (world, history) = (&cluster.world, Arc::new(History::default()));
    let raw = cluster
        .raw
        .get()
        .ok_or_else(|| Error::internal("no store"))?;
    let round_trip = measure_round_trip(&**raw).await?;
    set_up(&cluster, &history).await?;

    world.requests.store(0, Ordering::Relaxed);
    let stuck = apply_load(&cluster, &history, progress).await?;
    let requests = world.requests.load(Ordering::Relaxed);
    for store in cluster.stores().iter().filter(|_| stuck.is_empty()) {
        store.close().await?;
    }

    let records = std::mem::take(&mut *history.records.lock());
    let mut findings = check::check(&cluster, &records).await?;
    stuck
        .into_iter()
        .for_each(|fault| findings.verdict.add(fault));
    let location = world
        .options
        .location
        .as_ref()
        .map(|_| cluster.uri().to_owned());
    let run = Run {
        world: world.clone(),
        records,
        round_trip,
        requests,
    };
    Ok(Report::new(run, findings, location))
}

/// Makes the branches, and starts their actors.
async fn set_up(cluster: &Arc<Cluster>, history: &Arc<History>) -> Result<()> {
    let (options, stores) = (&cluster.world.options, cluster.stores());
    let mut janitor = Writer::new(cluster, history, options.writers);
    let homes = (0..options.branches).map(Place::Home);
    for home in homes.clone().skip(1) {
        stores[0].create_branch(String::from(home), MAIN).await?;
    }
    for home in homes {
        // It also gives each branch a commit of its own, by which the checker knows its life.
        if !janitor.aside(home, Op::OpenAccounts).await {
            let told = history.records.lock().pop().map(|record| record.told);
            return Err(Error::unavailable(format!(
                "the first write failed: {told:?}"
            )));
        }
    }
    Ok(())
}

/// Returns a complaint about each writer that got nowhere once the faults had stopped.
async fn apply_load(
    cluster: &Arc<Cluster>,
    history: &Arc<History>,

    progress: mpsc::UnboundedSender<Progress>,
) -> Result<Vec<String>> {
    let world = &cluster.world;
    let (start, options) = (*world.start.get_or_init(Instant::now), &world.options);
    let (end, mut tasks) = (start + options.duration, JoinSet::new());
    for number in 0..options.writers {
        let (mut writer, rate) = (Writer::new(cluster, history, number), options.rate);
        tasks.spawn(async move {
            match rate {
                Some(rate) => writer.open_loop(start, end, rate).await,
                None => writer.closed_loop(end).await,
            }
            sleep_until(end).await;
            (!writer.makes_progress().await)
                .then(|| format!("writer {number} cannot write though the faults have stopped"))
        });
    }
    if options.workload == Workload::Mixed {
        let hand_outs =
            std::iter::repeat_n::<Chore>(|_, _| Op::HandOut, options.coordinators as usize);
        for (number, chore) in (options.writers + 1..).zip(CHORES.into_iter().chain(hand_outs)) {
            let mut worker = Writer::new(cluster, history, number);
            tasks.spawn(async move { worker.do_chores(end, chore).map(|()| None).await });
        }
    }
    tasks.spawn(replace_on_time(cluster.clone(), start).map(|()| None));

    let deadline = end + world.settings.write_timeout.max(Duration::from_secs(10)) * PATIENCE;
    let (mut stuck, mut ticks) = (Vec::new(), tokio::time::interval(PROGRESS_INTERVAL));
    while Instant::now() < deadline {
        tokio::select! {
            biased;
            ended = tasks.join_next() => match ended {
                Some(complaint) => stuck.extend(complaint.unwrap_or_else(|panic| Some(panic.to_string()))),
                None => return Ok(stuck),
            },
            _ = ticks.tick() => {
                let [acked, failed] = [&history.acked, &history.failed].map(|count| count.load(Ordering::Relaxed));
                progress.send(Progress { elapsed: start.elapsed(), acked, failed }).ok();
            }
        }
    }
    stuck.push(format!(
        "{} writers never got an answer: {:?}",
        tasks.len(),
        history.unanswered.lock()
    ));
    Ok(stuck)
}

async fn replace_on_time(cluster: Arc<Cluster>, start: Instant) {
    let replace = async |episode: &Episode| {
        sleep_until(start + episode.during.start).await;
        match episode.trouble {
            Trouble::Crash(victim) => cluster.crash(victim),
            Trouble::Restart(victim) => cluster.restart(victim).await,
            _ => return,
        }
        cluster.world.coverage.reach("episode", episode.trouble);
    };
    join_all(Vec::from_iter(
        cluster.world.plan.episodes.iter().map(replace),
    ))
    .await;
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
