//! Optimize and usage, and what is left after a cleanup to the head.

use ferryline::HolderKind;

use super::*;
use crate::schema::changes::DROP_AGE;

#[test]
fn after_a_cleanup_to_the_head_the_tables_are_about_the_size_of_a_fresh_load() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        main.write(numbered(0..40_000, 0)).await;
        for first in (0..18_000).step_by(1500) {
            main.write(numbered(first..first + 1500, 1)).await;
        }
        let head = main
            .write(Write::new().delete("Person", ferryline::Sql::new("age = 0 AND id > 'p3'")))
            .await
            .commit;
        site.clean_up().await;
        let fresh = site.another();
        fresh
            .create()
            .await
            .write_a_file(numbered(0..18_000, 1))
            .await;
        fresh
            .open()
            .await
            .write_a_file(numbered(18_000..30_000, 0))
            .await;
        let (kept, loaded) = (site.bytes("tables").await, fresh.bytes("tables").await);
        assert!(2 * kept <= 3 * loaded, "{kept} and {loaded}");

        // The head's own files are gone, and it is still read by its id, now and once it is tagged.
        site.open()
            .await
            .store
            .create_tag("v1", head)
            .await
            .unwrap();
        main.write(only(&[])).await;
        site.clean_up_for_good().await;
        let cold = site.whole().await;
        assert_eq!(
            cold.store
                .snapshot(head)
                .await
                .unwrap()
                .tables()
                .await
                .unwrap()[0]
                .rows,
            30_000
        );
        assert_eq!(cold.store.commit(head).await.unwrap().types, ["Person"]);
    });
}

#[test]
fn optimize_leaves_no_dead_row_and_no_dropped_column_in_fragments_of_a_bounded_size() {
    run(async {
        let site = Site::memory()
            .with(a_file_a_commit)
            .with(|s| s.fragment_bytes = 100_000);
        let main = site.create().await;
        for first in (0..10_000).step_by(1000) {
            main.write(numbered(first..first + 1000, 1)).await;
        }
        let head = main.write(delete("p0")).await.commit;
        let optimized = main.main.optimize().await.unwrap();
        assert_eq!(
            (
                optimized.commit,
                optimized.fragments_before,
                optimized.fragments_after
            ),
            (head, 10, 4)
        );
        assert_eq!(main.main.optimize().await.unwrap().rewritten, 0);
        main.write(delete("p5000")).await;
        assert_eq!(main.main.optimize().await.unwrap().rewritten, 1);
        main.alter(&[DROP_AGE]).allow_drop(true).await.unwrap();
        assert_eq!(main.main.optimize().await.unwrap().rewritten, 4);
        assert_eq!(site.whole().await.table("Person").await.rows, 9998);
    });
}

#[test]
fn optimize_keeps_what_is_written_while_it_runs() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        main.write_a_file(Write::new().insert("Person", people(["ada", "bo"])))
            .await;
        main.write_a_file(insert("cy")).await;
        let meanwhile = async {
            let write = set_age("ada", 1).delete("Person", ["bo"]);
            site.open().await.write(write).await;
        };
        paused_at(
            main.tap.hold(When::After, first(data_puts)),
            main.main.optimize(),
            meanwhile,
        )
        .await
        .unwrap();
        assert_eq!(
            (
                site.whole().await.graph().await,
                main.fragments("Person").await
            ),
            ("ada:1 cy".to_owned(), 2)
        );
    });
}

#[test]
fn usage_adds_up_and_says_what_would_go_with_a_ref() {
    run(async {
        let site = Site::memory().with(|s| s.stage_bytes = 1);
        let main = site.create().await;
        main.store
            .create_tag("v1", main.write(numbered(0..5000, 1)).await.commit)
            .await
            .unwrap();
        main.write(only(&["ada"])).await;
        main.fork("side").await.write(insert("bo")).await;
        site.clean_up_for_good().await;
        main.refusal(numbered(0..1000, 1).insert("Person", people(["ada"])))
            .await;

        let usage = main.store.usage().await.unwrap();
        let total = site.bytes("").await - site.objects("_refs").await["_refs/create-check"];
        assert_eq!(
            usage.live_bytes + usage.history_bytes + usage.reclaimable_bytes,
            total
        );
        let held = Vec::from_iter(usage.refs.iter().map(|holder| (holder.kind, &*holder.name)));
        assert_eq!(
            held,
            [
                (HolderKind::Branch, "main"),
                (HolderKind::Branch, "side"),
                (HolderKind::Tag, "v1")
            ]
        );
        let (cleaned, tag) = (main.store.cleanup().await.unwrap(), &usage.refs[2]);
        assert_eq!(
            cleaned.bytes + cleaned.deferred_bytes,
            usage.reclaimable_bytes
        );
        assert!(
            usage.reclaimable_bytes > 10_000
                && tag.exclusive_bytes > 50_000
                && tag.exclusive_bytes <= tag.history_bytes
        );

        main.store.delete_tag("v1").await.unwrap();
        let freed = main.store.usage().await.unwrap().reclaimable_bytes - cleaned.deferred_bytes;
        assert_eq!(freed, tag.exclusive_bytes);
    });
}

#[test]
fn the_commands_report_what_they_did() {
    run(async {
        let site = Site::folder().with(a_file_a_commit);
        let main = site.create().await;
        let old = main.write(insert("ada")).await.commit.to_string();
        main.write(insert("bo")).await;
        let copy = site.scratch("copy").display().to_string();
        for (command, start) in [
            ("optimize", "rewrote 2 fragments; 2 became 1"),
            (
                "cleanup --keep 1 --older-than 7d --dry-run",
                "would remove 0 commits, 0 deleted branches and 0 objects",
            ),
            (
                "cleanup --keep 1",
                "removed 2 commits, 0 deleted branches and ",
            ),
            ("verify", "the store is whole: 2 commits"),
            (&format!("backup {copy}"), "copied "),
            (&format!("verify --store {copy}"), "the store is whole"),
        ] {
            let ran = site.cli(&Vec::from_iter(command.split(' ')));
            assert!(ran.text().starts_with(start), "{command}: {}", ran.stdout);
        }
        assert_eq!(
            site.cli(&["usage", "--json"]).json()["refs"][0]["name"],
            "main"
        );
        let (status, error) = site
            .cli(&["get", "Person", "ada", "--at", &old, "--json"])
            .error();
        assert_eq!(
            (status, &error["code"], &error["oldest"]),
            (1, &json!("expired"), &json!(main.head().await))
        );
        let server = crate::http::client::Served::start(&site, &[]);
        assert_eq!(
            server
                .call(&format!("GET /v1/changes?after={old}"))
                .await
                .outcome(),
            "410 expired"
        );
    });
}
