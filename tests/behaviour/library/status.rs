//! What a handle says of its branches.

use ferryline::ErrorCode;

use crate::support::*;

#[test]
fn it_shows_the_queue_and_the_rate_and_answers_while_the_store_does_not() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        let head = main.write(insert("ada")).await.commit;
        assert_eq!(
            code(&main.main.write(insert("ada")).await),
            Some(ErrorCode::Constraint)
        );
        assert_eq!(
            code(&main.on("absent").main.write(insert("ada")).await),
            Some(ErrorCode::NotFound)
        );
        let (blocker, queued) = (main.block().await, main.queue(insert("bo")).await);

        let silence = main.tap.hold(When::Before, gets);
        let status = main.store.status().await;
        let [branch] = &status.branches[..] else {
            panic!("{status:?}")
        };
        assert_eq!(
            (
                &*branch.name,
                branch.head,
                branch.queued,
                &branch.last_error
            ),
            ("main", Some(head), 2, &None)
        );
        assert!(
            branch.oldest_wait_ms >= 1000
                && branch.writes_per_s > 0.0
                && status.last_cleanup.is_none(),
            "{status:?}"
        );
        silence.open();
        blocker.release().await;
        queued.await.unwrap();

        site.clean_up().await;
        let status = main.store.status().await;
        assert!(status.last_cleanup.is_some());
        assert_eq!(
            (status.branches[0].queued, status.branches[0].oldest_wait_ms),
            (0, 0)
        );
    });
}

#[test]
fn an_error_outlives_its_actor_and_the_branches_that_are_remembered_are_bounded() {
    run(async {
        let site = Site::memory().with(|settings| settings.max_actors = 2);
        let main = site.create().await;
        for n in 0..24 {
            let branch = main.fork(&format!("b{n:02}")).await;
            branch.write(insert("ada")).await;
            let _refusal = main.tap.fail(When::Before, Fault::Refused, commits);
            assert_eq!(
                branch.refusal(insert("bo")).await.code(),
                ErrorCode::Misconfigured
            );
        }
        let failed = Vec::from_iter(
            main.store
                .branch_statuses()
                .into_iter()
                .filter_map(|branch| Some((branch.name, branch.last_error?.code))),
        );
        assert!(
            failed.len() < 16 && failed.contains(&("b21".to_owned(), "misconfigured".to_owned())),
            "{failed:?}"
        );
    });
}
