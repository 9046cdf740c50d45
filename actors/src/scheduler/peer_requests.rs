//! What one process asks of another, and what can come of it.

use std::time::{Duration, Instant};

use ferryline_protocol::{Error, Receipt, Refusal, Ticket};
use serde::{Deserialize, Serialize};

/// A write that is ready to be forwarded once, and whoever waits for it.
pub trait Forward {
    /// The random part of its ticket.
    fn nonce(&self) -> u64;
    fn deadline(&self) -> Instant;
}

/// The receipt of a write whose answer was lost, if a commit holds it.
pub type Found = Result<Option<Receipt>, Error>;

#[derive(Debug, Clone)]
pub enum PeerRequest<F> {
    Write(Ticket, F),
    /// Stop publishing for this long at most, so that the sender can make one commit.
    StandBack(Duration),
    /// Publish from the hint on: the sender is done, or has handed the branch over.
    Resume,
    /// Get ready to publish.
    WarmUp,
    /// Only answer.
    Ping,
}

/// How a request ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Fate {
    /// What the write's caller would have been told there.
    Answered(Result<Receipt, Error>),
    /// A request other than a write was done.
    Done,
    /// The entry must be prepared again.
    Refused { why: Refusal, is_reserved: bool },
    /// The peer does not publish, has no room, or no longer honours the ticket. It will never commit
    /// the write.
    Returned,
    /// The peer never got it.
    Unsent,
    /// The answer never came. The peer may commit the write, now or much later.
    Lost,
}
