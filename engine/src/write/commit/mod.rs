//! Turning a batch into a commit: compose, encode, publish.

mod apply;
mod backlog;
mod compose;
mod first;
mod supersede;

use std::sync::Arc;

use bytes::Bytes;
use ferryline_protocol::{CommitId, ErrorCode, Publisher, Receipt, Refusal, TableId};

pub use apply::preview;
use compose::{Composed, Fault};
pub use first::{first_life, fork_life};

use crate::error::{Error, Result};
use crate::state::catalog::{self, Catalog};
use crate::state::snapshot::Snapshot;
use crate::store::storage::Outcome;
use crate::upkeep::checkpoint::Checkpoint;
use crate::upkeep::job::Upkeep;
use crate::write::idempotency::Keys;
use crate::write::prepare::{Entry, Intent};

/// What one commit is to hold.
pub struct Batch {
    /// From [`Snapshot::next_commit_id`]. It is chosen first, so that callers have it before any
    /// request is sent.
    pub id: CommitId,
    /// Admitted entries, in admission order. With none, this is a maintenance commit.
    pub entries: Vec<Arc<Entry>>,
    /// Finished checkpoints, compactions and index builds that share the commit.
    pub upkeep: Vec<Arc<Upkeep>>,
    /// The process that the commit tells the others to forward their writes to.
    pub publisher: Option<Publisher>,
}

impl Batch {
    /// A commit of nothing after `head`, whose one use is to take its slot.
    pub(crate) fn filler(head: &Snapshot) -> Self {
        let passed_on = |named: &Publisher| Publisher {
            is_own: false,
            ..named.clone()
        };
        Self {
            id: head.next_commit_id(),
            entries: Vec::new(),
            upkeep: Vec::new(),
            publisher: head.projection().publisher().map(passed_on),
        }
    }

    /// That of its first entry. Any but [`Intent::Rows`] publishes alone.
    fn intent(&self) -> Option<&Intent> {
        self.entries.first().map(|entry| &entry.intent)
    }

    fn checkpoint(&self) -> Option<&Checkpoint> {
        self.landings().find_map(|done| match &**done {
            Upkeep::Checkpoint(checkpoint) => Some(checkpoint),
            _ => None,
        })
    }

    /// All the upkeep in the commit: the background jobs, and one that its entry requests.
    fn landings(&self) -> impl Iterator<Item = &Arc<Upkeep>> {
        let requested = match self.intent() {
            Some(Intent::Land(done)) => Some(done),
            _ => None,
        };
        self.upkeep.iter().chain(requested)
    }
}

/// How a publication ended.
pub enum Published {
    /// The commit exists. There is a receipt for each entry.
    Committed(Snapshot, Vec<Receipt>),
    /// Another process took the version. This is the branch's state since, if it could be read.
    LostRace(Result<Snapshot>),
    /// Nothing was sent: the entries at these positions must be prepared again.
    Refused(Vec<usize>, Refusal),
    /// Nothing was sent: this table could not be read. The other tables' writes can go on.
    TableFailed(TableId, Error),
    /// The batch held only maintenance, and none still applies.
    Nothing,
}

/// Publishes `batch` as the commit after `head`. After any error but `in_doubt`, it never exists.
#[tracing::instrument(level = "debug", skip_all, fields(commit = %batch.id, writes = batch.entries.len()))]
pub async fn publish(head: &Snapshot, batch: &Batch) -> Result<Published> {
    // The next slot of a head that is not recent may have been filled and freed again.
    if !head.is_recent()
        && let Some(lost) = overtaken(head).await?
    {
        return Ok(lost);
    }
    let published = attempt(head, batch).await;
    // A missing file may be one that a cleanup removed because only a stale head refers to it.
    if let Err(error) | Ok(Published::TableFailed(_, error)) = &published
        && (error.is_missing() || error.code() == ErrorCode::Expired)
        && let Ok(Some(lost)) = overtaken(head).await
    {
        return Ok(lost);
    }
    published
}

async fn overtaken(head: &Snapshot) -> Result<Option<Published>> {
    match head.refresh().await {
        Ok(found) if found.projection().version() == head.projection().version() => Ok(None),
        Err(error) if error.code() != ErrorCode::BranchReplaced => Err(error),
        moved => Ok(Some(Published::LostRace(moved))),
    }
}

async fn attempt(head: &Snapshot, batch: &Batch) -> Result<Published> {
    let engine = head.engine();
    let writable = async {
        match batch.intent() {
            // A fence may use the space that a full disk keeps in reserve, so it skips that check.
            Some(Intent::Fence(_)) => engine.require_create_if_absent().await,
            Some(Intent::Land(done)) if matches!(**done, Upkeep::Checkpoint(_)) => {
                engine.require_checkpointable(0).await
            }
            _ => engine.require_writable().await,
        }
    };
    futures::try_join!(writable, head.complete())?;
    let repeats = match repeats(head, &batch.entries).await {
        Ok(repeats) => repeats,
        Err(error) => return Ok(Published::TableFailed(TableId::KEYS, error)),
    };
    if !repeats.is_empty() {
        return Ok(Published::Refused(repeats, Refusal::Key));
    }
    let overdue = backlog::overdue_checkpoint(head, batch).await?;
    if let Some(checkpoint) = &overdue
        && let Some((table, error)) = backlog::stuck_table(head, batch, checkpoint).await?
    {
        return Ok(Published::TableFailed(table, error));
    }
    let with_segments = backlog::with_overdue_segments(head, batch).await;
    let batch = with_segments.as_ref().unwrap_or(batch);
    let checkpoint = overdue.as_ref().or(batch.checkpoint());
    match compose::compose(head, batch, checkpoint).await {
        Ok(Some(composed)) => send(head, batch.id, composed).await,
        Ok(None) => Ok(Published::Nothing),
        Err(Fault::InTable(table, error)) => Ok(Published::TableFailed(table, error)),
        Err(Fault::InEntries(failed)) => Ok(Published::Refused(failed, Refusal::Batch)),
        Err(Fault::General(error)) => Err(error),
    }
}

/// The one conditional PUT that decides the commit.
#[tracing::instrument(level = "debug", skip_all)]
async fn send(head: &Snapshot, id: CommitId, composed: Composed) -> Result<Published> {
    let (engine, before) = (head.engine(), (head.projection(), head.tails().await?));
    let encoded = Catalog::encode_next(Some(before), composed.addition)?;
    engine.storage.put_all(&composed.objects).await?;
    let (slots, sent_at) = (
        catalog::slots(&engine.storage, id.life()),
        engine.clock.moment(),
    );
    let patience = engine.settings.publish_timeout;
    let outcome = slots
        .create(id.version(), encoded.bytes.clone(), patience)
        .await?;
    if !head.is_recent() && !matches!(outcome, Outcome::Unknown(_)) {
        engine.registry.require_above_floor(id).await?;
    }
    match outcome {
        Outcome::Won => {
            let snapshot = head.after_commit(encoded, &composed.tables);
            snapshot.confirm(sent_at);
            Ok(Published::Committed(snapshot, composed.receipts))
        }
        Outcome::Lost(theirs) => Ok(Published::LostRace(
            Box::pin(catch_up(head, id, theirs)).await,
        )),
        Outcome::Unknown(cause) => Err(Error::in_doubt(id, cause)),
    }
}

/// The newest state, given the version that took the slot of the `lost` commit.
async fn catch_up(head: &Snapshot, lost: CommitId, theirs: Bytes) -> Result<Snapshot> {
    let (engine, life) = (head.engine(), lost.life());
    let asked = engine.clock.moment();
    let newest = catalog::slots(&engine.storage, life)
        .newest_from(lost.version(), theirs)
        .await?;
    let found = Snapshot::load(engine, life, newest, Some(head)).await;
    head.verify_newest(found, asked).await
}

/// The positions of the entries whose keys have been used since they were prepared.
async fn repeats(head: &Snapshot, entries: &[Arc<Entry>]) -> Result<Vec<usize>> {
    let content = head.projection().content(TableId::KEYS);
    let (mut keys, mut repeats) = (None, Vec::new());
    for (position, entry) in entries.iter().enumerate() {
        let is_stale = || entry.footprint.captured.content(TableId::KEYS) != content;
        let Some(key) = entry.request_key().filter(|_| is_stale()) else {
            continue;
        };
        let keys = match &keys {
            Some(keys) => keys,
            None => keys.insert(Keys::open(head).await?),
        };
        repeats.extend(keys.record(key).await?.map(|_| position));
    }
    Ok(repeats)
}
