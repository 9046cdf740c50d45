//! Recall on awkward vectors, and what a search reads.

use std::collections::HashSet;

use ferryline::Metric;
use rand::prelude::*;

use super::*;

const LENGTH: usize = 16;
const ROWS: u64 = 8000;
const POINTS: &str = "node.Doc = { key = ['id'], columns = { id = 'int64', v = 'vector<16>' } }";

type Shape = fn(u64) -> Vec<f32>;

fn noise(seed: u64) -> Vec<f32> {
    let mut random = SmallRng::seed_from_u64(seed);
    (0..LENGTH)
        .map(|_| random.random_range(-1.0..1.0))
        .collect()
}

fn mapped(seed: u64, change: impl Fn(usize, f32) -> f32) -> Vec<f32> {
    noise(seed)
        .into_iter()
        .enumerate()
        .map(|(place, number)| change(place, number))
        .collect()
}

fn clustered(id: u64, apart: f32, from: f32) -> Vec<f32> {
    let centre = noise(!(id % 10));
    mapped(id, |place, number| from + apart * centre[place] + number)
}

fn points(ids: Range<u64>, shape: Shape) -> Write {
    Write::new().insert(
        "Doc",
        Vec::from_iter(ids.map(|id| json!({"id": id, "v": shape(id)}))),
    )
}

fn distance(metric: Metric, one: &[f32], other: &[f32]) -> f64 {
    let sum = |one: &[f32], other: &[f32], term: fn(f64, f64) -> f64| -> f64 {
        one.iter()
            .zip(other)
            .map(|(a, b)| term((*a).into(), (*b).into()))
            .sum()
    };
    let dot = |one, other| sum(one, other, |a, b| a * b);
    match metric {
        Metric::Cosine => -dot(one, other) / dot(other, other).sqrt(),
        Metric::Dot => -dot(one, other),
        _ => sum(one, other, |a, b| (a - b) * (a - b)),
    }
}

async fn with_an_index(site: &Site, shape: Shape, metric: Metric) -> Handle {
    let handle = site.create_with(POINTS).await;
    handle.write(points(0..ROWS, shape)).await;
    let index = handle
        .main
        .create_index(Index::new("Doc", "v", IndexKind::Vector).metric(metric))
        .await;
    assert_eq!(index.unwrap().unindexed_rows, 0);
    handle
}

/// At 10, for queries like the rows, among those whose id is a multiple of `step`.
async fn recall(handle: &Handle, shape: Shape, metric: Metric, step: usize) -> f64 {
    let (rows, mut hits) = (
        Vec::from_iter((0..ROWS).step_by(step).map(|id| (id, shape(id)))),
        0,
    );
    for query in (ROWS..ROWS + 20).map(shape) {
        let mut all = Vec::from_iter(
            rows.iter()
                .map(|(id, row)| (distance(metric, &query, row), *id)),
        );
        all.select_nth_unstable_by(10, |one, other| one.0.total_cmp(&other.0));
        let search = Search::vector("Doc", "v", query).columns(["id"]);
        let found = HashSet::<_>::from_iter(
            handle
                .found(if step > 1 {
                    search.filter(format!("id % {step} = 0"))
                } else {
                    search
                })
                .await,
        );
        hits += all[..10]
            .iter()
            .filter(|(_, id)| found.contains(id))
            .count();
    }
    hits as f64 / 200.0
}

fn assert_recall(shape: Shape, metrics: &[Metric], steps: &[usize]) {
    for &metric in metrics {
        run(async {
            let handle = with_an_index(&Site::memory(), shape, metric).await;
            for &step in steps {
                let recall = recall(&handle, shape, metric, step).await;
                assert!(recall >= 0.95, "{recall} under {metric}, one row in {step}");
            }
        });
    }
}

#[test]
fn without_any_structure() {
    assert_recall(noise, &[Metric::L2, Metric::Cosine, Metric::Dot], &[1]);
}

#[test]
fn with_outliers() {
    assert_recall(
        |id| {
            mapped(id, |_, number| {
                if id % 1000 == 77 {
                    100.0 * number
                } else {
                    number
                }
            })
        },
        &[Metric::L2, Metric::Dot],
        &[1],
    );
}

#[test]
fn with_sentinels() {
    assert_recall(
        |id| {
            mapped(id, |place, number| {
                if id % 40 == place as u64 {
                    -9999.0
                } else {
                    number
                }
            })
        },
        &[Metric::L2],
        &[1],
    );
    assert_recall(
        |id| {
            mapped(id, |place, number| {
                if id % 50 == 0 && place == 0 {
                    f32::MAX
                } else {
                    number
                }
            })
        },
        &[Metric::L2],
        &[1],
    );
}

#[test]
fn with_dimensions_of_different_scales() {
    assert_recall(
        |id| mapped(id, |place, number| number * 3_f32.powi(place as i32 - 8)),
        &[Metric::L2],
        &[1],
    );
}

#[test]
fn in_tight_clusters_far_from_the_origin() {
    assert_recall(|id| clustered(id, 1000.0, 10_000.0), &[Metric::L2], &[1]);
}

#[test]
fn under_filters_that_leave_a_far_cluster_or_a_few_rows() {
    assert_recall(
        |id| clustered(id, 5.0, 0.0),
        &[Metric::L2],
        &[1, 2, 5, 10, 101],
    );
}

#[test]
fn a_warm_search_reads_nothing_but_the_probe_whatever_is_unindexed() {
    run(async {
        let site = Site::memory()
            .with(countable)
            .with(|s| s.index_lag_rows = 1 << 20);
        with_an_index(&site, noise, Metric::L2)
            .await
            .write_a_file(points(ROWS..2 * ROWS, noise))
            .await;
        let reader = site.open().await;
        for query in 0..3 {
            reader.tap.take();
            assert_eq!(
                reader
                    .found(Search::vector("Doc", "v", noise(query * ROWS / 2)).filter("id >= 0"))
                    .await[0],
                query * ROWS / 2
            );
            let requests = reader.tap.take();
            assert!(query < 2 || requests.len() == 1, "{requests:?}");
        }
    });
}

#[test]
fn a_table_that_outgrows_the_cache_gives_the_same_answers() {
    run(async {
        let site = Site::memory();
        let roomy = indexed(&site).await;
        roomy.write(docs(590..620).delete("Doc", [7])).await;
        let cramped = site
            .clone()
            .with(|s| s.search_cache_bytes = 1000)
            .open()
            .await;
        for search in [
            near(7),
            near(7).filter("year = 7"),
            about("ferry").filter("year BETWEEN 2 AND 9 AND id > 500"),
        ] {
            assert_eq!(
                cramped.found(search.clone()).await,
                roomy.found(search).await
            );
        }
    });
}

#[test]
fn writers_that_outrun_the_index_wait_for_it() {
    Recorder::isolated(async |metrics| {
        let site = Site::memory()
            .with(|s| (s.stage_bytes, s.fragment_bytes, s.index_lag_rows) = (1, 32 << 10, 256));
        let handle = site.create_with(POINTS).await;
        handle
            .main
            .create_index(Index::new("Doc", "v", IndexKind::Vector))
            .await
            .unwrap();
        // The build in the background never ends.
        let mut stuck = handle.tap.hold(When::Before, first(of_indexes));
        handle.write(points(0..500, noise)).await;
        stuck.reached(1).await;
        for start in (500..ROWS).step_by(500) {
            handle.write(points(start..start + 500, noise)).await;
            assert!(handle.lags().await[0] <= 5 * 500);
        }
        assert!(metrics.count("index_waits_total") >= 3);
        stuck.open();
        handle.store.close().await.unwrap();
        let fresh = site.open().await;
        assert!(fresh.lags().await == [0] && recall(&fresh, noise, Metric::L2, 1).await >= 0.95);
    });
}
