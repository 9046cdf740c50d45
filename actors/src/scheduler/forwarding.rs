//! The fate of this process's forwarded writes.
//!
//! A write whose answer is lost may still commit, even from a publisher that wakes much later. It is
//! sent again only once its [`Ticket`] is void, and a search of the commits before that has not
//! found it. If no other process's commit makes it void, this one fills a slot.

use std::sync::Arc;
use std::time::Instant;

use ferryline_protocol::{ErrorCode, Fingerprint, Hint, Peer, Ticket};

use super::{Effect, Effects, Fate, Forward, Found, PeerRequest, Reply, Scheduler, State, Types};

#[derive(Debug, Clone)]
pub struct Forwards<F> {
    /// Those that wait for an answer or for a search.
    outstanding: usize,
    /// Each with the peer that it was sent to.
    in_doubt: Vec<(Ticket, Fingerprint, F)>,
}

impl<F> Default for Forwards<F> {
    fn default() -> Self {
        Self {
            outstanding: 0,
            in_doubt: Vec::new(),
        }
    }
}

impl<F> Forwards<F> {
    pub fn is_idle(&self) -> bool {
        self.outstanding == 0 && !self.needs_a_commit()
    }

    pub fn needs_a_commit(&self) -> bool {
        !self.in_doubt.is_empty()
    }
}

impl<T: Types> Scheduler<T> {
    pub(super) fn send(
        &self,
        peer: Arc<Peer>,
        request: PeerRequest<T::Forward>,
        out: &mut Effects<T>,
    ) {
        if let Some(head) = &self.head {
            let (life, hint) = (
                head.state().projection().life(),
                self.routing.hint().clone(),
            );
            out.push(Effect::Send {
                peer,
                life,
                hint,
                request,
            });
        }
    }

    pub(super) fn forward(&mut self, write: T::Forward, now: Instant, out: &mut Effects<T>) {
        let reply = match (self.live_head(), self.routing.target()) {
            (None, _) => Reply::Evicted,
            (_, None) => Reply::Rerouted,
            _ if now >= write.deadline() => Reply::TimedOut,
            (Some(head), Some(peer)) => {
                let (life, after) = (
                    head.state().projection().life(),
                    self.routing.hint().version,
                );
                let ticket = Ticket {
                    life,
                    after,
                    nonce: write.nonce(),
                };
                self.send(peer.clone(), PeerRequest::Write(ticket, write), out);
                return self.forwards.outstanding += 1;
            }
        };
        out.push(Effect::Return(write, reply));
    }

    pub(super) fn answered(
        &mut self,
        peer: Fingerprint,
        request: PeerRequest<T::Forward>,
        (fate, hint): (Fate, Hint),
        now: Instant,
        out: &mut Effects<T>,
    ) {
        let fate = as_the_sender_sees(fate);
        match (&fate, &request) {
            (Fate::Unsent | Fate::Lost, _) => {
                self.routing.failed(peer, now + self.settings.peers.timeout)
            }
            (_, PeerRequest::Ping) => self.routing.reached(peer),
            _ => {}
        }
        self.routing.learn(hint);
        // First, so that the caller's next read or write starts from what the answer told.
        self.expose_head(out);
        match request {
            PeerRequest::Write(ticket, write) => {
                self.write_answered((ticket, peer, write), fate, out)
            }
            PeerRequest::StandBack(length) => self.stand_back_answered(peer, &fate, length, now),
            PeerRequest::WarmUp => self.handover.answered(matches!(fate, Fate::Done)),
            PeerRequest::Resume | PeerRequest::Ping => {}
        }
    }

    fn write_answered(
        &mut self,
        sent: (Ticket, Fingerprint, T::Forward),
        fate: Fate,
        out: &mut Effects<T>,
    ) {
        self.forwards.outstanding -= 1;
        let reply = match fate {
            Fate::Answered(answer) => answer.map_or_else(Reply::Failed, Reply::Committed),
            Fate::Refused { why, is_reserved } => Reply::Refused { why, is_reserved },
            Fate::Returned | Fate::Unsent => Reply::Rerouted,
            Fate::Lost | Fate::Done => return self.forwards.in_doubt.push(sent),
        };
        out.push(Effect::Return(sent.2, reply));
    }

    /// Starts the search for the writes in doubt that no further commit can hold.
    pub(super) fn search_for_doubts(&mut self, out: &mut Effects<T>) {
        let Some(head) = self.head.as_ref().map(|head| head.state()) else {
            return;
        };
        let is_void =
            |(ticket, peer, _): &mut (Ticket, _, _)| ticket.is_void(head.projection(), *peer);
        let void = self.forwards.in_doubt.extract_if(.., is_void);
        let void = Vec::from_iter(void.map(|(ticket, _, write)| (ticket, write)));
        self.forwards.outstanding += void.len();
        out.extend((!void.is_empty()).then(|| Effect::Search(head.clone(), void)));
    }

    pub(super) fn searched(&mut self, found: Vec<(T::Forward, Found)>, out: &mut Effects<T>) {
        self.forwards.outstanding -= found.len();
        for (write, receipt) in found {
            let reply = receipt.map(|receipt| receipt.map_or(Reply::Rerouted, Reply::Committed));
            out.push(Effect::Return(write, reply.unwrap_or_else(Reply::Failed)));
        }
    }

    /// Tells the callers of the writes in doubt so: all, or those whose deadline was before `overdue`.
    pub(super) fn report_doubts(
        &mut self,
        overdue: Option<Instant>,
        cause: &str,
        out: &mut Effects<T>,
    ) {
        let is_over = |(.., write): &mut (_, _, T::Forward)| {
            overdue.is_none_or(|time| write.deadline() < time)
        };
        for (ticket, _, write) in self.forwards.in_doubt.extract_if(.., is_over) {
            out.push(Effect::Return(write, Reply::Failed(ticket.in_doubt(cause))));
        }
    }
}

/// A peer's trouble with the store may be its own, so it counts as a peer that cannot be reached.
fn as_the_sender_sees(fate: Fate) -> Fate {
    match &fate {
        Fate::Answered(Err(error)) => match error.code() {
            ErrorCode::InDoubt => Fate::Lost,
            ErrorCode::Unavailable | ErrorCode::Misconfigured => Fate::Unsent,
            _ => fate,
        },
        _ => fate,
    }
}
