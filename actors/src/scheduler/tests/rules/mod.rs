//! One rule at a time. Effects are compared as short texts.

mod peers;

use super::*;
use crate::scheduler::{
    Close, Effect, Event, Outcome, PeerRequest, Question, Reply, Scheduler, TurnStep,
};

struct Branch {
    scheduler: Scheduler<Small>,
    start: Instant,
    now: Instant,
    in_flight: Vec<SmallWrite>,
}

impl Branch {
    /// At version 1, and with no pause after a commit.
    fn new(change: impl FnOnce(&mut Settings)) -> Self {
        Self::at_state(None, version(1), change)
    }

    fn at_state(
        own: Option<Arc<Peer>>,
        first: Arc<Projection>,
        change: impl FnOnce(&mut Settings),
    ) -> Self {
        let (mut settings, now) = (Settings::default(), Instant::now());
        settings.gather_share = 0.0;
        change(&mut settings);
        let mut branch = Self {
            scheduler: Scheduler::new(Arc::new(settings), own, now),
            start: now,
            now,
            in_flight: Vec::new(),
        };
        assert_eq!(branch.step([Event::Asked(Question::AnyState, 0)]), "probe");
        assert_eq!(branch.step([Event::Probed(Ok(first))]), "head 1, 0 at 1");
        branch
    }

    fn write(&self, sequence: u64, at: u64, keys: [&str; 2]) -> SmallWrite {
        SmallWrite::new(sequence, &version(at), keys, self.now)
    }

    fn arrive(&mut self, writes: impl IntoIterator<Item = SmallWrite>) -> String {
        self.step(writes.into_iter().map(Event::Arrived))
    }

    fn end(&mut self, outcome: Outcome<Arc<Projection>>) -> String {
        let writes = std::mem::take(&mut self.in_flight);
        self.step([Event::Published(writes, outcome)])
    }

    fn commit(&mut self, number: u64) -> String {
        self.commit_to(version(number))
    }

    fn commit_to(&mut self, state: Arc<Projection>) -> String {
        let receipts = receipts(&state, self.in_flight.len());
        self.end(Outcome::Committed(state, receipts))
    }

    /// Commits one write that leaves a tail since version 1.
    fn add_to_the_tail(&mut self, number: u64) -> String {
        self.arrive([self.write(number, number - 1, ["", "a"])]);
        self.commit_to(with_a_tail(number, 1))
    }

    fn at(&mut self, millis: u64) -> &mut Self {
        self.now = self.start + Duration::from_millis(millis);
        self
    }

    fn step(&mut self, events: impl IntoIterator<Item = Event<Small>>) -> String {
        let effects = self.scheduler.step(events, self.now);
        Vec::from_iter(
            effects
                .into_iter()
                .filter_map(|effect| self.describe(effect)),
        )
        .join(", ")
    }

    fn describe(&mut self, effect: Effect<Small>) -> Option<String> {
        Some(match effect {
            Effect::Answer(write, reply) => {
                format!("{} {}", write.attempt.sequence, describe(reply))
            }
            Effect::Tell(caller, reply) => format!("{caller} {}", describe(reply)),
            Effect::Expose(seen, _) => format!("head {}", seen.state.version()),
            Effect::Probe(_, _) => "probe".to_owned(),
            Effect::Publish { writes, jobs, .. } => {
                let numbers = writes
                    .iter()
                    .map(|write| write.attempt.sequence)
                    .chain(jobs);
                let text = format!("publish {:?}", Vec::from_iter(numbers));
                self.in_flight = writes;
                text
            }
            Effect::Checkpoint(at) => format!("cut at {}", at.version()),
            Effect::JobsEnded(jobs, outcome) => format!("{jobs:?} {outcome}"),
            Effect::Turn(step, _) => format!("{step:?}"),
            Effect::Sleep { until, .. } => {
                format!("sleep to {}", (until? - self.start).as_millis())
            }
            Effect::Retire(reason) | Effect::Evict(reason) => format!("evict {}", reason.as_str()),
            Effect::Stop => "stop".to_owned(),
            Effect::Return(write, reply) => format!("{} {}", write.0, describe(reply)),
            Effect::Send { peer, request, .. } => match request {
                PeerRequest::Write(ticket, _) => format!(
                    "forward {} after {} to {}",
                    ticket.nonce, ticket.after, peer.address
                ),
                other => format!("{other:?} to {}", peer.address),
            },
            Effect::Search(head, writes) => {
                format!("search for {} up to {}", writes.len(), head.version())
            }
            Effect::Committed(_) | Effect::Compact { .. } | Effect::UpdateIndex(_) => return None,
        })
    }
}

fn describe(reply: Reply<Arc<Projection>>) -> String {
    match reply {
        Reply::Committed(_) => "ok".to_owned(),
        Reply::State(state) => format!("at {}", state.version()),
        Reply::Refused {
            is_reserved: true, ..
        } => "reserved".to_owned(),
        Reply::Refused { why, .. } => format!("refused by {}", why.as_str()),
        Reply::TimedOut => "timed out".to_owned(),
        Reply::Evicted => "sent on".to_owned(),
        Reply::Rerouted => "rerouted".to_owned(),
        Reply::Failed(error) => error.code().to_string(),
    }
}

fn turn_step_ended(is_held: bool) -> Event<Small> {
    Event::TurnStepEnded {
        is_held,
        is_anothers: false,
        found: None,
    }
}

fn writers(has_writers: bool) -> Event<Small> {
    Event::Activity {
        has_writers,
        is_compacting: false,
    }
}

#[test]
fn what_arrives_during_a_publication_shares_the_next_and_a_conflict_waits_for_its_outcome() {
    let mut b = Branch::new(|_| ());
    assert_eq!(b.arrive([b.write(1, 1, ["", "a"])]), "publish [1]");
    assert_eq!(
        b.arrive([
            b.write(4, 1, ["b", "c"]),
            b.write(2, 1, ["", "b"]),
            b.write(3, 1, ["a", "d"]),
            b.write(5, 1, ["", "e"])
        ]),
        ""
    );
    assert_eq!(
        b.commit(2),
        "head 2, 1 ok, 3 refused by commit, publish [2, 5]"
    );
    assert_eq!(b.commit(3), "head 3, 2 ok, 5 ok, 4 refused by batch");
}

#[test]
fn a_batch_has_a_size_and_a_change_that_is_not_of_rows_goes_alone() {
    let mut b = Branch::new(|s| s.max_batch_writes = 2);
    let mut writes = [1, 2, 3, 4, 5].map(|n| b.write(n, 1, ["", "a"]));
    writes[3].kind = WriteKind::Other;
    assert_eq!(b.arrive(writes), "publish [1, 2]");
    assert_eq!(b.commit(2), "head 2, 1 ok, 2 ok, publish [3]");
    assert_eq!(b.commit(3), "head 3, 3 ok, publish [4]");
}

#[test]
fn authors_that_are_kept_apart_take_turns_by_age() {
    let mut b = Branch::new(|s| s.mix_authors = false);
    let mut writes = [1, 2, 3].map(|n| b.write(n, 1, ["", "a"]));
    writes[1].author = "other";
    assert_eq!(b.arrive(writes), "publish [1, 3]");
    assert_eq!(b.arrive([b.write(4, 1, ["", "a"])]), "");
    assert_eq!(b.commit(2), "head 2, 1 ok, 3 ok, publish [2]");
}

/// Write 2 has read `a`, and is refused with a reservation at version 2.
fn reserved(preparation: Duration) -> Branch {
    let mut b = Branch::new(|s| {
        (s.reservation, s.max_reservation) = (Duration::from_millis(100), Duration::from_secs(1));
        s.refusals_before_reservation = 1;
    });
    let mut slow = b.write(2, 1, ["a", "z"]);
    slow.attempt.preparation = preparation;
    b.arrive([b.write(1, 1, ["", "a"])]);
    b.arrive([slow]);
    assert_eq!(b.commit(2), "head 2, 1 ok, 2 reserved");
    b
}

#[test]
fn a_reservation_holds_back_only_what_would_undo_it_until_it_ends_or_its_holder_leaves() {
    let mut b = reserved(Duration::ZERO);
    assert_eq!(
        b.arrive([b.write(3, 2, ["", "a"]), b.write(4, 2, ["", "b"])]),
        "publish [4]"
    );
    assert_eq!(b.commit(3), "head 3, 4 ok, sleep to 100");
    let mut left = Branch {
        scheduler: b.scheduler.clone(),
        in_flight: Vec::new(),
        ..b
    };
    assert_eq!(left.step([Event::Left(2)]), "publish [3]");
    assert_eq!(b.at(100).step([]), "publish [3]");
}

#[test]
fn a_reservation_outlasts_its_limit_for_a_write_that_is_known_to_need_that_long() {
    let mut b = reserved(Duration::from_secs(5));
    assert_eq!(b.arrive([b.write(3, 2, ["", "a"])]), "sleep to 10000");
    let again = b.at(6000).write(2, 2, ["a", "z"]);
    assert_eq!(b.arrive([again]), "publish [2, 3]");
}

#[test]
fn a_write_times_out_in_the_queue_and_never_in_flight() {
    let mut b = Branch::new(|_| ());
    b.arrive([b.write(1, 1, ["", "a"])]);
    b.arrive([b.write(2, 1, ["", "b"])]);
    assert_eq!(b.at(3_600_000).step([Event::Tick]), "2 timed out");
    assert_eq!(b.commit(2), "head 2, 1 ok");
}

#[test]
fn a_read_is_answered_only_by_a_probe_that_was_sent_after_it() {
    let mut b = Branch::new(|_| ());
    assert_eq!(b.step([Event::Asked(Question::CurrentState, 1)]), "probe");
    assert_eq!(
        b.step([2, 3].map(|n| Event::Asked(Question::CurrentState, n))),
        ""
    );
    assert_eq!(
        b.step([Event::Probed(Ok(version(1)))]),
        "head 1, 1 at 1, probe"
    );
    assert_eq!(
        b.step([Event::Probed(Ok(version(2)))]),
        "head 2, 2 at 2, 3 at 2"
    );
}

#[test]
fn an_answer_is_confirmed_key_by_key_against_the_commit_that_its_probe_overtook() {
    let mut b = Branch::new(|_| ());
    b.arrive([b.write(1, 1, ["", "a"])]);
    let ask = |n, key| {
        Event::Asked(
            Question::Confirm(b.write(n, 1, [key, ""]).footprint.into()),
            n,
        )
    };
    assert_eq!(b.step([ask(2, "a"), ask(3, "b")]), "probe");
    assert_eq!(b.step([Event::Probed(Ok(version(2)))]), "");
    assert_eq!(
        b.commit(2),
        "head 2, 1 ok, head 2, 2 refused by commit, 3 at 2"
    );
}

#[test]
fn a_commit_in_doubt_fails_only_its_own_writes_and_sends_the_rest_on() {
    let mut b = Branch::new(|_| ());
    b.arrive([b.write(1, 1, ["", "a"])]);
    b.arrive([b.write(2, 1, ["", "b"])]);
    let doubt = Outcome::Failed(Error::in_doubt(version(2).head(), "no answer"));
    assert_eq!(b.end(doubt), "evict in_doubt, 1 in_doubt, 2 sent on, stop");
}

#[test]
fn a_second_lost_race_asks_for_a_turn_which_is_given_up_once_nobody_writes() {
    let mut b = Branch::new(|_| ());
    assert_eq!(
        b.step([writers(true), Event::Arrived(b.write(1, 1, ["", "a"]))]),
        "Look"
    );
    assert_eq!(b.step([turn_step_ended(false)]), "publish [1]");
    assert_eq!(
        b.end(Outcome::LostRace(Some(version(2)))),
        "head 2, publish [1]"
    );
    let wait = TurnStep::Wait(Duration::ZERO);
    assert_eq!(
        b.end(Outcome::LostRace(Some(version(3)))),
        format!("head 3, {wait:?}")
    );
    assert_eq!(b.step([turn_step_ended(true)]), "publish [1]");
    assert_eq!(b.at(30).commit(4), "head 4, 1 ok, sleep to 60");
    assert_eq!(b.at(60).step([writers(false)]), "GiveUp");
}

#[test]
fn finished_upkeep_shares_a_commit_if_one_comes_soon_and_lands_before_a_close() {
    let mut b = Branch::new(|_| ());
    assert_eq!(b.step([Event::Compacted(91)]), "sleep to 100");
    assert_eq!(b.arrive([b.write(1, 1, ["", "a"])]), "publish [1, 91]");
    assert_eq!(b.commit(2), "head 2, 1 ok, [91] landed");
    assert_eq!(
        b.step([Event::Compacted(92), Event::Closed(Close::AfterUpkeep)]),
        "publish [92]"
    );
    assert_eq!(b.commit(3), "head 3, [92] landed, evict closed, stop");
}

#[test]
fn a_reader_whose_probe_finds_the_branch_gone_does_not_wait_for_the_publication() {
    let mut b = Branch::new(|_| ());
    b.arrive([b.write(1, 1, ["", "a"])]);
    b.step([Event::Asked(Question::CurrentState, 2)]);
    let gone = Err(Error::new(ErrorCode::BranchReplaced, ""));
    assert_eq!(b.step([Event::Probed(gone)]), "evict tombstone, 2 sent on");
}

#[test]
fn a_checkpoint_is_cut_after_enough_commits_bytes_or_time_and_one_at_a_time() {
    let limits: [fn(&mut Settings); 2] =
        [|s| s.checkpoint_interval = 2, |s| s.checkpoint_bytes = 200];
    for limit in limits {
        let mut b = Branch::new(limit);
        assert_eq!(b.add_to_the_tail(2), "head 2, 2 ok, sleep to 5000");
        assert_eq!(b.add_to_the_tail(3), "head 3, 3 ok, cut at 3");
        assert_eq!(b.add_to_the_tail(4), "head 4, 4 ok");
        assert_eq!(b.step([Event::Checkpointed(Some(91))]), "sleep to 100");
        assert_eq!(b.arrive([b.write(5, 4, ["", "a"])]), "publish [5, 91]");
        assert_eq!(b.commit(5), "head 5, 5 ok, [91] landed");
    }
    let mut b = Branch::new(|_| ());
    b.add_to_the_tail(2);
    assert_eq!(b.at(3000).add_to_the_tail(3), "head 3, 3 ok, sleep to 5000");
    assert_eq!(b.at(5000).step([]), "cut at 3");
    assert_eq!(b.step([Event::Checkpointed(None)]), "sleep to 10000");
}

#[test]
fn a_close_ends_with_one_try_at_a_checkpoint_unless_it_only_read() {
    let mut b = Branch::new(|_| ());
    b.add_to_the_tail(2);
    assert_eq!(
        b.step([Event::Compacted(91), Event::Closed(Close::AfterUpkeep)]),
        "publish [91]"
    );
    assert_eq!(
        b.commit_to(with_a_tail(3, 1)),
        "head 3, [91] landed, cut at 3"
    );
    assert_eq!(b.step([Event::Checkpointed(None)]), "evict closed, stop");

    let mut b = Branch::new(|_| ());
    b.step([Event::Asked(Question::CurrentState, 1)]);
    assert_eq!(
        b.step([Event::Probed(Ok(with_a_tail(100, 1)))]),
        "head 100, 1 at 100"
    );
    assert_eq!(
        b.step([Event::Closed(Close::AfterUpkeep)]),
        "evict closed, stop"
    );
}
