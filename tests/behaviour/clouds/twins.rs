//! What a failed conditional PUT proves, alone and beside its twin.

use std::io::ErrorKind;
use std::time::Duration;

use ferryline::{ErrorCode, Schema};

use crate::support::*;

async fn hedging() -> Handle {
    let site =
        Site::memory().with(|s| (s.hedge, s.publish_timeout) = (true, Duration::from_secs(3600)));
    let handle = site.create().await;
    handle.write(insert("first")).await;
    handle
}

#[test]
fn a_twin_that_meets_its_own_bytes_has_won() {
    run(async {
        let handle = hedging().await;
        let _late = handle.tap.hold(When::After, first(commits));
        let receipt = handle.write(insert("ada")).await;
        assert_eq!((receipt.inserted, receipt.commit), (1, handle.head().await));
        assert_eq!(handle.log(10).await.len(), 3);
    });
}

#[test]
fn a_twin_that_fails_or_is_told_of_a_rival_in_flight_is_followed_by_another() {
    for fault in [Fault::TimeOut, Fault::AlreadyExists] {
        run(async {
            let handle = hedging().await;
            let second = nth(|position| position == 1, commits);
            let conflict = handle.tap.fail(When::Before, fault, second);
            let _late = handle.tap.hold(When::Before, first(commits));
            assert_eq!(handle.write(insert("ada")).await.inserted, 1);
            assert_eq!((conflict.hits(), handle.log(10).await.len()), (1, 3));
        });
    }
}

#[test]
fn the_refusal_of_one_twin_says_nothing_of_the_other() {
    for is_answered in [true, false] {
        run(async {
            let handle = hedging().await;
            let later = nth(|position| position > 0, commits);
            let mut refused = handle.tap.fail(When::Before, Fault::Refused, later);
            let late = handle.tap.hold(When::After, first(commits));
            let _unreadable = handle.tap.fail(When::Before, Fault::Refused, gets);
            let _lost =
                (!is_answered).then(|| handle.tap.fail(When::After, Fault::TimeOut, commits));
            // Only a second twin shows that the first one's refusal has been seen.
            let arrive = async move {
                refused.reached(2).await;
                late.open();
                std::future::pending().await
            };
            let outcome = tokio::select! {
                outcome = handle.main.write(set_age("ada", 1)) => outcome,
                never = arrive => never,
            };
            assert_eq!(code(&outcome), (!is_answered).then_some(ErrorCode::InDoubt));
        });
    }
}

#[test]
fn a_refusal_after_a_twin_that_timed_out_is_in_doubt() {
    run(async {
        let handle = hedging().await;
        let second = nth(|position| position == 1, commits);
        let mut timed_out = handle.tap.fail(When::Before, Fault::TimeOut, second);
        let late = handle.tap.hold(When::Before, first(commits));
        let _refused = handle.tap.fail(When::Before, Fault::Refused, commits);
        let arrive = async {
            timed_out.reached(1).await;
            late.open();
        };
        let error = tokio::join!(handle.refusal(insert("ada")), arrive).0;
        assert_eq!(error.code(), ErrorCode::InDoubt);
    });
}

#[test]
fn a_refusal_is_final_only_if_no_earlier_attempt_can_land() {
    let full = Fault::Io(ErrorKind::StorageFull);
    for (fault, alone) in [
        (Fault::Refused, ErrorCode::Misconfigured),
        (full, ErrorCode::Unavailable),
    ] {
        run(async {
            let handle = hedging().await;
            let timed_out = nth(|position| position == 1, commits);
            let _second = handle.tap.fail(When::Before, Fault::TimeOut, timed_out);
            let _others = handle.tap.fail(When::Before, fault, commits);
            assert_eq!(handle.refusal(insert("ada")).await.code(), alone);
            assert_eq!(
                handle.refusal(insert("bo")).await.code(),
                ErrorCode::InDoubt
            );
        });
    }
}

#[test]
fn a_disk_that_fills_once_the_version_is_in_place_has_made_the_commit() {
    run(async {
        let handle = hedging().await;
        let _full = handle
            .tap
            .fail(When::After, Fault::Io(ErrorKind::StorageFull), commits);
        assert_eq!(handle.write(insert("ada")).await.inserted, 1);
        let _unreadable = handle.tap.fail(When::Before, Fault::TimeOut, gets);
        assert_eq!(
            handle.refusal(set_age("bo", 1)).await.code(),
            ErrorCode::InDoubt
        );
    });
}

#[test]
fn a_folder_without_hard_links_is_refused_as_that() {
    for kind in [ErrorKind::PermissionDenied, ErrorKind::Unsupported] {
        run(async {
            let tap = std::sync::Arc::new(Tap::default());
            let _no_links = tap.fail(When::Before, Fault::Io(kind), |r| r.verb == Verb::Create);
            let site = Site::folder();
            let builder = site
                .builder()
                .wrap(|store| ferryline::sim::store::intercept(store, tap));
            let error = builder
                .create(Schema::from_toml(GRAPH).unwrap())
                .await
                .unwrap_err();
            assert_eq!(error.code(), ErrorCode::Unsupported);
            assert!(
                error.message().contains("no hard links") && site.files().is_empty(),
                "{error}"
            );
        });
    }
}
