//! What a search returns, with an index and without.

use ferryline::{ErrorCode, Metric, Sql};

use super::*;

on_disk_and_s3!(a_row_is_found_once_it_is_acknowledged_and_never_after_it_is_replaced);

async fn a_row_is_found_once_it_is_acknowledged_and_never_after_it_is_replaced(site: Site) {
    let writer = indexed(&site).await;
    let before = writer.head().await;
    writer
        .write(
            Write::new()
                .upsert("Doc", [doc(700, 700), doc(1, 801)])
                .delete("Doc", [2]),
        )
        .await;
    for handle in [writer, site.open().await] {
        assert_eq!(
            (handle.lags().await, handle.found(near(3).k(1)).await),
            (vec![2; 3], vec![3])
        );
        assert_eq!(
            (
                handle.found(near(700).k(1)).await,
                handle.found(near(801).k(1)).await
            ),
            (vec![700], vec![1])
        );
        assert!(
            !handle.found(near(1).k(2)).await.contains(&1)
                && !handle.found(near(2)).await.contains(&2)
        );
        let mut matches = handle.found(about("W700 w801 w1 w2 w3")).await;
        matches.sort_unstable();
        assert_eq!(matches, [1, 3, 700]);
        let earlier = handle
            .store
            .snapshot(before)
            .await
            .unwrap()
            .search(about("w2"))
            .await
            .unwrap();
        assert_eq!(earlier.rows::<Value>().unwrap()[0]["id"], 2);
    }
}

#[test]
fn each_metric_gives_its_own_exact_distances_whatever_index_there_is() {
    run(async {
        let handle = Site::memory()
            .create_with("node.P = { key = ['id'], columns = { id = 'int64', v = 'vector<2>?' } }")
            .await;
        let far = (10..400).map(|id| json!({"id": id, "v": [-id, -1 - id % 7]}));
        let near = [
            json!({"id": 1, "v": [1, 1]}),
            json!({"id": 2, "v": [3, 0]}),
            json!({"id": 3, "v": [4, 9]}),
            json!({"id": 4}),
            json!({"id": 5, "v": [0, 0]}),
        ];
        handle
            .write(Write::new().insert("P", Vec::from_iter(far.chain(near))))
            .await;
        let best = [
            (Metric::L2, json!({"id": 1, "_distance": 0.25})),
            (Metric::Cosine, json!({"id": 3})),
            (Metric::Dot, json!({"id": 3, "_distance": -16.5})),
        ];
        for indexed in [
            None,
            Some(Metric::L2),
            Some(Metric::Cosine),
            Some(Metric::Dot),
        ] {
            if let Some(metric) = indexed {
                handle
                    .main
                    .create_index(Index::new("P", "v", IndexKind::Vector).metric(metric))
                    .await
                    .unwrap();
            }
            for (metric, expected) in &best {
                let search = Search::vector("P", "v", [1.0, 1.5]).k(300).columns(["id"]);
                let search = if indexed == Some(*metric) {
                    search
                } else {
                    search.metric(*metric)
                };
                let rows: Vec<Value> = handle
                    .snapshot()
                    .await
                    .search(search)
                    .await
                    .unwrap()
                    .rows()
                    .unwrap();
                assert!(
                    expected
                        .as_object()
                        .unwrap()
                        .iter()
                        .all(|(name, value)| rows[0][name] == *value),
                    "{metric} under {indexed:?}: {}",
                    rows[0]
                );
                assert!(
                    rows.len() == 300
                        && rows
                            .iter()
                            .all(|row| row["id"] != 4 && row["_distance"].is_number())
                );
            }
            assert_eq!(
                handle.main.drop_index("P", "v", None).await.is_ok(),
                indexed.is_some()
            );
        }
    });
}

#[test]
fn a_filter_comes_before_the_ranking_and_text_minds_neither_case_nor_accents() {
    run(async {
        let handle = Site::memory().create_with(DOCS).await;
        assert_eq!(
            (
                handle.found(near(1)).await,
                handle.found(about("ferry")).await
            ),
            (vec![], vec![])
        );
        handle.write(docs(0..600)).await;
        for is_indexed in [false, true] {
            let found = handle
                .found(near(1).k(12).filter(Sql::new("year = $1").bind(7)))
                .await;
            assert!(
                found.len() == 12 && found.iter().all(|id| id % 50 == 7),
                "{found:?}"
            );
            assert_eq!(handle.found(about("CAFE").filter("id < 7")).await, [4]);
            assert_eq!(handle.found(about("tide w3").k(1)).await, [3]);
            assert_eq!(
                (
                    handle.found(about("run")).await,
                    handle.found(about(" ,")).await
                ),
                (vec![], vec![])
            );
            if !is_indexed {
                handle.index_all().await;
            }
        }
    });
}

#[test]
fn queries_read_their_indexes_and_a_warm_one_reads_none() {
    run(async {
        let site = Site::memory().with(countable);
        indexed(&site).await;
        let cold = site.open().await;
        for is_cold in [true, false] {
            let reads_an_index = || cold.tap.take().iter().any(of_indexes);
            assert_eq!(
                (
                    cold.sql("SELECT id FROM Doc WHERE year = 7").await.len(),
                    reads_an_index()
                ),
                (12, is_cold)
            );
            assert_eq!(
                (cold.found(near(5).k(1)).await, reads_an_index()),
                (vec![5], is_cold)
            );
            assert_eq!(
                (cold.found(about("w5")).await, reads_an_index()),
                (vec![5], is_cold)
            );
        }
    });
}

#[test]
fn what_cannot_be_searched_or_indexed_says_why_and_few_rows_are_scanned() {
    run(async {
        let handle = Site::memory().create_with(DOCS).await;
        handle.write(docs(0..5)).await;
        for (search, cause) in [
            (Search::vector("Doc", "embedding", [1.0]), "has 1 numbers"),
            (Search::vector("Doc", "embedding", [f32::NAN; 8]), "NaN"),
            (
                Search::vector("Doc", "embedding", [0.0; 8]).metric(Metric::Cosine),
                "zeros",
            ),
            (Search::vector("Doc", "body", [1.0]), "is string"),
            (Search::text("Doc", "year", "a"), "is int64"),
            (near(1).k(0), "k is 0"),
            (near(1).columns(["bdy"]), "no column"),
            (near(1).filter("year"), "condition"),
            (near(1).filter("id / (year - year) = 1"), "zero"),
        ] {
            let error = handle.snapshot().await.search(search).await.unwrap_err();
            assert!(
                error.code() == ErrorCode::Invalid && error.message().contains(cause),
                "{error}"
            );
        }
        let create = |column, kind| handle.main.create_index(Index::new("Doc", column, kind));
        for (column, kind) in [
            ("body", IndexKind::Vector),
            ("year", IndexKind::Fts),
            ("embedding", IndexKind::Btree),
        ] {
            assert_eq!(code(&create(column, kind).await), Some(ErrorCode::Invalid));
        }
        let flags = Site::memory()
            .create_with("node.A.columns.flag = 'bool?'")
            .await;
        assert_eq!(
            code(
                &flags
                    .main
                    .create_index(Index::new("A", "flag", IndexKind::Btree))
                    .await
            ),
            Some(ErrorCode::Invalid)
        );
        assert_eq!(
            create("embedding", IndexKind::Vector)
                .await
                .unwrap()
                .unindexed_rows,
            5
        );
        assert_eq!(
            code(&create("embedding", IndexKind::Vector).await),
            Some(ErrorCode::AlreadyExists)
        );
        assert_eq!(handle.found(near(3).k(1)).await, [3]);
    });
}
