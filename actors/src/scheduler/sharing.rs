//! What follows from the route: which of the waiting work stays here, and whether to publish at all.

use std::time::Instant;

use ferryline_protocol::{Error, Hint, LifeId, Peer, Publisher};

use super::stand_back::Permission;
use super::{Effects, Eviction, PeerRequest, Reply, Scheduler, State, Types, Write};

impl<T: Types> Scheduler<T> {
    /// The process that publishes this branch, if that is another and this one cannot reach it.
    pub fn publisher_out_of_reach(&self) -> Option<&Peer> {
        self.routing.out_of_reach().map(|peer| &**peer)
    }

    /// Whether another process takes this one's writes, and sees to checkpoints and compactions.
    pub(super) fn is_a_follower(&self) -> bool {
        self.routing.target().is_some()
    }

    /// Whether a commit is known to exist that the head has not reached.
    pub(super) fn is_behind(&self) -> bool {
        (self.head.as_ref()).is_some_and(|head| head.version() < self.routing.hint().version)
    }

    /// A follower catches up only when it has a use for the head.
    pub(super) fn has_to_catch_up(&self) -> bool {
        self.is_behind() && (self.is_allowed_to_publish() || self.forwards.needs_a_commit())
    }

    pub(super) fn is_allowed_to_publish(&self) -> bool {
        !self.is_a_follower() || matches!(self.permission, Permission::Granted { .. })
    }

    pub(super) fn can_publish(&self) -> bool {
        self.is_allowed_to_publish() && !self.is_behind()
    }

    pub(super) fn is_handing_over(&self) -> bool {
        self.closing == Some(Eviction::Closed) && !self.handover.is_over()
    }

    pub(super) fn needs_a_commit(&self) -> bool {
        self.queue.len() > 0 || self.forwards.needs_a_commit()
    }

    pub(super) fn learn(&mut self, life: LifeId, hint: Hint, out: &mut Effects<T>) {
        if (self.live_head()).is_some_and(|head| head.state().projection().life() == life) {
            self.routing.learn(hint);
            self.expose_head(out);
        }
    }

    /// Sends away what belongs elsewhere, and makes the requests that are due.
    pub(super) fn route(&mut self, now: Instant, out: &mut Effects<T>) {
        if self.is_handing_over() {
            match self.is_a_follower() {
                true => self.handover.end(),
                false => (self.handover.start(now).into_iter())
                    .for_each(|peer| self.send(peer, PeerRequest::WarmUp, out)),
            }
        }
        if self.is_a_follower() {
            let goes = |write: &T::Write| write.ticket().is_some() || write.can_be_forwarded();
            self.queue.send_away(goes, Reply::Rerouted, out);
            self.pauses.dismiss(Reply::Rerouted, out);
        } else if self.handover.is_over() {
            let leaving = Reply::Failed(Error::unavailable("the publisher is closing"));
            self.queue
                .send_away(|write| write.ticket().is_some(), leaving.clone(), out);
            self.pauses.dismiss(leaving, out);
        }
        if self.has_writers
            && let Some(peer) = self.routing.start_retry(now)
        {
            self.send(peer, PeerRequest::Ping, out);
        }
        self.search_for_doubts(out);
    }

    pub(super) fn publisher_to_name(&self) -> Option<Publisher> {
        let successor = self.handover.successor().cloned();
        (successor.map(|peer| Publisher {
            peer,
            is_own: false,
        }))
        .or_else(|| self.routing.publisher_to_name())
    }

    /// Tells whoever waited for a publication that it is over. It is tried only once as a handover.
    pub(super) fn tell_peers(&mut self, was_a_handover: bool, out: &mut Effects<T>) {
        self.end_permission(out);
        if was_a_handover {
            self.handover.end();
            if let Some(successor) = self.routing.target() {
                self.send(successor.clone(), PeerRequest::Resume, out);
                self.upkeep.abandon();
            }
        }
    }
}
