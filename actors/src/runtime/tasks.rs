//! The effects that touch storage, and their results in the scheduler's terms.

use std::sync::Arc;

use ferryline_engine::telemetry::{BATCH_WRITES, COMMITS, INDEX_UPDATES, LOST_RACES};
use ferryline_engine::{self as engine, Batch, Engine, Published, Snapshot, Turns, Upkeep};
use ferryline_protocol::{CommitId, Error, Result};

use super::activity::Activity;
use super::actor::Live;
use super::now;
use crate::peers::Peers;
use crate::scheduler::{Event, Outcome, Seen, TurnStep};

pub async fn probe(
    engine: Arc<Engine>,
    branch: Arc<str>,
    head: Option<Snapshot>,
    through: u64,
) -> Result<Snapshot> {
    let found = match head {
        Some(head) => head.refresh_through(through).await,
        None => engine::open_branch(&engine, &branch).await,
    };
    found.map_err(engine::Error::into_public)
}

pub fn probed(activity: &Activity, found: Option<Result<Snapshot>>) -> Event<Live> {
    let found = found.unwrap_or_else(|| Err(Error::internal("reading the branch panicked")));
    Event::Probed(found.inspect_err(|error| activity.note_failure("read", error)))
}

#[tracing::instrument(name = "commit", level = "debug", skip_all)]
pub async fn publish(peers: Arc<Peers>, head: Snapshot, batch: Batch) -> Outcome<Snapshot> {
    if !peers.membership.has_joined() {
        Box::pin(peers.register()).await;
    }
    match engine::publish(&head, &batch).await {
        Ok(Published::Committed(state, receipts)) => {
            let kind = state.projection().commit().kind;
            metrics::counter!(COMMITS, "kind" => kind.as_str()).increment(1);
            if !receipts.is_empty() {
                metrics::histogram!(BATCH_WRITES).record(receipts.len() as f64);
            }
            Outcome::Committed(state, receipts)
        }
        Ok(Published::LostRace(winner)) => {
            metrics::counter!(LOST_RACES).increment(1);
            Outcome::LostRace(winner.ok())
        }
        Ok(Published::Refused(positions, why)) => Outcome::Refused(positions, why),
        Ok(Published::TableFailed(table, error)) => {
            tracing::warn!(%table, %error, "a table failed a batch");
            Outcome::TableFailed(table, error.into_public())
        }
        Ok(Published::Nothing) => Outcome::Obsolete,
        Err(error) => {
            tracing::warn!(%error, "a publication failed");
            Outcome::Failed(error.into_public())
        }
    }
}

pub fn panicked(commit: CommitId) -> Outcome<Snapshot> {
    Outcome::Panicked(Error::in_doubt(commit, "its publisher stopped"))
}

/// Whether some of its writes may go back into the queue.
pub fn rules_out_the_commit(outcome: &Outcome<Snapshot>) -> bool {
    matches!(
        outcome,
        Outcome::LostRace(_) | Outcome::Refused(..) | Outcome::TableFailed(..)
    )
}

pub async fn checkpoint(activity: Arc<Activity>, head: Snapshot) -> Option<Arc<Upkeep>> {
    let cut = Box::pin(engine::cut_checkpoint(&head)).await;
    let cut = cut.map_err(|error| activity.note_failure("checkpoint", &error.into_public()));
    Some(Arc::new(Upkeep::Checkpoint(cut.ok()?)))
}

pub async fn update_index(activity: Arc<Activity>, head: Snapshot) -> Option<Arc<Upkeep>> {
    match Box::pin(engine::update_an_index(&head)).await.transpose()? {
        Ok(segment) => {
            metrics::counter!(INDEX_UPDATES, "outcome" => "ok").increment(1);
            Some(Arc::new(Upkeep::Indexed(segment)))
        }
        Err(error) => {
            metrics::counter!(INDEX_UPDATES, "outcome" => "failed").increment(1);
            activity.note_failure("index", &error.into_public());
            None
        }
    }
}

/// Returns whether a look found the turn to be another's, and the state after one that was waited for.
pub async fn take_turn_step(
    turns: Arc<Turns>,
    step: TurnStep,
    head: Snapshot,
) -> (bool, Option<Seen<Snapshot>>) {
    match step {
        TurnStep::Look => return (turns.look().await, None),
        TurnStep::GiveUp => turns.give_up().await,
        // After another's turn the head is sure to be stale. If this fails, so will the race.
        TurnStep::Wait(length) => {
            if turns.wait(length).await {
                let at = now();
                return (
                    false,
                    head.refresh().await.ok().map(|state| Seen { state, at }),
                );
            }
        }
    }
    (false, None)
}
