//! `expected_head`, and a remote client's `read`.

use ferryline::ErrorCode::{Conflict, HeadMoved, NotFound};
use ferryline::{CommitId, ErrorCode, ReadSet, Write};
use serde_json::json;

use crate::support::*;

fn reading(at: CommitId, ids: &[&str]) -> Write {
    let write = Write::new().insert("Note", json!({}));
    write.read(ReadSet::at(at).keys("Person", ids))
}

/// Sends a write through a handle whose head is stale, which must cost it one more preparation.
async fn through_stale(handle: &Handle, write: Write) -> Option<ErrorCode> {
    let mut write = handle.start(write);
    let answer = (&mut write).await;
    assert_eq!(write.runs(), 2, "{answer:?}");
    code(&answer)
}

#[test]
fn an_expected_head_is_compared_with_the_real_head_and_not_the_cached_one() {
    run(async {
        let site = Site::memory();
        let (handle, other) = (site.create().await, site.open().await);
        let old = handle.write(insert("a")).await.commit;
        let real = other.write(insert("b")).await.commit;
        assert_eq!(
            through_stale(&handle, insert("c").expected_head(real)).await,
            None
        );
        // At the cached head these are a commit, nothing to do, and an error. Each refusal brings
        // the handle up to date, so each needs a new rival.
        for (rival, write) in [
            ("d", insert("x")),
            ("e", delete("nobody")),
            ("f", insert("a")),
        ] {
            let cached = handle.head().await;
            other.write(insert(rival)).await;
            let answer = through_stale(&handle, write.clone().expected_head(cached)).await;
            assert_eq!(answer, Some(HeadMoved));
            for stale in [cached, old] {
                let error = handle.refusal(write.clone().expected_head(stale)).await;
                assert_eq!(error.code(), HeadMoved);
            }
        }
        assert_eq!(handle.ids().await, ["a", "b", "c", "d", "e", "f"]);
    });
}

#[test]
fn compaction_moves_neither_the_head_nor_what_was_read() {
    run(async {
        let site = Site::memory().with(|s| s.compaction_fragments = 2);
        let handle = site.create().await;
        handle.write(insert("a")).await;
        let head = handle.write(insert("b")).await.commit;
        handle.store.close().await.unwrap();
        let handle = site.open().await;
        assert_eq!(handle.fragments("Person").await, 1);
        let write = insert("c").read(ReadSet::at(head).table("Person"));
        assert_eq!(handle.write(write.expected_head(head)).await.inserted, 1);
    });
}

#[test]
fn a_read_conflicts_exactly_when_it_would_give_other_rows() {
    run(async {
        let handle = Site::memory().create().await;
        handle
            .add_people(&["changed", "deleted", "rewritten", "untouched"])
            .await;
        let at = handle.head().await;
        let write = set_age("changed", 1).delete("Person", ["deleted"]);
        handle
            .write(write.upsert("Person", people(["rewritten", "new"])))
            .await;

        handle
            .write(reading(at, &["rewritten", "untouched", "absent"]))
            .await;
        for id in ["changed", "deleted", "new"] {
            let error = handle.refusal(reading(at, &["untouched", id])).await;
            assert_eq!(
                (error.code(), error.detail("key")),
                (Conflict, Some(&json!(id)))
            );
        }
        for (table, expected) in [
            ("Knows", None),
            ("Person", Some(Conflict)),
            ("Nope", Some(NotFound)),
        ] {
            let request = json!({"ops": [], "read": {"at": at, "tables": [table]}});
            let write = Write::from_json(&request.to_string()).unwrap();
            assert_eq!(code(&handle.main.write(write).await), expected);
        }
        assert_eq!(handle.column("SELECT count(*) FROM Note").await, ["1"]);
    });
}

#[test]
fn a_read_is_checked_against_its_own_commit_on_every_attempt() {
    run(async {
        let handle = Site::memory().create().await;
        handle.write(set_age("a", 1)).await;
        for (rival, runs, expected) in [
            (set_age("b", 1), 1, None),
            (set_age("a", 1), 2, None),
            (set_age("a", 2), 2, Some(Conflict)),
        ] {
            let at = handle.head().await;
            let blocker = handle.block_with(rival).await;
            let mut write = handle.queue(reading(at, &["a"])).await;
            blocker.release().await;
            assert_eq!((code(&(&mut write).await), write.runs()), (expected, runs));
        }
    });
}

#[test]
fn a_read_made_through_another_process_is_no_conflict_for_a_stale_one() {
    run(async {
        let site = Site::memory();
        let handle = site.create().await;
        handle.write(set_age("a", 1)).await;
        let at = site.open().await.write(set_age("a", 2)).await.commit;
        assert_eq!(through_stale(&handle, reading(at, &["a"])).await, None);
        assert_eq!(handle.column("SELECT count(*) FROM Note").await, ["1"]);

        let foreign = Site::memory().create().await.head().await;
        assert_eq!(
            handle.refusal(reading(foreign, &["a"])).await.code(),
            NotFound
        );
    });
}

#[test]
fn a_conflict_that_only_a_stale_handle_sees_is_no_answer() {
    run(async {
        let site = Site::memory();
        let handle = site.create().await;
        let at = handle.write(set_age("ada", 1)).await.commit;
        handle.write(set_age("ada", 2)).await;
        site.open().await.write(set_age("ada", 1)).await;
        let write = insert("bo").read(ReadSet::at(at).keys("Person", ["ada"]));
        assert_eq!(through_stale(&handle, write).await, None);
        assert_eq!(handle.graph().await, "ada:1 bo");
    });
}
