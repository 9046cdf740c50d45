//! A life's catalog: a Lance dataset in which each commit is one version and one fragment.

mod cache;
mod load;
mod rows;
mod spans;
mod stored;
mod walk;

use std::sync::Arc;

use bytes::Bytes;
use ferryline_protocol::{CatalogRow, Commit, CommitId, LifeId, Projection};
use lance_table::format::Manifest;

pub use cache::{Catalogs, KnownCommit};
pub use spans::{Span, retained_lives, span, spans};
pub use stored::StoredVersion;
pub use walk::{Step, Walk, objects_of};

use crate::error::Result;
use crate::store::folders;
use crate::store::storage::{Object, Slots, Storage};
use crate::tables::format::{FragmentEdits, Shape, first_manifest, next_manifest};

pub fn slots(storage: &Storage, life: LifeId) -> Slots<'_> {
    Slots {
        storage,
        folder: folders::of_life(life).join("_versions"),
        extension: "manifest",
    }
}

/// Every life that has a folder.
pub async fn stored_lives(storage: &Storage) -> Result<Vec<LifeId>> {
    let names = storage.names_in(Some(&folders::CATALOGS.into())).await?;
    Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
}

/// A life's newest commit, without the state that it leads to.
pub async fn newest_commit(storage: &Storage, life: LifeId, floor: u64) -> Result<Commit> {
    commit_in(
        storage,
        life,
        slots(storage, life).newest_since(floor).await?,
    )
    .await
}

/// Binary search for the first version in `range` for which `past` holds. It must hold for all
/// later ones too.
pub async fn first_past<F: Future<Output = Result<bool>>>(
    mut range: std::ops::Range<u64>,
    past: impl Fn(u64) -> F,
) -> Result<u64> {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        match past(middle).await? {
            true => range.end = middle,
            false => range.start = middle + 1,
        }
    }
    Ok(range.start)
}

/// The commit of a version that exists.
pub async fn commit_at(storage: &Storage, life: LifeId, version: u64) -> Result<Commit> {
    commit_in(
        storage,
        life,
        (version, slots(storage, life).read(version).await?),
    )
    .await
}

async fn commit_in(storage: &Storage, life: LifeId, slot: (u64, Bytes)) -> Result<Commit> {
    let stored = StoredVersion::decode(storage, life, &slot)?;
    Ok(stored.newest_commits(1).await?.swap_remove(0))
}

/// The name that a life was created with, if it is a fork.
pub async fn name_of(storage: &Storage, life: LifeId) -> Result<Option<String>> {
    match slots(storage, life).get(1).await? {
        Some(bytes) => {
            StoredVersion::decode(storage, life, &(1, bytes))?
                .name()
                .await
        }
        None => Ok(None),
    }
}

/// Makes sure that a commit which another process made survives a power loss.
pub async fn make_durable(storage: &Storage, commit: CommitId) -> Result<()> {
    let version = slots(storage, commit.life()).path(commit.version());
    storage.sync_folders([&version]).await
}

/// One catalog version, decoded.
pub struct Catalog {
    pub projection: Arc<Projection>,
    /// Its fragments run from the last checkpoint to this commit.
    pub manifest: Manifest,
    shape: Arc<Shape>,
}

impl Catalog {
    /// Version 1 of a life, and the fragment that it names.
    pub async fn first(catalogs: &Catalogs, rows: &[CatalogRow]) -> Result<(Self, Object)> {
        let projection = Arc::new(Projection::reduce(None, rows)?);
        let shape = Arc::new(rows::shape(folders::of_life(projection.life()))?);
        let (fragment, object) = rows::encode(&shape, rows, catalogs.random.next()).await?;
        let catalog = Self {
            manifest: first_manifest(&shape, vec![fragment], projection.commit().time)?,
            projection,
            shape,
        };
        Ok((catalog, object))
    }

    /// The version that appends `rows`, or a checkpoint when one is due, and its new fragment.
    pub async fn next(&self, catalogs: &Catalogs, rows: Vec<CatalogRow>) -> Result<(Self, Object)> {
        let projection = Arc::new(Projection::reduce(Some(&self.projection), &rows)?);
        let fragments = &self.manifest.fragments;
        let (rows, removed) = match fragments.len() < catalogs.settings.checkpoint_interval {
            true => (rows, Vec::new()),
            false => (
                projection.live_rows(),
                fragments.iter().map(|fragment| fragment.id).collect(),
            ),
        };
        let (fragment, object) = rows::encode(&self.shape, &rows, catalogs.random.next()).await?;
        let edits = FragmentEdits {
            removed,
            updated: Vec::new(),
            added: vec![fragment],
        };
        let catalog = Self {
            manifest: next_manifest(&self.manifest, edits, projection.commit().time)?,
            projection,
            shape: self.shape.clone(),
        };
        Ok((catalog, object))
    }
}
