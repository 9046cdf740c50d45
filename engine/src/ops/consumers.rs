//! Named consumers of the feed: storing their cursors, and measuring their lag.

use std::sync::Arc;

use ferryline_protocol::{Consumer, ConsumerName, ErrorCode, FeedCursor, FeedPlace, RefEdit, Refs};
use futures::{StreamExt, TryStreamExt, stream};

use crate::error::Result;
use crate::query::history::resume;
use crate::state::catalog::{commit_at, first_past, newest_commit};
use crate::state::engine::Engine;
use crate::state::snapshot::Snapshot;

const PARALLEL_CONSUMERS: usize = 32;

/// Where a consumer goes on.
pub async fn consumer_cursor(engine: &Engine, id: &ConsumerName) -> Result<FeedCursor> {
    Ok(engine.registry.current().await?.refs.consumers.get(id)?)
}

/// Creates a consumer at `start`, unless another call just has, and gives its cursor.
pub async fn add_consumer(
    engine: &Engine,
    id: &ConsumerName,
    start: FeedPlace,
) -> Result<FeedCursor> {
    engine
        .registry
        .edit(RefEdit::AddConsumer(id.clone(), Box::new(start.into())))
        .await?;
    Ok(engine.registry.known().refs.consumers.get(id)?)
}

/// Stores a consumer's cursor. `head` is the current state of its branch.
pub async fn set_consumer(head: &Snapshot, id: &ConsumerName, cursor: FeedCursor) -> Result<()> {
    resume(head, &id.branch, cursor.into()).await?;
    head.engine()
        .registry
        .edit(RefEdit::SetConsumer(id.clone(), Box::new(cursor)))
        .await
}

/// Forgets a consumer.
pub async fn delete_consumer(engine: &Engine, id: ConsumerName) -> Result<()> {
    engine.registry.edit(RefEdit::DropConsumer(id)).await
}

/// The consumers of the branches whose names are `wanted`.
pub async fn list_consumers(
    engine: &Arc<Engine>,
    wanted: impl Fn(&str) -> bool,
) -> Result<Vec<Consumer>> {
    let refs = &engine.registry.current().await?.refs;
    let describe = async |(id, cursor): (ConsumerName, FeedCursor)| {
        let lag = lag(engine, refs, &id, cursor.into()).await?;
        Ok(Consumer::new(id, cursor, lag))
    };
    let all = Vec::from_iter(
        refs.consumers
            .iter()
            .filter(|(id, _)| wanted(&id.branch))
            .map(describe),
    );
    stream::iter(all)
        .buffered(PARALLEL_CONSUMERS)
        .try_collect()
        .await
}

/// In commits and in milliseconds, or else why the consumer cannot go on.
async fn lag(
    engine: &Engine,
    refs: &Refs,
    id: &ConsumerName,
    FeedPlace { life, version, .. }: FeedPlace,
) -> Result<Result<(u64, u64), ErrorCode>> {
    let version = match (refs.life(&id.branch), refs.floors.resumed_at(life, version)) {
        (None, _) => return Ok(Err(ErrorCode::NotFound)),
        (Some(now), _) if now != life => return Ok(Err(ErrorCode::BranchReplaced)),
        (_, None) => return Ok(Err(ErrorCode::Expired)),
        (_, Some(version)) => version,
    };
    let commit = |version| commit_at(&engine.storage, life, version);
    let (read, newest) = futures::try_join!(
        commit(version),
        newest_commit(&engine.storage, life, version)
    )?;
    if newest.number <= read.number {
        return Ok(Ok((0, 0)));
    }
    let is_unread = async |version| Ok(commit(version).await?.number > read.number);
    let oldest = commit(first_past(version + 1..newest.id.version(), is_unread).await?).await?;
    let age = (engine.clock.now() - oldest.time).num_milliseconds();
    Ok(Ok((
        newest.number - read.number,
        age.try_into().unwrap_or(0),
    )))
}
