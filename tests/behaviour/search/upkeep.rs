//! Indexes beside writers, compaction, branches, history and maintenance.

use ferryline::ErrorCode;

use super::*;

async fn index_files(site: &Site) -> usize {
    site.objects("tables")
        .await
        .keys()
        .filter(|path| path.contains("/_indices/"))
        .count()
}

#[test]
fn indexes_keep_up_with_writes_and_compaction_without_moving_the_head() {
    run(async {
        let site = Site::memory().with(|s| (s.index_lag_rows, s.compaction_fragments) = (1, 4));
        let handle = site.create_with(DOCS).await;
        handle.index_all().await;
        let mut last = None;
        for start in (0..3000).step_by(300) {
            last = Some(handle.write(docs(start..start + 300)).await.commit);
        }
        handle.store.close().await.unwrap();
        let fresh = site.open().await;
        assert_eq!(
            (fresh.lags().await, Some(fresh.head().await)),
            (vec![0; 3], last)
        );
        assert!(
            fresh
                .snapshot()
                .await
                .indexes()
                .await
                .unwrap()
                .iter()
                .all(|index| index.segments <= 4)
        );
    });
}

#[test]
fn the_lag_is_a_metric_and_a_busy_handle_closes_it_by_itself() {
    Recorder::isolated(async |metrics| {
        let handle = indexed(&Site::memory().with(|s| s.index_lag_rows = 300)).await;
        handle.write(docs(600..700)).await;
        // A read is answered by the actor, which by then has finished with the commit.
        handle.head().await;
        assert_eq!(metrics.gauge("unindexed_rows"), 300.0);
        let landed = metrics.count("commits_total{maintenance}");
        handle.write_a_file(docs(700..1000)).await;
        metrics
            .reaches("commits_total{maintenance}", landed + 4)
            .await;
        assert_eq!(
            (handle.lags().await, metrics.gauge("unindexed_rows")),
            (vec![0; 3], 0.0)
        );
    });
}

/// Holds a build of the BTree index at its first PUT while `meanwhile` runs. Returns its lag.
async fn build_across(handle: &Handle, meanwhile: impl Future<Output = ()>) -> u64 {
    let mut gate = handle.tap.hold(When::After, first(of_indexes));
    let between = async {
        gate.reached(1).await;
        meanwhile.await;
        gate.open();
    };
    let (created, ()) = tokio::join!(
        handle
            .main
            .create_index(Index::new("Doc", "year", IndexKind::Btree)),
        between
    );
    assert_eq!(handle.store.verify().await.unwrap().damaged, []);
    created.unwrap().unindexed_rows
}

#[test]
fn a_build_lands_beside_writers_but_not_on_other_rows_or_across_a_cleanup() {
    run(async {
        let of_year = async |handle: &Handle| {
            handle
                .column("SELECT id FROM Doc WHERE year = 7 ORDER BY id")
                .await
        };
        let start = async || {
            let handle = Site::memory().create_with(DOCS).await;
            let whole = handle.write(docs(0..100)).await.commit;
            handle.write(Write::new().delete("Doc", [7])).await;
            (handle, whole)
        };
        let (handle, _) = start().await;
        let writes = async {
            handle.write(docs(107..108).delete("Doc", [57])).await;
        };
        assert_eq!(
            (build_across(&handle, writes).await, of_year(&handle).await),
            (1, vec!["107".into()])
        );

        let (handle, whole) = start().await;
        let revives = async {
            handle.main.restore(whole).await.unwrap();
        };
        assert_eq!(
            (build_across(&handle, revives).await, of_year(&handle).await),
            (100, vec!["7".into(), "57".into()])
        );

        // The fragment's id passes to another file.
        let (handle, whole) = start().await;
        handle.write(docs(200..210)).await;
        let reuses = async {
            handle.main.restore(whole).await.unwrap();
            handle.write(docs(305..308).delete("Doc", [7])).await;
        };
        assert_eq!(
            (build_across(&handle, reuses).await, of_year(&handle).await),
            (102, vec!["57".into(), "307".into()])
        );

        let (handle, _) = start().await;
        let cleans = async {
            handle.store.cleanup().keep(1).await.unwrap();
        };
        assert_eq!(
            (build_across(&handle, cleans).await, of_year(&handle).await),
            (99, vec!["57".into()])
        );
    });
}

#[test]
fn branches_and_tags_share_the_files_and_a_merge_or_restore_keeps_the_targets_indexes() {
    run(async {
        let site = Site::memory();
        let main = site.create_with(DOCS).await;
        let first = main.write(docs(0..600)).await.commit;
        let early = main.fork("early").await;
        main.index_all().await;
        let files = index_files(&site).await;
        main.store.create_tag("v1", "main").await.unwrap();
        let late = main.fork("late").await;
        late.write(docs(600..601)).await;
        assert_eq!(
            (
                late.lags().await,
                early.lags().await,
                index_files(&site).await
            ),
            (vec![1; 3], vec![], files)
        );

        early.write(docs(700..701)).await;
        main.main.merge("early").await.unwrap();
        assert_eq!(
            (main.lags().await, main.found(about("w700")).await),
            (vec![601; 3], vec![700])
        );
        main.main.restore(first).await.unwrap();
        assert_eq!(
            (main.lags().await.len(), main.found(about("w700")).await),
            (3, vec![])
        );

        late.main.delete().await.unwrap();
        main.store.cleanup().keep(1).await.unwrap();
        let tagged = site.open().await.store.snapshot("v1").await.unwrap();
        assert_eq!(
            (
                tagged.commit(),
                tagged.indexes().await.unwrap()[0].indexed_rows
            ),
            (first, 600)
        );
        assert_eq!(
            tagged
                .search(near(9).k(1))
                .await
                .unwrap()
                .rows::<Value>()
                .unwrap()[0]["id"],
            9
        );
        assert_eq!(main.store.commit(first).await.unwrap().id, first);
    });
}

#[test]
fn an_index_goes_with_its_column() {
    run(async {
        let handle = indexed(&Site::memory()).await;
        let apply = |schema: String| handle.apply(&schema).allow_drop(true);
        apply(DOCS.replace("body = 'string?'", "added = 'bool?'"))
            .await
            .unwrap();
        apply(DOCS.to_owned()).await.unwrap();
        assert_eq!(
            (
                handle.lags().await,
                handle.found(about("w1")).await,
                handle.found(near(1).k(1)).await
            ),
            (vec![0; 2], vec![], vec![1])
        );
    });
}

#[test]
fn cleanup_keeps_the_files_of_an_index_until_it_is_dropped() {
    run(async {
        let site = Site::memory();
        let handle = indexed(&site).await;
        for (column, _) in INDEXES {
            handle.store.cleanup().keep(1).await.unwrap();
            assert_eq!(handle.store.verify().await.unwrap().damaged, []);
            assert!(index_files(&site).await > 0);
            handle.main.drop_index("Doc", column, None).await.unwrap();
        }
        handle.write(docs(0..1)).await;
        handle.store.cleanup().keep(1).await.unwrap();
        assert_eq!(index_files(&site).await, 0);
    });
}

#[test]
fn a_backup_has_the_indexes_and_damage_to_one_is_named_and_never_answered_from() {
    run(async {
        let (site, copy) = (Site::folder(), Site::folder());
        indexed(&site)
            .await
            .store
            .backup(copy.builder())
            .await
            .unwrap();
        assert_eq!(
            (
                copy.open().await.found(about("w5")).await,
                index_files(&copy).await
            ),
            (vec![5], index_files(&site).await)
        );
        for file in site
            .files()
            .iter()
            .filter(|file| file.to_string_lossy().contains("/_indices/"))
        {
            let whole = std::fs::read(file).unwrap();
            std::fs::write(file, Vec::from_iter(whole.iter().map(|byte| byte ^ 1))).unwrap();
            let cold = site.open().await;
            assert_eq!(cold.store.verify().await.unwrap().damaged.len(), 1);
            let snapshot = cold.snapshot().await;
            let outcomes = [
                snapshot.search(near(1)).await,
                snapshot.search(about("w1")).await,
                snapshot.sql("SELECT id FROM Doc WHERE year = 1").await,
            ];
            assert_eq!(
                Vec::from_iter(outcomes.iter().filter_map(code)),
                [ErrorCode::Corrupt],
                "{file:?}"
            );
            std::fs::write(file, whole).unwrap();
        }
    });
}

#[test]
fn a_tag_keeps_its_very_files_through_later_tags_compactions_and_cleanups() {
    run(async {
        let site = Site::memory();
        let handle = indexed(&site).await;
        handle
            .write(Write::new().delete("Doc", Vec::from_iter(0..300)))
            .await;
        handle.store.create_tag("report", "main").await.unwrap();
        let tagged = async || {
            site.open()
                .await
                .store
                .snapshot("report")
                .await
                .unwrap()
                .tables()
                .await
                .unwrap()
        };
        let before = tagged().await;
        handle.main.optimize().await.unwrap();
        handle.store.create_tag("later", "main").await.unwrap();
        handle.store.cleanup().keep(1).await.unwrap();
        assert_ne!(handle.table("Doc").await.version, before[0].version);
        assert_eq!(
            (tagged().await, handle.store.verify().await.unwrap().damaged),
            (before, vec![])
        );
    });
}

#[test]
fn a_column_of_nulls_gets_its_vector_index_and_holds_no_other_up() {
    run(async {
        let site = Site::memory().with(|s| s.index_lag_rows = 1);
        let handle = site.create_with(DOCS).await;
        let without_vectors = |ids: Range<u64>| {
            Write::new().insert(
                "Doc",
                Vec::from_iter(ids.map(|id| json!({"id": id, "year": 1}))),
            )
        };
        handle.write(without_vectors(0..300)).await;
        handle.index_all().await;
        handle.write(without_vectors(300..310)).await;
        handle.store.close().await.unwrap();
        assert_eq!(site.open().await.lags().await, [310, 0, 0]);
    });
}
