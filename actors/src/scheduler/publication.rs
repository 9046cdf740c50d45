//! One commit from the scheduler's side: admit a batch, and settle what became of it.

use std::time::Instant;

use ferryline_protocol::{Error, ErrorCode, KeySet, Receipt, Refusal};

use super::gathering::Gathering;
use super::{
    Effect, Effects, Eviction, Outcome, Reply, Scheduler, Seen, State, Types, Write, WriteKind,
};

/// The publication that has not ended. A branch has one at a time.
#[derive(Debug, Clone)]
pub struct InFlight<W> {
    started: Instant,
    written: KeySet,
    /// Refused by this very batch, and told once it has settled.
    refused: Vec<(W, Refusal)>,
    is_a_handover: bool,
}

impl<T: Types> Scheduler<T> {
    /// Admits what is waiting and starts its publication. Returns false if there is nothing to publish.
    pub(super) fn publish(&mut self, now: Instant, out: &mut Effects<T>) -> bool {
        let Some(head) = self.head.as_ref().filter(|_| self.can_publish()) else {
            return false;
        };
        let batch = self.queue.next_batch(head, now, out);
        let turn_needed = batch.turn_needed.filter(|_| !self.is_a_follower());
        turn_needed
            .into_iter()
            .for_each(|length| self.turns.want(length));
        let is_a_handover = self.handover.successor().is_some();
        let lands_alone = |at| self.closing.is_some() || at <= now;
        let takes_a_slot = is_a_handover || self.forwards.needs_a_commit();
        if batch.writes.is_empty()
            && !takes_a_slot
            && !self.upkeep.lands_alone_at().is_some_and(lands_alone)
        {
            return false;
        }
        // A batch of upkeep alone may turn out to make no commit.
        let may_come_to_nothing = takes_a_slot && batch.writes.is_empty();
        let is_of_rows = batch
            .writes
            .iter()
            .all(|write| write.kind() == WriteKind::Rows);
        let jobs = match is_of_rows && !may_come_to_nothing {
            true => self.upkeep.take_ready(),
            false => Vec::new(),
        };
        self.in_flight = Some(InFlight {
            started: now,
            written: batch.written,
            refused: batch.refused,
            is_a_handover,
        });
        out.push(Effect::Publish {
            head: head.state().clone(),
            writes: batch.writes,
            jobs,
            publisher: self.publisher_to_name(),
            is_cut_by_author: batch.is_cut_by_author,
        });
        true
    }

    pub(super) fn published(
        &mut self,
        writes: Vec<T::Write>,
        outcome: Outcome<T::State>,
        now: Instant,
        out: &mut Effects<T>,
    ) {
        let Some(InFlight {
            started,
            written,
            refused,
            is_a_handover,
        }) = self.in_flight.take()
        else {
            return;
        };
        let (took, waiting) = (now - started, self.queue.len());
        let expected = (waiting + writes.len() + refused.len()).min(self.settings.max_batch_writes);
        let seen = |state| Seen { state, at: started };
        self.turns.published(took);
        if matches!(outcome, Outcome::TableFailed(..) | Outcome::Failed(_))
            && self.upkeep.holds_a_checkpoint()
        {
            self.checkpoint_failed(now);
        }
        let is_over = match &outcome {
            Outcome::Failed(error) | Outcome::Panicked(error) => {
                self.report_doubts(None, error.message(), out);
                true
            }
            Outcome::LostRace(_) => is_a_handover,
            other => matches!(other, Outcome::Committed(..)),
        };
        match outcome {
            Outcome::Committed(state, receipts) => {
                self.turns.won(now);
                self.note_race(true);
                self.checkpoints
                    .note_commit(state.projection(), &self.settings, now);
                self.acknowledge(writes.into_iter().zip(receipts), seen(state), &written, out);
            }
            Outcome::LostRace(winner) => self.admit_again(writes, winner.map(seen), out),
            Outcome::Refused(positions, why) => self.send_back(writes, &positions, why, now, out),
            Outcome::TableFailed(table, error) => {
                self.fail(writes, |write| write.needs(table), &error, out)
            }
            Outcome::Obsolete => self.end_jobs("obsolete", out),
            Outcome::Failed(error) => {
                if error.code() == ErrorCode::InDoubt {
                    // The next actor has to read the branch first. If the store is still away, that
                    // fails the queued writes as `unavailable`, and does not put them in doubt too.
                    self.evict(Eviction::InDoubt, out);
                }
                self.fail(writes, |_| true, &error, out);
            }
            Outcome::Panicked(error) => {
                self.evict(Eviction::Panic, out);
                self.fail(writes, |_| true, &error, out);
            }
        }
        if is_over {
            self.tell_peers(is_a_handover, out);
        }
        for (write, why) in refused {
            self.queue.refuse_in_turn(write, why, now, out);
        }
        self.gathering = Some(Gathering::new(
            waiting,
            expected,
            took,
            self.settings.gather_share,
            now,
        ));
    }

    fn acknowledge(
        &mut self,
        receipts: impl Iterator<Item = (T::Write, Receipt)>,
        seen: Seen<T::State>,
        written: &KeySet,
        out: &mut Effects<T>,
    ) {
        let Some(head) = &mut self.head else {
            return;
        };
        self.next_commit = seen.at + self.settings.min_commit_interval;
        let (after, before) = (seen.state.clone(), head.advance(seen, written));
        self.routing.note_state(after.projection());
        // The new head is exposed first, so that a caller's next write is prepared on it.
        self.expose_head(out);
        out.push(Effect::Committed(after.clone()));
        // With room for the few effects that follow, which would otherwise double a large list.
        out.reserve(receipts.size_hint().0 + 16);

        out.extend(
            receipts.map(|(write, receipt)| Effect::Answer(write, Reply::Committed(receipt))),
        );
        self.end_jobs("landed", out);
        self.upkeep
            .note_commit(!after.projection().indexes().is_empty());
        out.extend(
            (self.closing.is_none() && !self.is_a_follower())
                .then_some(Effect::Compact { before, after }),
        );
    }

    fn admit_again(
        &mut self,
        writes: Vec<T::Write>,
        winner: Option<Seen<T::State>>,
        out: &mut Effects<T>,
    ) {
        match winner {
            Some(winner) => self.follow(winner, out),
            // The next actor reads the branch afresh, and its callers get the error if that fails too.
            None => self.evict(Eviction::FailedRefresh, out),
        }
        self.turns.lost();
        self.note_race(false);
        match writes.is_empty() {
            // Whoever is writing will compact, and a race for upkeep only slows them down.
            true => self.end_jobs("obsolete", out),
            false => self.upkeep.retry_in_flight(),
        }
        writes.into_iter().for_each(|write| self.queue.push(write));
    }

    /// Refuses the writes at `positions`. The others go in the next batch.
    fn send_back(
        &mut self,
        writes: Vec<T::Write>,
        positions: &[usize],
        why: Refusal,
        now: Instant,
        out: &mut Effects<T>,
    ) {
        self.upkeep.retry_in_flight();
        self.queue.cut_off_after(&writes);
        for (position, write) in writes.into_iter().enumerate() {
            match positions.binary_search(&position) {
                Ok(_) => self.queue.refuse(write, why, now, out),
                Err(_) => self.queue.push(write),
            }
        }
    }

    /// Fails the writes that are `affected`. The others go in the next batch.
    fn fail(
        &mut self,
        writes: Vec<T::Write>,
        affected: impl Fn(&T::Write) -> bool,
        error: &Error,
        out: &mut Effects<T>,
    ) {
        self.end_jobs("failed", out);
        for write in writes {
            match affected(&write) {
                true => out.push(Effect::Answer(write, Reply::Failed(error.clone()))),
                false => self.queue.push(write),
            }
        }
    }

    pub(super) fn end_jobs(&mut self, outcome: &'static str, out: &mut Effects<T>) {
        let jobs = self.upkeep.end_in_flight();
        out.extend((!jobs.is_empty()).then_some(Effect::JobsEnded(jobs, outcome)));
    }
}
