//! Finding a branch's newest state, and whether an older one is still there.

use std::sync::Arc;

use ferryline_protocol::{ErrorCode, LifeId};

use super::Snapshot;
use crate::error::{Error, Result};
use crate::resources::clock::Moment;
use crate::state::catalog;
use crate::state::engine::Engine;

/// Further behind than this, a checkpoint has made the versions between needless.
const MAX_READ_AT_ONCE: u64 = 64;

impl Snapshot {
    /// The branch's state at some moment of this call. It costs one probe while this one is recent.
    #[tracing::instrument(level = "debug", skip_all)]
    pub async fn refresh(&self) -> Result<Self> {
        match self.is_recent() {
            true => {
                let asked = self.engine().clock.moment();
                self.verify_newest(self.probe().await, asked).await
            }
            false => Box::pin(self.newest_under_floors()).await,
        }
    }

    /// The same, and sooner, given a later version that is `known` to exist.
    pub async fn refresh_through(&self, known: u64) -> Result<Self> {
        if known <= self.projection().version() || !self.is_recent() {
            return self.refresh().await;
        }
        let asked = self.engine().clock.moment();
        self.verify_newest(Box::pin(self.probe_through(known)).await, asked)
            .await
    }

    async fn probe_through(&self, known: u64) -> Result<Self> {
        let (engine, life, next) = (
            self.engine(),
            self.projection().life(),
            self.projection().version() + 1,
        );
        let first = if known - next < MAX_READ_AT_ONCE {
            next
        } else {
            known
        };
        let mut run = catalog::slots(&engine.storage, life)
            .run_through(first, known)
            .await?;
        let newest = run
            .pop()
            .ok_or_else(|| Error::internal("a run has no version"))?;
        run.into_iter()
            .for_each(|slot| engine.catalogs.offer(life, slot));
        Self::load(engine, life, newest, Some(self)).await
    }

    /// Accepts the newest state that a search from this one `found`, unless a cleanup may have
    /// freed slots and so ended the search early.
    pub(crate) async fn verify_newest(&self, found: Result<Self>, asked: Moment) -> Result<Self> {
        match found {
            Err(error) if !error.is_missing() => Err(error),
            // After a fence, the floors are worth knowing even if nothing depends on them yet.
            Ok(found)
                if self.is_recent() && found.projection().fence() == self.projection().fence() =>
            {
                found.confirm(asked);
                Ok(found)
            }
            _ => Box::pin(self.newest_under_floors()).await,
        }
    }

    /// `branch_replaced` if the life is gone, since its name may have another.
    async fn newest_under_floors(&self) -> Result<Self> {
        let (engine, life) = (self.engine(), self.projection().life());
        let read = async |floor: Option<u64>| {
            let gone = || Error::new(ErrorCode::BranchReplaced, "the branch was deleted");
            Self::search_newest(engine, life, floor.ok_or_else(gone)?, Some(self)).await
        };
        let (found, asked) = (engine.registry)
            .read_under_floors(|refs| refs.floor_version(life), read)
            .await?;
        found.confirm(asked);
        Ok(found)
    }

    /// Its result holds only if the floor is still the same afterwards.
    pub(crate) async fn search_newest(
        engine: &Arc<Engine>,
        life: LifeId,
        floor: u64,
        known: Option<&Self>,
    ) -> Result<(Self, Moment)> {
        let asked = engine.clock.moment();
        let found = match known.filter(|known| known.projection().version() >= floor) {
            Some(known) => known.probe().await?,
            None => {
                let newest = catalog::slots(&engine.storage, life)
                    .newest_since(floor)
                    .await?;
                Self::load(engine, life, newest, None).await?
            }
        };
        Ok((found, asked))
    }

    async fn probe(&self) -> Result<Self> {
        let (life, version) = (self.projection().life(), self.projection().version());
        let slots = catalog::slots(&self.engine().storage, life);
        match slots.newer_than(version).await? {
            Some(newest) => Self::load(self.engine(), life, newest, Some(self)).await,
            None => Ok(self.clone()),
        }
    }

    /// Notes that this version had no successor `at` that time, or later.
    pub(crate) fn confirm(&self, at: Moment) {
        *self.0.confirmed.lock() = Some(at);
    }

    /// Whether this was the newest version so recently that no cleanup can have freed the next
    /// slot. An empty slot then proves that there is no successor.
    pub(crate) fn is_recent(&self) -> bool {
        (self.0.confirmed.lock()).is_some_and(|at| self.engine().registry.is_recent(at))
    }

    /// Whether it was read as the head of its branch, and not by a commit's id.
    pub(crate) fn was_the_head(&self) -> bool {
        self.0.confirmed.lock().is_some()
    }

    /// Fails if cleanup may remove this state's files.
    pub(crate) async fn require_retained(&self) -> Result<()> {
        let registry = self.engine().registry.current().await?;
        Ok(registry
            .refs
            .require_retained(self.projection().state_ref())?)
    }

    /// Ensures that this state's files are stored, and that no cleanup which has begun removes
    /// them, so that another branch can refer to them. A later cleanup fences that branch first.
    pub(crate) async fn make_adoptable(&self) -> Result<()> {
        futures::try_join!(self.require_retained(), self.complete()).map(drop)
    }

    /// Turns a file that is missing into `expired`, if this state has expired.
    pub async fn explain<T>(&self, result: Result<T>) -> Result<T> {
        let (registry, state) = (&self.engine().registry, self.projection().state_ref());
        registry
            .judge(result, |refs| refs.require_retained(state))
            .await
    }
}
