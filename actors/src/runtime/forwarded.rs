//! A write on its way to another process, and the effects that concern other processes.

use std::sync::Arc;
use std::time::Instant;

use actix::Addr;
use ferryline_engine::telemetry::{FORWARDS, QUEUE_BYTES, Share};
use ferryline_engine::{Error, Moment, Payload, Receipts, Result, Snapshot, find_forwarded};
use ferryline_protocol::{Hint, LifeId, Peer, Ticket};
use tokio::sync::oneshot;

use super::Reply;
use super::actor::{BranchActor, Live};
use crate::peers::wire::{Answer, Call, Purpose, WriteCall};
use crate::peers::{Outgoing, Peers, Waiter};
use crate::scheduler::{self, Attempt, Event, Fate, PeerRequest};

/// A write's place in a publisher's order of arrival, which it keeps from one try to the next.
pub type Place = (Arc<Peer>, u64);

pub struct ForwardedWrite {
    payload: Payload,
    attempt: Attempt,
    nonce: u64,
    sent: Moment,
    place: Option<Place>,
    /// Present once it may have left.
    ticket: Option<Ticket>,
    caller: Option<oneshot::Sender<(Reply, Option<Place>)>>,
    _counted: Share,
}

impl ForwardedWrite {
    pub fn new(
        payload: Payload,
        attempt: Attempt,
        (nonce, sent): (u64, Moment),
        place: Option<Place>,
    ) -> (Self, oneshot::Receiver<(Reply, Option<Place>)>) {
        let (caller, reply) = oneshot::channel();
        let write = Self {
            _counted: Share::of(metrics::gauge!(QUEUE_BYTES), payload.bytes()),
            payload,
            attempt,
            nonce,
            sent,
            place,
            ticket: None,
            caller: Some(caller),
        };
        (write, reply)
    }

    pub fn reply(&mut self, reply: Reply) {
        drop(
            self.caller
                .take()
                .map(|caller| caller.send((reply, self.place.take()))),
        );
    }

    fn send_to(&mut self, peer: &Peer, ticket: Ticket) -> (Purpose, Option<(Payload, Instant)>) {
        self.ticket = Some(ticket);
        let place = self.place.as_ref().filter(|(at, _)| at.key == peer.key);
        let call = WriteCall {
            nonce: self.nonce,
            time_left: Default::default(),
            refusals: self.attempt.refusals,
            preparation: self.attempt.preparation,
            place: place.map(|(_, number)| *number),
        };
        (
            Purpose::Write(call),
            Some((std::mem::take(&mut self.payload), self.attempt.deadline)),
        )
    }
}

impl scheduler::Forward for ForwardedWrite {
    fn nonce(&self) -> u64 {
        self.nonce
    }

    fn deadline(&self) -> Instant {
        self.attempt.deadline
    }
}

impl Drop for ForwardedWrite {
    /// However its actor dies, a write that may have left is never reported as unsent.
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.filter(|_| self.caller.is_some()) {
            self.reply(Reply::Failed(ticket.in_doubt("its sender stopped")));
        }
    }
}

/// The actor gets an [`Event::Answered`], whatever happens.
pub fn send(
    peers: &Arc<Peers>,
    peer: Arc<Peer>,
    (branch, life, hint): (Arc<str>, LifeId, Hint),
    mut request: PeerRequest<ForwardedWrite>,
    actor: Addr<BranchActor>,
) {
    let (purpose, payload) = match &mut request {
        PeerRequest::Write(ticket, write) => write.send_to(&peer, *ticket),
        PeerRequest::StandBack(length) => (Purpose::StandBack(*length), None),
        PeerRequest::Resume => (Purpose::Resume, None),
        PeerRequest::WarmUp => (Purpose::WarmUp, None),
        PeerRequest::Ping => (Purpose::Ping, None),
    };
    let receiver = peer.clone();
    let waiter = Waiter::new(move |Answer { fate, hint, place }| {
        let peer = receiver.key;
        if let PeerRequest::Write(_, write) = &mut request {
            metrics::counter!(FORWARDS, "outcome" => label(&fate)).increment(1);
            write.place = place.map(|number| (receiver, number));
        }
        actor.do_send(Event::Answered {
            peer,
            request,
            fate,
            hint,
        });
    });
    let call = Call {
        number: 0,
        branch,
        life,
        hint,
        purpose,
    };
    peers.call(
        &peer,
        Outgoing {
            call,
            payload,
            waiter,
        },
    );
}

fn label(fate: &Fate) -> &'static str {
    match fate {
        Fate::Answered(_) | Fate::Done => "answered",
        Fate::Refused { .. } | Fate::Returned => "returned",
        Fate::Unsent => "unsent",
        Fate::Lost => "lost",
    }
}

/// The receipt of each of the writes that the commits up to `head` hold.
pub fn search(
    head: Snapshot,
    writes: &[(Ticket, ForwardedWrite)],
) -> impl Future<Output = Result<Receipts>> + use<> {
    let tickets = Vec::from_iter(
        writes
            .iter()
            .map(|(ticket, write)| (*ticket, Some(write.sent))),
    );
    async move { Box::pin(find_forwarded(&head, &tickets)).await }
}

/// `found` is `None` after a panic.
pub fn searched(
    writes: Vec<(Ticket, ForwardedWrite)>,
    found: Option<Result<Receipts>>,
) -> Event<Live> {
    let found = found.unwrap_or_else(|| Err(Error::internal("the search panicked")));
    let result = |(ticket, write): (Ticket, _)| {
        let receipt = found
            .as_ref()
            .map(|found| Some(found.get(&ticket.nonce)?.1));
        (write, receipt.map_err(|cause| ticket.in_doubt(cause)))
    };
    Event::Searched(writes.into_iter().map(result).collect())
}
