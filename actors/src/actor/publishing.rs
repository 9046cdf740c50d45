//! One commit from the actor's side: admit, publish, acknowledge.

use std::time::Duration;

use actix::prelude::*;
use ferryline_engine::telemetry::{
    BATCH_WRITES, COMMITS, LOST_RACES, PUBLISH_DURATION, QUEUE_WAIT,
};
use ferryline_engine::{Batch, Published, Snapshot, publish};
use ferryline_protocol::{Error, ErrorCode, Receipt, Refusal, Result, TableId};
use tokio::time::Instant;
use tracing::Instrument;

use super::BranchActor;
use super::gathering::Gathering;
use super::line::Boarding;
use crate::eviction::Eviction;
use crate::inbox::Seen;
use crate::ticket::{Reply, Ticket};

impl BranchActor {
    /// Admits what is waiting and starts its publication. Returns false if there is nothing to publish.
    pub(super) fn depart(&mut self, now: Instant, ctx: &mut Context<Self>) -> bool {
        let Some(head) = &self.head else {
            return false;
        };
        let mut boarding = self.line.board(head, now);
        let head = head.snapshot().clone();
        if let Some(length) = boarding.turn_needed {
            self.turns.want(length);
            ctx.notify(super::Wake);
        }
        let lands_alone = |at| self.closing.is_some() || at <= now;
        if boarding.tickets.is_empty() && !self.compactor.lands_alone_at().is_some_and(lands_alone)
        {
            return false;
        }
        self.authors
            .note(boarding.is_cut_by_author, &self.around.branch);
        let batch = Batch {
            id: head.next_commit_id(),
            entries: boarding.tickets.iter().map(|t| t.entry.clone()).collect(),
            upkeep: match boarding.tickets.iter().all(|t| t.entry.writes_rows()) {
                true => self.compactor.embark(),
                false => Vec::new(),
            },
        };
        let queue_wait = metrics::histogram!(QUEUE_WAIT);
        for ticket in &mut boarding.tickets {
            ticket.aboard = Some(batch.id);
            queue_wait.record(now - ticket.arrived);
        }
        self.is_publishing = true;
        let span = tracing::debug_span!("commit", branch = ?self.around.branch);
        let publishing = async move { publish(&head, &batch).await }.instrument(span);
        self.delegate(ctx, publishing, move |actor, outcome, ctx| {
            actor.arrive(boarding, outcome, now, ctx);
        });
        true
    }

    /// Settles a publication that began at `departed`.
    fn arrive(
        &mut self,
        mut boarding: Boarding,
        outcome: Option<Result<Published>>,
        departed: Instant,
        ctx: &mut Context<Self>,
    ) {
        self.is_publishing = false;
        let took = departed.elapsed();
        metrics::histogram!(PUBLISH_DURATION).record(took);
        self.turns.published(took);
        self.line.join(self.around.inbox.drain());
        let (waiting, refused) = (self.line.len(), std::mem::take(&mut boarding.refused));
        let expected = waiting + boarding.tickets.len() + refused.len();
        match outcome {
            Some(Ok(Published::Committed(snapshot, receipts))) => {
                let seen = Seen {
                    snapshot,
                    at: departed,
                };
                self.acknowledge(boarding, seen, receipts, ctx);
            }
            Some(Ok(Published::LostRace(snapshot))) => {
                self.admit_again(boarding, snapshot, departed)
            }
            Some(Ok(Published::Refused(positions, why))) => {
                self.send_back(boarding, &positions, why)
            }
            Some(Ok(Published::Faulty(table, error))) => self.fail_writers(boarding, table, &error),
            Some(Ok(Published::Nothing)) => self.compactor.disembark("obsolete"),
            Some(Err(error)) => self.fail(boarding, &error),
            // Dropping the tickets answers them as in doubt.
            None => self.evict(Eviction::Panic),
        }
        let now = Instant::now();
        (refused.into_iter()).for_each(|(ticket, why)| self.line.refuse(ticket, why, now));
        let expected = expected.min(self.settings().max_batch_writes);
        let share = self.settings().gather_share;
        self.gathering = Some(Gathering::new(waiting, expected, took, share, now));
    }

    fn acknowledge(
        &mut self,
        boarding: Boarding,
        seen: Seen,
        receipts: Vec<Receipt>,
        ctx: &mut Context<Self>,
    ) {
        let snapshot = seen.snapshot.clone();
        self.next_commit = seen.at + self.settings().min_commit_interval;
        let kind = snapshot.projection().commit().kind;
        metrics::counter!(COMMITS, "kind" => kind.as_str()).increment(1);
        if !receipts.is_empty() {
            metrics::histogram!(BATCH_WRITES).record(receipts.len() as f64);
        }
        let Some(head) = &mut self.head else {
            return;
        };
        let before = head.snapshot().clone();
        // The new head is exposed first, so that a caller's next write is prepared on it.
        head.advance(seen, &boarding.writes);
        head.turns.won();
        self.expose_head();
        self.around.inbox.note_commit();
        for (ticket, receipt) in boarding.tickets.into_iter().zip(receipts) {
            ticket.reply(Reply::Answered(Ok(receipt)));
        }
        self.compactor.disembark("landed");
        self.indexer.note_commit(&snapshot);
        self.start_compactions(&before, &snapshot, ctx);
    }

    fn admit_again(&mut self, boarding: Boarding, winner: Result<Snapshot>, departed: Instant) {
        metrics::counter!(LOST_RACES).increment(1);
        match winner {
            Ok(winner) => self.follow(winner, departed),
            // The next actor reads the branch afresh, and its callers hear of it if that fails too.
            Err(_) => self.evict(Eviction::FailedRefresh),
        }
        if self.head.as_ref().is_some_and(|head| head.turns.lost()) {
            self.turns.want(Duration::ZERO);
        }
        match boarding.tickets.is_empty() {
            // Whoever is writing will compact, and a race for maintenance only slows them down.
            true => self.compactor.disembark("obsolete"),
            false => self.compactor.stay_for_next_commit(),
        }
        self.line
            .join(boarding.tickets.into_iter().map(Ticket::ashore));
    }

    /// Refuses the entries at `positions`. The others go in the next batch.
    fn send_back(&mut self, boarding: Boarding, positions: &[usize], why: Refusal) {
        self.compactor.stay_for_next_commit();
        self.line.cut_off_after(&boarding.tickets);
        let now = Instant::now();
        for (position, ticket) in boarding.tickets.into_iter().map(Ticket::ashore).enumerate() {
            match positions.binary_search(&position) {
                Ok(_) => self.line.refuse(ticket, why, now),
                Err(_) => self.line.join([ticket]),
            }
        }
    }

    /// Fails the writes that need a table which cannot be read. The others go in the next batch.
    fn fail_writers(&mut self, boarding: Boarding, table: TableId, error: &Error) {
        tracing::warn!(branch = ?self.around.branch, %table, %error, "a table failed a batch");
        self.compactor.disembark("failed");
        for ticket in boarding.tickets.into_iter().map(Ticket::ashore) {
            match ticket.entry.needs(table) {
                true => ticket.reply(Reply::Answered(Err(error.clone()))),
                false => self.line.join([ticket]),
            }
        }
    }

    fn fail(&mut self, boarding: Boarding, error: &Error) {
        tracing::warn!(branch = ?self.around.branch, %error, "a publication failed");
        self.compactor.disembark("failed");
        if error.code() == ErrorCode::InDoubt {
            // The next actor has to read the branch first. If the store is still away, that fails
            // the queued writes as `unavailable`, and does not put them in doubt too.
            self.evict(Eviction::InDoubt);
        }
        for ticket in boarding.tickets {
            ticket.reply(Reply::Answered(Err(error.clone())));
        }
    }
}
