//! A time in a REF, and the log's filters.

use std::time::{Duration, SystemTime};

use chrono::{DateTime, TimeDelta, Utc};
use ferryline::{CommitId, Log};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);
const INSTANT: TimeDelta = TimeDelta::microseconds(1);

fn at(branch: &str, time: DateTime<Utc>) -> String {
    format!("{branch}@{{{}}}", time.to_rfc3339())
}

impl Handle {
    async fn resolve(&self, reference: &str) -> Result<CommitId, ErrorCode> {
        self.store
            .snapshot(reference)
            .await
            .map(|found| found.commit())
            .map_err(|error| error.code())
    }

    async fn logged(&self, filter: impl FnOnce(Log) -> Log) -> Result<Vec<CommitId>, ErrorCode> {
        let log = filter(self.snapshot().await.log())
            .await
            .map_err(|error| error.code())?;
        Ok(log.iter().map(|commit| commit.id).collect())
    }
}

#[test]
fn a_time_gives_the_head_of_that_moment_in_logarithmically_many_requests() {
    run(async {
        let site = Site::memory()
            .with(countable)
            .with(|settings| settings.checkpoint_interval = 4);
        let main = site.create().await;
        for age in 0..512 {
            main.write(set_age("ada", age)).await;
        }
        let log = main.log(usize::MAX).await;
        for pair in log.windows(2).step_by(100) {
            let cold = site.open().await;
            cold.head().await;
            cold.tap.take();
            assert_eq!(
                cold.resolve(&at("main", pair[0].time - INSTANT)).await,
                Ok(pair[1].id)
            );
            let requests = cold.tap.take().len();
            assert!(requests <= 10 + 16, "{requests}");
            assert_eq!(
                cold.resolve(&at("main", pair[0].time)).await,
                Ok(pair[0].id)
            );
            cold.tap.take();
            assert_eq!(
                cold.logged(|log| log.until(pair[1].time).limit(1)).await,
                Ok(vec![pair[1].id])
            );
            assert!(cold.tap.take().len() <= 10 + 6);
        }
    });
}

#[test]
fn a_time_works_wherever_a_ref_does_and_is_never_the_nearest_other_one() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        let mut made = Vec::new();
        for age in 0..3 {
            made.push(main.write(set_age("ada", age)).await.commit);
            site.time.skip(HOUR).await;
        }
        assert_eq!(
            main.store
                .create_branch("then", "main@{90m}")
                .await
                .unwrap()
                .head,
            made[1]
        );
        assert_eq!(
            main.store
                .diff("main@{150m}", "main@{0s}")
                .rows()
                .await
                .unwrap()
                .changes
                .len(),
            1
        );
        main.store.create_tag("tag", "main").await.unwrap();
        for (reference, code) in [
            ("main@{4h}", ErrorCode::NotFound),
            ("then@{1h}", ErrorCode::NotFound),
            ("tag@{1s}", ErrorCode::NotFound),
            ("main@{2999-01-01}", ErrorCode::Invalid),
            ("main@{2026-01-31T12:00:00}", ErrorCode::Invalid),
        ] {
            assert_eq!(main.resolve(reference).await, Err(code), "{reference}");
        }

        // The floor comes to rest on maintenance that is younger than the oldest commit.
        site.clean_up_for_good().await;
        for reader in [&main, &site.open().await] {
            assert_eq!(reader.resolve("main@{270m}").await, Ok(made[2]));
            assert_eq!(reader.resolve("main@{330m}").await, Err(ErrorCode::Expired));
            assert_eq!(reader.resolve("then@{2h}").await, Ok(made[1]));
            assert_eq!(
                reader.logged(|log| log.until(HOUR * 9 / 2)).await.unwrap()[0],
                made[2]
            );
            assert_eq!(
                reader.logged(|log| log.since(HOUR * 9 / 2)).await,
                Ok(vec![])
            );
            assert_eq!(
                reader.logged(|log| log.until(HOUR * 13 / 2)).await,
                Err(ErrorCode::Expired)
            );
            assert_eq!(
                reader.logged(|log| log.since(HOUR * 13 / 2)).await,
                Err(ErrorCode::Expired)
            );
        }
    });
}

#[test]
fn times_rise_though_a_replicas_clock_is_behind_and_a_wrong_clock_is_not_followed() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        for (ahead, is_followed) in [(Duration::from_secs(30), true), (24 * HOUR, false)] {
            let fast = site
                .builder()
                .clock(move || SystemTime::now() + ahead)
                .open()
                .await
                .unwrap();
            fast.branch("main").write(set_age("ada", 1)).await.unwrap();
            main.write(set_age("ada", 2)).await;
            let log = main.log(2).await;
            assert_eq!(log[0].time >= log[1].time, is_followed);
        }
    });
}

#[test]
fn the_log_filters_by_time_author_and_type_through_a_fork_and_a_rename() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        let first = main.head().await;
        let old = main.write(note("old").author("one")).await.commit;
        site.time.skip(HOUR).await;
        let side = main.fork("side").await;
        let person = side.write(insert("ada").author("other")).await.commit;
        // Another type takes the old name.
        let renamed = side
            .alter(&[(
                "[node.Note.columns]",
                "[node.Memo]\nrenamed_from = 'Note'\n[node.Memo.columns]",
            )])
            .await
            .unwrap()
            .commit;
        let added = side
            .main
            .alter_schema(|schema| schema.add_types(&ferryline::Schema::from_toml("[node.Note]")?))
            .await
            .unwrap()
            .commit;
        let new = side
            .write(Write::new().insert("Memo", json!({})).author("one"))
            .await
            .commit;

        assert_eq!(
            side.logged(|log| log.author("one")).await,
            Ok(vec![new, old])
        );
        assert_eq!(
            side.logged(|log| log.author("one").limit(1).before(new))
                .await,
            Ok(vec![old])
        );
        assert_eq!(
            side.logged(|log| log.type_name("Memo")).await,
            Ok(vec![new, renamed, old, first])
        );
        assert_eq!(
            side.logged(|log| log.type_name("Memo").before(renamed))
                .await,
            Ok(vec![old, first])
        );
        assert_eq!(
            side.logged(|log| log.type_name("Note")).await,
            Ok(vec![added])
        );
        assert_eq!(
            side.logged(|log| log.type_name("Nope")).await,
            Err(ErrorCode::NotFound)
        );
        assert_eq!(
            side.logged(|log| log.since(HOUR / 2).type_name("Person"))
                .await,
            Ok(vec![person])
        );
        assert_eq!(
            side.logged(|log| log.until(HOUR / 2)).await,
            Ok(vec![old, first])
        );
        assert_eq!(side.logged(|log| log.until(2 * HOUR)).await, Ok(vec![]));
    });
}
