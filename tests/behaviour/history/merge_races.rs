//! Merges and restores beside other writers, and under faults.

use ferryline::MergeOutcome;
use futures::future::join_all;

use super::*;

on_disk_and_s3!(m1_the_same_merge_twice_at_once_makes_one_commit);

fn start_merge(target: &Handle) -> Watched<Merged> {
    Watched::new(target.main.merge("side").into_future())
}

async fn m1_the_same_merge_twice_at_once_makes_one_commit(site: Site) {
    let (main, side) = forked(&site).await;
    let other = site.open().await;
    for (round, rival) in [&main, &other].into_iter().enumerate() {
        // In the second round no row changes, so only the ancestry tells that it is done.
        side.write(set_age(format!("new {round}"), 1)).await;
        main.write(set_age(["ours", "new 1"][round], 1)).await;
        rival.head().await;
        let mut gate = main.tap.hold(When::Before, first(commits));
        let held = start_merge(&main).queued().await;
        gate.reached(1).await;
        let mut twin = start_merge(rival).queued().await;
        let early = if round == 1 {
            Some((&mut twin).await)
        } else {
            None
        };
        gate.open();
        let both = [
            held.await.unwrap(),
            match early {
                Some(done) => done,
                None => twin.await,
            }
            .unwrap(),
        ];
        assert_eq!(both[0].commit, both[1].commit);
        assert_eq!(
            both.iter()
                .filter(|merged| merged.outcome == MergeOutcome::UpToDate)
                .count(),
            1
        );
    }
    assert_eq!(
        main.ids().await,
        ["ada", "bo", "cy", "new 0", "new 1", "ours"]
    );
    assert_eq!(
        main.log(100)
            .await
            .iter()
            .filter(|commit| commit.parents.len() == 2)
            .count(),
        2
    );
}

#[test]
fn m2_a_merge_that_fails_at_any_request_leaves_the_target_whole_and_can_be_made_again() {
    run(async {
        let mut failures = 0;
        for failing_from in 0.. {
            let site = Site::memory()
                .with(|s| (s.stage_bytes, s.max_carried_bytes) = (1, 0))
                .with(countable);
            let (main, side) = forked(&site).await;
            side.write(set_age("ada", 1).insert("Knows", edge("ada", "bo")))
                .await;
            main.write(set("ada", "email", "x")).await;
            let cold = site.open().await;
            cold.write(note("warm")).await;
            cold.on("side").head().await;
            let is_for_tables = |request: &Request| request.path.as_ref().starts_with("tables/");
            let outage = cold.tap.fail(
                When::Before,
                Fault::TimeOut,
                nth(move |n| n >= failing_from, is_for_tables),
            );
            let Err(error) = cold.main.merge("side").await else {
                break;
            };
            outage.open();
            assert_eq!(
                (error.code(), main.graph().await),
                (ErrorCode::Unavailable, "ada bo cy".to_owned())
            );
            cold.write(insert("di")).await;
            cold.merge(&side).await;
            assert_eq!(main.graph().await, "ada:1 bo cy di ada>bo");
            failures += 1;
        }
        assert!(failures >= 5, "{failures}");
    });
}

#[test]
fn a_write_that_gets_in_ahead_of_a_merge_is_never_lost_and_never_left_dangling() {
    run(async {
        let dangling = Err(ConflictReason::MissingEndpoint);
        for (theirs, ahead, expected) in [
            (insert("di"), insert("eve"), Ok("ada bo cy di eve")),
            (
                set_age("ada", 1),
                set_age("ada", 2),
                Err(ConflictReason::BothUpdated),
            ),
            (link("ada", "bo"), delete("bo"), dangling),
            (delete("bo"), link("ada", "bo"), dangling),
            (
                set("ada", "email", "x"),
                set("bo", "email", "x"),
                Err(ConflictReason::Unique),
            ),
        ] {
            // As a fast-forward, by adoption, and by key.
            for own in [
                None,
                Some(note("n")),
                Some(Write::new().upsert("Person", people(["cy"]))),
            ] {
                let (main, side) = forked(&Site::memory()).await;
                side.write(theirs.clone()).await;
                join_all(own.map(|write| main.write(write))).await;
                let blocker = main.block_with(ahead.clone()).await;
                let merge = start_merge(&main).queued().await;
                blocker.release().await;
                let found = match merge.await {
                    Ok(_) => Ok(main.graph().await),
                    Err(error) => Err(conflicts(&error)[0].reason),
                };
                assert_eq!(found, expected.map(str::to_owned));
            }
        }
    });
}

#[test]
fn a_merge_does_not_fast_forward_over_a_restore_that_it_has_not_seen() {
    run(async {
        let site = Site::memory();
        let (main, other) = (site.create().await, site.open().await);
        let good = main.write(insert("ada")).await.commit;
        other.write(insert("mistake")).await;
        let side = other.fork("side").await;
        side.write(insert("bo")).await;
        other.main.restore(good).await.unwrap();
        assert_eq!(main.merge(&side).await.outcome, MergeOutcome::Merged);
        assert_eq!(main.graph().await, "ada bo");
    });
}

#[test]
fn a_write_behind_a_merge_or_a_restore_meets_the_rows_that_it_adopted() {
    run(async {
        for restores in [false, true] {
            let (main, side) = forked(&Site::memory()).await;
            side.write(insert("di").delete("Person", ["bo"])).await;
            let mut gate = main.tap.hold(When::Before, first(commits));
            let (merge, restore) = (main.main.merge("side"), main.main.restore("side"));
            let adoption = Watched::new(async move {
                if restores {
                    restore.await
                } else {
                    Ok(merge.await?.commit)
                }
            });
            let adoption = adoption.queued().await;
            gate.reached(1).await;
            let behind = [
                main.queue(insert("di")).await,
                main.queue(link("ada", "bo")).await,
            ];
            gate.open();
            adoption.await.unwrap();
            assert!(
                join_all(behind)
                    .await
                    .iter()
                    .all(|refused| code(refused) == Some(ErrorCode::Constraint))
            );
        }
    });
}

#[test]
fn a_merge_past_the_key_cap_lands_on_a_busy_target_and_stages_its_rows_once() {
    run(async {
        let site = Site::memory()
            .with(|s| (s.checkpoint_interval, s.checkpoint_bytes) = (4096, 64 << 20))
            .with(|s| {
                (s.max_footprint_keys, s.stage_bytes, s.compaction_fragments) =
                    (100, 10_000, 10_000)
            });
        let (main, side) = forked(&site).await;
        side.write(numbered(0..2000, 1)).await;
        let mut crowd = Crowd::start(&main).await;

        let mut staging = main.tap.hold(When::After, data_puts);
        let mut merge = start_merge(&main);
        tokio::select! {
            _ = &mut merge => panic!("it staged nothing"),
            () = staging.reached(1) => crowd.write_on(2).await,
        }
        staging.open();
        let again = main.tap.fail(When::Before, Fault::TimeOut, data_puts);
        (&mut merge).await.unwrap();
        assert!(merge.runs() > 1 && again.hits() == 0);
        again.open();
        let written = crowd.stop().await;
        assert_eq!(main.table("Person").await.rows, 2003 + written);
    });
}

#[test]
fn a_source_that_moves_on_during_the_merge_is_not_deleted() {
    run(async {
        let (main, side) = forked(&Site::memory()).await;
        side.write(insert("di")).await;
        let mut gate = main.tap.hold(When::Before, first(commits));
        let merge = tokio::spawn(main.main.merge("side").delete_source(true).into_future());
        gate.reached(1).await;
        side.write(insert("late")).await;
        gate.open();
        assert!(!merge.await.unwrap().unwrap().source_deleted);
        assert_eq!((main.ids().await.len(), side.ids().await.len()), (4, 5));
    });
}

#[test]
fn a_compaction_does_not_bury_the_rows_that_a_restore_revived() {
    run(async {
        let site = Site::memory()
            .with(a_file_a_commit)
            .with(|s| s.compaction_fragments = 2);
        let main = site.create().await;
        let whole = main.add_people(&["ada", "bo"]).await.commit;
        main.write(delete("bo")).await;
        let mut output = main.tap.hold(When::After, nth(|n| n == 1, data_puts));
        main.write(insert("cy")).await;
        output.reached(1).await;
        main.main.restore(whole).await.unwrap();
        output.open();
        main.store.close().await.unwrap();
        assert_eq!(site.open().await.graph().await, "ada bo");
    });
}
