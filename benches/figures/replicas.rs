//! Servers with default settings that share one branch, on an S3 server behind a delaying proxy.

use std::time::Duration;

use ferryline::Store;
use futures::future::try_join_all;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep};

use crate::drive::{Tally, WARM_UP, WINDOW, closed_loop};
use crate::fleet::{Balancer, Replica, command, request};
use crate::site::{Medium, Site};
use crate::targets::{Goal, Targets};
use crate::{Outcome, rows};

const WRITERS: usize = 48;
/// Between the steps of a rolling restart.
const REST: Duration = Duration::from_millis(1500);

struct Fleet {
    site: Site,
    store: Store,
    replicas: Vec<Replica>,
    balancer: Balancer,
}

impl Fleet {
    async fn start(medium: Medium, size: usize) -> Outcome<Self> {
        let (site, balancer) = (medium.site()?, Balancer::new()?);
        let store = site.create("").await?;
        let replicas = try_join_all((0..size).map(|_| Replica::start(&site))).await?;
        try_join_all(replicas.iter().map(|replica| balancer.add(replica))).await?;
        Ok(Self {
            site,
            store,
            replicas,
            balancer,
        })
    }

    /// Runs the writers beside `meanwhile`, which starts with the window. It fails unless every write
    /// was acknowledged, and is stored once.
    async fn run(
        mut self,
        (work, writers, window): (&str, usize, Duration),
        meanwhile: impl AsyncFnOnce(&mut Self) -> Outcome,
    ) -> Outcome<Tally> {
        let balancer = self.balancer.clone();
        let load = closed_loop(writers, window, move |_, number| balancer.write(number));
        let beside = async {
            sleep(WARM_UP).await;
            meanwhile(&mut self).await
        };
        let (tally, ()) = tokio::try_join!(load, beside)?;
        let [p50, p99, longest] = [0.5, 0.99, 1.0].map(|quantile| tally.latency(quantile));
        println!(
            "| {work} | {:.0} | {p50:.0?} | {p99:.0?} | {longest:.0?} |",
            tally.rate()
        );
        rows::checked(&self.site, self.store, tally).await
    }

    async fn publisher(&self) -> Outcome<usize> {
        let commits = try_join_all(
            self.replicas
                .iter()
                .map(|replica| self.balancer.commits_of(replica)),
        )
        .await?;
        Ok((0..commits.len())
            .max_by_key(|at| commits[*at])
            .ok_or("no server")?)
    }

    /// The publisher's own clients are moved away first, since it is the others' wait that counts.
    async fn signal_the_publisher(&mut self, signal: &str) -> Outcome {
        let publisher = &self.replicas[self.publisher().await?];
        self.balancer.remove(publisher).await;
        sleep(REST).await;
        publisher.signal(signal).await
    }

    /// The publisher goes first. It may hand over to any of those that are still to go.
    async fn restart_all(&mut self) -> Outcome {
        let first = self.publisher().await?;
        self.replicas.rotate_left(first);
        for replica in &mut self.replicas {
            self.balancer.remove(replica).await;
            replica.stop().await?;
            *replica = Replica::start(&self.site).await?;
            self.balancer.add(replica).await?;
            sleep(REST).await;
        }
        Ok(())
    }

    /// One after another, for the whole window. Each must share its commit.
    async fn run_commands(&mut self) -> Outcome {
        let (end, mut numbers) = (Instant::now() + WINDOW - REST / 2, rows::FILLED_FROM..);
        while let Some(number) = numbers.next().filter(|_| Instant::now() < end) {
            let mut child = command(&self.site, &["write", "-"]).spawn()?;
            child
                .stdin
                .take()
                .ok_or("no input")?
                .write_all(request(number).as_bytes())
                .await?;
            let receipt: Value = serde_json::from_slice(&child.wait_with_output().await?.stdout)?;
            let commit = self
                .store
                .commit(receipt["commit"].as_str().ok_or("no commit")?.parse()?)
                .await?;
            if commit.writes < 2 {
                return Err("a command's write had a commit of its own".into());
            }
        }
        Ok(())
    }
}

pub async fn run(targets: &mut Targets) -> Outcome {
    let medium = Medium::s3()?;
    let round_trip = medium.round_trip().await?;
    let trips = |tally: &Tally, quantile| tally.latency(quantile).div_duration_f64(round_trip);
    let (fleet, calm) = (
        |size| Fleet::start(medium, size),
        async |_: &mut Fleet| Ok(()),
    );
    println!(
        "RT is {round_trip:.1?}.\n\n| Work | Writes/s | p50 | p99 | Longest |\n|---|---|---|---|---|"
    );

    let one = fleet(1)
        .await?
        .run(("One server", WRITERS, WINDOW), calm)
        .await?;
    let share = |least| Goal::Share(least, "one server");
    let four = fleet(4).await?.run(("Four", WRITERS, WINDOW), calm).await?;
    targets.add(
        "48 writers over four servers",
        share(0.8),
        four.rate() / one.rate(),
    );
    targets.add("Their p99", Goal::Within(4.0, "RT"), trips(&four, 0.99));
    let sixteen = fleet(16)
        .await?
        .run(("Sixteen", WRITERS, WINDOW), calm)
        .await?;
    targets.add(
        "48 writers over sixteen servers",
        share(0.5),
        sixteen.rate() / one.rate(),
    );
    let round = fleet(4)
        .await?
        .run(
            ("Four, and one client that goes round them", 1, WINDOW),
            calm,
        )
        .await?;
    targets.add(
        "One client that goes round four servers, p50",
        Goal::Within(1.5, "RT"),
        trips(&round, 0.5),
    );

    for (signal, state) in [("STOP", "frozen"), ("KILL", "killed")] {
        let work = format!("Four, and the publisher is {state}");
        let signalling = async |fleet: &mut Fleet| fleet.signal_the_publisher(signal).await;
        let tally = fleet(4)
            .await?
            .run((&work, WRITERS, WINDOW), signalling)
            .await?;
        targets.add(
            format!("{work}: the longest wait"),
            Goal::Within(3.0, "s"),
            tally.latency(1.0).as_secs_f64(),
        );
    }
    let rolling = fleet(4)
        .await?
        .run(
            ("Four, in a rolling restart", WRITERS, 2 * WINDOW),
            Fleet::restart_all,
        )
        .await?;
    targets.add(
        "A rolling restart of four: the longest wait",
        Goal::Within(10.0, "RT"),
        trips(&rolling, 1.0),
    );
    let beside = fleet(1)
        .await?
        .run(
            ("One, beside commands that write", WRITERS, WINDOW),
            Fleet::run_commands,
        )
        .await?;
    targets.add(
        "A server beside commands that write",
        share(0.9),
        beside.rate() / one.rate(),
    );
    Ok(())
}
