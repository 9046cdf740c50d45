//! This process's entry in the store, and its checks of the entries of others.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ferryline_engine::{Engine, Error, PEER_ENTRY_LIFETIME, PeerEntries, Result};
use ferryline_protocol::Fingerprint;
use tokio::sync::OnceCell;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::identity::Identity;

const RENEWALS_PER_LIFETIME: u32 = 3;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
/// Keeps a check from spinning at the very end of an entry's life.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);

/// A process that never writes, or never meets a peer, makes no key and stores nothing.
pub struct Membership {
    engine: Arc<Engine>,
    entries: Arc<PeerEntries>,
    identity: OnceLock<Result<Identity>>,
    renewal: OnceCell<AbortOnDropHandle<()>>,
}

impl Membership {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self {
            entries: Arc::new(engine.peer_entries()),
            engine,
            identity: OnceLock::new(),
            renewal: OnceCell::new(),
        }
    }

    pub fn identity(&self) -> Result<&Identity> {
        let make = || Identity::new(&self.engine.random).map_err(Error::internal);
        self.identity
            .get_or_init(make)
            .as_ref()
            .map_err(Clone::clone)
    }

    pub fn has_joined(&self) -> bool {
        self.renewal.initialized()
    }

    /// Stores this process's entry, and keeps it fresh from then on.
    pub async fn join(&self) -> Result<()> {
        let joining = async || {
            let (entries, own) = (self.entries.clone(), self.identity()?.fingerprint);
            entries.renew(own).await?;
            Ok(self.engine.runtimes.start(keep_renewing(entries, own)))
        };
        self.renewal.get_or_try_init(joining).await.map(drop)
    }

    /// How much longer a peer may be trusted, if at all. Only a member can read the store's clock,
    /// so this joins, unless the peer has no entry.
    pub async fn check(&self, peer: Fingerprint) -> Result<Option<Duration>> {
        let Some(written) = self.entries.find(peer).await? else {
            return Ok(None);
        };
        self.join().await?;
        Ok(self.entries.time_left(written))
    }

    /// Resolves once a peer's entry, which holds for `left`, has lapsed or cannot be read.
    pub async fn lapse(&self, peer: Fingerprint, mut left: Duration) {
        loop {
            sleep(left.max(SHORTEST_WAIT)).await;
            match self.check(peer).await {
                Ok(Some(more)) => left = more,
                Ok(None) | Err(_) => return,
            }
        }
    }

    /// An entry that stays lapses, and a cleanup removes it.
    pub async fn leave(&self) {
        if let Some(renewal) = self.renewal.get()
            && let Ok(identity) = self.identity()
        {
            renewal.abort();
            self.entries.remove(identity.fingerprint).await.ok();
        }
    }
}

async fn keep_renewing(entries: Arc<PeerEntries>, own: Fingerprint) {
    loop {
        sleep(PEER_ENTRY_LIFETIME / RENEWALS_PER_LIFETIME).await;
        while let Err(error) = entries.renew(own).await {
            tracing::warn!(%error, "cannot renew the entry by which peers know this process");
            sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}
