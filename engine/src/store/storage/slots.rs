//! A sequence of numbered objects, each created at most once: the registry, and each catalog.
//!
//! A *slot* is the name of one version. Writers race for it with a create-if-absent PUT, and that
//! race is the only thing that orders the commits of different processes.

use std::convert::identity;
use std::time::Duration;

use bytes::Bytes;
use ferryline_protocol::ErrorCode;
use futures::future::try_join_all;
use futures::{TryStreamExt, try_join};
use object_store::path::Path;
use tokio::time::Instant;

use super::failure::Failure;
use super::{LISTED, Object, Storage, store_error};
use crate::error::{Error, Result};
use crate::telemetry::PUBLISH_RETRIES;

/// How many versions a busy branch may have gained since it was last heard of.
const LOOKAHEAD: u64 = 3;

/// Who got a slot.
pub enum Outcome {
    Won,
    /// Another writer did, with these bytes.
    Lost(Bytes),
    /// The store did not say, and the PUT may still land.
    Unknown(Error),
}

/// Versions count from 1, and have no gaps from their floor on.
pub struct Slots<'a> {
    pub storage: &'a Storage,
    pub folder: Path,
    pub extension: &'static str,
}

impl Slots<'_> {
    /// Names count down, as Lance's do, so that an ordered listing starts with the newest.
    pub fn path(&self, version: u64) -> Path {
        let name = format!("{:020}.{}", u64::MAX - version, self.extension);
        self.folder.clone().join(name)
    }

    pub fn version_of(&self, path: &Path) -> Option<u64> {
        let (number, _) = path.filename()?.split_once('.')?;
        let version = u64::MAX - number.parse::<u64>().ok()?;
        (version < 1 << 62 && self.path(version) == *path).then_some(version)
    }

    pub async fn get(&self, version: u64) -> Result<Option<Bytes>> {
        let (path, memo) = (
            self.path(version),
            self.storage.memo.as_ref().map(|memo| &memo.versions),
        );
        if let Some(bytes) = memo.and_then(|memo| memo.get(&path)) {
            return Ok(Some(bytes));
        }
        let bytes = self.storage.get(&path).await?;
        if let Some((memo, bytes)) = memo.zip(bytes.as_ref()) {
            memo.insert(path, Bytes::copy_from_slice(bytes));
        }
        Ok(bytes)
    }

    /// A version that is known to exist.
    pub async fn read(&self, version: u64) -> Result<Bytes> {
        let bytes = self.get(version).await?;
        bytes.ok_or_else(|| Error::missing(self.path(version)))
    }

    async fn exists(&self, version: u64) -> Result<bool> {
        self.storage.exists(&self.path(version)).await
    }

    /// The newest version, given the floor.
    pub async fn newest_since(&self, floor: u64) -> Result<(u64, Bytes)> {
        let assumed = self
            .storage
            .memo
            .as_ref()
            .and_then(|memo| memo.newest.lock().get(&self.folder).copied());
        match assumed.filter(|version| *version >= floor) {
            Some(version) => Ok((version, self.read(version).await?)),
            None => self.climb(self.newest_listed().await?.max(floor)).await,
        }
    }

    /// The newest version if it is not the `known` one, found with no need of a floor.
    pub async fn highest_above(&self, known: u64) -> Result<Option<(u64, Bytes)>> {
        match self.highest_listed().await? {
            highest if highest == known => Ok(None),
            highest => self.climb(highest.max(known)).await.map(Some),
        }
    }

    /// The highest version that a whole listing has, or 0. An ordered one has it first.
    pub async fn highest_listed(&self) -> Result<u64> {
        let (mut listing, mut highest) = (self.storage.list(&self.folder), 0);
        let (mut last, mut in_order) = (Path::default(), Some(0));
        while in_order < Some(LISTED - 1)
            && let Some(object) = listing.try_next().await?
        {
            highest = highest.max(self.version_of(&object.location).unwrap_or(0));
            in_order = in_order
                .filter(|_| last < object.location)
                .map(|count| count + 1);
            last = object.location;
        }
        Ok(highest)
    }

    /// The probe: one request when `known` is still the newest version.
    pub async fn newer_than(&self, known: u64) -> Result<Option<(u64, Bytes)>> {
        match self.get(known + 1).await? {
            Some(bytes) => self.newest_from(known + 1, bytes).await.map(Some),
            None => Ok(None),
        }
    }

    /// The versions from `first` on, given that `known` exists, and last of all the newest. They are
    /// asked for at once, so it takes one round trip unless `known` is far behind.
    pub async fn run_through(&self, first: u64, known: u64) -> Result<Vec<(u64, Bytes)>> {
        let versions = first..=known.saturating_add(LOOKAHEAD);
        let read = try_join_all(versions.clone().map(|version| self.get(version))).await?;
        let mut run = Vec::from_iter(versions.clone().zip(read.into_iter().map_while(identity)));
        match run.last().cloned().filter(|(version, _)| *version >= known) {
            None => return Err(Error::missing(self.path(known))),
            Some((last, bytes)) if last == *versions.end() => {
                run.push(self.newest_from(last, bytes).await?)
            }
            Some(_) => {}
        }
        Ok(run)
    }

    /// The newest version, given one that has just been read.
    pub async fn newest_from(&self, version: u64, bytes: Bytes) -> Result<(u64, Bytes)> {
        if !self.exists(version + 1).await? {
            return Ok((version, bytes));
        }
        let listed = self.newest_listed().await?;
        self.climb(listed.max(version + 1)).await
    }

    /// Only a place to start from: a listing may be unordered, and stale once it returns.
    async fn newest_listed(&self) -> Result<u64> {
        let page = self.storage.first_page(&self.folder).await?;
        let versions = page.iter().filter_map(|path| self.version_of(path));
        Ok(versions.max().unwrap_or(0))
    }

    /// Exponential search from a version that exists, to one whose successor was absent during this
    /// call.
    async fn climb(&self, start: u64) -> Result<(u64, Bytes)> {
        let (bytes, superseded) = try_join!(self.read(start), self.exists(start + 1))?;
        if !superseded {
            return Ok((start, bytes));
        }
        let (mut present, mut stride) = (start + 1, 1);
        while self.exists(present + stride).await? {
            present += stride;
            stride *= 2;
        }
        while stride > 1 {
            stride /= 2;
            if self.exists(present + stride).await? {
                present += stride;
            }
        }
        Ok((present, self.read(present).await?))
    }

    /// Creates a version. `bytes` must hold a nonce, so that they equal no other writer's.
    pub async fn create(&self, version: u64, bytes: Bytes, patience: Duration) -> Result<Outcome> {
        let path = self.path(version);
        self.storage
            .create_once(Object { path, bytes }, patience)
            .await
    }
}

impl Storage {
    /// Creates an object if it is absent, and spends up to `patience` finding out what a failed
    /// attempt did. After an error, these bytes are not there and never will be.
    pub async fn create_once(
        &self,
        Object { path, bytes }: Object,
        patience: Duration,
    ) -> Result<Outcome> {
        let started = Instant::now();
        let (mut backoff, mut may_land) = (None, false);
        loop {
            let Err(fault) = self.create(&path, bytes.clone()).await else {
                return Ok(Outcome::Won);
            };
            metrics::counter!(PUBLISH_RETRIES).increment(1);
            let (failure, mut cause) = (Failure::of(&fault), store_error(&path, &fault));
            may_land |= failure.may_land();
            // Even "already exists" proves nothing: it can come from this PUT's own hedged copy, or
            // from a concurrent PUT that then failed.
            match self.read_back(&path, &bytes).await {
                Ok(Some(outcome)) => return Ok(outcome),
                // A timed-out PUT can still land, so an empty slot is not yet a failure.
                Ok(None) => {}
                // A file system may have failed only after the file was in place.
                Err(_) if matches!(failure, Failure::Denied | Failure::Full) => may_land = true,
                Err(unread) if failure == Failure::Answer => cause = unread,
                Err(_) => {}
            }
            let patience = match failure {
                Failure::Throttled => self.patience,
                _ => patience,
            };
            let is_hopeless = failure.is_lasting() || cause.code() == ErrorCode::Misconfigured;
            if is_hopeless || started.elapsed() >= patience {
                return match may_land {
                    true => Ok(Outcome::Unknown(cause)),
                    false => Err(cause),
                };
            }
            backoff.get_or_insert_with(|| self.backoff()).wait().await;
        }
    }

    async fn read_back(&self, path: &Path, ours: &Bytes) -> Result<Option<Outcome>> {
        match self.get(path).await? {
            None => Ok(None),
            Some(theirs) if theirs != ours => Ok(Some(Outcome::Lost(theirs))),
            Some(_) => {
                // The failed part of a local PUT may have been its last step, the folder's fsync.
                self.sync_folders([path]).await?;
                Ok(Some(Outcome::Won))
            }
        }
    }
}
