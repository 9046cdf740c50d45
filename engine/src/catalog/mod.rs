//! A life's catalog: a Lance dataset in which each commit is one version and one fragment.

mod log;
mod rows;

use std::sync::Arc;

use bytes::Bytes;
use ferryline_protocol::{CatalogRow, Error, LifeId, Projection, Result};
use futures::{StreamExt, TryStreamExt, stream};
use lance_table::format::{Fragment, Manifest};
use object_store::path::Path;

use crate::Engine;
use crate::format::{CatalogObject, FragmentEdits, Shape, first_manifest, next_manifest};
use crate::storage::{Object, PARALLEL_REQUESTS, Reader, Slots, Storage};
use crate::telemetry::REFRESHES;

pub const FOLDER: &str = "__manifest";

fn folder(life: LifeId) -> Path {
    Path::from(FOLDER).join(life.to_string())
}

pub fn slots(storage: &Storage, life: LifeId) -> Slots<'_> {
    Slots {
        storage,
        folder: folder(life).join("_versions"),
        extension: "manifest",
    }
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
    pub async fn first(engine: &Engine, rows: &[CatalogRow]) -> Result<(Self, Object)> {
        let projection = Arc::new(Projection::reduce(None, rows)?);
        let shape = Arc::new(rows::shape(folder(projection.life()))?);
        let (fragment, object) = rows::encode(&shape, rows, engine.ambient.random()).await?;
        let catalog = Self {
            manifest: first_manifest(&shape, vec![fragment], projection.commit().time)?,
            projection,
            shape,
        };
        Ok((catalog, object))
    }

    /// The version that appends `rows`, or a checkpoint when one is due, and its new fragment.
    pub async fn next(&self, engine: &Engine, rows: Vec<CatalogRow>) -> Result<(Self, Object)> {
        let projection = Arc::new(Projection::reduce(Some(&self.projection), &rows)?);
        let fragments = &self.manifest.fragments;
        let (rows, removed) = match fragments.len() < engine.settings.checkpoint_interval {
            true => (rows, Vec::new()),
            false => (
                projection.live_rows(),
                fragments.iter().map(|fragment| fragment.id).collect(),
            ),
        };
        let (fragment, object) = rows::encode(&self.shape, &rows, engine.ambient.random()).await?;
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

    /// Decodes a stored version, with the copy that it carries. If it only appends to `known`,
    /// only the appended fragments are read.
    pub async fn load(
        storage: &Storage,
        life: LifeId,
        (version, bytes): (u64, Bytes),
        known: Option<&Self>,
    ) -> Result<(Self, Arc<[Object]>)> {
        let stored = StoredVersion::decode(storage, life, version, &bytes)?;
        let fragments = &stored.object.manifest.fragments;
        let base = known.filter(|known| fragments.starts_with(&known.manifest.fragments));
        let path = base.map_or("full", |_| "incremental");
        metrics::counter!(REFRESHES, "path" => path).increment(1);
        let projection = stored.reduce(base).await?;
        if (projection.life(), projection.version()) != (life, version) {
            return Err(Error::corrupt(&stored.path, "it holds another commit"));
        }
        let catalog = Self {
            projection,
            manifest: stored.object.manifest,
            shape: stored.shape,
        };
        Ok((catalog, stored.object.carried))
    }
}

/// A catalog version whose fragments have not been read.
struct StoredVersion {
    path: Path,
    object: CatalogObject,
    shape: Arc<Shape>,
    reader: Arc<Reader>,
}

impl StoredVersion {
    fn decode(storage: &Storage, life: LifeId, version: u64, bytes: &Bytes) -> Result<Self> {
        let path = slots(storage, life).path(version);
        let object = CatalogObject::decode(&path, bytes)?;
        Ok(Self {
            reader: Reader::new(storage, object.carried.clone()),
            shape: Arc::new(rows::shape(folder(life))?),
            object,
            path,
        })
    }

    async fn rows(&self, fragment: &Fragment) -> Result<Vec<CatalogRow>> {
        rows::read(self.reader.clone(), &self.shape, fragment, &self.path).await
    }

    /// Folds the fragments that `base` lacks into it. With no base, that is the full scan.
    async fn reduce(&self, base: Option<&Catalog>) -> Result<Arc<Projection>> {
        let folded = base.map_or(0, |base| base.manifest.fragments.len());
        let unread = self.object.manifest.fragments.iter().skip(folded);
        let reads: Vec<_> = unread.map(|fragment| self.rows(fragment)).collect();
        let mut fragments = stream::iter(reads).buffered(PARALLEL_REQUESTS);
        let mut state = base.map(|base| base.projection.clone());
        while let Some(rows) = fragments.try_next().await? {
            state = Some(Arc::new(Projection::reduce(state.as_deref(), &rows)?));
        }
        state.ok_or_else(|| Error::corrupt(&self.path, "it has no fragment"))
    }
}
