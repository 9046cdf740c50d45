//! Replacing all of a type's rows.

use std::io::Cursor;

use ferryline::{ErrorCode, Load, Mode, Write};
use serde_json::json;

use crate::support::*;

async fn seeded(site: &Site) -> Handle {
    let handle = site.create().await;
    let rows = json!([{"id": "a", "email": "one"}, {"id": "b", "age": 2}, {"id": "c"}]);
    let edges = [edge("a", "b"), edge("b", "c"), edge("c", "a")];
    handle
        .write(Write::new().insert("Person", rows).insert("Knows", edges))
        .await;
    handle
}

fn only(ids: &[&str]) -> Write {
    Write::new().overwrite("Person", people(ids))
}

#[test]
fn it_is_one_step_among_the_others_of_its_write() {
    run(async {
        let reused = json!({"id": "d", "email": "one"});
        for (write, expected, graph) in [
            (only(&["a", "b", "d"]), (1, 2, 3), "a b d a>b"),
            (only(&[]), (0, 0, 6), ""),
            (only(&["b"]).insert("Person", reused), (1, 1, 5), "b d"),
            (
                only(&["b"]).insert("Person", people(["a"])),
                (1, 1, 5),
                "a b",
            ),
            (
                only(&["b"])
                    .upsert("Person", people(["a"]))
                    .delete("Person", ["c"]),
                (1, 1, 5),
                "a b",
            ),
            (
                insert("d")
                    .insert("Knows", edge("d", "a"))
                    .overwrite("Person", people(["a", "b", "c"])),
                (2, 3, 2),
                "a b c a>b b>c c>a",
            ),
            (
                Write::new().overwrite("Knows", [edge("a", "b"), edge("a", "c")]),
                (1, 1, 2),
                "a b:2 c a>b a>c",
            ),
            (
                only(&["x"]).overwrite("Knows", edge("x", "x")),
                (2, 0, 6),
                "x x>x",
            ),
        ] {
            let site = Site::memory();
            assert_eq!(
                counts(&seeded(&site).await.write(write).await),
                expected,
                "{graph}"
            );
            assert_eq!(site.open().await.graph().await, graph);
        }
    });
}

#[test]
fn it_passes_the_same_checks_as_any_write() {
    run(async {
        let handle = seeded(&Site::memory()).await;
        let fan = ["a", "b", "c", "d"].map(|dst| edge("a", dst));
        for write in [
            only(&["a", "a"]),
            only(&["a"]).insert("Knows", edge("a", "c")),
            Write::new().overwrite("Knows", edge("a", "z")),
            insert("d").overwrite("Knows", fan),
        ] {
            assert_eq!(handle.refusal(write).await.code(), ErrorCode::Constraint);
        }
        assert_eq!(handle.batch_sizes().await, [1]);
    });
}

#[test]
fn emptying_a_table_that_only_seems_empty_deletes_its_rows() {
    run(async {
        let site = Site::memory();
        let handle = site.create().await;
        assert_eq!(counts(&handle.write(only(&[])).await), (0, 0, 0));
        site.open().await.add_people(&["a"]).await;
        assert_eq!(counts(&handle.write(only(&[])).await), (0, 0, 1));
        assert_eq!(
            (handle.batch_sizes().await, handle.fragments("Person").await),
            (vec![1, 1], 0)
        );
    });
}

#[test]
fn a_load_overwrites_and_sets_bad_rows_aside() {
    run(async {
        let handle = seeded(&Site::memory()).await;
        let file =
            Load::reader("Person", Cursor::new("id,age\na,1\nb,2\nb,3\nd,old\n")).name("in.csv");
        let loaded = handle
            .main
            .load(file.mode(Mode::Overwrite).rejects(true))
            .await
            .unwrap();
        assert_eq!(
            (counts(&loaded.receipt), loaded.receipt.rejected),
            ((0, 2, 3), 2)
        );
        assert_eq!(handle.graph().await, "a:1 b:2 a>b");
    });
}

#[test]
fn a_compaction_that_lands_later_brings_no_row_back() {
    run(async {
        let site = Site::memory()
            .with(a_file_a_commit)
            .with(|s| s.compaction_fragments = 2);
        let handle = site.create().await;
        let mut gate = handle.tap.hold(When::Before, nth(|n| n == 2, data_puts));
        handle.add_people(&["a"]).await;
        handle.add_people(&["b"]).await;
        gate.reached(1).await;
        handle.write(only(&["c"])).await;
        gate.open();
        handle.store.close().await.unwrap();
        assert_eq!(site.open().await.ids().await, ["c"]);
    });
}

fn overwriting(text: &'static str) -> Load {
    Load::reader("Person", text.as_bytes())
        .mode(Mode::Overwrite)
        .rejects(true)
}

#[test]
fn a_rejected_row_leaves_its_stored_row_and_its_edges_alone() {
    run(async {
        for rows in [
            "id,age\na,5\nb,x\n",
            "id,age,email\na,5,same\nb,6,same\n",
            "{\"id\": \"a\", \"age\": 5}\n{\"id\": \"b\", \"aeg\": 6}",
        ] {
            let handle = Site::memory().create().await;
            handle.add_people(&["a", "b", "c"]).await;
            let edges = [edge("a", "b"), edge("a", "c")];
            handle.write(set_age("b", 1).insert("Knows", edges)).await;
            let loaded = handle.main.load(overwriting(rows)).await.unwrap();
            assert_eq!(
                (counts(&loaded.receipt), loaded.rejects.len()),
                ((0, 1, 2), 1)
            );
            assert_eq!(handle.graph().await, "a:5 b:1 a>b");
        }
    });
}

#[test]
fn an_overwrite_is_refused_if_it_has_no_rows_or_a_rejected_one_without_a_key() {
    run(async {
        let handle = Site::memory().create().await;
        handle.add_people(&["a", "b"]).await;
        for (load, cause) in [
            (overwriting("").name("empty.jsonl"), "`allow_empty`"),
            (overwriting("id,age\n"), "`allow_empty`"),
            (overwriting("id,age\na,x\n"), "`allow_empty`"),
            (
                overwriting("id,age\na,1\n").filter("age > 1"),
                "`allow_empty`",
            ),
            (
                overwriting("<html>502</html>").name("page.jsonl"),
                "key cannot be read",
            ),
            (overwriting("id,age\na,1\n,2\n"), "key cannot be read"),
            (overwriting("age,id\n1,a\n2,x,b\n"), "key cannot be read"),
        ] {
            let error = handle.main.load(load).await.unwrap_err();
            assert!(error.hint().contains(cause), "{error}: {}", error.hint());
            assert_eq!(handle.graph().await, "a b");
        }
        handle
            .main
            .load(overwriting("id\n").allow_empty(true))
            .await
            .unwrap();
        assert_eq!(handle.graph().await, "");
    });
}
