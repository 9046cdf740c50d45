//! A catalog version as it was read, before any of its fragments is.

use std::sync::Arc;

use bytes::Bytes;
use ferryline_protocol::{CatalogRow, Commit, Error, LifeId, Projection, Result};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use lance_table::format::Fragment;
use object_store::path::Path;

use super::{Catalog, folder, rows, slots};
use crate::format::{CatalogObject, Shape};
use crate::storage::{Object, PARALLEL_REQUESTS, Reader, Storage};

pub struct StoredVersion {
    life: LifeId,
    version: u64,
    path: Path,
    object: CatalogObject,
    shape: Arc<Shape>,
    reader: Arc<Reader>,
}

impl StoredVersion {
    pub fn decode(
        storage: &Storage,
        life: LifeId,
        (version, bytes): &(u64, Bytes),
    ) -> Result<Self> {
        let path = slots(storage, life).path(*version);
        let object = CatalogObject::decode(&path, bytes)?;
        Ok(Self {
            life,
            version: *version,
            reader: Reader::new(storage, object.carried.clone()),
            shape: Arc::new(rows::shape(folder(life))?),
            object,
            path,
        })
    }

    /// Whether it lists all of `known`'s fragments, exactly as they were, and then more.
    pub fn appends_to(&self, known: &Catalog) -> bool {
        let (now, before) = (&self.object.manifest.fragments, &known.manifest.fragments);
        known.projection.life() == self.life && now.len() > before.len() && now.starts_with(before)
    }

    /// Folds the fragments that `base` lacks into it. With no base, that is the full scan.
    pub async fn reduce(&self, base: Option<&Catalog>) -> Result<Arc<Projection>> {
        let folded = base.map_or(0, |base| base.manifest.fragments.len());
        let mut fragments = self.read(self.object.manifest.fragments.iter().skip(folded));
        let mut state = base.map(|base| base.projection.clone());
        while let Some(rows) = fragments.try_next().await? {
            state = Some(Arc::new(Projection::reduce(state.as_deref(), &rows)?));
        }
        let is_ours = |state: &Arc<Projection>| self.is_the_slot_of(state.commit());
        state.filter(is_ours).ok_or_else(|| self.misplaced())
    }

    /// Its own commit and those before it, newest first: at least one, and at most `limit`.
    pub async fn newest_commits(&self, limit: usize) -> Result<Vec<Commit>> {
        let fragments = self.object.manifest.fragments.iter().rev().take(limit);
        let rows = self.read(fragments).try_concat().await?.into_iter();
        let commits: Vec<Commit> = rows
            .filter_map(|row| match row {
                CatalogRow::Commit(commit) => Some(Arc::unwrap_or_clone(commit)),
                _ => None,
            })
            .collect();
        match commits.first().is_some_and(|own| self.is_the_slot_of(own)) {
            true => Ok(commits),
            false => Err(self.misplaced()),
        }
    }

    /// The branch's name, if this is the first version of a fork.
    pub async fn name(&self) -> Result<Option<String>> {
        let rows = self
            .read(self.object.manifest.fragments.iter())
            .try_concat()
            .await?;
        Ok(rows.into_iter().find_map(|row| match row {
            CatalogRow::Name(name) => Some(name),
            _ => None,
        }))
    }

    /// The catalog, with the copy that the version carries.
    pub fn into_catalog(self, projection: Arc<Projection>) -> (Catalog, Arc<[Object]>) {
        let catalog = Catalog {
            projection,
            manifest: self.object.manifest,
            shape: self.shape,
        };
        (catalog, self.object.carried)
    }

    pub fn misplaced(&self) -> Error {
        Error::corrupt(&self.path, "it holds another commit")
    }

    fn is_the_slot_of(&self, commit: &Commit) -> bool {
        (commit.id.life(), commit.id.version()) == (self.life, self.version)
    }

    fn read<'a>(
        &'a self,
        fragments: impl Iterator<Item = &'a Fragment>,
    ) -> BoxStream<'a, Result<Vec<CatalogRow>>> {
        let read = |fragment| rows::read(self.reader.clone(), &self.shape, fragment, &self.path);
        let reads: Vec<_> = fragments.map(read).collect();
        stream::iter(reads).buffered(PARALLEL_REQUESTS).boxed()
    }
}
