//! One catalog version of either format, by itself.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use ferryline_protocol::envelope::{self, Content};
use ferryline_protocol::{CatalogRow, Commit, CommitId, LifeId};
use object_store::path::Path;

use super::format_1::Format1;
use super::{Version, rows, slots};
use crate::error::{Error, Result};
use crate::store::storage::{Object, Storage};

pub struct StoredVersion {
    pub life: LifeId,
    pub version: u64,
    pub path: Path,
    pub(super) body: Body,
}

pub(super) enum Body {
    Format1(Box<Format1>),
    Format2(Arc<Version>),
}

impl StoredVersion {
    /// A version that is known to exist.
    pub async fn read(storage: &Storage, life: LifeId, version: u64) -> Result<Self> {
        let bytes = slots(storage, life).read(version).await?;
        Self::decode(storage, life, (version, bytes))
    }

    pub fn decode(storage: &Storage, life: LifeId, (version, bytes): (u64, Bytes)) -> Result<Self> {
        let path = slots(storage, life).path(version);
        let object = Object { path, bytes };
        let Object { path, bytes } = &object;
        let body = match envelope::open(bytes).map_err(|fault| Error::corrupt(path, fault))? {
            Content::Format1(carried) => {
                Body::Format1(Box::new(Format1::decode(storage, life, &object, carried)?))
            }
            Content::Format2(message) => Body::Format2(Arc::new(Version::decode(
                path,
                bytes.slice_ref(message),
                bytes.len(),
            )?)),
        };
        let stored = Self {
            life,
            version,
            path: object.path,
            body,
        };
        if let Some(decoded) = stored.format_2() {
            stored.require_slot_of(decoded.commit)?;
        }
        Ok(stored)
    }

    pub fn format_2(&self) -> Option<&Arc<Version>> {
        match &self.body {
            Body::Format1(_) => None,
            Body::Format2(version) => Some(version),
        }
    }

    pub async fn commit(&self) -> Result<Commit> {
        let rows = self.own_rows().await?;
        let commit = rows::commit_among(&rows).ok_or_else(|| self.misplaced())?;
        self.require_slot_of(commit.id)?;
        Ok(Commit::clone(commit))
    }

    /// The branch's name, if this is the first version of a fork.
    pub async fn name(&self) -> Result<Option<String>> {
        Ok(self
            .own_rows()
            .await?
            .into_iter()
            .find_map(|row| match row {
                CatalogRow::Name(name) => Some(name),
                _ => None,
            }))
    }

    /// Its own path, and in format 1 those of its fragments.
    pub fn objects(&self) -> Vec<Path> {
        let mut objects = vec![self.path.clone()];
        if let Body::Format1(old) = &self.body {
            objects.extend(old.fragment_paths());
        }
        objects
    }

    /// The versions that its state needs.
    pub fn needs(&self) -> RangeInclusive<u64> {
        self.format_2().map_or(self.version, |own| own.checkpoint)..=self.version
    }

    pub(super) fn require_slot_of(&self, commit: CommitId) -> Result<()> {
        match (commit.life(), commit.version()) == (self.life, self.version) {
            true => Ok(()),
            false => Err(self.misplaced()),
        }
    }

    pub(super) fn misplaced(&self) -> Error {
        Error::corrupt(&self.path, "it holds another commit").or_missing()
    }

    async fn own_rows(&self) -> Result<Vec<CatalogRow>> {
        match &self.body {
            Body::Format1(old) => old.own_rows().await,
            Body::Format2(version) => Ok(version.rows.clone()),
        }
    }
}
