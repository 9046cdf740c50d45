//! Copies objects to a backup, in an order that leaves it readable wherever it stops.

use std::collections::BTreeMap;

use ferryline_protocol::{ErrorCode, LifeId};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use parking_lot::Mutex;
use roaring::RoaringTreemap;
use tokio::sync::Semaphore;

use super::Meter;
use crate::error::{Error, Result};
use crate::state::catalog::StoredVersion;
use crate::store::storage::{Object, Reader, Storage};
use crate::tables::format::check_sealed;

const PARALLEL_COPIES: usize = 32;
const BYTES_IN_FLIGHT: u64 = 256 << 20;

pub struct Copier<'a> {
    from: &'a Storage,
    to: &'a Storage,
    meter: &'a Meter,
    room: Semaphore,
}

/// The files that a backup lacks.
#[derive(Default)]
pub struct Files {
    pub needed: Vec<ObjectMeta>,
    /// Those of tables that were handed out, which no state rests on.
    pub materialized: Vec<ObjectMeta>,
}

/// One life's catalog versions.
#[derive(Default)]
pub struct Versions {
    pub missing: BTreeMap<u64, ObjectMeta>,
    /// Those that the backup has.
    pub present: RoaringTreemap,
    /// Whether all that are still missing are known to be, and so need no other.
    is_of_format_1: bool,
}

impl<'a> Copier<'a> {
    pub fn new(from: &'a Storage, to: &'a Storage, meter: &'a Meter) -> Self {
        let room = Semaphore::new(BYTES_IN_FLIGHT as usize);
        Self {
            from,
            to,
            meter,
            room,
        }
    }

    pub async fn copy_files(&self, files: Files) -> Result<()> {
        self.copy_tables(files.needed).await?;
        match self.copy_tables(files.materialized).await {
            Err(error) if error.code() == ErrorCode::Corrupt => {
                tracing::warn!(%error, "the backup will materialize its tables anew");
                Ok(())
            }
            copied => copied,
        }
    }

    /// Manifests go last, since one that is found is taken to have its files.
    async fn copy_tables(&self, files: Vec<ObjectMeta>) -> Result<()> {
        let is_a_manifest = |file: &ObjectMeta| file.location.extension() == Some("manifest");
        let (manifests, others) = files.into_iter().partition(is_a_manifest);
        self.copy_all(others).await?;
        self.copy_all(manifests).await
    }

    /// A version needs all those since its checkpoint, so each such run is copied in order, beside
    /// the other runs. A version that is kept for its own row alone goes after them all, when it can
    /// no longer pass for a head.
    pub async fn copy_versions(&self, lives: BTreeMap<LifeId, Versions>) -> Result<()> {
        let alone = Mutex::new(Vec::new());
        let runs = lives.into_iter().map(|(life, versions)| {
            let alone = &alone;
            let next = move |mut versions| async move {
                let run = self.newest_run(life, &mut versions, alone).await?;
                Ok::<_, Error>(run.map(|run| (run, versions)))
            };
            stream::try_unfold(versions, next).boxed()
        });
        let copy = async |run: Vec<ObjectMeta>| {
            for version in run {
                self.copy(version).await?;
            }
            Ok(())
        };
        let runs = stream::iter(Vec::from_iter(runs)).flatten_unordered(PARALLEL_COPIES);
        runs.try_for_each_concurrent(PARALLEL_COPIES, copy).await?;
        let alone = std::mem::take(&mut *alone.lock());
        self.copy_all(alone).await
    }

    async fn newest_run(
        &self,
        life: LifeId,
        versions: &mut Versions,
        alone: &Mutex<Vec<ObjectMeta>>,
    ) -> Result<Option<Vec<ObjectMeta>>> {
        let Some(&newest) = versions.missing.keys().next_back() else {
            return Ok(None);
        };
        let needed = match versions.is_of_format_1 {
            true => newest..=newest,
            false => {
                let stored = StoredVersion::read(self.from, life, newest).await?;
                versions.is_of_format_1 = stored.format_2().is_none();
                stored.needs()
            }
        };
        let is_there =
            |version| versions.missing.contains_key(&version) || versions.present.contains(version);
        if needed.clone().all(is_there) {
            return Ok(Some(
                versions
                    .missing
                    .split_off(needed.start())
                    .into_values()
                    .collect(),
            ));
        }
        alone.lock().extend(versions.missing.remove(&newest));
        Ok(Some(Vec::new()))
    }

    async fn copy_all(&self, objects: Vec<ObjectMeta>) -> Result<()> {
        let objects = stream::iter(objects).map(Ok);
        objects
            .try_for_each_concurrent(PARALLEL_COPIES, |object| self.copy(object))
            .await
    }

    /// Damage is not copied.
    async fn copy(
        &self,
        ObjectMeta {
            location: path,
            size,
            ..
        }: ObjectMeta,
    ) -> Result<()> {
        let room = self.room.acquire_many(size.min(BYTES_IN_FLIGHT) as u32);
        let _room = room.await.map_err(Error::internal)?;
        let bytes = Reader::new(self.from, Default::default())
            .whole(&path)
            .await?;
        check_sealed(&path, &bytes)?;
        self.to.put(&Object { path, bytes }).await?;
        self.meter.add(0, 1);
        Ok(())
    }
}
