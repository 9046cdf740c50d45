//! Random schedules of writers that read, write and try again, beside another process.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::scheduler::{Effect, Event, Outcome, Question, Reply, Scheduler};

#[derive(Debug, Clone)]
enum Action {
    /// A new writer reads some keys and writes others.
    Begin(String, String),
    /// The writer that has been preparing longest sends its write.
    Send,
    EndPublication,
    /// Another process commits to this key.
    Rival(String),
    Wait(u64),
}

struct World {
    scheduler: Scheduler<Small>,
    now: Instant,
    /// The keys that each stored version wrote, from version 1 on.
    history: Vec<String>,
    exposed: u64,
    /// What each writer that has no receipt yet reads and writes.
    writers: BTreeMap<u64, [String; 2]>,
    preparing: Vec<SmallWrite>,
    in_flight: Option<(u64, Vec<SmallWrite>)>,
    begun: u64,
}

impl World {
    fn new(settings: Arc<Settings>) -> Self {
        let now = Instant::now();
        let mut world = Self {
            scheduler: Scheduler::new(settings, None, now),
            now,
            history: vec![String::new()],
            exposed: 0,
            writers: BTreeMap::new(),
            preparing: Vec::new(),
            in_flight: None,
            begun: 0,
        };
        world.step(Event::Asked(Question::AnyState, 0));
        world.step(Event::Probed(Ok(version(1))));
        world
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Begin(reads, writes) => {
                self.begun += 1;
                self.writers.insert(self.begun, [reads, writes]);
                self.prepare(self.begun, 0);
            }
            Action::Send if self.preparing.is_empty() => {}
            Action::Send => {
                let write = self.preparing.remove(0);
                self.step(Event::Arrived(write));
            }
            Action::EndPublication => self.end_publication(),
            Action::Rival(key) => self.history.push(key),
            Action::Wait(millis) => {
                self.now += Duration::from_millis(millis);
                self.step(Event::Tick);
            }
        }
    }

    fn prepare(&mut self, sequence: u64, refusals: u32) {
        let keys = self.writers[&sequence].each_ref().map(String::as_str);
        let mut write = SmallWrite::new(sequence, &version(self.exposed), keys, self.now);
        write.attempt.refusals = refusals;
        self.preparing.push(write);
    }

    /// Checks that no write of the batch read a key that has been written since.
    fn end_publication(&mut self) {
        let Some((head, writes)) = self.in_flight.take() else {
            return;
        };
        let newest = self.history.len() as u64;
        if head < newest {
            return self.step(Event::Published(
                writes,
                Outcome::LostRace(Some(version(newest))),
            ));
        }
        self.history.push(String::new());
        for write in &writes {
            let [reads, written] = &self.writers[&write.attempt.sequence];
            let since = self.history[write.footprint.captured.version() as usize..].concat();
            assert!(!reads.chars().any(|key| since.contains(key)), "{write:?}");
            self.history[newest as usize] += written;
        }
        let state = version(newest + 1);
        let outcome = Outcome::Committed(state.clone(), receipts(&state, writes.len()));
        self.step(Event::Published(writes, outcome));
    }

    fn step(&mut self, event: Event<Small>) {
        for effect in self.scheduler.step([event], self.now) {
            match effect {
                Effect::Expose(seen, _) => {
                    assert!(seen.state.version() >= self.exposed, "the head went back");
                    self.exposed = seen.state.version();
                }
                Effect::Publish { head, writes, .. } => {
                    assert!(writes.is_sorted_by_key(|write| write.attempt.sequence));
                    assert!(self.in_flight.replace((head.version(), writes)).is_none());
                }
                Effect::Answer(write, Reply::Committed(receipt)) => {
                    assert!(
                        receipt.commit.version() <= self.exposed,
                        "told before it shows"
                    );
                    assert!(self.writers.remove(&write.attempt.sequence).is_some());
                }
                Effect::Answer(SmallWrite { attempt, .. }, Reply::Refused { .. }) => {
                    self.prepare(attempt.sequence, attempt.refusals + 1);
                }
                Effect::Answer(write, reply) => panic!("{write:?} got {reply:?}"),
                _ => {}
            }
        }
    }
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        4 => ("[a-d]{0,2}", "[a-d]{1,2}").prop_map(|(reads, writes)| Action::Begin(reads, writes)),
        5 => Just(Action::Send),
        3 => Just(Action::EndPublication),
        1 => "[a-d]".prop_map(Action::Rival),
        2 => (0..200u64).prop_map(Action::Wait),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_write_commits_once_and_on_what_it_read(
        actions in prop::collection::vec(action(), 1..80),
        horizon in 0..4usize,
        max_batch_writes in 1..5usize,
    ) {
        let mut world = World::new(settings(|s| (s.horizon, s.max_batch_writes) = (horizon, max_batch_writes)));
        actions.into_iter().for_each(|action| world.act(action));
        let rounds = world.writers.len().pow(2) + 4;
        for _ in 0..rounds {
            while !world.preparing.is_empty() {
                world.act(Action::Send);
            }
            world.act(Action::Wait(200));
            world.act(Action::EndPublication);
        }
        prop_assert!(world.writers.is_empty(), "{:?}", world.writers);
    }

    /// Every commit writes the key that the slow one reads, unless its reservation prevents that.
    #[test]
    fn a_slow_write_gets_through_a_stream_of_rivals(seconds in 0..60u64, horizon in 0..4usize) {
        let mut world = World::new(settings(|s| s.horizon = horizon));
        world.act(Action::Begin("a".into(), "z".into()));
        for _ in 0..4 {
            let Some(at) = world.preparing.iter().position(|write| write.attempt.sequence == 1) else {
                break;
            };
            let mut slow = world.preparing.remove(at);
            slow.attempt.preparation = Duration::from_secs(seconds + 1);
            for _ in 0..4 {
                let rival = Action::Begin(String::new(), "a".into());
                for action in [rival, Action::Send, Action::Wait(250 * seconds), Action::EndPublication] {
                    world.act(action);
                }
            }
            world.step(Event::Arrived(slow));
            world.act(Action::Wait(1000));
            world.act(Action::EndPublication);
        }
        prop_assert!(!world.writers.contains_key(&1));
    }
}
