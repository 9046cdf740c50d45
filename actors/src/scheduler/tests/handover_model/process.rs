//! The real scheduler behind inputs and outputs that are small and can be hashed. Each scheduler
//! that is reached gets a number, and each of its steps is run once.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ferryline_protocol::{Error, Hint, Ticket};

use crate::scheduler::tests::{
    LIFE, Small, SmallForward, SmallWrite, naming, peer, receipts, settings, version,
};
use crate::scheduler::{
    Close, Effect, Event, Fate, Outcome, PeerRequest, Question, Reply, Route, Scheduler,
};

const PAUSE: Duration = Duration::from_secs(1);

macro_rules! small {
    ($($item:item)*) => {$(#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)] $item)*};
}

/// A version, whom it names, and whether that process made it.
pub type Head = (u64, Option<(u8, bool)>);
/// A [`Hint`].
pub type Known = (u64, Option<(u64, u8)>);
/// The version and the nonce of a ticket.
pub type Stub = (u64, u64);
/// The process that was given a write, and its ticket if it was forwarded.
pub type Write = (u8, Option<Stub>);

small! {
    pub enum Ask { Write(Stub), StandBack, Resume, WarmUp }

    pub enum End { Committed, Done, Returned, Declined, Unsent, Lost }

    pub enum Input {
        /// Its caller tries, for the nth time.
        Try(u64),
        Probed(Head),
        Published(Vec<Write>, Head, bool),
        Called(u8, Ask, Known),
        Answered(u8, Ask, End, Known),
        Searched(u64, bool),
        Close,
    }

    pub enum Output {
        Probe,
        /// Into this slot.
        Publish(Vec<Write>, Head),
        Call(u8, Ask, Known),
        Answer(u8, Ask, End, Known),
        Search(Stub, u64),
        Acknowledged,
        TryAgain,
        Stop,
    }
}

/// A scheduler, and the route that it has shown.
type Reached = (Scheduler<Small>, Route);

pub struct Schedulers {
    now: Instant,
    reached: Vec<Reached>,
    numbers: HashMap<String, usize>,
    steps: HashMap<(usize, Input), (usize, Vec<Output>)>,
}

fn hint((version, named): Known) -> Hint {
    Hint {
        version,
        publisher: named.map(|(at, named)| (at, peer(named))),
    }
}

fn known(hint: &Hint) -> Known {
    (
        hint.version,
        hint.publisher
            .as_ref()
            .map(|(at, named)| (*at, named.key.0[0])),
    )
}

fn ticket((after, nonce): Stub) -> Ticket {
    Ticket {
        life: LIFE,
        after,
        nonce,
    }
}

impl Schedulers {
    /// The first three are those of the processes, which have read `head`.
    pub fn new(head: Head) -> Self {
        let (now, settings) = (Instant::now(), settings(|s| s.gather_share = 0.0));
        let start = |own| {
            (
                Scheduler::new(settings.clone(), Some(peer(own)), now),
                Route::default(),
            )
        };
        let mut all = Self {
            now,
            reached: (0..3).map(start).collect(),
            numbers: HashMap::new(),
            steps: HashMap::new(),
        };
        for own in 0..3 {
            all.reached[own]
                .0
                .step([Event::Asked(Question::AnyState, u64::MAX)], now);
            let read = all.step(own as u8, own, Input::Probed(head)).0;
            all.reached[own] = all.reached[read].clone();
        }
        all.steps.clear();
        all
    }

    pub fn step(&mut self, own: u8, from: usize, input: Input) -> (usize, Vec<Output>) {
        if let Some(done) = self.steps.get(&(from, input.clone())) {
            return done.clone();
        }
        let (mut scheduler, mut route) = self.reached[from].clone();
        let effects = scheduler.step(self.events(own, &input, &route), self.now);
        let mut outputs = Vec::from_iter(
            effects
                .into_iter()
                .filter_map(|effect| output(effect, &mut route)),
        );
        if let Input::Called(sender, ask @ (Ask::Resume | Ask::WarmUp), _) = &input {
            outputs.push(Output::Answer(
                *sender,
                ask.clone(),
                End::Done,
                Known::default(),
            ));
        }
        let reached = (scheduler, route);
        let to = *self
            .numbers
            .entry(format!("{reached:?}"))
            .or_insert_with(|| {
                self.reached.push(reached);
                self.reached.len() - 1
            });
        self.steps
            .entry((from, input))
            .or_insert((to, outputs))
            .clone()
    }

    fn events(&self, own: u8, input: &Input, route: &Route) -> Vec<Event<Small>> {
        let forward = |nonce| SmallForward(nonce, self.now + Duration::from_secs(3600));
        let write = |(owner, stub): Write| SmallWrite {
            ticket: stub.map(ticket),
            sender: stub.map(|_| peer(owner)),
            ..SmallWrite::new(owner.into(), &version(1), ["", "a"], self.now)
        };
        let receipt = receipts(&version(1), 1)[0];
        vec![match input.clone() {
            Input::Try(nth) if route.forwards => Event::Forward(forward(nth)),
            Input::Try(_) => Event::Arrived(write((own, None))),
            Input::Probed((number, named)) => Event::Probed(Ok(naming(number, named))),
            Input::Published(writes, (number, named), has_won) => {
                let outcome = match has_won {
                    true => Outcome::Committed(naming(number, named), vec![receipt; writes.len()]),
                    false => Outcome::LostRace(Some(naming(number, named))),
                };
                Event::Published(writes.into_iter().map(write).collect(), outcome)
            }
            Input::Called(sender, ask, told) => {
                let call = match ask {
                    Ask::Write(stub) => Some(Event::Arrived(write((sender, Some(stub))))),
                    Ask::StandBack => Some(Event::Asked(
                        Question::StandBack(peer(sender).key, PAUSE),
                        sender.into(),
                    )),
                    Ask::Resume => Some(Event::Resumed(peer(sender).key)),
                    Ask::WarmUp => None,
                };
                return std::iter::once(Event::Learned(LIFE, hint(told)))
                    .chain(call)
                    .collect();
            }
            Input::Answered(from, ask, end, told) => Event::Answered {
                peer: peer(from).key,
                hint: hint(told),
                request: match ask {
                    Ask::Write(stub) => PeerRequest::Write(ticket(stub), forward(stub.1)),
                    Ask::StandBack => PeerRequest::StandBack(PAUSE),
                    Ask::Resume => PeerRequest::Resume,
                    Ask::WarmUp => PeerRequest::WarmUp,
                },
                fate: match end {
                    End::Committed => Fate::Answered(Ok(receipt)),
                    End::Declined => Fate::Answered(Err(Error::unavailable(""))),
                    End::Done => Fate::Done,
                    End::Returned => Fate::Returned,
                    End::Unsent => Fate::Unsent,
                    End::Lost => Fate::Lost,
                },
            },
            Input::Searched(nonce, is_found) => {
                Event::Searched(vec![(forward(nonce), Ok(is_found.then_some(receipt)))])
            }
            Input::Close => Event::Closed(Close::AfterUpkeep),
        }]
    }
}

fn output(effect: Effect<Small>, route: &mut Route) -> Option<Output> {
    let stub = |ticket: Ticket| (ticket.after, ticket.nonce);
    let end = |reply| match reply {
        Reply::Committed(_) => End::Committed,
        Reply::State(_) => End::Done,
        Reply::Failed(_) => End::Declined,
        _ => End::Returned,
    };
    let to_the_caller = |reply| match end(reply) {
        End::Committed => Output::Acknowledged,
        End::Returned => Output::TryAgain,
        other => panic!("a caller was told {other:?}"),
    };
    Some(match effect {
        Effect::Expose(_, shown) => {
            *route = shown;
            return None;
        }
        Effect::Probe(..) => Output::Probe,
        Effect::Publish {
            head,
            writes,
            publisher,
            ..
        } => Output::Publish(
            writes
                .iter()
                .map(|write| (write.attempt.sequence as u8, write.ticket.map(stub)))
                .collect(),
            (
                head.version() + 1,
                publisher.map(|named| (named.peer.key.0[0], named.is_own)),
            ),
        ),
        Effect::Send {
            peer,
            hint,
            request,
            ..
        } => {
            let ask = match request {
                PeerRequest::Write(ticket, _) => Ask::Write(stub(ticket)),
                PeerRequest::StandBack(_) => Ask::StandBack,
                PeerRequest::Resume => Ask::Resume,
                PeerRequest::WarmUp => Ask::WarmUp,
                PeerRequest::Ping => unreachable!("time stands still"),
            };
            Output::Call(peer.key.0[0], ask, known(&hint))
        }
        Effect::Answer(
            SmallWrite {
                ticket: Some(ticket),
                attempt,
                ..
            },
            reply,
        ) => Output::Answer(
            attempt.sequence as u8,
            Ask::Write(stub(ticket)),
            end(reply),
            known(&route.hint),
        ),
        Effect::Tell(asker, reply) => Output::Answer(
            u8::try_from(asker).ok()?,
            Ask::StandBack,
            end(reply),
            known(&route.hint),
        ),
        Effect::Answer(_, reply) | Effect::Return(_, reply) => to_the_caller(reply),
        Effect::Search(head, writes) => Output::Search(stub(writes[0].0), head.version()),
        Effect::Stop => Output::Stop,
        _ => return None,
    })
}
