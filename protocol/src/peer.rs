//! How processes name each other, and the writes that they forward.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::ids::serde_as_text;
use crate::{CommitId, Error, LifeId, Projection, Result};

/// How many versions after the one that it names a [`Ticket`] is good for. That bounds the search
/// for a write whose answer was lost.
pub const TICKET_VERSIONS: u64 = 256;
/// No catalog version has this bit, so in a commit id it marks a ticket.
const TICKET_BIT: u64 = 1 << 62;

/// The SHA-256 of a process's public key. A process has a new key each time that it starts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint(pub [u8; 32]);

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for Fingerprint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = hex::FromHex::from_hex(text);
        bytes
            .map(Self)
            .map_err(|_| Error::invalid("a fingerprint has 64 hexadecimal digits"))
    }
}

serde_as_text!(Fingerprint);

/// A process that listens for forwarded writes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    /// A host and a port.
    pub address: String,
    /// Who must answer there.
    pub key: Fingerprint,
}

/// The process that a commit tells the others to forward their writes to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Publisher {
    /// Where it is.
    pub peer: Arc<Peer>,
    /// Whether it made the commit. Otherwise another process passed its name on.
    pub is_own: bool,
}

/// What a process knows of a branch's newest commits, which it may not have read. It only saves
/// time: a hint that is stale costs a hop or a lost race.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hint {
    /// A version that exists.
    pub version: u64,
    /// The newest version that is known to name a publisher, and whom it names.
    pub publisher: Option<(u64, Arc<Peer>)>,
}

impl Hint {
    /// What one state tells.
    pub fn of(state: &Projection) -> Self {
        let version = state.version();
        let publisher = state.publisher().map(|named| (version, named.peer.clone()));
        Self { version, publisher }
    }

    /// Keeps the newer of each part.
    pub fn merge(&mut self, other: Self) {
        let named_at = |hint: &Self| hint.publisher.as_ref().map(|(version, _)| *version);
        self.version = self.version.max(other.version);
        if named_at(&other) > named_at(self) && named_at(&other) <= Some(other.version) {
            self.publisher = other.publisher;
        }
    }
}

/// The identity of one forwarding of a write, which the commit that holds the write records.
///
/// The receiver may commit it only while every commit since version `after` is its own. So once
/// another process has committed, the write is in one of the versions between, or never will be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Ticket {
    /// The life of the branch.
    pub life: LifeId,
    /// A version that existed when the write was sent.
    pub after: u64,
    /// Random.
    pub nonce: u64,
}

impl Ticket {
    /// The ticket that an id stands for, unless it is a commit's.
    pub fn in_id(id: CommitId) -> Option<Self> {
        (id.version() / TICKET_BIT == 1).then(|| Self {
            life: id.life(),
            after: id.version() - TICKET_BIT,
            nonce: id.nonce(),
        })
    }

    /// What stands for the commit in an `in_doubt` error.
    pub fn id(self) -> CommitId {
        CommitId::new(self.life, self.after | TICKET_BIT, self.nonce)
    }

    /// The last version that may hold the write.
    pub fn last_version(self) -> u64 {
        self.after.saturating_add(TICKET_VERSIONS)
    }

    /// Whether no commit after `state` can hold the write, wherever it was sent.
    pub fn has_run_out(self, state: &Projection) -> bool {
        state.version() >= self.last_version() || state.is_deleted()
    }

    /// The same for a write that was sent to `receiver`.
    pub fn is_void(self, state: &Projection, receiver: Fingerprint) -> bool {
        let is_receivers = |named: &Publisher| named.is_own && named.peer.key == receiver;
        self.has_run_out(state)
            || (state.version() > self.after && !state.publisher().is_some_and(is_receivers))
    }

    /// The error for a write whose fate is not known.
    pub fn in_doubt(self, cause: impl fmt::Display) -> Error {
        let message = format!(
            "the write was forwarded as {}, and may or may not have been committed: {cause}",
            self.id()
        );
        Error::new(crate::ErrorCode::InDoubt, message).with("commit", self.id().to_string())
    }
}
