//! A commit that cannot be forwarded, such as a merge or a large load. Its process asks the publisher
//! to stand back, makes the commit, and passes the publisher's name on in it.
//!
//! It is a courtesy, like a turn. The conditional PUT decides if either side is late.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferryline_protocol::{Fingerprint, Peer};

use super::{Effect, Effects, Fate, PeerRequest, Reply, Scheduler, Types};

/// The side of the process that wants to commit.
#[derive(Debug, Clone, Default)]
pub enum Permission {
    #[default]
    None,
    Asked,
    Granted {
        peer: Arc<Peer>,
        until: Instant,
        /// A write that admission refuses is out of the queue while it is prepared again.
        is_for_a_write: bool,
    },
}

/// The publisher's side.
#[derive(Debug, Clone)]
pub struct Pauses<C> {
    waiting: VecDeque<(Fingerprint, Duration, C)>,
    current: Option<Pause>,
    /// Its own writers get as much time as the last pause took from them.
    rests_until: Instant,
}

#[derive(Debug, Clone, Copy)]
struct Pause {
    peer: Fingerprint,
    since: Instant,
    until: Instant,
}

impl Permission {
    pub fn ends_at(&self) -> Option<Instant> {
        match self {
            Self::Granted { until, .. } => Some(*until),
            _ => None,
        }
    }
}

impl<C> Pauses<C> {
    pub fn new(now: Instant) -> Self {
        Self {
            waiting: VecDeque::new(),
            current: None,
            rests_until: now,
        }
    }

    pub fn ask(&mut self, peer: Fingerprint, length: Duration, caller: C) {
        self.waiting.push_back((peer, length, caller));
    }

    pub fn resume(&mut self, peer: Fingerprint, now: Instant) {
        self.waiting.retain(|(asker, ..)| *asker != peer);
        if let Some(pause) = self.current.as_mut().filter(|pause| pause.peer == peer) {
            pause.until = now;
        }
    }

    pub fn next_at(&self) -> Option<Instant> {
        self.waiting.front().map(|_| self.rests_until)
    }

    pub fn dismiss<T: Types<Caller = C>>(&mut self, reply: Reply<T::State>, out: &mut Effects<T>) {
        self.current = None;
        out.extend(
            self.waiting
                .drain(..)
                .map(|(.., caller)| Effect::Tell(caller, reply.clone())),
        );
    }
}

impl<T: Types> Scheduler<T> {
    /// Until when this process stands back, if it does. No publication may be in flight.
    pub(super) fn stands_back_until(
        &mut self,
        now: Instant,
        out: &mut Effects<T>,
    ) -> Option<Instant> {
        let (is_behind, pauses) = (self.is_behind(), &mut self.pauses);
        if let Some(ended) = pauses.current.take_if(|pause| pause.until <= now) {
            let owed = (now - ended.since).min(self.settings.turn);
            pauses.rests_until = if self.has_writers { now + owed } else { now };
        }
        if let Some(head) = self.head.as_ref().filter(|_| !is_behind)
            && pauses.current.is_none()
            && let Some((peer, length, caller)) =
                pauses.waiting.pop_front_if(|_| pauses.rests_until <= now)
        {
            let until = now + length.min(self.settings.max_turn);
            pauses.current = Some(Pause {
                peer,
                since: now,
                until,
            });
            out.push(Effect::Tell(caller, Reply::State(head.state().clone())));
        }
        pauses.current.map(|pause| pause.until)
    }

    /// Asks the publisher to stand back if a commit has to be made here, and ends a pause that is
    /// of no more use. No publication may be in flight.
    pub(super) fn seek_permission(&mut self, now: Instant, out: &mut Effects<T>) {
        if let Permission::Granted {
            peer,
            until,
            is_for_a_write,
        } = &self.permission
            && (*until <= now
                || self.routing.target() != Some(peer)
                || !(self.needs_a_commit() || (*is_for_a_write && self.closing.is_none())))
        {
            self.end_permission(out);
        }
        if let (Permission::None, Some(peer)) = (&self.permission, self.routing.target())
// Catching up may settle the writes in doubt.
&& (self.queue.len() > 0 || (self.forwards.needs_a_commit() && !self.is_behind()))
        {
            // It may have to be prepared again once the head has caught up.
            let length = self.pause_needed.max(3 * self.queue.longest_preparation());
            self.send(peer.clone(), PeerRequest::StandBack(length), out);
            self.permission = Permission::Asked;
        }
    }

    pub(super) fn stand_back_answered(
        &mut self,
        peer: Fingerprint,
        fate: &Fate,
        length: Duration,
        now: Instant,
    ) {
        let target = self.routing.target().filter(|target| target.key == peer);
        self.permission = match (fate, target) {
            (Fate::Returned, _) | (_, None) => Permission::None,
            // After an error too: the store will tell this process the same, or let it commit.
            (_, Some(target)) => Permission::Granted {
                peer: target.clone(),
                until: now + length,
                is_for_a_write: self.queue.len() > 0,
            },
        };
    }

    pub(super) fn note_race(&mut self, has_won: bool) {
        let doubled = (2 * self.pause_needed).min(self.settings.max_turn);
        self.pause_needed = if has_won || self.permission.ends_at().is_none() {
            self.settings.turn
        } else {
            doubled
        };
    }

    pub(super) fn end_permission(&mut self, out: &mut Effects<T>) {
        if let Permission::Granted { peer, .. } = &self.permission {
            self.send(peer.clone(), PeerRequest::Resume, out);
            self.permission = Permission::None;
        }
    }
}
