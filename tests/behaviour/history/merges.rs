//! What a merge and a restore make of rows.

use ferryline::{CommitKind, MergeOutcome, OnConflict};

use super::*;

on_disk_and_s3!(m3_a_change_that_came_through_a_deleted_branch_is_common_history);

async fn m3_a_change_that_came_through_a_deleted_branch_is_common_history(site: Site) {
    let (main, x) = forked(&site).await;
    let (s, t) = (main.fork("s").await, main.fork("t").await);
    x.write(set_age("ada", 1)).await;
    s.merge(&x).await;
    assert!(
        t.main
            .merge("side")
            .delete_source(true)
            .await
            .unwrap()
            .source_deleted
    );
    s.write(set_age("ada", 2)).await;
    t.write(set_age("bo", 3)).await;
    let cold = site.open().await.on("t");
    assert_eq!(cold.merge(&s).await.outcome, MergeOutcome::Merged);
    assert_eq!(site.open().await.on("t").graph().await, "ada:2 bo:3 cy");
}

#[test]
fn it_fast_forwards_then_is_up_to_date_and_records_ancestry_even_with_no_rows() {
    run(async {
        let (main, side) = forked(&Site::memory()).await;
        let (before, source) = (
            main.head().await,
            side.write(link("ada", "bo")).await.commit,
        );
        main.tap.take();
        let dry = main.main.merge("side").dry_run(true).await.unwrap();
        assert_eq!(
            (dry.commit, dry.outcome, dry.types),
            (before, MergeOutcome::FastForward, vec!["Knows".to_owned()])
        );
        assert!(!main.tap.take().iter().any(puts));

        let merged = main
            .main
            .merge("side")
            .author("me")
            .message("why")
            .await
            .unwrap();
        let commit = main.log(1).await.remove(0);
        assert_eq!(
            (commit.id, commit.kind, commit.parents),
            (merged.commit, CommitKind::Merge, vec![before, source])
        );
        assert_eq!(
            json!([commit.types, commit.authors, commit.messages]),
            json!([["Knows"], {"me": 1}, ["why"]])
        );
        let again = main.merge(&side).await;
        assert_eq!(
            (again.outcome, again.commit),
            (MergeOutcome::UpToDate, merged.commit)
        );

        main.write(set_age("ada", 1)).await;
        side.write(set_age("ada", 1)).await;
        assert_eq!(main.merge(&side).await.types, [""; 0]);
        side.write(set_age("ada", 2)).await;
        main.merge(&side).await;
        assert_eq!(main.graph().await, "ada:2 bo cy ada>bo");
    });
}

#[test]
fn a_table_that_one_side_changed_is_adopted_and_no_row_is_copied() {
    run(async {
        let (main, side) = forked(&Site::memory()).await;
        side.write(numbered(0..100, 1).insert("Knows", edge("p1", "ada")))
            .await;
        main.write(note("n")).await;
        main.tap.take();
        assert_eq!(main.merge(&side).await.types, ["Knows", "Person"]);
        assert!(
            !main
                .tap
                .take()
                .iter()
                .any(|r| puts(r) && r.path.as_ref().starts_with("tables/"))
        );
        assert_eq!(
            main.table("Person").await.version,
            side.table("Person").await.version
        );
        assert_eq!(main.table("Note").await.rows, 1);
        assert_eq!(main.write(delete("p1")).await.deleted, 2);
        assert_eq!(side.edges().await, ["p1>ada"]);
    });
}

#[test]
fn rows_merge_by_column_and_each_kind_of_conflict_has_its_reason_and_its_resolutions() {
    run(async {
        let (main, side) = forked(&Site::memory()).await;
        let row = |id, email, age| json!({"id": id, "email": email, "age": age});
        side.write(
            set("ada", "email", "s")
                .update("Person", ["ada", "cy"], older())
                .delete("Person", ["bo"])
                .insert("Person", row("di", "d", 1)),
        )
        .await;
        main.write(
            set_age("ada", 5)
                .update("Person", ["bo"], older())
                .delete("Person", ["cy"])
                .insert("Person", row("di", "d", 2)),
        )
        .await;
        let (head, mut found) = (main.head().await, main.merge_conflicts(&side).await);
        found.sort_by_key(|conflict| conflict.key.to_string());
        use ConflictReason::*;
        assert_eq!(
            Vec::from_iter(found.iter().map(|c| c.reason)),
            [BothUpdated, DeletedInSource, DeletedInTarget, BothInserted]
        );
        let ada = &found[0];
        assert_eq!(
            json!([ada.type_name, ada.key, ada.columns]),
            json!(["Person", "ada", ["age"]])
        );
        assert_eq!(
            [&ada.base, &ada.source, &ada.target].map(|row| row.as_ref().unwrap()["age"].as_i64()),
            [None, Some(1), Some(5)]
        );
        assert_eq!(main.head().await, head);

        for (name, choice, expected) in [
            ("s", OnConflict::Source, "ada:1 cy:1 di:1"),
            ("t", OnConflict::Target, "ada:5 bo:1 di:2"),
        ] {
            let copy = main.fork(name).await;
            copy.main.merge("side").on_conflict(choice).await.unwrap();
            assert_eq!(copy.graph().await, expected);
            assert_eq!(copy.get("Person", "ada").await.unwrap()["email"], "s");
        }
    });
}

#[test]
fn m4_an_edge_never_outlives_its_node_whichever_tables_are_adopted() {
    run(async {
        for (touches_people, touches_edges) in
            [(false, false), (true, false), (false, true), (true, true)]
        {
            let (main, side) = forked(&Site::memory()).await;
            main.write(if touches_edges {
                delete("bo").insert("Knows", edge("cy", "cy"))
            } else {
                delete("bo")
            })
            .await;
            side.write(if touches_people {
                link("ada", "bo").insert("Person", people(["di"]))
            } else {
                link("ada", "bo")
            })
            .await;
            for (target, source) in [(&main, "side"), (&side, "main")] {
                let merged = target
                    .main
                    .merge(source)
                    .on_conflict(OnConflict::Source)
                    .await;
                let [conflict] = &conflicts(&merged.unwrap_err())[..] else {
                    panic!()
                };
                let named = json!([
                    conflict.type_name,
                    conflict.key,
                    conflict.reason,
                    conflict.node
                ]);
                assert_eq!(
                    named,
                    json!(["Knows", ["ada", "bo"], "missing_endpoint", {"type": "Person", "key": "bo"}])
                );
            }
        }
    });
}

#[test]
fn rows_that_are_fine_on_each_side_may_break_a_constraint_together() {
    run(async {
        let (main, side) = forked(&Site::memory()).await;
        main.write(
            set("ada", "email", "x").insert("Knows", [edge("ada", "ada"), edge("ada", "bo")]),
        )
        .await;
        side.write(
            set("bo", "email", "x")
                .insert("Person", people(["di"]))
                .insert("Knows", [edge("ada", "cy"), edge("ada", "di")]),
        )
        .await;
        for choice in [OnConflict::Fail, OnConflict::Source, OnConflict::Target] {
            let merged = main
                .main
                .merge("side")
                .on_conflict(choice)
                .dry_run(choice == OnConflict::Fail)
                .await;
            let reasons = Vec::from_iter(conflicts(&merged.unwrap_err()).iter().map(|c| c.reason));
            assert_eq!(reasons, [ConflictReason::Unique, ConflictReason::MaxOut]);
        }
    });
}

#[test]
fn with_several_bases_a_key_conflicts_when_they_disagree_and_the_sides_differ() {
    run(async {
        let (main, side) = forked(&Site::memory()).await;
        let (ours, theirs) = (
            main.write(set_age("ada", 1)).await.commit,
            side.write(set_age("ada", 2)).await.commit,
        );
        main.main
            .merge(theirs)
            .on_conflict(OnConflict::Target)
            .await
            .unwrap();
        side.main
            .merge(ours)
            .on_conflict(OnConflict::Target)
            .await
            .unwrap();
        side.write(set_age("bo", 3)).await;
        // Against either base alone, one side would silently win.
        assert_eq!(main.reasons(&side).await, [ConflictReason::BasesDisagree]);
        side.write(set_age("ada", 1)).await;
        main.merge(&side).await;
        assert_eq!(main.graph().await, "ada:1 bo:3 cy");
    });
}

#[test]
fn f4_keys_with_quotes_and_wildcards_merge_as_exactly_those_rows() {
    run(async {
        let (main, ids) = (Site::memory().create().await, ["'", "\"", "\\", "%", "a"]);
        main.add_people(&ids).await;
        let side = main.fork("side").await;
        side.write(
            Write::new()
                .update("Person", ["'", "%"], older())
                .delete("Person", ["\\"]),
        )
        .await;
        main.write(set("%", "email", "x")).await;
        main.merge(&side).await;
        assert_eq!(main.graph().await, "\" %:1 ':1 a");
    });
}

#[test]
fn its_conditions_hold_and_its_key_outlives_its_source() {
    run(async {
        let site = Site::memory();
        let (main, side) = forked(&site).await;
        let (old, new) = (
            side.write(insert("di")).await.commit,
            side.write(insert("eve")).await.commit,
        );
        main.store.create_tag("v1", old).await.unwrap();
        let merge = || main.main.merge("side");
        assert_eq!(
            code(&merge().expected_source_head(old).await),
            Some(ErrorCode::HeadMoved)
        );
        assert_eq!(
            code(&merge().expected_head(old).await),
            Some(ErrorCode::HeadMoved)
        );
        assert_eq!(
            code(&side.main.merge("main").delete_source(true).await),
            Some(ErrorCode::Invalid)
        );
        assert_eq!(
            code(&main.main.merge("v1").delete_source(true).await),
            Some(ErrorCode::NotFound)
        );

        let keyed = |handle: &Handle| {
            handle
                .main
                .merge("side")
                .expected_source_head(new)
                .delete_source(true)
                .idempotency_key("k")
        };
        let (first, again) = (
            keyed(&main).await.unwrap(),
            keyed(&site.open().await).await.unwrap(),
        );
        assert_eq!(
            (again.commit, again.outcome, again.replayed),
            (first.commit, first.outcome, true)
        );
        assert_eq!(main.branch_names().await, ["main"]);
        main.store.create_branch("side", new).await.unwrap();
        assert_eq!(keyed(&main).await.unwrap(), again);
        assert_eq!(main.branch_names().await, ["main", "side"]);
        assert_eq!(
            code(&main.main.merge("v1").idempotency_key("k").await),
            Some(ErrorCode::IdempotencyMismatch)
        );
    });
}

#[test]
fn a_large_merge_streams_its_rows_to_storage_and_lists_only_so_many_conflicts() {
    run(async {
        let site = Site::memory()
            .with(|s| (s.stage_bytes, s.fragment_bytes, s.max_conflicts) = (1 << 10, 64 << 10, 5));
        let (main, side) = forked(&site).await;
        side.write(numbered(0..20_000, 1)).await;
        main.write(numbered(0..10, 2)).await;
        main.tap.take();
        let error = main.main.merge("side").await.unwrap_err();
        assert_eq!(
            (conflicts(&error).len(), error.detail("more_conflicts")),
            (5, Some(&json!(true)))
        );
        let merge = || main.main.merge("side").on_conflict(OnConflict::Target);
        merge().dry_run(true).await.unwrap();
        assert!(!main.tap.take().iter().any(puts));
        merge().await.unwrap();
        assert!(
            main.tap
                .take()
                .iter()
                .filter(|request| data_puts(request))
                .count()
                >= 3
        );
        assert_eq!(main.column("SELECT sum(age) FROM Person").await, ["20010"]);
    });
}

#[test]
fn repeated_merges_cost_the_same_few_requests_whatever_the_history_and_the_table() {
    let costs = async |rows| {
        let site = Site::memory()
            .with(countable)
            .with(|s| s.compaction_fragments = 1000);
        let main = site.create().await;
        main.write(numbered(0..rows, 0)).await;
        let (side, mut costs) = (main.fork("side").await, Vec::new());
        for round in 0..20 {
            side.write(numbered(20 * round..20 * round + 10, 1)).await;
            main.write(numbered(20 * round + 10..20 * round + 20, 1))
                .await;
            main.tap.take();
            main.merge(&side).await;
            costs.push(main.tap.take().len());
        }
        costs
    };
    // Probes of the source and the floors; and the version.
    assert_eq!(run(costs(1000))[1..], [3; 19]);
    assert_eq!(run(costs(40_000))[1..], [3; 19]);
}

#[test]
fn a_restore_is_a_new_commit_with_the_old_schema_and_rows() {
    run(async {
        let site = Site::memory();
        let (main, side) = forked(&site).await;
        let good = main
            .write(link("ada", "bo").insert("Note", json!({})))
            .await
            .commit;
        main.write(delete("ada").idempotency_key("k")).await;
        let bad = main
            .alter(&[crate::schema::changes::DROP_NOTE])
            .allow_drop(true)
            .await
            .unwrap()
            .commit;
        assert_eq!(
            code(&main.main.restore(good).expected_head(good).await),
            Some(ErrorCode::HeadMoved)
        );
        let restored = main.main.restore(good).await.unwrap();

        let cold = site.open().await;
        let commit = cold.log(1).await.remove(0);
        assert_eq!(
            (commit.id, commit.kind, commit.parents),
            (restored, CommitKind::Restore, vec![bad])
        );
        assert_eq!(
            cold.store.diff(good, "main").types().await.unwrap().types,
            []
        );
        assert_eq!(cold.graph().await, "ada bo cy ada>bo");
        assert!(
            cold.write(delete("ada").idempotency_key("k"))
                .await
                .replayed
        );
        side.main.restore(bad).await.unwrap();
        assert_eq!(side.graph().await, "bo cy");
    });
}
