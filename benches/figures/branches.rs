//! Cleaning up and listing a store of many idle branches.

use std::sync::Arc;
use std::time::Instant;

use ferryline::MAIN;
use futures::{StreamExt, TryStreamExt, stream};

use crate::counter::Counter;
use crate::site::Medium;
use crate::targets::Goal::Within;
use crate::targets::Targets;
use crate::{Outcome, median, rows};

const BRANCHES: usize = 2000;

pub async fn run(targets: &mut Targets) -> Outcome {
    let (medium, counter) = (Medium::s3()?, Arc::new(Counter::default()));
    let (site, round_trip) = (medium.site()?, medium.round_trip().await?);
    rows::fill(&site, 1000).await?;
    let store = site.builder().open().await?;
    let forks =
        stream::iter(0..BRANCHES).map(|number| store.create_branch(format!("b{number}"), MAIN));
    forks.buffer_unordered(64).try_collect::<Vec<_>>().await?;
    store.close().await?;
    let store = counter.around(site.builder()).open().await?;
    for (work, cleanup) in [
        ("", store.cleanup()),
        (
            ", by age",
            store
                .cleanup()
                .older_than(std::time::Duration::from_secs(3600)),
        ),
    ] {
        counter.take();
        assert_eq!(cleanup.await?.objects, 0);
        targets.add(
            format!("A cleanup of 2,000 idle branches that removes nothing{work}"),
            Within(5000.0, "requests"),
            counter.take().requests.len() as f64,
        );
    }
    let (mut times, mut listed, mut after) = (Vec::new(), 0, Some(String::new()));
    while let Some(last) = after {
        let began = Instant::now();
        let page = store.list_branches().after(last).limit(50).await?;
        times.push(began.elapsed());
        (listed, after) = (listed + page.branches.len(), page.next);
    }
    assert_eq!(listed, BRANCHES + 1);
    targets.add(
        "A page of 50 of those branches",
        Within(5.0, "RT"),
        median(&mut times).div_duration_f64(round_trip),
    );
    Ok(store.close().await?)
}
