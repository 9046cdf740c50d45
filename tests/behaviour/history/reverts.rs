//! Undoing a commit, or one author's writes in it.

use ferryline::{CommitId, MergeOutcome, OnConflict};

use super::*;

impl Handle {
    async fn shared_commit(&self, writes: impl IntoIterator<Item = Write>) -> CommitId {
        let commits = Vec::from_iter(
            self.together(writes)
                .await
                .into_iter()
                .map(|receipt| receipt.unwrap().commit),
        );
        assert!(commits.iter().all(|commit| *commit == commits[0]));
        commits[0]
    }
}

fn reasons(error: &Error) -> Vec<ConflictReason> {
    conflicts(error)
        .iter()
        .map(|conflict| conflict.reason)
        .collect()
}

async fn it_restores_rows_and_cascaded_edges_under_later_writes(site: Site) {
    let main = site.create().await;
    main.write(
        set_age("ada", 1)
            .insert("Person", people(["bo", "cy"]))
            .insert("Knows", [edge("ada", "bo"), edge("bo", "cy")]),
    )
    .await;
    let mistake = main
        .write(
            set("ada", "age", 99)
                .delete("Person", ["bo"])
                .insert("Person", people(["di"])),
        )
        .await
        .commit;
    main.write(set("ada", "email", "a@b").insert("Person", people(["ed"])))
        .await;
    main.main.optimize().await.unwrap();

    let (other, head) = (site.open().await, main.head().await);
    let planned = other.main.revert(mistake).dry_run(true).await.unwrap();
    assert_eq!(
        (planned.commit, planned.rows, planned.types.join(" ")),
        (head, 5, "Person Knows".to_owned())
    );
    let done = other.main.revert(mistake).author("operator").await.unwrap();
    assert_eq!(
        (done.outcome, done.reverted, done.rows),
        (MergeOutcome::Merged, mistake, 5)
    );
    assert_eq!(main.graph().await, "ada:1 bo cy ed ada>bo bo>cy");
    assert_eq!(main.get("Person", "ada").await.unwrap()["email"], "a@b");
    assert_eq!(main.log(1).await[0].messages, [format!("revert {mistake}")]);

    let again = main.main.revert(mistake).await.unwrap();
    assert_eq!(
        (again.outcome, again.commit),
        (MergeOutcome::UpToDate, done.commit)
    );
    main.main.revert(done.commit).await.unwrap();
    assert_eq!(main.graph().await, "ada:99 cy di ed");
}
on_disk_and_s3!(it_restores_rows_and_cascaded_edges_under_later_writes);

#[test]
fn a_shared_commit_is_refused_with_its_writes_until_the_caller_says_whose() {
    run(async {
        for stage_bytes in [1 << 20, 1] {
            let main = Site::memory()
                .with(|settings| settings.stage_bytes = stage_bytes)
                .create()
                .await;
            main.write(
                Write::new()
                    .insert("Person", people(["ada", "bo", "cy"]))
                    .insert("Knows", edge("ada", "bo")),
            )
            .await;
            let writes = [
                set_age("cy", 5).author("app"),
                delete("bo").author("script").message("tidy"),
                insert("di").author("app"),
                insert("ed").author("script"),
            ];
            let shared = main.shared_commit(writes).await;

            let refusal = main.main.revert(shared).await.unwrap_err();
            assert_eq!(
                (
                    refusal.code(),
                    &refusal.detail("writes").unwrap()[1]["message"]
                ),
                (ErrorCode::Invalid, &json!("tidy"))
            );
            assert!(refusal.message().contains(r#"2 by "script""#), "{refusal}");
            assert_eq!(
                code(&main.main.revert(shared).only_author("nobody").await),
                Some(ErrorCode::NotFound)
            );
            main.main
                .revert(shared)
                .only_author("script")
                .await
                .unwrap();
            assert_eq!(main.graph().await, "ada bo cy:5 di ada>bo");
            main.main.revert(shared).all().await.unwrap();
            assert_eq!(main.graph().await, "ada bo cy ada>bo");
        }
    });
}

#[test]
fn a_row_that_two_authors_wrote_in_the_commit_is_a_conflict_for_either() {
    run(async {
        let pairs = [
            [birthday("ada"), birthday("ada")],
            [set_age("ada", 7), delete("ada")],
            [delete("ada"), set_age("ada", 7)],
        ];
        for [first, second] in pairs {
            let site = Site::memory();
            let main = site.create().await;
            main.write(set_age("ada", 1)).await;
            let shared = main
                .shared_commit([first.author("one"), second.author("other")])
                .await;
            let (other, after) = (site.open().await, main.graph().await);
            for author in ["one", "other"] {
                let revert = || other.main.revert(shared).only_author(author);
                assert_eq!(
                    reasons(&revert().await.unwrap_err()),
                    [ConflictReason::SharedRow],
                    "{author} {after}"
                );
                assert_eq!(
                    revert().on_conflict(OnConflict::Target).await.unwrap().rows,
                    0
                );
            }
            assert_eq!(main.graph().await, after);
            other
                .main
                .revert(shared)
                .only_author("one")
                .on_conflict(OnConflict::Source)
                .await
                .unwrap();
            assert_eq!(main.graph().await, "ada:1");
        }
    });
}

#[test]
fn later_writes_to_the_same_values_conflict_as_in_a_merge() {
    run(async {
        let (main, _) = forked(&Site::memory()).await;
        let mistake = set("ada", "age", 1)
            .upsert("Person", json!({"id": "cy", "age": 1}))
            .delete("Person", ["bo"])
            .insert("Person", people(["di"]));
        let mistake = main.write(mistake).await.commit;
        let later = main
            .write(set("ada", "age", 2).upsert(
                "Person",
                [json!({"id": "bo", "age": 2}), json!({"id": "di", "age": 2})],
            ))
            .await
            .commit;
        let refusal = main.main.revert(mistake).await.unwrap_err();
        let mut found = Vec::from_iter(
            conflicts(&refusal)
                .into_iter()
                .map(|conflict| format!("{} {:?}", conflict.key, conflict.reason)),
        );
        found.sort();
        assert_eq!(
            found,
            [
                r#""ada" BothUpdated"#,
                r#""bo" BothInserted"#,
                r#""di" DeletedInSource"#
            ]
        );
        assert!(refusal.message().starts_with("the revert has 3 conflicts"));
        assert_eq!(main.head().await, later);

        main.main
            .revert(mistake)
            .on_conflict(OnConflict::Target)
            .await
            .unwrap();
        assert_eq!(main.graph().await, "ada:2 bo:2 cy di:2");
        main.main
            .revert(mistake)
            .on_conflict(OnConflict::Source)
            .await
            .unwrap();
        assert_eq!(main.graph().await, "ada bo cy");
    });
}

#[test]
fn it_breaks_no_constraint_and_cascades_to_no_later_edge_even_one_that_races_it() {
    run(async {
        let site = Site::memory();
        let (main, _) = forked(&site).await;
        let inserted = main.write(insert("di")).await.commit;
        let rival = site.open().await;
        let (gate, linking) = (main.tap.hold(When::Before, first(commits)), async {
            _ = rival.write(link("ada", "di")).await
        });
        let raced = paused_at(
            gate,
            main.main.revert(inserted).on_conflict(OnConflict::Source),
            linking,
        )
        .await;
        assert_eq!(
            reasons(&raced.unwrap_err()),
            [ConflictReason::MissingEndpoint]
        );

        main.write(set("bo", "email", "taken")).await;
        let freed = main.write(delete("bo")).await.commit;
        main.write(set("cy", "email", "taken")).await;
        assert_eq!(
            reasons(&main.main.revert(freed).await.unwrap_err()),
            [ConflictReason::Unique]
        );
        assert_eq!(main.graph().await, "ada cy di ada>di");
    });
}

#[test]
fn it_finds_a_commit_that_another_process_has_just_made() {
    run(async {
        let site = Site::memory();
        let (main, _) = forked(&site).await;
        let before = main.graph().await;
        let mistake = site.open().await.write(insert("zoe")).await.commit;
        main.main.revert(mistake).await.unwrap();
        assert_eq!(main.graph().await, before);
    });
}

#[test]
fn a_write_that_races_it_is_not_overwritten() {
    run(async {
        let site = Site::memory();
        let (main, _) = forked(&site).await;
        let mistake = main.write(set("ada", "age", 1)).await.commit;
        let rival = site.open().await;
        let (gate, writing) = (main.tap.hold(When::Before, first(commits)), async {
            _ = rival.write(set("ada", "email", "a@b")).await
        });
        paused_at(gate, main.main.revert(mistake), writing)
            .await
            .unwrap();
        assert_eq!(
            main.get("Person", "ada").await,
            Some(json!({"id": "ada", "email": "a@b", "age": null}))
        );
    });
}

#[test]
fn it_follows_later_schema_changes_and_undoes_a_merge_or_a_merged_commit_but_no_schema_change() {
    run(async {
        let (main, side) = forked(&Site::memory()).await;
        let theirs = side.write(set("ada", "age", 1)).await.commit;
        side.write(set("bo", "age", 2)).await;
        assert_eq!(
            code(&main.main.revert(theirs).await),
            Some(ErrorCode::NotFound)
        );
        main.write(set("cy", "age", 3)).await;
        let merge = main.merge(&side).await.commit;
        let edits = [
            ("age = \"int64?\"", "years = \"int64?\"\ncity = \"string?\""),
            (
                "[node.Person]",
                "[node.Person]\nrenamed_columns = { years = 'age' }",
            ),
        ];
        let altered = main.alter(&edits).await.unwrap().commit;
        main.write(set("ada", "city", "Oslo")).await;

        let people = async || {
            main.column("SELECT concat(id, years, city) FROM Person ORDER BY id")
                .await
        };
        main.main.revert(theirs).await.unwrap();
        assert_eq!(people().await, ["adaOslo", "bo2", "cy3"]);
        assert_eq!(
            code(&main.main.revert(merge).only_author("anonymous").await),
            Some(ErrorCode::Invalid)
        );
        main.main.revert(merge).all().await.unwrap();
        assert_eq!(people().await, ["adaOslo", "bo", "cy3"]);
        for commit in [altered, main.log(99).await.pop().unwrap().id] {
            assert_eq!(
                code(&main.main.revert(commit).await),
                Some(ErrorCode::Invalid)
            );
        }
    });
}

#[test]
fn it_undoes_an_overwrite_of_a_keyless_type() {
    run(async {
        let main = Site::memory()
            .create_with("node.Event = { key = [], columns = { n = 'int64' } }")
            .await;
        main.write(Write::new().insert("Event", [json!({"n": 1}), json!({"n": 1})]))
            .await;
        let mistake = main
            .write(Write::new().overwrite("Event", json!({"n": 2})))
            .await
            .commit;
        main.write(Write::new().insert("Event", json!({"n": 3})))
            .await;
        main.main.revert(mistake).await.unwrap();
        assert_eq!(
            main.column("SELECT n FROM Event ORDER BY n").await,
            ["1", "1", "3"]
        );
    });
}

#[test]
fn a_commit_whose_parent_has_expired_is_expired_and_a_key_still_replays() {
    run(async {
        let site = Site::memory();
        let (main, _) = forked(&site).await;
        let mistake = main.write(delete("bo")).await.commit;
        let revert = || main.main.revert(mistake).idempotency_key("undo");
        let done = revert().await.unwrap();
        site.clean_up_for_good().await;
        for commit in [mistake, done.commit] {
            assert_eq!(
                code(&main.main.revert(commit).await),
                Some(ErrorCode::Expired)
            );
        }
        let again = revert().await.unwrap();
        assert_eq!(
            (again.commit, again.rows, again.replayed),
            (done.commit, 1, true)
        );
    });
}
