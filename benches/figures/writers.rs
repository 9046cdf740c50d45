//! Closed-loop writers of one row each, on Ferryline and on its peers.

use std::collections::BTreeMap;
use std::time::Duration;

use ferryline::http::Server;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::drive::{Tally, WINDOW, closed_loop};
use crate::peers::{self, Stock};
use crate::site::{Medium, Site};
use crate::targets::Goal::{Share, Times, Within};
use crate::targets::Targets;
use crate::{EXPRESS_LATENCY, LATENCY, Outcome, chart, rows};
use System::*;

const FEW: [usize; 3] = [1, 8, 64];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum System {
    Ferryline,
    OverHttp,
    GroupCommitOff,
    Append,
    MergeInsert,
    MemWal,
    Delta,
    SlateDb,
    AnAuthorEach,
}

struct Figures {
    rate: f64,
    unacknowledged: usize,
    /// The median and the 99th percentile.
    latency: Option<[Duration; 2]>,
}

impl System {
    fn name(self) -> &'static str {
        match self {
            Ferryline => "Ferryline",
            OverHttp => "Ferryline over HTTP",
            GroupCommitOff => "Ferryline, group commit off",
            Append => "Lance append",
            MergeInsert => "Lance merge-insert",
            MemWal => "Lance MemWAL",
            Delta => "delta-rs append",
            SlateDb => "SlateDB put",
            AnAuthorEach => "Ferryline, an author each",
        }
    }

    async fn measure(self, site: &Site, writers: usize) -> Outcome<Figures> {
        let tally = match self {
            Ferryline => rows::inserts(site, site.create("").await?, writers, WINDOW).await?,
            AnAuthorEach => an_author_each(site, writers).await?,
            OverHttp => over_http(site, writers, WINDOW).await?,
            GroupCommitOff => {
                let store = site.create("max_batch_writes = 1\nhorizon = 0").await?;
                rows::inserts(site, store, writers, WINDOW).await?
            }
            Append => peers::stock(site, Stock::Append, writers).await?,
            MergeInsert => peers::stock(site, Stock::MergeInsert, writers).await?,
            MemWal => peers::mem_wal(site, writers).await?,
            Delta | SlateDb => {
                let peer = if self == Delta { "delta" } else { "slatedb" };
                let (rate, unacknowledged) = peers::python(site, peer, writers).await?;
                return Ok(Figures {
                    rate,
                    unacknowledged,
                    latency: None,
                });
            }
        };
        Ok(Figures {
            rate: tally.rate(),
            unacknowledged: tally.unacknowledged.len(),
            latency: Some([0.5, 0.99].map(|quantile| tally.latency(quantile))),
        })
    }
}

async fn an_author_each(site: &Site, writers: usize) -> Outcome<Tally> {
    let store = site.create("").await?;
    let main = store.branch(ferryline::MAIN);
    let write = move |writer, number| {
        let (main, write) = (
            main.clone(),
            rows::insert(number).author(format!("writer-{writer}")),
        );
        async move { Ok(main.write(write).await.map(drop)?) }
    };
    rows::checked(site, store, closed_loop(writers, WINDOW, write).await?).await
}

/// The clients share the server's process and cores.
async fn over_http(site: &Site, writers: usize, window: Duration) -> Outcome<Tally> {
    let (store, stop) = (site.create("").await?, CancellationToken::new());
    let server = Server::builder(store.clone()).bind("127.0.0.1:0")?;
    let (url, client) = (
        format!("http://{}/v1/write", server.address()),
        reqwest::Client::builder().no_proxy().build()?,
    );
    let serving = tokio::spawn(server.run_until(stop.clone().cancelled_owned()));
    let write = move |_, number| {
        let body = json!({"ops": [{"op": "insert", "type": "Row", "rows": [rows::row(number)]}]});
        let sending = client
            .post(&url)
            .header("content-type", "application/json")
            .body(body.to_string())
            .send();
        async move { Ok(sending.await?.error_for_status()?.bytes().await.map(drop)?) }
    };
    let tally = closed_loop(writers, window, write).await?;
    stop.cancel();
    serving.await??;
    rows::checked(site, store, tally).await
}

/// The runs on one medium.
struct Race {
    medium: Medium,
    round_trip: Duration,
    runs: BTreeMap<(System, usize), Figures>,
}

impl Race {
    async fn on(medium: Medium) -> Outcome<Self> {
        let round_trip = medium.round_trip().await?;
        if !matches!(medium, Medium::Disk) {
            println!("RT is {round_trip:.1?}.\n");
        }
        println!(
            "| System | Writers | Writes/s | p50 | p99 | Failed or starved |\n|---|---|---|---|---|---|"
        );
        Ok(Self {
            medium,
            round_trip,
            runs: BTreeMap::new(),
        })
    }

    async fn run(&mut self, systems: &[System], crowds: &[usize]) -> Outcome {
        for (&system, &writers) in systems
            .iter()
            .flat_map(|system| crowds.iter().map(move |writers| (system, writers)))
        {
            let run = system.measure(&self.medium.site()?, writers).await?;
            let [p50, p99] = run.latency.map_or_else(Default::default, |times| {
                times.map(|time| format!("{time:.1?}"))
            });
            println!(
                "| {} | {writers} | {:.1} | {p50} | {p99} | {} |",
                system.name(),
                run.rate,
                run.unacknowledged
            );
            self.runs.insert((system, writers), run);
        }
        Ok(())
    }

    fn rate(&self, system: System, writers: usize) -> f64 {
        self.runs[&(system, writers)].rate
    }

    fn limit(&self, writers: usize) -> f64 {
        writers as f64 / self.round_trip.as_secs_f64()
    }

    fn lone_median(&self, system: System) -> f64 {
        (self.runs[&(system, 1)].latency)
            .map_or(f64::NAN, |[p50, _]| p50.div_duration_f64(self.round_trip))
    }

    fn draw(&self, title: &str, file: &str) -> Outcome {
        let mut lines: BTreeMap<System, Vec<(f64, f64)>> = BTreeMap::new();
        for ((system, writers), run) in self
            .runs
            .iter()
            .filter(|((system, _), _)| *system != AnAuthorEach)
        {
            lines
                .entry(*system)
                .or_default()
                .push((*writers as f64, run.rate));
        }
        let lines = lines.into_iter().map(|(system, points)| chart::Line {
            name: system.name(),
            colour: system as usize,
            points,
        });
        chart::draw(file, title, self.limit(1), &lines.collect::<Vec<_>>())
    }
}

pub async fn injected(targets: &mut Targets) -> Outcome {
    let mut race = Race::on(Medium::Injected).await?;
    race.run(&[Ferryline], &[1, 8, 64, 1024, 16_384]).await?;
    race.run(
        &[OverHttp, GroupCommitOff, Append, MergeInsert, MemWal],
        &FEW,
    )
    .await?;
    race.run(&[MemWal], &[1024, 16_384]).await?;
    race.run(&[AnAuthorEach], &[64]).await?;
    let figure = race.rate(AnAuthorEach, 64) / race.rate(Ferryline, 64);
    targets.add("64 authors", Share(0.85, "the rate of one"), figure);
    targets.add(
        "1 writer, p50",
        Within(1.2, "RT"),
        race.lone_median(Ferryline),
    );
    for (writers, share) in [(8, 0.8), (64, 0.8), (1024, 0.75), (16_384, 0.25)] {
        let figure = race.rate(Ferryline, writers) / race.limit(writers);
        targets.add(
            format!("{writers} writers"),
            Share(share, "the limit"),
            figure,
        );
    }
    let figure = race.rate(OverHttp, 64) / race.rate(Ferryline, 64);
    targets.add(
        "64 writers over HTTP",
        Share(0.75, "the embedded rate"),
        figure,
    );
    race.draw("In memory, with 30 ms added to each request", "injected")
}

/// Ferryline alone where the cores are the limit, which is the run to profile.
pub async fn crowds() -> Outcome {
    let mut race = Race::on(Medium::Injected).await?;
    race.run(&[Ferryline], &[1024, 16_384]).await
}

pub async fn minio(targets: &mut Targets) -> Outcome {
    let mut race = Race::on(Medium::s3()?).await?;
    race.run(
        &[
            Ferryline,
            OverHttp,
            GroupCommitOff,
            Append,
            MergeInsert,
            MemWal,
            Delta,
            SlateDb,
        ],
        &FEW,
    )
    .await?;
    race.run(&[Ferryline, MemWal, SlateDb], &[1024]).await?;
    for (ours, way) in [(Ferryline, "MinIO"), (OverHttp, "MinIO, over HTTP")] {
        targets.add(
            format!("{way}, 1 writer, p50"),
            Within(1.4, "RT"),
            race.lone_median(ours),
        );
        for (writers, peer, times) in [(8, Append, 20.0), (64, SlateDb, 1.0), (64, MemWal, 1.0)] {
            let figure = race.rate(ours, writers) / race.rate(peer, writers);
            targets.add(
                format!("{way}, {writers} writers"),
                Times(times, peer.name()),
                figure,
            );
        }
    }
    let figure = race.rate(OverHttp, 64) / race.limit(64);
    targets.add(
        "MinIO, over HTTP, 64 writers",
        Share(0.8, "the limit"),
        figure,
    );
    race.draw("MinIO, with 30 ms added to each round trip", "minio")
}

pub async fn express() -> Outcome {
    let mut race = Race::on(Medium::s3_with(|| EXPRESS_LATENCY)?).await?;
    race.run(&[Ferryline, OverHttp, MemWal, SlateDb], &[1, 64])
        .await?;
    race.run(&[Ferryline, MemWal, SlateDb], &[1024]).await
}

/// Log-normal jitter with a median of 10 ms and a sigma of 0.8, and S3's rare stalls.
fn with_a_slow_tail() -> Duration {
    let [radius, angle]: [f64; 2] = rand::random();
    let normal = (-2.0 * (1.0 - radius).ln()).sqrt() * (std::f64::consts::TAU * angle).cos();
    let stall = match rand::random_range(0..1000) {
        0 => 3000,
        1..=10 => 300,
        _ => 0,
    };
    LATENCY + Duration::from_millis(10).mul_f64((0.8 * normal).exp()) + Duration::from_millis(stall)
}

/// It runs for long enough to meet the rarest stall a few times.
pub async fn stalls(targets: &mut Targets) -> Outcome {
    let medium = Medium::s3_with(with_a_slow_tail)?;
    let (round_trip, writers) = (medium.round_trip().await?, 64);
    let tally = over_http(&medium.site()?, writers, 15 * WINDOW).await?;
    let [p50, p99] = [0.5, 0.99].map(|quantile| tally.latency(quantile));
    println!(
        "RT is {round_trip:.1?}: {:.0} writes/s, p50 {p50:.1?}, p99 {p99:.1?}.",
        tally.rate()
    );
    let figure = tally.rate() * round_trip.as_secs_f64() / writers as f64;
    targets.add(
        "MinIO with a slow tail, over HTTP, 64 writers",
        Share(0.7, "the limit"),
        figure,
    );
    targets.add(
        "The same, p99",
        Within(5.0, "RT"),
        p99.div_duration_f64(round_trip),
    );
    Ok(())
}

pub async fn disk(targets: &mut Targets) -> Outcome {
    let mut race = Race::on(Medium::Disk).await?;
    race.run(&[Ferryline, Append], &[8, 64]).await?;
    for (writers, times) in [(8, 10.0), (64, 60.0)] {
        let figure = race.rate(Ferryline, writers) / race.rate(Append, writers);
        targets.add(
            format!("Local disk with fsync, {writers} writers"),
            Times(times, Append.name()),
            figure,
        );
    }
    Ok(())
}
