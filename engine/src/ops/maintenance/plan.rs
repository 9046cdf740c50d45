//! Finds each life's new floor under a retention policy, by binary search over its versions.

use std::time::Duration;

use chrono::{DateTime, Utc};
use ferryline_protocol::{CleanupPlan, Floor, LifeId, Refs, Retention, When};
use futures::{StreamExt, TryStreamExt, stream};

use super::PARALLEL_LIVES;
use super::survey::Survey;
use crate::error::{Error, Result};
use crate::state::catalog::{self, Span, first_past};
use crate::state::engine::Engine;
use crate::store::registry;

/// What a cleanup is asked to do.
#[derive(Debug, Clone, Default)]
pub struct CleanupScope {
    /// What to keep.
    pub retention: Retention,
    /// The only branch whose history may go.
    pub branch: Option<String>,
    /// Whether to write nothing.
    pub dry_run: bool,
}

pub struct Planner<'a> {
    pub engine: &'a Engine,
    pub retention: &'a Retention,
    /// The only life whose history may go.
    pub only: Option<LifeId>,
    pub cutoff: DateTime<Utc>,
}

impl Planner<'_> {
    pub async fn plan(&self, survey: &Survey) -> Result<CleanupPlan> {
        let (refs, mut plan) = (&survey.refs, CleanupPlan::default());
        let consumed = refs.consumed_versions();
        let floor = async |span: &Span| {
            let now = refs.floors.of(span.life).unwrap_or(Floor::at_start(None));
            let is_let_go = span
                .name
                .as_ref()
                .is_some_and(|name| self.lets_go(refs, name));
            let floor = self
                .floor_of_life(span, now, consumed.get(&span.life))
                .await?;
            Ok::<_, Error>((span.life, floor.filter(|_| !is_let_go)))
        };
        let floors = stream::iter(Vec::from_iter(survey.lives.iter().map(floor)));
        plan.lives = floors.buffered(PARALLEL_LIVES).try_collect().await?;
        plan.consumed = consumed;
        for (stretch, span) in refs.floors.stretches.iter().zip(&survey.stretches) {
            let life = survey.lives.iter().find(|life| life.life == span.life);
            let counted = life.and_then(|life| self.oldest_counted(life));
            plan.stretches.push((
                *stretch,
                self.floor(span, stretch.floor, counted, self.retention.older_than)
                    .await?,
            ));
        }
        let tags = refs.tags("").into_iter().map(|tag| tag.name);
        plan.tags = tags.filter(|name| self.lets_go(refs, name)).collect();
        // A backup's first registry version tells which store it is of.
        if refs.backup.is_none() {
            plan.oldest_registry = self.oldest_registry().await?;
        }
        // Trimming one branch does not put off the store's own next cleanup.
        plan.cutoff = self
            .only
            .map_or(self.cutoff, |_| refs.floors.began.unwrap_or_default());
        Ok(plan)
    }

    /// Whether only a backup still has this name, and has had it for long enough.
    fn lets_go(&self, refs: &Refs, name: &str) -> bool {
        let ages = self.retention.older_than.zip(refs.leftovers.get(name));
        self.only.is_none()
            && ages.is_some_and(|(age, since)| *since <= When::Ago(age).time(self.cutoff))
    }

    /// The number of the oldest commit that stays for being among its branch's newest.
    fn oldest_counted(&self, span: &Span) -> Option<u64> {
        let keep = self.retention.keep.unwrap_or(1).max(1);
        (span.name.as_ref()).map(|_| (span.newest.number + 1).saturating_sub(keep))
    }

    /// `None` if the whole life goes. Its slowest consumer has `consumed` it up to that version.
    pub async fn floor_of_life(
        &self,
        span: &Span,
        now: Floor,
        consumed: Option<&u64>,
    ) -> Result<Option<Floor>> {
        let counted = self.oldest_counted(span);
        let wanted = self
            .floor(span, now, counted, self.retention.older_than)
            .await?;
        let is_passed = |consumed: &&u64| wanted.is_some_and(|floor| floor.version > **consumed);
        let Some(consumed) = consumed.filter(is_passed) else {
            return Ok(wanted);
        };
        let read = catalog::commit_at(&self.engine.storage, span.life, *consumed).await?;
        let (unread, recent) = futures::try_join!(
            self.floor(span, now, Some(read.number), None),
            self.floor(
                span,
                now,
                Some(span.newest.number),
                Some(self.engine.settings.retention.max_consumer_lag)
            ),
        )?;
        let held = unread
            .into_iter()
            .chain(recent)
            .max_by_key(|floor| floor.version);
        Ok(wanted
            .into_iter()
            .chain(held)
            .min_by_key(|floor| floor.version))
    }

    /// `None` if the whole span goes. The commits from the number `counted` on stay, and so does
    /// whatever was the head within `age`.
    async fn floor(
        &self,
        span: &Span,
        now: Floor,
        counted: Option<u64>,
        age: Option<Duration>,
    ) -> Result<Option<Floor>> {
        if self.retention.keeps_everything() || self.only.is_some_and(|only| only != span.life) {
            return Ok(Some(now));
        }
        let commit = |version| catalog::commit_at(&self.engine.storage, span.life, version);
        let counted = counted.filter(|oldest| *oldest <= span.newest.number);
        let first_young = self.first_young(span, age).await?;
        if first_young == span.floor {
            return Ok(Some(now));
        } else if first_young > span.newest.id.version() && counted.is_none() {
            return Ok(None);
        }
        // The version before the first one within the age was still the branch's state during that
        // time, so it stays. Of the versions whose head is the oldest counted commit, the last is
        // the most compacted.
        let is_newer =
            async |version| Ok(commit(version).await?.number > counted.unwrap_or(u64::MAX));
        let version = first_past(span.floor + 1..first_young, is_newer).await? - 1;
        Ok(Some(Floor {
            version,
            head: Some(commit(version).await?.head()?),
        }))
    }

    /// The first version that is kept for its age, by the store's own clock.
    async fn first_young(&self, span: &Span, age: Option<Duration>) -> Result<u64> {
        let (storage, all) = (
            &self.engine.storage,
            span.floor..span.newest.id.version() + 1,
        );
        let Some(age) = age.filter(|age| !age.is_zero()) else {
            return Ok(all.end);
        };
        let is_young = async |version| {
            let path = catalog::slots(storage, span.life).path(version);
            Ok(storage
                .written_before(&path)
                .await?
                .ok_or_else(|| Error::missing(&path))?
                > When::Ago(age).time(self.cutoff))
        };
        first_past(all, is_young).await
    }

    /// The newest registry version that is older than the safety window. It stays, so that a
    /// listing finds a real version however much is deleted while it runs.
    async fn oldest_registry(&self) -> Result<u64> {
        let (slots, safe) = (
            registry::slots(&self.engine.storage),
            When::Ago(self.engine.registry.safety_window).time(self.cutoff),
        );
        let old = self
            .engine
            .storage
            .list(&slots.folder)
            .try_fold(0, async |newest, object| {
                let version = slots
                    .version_of(&object.location)
                    .filter(|_| object.last_modified < safe);
                Ok(version.unwrap_or(0).max(newest))
            });
        old.await
    }
}
