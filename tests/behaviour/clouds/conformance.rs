//! What Ferryline needs of a store, on each kind. `stock_lance` has one more such test.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use ferryline::{ErrorCode, Write};
use futures::future::join_all;
use serde_json::json;

use super::*;
use crate::support::*;

on_every_store!(
    commits_of_every_size_are_read_by_another_process,
    of_two_commits_for_one_slot_one_wins_and_the_other_follows,
    a_commit_whose_answer_is_lost_is_made_once,
    a_cleanup_removes_history_and_nothing_else,
    a_backup_goes_there_and_comes_back,
    a_lance_dataset_there_can_be_loaded,
);

async fn commits_of_every_size_are_read_by_another_process(site: Site) {
    let (handle, text) = (site.create().await, noise(3 << 20));
    handle
        .write(insert("ada").insert("Note", json!({"id": "long", "text": text})))
        .await;
    handle
        .write(
            Write::new()
                .insert("Person", people(["bo", "cy"]))
                .delete("Person", ["ada"]),
        )
        .await;
    let reader = site.open().await;
    assert_eq!(reader.ids().await, ["bo", "cy"]);
    assert!(reader.get("Note", "long").await.unwrap()["text"] == text);
    let counted = site.cli(&["sql", "SELECT count(*) AS n FROM Person", "--json"]);
    assert_eq!(counted.json()["rows"], json!([{"n": 2}]));
}

async fn of_two_commits_for_one_slot_one_wins_and_the_other_follows(site: Site) {
    let handles = [site.create().await, site.open().await];
    for (round, ids) in [["a", "b"], ["same", "same"]].into_iter().enumerate() {
        join_all(handles.each_ref().map(Handle::snapshot)).await;
        let mut gates = handles
            .each_ref()
            .map(|handle| handle.tap.hold(When::Before, commits));
        let writes = handles
            .iter()
            .zip(ids)
            .map(|(handle, id)| handle.main.write(insert(id)));
        let race = async move {
            join_all(gates.iter_mut().map(|gate| gate.reached(1))).await;
        };
        let outcomes = tokio::join!(join_all(writes), race).0;
        let refused = Vec::from_iter(outcomes.iter().filter_map(code));
        assert_eq!(refused, [ErrorCode::Constraint][..round]);
    }
    assert_eq!(site.open().await.ids().await, ["a", "b", "same"]);
}

async fn a_commit_whose_answer_is_lost_is_made_once(site: Site) {
    let handle = site.create().await;
    let receipt = match site.variables.is_empty() {
        true => {
            let _lost = handle.tap.fail(When::After, Fault::TimeOut, first(commits));
            handle.write(insert("ada")).await
        }
        false => {
            let is_first = AtomicBool::new(true);
            let cutting = site.behind(move |mut exchange, upstream| {
                match exchange.is_commit() && is_first.swap(false, SeqCst) {
                    true => exchange.forward(upstream).map(drop),
                    false => pass(exchange, upstream),
                }
            });
            cutting.open().await.write(insert("ada")).await
        }
    };
    assert_eq!((receipt.inserted, handle.head().await), (1, receipt.commit));
    assert_eq!(handle.log(10).await.len(), 2);
}

async fn a_cleanup_removes_history_and_nothing_else(site: Site) {
    let site = site.with(a_file_a_commit);
    let handle = site.create().await;
    let old = handle.write(set_age("ada", 0)).await.commit;
    for age in 1..=70 {
        handle.write(set_age("ada", age)).await;
    }
    let before = site.objects("tables").await.len();
    for _ in 0..2 {
        site.open().await.store.cleanup().keep(1).await.unwrap();
        site.time.skip(Duration::from_secs(7200)).await;
    }
    let (reader, after) = (site.open().await, site.objects("tables").await.len());
    assert!(before > 70 && after < 20, "{before} and then {after}");
    assert_eq!(
        code(&reader.store.snapshot(old).await),
        Some(ErrorCode::Expired)
    );
    assert_eq!(reader.age("ada").await, Some(70));
    assert_eq!(reader.store.verify().await.unwrap().damaged, []);
}

async fn a_backup_goes_there_and_comes_back(site: Site) {
    let (source, restored) = (Site::memory().create().await, Site::folder());
    for id in ["ada", "bo"] {
        source.write(insert(id)).await;
        source.store.backup(site.builder()).await.unwrap();
    }
    site.open()
        .await
        .store
        .backup(restored.builder())
        .await
        .unwrap();
    let restored = restored.open().await;
    assert_eq!(restored.ids().await, ["ada", "bo"]);
    assert_eq!(restored.store.verify().await.unwrap().damaged, []);
}

async fn a_lance_dataset_there_can_be_loaded(site: Site) {
    use ferryline::arrow::array::RecordBatchIterator;
    use ferryline::object_store::ObjectStoreExt;
    let (handle, local) = (site.create().await, Site::folder());
    let answer = handle
        .snapshot()
        .await
        .sql("VALUES ('ada'), ('bo')")
        .await
        .unwrap();
    let batches = answer.batches().to_vec().into_iter().map(Ok);
    let rows = RecordBatchIterator::new(batches, answer.schema().clone());
    lance::Dataset::write(rows, &local.uri, None).await.unwrap();
    let raw = site.raw().await;
    for file in local.files() {
        let name = format!("input/{}", file.strip_prefix(&local.uri).unwrap().display());
        raw.put(&name.into(), std::fs::read(&file).unwrap().into())
            .await
            .unwrap();
    }
    let load = |folder| {
        let uri = format!("{}/{folder}", site.uri);
        site.cli(&["load", "Person", &uri, "--rename", "column1=id", "--json"])
    };
    assert_eq!(load("input").json()["inserted"], 2);
    assert_eq!(load("tables").error().1["code"], "invalid");
    assert_eq!(handle.ids().await, ["ada", "bo"]);
}
