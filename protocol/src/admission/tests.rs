use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::testing::{KNOWS, PERSON, first, next};
use crate::{Facet, Key, LifeId, Settings, TableId};

fn marks(table: TableId, facet: Facet, keys: &[&str]) -> KeySet {
    let mut marks = KeySet::new(3, 0);
    for key in keys {
        marks.add(table, facet, Key::new(key.as_bytes()));
    }
    marks
}

fn people(keys: &[&str]) -> KeySet {
    marks(PERSON, Facet::Row, keys)
}

/// A head and its effect log, moved together as the actor moves them.
struct Branch {
    head: Arc<Projection>,
    log: EffectLog,
}

impl Branch {
    fn new(horizon: usize) -> Self {
        Self::with(Settings {
            horizon,
            ..Settings::default()
        })
    }

    fn with(settings: Settings) -> Self {
        let head = Arc::new(first(LifeId(1)));
        let log = EffectLog::new(head.version(), &settings);
        Self { head, log }
    }

    fn commit(&mut self, writes: &KeySet) {
        let changed: Vec<TableId> = writes.iter().map(|(table, _)| table).collect();
        self.head = Arc::new(next(&self.head, &changed));
        self.log.record(self.head.version(), writes);
    }

    fn prepare(&self, reads: KeySet) -> Footprint {
        Footprint {
            reads,
            writes: people(&["written"]),
            ..Footprint::new(self.head.clone())
        }
    }

    fn admit(&self, footprint: &Footprint) -> Result<(), Refusal> {
        admit(footprint, &self.head, &self.log, &KeySet::default())
    }
}

#[test]
fn an_expected_head_survives_maintenance_and_no_other_commit() {
    let mut branch = Branch::new(8);
    let mut footprint = branch.prepare(KeySet::default());
    footprint.expected_head = Some(branch.head.head());
    branch.commit(&KeySet::default());
    assert_eq!(branch.admit(&footprint), Ok(()));
    branch.commit(&people(&["ada"]));
    assert_eq!(branch.admit(&footprint), Err(Refusal::Head));

    // `head_moved` stays true while the head moves on.
    footprint.captured = branch.head.clone();
    branch.commit(&people(&["bo"]));
    assert_eq!(branch.admit(&footprint), Ok(()));
}

#[test]
fn only_a_later_write_of_what_was_read_refuses() {
    let mut branch = Branch::new(8);
    branch.commit(&people(&["ada"]));
    let footprint = branch.prepare(people(&["ada"]));
    branch.commit(&people(&["bo"]));
    branch.commit(&marks(KNOWS, Facet::Row, &["ada"]));
    assert_eq!(branch.admit(&footprint), Ok(()));
    branch.commit(&people(&["ada"]));
    assert_eq!(branch.admit(&footprint), Err(Refusal::Commit));
}

#[test]
fn an_entry_ahead_in_the_batch_counts_as_a_write() {
    let branch = Branch::new(8);
    let footprint = branch.prepare(people(&["ada"]));
    let behind = |ahead| admit(&footprint, &branch.head, &branch.log, &ahead);
    assert_eq!(behind(people(&["bo"])), Ok(()));
    assert_eq!(behind(people(&["ada"])), Err(Refusal::Batch));
}

#[test]
fn an_endpoint_survives_an_update_but_not_a_delete() {
    let mut branch = Branch::new(8);
    let footprint = branch.prepare(marks(PERSON, Facet::Presence, &["ada"]));
    branch.commit(&people(&["ada"]));
    assert_eq!(branch.admit(&footprint), Ok(()));
    branch.commit(&marks(PERSON, Facet::Presence, &["ada"]));
    assert_eq!(branch.admit(&footprint), Err(Refusal::Commit));
}

#[test]
fn keys_past_the_cap_stand_for_the_whole_table() {
    let many = people(&["a", "b", "c", "d"]);
    for (reads, writes) in [(&many, &people(&["z"])), (&people(&["z"]), &many)] {
        let mut branch = Branch::new(8);
        let footprint = branch.prepare(reads.clone());
        branch.commit(writes);
        assert_eq!(branch.admit(&footprint), Err(Refusal::Commit));
    }
}

#[test]
fn past_the_horizon_only_unchanged_tables_pass() {
    let mut branch = Branch::new(1);
    let of_people = branch.prepare(people(&["ada"]));
    let of_edges = branch.prepare(marks(KNOWS, Facet::Row, &["ada"]));
    branch.commit(&people(&["bo"]));
    branch.commit(&people(&["cy"]));
    assert_eq!(branch.admit(&of_people), Err(Refusal::Horizon));
    assert_eq!(branch.admit(&of_edges), Ok(()));
}

#[test]
fn a_capture_between_foreign_commits_is_judged_by_content() {
    let mut branch = Branch::new(8);
    let between = Arc::new(next(&branch.head, &[PERSON]));
    let footprint = Footprint {
        captured: between.clone(),
        ..branch.prepare(people(&["ada"]))
    };
    branch.head = Arc::new(next(&between, &[PERSON]));
    // Commits that undo each other leave no net effect to log.
    branch.log.record(branch.head.version(), &KeySet::default());
    assert_eq!(branch.admit(&footprint), Err(Refusal::Horizon));
}

#[test]
fn with_no_horizon_even_a_blind_write_must_be_at_the_head() {
    let mut branch = Branch::new(0);
    let footprint = branch.prepare(KeySet::default());
    branch.commit(&KeySet::default());
    assert_eq!(
        branch.admit(&footprint),
        Ok(()),
        "maintenance refuses nothing"
    );
    branch.commit(&people(&["bo"]));
    assert_eq!(branch.admit(&footprint), Err(Refusal::Horizon));
}

#[test]
fn another_life_refuses_everything() {
    let branch = Branch::new(8);
    let footprint = Footprint {
        captured: Arc::new(first(LifeId(2))),
        ..branch.prepare(KeySet::default())
    };
    assert_eq!(branch.admit(&footprint), Err(Refusal::Life));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_bounded_log_never_admits_what_the_full_history_refuses(
        history in prop::collection::vec(prop::collection::vec("[a-h]", 0..3), 1..12),
        read in "[a-h]",
        horizon in 1..6usize,
        max_horizon_keys in 1..8usize,
    ) {
        let mut branch = Branch::with(Settings { horizon, max_horizon_keys, ..Settings::default() });
        let mut footprints = Vec::new();
        for keys in &history {
            footprints.push(branch.prepare(people(&[&read])));
            branch.commit(&people(&keys.iter().map(String::as_str).collect::<Vec<_>>()));
            prop_assert!(branch.log.keys_held() <= max_horizon_keys);
        }
        for (position, footprint) in footprints.iter().enumerate() {
            let overwritten = history[position..].iter().any(|keys| keys.contains(&read));
            match branch.admit(footprint) {
                Ok(()) => prop_assert!(!overwritten),
                Err(Refusal::Commit) => prop_assert!(overwritten),
                Err(other) => prop_assert_eq!(other, Refusal::Horizon),
            }
        }
    }
}
