//! One preparation of a change, with the steps that all changes share.

use std::sync::Arc;

use ferryline_engine::{
    Change, Draft, Entry, KeyUse, Prepared, Record, Result, Snapshot, find_record,
};
use ferryline_protocol::{Counts, Footprint, Receipt, RequestKey, Schema};
use futures::FutureExt;

/// What a preparation comes to. An answer may be given only once its footprint is confirmed.
pub enum Preparation<T> {
    Commit(Arc<Entry>, T),
    /// An error, or a change with nothing to commit.
    Answer(Footprint, Result<(Counts, T)>),
    /// The answer to the request that used the idempotency key before.
    Repeat(Footprint, Result<(Receipt, T)>),
}

pub async fn prepare<C: Change>(
    change: &mut C,
    snapshot: Snapshot,
    key: Option<&RequestKey>,
    may_be_forwarded: bool,
) -> Result<Preparation<C::Output>> {
    let mut draft = Draft::new(snapshot, change.terms().clone());
    if may_be_forwarded {
        draft.keep_reads();
    }
    if let Some(key) = key {
        match find_record(draft.state(), key).boxed().await {
            Ok(None) => {}
            Ok(Some(record)) => {
                let footprint = Footprint::new(draft.state().projection().clone());
                return Ok(Preparation::Repeat(
                    footprint,
                    Box::pin(replay(
                        change,
                        &record,
                        draft.state().projection().tables().schema(),
                    ))
                    .await,
                ));
            }
            Err(error) => return Ok(Preparation::Answer(draft.fail(&error)?, Err(error))),
        }
    }
    Ok(match apply(change, &mut draft, key.is_some()).await {
        Ok((output, key_use)) => match draft.into_prepared(key_use) {
            Prepared::Entry(entry) => Preparation::Commit(entry, output),
            Prepared::Answer(footprint, counts) => {
                Preparation::Answer(footprint, counts.map(|counts| (counts, output)))
            }
        },
        Err(error) => Preparation::Answer(draft.fail(&error)?, Err(error)),
    })
}

async fn apply<C: Change>(
    change: &mut C,
    draft: &mut Draft,
    has_key: bool,
) -> Result<(C::Output, Option<KeyUse>)> {
    draft.check_head()?;
    let output = change.prepare(draft).await?;
    let key_use = match has_key && draft.commits() {
        true => Some(KeyUse::new(
            change
                .digest(draft.state().projection().tables().schema())
                .await?,
            change.save(&output)?,
        )?),
        false => None,
    };
    Ok((output, key_use))
}

async fn replay<C: Change>(
    change: &mut C,
    record: &Record,
    schema: &Schema,
) -> Result<(Receipt, C::Output)> {
    Ok((
        record.answer(change.digest(schema).await?)?,
        change.replay(record)?,
    ))
}
