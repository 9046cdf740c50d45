//! The footprint diff and the row diff.

use std::collections::BTreeSet;

use ferryline::{Change, DiffCursor, TypeKind};

use super::*;
use crate::schema::changes::{ADD_CITY, DROP_NOTE};

on_disk_and_s3!(a_row_diff_has_both_images_between_any_two_branches);

async fn a_row_diff_has_both_images_between_any_two_branches(site: Site) {
    let (main, side) = forked(&site).await;
    main.write(set_age("ada", 36).insert("Knows", edge("ada", "cy")))
        .await;
    side.write(
        insert("di")
            .delete("Person", ["bo"])
            .upsert("Person", people(["cy"])),
    )
    .await;
    let diff = site
        .open()
        .await
        .store
        .diff("main", "side")
        .rows()
        .await
        .unwrap();
    let person = |id, age: Option<i64>| json!({"id": id, "email": null, "age": age});
    let mut changes = diff.changes.clone();
    changes.sort_by_key(|change| change.key.to_string());
    let mut expected = json!([
        {"type": "Person", "key": "ada", "op": "update", "before": person("ada", Some(36)), "after": person("ada", None)},
        {"type": "Person", "key": "bo", "op": "delete", "before": person("bo", None), "after": null},
        {"type": "Person", "key": "di", "op": "insert", "before": null, "after": person("di", None)},
        {"type": "Knows", "key": ["ada", "cy"], "op": "delete", "before": {"src": "ada", "dst": "cy", "token": null}, "after": null},
    ]);
    // Only `side`'s own writes are on the way to it.
    for (change, author) in expected.as_array_mut().unwrap().iter_mut().zip([
        None,
        Some("anonymous"),
        Some("anonymous"),
        None,
    ]) {
        (change["author"], change["message"]) = (json!(author), json!(null));
    }
    assert_eq!(json!(changes), expected);
    assert_eq!(
        (diff.from_commit_id, diff.to_commit_id, diff.next),
        (main.head().await, side.head().await, None)
    );
    let own = main.store.branch_diff("side", "main").rows().await.unwrap();
    assert_eq!(ops(&own.changes), ["Person di insert", "Person bo delete"]);
}

#[test]
fn a_footprint_between_recent_commits_costs_only_the_probe_and_never_opens_a_table() {
    run(async {
        let site = Site::memory().with(countable);
        let handle = site.create().await;
        let shown = handle.add_people(&["ada", "bo"]).await.commit;
        handle.write(link("ada", "bo")).await;
        handle.write(note("n")).await;
        handle.tap.take();
        let diff = handle.store.diff(shown, "main").types().await.unwrap();
        assert_eq!(
            (names(&diff.types), handle.tap.take_verbs()),
            (vec!["Note", "Knows"], vec![Verb::Get])
        );
        let knows = json!({"kind": "edge", "name": "Knows", "id": handle.table("Knows").await.id, "change": "changed", "schema_changed": false});
        assert_eq!(json!(diff.types[1]), knows);

        let cold = site.open().await;
        assert_eq!(cold.store.diff(shown, "main").types().await.unwrap(), diff);
        let feed = cold
            .main
            .changes()
            .after(shown)
            .view(ferryline::View::Types);
        assert_eq!(feed.await.unwrap().commits.len(), 2);
        assert!(
            cold.tap
                .take()
                .iter()
                .all(|request| !request.path.as_ref().starts_with("tables/"))
        );
    });
}

#[test]
fn a_footprint_ignores_compaction_and_counts_a_rename_once() {
    run(async {
        let handle = Site::memory()
            .with(|s| s.compaction_fragments = 2)
            .create()
            .await;
        handle.write(insert("ada")).await;
        let before = handle.write(insert("bo")).await.commit;
        while handle.fragments("Person").await > 1 {}
        let since = async || {
            handle
                .store
                .diff(before, "main")
                .types()
                .await
                .unwrap()
                .types
        };
        assert_eq!(since().await, []);

        let renames = [
            ("node.Person]", "node.Human]\nrenamed_from = 'Person'"),
            ("Person.", "Human."),
            ("\"Person\"", "\"Human\""),
        ];
        handle.alter(&renames).await.unwrap();
        let [renamed] = &since().await[..] else {
            panic!("{:?}", since().await)
        };
        assert_eq!(
            (&*renamed.name, renamed.change, renamed.schema_changed),
            ("Human", Change::Changed, true)
        );
        let by_old_name = handle.store.diff(before, "main").type_name("Person");
        assert_eq!(names(&by_old_name.types().await.unwrap().types), ["Human"]);
        assert_eq!(by_old_name.rows().await.unwrap().changes, []);
    });
}

#[test]
fn a_filtered_diff_touches_its_own_table_alone_and_still_reports_the_others() {
    run(async {
        let site = Site::memory();
        let (main, side) = forked(&site).await;
        main.write(note("n")).await;
        side.write(set_age("ada", 1).insert("Knows", edge("ada", "bo")))
            .await;
        side.alter(&[DROP_NOTE]).allow_drop(true).await.unwrap();
        let knows = format!("tables/{}/", side.table("Knows").await.id);
        for by_kind in [false, true] {
            let cold = site.open().await;
            let diff = cold.store.diff("main", "side");
            let diff = if by_kind {
                diff.kind(TypeKind::Edge)
            } else {
                diff.type_name("Knows")
            };
            let page = diff.rows().await.unwrap();
            assert_eq!(
                (ops(&page.changes), names(&page.types)),
                (
                    vec!["Knows [ada,bo] insert".into()],
                    vec!["Note", "Person", "Knows"]
                )
            );
            assert_eq!(page.types[0].change, Change::Removed);
            let paths: Vec<_> = cold
                .tap
                .take()
                .iter()
                .map(|r| r.path.to_string())
                .filter(|p| p.starts_with("tables/"))
                .collect();
            assert!(
                !paths.is_empty() && paths.iter().all(|path| path.starts_with(&knows)),
                "{paths:?}"
            );
        }
        let diff = || main.store.diff("main", "side");
        assert_eq!(
            diff().type_name("Persn").rows().await.unwrap_err().hint(),
            "did you mean Person?"
        );
        assert_eq!(
            code(&diff().column("agee").rows().await),
            Some(ErrorCode::Invalid)
        );
        assert_eq!(
            code(&diff().limit(0).rows().await),
            Some(ErrorCode::Invalid)
        );
    });
}

#[test]
fn rows_are_aligned_by_column_across_schema_changes() {
    run(async {
        let (main, side) = forked(&Site::memory()).await;
        let aged = main.write(set_age("ada", 36)).await.commit;
        let rows = async |from: &str| main.store.diff(from, "main").rows().await.unwrap().changes;
        main.alter(&[ADD_CITY]).await.unwrap();
        assert_eq!(rows(&aged.to_string()).await, []);
        main.write(set("bo", "city", "Oslo")).await;

        // The very same stored row, whose age is another column by now.
        let no_age = ("age = \"int64?\"\n", "");
        main.alter(&[ADD_CITY, no_age])
            .allow_drop(true)
            .await
            .unwrap();
        main.alter(&[ADD_CITY]).await.unwrap();
        let changes = rows(&aged.to_string()).await;
        assert_eq!(ops(&changes), ["Person ada update", "Person bo update"]);
        assert_eq!(
            changes[0].before,
            Some(json!({"id": "ada", "email": null, "age": 36}))
        );
        assert_eq!(changes[0].after.as_ref().unwrap()["age"], Value::Null);

        let only_city = main
            .store
            .diff(aged, "main")
            .column("city")
            .rows()
            .await
            .unwrap()
            .changes;
        assert_eq!(
            json!([only_city[0].before, only_city[0].after, only_city.len()]),
            json!([{}, {"city": "Oslo"}, 1])
        );

        side.alter(&[no_age]).allow_drop(true).await.unwrap();
        side.alter(&[("int64?", "string?")]).await.unwrap();
        side.write(set("cy", "age", "old")).await;
        let retyped = main.store.diff(aged, "side").rows().await.unwrap();
        assert_eq!(
            ops(&retyped.changes),
            ["Person ada update", "Person cy update"]
        );
    });
}

#[test]
fn fragments_and_fields_whose_ids_collide_between_branches_are_not_taken_for_the_same() {
    run(async {
        let (main, side) = forked(&Site::memory()).await;
        for (branch, column) in [(&main, "city"), (&side, "town")] {
            branch
                .alter(&[("age =", &format!("{column} = 'string?'\nage ="))])
                .await
                .unwrap();
            branch
                .write(Write::new().insert("Person", json!({"id": "di", column: "Oslo"})))
                .await;
        }
        let changes = main
            .store
            .diff("main", "side")
            .rows()
            .await
            .unwrap()
            .changes;
        assert_eq!(ops(&changes), ["Person di update"]);
        assert_eq!(changes[0].after.as_ref().unwrap()["town"], "Oslo");
    });
}

/// The bytes that a handle has read from a folder, under a prefix.
fn bytes_read(site: &Site, handle: &Handle, prefix: &str) -> u64 {
    let size = |request: Request| match request.range {
        Some(range) => range.end - range.start,
        None => site
            .scratch("store")
            .join(request.path.as_ref())
            .metadata()
            .map_or(0, |file| file.len()),
    };
    let requests = handle.tap.take().into_iter();
    requests
        .filter(|r| gets(r) && r.path.as_ref().starts_with(prefix))
        .map(size)
        .sum()
}

#[test]
fn pages_are_pinned_to_their_commits_and_a_late_one_reads_no_more_than_the_first() {
    run(async {
        let site = Site::folder();
        let handle = site.create().await;
        let start = handle.write(numbered(0..60, 1)).await.commit;
        for first in (30..90).step_by(10) {
            handle.write(numbered(first..first + 10, 2)).await;
        }
        handle
            .write(Write::new().delete("Person", Vec::from_iter((0..15).map(|n| format!("p{n}")))))
            .await;
        let (mut seen, mut cursor) = (Vec::new(), None::<DiffCursor>);
        for number in 0.. {
            let diff = handle.store.diff(start, "main").limit(7);
            let page = cursor
                .into_iter()
                .fold(diff, ferryline::Diff::cursor)
                .rows()
                .await
                .unwrap();
            assert!(page.changes.len() == 7 || (page.next.is_none() && !page.changes.is_empty()));
            seen.extend(ops(&page.changes));
            handle.write(insert(format!("late {number}"))).await;
            let Some(next) = page.next else { break };
            cursor = Some(next.to_string().parse().unwrap());
        }
        assert_eq!((seen.len(), BTreeSet::from_iter(&seen).len()), (75, 75));

        let empty = handle.log(usize::MAX).await.pop().unwrap().id;
        let (end, mut costs) = (handle.head().await, Vec::new());
        let late = handle
            .store
            .diff(empty, end)
            .limit(80)
            .rows()
            .await
            .unwrap()
            .next;
        for cursor in [None, late] {
            let cold = site.open().await;
            let diff = cursor
                .into_iter()
                .fold(cold.store.diff(empty, end), ferryline::Diff::cursor);
            diff.limit(1).rows().await.unwrap();
            costs.push(
                cold.tap
                    .take()
                    .iter()
                    .filter(|r| r.path.as_ref().starts_with("tables/"))
                    .count(),
            );
        }
        assert!(
            late.is_some() && costs.iter().all(|cost| *cost <= 5),
            "{costs:?}"
        );
    });
}

#[test]
fn a_cursor_holds_when_the_branch_was_compacted_after_its_head() {
    run(async {
        let handle = Site::memory()
            .with(|s| s.compaction_fragments = 2)
            .create()
            .await;
        let start = handle.head().await;
        handle.add_people(&["a", "b"]).await;
        handle.add_people(&["c", "d", "e"]).await;
        while handle.fragments("Person").await > 1 {}
        let diff = handle.store.diff(start, "main").limit(3);
        let next = diff.rows().await.unwrap().next.unwrap();
        assert_eq!(
            ops(&diff.cursor(next).rows().await.unwrap().changes),
            ["Person d insert", "Person e insert"]
        );
    });
}

#[test]
fn d1_five_changed_rows_cost_about_the_same_bytes_in_a_small_table_and_a_large_one() {
    let cost = async |rows| {
        let site = Site::folder();
        let handle = site.create().await;
        let start = handle.write(numbered(0..rows, 1)).await.commit;
        handle.write(numbered(10..12, 2)).await;
        handle.write(delete("p700")).await;
        handle.write(numbered(rows - 1..rows + 1, 2)).await;
        let cold = site.open().await;
        assert_eq!(
            cold.store
                .diff(start, "main")
                .rows()
                .await
                .unwrap()
                .changes
                .len(),
            5
        );
        bytes_read(&site, &cold, "")
    };
    let (small, large) = run(async { (cost(1000).await, cost(100_000).await) });
    assert!(large <= 2 * small, "{small} and {large}");
}

#[test]
fn a_diff_across_large_compactions_reads_the_changed_rows_and_not_the_copied_ones() {
    run(async {
        let site = Site::folder().with(a_file_a_commit);
        let quiet = site.create().await;
        for first in (0..80_000).step_by(20_000) {
            quiet.write(numbered(first..first + 20_000, 1)).await;
        }
        let start = quiet.write(delete("p5")).await.commit;
        let compacting = site
            .clone()
            .with(|s| s.compaction_fragments = 2)
            .open()
            .await;
        compacting.write(numbered(30_000..30_001, 2)).await;
        compacting.store.close().await.unwrap();
        quiet.write(delete("p40000")).await;
        assert_eq!(quiet.fragments("Person").await, 2);
        let expected = ["Person p30000 update", "Person p40000 delete"];
        let cold = site.open().await;
        assert_eq!(
            ops(&cold.store.diff(start, "main").rows().await.unwrap().changes),
            expected
        );
        let with_origins = bytes_read(&site, &cold, "tables/");

        // They only save work.
        let origins = site
            .files()
            .into_iter()
            .filter(|file| file.extension().is_some_and(|e| e == "origins"));
        origins.for_each(|file| std::fs::remove_file(file).unwrap());
        let cold = site.open().await;
        assert_eq!(
            ops(&cold.store.diff(start, "main").rows().await.unwrap().changes),
            expected
        );
        let without = bytes_read(&site, &cold, "tables/");
        assert!(with_origins * 10 < without, "{with_origins} and {without}");
    });
}
