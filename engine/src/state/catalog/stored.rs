//! A catalog version whose manifest has been read, but none of its fragments yet.

use std::sync::Arc;

use bytes::Bytes;
use ferryline_protocol::{CatalogRow, Commit, LifeId, Projection};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use lance_table::format::Fragment;
use object_store::path::Path;

use super::cache::Catalogs;
use super::{Catalog, rows, slots};
use crate::error::{Error, Result};
use crate::store::folders;
use crate::store::storage::{Object, PARALLEL_REQUESTS, Reader, Storage};
use crate::tables::format::{CatalogObject, DataFile, Shape};

/// A version's state, and those that were passed on the way to it.
pub struct Reduced {
    pub newest: Arc<Projection>,
    earlier: Vec<Arc<Projection>>,
}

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
            shape: Arc::new(rows::shape(folders::of_life(life))?),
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
    pub async fn reduce(&self, base: Option<&Catalog>) -> Result<Reduced> {
        let folded = base.map_or(0, |base| base.manifest.fragments.len());
        self.fold(base.map(|base| &base.projection), folded).await
    }

    /// Its state, given that of the version before it.
    pub async fn follow(&self, before: &Arc<Projection>) -> Result<Reduced> {
        let folded = self.object.manifest.fragments.len().saturating_sub(1);
        self.fold(Some(before).filter(|_| folded > 0), folded).await
    }

    async fn fold(&self, base: Option<&Arc<Projection>>, folded: usize) -> Result<Reduced> {
        let mut fragments = self.read(self.object.manifest.fragments.iter().skip(folded));
        let mut earlier: Vec<Arc<Projection>> = base.cloned().into_iter().collect();
        while let Some(rows) = fragments.try_next().await? {
            let state = Projection::reduce(earlier.last().map(Arc::as_ref), &rows);
            let state = state.map_err(|error| Error::from(error).or_missing())?;
            earlier.push(Arc::new(state));
        }
        let newest = earlier
            .pop()
            .filter(|state| self.is_the_slot_of(state.commit()));
        Ok(Reduced {
            newest: newest.ok_or_else(|| self.misplaced())?,
            earlier,
        })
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

    /// The catalog, with the copy that the version carries. Every state is cached.
    pub fn into_catalog(self, reduced: Reduced, catalogs: &Catalogs) -> (Catalog, Arc<[Object]>) {
        // A version that has a successor is complete.
        reduced
            .earlier
            .iter()
            .for_each(|state| catalogs.note_commit(state, None));
        catalogs.note_commit(&reduced.newest, Some(self.object.carried.clone()));
        let catalog = Catalog {
            projection: reduced.newest,
            manifest: self.object.manifest,
            shape: self.shape,
        };
        (catalog, self.object.carried)
    }

    /// Its own path, and then those of its fragments.
    pub fn objects(&self) -> Result<Vec<Path>> {
        let fragments = self.object.manifest.fragments.iter();
        let files =
            fragments.map(|fragment| Ok(DataFile::of(fragment, &self.path)?.path(&self.shape)));
        std::iter::once(Ok(self.path.clone()))
            .chain(files)
            .collect()
    }

    pub fn carried(&self) -> Arc<[Object]> {
        self.object.carried.clone()
    }

    pub fn misplaced(&self) -> Error {
        Error::corrupt(&self.path, "it holds another commit").or_missing()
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
