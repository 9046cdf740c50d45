//! The rules between processes. This one is number 0.

use super::*;
use crate::scheduler::Fate;

fn follower() -> Branch {
    Branch::at_state(Some(peer(0)), naming(1, Some((1, true))), |_| {})
}

fn publisher() -> Branch {
    Branch::at_state(Some(peer(0)), naming(1, Some((0, true))), |_| {})
}

fn hint(version: u64, publisher: u8) -> Hint {
    Hint::of(&naming(version, Some((publisher, true))))
}

fn answer(
    from: u8,
    request: PeerRequest<SmallForward>,
    fate: Fate,
    hint: Hint,
) -> [Event<Small>; 1] {
    let peer = peer(from).key;
    [Event::Answered {
        peer,
        request,
        fate,
        hint,
    }]
}

fn ticket(after: u64, nonce: u64) -> Ticket {
    Ticket {
        life: LIFE,
        after,
        nonce,
    }
}

impl Branch {
    fn forward(&mut self, nonce: u64) -> String {
        self.step([Event::Forward(self.forwarded(nonce))])
    }

    fn forwarded(&self, nonce: u64) -> SmallForward {
        SmallForward(nonce, self.start + Duration::from_secs(60))
    }

    /// The answer of process 1 to write 7, which was sent after version 1.
    fn hear(&mut self, fate: Fate, hint: Hint) -> String {
        self.step(answer(
            1,
            PeerRequest::Write(ticket(1, 7), self.forwarded(7)),
            fate,
            hint,
        ))
    }

    fn guest(&self, sequence: u64, after: u64) -> SmallWrite {
        SmallWrite {
            ticket: Some(ticket(after, sequence)),
            sender: Some(peer(1)),
            ..self.write(sequence, 1, ["", "a"])
        }
    }

    fn commit_as(&mut self, number: u64, named: u8) -> String {
        self.commit_to(naming(number, Some((named, named == 0))))
    }

    fn ask_to_stand_back(&mut self, asker: u8) -> String {
        let question = Question::StandBack(peer(asker).key, Duration::from_millis(500));
        self.step([Event::Asked(question, asker.into())])
    }
}

#[test]
fn a_write_follows_the_newest_name_and_reads_nothing() {
    let mut branch = follower();
    assert_eq!(branch.arrive([branch.write(1, 1, ["", "a"])]), "1 rerouted");
    assert_eq!(branch.forward(7), "forward 7 after 1 to p1");
    assert_eq!(
        branch.hear(Fate::Returned, hint(9, 2)),
        "head 1, 7 rerouted"
    );
    assert_eq!(branch.forward(8), "forward 8 after 9 to p2");
    branch.step([
        Event::Learned(LIFE, hint(5, 1)),
        Event::Learned(LifeId(2), hint(50, 1)),
    ]);
    assert_eq!(branch.forward(9), "forward 9 after 9 to p2");
}

#[test]
fn a_commit_that_names_nobody_leaves_a_publisher_that_answers_in_place() {
    let mut branch = follower();
    branch.step([Event::Asked(Question::CurrentState, 0)]);
    branch.step([Event::Probed(Ok(naming(2, None)))]);
    assert_eq!(branch.forward(7), "forward 7 after 2 to p1");
}

#[test]
fn a_write_that_never_left_is_published_here_and_the_publisher_is_tried_again_later() {
    let mut branch = follower();
    branch.forward(7);
    assert_eq!(
        branch.hear(Fate::Unsent, Hint::default()),
        "head 1, 7 rerouted"
    );
    assert_eq!(branch.forward(8), "8 rerouted");
    assert_eq!(branch.at(999).step([writers(true)]), "Look");
    assert_eq!(branch.at(1000).step([]), "Ping to p1");
    assert_eq!(branch.at(9000).step([]), "");
    branch.step(answer(1, PeerRequest::Ping, Fate::Done, Hint::default()));
    assert_eq!(branch.forward(9), "forward 9 after 1 to p1");
}

#[test]
fn a_lost_write_is_looked_for_only_once_another_process_has_committed() {
    let in_doubt = Error::in_doubt(CommitId::new(LIFE, 2, 0), "");
    for fate in [Fate::Lost, Fate::Answered(Err(in_doubt))] {
        let mut branch = follower();
        branch.forward(7);
        assert_eq!(branch.hear(fate, Hint::default()), "head 1, publish []");
        assert_eq!(
            branch.end(Outcome::LostRace(Some(naming(2, Some((1, true)))))),
            "head 2, publish []"
        );
        assert_eq!(
            branch.end(Outcome::LostRace(Some(naming(3, Some((1, false)))))),
            "head 3, search for 1 up to 3"
        );
    }
}

#[test]
fn a_lost_write_is_in_doubt_if_the_slot_cannot_be_filled() {
    let mut branch = follower();
    branch.forward(7);
    branch.hear(Fate::Lost, Hint::default());
    assert_eq!(
        branch.end(Outcome::Failed(Error::unavailable(""))),
        "7 in_doubt"
    );
}

#[test]
fn an_evicted_scheduler_waits_for_its_answers() {
    let mut branch = follower();
    branch.forward(7);
    assert_eq!(branch.step([Event::Evicted]), "");
    assert_eq!(branch.hear(Fate::Lost, Hint::default()), "7 in_doubt, stop");
}

#[test]
fn a_ticket_holds_within_one_run_of_commits_and_not_for_ever() {
    let mut branch = publisher();
    assert_eq!(
        branch.arrive([branch.guest(1, 1), branch.guest(2, 0), branch.guest(3, 2)]),
        "2 rerouted, 3 rerouted, publish [1]"
    );
    assert_eq!(
        branch.end(Outcome::LostRace(Some(naming(2, Some((0, false)))))),
        "head 2, 1 rerouted"
    );
    for number in 3..=2 + TICKET_VERSIONS {
        assert_eq!(
            branch.arrive([branch.guest(number, 2)]),
            format!("publish [{number}]")
        );
        branch.commit_as(number, 0);
    }
    assert_eq!(
        branch.arrive([branch.guest(1, 2), branch.guest(2, 3)]),
        "1 rerouted, publish [2]"
    );
}

#[test]
fn a_commit_that_cannot_travel_waits_for_the_publisher_to_stand_back() {
    let mut branch = follower();
    let merge = SmallWrite {
        kind: WriteKind::Other,
        ..branch.write(1, 1, ["", "a"])
    };
    assert_eq!(branch.arrive([merge]), "StandBack(750ms) to p1");
    let granted = answer(
        1,
        PeerRequest::StandBack(Duration::from_millis(750)),
        Fate::Done,
        hint(4, 1),
    );
    assert_eq!(branch.step(granted), "head 1, probe, sleep to 750");
    assert_eq!(
        branch.step([Event::Probed(Ok(naming(4, Some((1, true)))))]),
        "head 4, publish [1]"
    );
    assert_eq!(branch.commit_as(5, 1), "head 5, 1 ok, Resume to p1");
}

#[test]
fn a_publisher_stands_back_for_one_at_a_time_and_gives_its_own_writers_as_long() {
    let mut branch = publisher();
    branch.step([writers(true)]);
    branch.step([turn_step_ended(false)]);
    assert_eq!(branch.ask_to_stand_back(1), "1 at 1, sleep to 500");
    assert_eq!(branch.ask_to_stand_back(2), "sleep to 500");
    assert_eq!(
        branch.arrive([branch.write(5, 1, ["", "a"])]),
        "sleep to 500"
    );
    assert_eq!(
        branch.at(100).step([Event::Resumed(peer(1).key)]),
        "publish [5]"
    );
    assert_eq!(branch.commit_as(2, 0), "head 2, 5 ok, sleep to 200");
    assert_eq!(branch.at(200).step([]), "2 at 2, sleep to 700");
    branch.arrive([branch.write(6, 2, ["", "a"])]);
    assert_eq!(branch.at(700).step([]), "publish [6]");
}

#[test]
fn a_publisher_that_closes_serves_until_its_successor_is_ready() {
    let mut branch = publisher();
    branch.arrive([branch.guest(1, 1)]);
    branch.commit_as(2, 0);
    assert_eq!(
        branch.step([Event::Closed(Close::AfterUpkeep)]),
        "WarmUp to p1"
    );
    assert_eq!(branch.arrive([branch.guest(2, 2)]), "publish [2]");
    branch.commit_as(3, 0);
    assert_eq!(
        branch.step(answer(1, PeerRequest::WarmUp, Fate::Done, Hint::default())),
        "head 3, publish []"
    );
    branch.arrive([branch.guest(3, 3)]);
    assert_eq!(
        branch.commit_as(4, 1),
        "head 4, Resume to p1, 3 rerouted, evict closed, stop"
    );
}

#[test]
fn a_pause_that_was_too_short_to_commit_in_is_followed_by_one_twice_as_long() {
    let mut branch = follower();
    branch.arrive([SmallWrite {
        kind: WriteKind::Other,
        ..branch.write(1, 1, ["", "a"])
    }]);
    branch.step(answer(
        1,
        PeerRequest::StandBack(Duration::from_millis(750)),
        Fate::Done,
        hint(1, 1),
    ));
    let lost = branch
        .at(900)
        .end(Outcome::LostRace(Some(naming(2, Some((1, true))))));
    assert_eq!(lost, "head 2, Resume to p1, StandBack(1.5s) to p1");
}

#[test]
fn a_hint_that_the_store_contradicts_is_forgotten() {
    let mut branch = publisher();
    let named_too_late = Hint {
        version: 1,
        ..hint(9, 1)
    };
    branch.step([Event::Learned(LIFE, named_too_late)]);
    assert_eq!(branch.forward(7), "7 rerouted");
    branch.step([
        Event::Learned(LIFE, hint(9, 1)),
        Event::Asked(Question::CurrentState, 0),
    ]);
    branch.step([Event::Probed(Ok(naming(1, Some((0, true)))))]);
    assert_eq!(branch.forward(8), "8 rerouted");
}
