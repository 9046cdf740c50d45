//! A write whose outcome is unknown, and how its caller finds out.

use std::sync::Arc;
use std::time::Duration;

use ferryline::object_store::path::Path;
use ferryline::object_store::{ObjectStore, ObjectStoreExt, PutMode};
use ferryline::{CommitId, ErrorCode, Write};
use serde_json::json;

use crate::support::*;

fn impatient() -> Site {
    Site::memory().with(|s| s.publish_timeout = Duration::from_millis(1))
}

/// Sends a write while the store applies the conditional PUT, or does not, and then goes silent.
async fn leave_in_doubt(handle: &Handle, write: Write, applied: bool) -> CommitId {
    handle.snapshot().await;
    let when = if applied { When::After } else { When::Before };
    let _put = handle.tap.fail(when, Fault::TimeOut, commits);
    let read_back = |r: &Request| r.verb == Verb::Get && r.path.as_ref().starts_with("__manifest");
    let _get = handle.tap.fail(When::Before, Fault::TimeOut, read_back);
    let error = handle.refusal(write).await;
    assert_eq!(error.code(), ErrorCode::InDoubt);
    error.commit().unwrap()
}

#[test]
fn a_lookup_says_whether_the_commit_was_made() {
    run(async {
        let handle = impatient().create().await;
        let made = leave_in_doubt(&handle, insert("made").message("hello"), true).await;
        assert_eq!(handle.store.commit(made).await.unwrap().messages, ["hello"]);
        let lost = leave_in_doubt(&handle, insert("lost"), false).await;
        for _ in 0..2 {
            assert_eq!(
                code(&handle.store.commit(lost).await),
                Some(ErrorCode::NotFound)
            );
        }
        assert_eq!(
            (handle.ids().await, handle.head().await),
            (vec!["made".into()], made)
        );
        handle.write(insert("next").expected_head(made)).await;
    });
}

/// Takes the newest catalog version out of the store, as if its PUT were still on its way.
async fn recall_put(store: &dyn ObjectStore, handle: &Handle) -> (Path, Vec<u8>) {
    let path = handle.tap.take().into_iter().rfind(commits).unwrap().path;
    let bytes = store.get(&path).await.unwrap().bytes().await.unwrap();
    store.delete(&path).await.unwrap();
    (path, bytes.to_vec())
}

#[test]
fn not_found_is_said_only_once_a_late_put_can_no_longer_land() {
    for put_is_first in [false, true] {
        run(async {
            let site = impatient();
            let (handle, store): (_, Arc<dyn ObjectStore>) =
                (site.create().await, site.memory.clone().unwrap());
            let id = leave_in_doubt(&handle, insert("late"), true).await;
            let (path, bytes) = recall_put(&*store, &handle).await;
            let late_put = store.put_opts(&path, bytes.into(), PutMode::Create.into());

            let asker = site.open().await;
            let mut filler = asker.tap.hold(When::Before, commits);
            if put_is_first {
                let land = async move {
                    filler.reached(1).await;
                    late_put.await.unwrap();
                };
                assert_eq!(tokio::join!(asker.store.commit(id), land).0.unwrap().id, id);
            } else {
                filler.open();
                assert_eq!(
                    code(&asker.store.commit(id).await),
                    Some(ErrorCode::NotFound)
                );
                assert!(late_put.await.is_err());
            }
            assert_eq!(asker.ids().await.len(), usize::from(put_is_first));
        });
    }
}

#[test]
fn a_lookup_that_cannot_fill_the_slot_does_not_guess() {
    run(async {
        let handle = impatient().create().await;
        let id = leave_in_doubt(&handle, insert("a"), false).await;
        let _read_only = handle.tap.fail(When::Before, Fault::TimeOut, commits);
        assert_eq!(
            code(&handle.store.commit(id).await),
            Some(ErrorCode::Unavailable)
        );
    });
}

#[test]
fn an_id_that_was_never_issued_is_not_found_and_writes_nothing() {
    run(async {
        let handle = Site::memory().create().await;
        let head = handle.head().await.to_string();
        let foreign = Site::memory().create().await.head().await.to_string();
        for id in [
            head.replace("-1-", "-3-"),
            head.replace("-1-", &format!("-{}-", u64::MAX)),
            foreign,
        ] {
            assert_eq!(
                code(&handle.store.commit(id.parse().unwrap()).await),
                Some(ErrorCode::NotFound)
            );
        }
        assert!(!handle.tap.take().iter().any(puts));
    });
}

#[test]
fn sending_it_again_with_its_key_has_one_effect_either_way() {
    for applied in [true, false] {
        run(async {
            let handle = impatient().create().await;
            let write = Write::new().insert("Note", json!({})).idempotency_key("k");
            let id = leave_in_doubt(&handle, write.clone(), applied).await;
            let receipt = handle.write(write).await;
            assert_eq!((receipt.replayed, receipt.commit == id), (applied, applied));
            assert_eq!(handle.column("SELECT count(*) FROM Note").await, ["1"]);
        });
    }
}

#[test]
fn a_replay_and_a_lookup_sync_the_folder_that_a_dead_publisher_may_not_have() {
    Recorder::isolated(async |metrics| {
        let (site, write) = (Site::folder(), insert("ada").idempotency_key("k"));
        let commit = site.create().await.write(write.clone()).await.commit;
        let syncs = || metrics.count("store_requests_total{sync}");
        let before = syncs();
        assert!(site.open().await.write(write).await.replayed);
        assert_eq!(syncs(), before + 1);
        site.open().await.store.commit(commit).await.unwrap();
        assert_eq!(syncs(), before + 2);
    });
}
