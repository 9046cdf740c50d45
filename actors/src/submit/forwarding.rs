//! One try of a write at another process.

use std::sync::Arc;

use ferryline_engine::{Moment, Payload, Result, settle_forwarded};
use ferryline_protocol::{Error, ErrorCode, Hint, LifeId, Receipt, TICKET_VERSIONS, Ticket};

use super::{Submission, Try, room};
use crate::peers::wire::{Call, Purpose};
use crate::peers::{Outgoing, Peers, Waiter};
use crate::runtime::{ForwardedWrite, Place, Reply};
use crate::scheduler::{Event, Question};

/// The first may only have been for a version that was long past.
const MAX_EXPIRED_TICKETS: u8 = 2;

/// A write's place at a publisher.
pub struct Remote {
    place: Place,
    /// What it takes to end the write's reservation there, if it has one.
    reservation: Option<(Arc<Peers>, Arc<str>, LifeId)>,
}

impl Drop for Remote {
    fn drop(&mut self) {
        if let Some((peers, branch, life)) = self.reservation.take() {
            let call = Call {
                number: 0,
                branch,
                life,
                hint: Hint::default(),
                purpose: Purpose::Leave(self.place.1),
            };
            peers.call(
                &self.place.0,
                Outgoing {
                    call,
                    payload: None,
                    waiter: Waiter::new(drop),
                },
            );
        }
    }
}

impl Submission<'_> {
    /// A write that takes the publisher longer than a ticket lasts has to be committed here.
    pub(super) fn should_forward(&self, forwards: bool) -> bool {
        forwards && self.expired_tickets < MAX_EXPIRED_TICKETS
    }

    pub(super) async fn forward(&mut self, payload: Payload) -> Result<Try<Receipt>> {
        let (permit, engine) = (self.end_preparation()?.clone(), &self.branch.runtime.engine);
        let _memory = room::take(engine, &permit, payload.bytes(), self.attempt.deadline).await?;
        let (sent, place) = (
            engine.moment(),
            self.remote.as_ref().map(|remote| remote.place.clone()),
        );
        let (write, reply) =
            ForwardedWrite::new(payload, self.attempt, (engine.random.next(), sent), place);
        let newest = || permit.link().inbox.route().hint.version;
        let last_version = newest().saturating_add(TICKET_VERSIONS);
        permit.link().actor.do_send(Event::Forward(write));
        let (reply, place) = reply.await.unwrap_or((Reply::Evicted, None));
        self.expired_tickets +=
            u8::from(matches!(reply, Reply::Rerouted) && newest() >= last_version);
        self.note_place(place, &reply);
        match reply {
            Reply::Committed(receipt) => Ok(Try::Done(receipt)),
            Reply::Failed(error) => self.recover(error, sent).await,
            other => self.retry_after(other),
        }
    }

    /// Admission there has ended any earlier reservation, or it runs out by itself.
    fn note_place(&mut self, place: Option<Place>, reply: &Reply) {
        self.remote
            .iter_mut()
            .for_each(|earlier| earlier.reservation = None);
        let is_reserved = matches!(
            reply,
            Reply::Refused {
                is_reserved: true,
                ..
            }
        );
        let reservation = self.life.filter(|_| is_reserved).map(|life| {
            (
                self.branch.runtime.peers.clone(),
                self.branch.name.clone(),
                life,
            )
        });
        self.remote = place.map(|place| Box::new(Remote { place, reservation }));
    }

    async fn recover(&mut self, error: Error, sent: Moment) -> Result<Try<Receipt>> {
        let link = self.permit()?.link();
        match (error.code(), error.commit().and_then(Ticket::in_id)) {
            // Its actor could not settle it, perhaps because the branch has ended.
            (ErrorCode::InDoubt, Some(ticket)) => {
                let settled =
                    settle_forwarded(&self.branch.runtime.engine, ticket, Some(sent)).await;
                link.inbox.note_stray_commit();
                return Ok(settled
                    .map_err(|_| error)?
                    .map_or(Try::Again, |(_, receipt)| Try::Done(receipt)));
            }
            // This process has to learn that too, or it would send every write to the same end.
            (ErrorCode::NotFound | ErrorCode::BranchReplaced, _) => {
                drop(link.ask(Question::CurrentState).await)
            }
            _ => {}
        }
        Err(error.into())
    }
}
