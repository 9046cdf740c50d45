//! What a store retains under one version of its registry.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use ferryline_protocol::{
    Commit, CommitId, CommitKind, ErrorCode, LifeId, Projection, Refs, Result,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::trace::Tracer;
use super::{Mark, PARALLEL_LIVES, bases};
use crate::guard::floor_of;
use crate::{Engine, catalog};

pub struct Survey {
    pub refs: Refs,
    pub lives: Vec<Span>,
    /// One for each of the floors' stretches.
    pub stretches: Vec<Span>,
}

/// One life's retained versions.
pub struct Span {
    pub life: LifeId,
    pub floor: u64,
    /// The branch, unless it is deleted.
    pub name: Option<String>,
    pub newest: Commit,
}

impl Span {
    pub fn versions(&self) -> RangeInclusive<u64> {
        self.floor..=self.newest.id.version()
    }
}

/// Why objects are kept.
#[derive(Clone, Copy)]
pub enum Reason<'a> {
    Versions(&'a Span),
    Named(CommitId),
    /// Some of them may be gone already.
    MergeBase(CommitId),
}

/// Every life that `refs` retain, with the name that leads to it.
pub async fn retained_lives(
    engine: &Engine,
    refs: &Refs,
) -> Result<BTreeMap<LifeId, Option<String>>> {
    let unnamed = match refs.floors.cleanups {
        0 => catalog::stored_lives(&engine.storage).await?,
        _ => refs.floors.lives().collect(),
    };
    let named = refs
        .branches("")
        .into_iter()
        .map(|(name, life)| (life.id, Some(name.to_owned())));
    Ok(unnamed
        .into_iter()
        .map(|life| (life, None))
        .chain(named)
        .collect())
}

/// `None` for a life that had no name yet. One that has lost its name ends with a tombstone.
pub async fn span(
    engine: &Engine,
    refs: &Refs,
    life: LifeId,
    name: Option<String>,
) -> Result<Option<Span>> {
    let (floor, slots) = (
        floor_of(refs, life).unwrap_or(1),
        catalog::slots(&engine.storage, life),
    );
    let may_be_stray = name.is_none() && refs.floors.cleanups == 0;
    if may_be_stray && slots.highest_listed().await? < 2 {
        return Ok(None);
    }
    let newest = catalog::newest_commit(&engine.storage, life, floor).await?;
    let has_ended = newest.kind == CommitKind::Tombstone;
    Ok((has_ended || name.is_some()).then(|| Span {
        life,
        floor,
        name: name.filter(|_| !has_ended),
        newest,
    }))
}

impl Survey {
    /// Each life goes up to a version that was its newest during this call.
    pub async fn take(engine: &Engine, refs: Refs) -> Result<Self> {
        let lives = retained_lives(engine, &refs).await?.into_iter();
        let spans: Vec<_> = lives
            .map(|(life, name)| span(engine, &refs, life, name))
            .collect();
        let spans: Vec<_> = stream::iter(spans)
            .buffered(8 * PARALLEL_LIVES)
            .try_collect()
            .await?;
        let (lives, now) = (
            Vec::<Span>::from_iter(spans.into_iter().flatten()),
            engine.current_registry().await?,
        );
        let mut stretches = Vec::new();
        for stretch in &refs.floors.stretches {
            stretches.push(Span {
                life: stretch.life,
                floor: stretch.floor.version,
                name: None,
                newest: catalog::commit_at(&engine.storage, stretch.life, stretch.last).await?,
            });
        }
        // Below a later cleanup's floor, a search for the newest version may have stopped at a gap.
        match lives
            .iter()
            .find(|span| floor_of(&now.refs, span.life) > Some(span.newest.id.version()))
        {
            Some(span) => Err(now
                .refs
                .floors
                .expired(span.life, "a head that was just read")),
            None => Ok(Self {
                refs,
                lives,
                stretches,
            }),
        }
    }

    pub fn live(&self) -> impl Iterator<Item = &Span> {
        self.lives.iter().filter(|span| span.name.is_some())
    }

    pub fn life_of(&self, branch: &str) -> Result<LifeId> {
        let span = self
            .live()
            .find(|span| span.name.as_deref() == Some(branch));
        Ok(span.ok_or_else(|| self.refs.no_branch(branch))?.life)
    }

    /// The states at the heads of the live branches.
    pub async fn heads(&self, engine: &Arc<Engine>) -> Result<Vec<Arc<Projection>>> {
        states(
            engine,
            self.live()
                .map(|span| (span.life, span.newest.id.version()))
                .collect(),
        )
        .await
    }

    /// Everything that holds objects, but for what is within a life's retained versions anyway.
    pub async fn reasons(&self, engine: &Arc<Engine>) -> Result<Vec<Reason<'_>>> {
        let named = self.refs.named_commits();
        let bases = match self.refs.floors.cleanups {
            0 => BTreeSet::new(),
            _ => &bases::among(engine, &self.heads(engine).await?).await? - &named,
        };
        let is_outside = |commit: &CommitId| !self.refs.floors.spans(*commit);
        Ok((self
            .lives
            .iter()
            .chain(&self.stretches)
            .map(Reason::Versions))
        .chain(named.into_iter().filter(is_outside).map(Reason::Named))
        .chain(bases.into_iter().filter(is_outside).map(Reason::MergeBase))
        .collect())
    }

    pub async fn marks_of(&self, tracer: &Tracer<'_>, reason: Reason<'_>) -> Result<Vec<Mark>> {
        let commit = async |id| tracer.commit(id, self.refs.floors.version_of(id)).await;
        match reason {
            Reason::Versions(span) => tracer.versions(span.life, span.versions()).await,
            Reason::Named(id) => commit(id).await,
            Reason::MergeBase(id) => match commit(id).await {
                Err(error) if error.code() == ErrorCode::Corrupt => Ok(Vec::new()),
                marks => marks,
            },
        }
    }

    /// Every object that `reasons` hold.
    pub async fn marks(
        &self,
        tracer: &Tracer<'_>,
        reasons: &[Reason<'_>],
    ) -> Result<HashSet<Mark>> {
        let traces: Vec<_> = reasons
            .iter()
            .map(|reason| self.marks_of(tracer, *reason))
            .collect();
        let (mut traces, mut marks) = (
            stream::iter(traces).buffer_unordered(PARALLEL_LIVES),
            HashSet::new(),
        );
        while let Some(more) = traces.try_next().await? {
            marks.extend(more);
        }
        Ok(marks)
    }
}

/// The state at each life and version.
pub async fn states(
    engine: &Arc<Engine>,
    versions: Vec<(LifeId, u64)>,
) -> Result<Vec<Arc<Projection>>> {
    let state = async |(life, version)| {
        Ok(crate::Snapshot::of_version(engine, life, version)
            .await?
            .projection()
            .clone())
    };
    let reads: Vec<_> = versions.into_iter().map(state).collect();
    stream::iter(reads)
        .buffered(PARALLEL_LIVES)
        .try_collect()
        .await
}
