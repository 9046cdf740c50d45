//! The cached projection: probes, folds, and each way of failing closed to the full scan.

use std::path::PathBuf;
use std::time::Duration;

use ferryline::{CommitId, ErrorCode, Result};
use ferryline_protocol::Checksum;
use futures::future::join_all;

use crate::support::*;

/// A follower that is current, and a writer that is about to make one more commit.
struct Pair {
    site: Site,
    writer: Handle,
    follower: Handle,
    metrics: Recorder,
}

impl Pair {
    async fn new(site: Site, metrics: Recorder) -> Self {
        let (writer, follower) = (site.create().await, site.open().await);
        writer.write(insert("ada")).await;
        follower.head().await;
        Self {
            site,
            writer,
            follower,
            metrics,
        }
    }

    /// The commit, and the file of its catalog version.
    async fn commit(&self) -> (CommitId, PathBuf) {
        let commit = self.writer.write(set_age("ada", 1)).await.commit;
        let path = self
            .writer
            .tap
            .take()
            .into_iter()
            .rfind(commits)
            .unwrap()
            .path;
        (commit, self.site.scratch("store").join(path.as_ref()))
    }

    /// The follower's answer, and how many folds and full scans it took.
    async fn follow(&self) -> (Result<CommitId, ErrorCode>, [u64; 2]) {
        let counts = || {
            let count = |path| {
                self.metrics
                    .count(&format!("projection_refreshes_total{{{path}}}"))
            };
            ["incremental", "full"].map(count)
        };
        let (before, snapshot) = (counts(), self.follower.main.snapshot().await);
        let answer = snapshot.map(|s| s.commit()).map_err(|error| error.code());
        (answer, [0, 1].map(|at| counts()[at] - before[at]))
    }
}

/// Replaces some bytes in a catalog version, and leaves the checksum right.
fn forge(version: &PathBuf, from: &[u8], to: &[u8]) {
    let mut bytes = std::fs::read(version).unwrap();
    let at = bytes
        .windows(from.len())
        .position(|part| part == from)
        .unwrap();
    bytes[at..][..to.len()].copy_from_slice(to);
    let checksum = Checksum::of(&bytes[16..]).0.to_le_bytes();
    bytes[8..16].copy_from_slice(&checksum);
    std::fs::write(version, bytes).unwrap();
}

/// A misplaced version could be a paused writer's, so a second scan follows a look at the floors.
const CORRUPT_BY_A_SCAN: (Result<CommitId, ErrorCode>, [u64; 2]) =
    (Err(ErrorCode::Corrupt), [0, 2]);

#[test]
fn new_versions_are_folded_and_a_checkpoint_that_was_missed_is_scanned() {
    Recorder::isolated(async |metrics| {
        let pair = Pair::new(Site::folder(), metrics).await;
        let (commit, _) = pair.commit().await;
        assert_eq!(pair.follow().await, (Ok(commit), [1, 0]));
        assert_eq!(pair.follow().await, (Ok(commit), [0, 0]));
        pair.commit().await;
        let (commit, _) = pair.commit().await;
        assert_eq!(pair.follow().await, (Ok(commit), [1, 0]));
        pair.writer.checkpoint().await;
        assert_eq!(pair.follow().await, (Ok(commit), [1, 0]));
        let (commit, _) = pair.commit().await;
        pair.writer.checkpoint().await;
        assert_eq!(pair.follow().await, (Ok(commit), [0, 1]));
        assert_eq!(pair.follower.age("ada").await, Some(1));
    });
}

#[test]
fn a_version_that_follows_another_commit_or_lacks_a_delta_fails_closed() {
    Recorder::isolated(async |metrics| {
        for lacks_a_delta in [false, true] {
            let pair = Pair::new(Site::folder(), metrics.clone()).await;
            let previous = pair.writer.head().await.nonce().to_le_bytes();
            let (_, version) = pair.commit().await;
            match lacks_a_delta {
                true => forge(&version, br#""deltas":2"#, br#""deltas":3"#),
                false => forge(&version, &previous, &[7; 8]),
            }
            assert_eq!(pair.follow().await, CORRUPT_BY_A_SCAN);
        }
    });
}

#[test]
fn a_version_with_any_byte_changed_under_a_good_checksum_never_ends_the_process() {
    run(async {
        let site = Site::folder().with(countable);
        let pair = Pair::new(site.clone(), Recorder::default()).await;
        let (_, version) = pair.commit().await;
        let whole = std::fs::read(&version).unwrap();
        for position in (16..whole.len()).step_by(3) {
            let mut changed = whole[16..].to_vec();
            changed[position - 16] ^= 1 << (position % 8);
            std::fs::write(&version, &whole).unwrap();
            forge(&version, &whole[16..], &changed);
            let store = site.builder().open().await.unwrap();
            let read = async { store.snapshot("main").await?.get("Person", ["ada"]).await };
            assert!(
                matches!(code(&read.await), None | Some(ErrorCode::Corrupt)),
                "{position}"
            );
        }
    });
}

#[test]
fn another_life_fails_closed() {
    Recorder::isolated(async |metrics| {
        let mut pair = Pair::new(Site::folder(), metrics).await;
        let work = pair.writer.fork("work").await;
        work.write(insert("bo")).await;
        let (_, of_main) = pair.commit().await;
        pair.writer = work;
        let (_, of_work) = pair.commit().await;
        let original = std::fs::read(&of_main).unwrap();
        std::fs::copy(of_work, &of_main).unwrap();
        assert_eq!(pair.follow().await, CORRUPT_BY_A_SCAN);
        std::fs::write(of_main, original).unwrap();

        // The name itself passes to another life: the tombstone is folded. The next actor scans the
        // life that it knew while it reads the registry, and then the new one.
        pair.follower = pair.follower.on("work");
        pair.follower.head().await;
        pair.writer.main.delete().await.unwrap();
        let created = pair
            .writer
            .store
            .create_branch("work", "main")
            .await
            .unwrap();
        assert_eq!(pair.follow().await, (Ok(created.head), [1, 2]));
    });
}

#[test]
fn a_damaged_object_fails_closed_and_a_damaged_read_is_read_again() {
    Recorder::isolated(async |metrics| {
        let pair = Pair::new(Site::folder(), metrics).await;
        let (commit, version) = pair.commit().await;
        let whole = std::fs::read(&version).unwrap();
        std::fs::write(&version, &whole[..whole.len() - 1]).unwrap();
        let mut second_read = pair.follower.tap.hold(When::Before, nth(|n| n == 1, gets));
        let repair = async {
            second_read.reached(1).await;
            std::fs::write(&version, whole).unwrap();
            second_read.open();
        };
        assert_eq!(tokio::join!(pair.follow(), repair).0, (Ok(commit), [0, 1]));

        std::fs::write(pair.commit().await.1, "garbage").unwrap();
        assert_eq!(pair.follow().await, (Err(ErrorCode::Corrupt), [0, 1]));
    });
}

#[test]
fn a_checked_fold_is_held_against_what_is_stored() {
    assert_eq!(
        ferryline::Settings::default().check_folds,
        cfg!(debug_assertions)
    );
    for is_checked in [false, true] {
        run(async {
            let site = Site::folder().with(|settings| settings.check_folds = is_checked);
            let pair = Pair::new(site, Recorder::default()).await;
            let (commit, version) = pair.commit().await;
            std::fs::remove_file(version.with_file_name(format!("{}.manifest", u64::MAX - 1)))
                .unwrap();
            let expected = if is_checked {
                Err(ErrorCode::Corrupt)
            } else {
                Ok(commit)
            };
            assert_eq!(pair.follow().await.0, expected);
        });
    }
}

#[test]
fn readers_share_a_probe_only_if_they_came_before_it_was_sent() {
    run(async {
        let site = Site::memory().with(countable);
        let Pair {
            writer, follower, ..
        } = Pair::new(site, Recorder::default()).await;
        let old = writer.head().await;
        let mut probe = follower.tap.hold(When::After, gets);
        let mut early = Box::pin(follower.head());
        tokio::select! { () = probe.reached(1) => {}, _ = &mut early => unreachable!() }
        let new = writer.write(insert("bo")).await.commit;
        let mut late = Box::pin(join_all((0..20).map(|_| follower.head())));
        assert!(futures::poll!(&mut late).is_pending());
        follower.tap.take();
        probe.open();
        assert_eq!((early.await, late.await), (old, vec![new; 20]));
        // The actor may start the next probe before it has heard from all twenty.
        assert!(follower.tap.take().len() <= 4);
    });
}

#[test]
fn max_staleness_skips_the_probe_and_never_this_stores_own_writes() {
    run(async {
        let site = Site::memory();
        let Pair {
            writer, follower, ..
        } = Pair::new(site, Recorder::default()).await;
        let within = async |age| {
            let snapshot = follower.main.max_staleness(age).snapshot().await;
            snapshot.unwrap().commit()
        };
        let (old, hour) = (writer.head().await, Duration::from_secs(3600));
        let new = writer.write(insert("bo")).await.commit;
        follower.tap.take();
        assert_eq!((within(hour).await, follower.tap.take()), (old, vec![]));
        assert_eq!(within(Duration::from_nanos(1)).await, new);

        let own = follower.write(insert("cy")).await.commit;
        follower.tap.take();
        assert_eq!((within(hour).await, follower.tap.take()), (own, vec![]));
    });
}

#[test]
fn a_stale_read_has_the_commit_of_an_actor_that_was_replaced_while_it_published() {
    run(async {
        let handle = Site::memory().create().await;
        let blocker = handle.block().await;
        let _broken = handle.tap.fail(When::Before, Fault::TimeOut, first(gets));
        handle.main.snapshot().await.unwrap_err();
        handle.head().await;
        let commit = blocker.release().await.commit;
        let lenient = handle.main.max_staleness(Duration::from_secs(3600));
        assert_eq!(lenient.snapshot().await.unwrap().commit(), commit);
    });
}
