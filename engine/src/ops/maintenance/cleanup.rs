//! One cleanup: read the store's clock, record the floors, fence every branch, trace the objects
//! that are still in use, and delete the rest.
//!
//! Nothing is deleted before the floors are durable and every fence is committed, so a cleanup can
//! be killed at any point. The trace then covers every existing file that a later commit can refer
//! to: a fence refuses the writes that staged or adopted files before it, and the registry refuses
//! a new branch or tag at a state that is not retained.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use ferryline_protocol::{CleanupPlan, CommitId, LifeId, RefEdit, Refs, Retention, Settled, When};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use serde::Serialize;

use super::plan::{CleanupScope, Planner};
use super::survey::{Reason, Survey};
use super::sweep::{Judge, Kind, Verdict};
use super::trace::Tracer;
use super::{Meter, settle, sweep};
use crate::error::{Error, Result};
use crate::state::catalog;
use crate::state::engine::Engine;
use crate::store::folders;
use crate::store::storage::{BULK_DELETE, Lent, Object};
use crate::telemetry::{CLEANED_BYTES, CLEANED_OBJECTS};

const PARALLEL_DELETES: usize = 4;
/// From this many branches on, a cleanup looks for something to remove before it fences them all.
const MANY_BRANCHES: usize = 32;

/// What a cleanup removed, or on a dry run would remove.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Cleaned {
    /// Whether nothing was changed.
    pub dry_run: bool,
    /// Commits that expired, not counting maintenance.
    pub commits: u64,
    /// Deleted branches whose history went.
    pub branches: u64,
    /// Objects removed.
    pub objects: u64,
    /// Their size.
    pub bytes: u64,
    /// The size of what nothing needs either, but must outlast the store's safety window.
    pub deferred_bytes: u64,
    /// The consumers that were further behind than `retention.max_consumer_lag`, and cannot go on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub expired_consumers: Vec<String>,
}

/// A cleanup whose floors are recorded.
pub struct CleanupRun {
    engine: Arc<Engine>,
    refs: Refs,
    cutoff: DateTime<Utc>,
    has_many_branches: bool,
    cleaned: Cleaned,
    /// A backup has no writers to fence, and a fence would take a slot that its store has used.
    is_backup: bool,
    /// Present if the disk is nearly full.
    reserve: Option<Lent>,
}

/// When the last cleanup of any process began.
pub async fn last_cleanup(engine: &Engine) -> Result<Option<DateTime<Utc>>> {
    Ok(engine.registry.current().await?.refs.floors.began)
}

/// The same as far as this process knows, for no request.
pub fn last_known_cleanup(engine: &Engine) -> Option<DateTime<Utc>> {
    engine.registry.known().refs.floors.began
}

/// On a full disk, frees its reserve until the result is dropped.
pub fn lend_reserve(engine: &Engine) -> Option<impl Send + use<>> {
    engine
        .storage
        .lend_reserve(engine.registry.known().refs.branch_count())
}

/// Whether `retention` would keep nothing of a branch but its head, and the store is no backup.
pub async fn keeps_only_the_head(
    engine: &Engine,
    retention: &Retention,
    branch: &str,
) -> Result<bool> {
    let refs = &engine.registry.current().await?.refs;
    let life = refs.life(branch).ok_or_else(|| refs.no_branch(branch))?;
    let span = catalog::span(&engine.storage, refs, life, Some(branch.to_owned())).await?;
    let Some((span, now)) = span
        .zip(refs.floors.of(life))
        .filter(|_| !retention.keeps_everything() && refs.backup.is_none())
    else {
        return Ok(false);
    };
    let planner = Planner {
        engine,
        retention,
        only: None,
        cutoff: engine.clock.now(),
    };
    Ok(planner
        .floor_of_life(&span, now, refs.consumed_versions().get(&life))
        .await?
        .and_then(|floor| floor.head)
        == Some(span.newest.head()?))
}

/// The store's own time, later than that of every object which was there before this call.
async fn store_time(engine: &Engine) -> Result<DateTime<Utc>> {
    let folder = Path::from(folders::CLEANUP).join(format!("clock-{:016x}", engine.random.next()));
    let object = Object {
        path: folder.clone().join("now"),
        bytes: Bytes::new(),
    };
    let (mut first, mut now, mut pause) = (None, None, Duration::from_millis(5));
    // The store's clock may count whole seconds, so wait for it to advance. Another cleanup may
    // delete the object that it is read from, once that is old.
    while now <= first && pause < Duration::from_secs(2) {
        if first.is_some() {
            tokio::time::sleep(pause).await;
        }
        engine.storage.put(&object).await?;
        let listed = engine.storage.list(&folder).try_next().await?;
        now = listed.map(|listed| listed.last_modified).or(now);
        (first, pause) = (first.or(now), 2 * pause);
    }
    engine.storage.delete(&object.path).await?;
    engine.storage.remove_empty_folders(vec![folder]).await;
    now.ok_or_else(|| Error::unavailable("the store does not list what it has just stored"))
}

/// The commits and the branches that a plan lets go.
async fn count_expiring(engine: &Engine, survey: &Survey, plan: &CleanupPlan) -> Result<Cleaned> {
    let mut cleaned = Cleaned::default();
    let lives = survey
        .lives
        .iter()
        .map(|span| (span, plan.lives.get(&span.life).copied().flatten(), 1));
    let stretches = survey.stretches.iter().zip(&plan.stretches);
    for (span, floor, branches) in lives
        .chain(stretches.map(|(span, (_, floor))| (span, *floor, 0)))
        .collect::<Vec<_>>()
    {
        let number = async |version| {
            let commit = catalog::commit_at(&engine.storage, span.life, version).await?;
            Ok::<_, Error>(commit.number.max(1))
        };
        match floor {
            Some(floor) if floor.version == span.floor => {}
            Some(floor) => {
                cleaned.commits += number(floor.version).await? - number(span.floor).await?;
            }
            None => {
                cleaned.commits +=
                    (span.newest.number + 1).saturating_sub(number(span.floor).await?);
                cleaned.branches += branches;
            }
        }
    }
    Ok(cleaned)
}

impl CleanupRun {
    /// A dry run writes nothing, and so goes by this machine's clock.
    #[tracing::instrument(name = "begin_cleanup", level = "debug", skip_all)]
    pub async fn begin(engine: &Arc<Engine>, scope: &CleanupScope) -> Result<Self> {
        let (dry_run, mut cutoff) = (scope.dry_run, engine.clock.now());
        let is_backup = engine.registry.current().await?.refs.backup.is_some();
        let mut reserve = None;
        if !dry_run {
            // The caller may have asked already, but the compaction since then may have filled the disk.
            reserve = engine
                .storage
                .lend_reserve(engine.registry.known().refs.branch_count());
            engine.require_create_if_absent().await?;
            cutoff = store_time(engine).await?;
        }
        if !dry_run && !is_backup {
            engine.edit_refs(RefEdit::TrackLives).await?;
        }
        let mut refs = engine.registry.current().await?.refs.clone();
        refs.apply(&RefEdit::TrackLives)?;
        let has_many_branches = refs.branch_count() >= MANY_BRANCHES && !is_backup;
        let engine = &if has_many_branches {
            Arc::new(engine.memoized()?)
        } else {
            engine.clone()
        };
        if has_many_branches {
            // A stale listing only makes for a lower floor.
            catalog::assume_listed(&engine.storage, &refs).await?;
        }
        let survey = Survey::take(engine, refs).await?;
        let only = scope.branch.as_deref().map(|name| survey.life_of(name));
        let planner = Planner {
            engine,
            retention: &scope.retention,
            only: only.transpose()?,
            cutoff,
        };
        let plan = Arc::new(planner.plan(&survey).await?);
        let mut cleaned = Cleaned {
            dry_run,
            ..count_expiring(engine, &survey, &plan).await?
        };
        let edit = match is_backup {
            true => RefEdit::BeginBackupCleanup(plan, survey.refs.backups),
            false => RefEdit::BeginCleanup(plan),
        };
        let (floors, mut refs) = (survey.refs.floors.clone(), survey.refs);
        if dry_run {
            refs.apply(&edit)?;
        } else {
            engine.registry.edit(edit).await?;
            refs = engine.registry.known().refs.clone();
        }
        cleaned.expired_consumers = refs.expired_consumers(&floors);
        Ok(Self {
            engine: engine.clone(),
            refs,
            cutoff,
            has_many_branches,
            cleaned,
            is_backup,
            reserve,
        })
    }

    /// The result, if there turns out to be nothing to remove, and so no need of a fence.
    pub async fn rehearse(&self, meter: &Meter) -> Result<Option<Cleaned>> {
        if !self.has_many_branches || self.cleaned.dry_run {
            return Ok(None);
        }
        let mut result = None;
        if self.cleaned.commits + self.cleaned.branches == 0 {
            let (judge, _) = self.trace(meter).await?;
            result =
                Some(self.sweep(&judge, meter, true).await?).filter(|cleaned| cleaned.objects == 0);
        }
        self.engine.storage.assume_newest(HashMap::new());
        Ok(result)
    }

    /// The deleted lives that each branch may drop from its ancestry when it is fenced.
    pub async fn settled(&self) -> Result<Settled> {
        match self.cleaned.dry_run {
            true => Ok(Settled::default()),
            false => {
                settle::settled_lives(
                    &self.engine,
                    &Survey::take(&self.engine, self.refs.clone()).await?,
                )
                .await
            }
        }
    }

    /// The branches that must each be fenced, or found to have ended, before [`finish`](Self::finish).
    pub fn branches(&self) -> Vec<(String, LifeId)> {
        let branches = self
            .refs
            .branches("")
            .into_iter()
            .filter(|_| !self.cleaned.dry_run && !self.is_backup);
        branches
            .map(|(name, life)| (name.to_owned(), life.id))
            .collect()
    }

    /// Traces and deletes. If anything that is retained cannot be traced, it deletes nothing.
    #[tracing::instrument(name = "sweep", level = "debug", skip_all)]
    pub async fn finish(&self, meter: &Meter) -> Result<Cleaned> {
        let (engine, dry_run) = (&self.engine, self.cleaned.dry_run);
        if !dry_run {
            engine.storage.assume_newest(HashMap::new());
        }
        let (judge, needed) = self.trace(meter).await?;
        let cleaned = self.sweep(&judge, meter, dry_run).await?;
        let unneeded =
            BTreeSet::from_iter(self.refs.floors.moved().filter(|id| !needed.contains(id)));
        if !dry_run && !unneeded.is_empty() {
            engine.registry.edit(RefEdit::ForgetMoved(unneeded)).await?;
        }
        if !dry_run && self.is_backup {
            engine
                .registry
                .edit(RefEdit::EndBackupCleanup(self.refs.floors.cleanups))
                .await?;
        }
        Ok(cleaned)
    }

    /// What is kept, and the commits that are kept for a name or as merge bases.
    async fn trace(&self, meter: &Meter) -> Result<(Judge<'_>, BTreeSet<CommitId>)> {
        let engine = &self.engine;
        let survey = Survey::take(engine, self.refs.clone()).await?;
        let stores_traces = !self.cleaned.dry_run && self.reserve.is_none();
        let tracer = Tracer::new(engine, meter, &engine.storage, stores_traces).await?;
        let reasons = survey.reasons(engine).await?;
        let mut marks = survey.marks(&tracer, &reasons).await?;
        marks.extend(tracer.used.lock().iter());
        let judge = Judge {
            refs: &self.refs,
            marks,
            cutoff: self.cutoff,
            safe: When::Ago(engine.registry.safety_window).time(self.cutoff),
        };
        let needed = |reason: &Reason<'_>| match reason {
            Reason::Named(id) | Reason::MergeBase(id) => Some(*id),
            Reason::Versions(_) | Reason::HandedOut(_) => None,
        };
        Ok((judge, reasons.iter().filter_map(needed).collect()))
    }

    async fn sweep(&self, judge: &Judge<'_>, meter: &Meter, only_counts: bool) -> Result<Cleaned> {
        let (storage, mut cleaned, mut emptied) =
            (&self.engine.storage, self.cleaned.clone(), BTreeSet::new());
        let garbage = sweep::list(storage).try_filter_map(|(kind, object)| {
            let verdict = judge.judge(kind, &object);
            match verdict {
                Verdict::Keep => {}
                Verdict::Wait => cleaned.deferred_bytes += object.size,
                Verdict::Remove => {
                    (cleaned.objects, cleaned.bytes) =
                        (cleaned.objects + 1, cleaned.bytes + object.size)
                }
            }
            if let (Verdict::Remove, Kind::CatalogVersion(life, _)) = (&verdict, kind) {
                emptied.extend(self.refs.floors.of(life).is_none().then_some(life));
            }
            std::future::ready(Ok(
                (verdict == Verdict::Remove && !only_counts).then_some(object)
            ))
        });
        let delete = async |objects: Vec<object_store::ObjectMeta>| {
            let (count, bytes) = (
                objects.len() as u64,
                objects.iter().map(|object| object.size).sum(),
            );
            storage
                .delete_all(objects.into_iter().map(|object| object.location).collect())
                .await?;
            metrics::counter!(CLEANED_OBJECTS).increment(count);
            metrics::counter!(CLEANED_BYTES).increment(bytes);
            meter.add(0, count);
            Ok(())
        };
        let bulks = garbage
            .boxed()
            .try_chunks(BULK_DELETE)
            .map_err(|failed| failed.1);
        bulks
            .try_for_each_concurrent(PARALLEL_DELETES, delete)
            .await?;
        if !only_counts {
            storage
                .remove_empty_folders(emptied.into_iter().map(folders::of_life).collect())
                .await;
        }
        Ok(cleaned)
    }
}
