//! The one way to change a branch.

use ferryline_protocol::{LifeId, Schema, Terms};
use serde_json::Value;

use crate::error::{Error, Result};
use crate::write::idempotency::{Digest, Record};
use crate::write::prepare::{Draft, Payload};

/// Something to do to a branch, such as a write, a load, a merge or a cleanup's fence.
///
/// A change only says what it does to a [`Draft`]. The actors crate's `submit` does the rest: it
/// checks the expected head, replays a repeated idempotency key, prepares the change again after a
/// refusal, and enforces the deadline.
#[allow(
    async_fn_in_trait,
    reason = "a transaction is `Send` only if its closure is"
)]
pub trait Change {
    /// What its caller gets beside the receipt.
    type Output;

    /// Its author, its message and its conditions.
    fn terms(&self) -> &Terms;

    /// The life of the branch that it must apply to. By default, that is the life of its first
    /// snapshot.
    fn life(&self) -> Option<LifeId> {
        None
    }

    /// Reads what it needs of other branches. This runs before it takes a place in the queue, and
    /// again if a cleanup removes what it read.
    async fn begin(&mut self) -> Result<()> {
        Ok(())
    }

    /// Makes the change in a draft of a snapshot that may be stale. It runs again with a newer
    /// draft whenever something that it read has changed, even if it returned an error.
    async fn prepare(&mut self, draft: &mut Draft) -> Result<Self::Output>;

    /// The change in a form that another process can prepare, and what its caller then gets beside
    /// the receipt.
    fn as_request(&self) -> Option<(Payload, Self::Output)> {
        None
    }

    /// Distinguishes it from other requests under the same idempotency key. Called only if it has a
    /// key.
    async fn digest(&mut self, _schema: &Schema) -> Result<Digest> {
        Err(takes_no_key())
    }

    /// What to store of the output under that key.
    fn save(&self, _output: &Self::Output) -> Result<Option<Value>> {
        Ok(None)
    }

    /// The output of the request that first used the key.
    fn replay(&self, _record: &Record) -> Result<Self::Output> {
        Err(takes_no_key())
    }
}

fn takes_no_key() -> Error {
    Error::internal("a change that cannot be replayed has an idempotency key")
}
