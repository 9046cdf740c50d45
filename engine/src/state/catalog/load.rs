//! Reads the state at a stored catalog version, in one of two ways: a *fold* applies only the new
//! versions to a known state, and a *scan* reads all from the last checkpoint on.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ferryline_protocol::{ErrorCode, LifeId};
use futures::{StreamExt, TryStreamExt, stream};

use super::stored::Body;
use super::{Catalog, Catalogs, StoredVersion, Version};
use crate::error::{Error, Result};
use crate::store::storage::{PARALLEL_REQUESTS, Storage};
use crate::telemetry::REFRESHES;

/// Where versions are read from.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub storage: &'a Storage,
    /// It is given what is read. Without it, all comes from the store.
    pub cache: Option<&'a Catalogs>,
}

impl Catalogs {
    /// Folds if `known` led to the version. In any doubt it falls back to a scan.
    pub async fn load(
        &self,
        life: LifeId,
        slot: (u64, Bytes),
        known: Option<&Catalog>,
    ) -> Result<Catalog> {
        let version = slot.0;
        let loading = async {
            let stored = StoredVersion::decode(&self.storage, life, slot)?;
            let known = known.filter(|known| known.leads_to(&stored));
            let path = if known.is_some() {
                "incremental"
            } else {
                "full"
            };
            let loaded = self.source().state(&stored, known).await?;
            metrics::counter!(REFRESHES, "path" => path).increment(1);
            Ok::<_, Error>((loaded, known.is_some()))
        };
        match loading.await {
            Ok((folded, true)) if self.settings.check_folds => self.check_fold(folded).await,
            Ok((loaded, _)) => Ok(loaded),
            Err(error) if error.code() == ErrorCode::Corrupt && known.is_some() => {
                tracing::warn!(%error, "a refresh falls back to the full scan");
                metrics::counter!(REFRESHES, "path" => "full").increment(1);
                // The bytes may have been damaged in transit, so they are read again.
                Box::pin(self.scan(life, version)).await
            }
            Err(error) => Err(error),
        }
    }

    /// The state at a version that is known to exist, with its tails.
    pub async fn reload(&self, life: LifeId, version: u64) -> Result<Catalog> {
        let own = self.source().version(life, version).await?;
        self.source().fold(own, None).await
    }

    /// One version of format 2 that is known to exist.
    pub async fn version(&self, life: LifeId, version: u64) -> Result<Arc<Version>> {
        self.source().version(life, version).await
    }

    /// Keeps a version that was read early, for a fold that is about to need it.
    pub fn offer(&self, life: LifeId, slot: (u64, Bytes)) {
        let stored = StoredVersion::decode(&self.storage, life, slot);
        stored
            .iter()
            .filter_map(StoredVersion::format_2)
            .for_each(|version| self.note_version(version));
    }

    fn source(&self) -> Source<'_> {
        Source {
            storage: &self.storage,
            cache: Some(self),
        }
    }

    async fn scan(&self, life: LifeId, version: u64) -> Result<Catalog> {
        let (storage, cache) = (&*self.storage, None);
        let stored = StoredVersion::read(storage, life, version).await?;
        Source { storage, cache }.state(&stored, None).await
    }

    /// A scan of what is stored must give the same state.
    async fn check_fold(&self, folded: Catalog) -> Result<Catalog> {
        let commit = folded.projection.commit().id;
        let scanned = Box::pin(self.scan(commit.life(), commit.version())).await?;
        let tails = folded.tails.as_ref().zip(scanned.tails.as_ref());
        match scanned.projection == folded.projection
            && tails.is_none_or(|(one, other)| one.ids() == other.ids())
        {
            true => Ok(folded),
            false => Err(Error::internal(format!(
                "a fold and a scan disagree at {commit}"
            ))),
        }
    }
}

impl Catalog {
    /// Whether this state saves reading any version for the state at `stored`, or is the one before it.
    fn leads_to(&self, stored: &StoredVersion) -> bool {
        let (life, version) = (self.projection.life(), self.projection.version());
        life == stored.life
            && version < stored.version
            && (version + 1 == stored.version || stored.needs().contains(&version))
    }
}

impl Source<'_> {
    /// The state at a version. `known` must lead to it.
    pub async fn state(self, stored: &StoredVersion, known: Option<&Catalog>) -> Result<Catalog> {
        let old = match &stored.body {
            Body::Format2(own) => return self.fold(own.clone(), known).await,
            Body::Format1(old) => old,
        };
        let projection = Box::pin(old.state(known.map(|known| &known.projection))).await?;
        stored.require_slot_of(projection.commit().id)?;
        let catalog = Catalog {
            projection,
            tails: Some(Default::default()),
            carried: old.carried.clone(),
        };
        self.cache
            .inspect(|cache| cache.note_state(&catalog, false));
        Ok(catalog)
    }

    async fn fold(self, own: Arc<Version>, known: Option<&Catalog>) -> Result<Catalog> {
        let (life, last) = (own.commit.life(), own.commit.version());
        let first = known.map_or(own.checkpoint, |known| known.projection.version() + 1);
        let mut state = known.cloned();
        for version in self.versions(life, first..last).await? {
            state = Some(self.follow(state.as_ref(), &version, true)?);
        }
        self.follow(state.as_ref(), &own, false)
    }

    /// A version that `has_a_successor` is durable, since the next one's publisher saw to that.
    fn follow(
        self,
        before: Option<&Catalog>,
        version: &Arc<Version>,
        has_a_successor: bool,
    ) -> Result<Catalog> {
        let (life, number) = (version.commit.life(), version.commit.version());
        let Some(next) = Catalog::follow(before, version) else {
            // One of them may be what a paused writer put into a freed slot.
            self.cache
                .inspect(|cache| cache.forget_versions(life, version.checkpoint..=number));
            let path = super::slots(self.storage, life).path(number);
            return Err(
                Error::corrupt(path, "it does not follow the version before it").or_missing(),
            );
        };
        if let Some(cache) = self.cache {
            cache.note_version(version);
            cache.note_state(&next, has_a_successor);
        }
        Ok(next)
    }

    async fn versions(self, life: LifeId, versions: Range<u64>) -> Result<Vec<Arc<Version>>> {
        if versions.is_empty() {
            return Ok(Vec::new());
        }
        let reads = Vec::from_iter(versions.map(|version| self.version(life, version)));
        Box::pin(
            stream::iter(reads)
                .buffered(PARALLEL_REQUESTS)
                .try_collect(),
        )
        .await
    }

    async fn version(self, life: LifeId, version: u64) -> Result<Arc<Version>> {
        if let Some(cached) = self
            .cache
            .and_then(|cache| cache.cached_version(life, version))
        {
            return Ok(cached);
        }
        let stored = StoredVersion::read(self.storage, life, version).await?;
        stored.format_2().cloned().ok_or_else(|| stored.misplaced())
    }
}
