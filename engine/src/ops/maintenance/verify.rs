//! Reads everything that is retained, bypassing the caches, and reports what is damaged.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use ferryline_protocol::{ErrorCode, LifeId, Pin, Refs};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use parking_lot::Mutex;
use serde::Serialize;

use super::survey::{Reason, Survey};
use super::{Meter, PARALLEL_LIVES, PathHash, mark};
use crate::error::{Error, Result};
use crate::ops::migration;
use crate::state::catalog::{self, Step, Walk};
use crate::state::engine::Engine;
use crate::state::snapshot::Snapshot;
use crate::store::folders;
use crate::store::registry::{self, RegistryVersion};
use crate::store::storage::{Object, Reader};
use crate::tables::format::check_sealed;
use crate::tables::table::{Files, Table, manifest_path};

/// Each may be a whole data file in memory.
const PARALLEL_FILES: usize = 4;

/// What a check of a store found.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Verified {
    /// Catalog versions checked.
    pub commits: u64,
    /// Other objects checked.
    pub objects: u64,
    /// Empty if the store is whole.
    pub damaged: Vec<Damage>,
}

/// One object that is missing, or not what it should be.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Damage {
    /// Its path, from the store's root.
    pub object: String,
    /// What is wrong with it.
    pub message: String,
}

struct Check<'a> {
    engine: &'a Arc<Engine>,
    meter: &'a Meter,
    seen: Mutex<HashSet<PathHash>>,
    /// The table versions whose rows are checked, each with the nodes that it was checked against.
    checked_rows: Mutex<HashSet<String>>,
    commits: Mutex<u64>,
    damaged: Mutex<BTreeMap<String, String>>,
}

/// It writes nothing. A store that cannot be reached is an error, and no damage.
pub async fn verify_store(engine: &Arc<Engine>, meter: &Meter) -> Result<Verified> {
    let check = async || {
        let check = Check {
            engine,
            meter,
            seen: Mutex::default(),
            checked_rows: Mutex::default(),
            commits: Mutex::default(),
            damaged: Mutex::default(),
        };
        if let Some(registry) = check.note(engine.registry.current().await)? {
            check.store(&registry).await?;
        }
        Ok::<_, Error>(check.into_report())
    };
    // What a cleanup removes meanwhile looks like damage.
    let mut retries = engine.cleanup_retries();
    loop {
        let report = check().await?;
        if report.damaged.is_empty()
            || engine.registry.current().await.is_err()
            || !retries.after_a_new_cleanup()?
        {
            return Ok(report);
        }
    }
}

impl Check<'_> {
    fn into_report(self) -> Verified {
        let damaged = self.damaged.into_inner().into_iter();
        Verified {
            commits: self.commits.into_inner(),
            objects: self.seen.into_inner().len() as u64,
            damaged: damaged
                .map(|(object, message)| Damage { object, message })
                .collect(),
        }
    }

    /// Records damage, and passes any other error on.
    fn note<T>(&self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.code() == ErrorCode::Corrupt => {
                let object = error
                    .detail("object")
                    .and_then(|object| object.as_str())
                    .unwrap_or_default();
                self.damaged
                    .lock()
                    .entry(object.to_owned())
                    .or_insert(error.message().to_owned());
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn is_new(&self, path: &Path) -> bool {
        let is_new = self.seen.lock().insert(mark(path));
        self.meter.add(0, is_new.into());
        is_new
    }

    async fn store(&self, RegistryVersion { number, refs, .. }: &RegistryVersion) -> Result<()> {
        let (storage, slots) = (&self.engine.storage, registry::slots(&self.engine.storage));
        let read = async |version| {
            let decoded = slots
                .read(version)
                .await
                .and_then(|bytes| RegistryVersion::decode(storage, (version, bytes)));
            self.is_new(&slots.path(version));
            self.note(decoded).map(drop)
        };
        let versions = stream::iter(refs.floors.oldest_registry.max(1)..=*number);
        versions
            .map(Ok)
            .try_for_each_concurrent(8 * PARALLEL_LIVES, read)
            .await?;
        let lives = catalog::retained_lives(&self.engine.storage, refs)
            .await?
            .into_iter();
        let lives: Vec<_> = lives
            .map(|(life, name)| self.life(refs, life, name.is_some()))
            .collect();
        stream::iter(lives)
            .buffer_unordered(PARALLEL_LIVES)
            .try_collect::<()>()
            .await?;
        for stretch in &refs.floors.stretches {
            self.versions(stretch.life, stretch.floor.version..=stretch.last, false)
                .await?;
        }
        for id in refs.named_commits() {
            let version = refs.floors.version_of(id);
            self.versions(id.life(), version..=version, false).await?;
            self.note(catalog::commit_at(storage, id.life(), id.version()).await)?;
            self.rows(id.life(), version).await?;
        }
        self.note(self.merge_bases(refs).await).map(drop)
    }

    /// One may have been removed before anything needed it, so only what is there can be damaged.
    async fn merge_bases(&self, refs: &Refs) -> Result<()> {
        if refs.floors.cleanups == 0 || !self.damaged.lock().is_empty() {
            return Ok(());
        }
        let survey = Survey::take(self.engine, refs.clone()).await?;
        for reason in survey.reasons(self.engine).await? {
            if let Reason::MergeBase(id) = reason {
                let version = refs.floors.version_of(id);
                self.versions(id.life(), version..=version, false).await?;
            }
        }
        let suspects = std::mem::take(&mut *self.damaged.lock());
        for (object, message) in suspects {
            let is_a_file = object.starts_with(folders::TABLES) && object.contains('.');
            if is_a_file && self.engine.storage.exists(&object.as_str().into()).await? {
                self.damaged.lock().insert(object, message);
            }
        }
        Ok(())
    }

    async fn life(&self, refs: &Refs, life: LifeId, is_named: bool) -> Result<()> {
        // Not a search for the newest, which would stop at a gap.
        let last = catalog::slots(&self.engine.storage, life)
            .highest_listed()
            .await?;
        if is_named || refs.floors.cleanups > 0 || last > 1 {
            let floor = refs.floor_version(life).unwrap_or(1);
            self.versions(life, floor..=last.max(floor), true).await?;
            if is_named {
                self.rows(life, last.max(floor)).await?;
            }
        }
        Ok(())
    }

    /// Only a life's newest version, and only in format 1, may lack objects that it carries.
    async fn versions(
        &self,
        life: LifeId,
        versions: RangeInclusive<u64>,
        ends_the_life: bool,
    ) -> Result<()> {
        let last = *versions.end();
        let (mut walk, mut open) = (
            Walk::new(&self.engine.storage, life, versions),
            HashMap::new(),
        );
        while let Some(step) = walk.next().await {
            *self.commits.lock() += u64::from(ends_the_life);
            self.meter.add(1, 0);
            let Some(mut step) = self.note(step)? else {
                continue;
            };
            let mut carried = std::mem::take(&mut step.catalog.carried);
            carried = match step.catalog.projection.version() == last {
                true => self.absent(&carried).await?,
                false => Arc::default(),
            };
            let files = Files::new(self.engine.tables.clone(), carried);
            self.objects(&files.reader(), step.objects[1..].to_vec())
                .await?;
            for pin in &step.new_pins {
                let table = self
                    .table(&files, &step, *pin, open.get(&pin.table))
                    .await?;
                open.extend(table.map(|table| (pin.table, table)));
            }
        }
        Ok(())
    }

    async fn absent(&self, carried: &[Object]) -> Result<Arc<[Object]>> {
        let mut absent = Vec::new();
        for object in carried {
            absent
                .extend((!self.engine.storage.exists(&object.path).await?).then(|| object.clone()));
        }
        Ok(absent.into())
    }

    async fn objects(&self, reader: &Reader, mut paths: Vec<Path>) -> Result<()> {
        paths.retain(|path| self.is_new(path));
        let check = async |path: Path| {
            let read: Result<Bytes> = reader.whole(&path).await;
            self.note(read.and_then(|bytes| check_sealed(&path, &bytes)))
                .map(drop)
        };
        stream::iter(paths)
            .map(Ok)
            .try_for_each_concurrent(PARALLEL_FILES, check)
            .await
    }

    /// Returns it, unless it is damaged or has been checked before.
    async fn table(
        &self,
        files: &Files,
        step: &Step,
        pin: Pin,
        earlier: Option<&Table>,
    ) -> Result<Option<Table>> {
        let is_new = pin.version != 0 && self.is_new(&manifest_path(pin.table, pin.version));
        if !is_new && pin.tail.is_none() {
            return Ok(None);
        }
        let table = self.note(step.table(files, pin, earlier).await)?;
        if let Some(table) = &table {
            self.objects(&files.reader(), table.objects()).await?;
        }
        Ok(table)
    }

    /// Counts the rows of one state, and checks their keys and constraints.
    async fn rows(&self, life: LifeId, version: u64) -> Result<()> {
        let Some(state) = self.note(Snapshot::of_version(self.engine, life, version).await)? else {
            return Ok(());
        };
        let projection = state.projection();
        for (def, pin) in projection
            .pins()
            .filter_map(|pin| Some((projection.tables().get(pin.table)?, pin)))
        {
            let nodes: Vec<_> = def
                .endpoints()
                .map(|(_, nodes)| projection.content(nodes))
                .collect();
            if self.checked_rows.lock().insert(format!(
                "{} {} {} {nodes:?}",
                pin.table,
                pin.number(),
                pin.schema
            )) {
                let as_damage = |error: Error| match error.code() {
                    ErrorCode::Constraint => Error::corrupt(Table::name_of(pin), error.message()),
                    _ => error,
                };
                self.note(
                    migration::check_all_constraints(&state, pin.table)
                        .await
                        .map_err(as_damage),
                )?;
            }
        }
        Ok(())
    }
}
