//! Copies what a store retains to another location, which then opens as a store.
//!
//! Files go first, then catalog versions, then the registry, so nothing in the copy ever refers to
//! an object that has not been copied. Nothing is removed from the copy, and all that it held stays
//! readable.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use ferryline_protocol::{BackupState, CommitId, ErrorCode, LifeId, MAIN, Ref, Refs};
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use serde::Serialize;

use super::copier::{Copier, Files, Versions};
use super::survey::{Reason, Survey, states};
use super::sweep::Kind;
use super::trace::Tracer;
use super::{Meter, PathHash, is_a_family, mark, marks_of, sweep};
use crate::error::{Error, Result};
use crate::state::catalog;
use crate::state::engine::Engine;
use crate::state::snapshot::Snapshot;
use crate::store::registry::{self, RegistryVersion};
use crate::store::storage::{Location, Outcome, Storage};

/// What a backup holds, and what it had to copy for that.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BackedUp {
    /// Where it is.
    pub store: String,
    /// The head of its `main`.
    pub commit: CommitId,
    /// The head of each of its branches.
    pub branches: Vec<Ref>,
    /// Objects copied.
    pub objects: u64,
    /// Their size.
    pub bytes: u64,
}

struct Backup<'a> {
    engine: &'a Arc<Engine>,
    copy: Storage,
    meter: &'a Meter,
}

/// What the copy has before a backup.
#[derive(Default)]
struct Present {
    /// The hash of each object's path, combined with its size.
    objects: HashSet<PathHash>,
    versions: HashMap<LifeId, RoaringTreemap>,
}

impl Present {
    async fn list(copy: &Storage) -> Result<Self> {
        let (mut present, mut listing) = (Self::default(), sweep::list(copy));
        while let Some((kind, object)) = listing.try_next().await? {
            present.objects.insert(mark(&object.location) ^ object.size);
            if let Kind::CatalogVersion(life, version) = kind {
                present.versions.entry(life).or_default().insert(version);
            }
        }
        Ok(present)
    }

    /// For each life that the copy retains, the last version before a gap.
    fn held(&self, copy: &Refs) -> BTreeMap<LifeId, u64> {
        let last = |(life, versions): (&LifeId, &RoaringTreemap)| {
            let unbroken =
                (copy.floor_version(*life)?..).take_while(|version| versions.contains(*version));
            Some((*life, unbroken.last()?))
        };
        self.versions.iter().filter_map(last).collect()
    }
}

/// Makes a backup in an empty location, or brings one of this store up to date.
pub async fn back_up(engine: &Arc<Engine>, to: Location, meter: &Meter) -> Result<BackedUp> {
    let copy = to.connect(
        &engine.settings,
        &engine.runtimes.io,
        engine.random.next(),
        true,
    );
    let copy = copy.await?;
    let backup = Backup {
        engine,
        copy,
        meter,
    };
    let mut retries = engine.cleanup_retries();
    loop {
        match backup.run().await {
            Err(error) => retries.allow(error).await?,
            done => return done,
        }
    }
}

impl Backup<'_> {
    async fn run(&self) -> Result<BackedUp> {
        let mut survey = Survey::take(
            self.engine,
            self.engine.registry.current().await?.refs.clone(),
        )
        .await?;
        let mut registry = self.require_own_copy(&survey).await?;
        self.close_over_merges(&mut survey).await?;
        if let Some(copy) = &registry {
            self.leave_out_unwanted(&mut survey, &copy.refs).await?;
        }
        let present = Present::list(&self.copy).await?;
        let (files, versions) = self.missing_objects(&survey, &present).await?;
        let sizes = (files.needed.iter().chain(&files.materialized))
            .chain(versions.values().flat_map(|life| life.missing.values()));
        let (objects, bytes) = sizes.fold((0, 0), |(count, sum), object| {
            (count + 1, sum + object.size)
        });
        let format = (registry.iter().map(|copy| copy.format))
            .fold(self.engine.registry.known().format, u64::max);
        let copier = Copier::new(&self.engine.storage, &self.copy, self.meter);
        copier.copy_files(files).await?;
        if let Some(registry) = registry.as_mut().filter(|_| !versions.is_empty()) {
            (registry.number, registry.format) = (registry.number + 1, format);
            registry.refs.backup = Some(BackupState::Copying);
            self.publish(registry).await?;
        }
        copier.copy_versions(versions).await?;
        let heads = survey.live().map(|span| {
            Ok(Ref::new(
                span.name.clone().unwrap_or_default(),
                span.newest.head()?,
            ))
        });
        let mut branches: Vec<Ref> = heads.collect::<Result<_>>()?;
        branches.sort_by(|one, other| one.name.cmp(&other.name));
        let main = branches.iter().find(|branch| branch.name == MAIN);
        let commit = main.ok_or_else(|| survey.refs.no_branch(MAIN))?.head;
        let first = self.first_registry();
        let number = registry.as_ref().map_or(first, |last| last.number + 1);
        let copy = registry.map(|last| last.refs);
        let held = copy
            .as_ref()
            .map(|copy| present.held(copy))
            .unwrap_or_default();
        let mut refs = survey
            .refs
            .into_backup(copy, &held, self.engine.clock.now());
        refs.floors.oldest_registry = first;
        self.publish(&RegistryVersion {
            number,
            format,
            refs,
        })
        .await?;
        Ok(BackedUp {
            store: self.copy.uri().to_owned(),
            commit,
            branches,
            objects,
            bytes,
        })
    }

    async fn publish(&self, registry: &RegistryVersion) -> Result<()> {
        let (encoded, patience) = (
            registry.encode(self.engine.random.next())?,
            self.engine.settings.publish_timeout,
        );
        match registry::slots(&self.copy)
            .create(registry.number, encoded, patience)
            .await?
        {
            Outcome::Won => Ok(()),
            Outcome::Lost(_) => Err(Error::new(
                ErrorCode::Conflict,
                "another process wrote to the backup meanwhile",
            )),
            Outcome::Unknown(cause) => Err(cause),
        }
    }

    /// The heads are read one by one, so one may have merged a commit that is newer than the head
    /// read for its source. Every head is completed too, since in format 1 some of its
    /// objects may be only in its carried copy.
    async fn close_over_merges(&self, survey: &mut Survey) -> Result<()> {
        let ends = survey
            .lives
            .iter()
            .map(|span| (span.life, span.newest.id.version()))
            .collect();
        let mut merged = HashMap::new();
        for state in states(self.engine, ends).await? {
            for commit in state.ancestry().commits() {
                let newest: &mut u64 = merged.entry(commit.life()).or_default();
                *newest = commit.version().max(*newest);
            }
        }
        for span in &mut survey.lives {
            let version = merged
                .get(&span.life)
                .copied()
                .unwrap_or(0)
                .max(span.newest.id.version());
            let head = Snapshot::of_version(self.engine, span.life, version).await?;
            head.complete().await?;
            span.newest = head.projection().commit().clone();
        }
        Ok(())
    }

    /// Leaves out what a cleanup of the copy has removed, and the tombstones of branches that it has.
    async fn leave_out_unwanted(&self, survey: &mut Survey, copy: &Refs) -> Result<()> {
        let lives = survey.lives.iter().map(|span| span.life);
        survey.refs = survey.refs.clone().wanted_by(copy, lives);
        let named: HashSet<LifeId> = copy.branches("").iter().map(|(_, life)| life.id).collect();
        for span in &mut survey.lives {
            span.floor = survey.refs.floor_version(span.life).unwrap_or(span.floor);
            let last = span.newest.id.version();
            if span.name.is_none() && named.contains(&span.life) && last > span.floor {
                span.newest = catalog::commit_at(&self.engine.storage, span.life, last - 1).await?;
            }
        }
        Ok(())
    }

    /// Returns the copy's registry, if it has one.
    async fn require_own_copy(&self, survey: &Survey) -> Result<Option<RegistryVersion>> {
        let Some(registry) = RegistryVersion::newest(&self.copy).await? else {
            return registry::require_vacant(&self.copy).await.map(|()| None);
        };
        if registry.refs.life(MAIN) != survey.refs.life(MAIN) {
            return Err(self.refusal("is another store"));
        }
        if registry.refs.backup.is_none() {
            return Err(self.refusal("is not a backup, or has been changed since"));
        }
        // A backup that was adopted has the same `main`, and its own commits in the same slots.
        if registry.refs.adoption != survey.refs.adoption
            || registry.refs.floors.oldest_registry != self.first_registry()
        {
            return Err(self.refusal("is a backup of another store"));
        }
        if registry.refs.sweeping {
            let message = format!(
                "a cleanup of {} is under way, or was interrupted",
                self.copy.uri()
            );
            return Err(Error::new(ErrorCode::Conflict, message)
                .with_hint("let it finish, or clean that store up again, and then back up"));
        }
        Ok(Some(registry))
    }

    /// The copy's first registry version. It is above the source's numbers, so that a version of
    /// one cannot be mistaken for a version of the other.
    fn first_registry(&self) -> u64 {
        (self.engine.registry.known().number | u64::from(u32::MAX)) + 1
    }

    fn refusal(&self, fault: &str) -> Error {
        Error::new(
            ErrorCode::AlreadyExists,
            format!("{} {fault}", self.copy.uri()),
        )
        .with_hint("back up to an empty location")
    }

    /// The files that the copy lacks, and the catalog versions.
    async fn missing_objects(
        &self,
        survey: &Survey,
        present: &Present,
    ) -> Result<(Files, BTreeMap<LifeId, Versions>)> {
        let tracer = Tracer::new(self.engine, self.meter, &self.copy, true).await?;
        let (bases, others): (Vec<_>, Vec<_>) = (survey.reasons(self.engine).await?.into_iter())
            .filter(|reason| !matches!(reason, Reason::HandedOut(_)))
            .partition(|reason| matches!(reason, Reason::MergeBase(_)));
        let (mut required, mut optional) = (
            survey.marks(&tracer, &others).await?,
            survey.marks(&tracer, &bases).await?,
        );
        optional.extend(required.extract_if(|mark| is_a_family(*mark)));
        let (mut files, mut versions, mut listing) = (
            Files::default(),
            BTreeMap::<_, Versions>::new(),
            sweep::list(&self.engine.storage),
        );
        while let Some((kind, object)) = listing.try_next().await? {
            let mark = mark(&object.location);
            let is_needed = required.remove(&mark) || optional.contains(&mark);
            match kind {
                _ if !(is_needed
                    || marks_of(&object.location).any(|mark| optional.contains(&mark)))
                    || present.objects.contains(&(mark ^ object.size)) => {}
                Kind::CatalogVersion(life, version) => drop(
                    versions
                        .entry(life)
                        .or_default()
                        .missing
                        .insert(version, object),
                ),
                _ if is_needed => files.needed.push(object),
                _ => files.materialized.push(object),
            }
        }
        if !required.is_empty() {
            let error = Error::corrupt(
                self.engine.uri(),
                format_args!("{} objects are missing", required.len()),
            );
            return Err(error.with_hint("`verify` names them").or_missing());
        }
        for (life, versions) in &mut versions {
            versions.present = present.versions.get(life).cloned().unwrap_or_default();
        }
        Ok((files, versions))
    }
}
