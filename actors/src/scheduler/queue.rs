//! The waiting writes in order of arrival, and the choice of which go in the next batch.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferryline_protocol::{KeySet, Refusal, RequestKey, Settings};

use super::head::Head;
use super::{Effect, Effects, Reply, Types, Write, WriteKind};

#[derive(Debug, Clone)]
pub struct Queue<W> {
    settings: Arc<Settings>,
    waiting: VecDeque<W>,
    /// By the holder's sequence number.
    reservations: BTreeMap<u64, Reservation>,
    /// The last sequence number that the next batch takes.
    cutoff: Option<u64>,
}

/// Holds back later writes that would invalidate one which is being prepared again.
#[derive(Debug, Clone)]
struct Reservation {
    reads: KeySet,
    until: Instant,
}

/// The writes that one commit takes.
pub struct Batch<W> {
    pub writes: Vec<W>,
    /// All that they change.
    pub written: KeySet,
    bytes: usize,
    keys: HashSet<RequestKey>,
    /// Whether a write stays behind only because of its author.
    pub is_cut_by_author: bool,
    /// Refused by this very batch. Preparing them again makes sense only after it has settled.
    pub refused: Vec<(W, Refusal)>,
    /// The turn that it takes to get through a write which other processes keep overtaking.
    pub turn_needed: Option<Duration>,
}

impl<W: Write> Batch<W> {
    fn new() -> Self {
        Self {
            writes: Vec::new(),
            written: KeySet::default(),
            bytes: 0,
            keys: HashSet::new(),
            is_cut_by_author: false,
            refused: Vec::new(),
            turn_needed: None,
        }
    }

    fn has_room_for(&self, write: &W, settings: &Settings) -> bool {
        self.writes.first().is_none_or(|first| {
            self.writes.len() < settings.max_batch_writes
                && self.bytes + write.bytes() <= settings.max_batch_bytes
                && can_share(first)
                && can_share(write)
        })
    }

    fn takes_author_of(&self, write: &W, settings: &Settings) -> bool {
        settings.mix_authors
            || (self.writes.first()).is_none_or(|first| first.author() == write.author())
    }

    fn add(&mut self, write: W) {
        self.keys.extend(write.idempotency_key().cloned());
        self.written.extend(&write.footprint().writes);
        self.bytes += write.bytes();
        self.writes.push(write);
    }
}

fn can_share(write: &impl Write) -> bool {
    let footprint = write.footprint();
    write.kind() == WriteKind::Rows
        && footprint.expected_head.is_none()
        && !footprint.writes.covers_a_table()
}

impl<W: Write> Queue<W> {
    pub fn new(settings: Arc<Settings>) -> Self {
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

    pub fn push(&mut self, write: W) {
        self.waiting.push_back(write);
    }

    /// Ends a reservation that its holder will not come back for.
    pub fn release(&mut self, sequence: u64) {
        self.reservations.remove(&sequence);
    }

    /// Keeps newer writes out of the next batch. One that was sent back could otherwise be sent
    /// back for each new arrival, and never commit.
    pub fn cut_off_after(&mut self, batch: &[W]) {
        self.cutoff = batch.last().map(|write| write.attempt().sequence);
    }

    /// Takes out the writes that `go`, with this reply.
    pub fn send_away<T: Types<Write = W>>(
        &mut self,
        go: impl Fn(&W) -> bool,
        reply: Reply<T::State>,
        out: &mut Effects<T>,
    ) {
        for write in std::mem::take(&mut self.waiting) {
            match go(&write) {
                true => out.push(Effect::Answer(write, reply.clone())),
                false => self.waiting.push_back(write),
            }
        }
    }

    pub fn longest_preparation(&self) -> Duration {
        self.waiting
            .iter()
            .map(|write| write.attempt().preparation)
            .max()
            .unwrap_or_default()
    }

    /// Answers the writes whose deadlines have passed, and forgets those whose callers have gone.
    pub fn sweep<T: Types<Write = W>>(&mut self, now: Instant, out: &mut Effects<T>) {
        let waiting = std::mem::take(&mut self.waiting).into_iter();
        self.waiting = waiting
            .filter_map(|write| still_wanted(write, now, out))
            .collect();
    }

    /// When a write that is held back may next be free to go.
    pub fn next_release(&self) -> Option<Instant> {
        let ends = self.reservations.values().map(|held| held.until);
        ends.min().filter(|_| !self.waiting.is_empty())
    }

    /// Admits writes at `head`, oldest first, until the batch is full.
    pub fn next_batch<T: Types<Write = W>>(
        &mut self,
        head: &Head<T::State>,
        now: Instant,
        out: &mut Effects<T>,
    ) -> Batch<W> {
        self.reservations.retain(|_, held| held.until > now);
        (self.waiting.make_contiguous()).sort_by_key(|write| write.attempt().sequence);
        let (mut batch, mut passed_over) = (Batch::new(), Vec::new());
        let cutoff = self.cutoff.take().unwrap_or(u64::MAX);
        while let Some(write) = (self.waiting)
            .pop_front_if(|next| batch.writes.is_empty() || next.attempt().sequence <= cutoff)
        {
            let Some(write) = still_wanted(write, now, out) else {
                continue;
            };
            if write.ticket().is_some_and(|ticket| !head.honours(ticket)) {
                out.push(Effect::Answer(write, Reply::Rerouted));
            } else if self.holds_back(&write) {
                passed_over.push(write);
            } else if !batch.takes_author_of(&write, &self.settings) {
                batch.is_cut_by_author |= batch.has_room_for(&write, &self.settings);
                passed_over.push(write);
            } else if batch.has_room_for(&write, &self.settings) {
                self.admit(write, &mut batch, head, now, out);
            } else {
                passed_over.push(write);
                break;
            }
        }
        (passed_over.into_iter().rev()).for_each(|write| self.waiting.push_front(write));
        batch
    }

    fn admit<T: Types<Write = W>>(
        &mut self,
        write: W,
        batch: &mut Batch<W>,
        head: &Head<T::State>,
        now: Instant,
        out: &mut Effects<T>,
    ) {
        if (write.idempotency_key()).is_some_and(|key| batch.keys.contains(key)) {
            return batch.refused.push((write, Refusal::Key));
        }
        let attempt = *write.attempt();
        self.release(attempt.sequence);
        match head.admit(write.footprint(), &batch.written) {
            Ok(()) => batch.add(write),
            Err(Refusal::Batch) => batch.refused.push((write, Refusal::Batch)),
            Err(why) => {
                if attempt.refusals > 0 && head.has_overtaken(write.footprint()) {
                    // The preparation that starts now may still be at a stale head.
                    batch.turn_needed = batch.turn_needed.max(Some(3 * attempt.preparation));
                }
                self.refuse(write, why, now, out);
            }
        }
    }

    fn holds_back(&self, write: &W) -> bool {
        // With group commit off, any write invalidates every other.
        let invalidates = |held: &Reservation| {
            self.settings.horizon == 0
                || write.kind() == WriteKind::Fence
                || held.reads.overlaps(&write.footprint().writes)
        };
        let mut older = self.reservations.range(..write.attempt().sequence);
        older.any(|(_, held)| invalidates(held))
    }

    /// Sends a write back to be prepared again, with a reservation if it has been refused often enough.
    pub fn refuse<T: Types<Write = W>>(
        &mut self,
        write: W,
        why: Refusal,
        now: Instant,
        out: &mut Effects<T>,
    ) {
        let length = self.reservation_for(&write);
        if let Some(length) = length {
            let reads = match why {
                // Past the horizon, any write to a table that it read invalidates it.
                Refusal::Horizon => write.footprint().reads.whole_tables(),
                _ => write.footprint().reads.clone(),
            };
            let until = now + length;
            (self.reservations).insert(write.attempt().sequence, Reservation { reads, until });
        }
        let is_reserved = length.is_some();
        out.push(Effect::Answer(write, Reply::Refused { why, is_reserved }));
    }

    /// The same, unless it would then have to wait for an older write, and be refused once more.
    pub fn refuse_in_turn<T: Types<Write = W>>(
        &mut self,
        write: W,
        why: Refusal,
        now: Instant,
        out: &mut Effects<T>,
    ) {
        match why == Refusal::Batch && self.holds_back(&write) {
            true => self.push(write),
            false => self.refuse(write, why, now, out),
        }
    }

    /// It doubles with each refusal, up to `max_reservation`. That limit is for a holder that hangs:
    /// one that is known to need longer gets what it needs, or it could never commit.
    fn reservation_for(&self, write: &W) -> Option<Duration> {
        let (settings, attempt) = (&self.settings, write.attempt());
        let doublings = (attempt.refusals + 1).checked_sub(settings.refusals_before_reservation)?;
        let needed = 2 * attempt.preparation;
        let doubled = (settings.reservation.max(needed)).saturating_mul(1 << doublings.min(31));
        Some(doubled.min(settings.max_reservation.max(needed)))
    }
}

fn still_wanted<T: Types>(write: T::Write, now: Instant, out: &mut Effects<T>) -> Option<T::Write> {
    if now < write.attempt().deadline && !write.is_abandoned() {
        return Some(write);
    }
    out.push(Effect::Answer(write, Reply::TimedOut));
    None
}
