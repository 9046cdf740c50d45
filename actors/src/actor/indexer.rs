//! Keeps a branch's search indexes up with its commits, one segment at a time.

use std::time::Duration;

use actix::Context;
use ferryline_engine::telemetry::{INDEX_UPDATES, Share, UNINDEXED_ROWS};
use ferryline_engine::{Indexed, Snapshot, Upkeep};
use ferryline_protocol::{Error, Result};
use tokio::time::Instant;

use super::BranchActor;
use crate::eviction::Eviction;

/// After a build it rests for this many times as long, which leaves most of the time to the writers.
const REST_FACTOR: u32 = 2;
const SHORTEST_REST: Duration = Duration::from_millis(250);

pub struct Indexer {
    /// Whether this actor has committed since it last looked.
    has_news: bool,
    is_building: bool,
    rests_until: Instant,
    lag: Share,
}

impl Default for Indexer {
    fn default() -> Self {
        Self {
            has_news: false,
            is_building: false,
            rests_until: Instant::now(),
            lag: Share::of(metrics::gauge!(UNINDEXED_ROWS), 0),
        }
    }
}

impl Indexer {
    pub fn note_commit(&mut self, head: &Snapshot) {
        self.has_news = !head.projection().indexes().is_empty();
        self.lag.set(head.unindexed_rows() as usize);
    }

    pub fn is_idle(&self) -> bool {
        !self.is_building
    }
}

impl BranchActor {
    /// When to look for an index that lags. An actor that is closing does not rest first, or a
    /// short-lived process would never index.
    pub(super) fn next_index_update(&self, now: Instant) -> Option<Instant> {
        let is_due =
            self.indexer.has_news && self.indexer.is_idle() && !self.compactor.holds_a_segment();
        match self.closing {
            None => Some(self.indexer.rests_until),
            Some(Eviction::Closed) if self.finishes_upkeep => Some(now),
            Some(_) => None,
        }
        .filter(|_| is_due)
    }

    pub(super) fn update_indexes(&mut self, now: Instant, ctx: &mut Context<Self>) {
        let Some(head) = self
            .head
            .as_ref()
            .filter(|_| self.next_index_update(now).is_some_and(|at| at <= now))
        else {
            return;
        };
        let head = head.snapshot().clone();
        (self.indexer.has_news, self.indexer.is_building) = (false, true);
        let building = Box::pin(async move { head.update_an_index().await });
        self.delegate(ctx, building, move |actor, built, _| {
            actor.indexer.rests_until =
                Instant::now() + SHORTEST_REST.max(REST_FACTOR * now.elapsed());
            actor.index_built(
                built.unwrap_or_else(|| Err(Error::internal("the index build panicked"))),
            );
        });
    }

    fn index_built(&mut self, built: Result<Option<Indexed>>) {
        self.indexer.is_building = false;
        match built {
            Ok(None) => {}
            Ok(Some(done)) => {
                metrics::counter!(INDEX_UPDATES, "outcome" => "ok").increment(1);
                self.compactor.add(Upkeep::Indexed(done));
            }
            Err(error) => {
                metrics::counter!(INDEX_UPDATES, "outcome" => "failed").increment(1);
                tracing::warn!(branch = ?self.around.branch, %error, "an index update failed");
            }
        }
    }
}
