//! The waiting writes in order of arrival, and the choice of which go in the next batch.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use ferryline_engine::telemetry::{REFUSALS, RESERVATIONS};
use ferryline_protocol::{Claim, Marks, Refusal, RequestKey, Settings};
use tokio::time::Instant;

use super::head::Head;
use crate::ticket::{Attempt, Place, Reply, Ticket};

pub struct Line {
    settings: Settings,
    waiting: VecDeque<Ticket>,
    /// By the holder's place in line.
    reservations: BTreeMap<u64, Reservation>,
    /// The last place that the next batch takes.
    cutoff: Option<u64>,
}

/// Holds back later writes that would invalidate one which is being prepared again.
struct Reservation {
    holder: Weak<Place>,
    reads: Marks,
    until: Instant,
}

/// The writes that one commit takes.
#[derive(Default)]
pub struct Boarding {
    pub tickets: Vec<Ticket>,
    pub writes: Marks,
    bytes: usize,
    keys: HashSet<RequestKey>,
    /// Whether a write stays behind only because of its author.
    pub is_cut_by_author: bool,
    /// Refused by this very batch. Preparing them again makes sense only after it has settled.
    pub refused: Vec<(Ticket, Refusal)>,
    /// The turn that it takes to get through a write which other processes keep overtaking.
    pub turn_needed: Option<Duration>,
}

impl Boarding {
    fn has_room_for(&self, ticket: &Ticket, settings: &Settings) -> bool {
        self.tickets.first().is_none_or(|first| {
            self.tickets.len() < settings.max_batch_writes
                && self.bytes + ticket.entry.bytes <= settings.max_batch_bytes
                && !first.entry.publishes_alone()
                && !ticket.entry.publishes_alone()
        })
    }

    fn takes_author_of(&self, ticket: &Ticket, settings: &Settings) -> bool {
        let author = ticket.entry.terms.author();
        let mut first = self.tickets.first().into_iter();
        settings.mix_authors || first.all(|first| first.entry.terms.author() == author)
    }

    fn has_key_of(&self, ticket: &Ticket) -> bool {
        (ticket.entry.request_key()).is_some_and(|key| self.keys.contains(key))
    }

    fn add(&mut self, ticket: Ticket) {
        self.keys.extend(ticket.entry.request_key().cloned());
        self.writes.extend(&ticket.entry.claim.writes);
        self.bytes += ticket.entry.bytes;
        self.tickets.push(ticket);
    }
}

impl Line {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            waiting: VecDeque::new(),
            reservations: BTreeMap::new(),
            cutoff: None,
        }
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn join(&mut self, tickets: impl IntoIterator<Item = Ticket>) {
        self.waiting.extend(tickets);
    }

    /// Keeps newer writes out of the next batch. One that was sent back could otherwise be sent
    /// back for each new arrival, and never leave.
    pub fn cut_off_after(&mut self, batch: &[Ticket]) {
        self.cutoff = batch.last().map(|ticket| ticket.attempt.place.number);
    }

    pub fn clear(&mut self) {
        self.waiting.clear();
    }

    /// Answers the writes whose deadlines have passed, and forgets those whose callers have gone.
    pub fn sweep(&mut self, now: Instant) {
        let waiting = std::mem::take(&mut self.waiting).into_iter();
        self.waiting = waiting.filter_map(|t| still_wanted(t, now)).collect();
    }

    /// When a write that is held back may next be free to go.
    pub fn next_release(&self) -> Option<Instant> {
        let ends = self.reservations.values().map(|held| held.until);
        ends.min().filter(|_| !self.waiting.is_empty())
    }

    /// Admits writes at `head`, oldest first, until the batch is full.
    pub fn board(&mut self, head: &Head, now: Instant) -> Boarding {
        (self.reservations).retain(|_, held| held.until > now && held.holder.strong_count() > 0);
        (self.waiting.make_contiguous()).sort_by_key(|ticket| ticket.attempt.place.number);
        let (mut boarding, mut passed_over) = (Boarding::default(), Vec::new());
        let cutoff = self.cutoff.take().unwrap_or(u64::MAX);
        while let Some(ticket) = self
            .waiting
            .pop_front_if(|next| boarding.tickets.is_empty() || next.attempt.place.number <= cutoff)
        {
            let Some(ticket) = still_wanted(ticket, now) else {
                continue;
            };
            if self.holds_back(&ticket) {
                passed_over.push(ticket);
            } else if !boarding.takes_author_of(&ticket, &self.settings) {
                boarding.is_cut_by_author |= boarding.has_room_for(&ticket, &self.settings);
                passed_over.push(ticket);
            } else if boarding.has_room_for(&ticket, &self.settings) {
                self.admit(ticket, &mut boarding, head, now);
            } else {
                passed_over.push(ticket);
                break;
            }
        }
        (passed_over.into_iter().rev()).for_each(|ticket| self.waiting.push_front(ticket));
        boarding
    }

    fn admit(&mut self, ticket: Ticket, boarding: &mut Boarding, head: &Head, now: Instant) {
        if boarding.has_key_of(&ticket) {
            return boarding.refused.push((ticket, Refusal::Key));
        }
        self.reservations.remove(&ticket.attempt.place.number);
        match head.admit(&ticket.entry.claim, &boarding.writes) {
            Ok(()) => boarding.add(ticket),
            Err(Refusal::Batch) => boarding.refused.push((ticket, Refusal::Batch)),
            Err(refusal) => {
                if ticket.attempt.refusals > 0 && head.has_overtaken(&ticket.entry.claim) {
                    // The preparation that starts now may still be at a stale head.
                    let length = Some(3 * ticket.attempt.preparation);
                    boarding.turn_needed = boarding.turn_needed.max(length);
                }
                self.refuse(ticket, refusal, now);
            }
        }
    }

    fn holds_back(&self, ticket: &Ticket) -> bool {
        let writes = &ticket.entry.claim.writes;
        // With group commit off, any write invalidates every other.
        let invalidates = |held: &Reservation| {
            self.settings.horizon == 0 || ticket.entry.is_a_fence() || held.reads.overlaps(writes)
        };
        let mut older = self.reservations.range(..ticket.attempt.place.number);
        older.any(|(_, held)| invalidates(held))
    }

    /// Sends a write back to be prepared again.
    pub fn refuse(&mut self, ticket: Ticket, refusal: Refusal, now: Instant) {
        metrics::counter!(REFUSALS, "reason" => refusal.as_str()).increment(1);
        self.reserve(&ticket.attempt, &ticket.entry.claim, refusal, now);
        ticket.reply(Reply::Refused(refusal));
    }

    /// Gives a reservation to a write that has been refused often enough.
    fn reserve(&mut self, attempt: &Attempt, claim: &Claim, why: Refusal, now: Instant) {
        let settings = &self.settings;
        let extra = (attempt.refusals + 1).checked_sub(settings.refusals_before_reservation);
        let Some(extra) = extra else {
            return;
        };
        metrics::counter!(RESERVATIONS).increment(1);
        let first = settings.reservation.max(2 * attempt.preparation);
        let doubled = first.saturating_mul(1 << extra.min(31));
        attempt.place.mark_reserved();
        let reservation = Reservation {
            holder: Arc::downgrade(&attempt.place),
            reads: match why {
                // Past the horizon, any write to a table that it read invalidates it.
                Refusal::Horizon => claim.reads.whole_tables(),
                _ => claim.reads.clone(),
            },
            until: now + doubled.min(settings.max_reservation),
        };
        self.reservations.insert(attempt.place.number, reservation);
    }
}

fn still_wanted(ticket: Ticket, now: Instant) -> Option<Ticket> {
    if now >= ticket.attempt.deadline {
        ticket.reply(Reply::Expired);
        return None;
    }
    Some(ticket).filter(|ticket| !ticket.caller_is_gone())
}
