//! What writes, loads and transactions all carry besides their rows.

use serde::{Deserialize, Serialize};

use crate::text::quoted;
use crate::{CommitId, Error, ErrorCode, Result, Ticket};

const MAX_AUTHOR_BYTES: usize = 256;
const MAX_MESSAGE_BYTES: usize = 4096;
const MAX_KEY_BYTES: usize = 512;

/// Who makes a change and why, and on what conditions.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Terms {
    /// The person or service behind the change.
    pub author: Option<String>,
    /// A note kept with the commit.
    pub message: Option<String>,
    /// Makes the change take effect once, however often it is sent.
    pub idempotency_key: Option<String>,
    /// The head that the change must directly follow.
    pub expected_head: Option<CommitId>,
    /// Present if another process has forwarded the change.
    #[serde(skip)]
    pub ticket: Option<Ticket>,
}

/// An idempotency key, with the author that it belongs to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct RequestKey {
    /// Whose key it is.
    pub author: String,
    /// The key as given.
    pub key: String,
}

impl RequestKey {
    /// The error for a request that is not the one that used the key.
    pub fn mismatch(&self) -> Error {
        let key = quoted(&self.key);
        let message = format!("the idempotency key {key} was used for another request");
        Error::new(ErrorCode::IdempotencyMismatch, message).with("idempotency_key", &*self.key)
    }
}

impl Terms {
    /// The author, or `anonymous`.
    pub fn author(&self) -> &str {
        self.author.as_deref().unwrap_or("anonymous")
    }

    /// The idempotency key, if there is one.
    pub fn request_key(&self) -> Option<RequestKey> {
        Some(RequestKey {
            key: self.idempotency_key.clone()?,
            author: self.author().to_owned(),
        })
    }

    /// Refuses names that are empty, and text that would bloat the store.
    pub fn check(&self) -> Result<()> {
        for (what, text, lengths) in [
            ("author", &self.author, 1..=MAX_AUTHOR_BYTES),
            ("message", &self.message, 0..=MAX_MESSAGE_BYTES),
            ("idempotency key", &self.idempotency_key, 1..=MAX_KEY_BYTES),
        ] {
            match text.as_ref().map(String::len) {
                Some(length) if length < *lengths.start() => {
                    let error = Error::invalid(format!("the {what} is empty"));
                    return Err(error.with_hint("name one, or give none"));
                }
                Some(length) if length > *lengths.end() => {
                    let message = format!("the {what} is longer than {} bytes", lengths.end());
                    return Err(Error::new(ErrorCode::TooLarge, message).with_hint("shorten it"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
