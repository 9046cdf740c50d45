//! What a store retains under one version of its registry.

use std::collections::{BTreeSet, HashSet};
use std::future::ready;
use std::sync::Arc;

use ferryline_protocol::{CommitId, ErrorCode, LifeId, Projection, Refs};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;

use super::trace::Tracer;
use super::{PARALLEL_LIVES, PathHash, bases, mark};
use crate::error::Result;
use crate::state::catalog::{self, Span};
use crate::state::engine::Engine;
use crate::state::snapshot::{HandOut, Snapshot};
use crate::store::folders;

pub struct Survey {
    pub refs: Refs,
    pub lives: Vec<Span>,
    /// One for each of the floors' stretches.
    pub stretches: Vec<Span>,
}

/// Why objects are kept.
#[derive(Clone, Copy)]
pub enum Reason<'a> {
    Versions(&'a Span),
    Named(CommitId),
    /// Some of them may be gone already.
    MergeBase(CommitId),
    /// Its head is retained. If the note came too late, some of them may be gone too.
    HandedOut(HandOut),
}

impl Survey {
    /// Each life goes up to a version that was its newest during this call.
    pub async fn take(engine: &Engine, refs: Refs) -> Result<Self> {
        let lives = catalog::spans(&engine.storage, &refs).await?;
        let now = engine.registry.current().await?;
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
            .find(|span| now.refs.floor_version(span.life) > Some(span.newest.id.version()))
        {
            Some(span) => Err(now
                .refs
                .floors
                .expired(span.life, "a head that was just read")
                .into()),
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
        .chain(
            self.hand_outs(engine)
                .await?
                .into_iter()
                .map(Reason::HandedOut),
        )
        .collect())
    }

    async fn hand_outs(&self, engine: &Engine) -> Result<Vec<HandOut>> {
        let retained = |object: ObjectMeta| {
            let noted = HandOut::parse(&object.location);
            ready(Ok(
                noted.filter(|noted| self.refs.locate(noted.head).is_some())
            ))
        };
        engine
            .storage
            .list(&folders::CLEANUP.into())
            .try_filter_map(retained)
            .try_collect()
            .await
    }

    pub async fn marks_of(&self, tracer: &Tracer<'_>, reason: Reason<'_>) -> Result<Vec<PathHash>> {
        let commit = async |id| tracer.commit(id, self.refs.floors.version_of(id)).await;
        match reason {
            Reason::Versions(span) => tracer.versions(span.life, span.versions()).await,
            Reason::Named(id) => commit(id).await,
            Reason::MergeBase(id) => match commit(id).await {
                Err(error) if error.code() == ErrorCode::Corrupt => Ok(Vec::new()),
                marks => marks,
            },
            Reason::HandedOut(noted) => {
                let mut marks = vec![mark(&noted.path())];
                if !self.refs.floors.spans(noted.state) {
                    match tracer.hand_out(noted.state).await {
                        Err(error) if error.is_missing() => {}
                        more => marks.extend(more?),
                    }
                }
                Ok(marks)
            }
        }
    }

    /// The path hash of every object that `reasons` keep.
    pub async fn marks(
        &self,
        tracer: &Tracer<'_>,
        reasons: &[Reason<'_>],
    ) -> Result<HashSet<PathHash>> {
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
        Ok(Snapshot::of_version(engine, life, version)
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
