//! What a new index answers when something comes between its build and its receipt.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferryline::sim::store::Verb;
use ferryline::{ErrorCode, Metric};
use futures::FutureExt;

use super::*;

fn by_year() -> Index {
    Index::new("Doc", "year", IndexKind::Btree)
}

async fn filled() -> Handle {
    let handle = Site::memory().create_with(DOCS).await;
    handle.write_a_file(docs(0..300)).await;
    handle.write_a_file(docs(300..310)).await;
    handle
}

#[test]
fn an_index_or_a_compaction_does_not_land_on_a_branch_that_took_the_name_meanwhile() {
    for builds_an_index in [true, false] {
        run(async {
            let main = filled().await;
            let side = main.fork("side").await;
            let call = async {
                match builds_an_index {
                    true => side.main.create_index(by_year()).await.map(drop),
                    false => side.main.optimize().await.map(drop),
                }
            };
            let of_the_work = |request: &Request| of_indexes(request) || data_puts(request);
            let mut gate = main.tap.hold(When::After, first(of_the_work));
            let between = async {
                gate.reached(1).await;
                side.main.delete().await.unwrap();
                main.store.cleanup().keep(1).await.unwrap();
                main.fork("side").await;
                gate.open();
            };
            let (answer, ()) = tokio::join!(call, between);
            assert_eq!(code(&answer), Some(ErrorCode::BranchReplaced));
            assert!(side.lags().await.is_empty());
            assert_eq!(main.store.verify().await.unwrap().damaged, []);
        });
    }
}

#[test]
fn dropping_an_index_spares_that_of_a_branch_that_took_the_name_meanwhile() {
    run(async {
        let site = Site::memory();
        let main = site.create_with(DOCS).await;
        main.write(docs(0..300)).await;
        main.main.create_index(by_year()).await.unwrap();
        main.fork("side").await;
        let cold = site.open().await.on("side");
        let mut gate = cold.tap.hold(When::Before, first(table_gets));
        let between = async {
            gate.reached(1).await;
            cold.main.delete().await.unwrap();
            main.fork("side").await;
            gate.open();
        };
        let (answer, ()) = tokio::join!(cold.main.drop_index("Doc", "year", None), between);
        assert_eq!(code(&answer), Some(ErrorCode::BranchReplaced));
        assert_eq!(cold.lags().await, [0]);
    });
}

#[test]
fn of_two_indexes_that_are_built_at_once_the_first_to_land_stays() {
    run(async {
        let site = Site::memory();
        let (slow, quick) = (site.create_with(DOCS).await, site.open().await);
        slow.write(docs(0..300)).await;
        let by = |metric| Index::new("Doc", "embedding", IndexKind::Vector).metric(metric);
        let mut gate = slow.tap.hold(When::After, first(of_indexes));
        let between = async {
            gate.reached(1).await;
            quick.main.create_index(by(Metric::Cosine)).await.unwrap();
            gate.open();
        };
        let (late, ()) = tokio::join!(slow.main.create_index(by(Metric::L2)), between);
        assert_eq!(code(&late), Some(ErrorCode::AlreadyExists));
        let kept = slow.snapshot().await.indexes().await.unwrap();
        let kept = Vec::from_iter(kept.iter().map(|index| (index.metric, index.indexed_rows)));
        assert_eq!(kept, [(Some(Metric::Cosine), 300)]);
    });
}

#[test]
fn an_index_that_is_committed_but_cannot_be_read_back_is_in_doubt() {
    run(async {
        let (handle, has_committed) = (filled().await, Arc::new(AtomicBool::new(false)));
        let reads_after_the_commit = move |request: &Request| {
            has_committed.fetch_or(commits(request), Ordering::SeqCst) && request.verb == Verb::Get
        };
        let outage = handle
            .tap
            .fail(When::Before, Fault::TimeOut, reads_after_the_commit);
        let answer = handle.main.create_index(by_year()).await;
        assert_eq!(code(&answer), Some(ErrorCode::InDoubt));
        outage.open();
        assert_eq!(handle.lags().await, [0]);
    });
}

#[test]
fn the_line_of_builds_is_bounded_and_counted() {
    Recorder::isolated(async |metrics| {
        let handle = filled().await;
        let gate = handle.tap.hold(When::Before, of_indexes);
        let calls = (0..65).map(|_| handle.main.create_index(by_year()).boxed());
        let (refused, _, waiting) = futures::future::select_all(calls).await;
        assert_eq!(code(&refused), Some(ErrorCode::Overloaded));
        assert_eq!(metrics.gauge("index_builds"), 64.0);
        drop((waiting, gate));
        assert_eq!(metrics.gauge("index_builds"), 0.0);
    });
}
