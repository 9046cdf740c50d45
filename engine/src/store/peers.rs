//! The entries by which processes prove to each other that they may write the store.
//!
//! An entry is an empty object that is named for a public key. Reading it gives nothing away. It
//! lapses unless it is written again, by the store's clock, so a process whose credentials are
//! revoked soon loses its connections too.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use ferryline_protocol::Fingerprint;
use object_store::path::Path;
use parking_lot::Mutex;

use super::folders;
use super::storage::{Object, Storage};
use crate::error::{Error, Result};
use crate::resources::clock::{Clock, Moment};

/// How long after it was written an entry holds.
pub const PEER_ENTRY_LIFETIME: Duration = Duration::from_secs(180);

/// When an entry was written, by the store's clock.
#[derive(Debug, Clone, Copy)]
pub struct Written(DateTime<Utc>);

/// A process's view of the entries.
pub struct PeerEntries {
    storage: Arc<Storage>,
    clock: Clock,
    /// A reading of the store's clock, from this process's own entry.
    reading: Mutex<Option<(Written, Moment)>>,
}

fn path(key: Fingerprint) -> Path {
    Path::from(folders::PEERS).join(key.to_string())
}

impl PeerEntries {
    pub(crate) fn new(storage: Arc<Storage>, clock: Clock) -> Self {
        Self {
            storage,
            clock,
            reading: Mutex::default(),
        }
    }

    /// Writes this process's own entry.
    pub async fn renew(&self, own: Fingerprint) -> Result<()> {
        let (path, bytes, sent) = (path(own), Bytes::new(), self.clock.moment());
        self.storage.put(&Object { path, bytes }).await?;
        let gone = || Error::unavailable("this process's entry was removed at once");
        *self.reading.lock() = Some((self.find(own).await?.ok_or_else(gone)?, sent));
        Ok(())
    }

    /// A process's entry, if it has one.
    pub async fn find(&self, key: Fingerprint) -> Result<Option<Written>> {
        Ok(self.storage.written_before(&path(key)).await?.map(Written))
    }

    /// How much longer an entry holds. `None` if it has lapsed, or this process has never had one.
    pub fn time_left(&self, Written(written): Written) -> Option<Duration> {
        let (Written(then), moment) = (*self.reading.lock())?;
        let left = (written + PEER_ENTRY_LIFETIME - then)
            .to_std()
            .ok()?
            .checked_sub(self.clock.elapsed(moment))?;
        Some(left.min(PEER_ENTRY_LIFETIME))
    }

    /// Removes this process's own entry.
    pub async fn remove(&self, own: Fingerprint) -> Result<()> {
        self.storage.delete(&path(own)).await
    }
}
