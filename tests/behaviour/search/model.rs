//! Random writes, compactions, index updates, merges, restores and cleanups. After each, the indexed
//! answers must be those of a plain scan.

use std::collections::BTreeSet;

use ferryline::OnConflict;
use rand::prelude::*;

use super::*;

const IDS: u64 = 700;

async fn check(handle: &Handle, random: &mut SmallRng, story: &str) {
    let rows = handle.sql("SELECT * FROM Doc").await;
    let ids = |keeps: &dyn Fn(&Value) -> bool| {
        BTreeSet::from_iter(
            rows.iter()
                .filter(|row| keeps(row))
                .map(|row| row["id"].as_u64().unwrap()),
        )
    };
    let (year, word) = (random.random_range(0..50), *WORDS.choose(random).unwrap());
    let in_range = |row: &Value| {
        row["year"]
            .as_u64()
            .is_some_and(|found| (year..year + 3).contains(&found))
    };
    let range = format!("year >= {year} AND year < {}", year + 3);
    for (condition, expected) in [
        (range.clone(), ids(&in_range)),
        ("year IS NULL".into(), ids(&|row| row["year"].is_null())),
    ] {
        let found = handle
            .column(&format!("SELECT id FROM Doc WHERE {condition} ORDER BY id"))
            .await;
        assert_eq!(
            found,
            Vec::from_iter(expected.iter().map(u64::to_string)),
            "{story}"
        );
    }
    let has_word = |row: &Value| row["body"].as_str().is_some_and(|body| body.contains(word));
    for (search, expected) in [
        (about(word), ids(&has_word)),
        (
            about(word).filter(&range),
            ids(&|row| has_word(row) && in_range(row)),
        ),
    ] {
        let mut found = handle.found(search.k(1000)).await;
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter(expected), "{story}");
    }
    let nearest = handle
        .snapshot()
        .await
        .search(near(random.random_range(0..IDS)).k(1000))
        .await
        .unwrap();
    let mut nearest: Vec<Value> = nearest.rows().unwrap();
    nearest
        .iter_mut()
        .for_each(|row| drop(row.as_object_mut().unwrap().remove("_distance")));
    let texts =
        |rows: &mut dyn Iterator<Item = &Value>| BTreeSet::from_iter(rows.map(Value::to_string));
    let live = texts(&mut rows.iter().filter(|row| !row["embedding"].is_null()));
    assert!(
        nearest.len() == live.len() && texts(&mut nearest.iter()) == live,
        "{story}"
    );
}

async fn step(handle: &Handle, other: &str, random: &mut SmallRng) -> &'static str {
    let (start, length) = (
        random.random_range(0..IDS),
        *[3, 40, 300].choose(random).unwrap(),
    );
    let ids = start..IDS.min(start + length);
    match random.random_range(0..9) {
        0..=3 => {
            let row = |id| {
                if random.random_bool(0.05) {
                    json!({"id": id})
                } else {
                    doc(id, random.random_range(0..10_000))
                }
            };
            (
                handle
                    .write(Write::new().upsert("Doc", Vec::from_iter(ids.map(row))))
                    .await,
                "upsert",
            )
                .1
        }
        4 => {
            (
                handle
                    .write(Write::new().delete("Doc", Vec::from_iter(ids.step_by(2))))
                    .await,
                "delete",
            )
                .1
        }
        5 => (handle.main.optimize().await.unwrap(), "optimize").1,
        6 => {
            (
                handle
                    .main
                    .merge(other)
                    .on_conflict(OnConflict::Source)
                    .await
                    .unwrap(),
                "merge",
            )
                .1
        }
        7 => (handle.main.restore(other).await.unwrap(), "restore").1,
        _ => (handle.store.cleanup().keep(2).await.unwrap(), "cleanup").1,
    }
}

#[test]
fn indexed_answers_equal_unindexed_ones_and_hold_no_dead_row() {
    for seed in 0..seeds(3) {
        run(async {
            let site =
                Site::memory().with(|s| (s.index_lag_rows, s.compaction_fragments) = (20, 4));
            let (mut handle, mut random, mut story) = (
                indexed(&site).await,
                SmallRng::seed_from_u64(seed),
                format!("seed {seed}:"),
            );
            handle.fork("side").await;
            for _ in 0..16 {
                let mut names = ["main", "side"];
                names.shuffle(&mut random);
                let did = step(&handle.on(names[0]), names[1], &mut random).await;
                story += &format!(" {did} on {}", names[0]);
                // Closing lets every index update land.
                if random.random_bool(0.4) {
                    handle.store.close().await.unwrap();
                    handle = site.open().await;
                }
                check(&handle.on(names[0]), &mut random, &story).await;
            }
            assert_eq!(handle.store.verify().await.unwrap().damaged, []);
        });
    }
}
