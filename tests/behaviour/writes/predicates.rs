//! A condition that names a column's values conflicts only with writes of those values.

use ferryline::{Expect, Index, IndexKind, Set, Sql, Write};
use serde_json::json;

use crate::support::*;

const CHUNKS: &str = "node.Note.columns = { text = 'string?' }
node.Chunk = { key = ['id'], columns = { id = 'string', doc = 'string', n = 'int64?' } }";

fn put(id: &str, doc: &str) -> Write {
    Write::new().upsert("Chunk", json!({"id": id, "doc": doc}))
}

fn forget(condition: &str) -> Write {
    Write::new().delete("Chunk", Sql::new(condition))
}

async fn seeded(site: &Site) -> Handle {
    let handle = site.create_with(CHUNKS).await;
    let rows = [("a", "d1", 1), ("b", "d1", 9), ("c", "d2", 1)]
        .map(|(id, doc, n)| json!({"id": id, "doc": doc, "n": n}));
    handle.write(Write::new().insert("Chunk", rows)).await;
    handle
}

async fn ids(handle: &Handle) -> String {
    handle
        .column("SELECT id FROM Chunk ORDER BY id")
        .await
        .join(" ")
}

#[test]
fn a_condition_is_prepared_again_exactly_when_a_rival_could_change_its_rows() {
    let set = |id, column, value: serde_json::Value| {
        Write::new().update("Chunk", [id], Set::new().value(column, value))
    };
    let cases = [
        ("doc = 'd1'", put("x", "d2"), 1, "c x"),
        (
            "doc IN ('d1', 'd3') AND n < 5",
            set("c", "n", json!(2)),
            1,
            "b c",
        ),
        ("id = 'a' AND n = 1", put("x", "d1"), 1, "b c x"),
        // Phantoms: a new row, one that moves in, and one that comes to meet the rest of the condition.
        ("doc = 'd1'", put("x", "d1"), 2, "c"),
        ("doc = 'd1'", put("c", "d1"), 2, ""),
        ("doc = 'd1'", set("c", "doc", json!("d1")), 2, ""),
        ("doc = 'd1' AND n < 5", set("b", "n", json!(2)), 2, "c"),
        ("doc = 'd1'", put("a", "d2"), 2, "a c"),
        ("id IN ('a', 'x')", put("x", "d2"), 2, "b c"),
        ("doc = 'd1' OR n = 7", put("x", "d2"), 2, "c x"),
    ];
    for (condition, rival, runs, left) in cases {
        // The rival is either committed after the condition was prepared, or ahead of it in its batch.
        for is_in_its_batch in [false, true] {
            run(async {
                let handle = seeded(&Site::memory()).await;
                handle.write(forget("doc = 'none'")).await;
                let (blocker, ahead) = match is_in_its_batch {
                    true => (
                        handle.block().await,
                        Some(handle.queue(rival.clone()).await),
                    ),
                    false => (handle.block_with(rival.clone()).await, None),
                };
                let mut write = handle.queue(forget(condition)).await;
                let (_, _, receipt) = tokio::join!(
                    blocker.release(),
                    futures::future::OptionFuture::from(ahead),
                    &mut write
                );
                receipt.unwrap();
                assert_eq!(
                    (write.runs(), &*ids(&handle).await),
                    (runs, left),
                    "{condition} after {rival:?}"
                );
            });
        }
    }
}

#[test]
fn a_put_counts_as_any_value_if_it_is_staged_or_its_column_was_not_watched_yet() {
    for (stage_bytes, is_watched) in [(1, true), (1 << 20, false)] {
        run(async {
            let handle = seeded(&Site::memory().with(|s| s.stage_bytes = stage_bytes)).await;
            if is_watched {
                handle.write(forget("doc = 'none'")).await;
            }
            let blocker = handle.block_with(put("x", "d1")).await;
            let write = handle.queue(forget("doc = 'd1'")).await;
            blocker.release().await;
            assert_eq!(
                (write.await.unwrap().deleted, &*ids(&handle).await),
                (3, "c")
            );
        });
    }
}

#[test]
fn a_phantom_is_seen_after_a_checkpoint_has_emptied_the_tail() {
    run(async {
        let (handle, pause) = (seeded(&Site::memory()).await, Pause::new());
        handle.write(forget("doc = 'none'")).await;
        let (main, inner) = (handle.main.clone(), pause.clone());
        let mut transaction = Watched::new(async move {
            let done = main.transact(async |tx| {
                tx.delete("Chunk", Sql::new("doc = 'd1'"))?;
                tx.find("Note", ["none"]).await?;
                inner.wait().await;
                Ok::<_, ferryline::Error>(())
            });
            Ok(done.await?.receipt)
        });
        pause.reached_by(&mut transaction).await;
        handle.write(put("x", "d1")).await;
        handle.checkpoint().await;
        pause.release(2);
        assert_eq!(transaction.await.unwrap().deleted, 3);
    });
}

#[test]
fn a_condition_on_a_key_or_an_indexed_column_scans_nothing() {
    run(async {
        let site = Site::memory().with(|s| (s.row_cache_bytes, s.fragment_bytes) = (1, 1 << 20));
        let handle = site.create_with(CHUNKS).await;
        let rows = (0..20_000_u64).map(|n| json!({"id": format!("c{n}"), "doc": format!("{:x}", (n / 4).wrapping_mul(0x9e37_79b9_7f4a_7c15))}));
        handle
            .write_a_file(Write::new().insert("Chunk", Vec::from_iter(rows)))
            .await;
        handle
            .main
            .create_index(Index::new("Chunk", "doc", IndexKind::Btree))
            .await
            .unwrap();
        handle
            .write(Write::new().delete("Chunk", Expect::rows(4, Sql::new("doc = '0'"))))
            .await;
        handle.tap.take();
        for (condition, rows) in [
            ("doc = '9e3779b97f4a7c15'", 4),
            ("id = 'c100'", 1),
            ("id IN ('c200', 'c201', 'none')", 2),
        ] {
            assert_eq!(handle.write(forget(condition)).await.deleted, rows);
        }
        assert_eq!(
            Vec::from_iter(
                handle
                    .tap
                    .take()
                    .into_iter()
                    .filter(table_gets)
                    .map(|request| request.path)
            ),
            []
        );
    });
}

#[test]
fn a_condition_sees_the_writes_own_earlier_operations() {
    run(async {
        let handle = seeded(&Site::memory()).await;
        let write = put("a", "d2")
            .upsert("Chunk", json!({"id": "x", "doc": "d1"}))
            .delete("Chunk", Expect::rows(2, Sql::new("doc = 'd1'")));
        handle.write(write).await;
        assert_eq!(ids(&handle).await, "a c");
    });
}
