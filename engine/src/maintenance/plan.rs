//! Where a retention puts each life's floor. It takes a binary search, not a walk.

use chrono::{DateTime, TimeDelta, Utc};
use ferryline_protocol::{CleanupPlan, Floor, Result, Retention};
use futures::{StreamExt, TryStreamExt, stream};

use super::PARALLEL_LIVES;
use super::survey::{Span, Survey};
use crate::storage::missing;
use crate::{Engine, catalog, registry};

pub struct Planner<'a> {
    pub engine: &'a Engine,
    pub retention: &'a Retention,
    pub cutoff: DateTime<Utc>,
}

/// `length` before `time`, or as early as can be.
pub fn earlier(time: DateTime<Utc>, length: std::time::Duration) -> DateTime<Utc> {
    let earlier = TimeDelta::from_std(length)
        .ok()
        .and_then(|length| time.checked_sub_signed(length));
    earlier.unwrap_or(DateTime::<Utc>::MIN_UTC)
}

/// The first version in `range` that is `past` something, which all later ones are too.
async fn first_past<F: Future<Output = Result<bool>>>(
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

impl Planner<'_> {
    pub async fn plan(&self, survey: &Survey) -> Result<CleanupPlan> {
        let floor = async |span: &Span| {
            let now = survey
                .refs
                .floors
                .of(span.life)
                .unwrap_or(Floor::at_start(None));
            self.floor(span, now).await.map(|floor| (span.life, floor))
        };
        let floors: Vec<_> = survey.lives.iter().map(floor).collect();
        Ok(CleanupPlan {
            lives: stream::iter(floors)
                .buffered(PARALLEL_LIVES)
                .try_collect()
                .await?,
            oldest_registry: self.oldest_registry().await?,
            cutoff: self.cutoff,
        })
    }

    /// `None` if the whole life goes.
    pub async fn floor(&self, span: &Span, now: Floor) -> Result<Option<Floor>> {
        if self.retention.keeps_everything() {
            return Ok(Some(now));
        }
        let commit = |version| catalog::commit_at(&self.engine.storage, span.life, version);
        let (all, first_young) = (
            span.floor..span.newest.id.version() + 1,
            self.first_young(span).await?,
        );
        let by_age = match first_young {
            version if version == all.start => return Ok(Some(now)),
            version if version == all.end && span.name.is_none() => return Ok(None),
            version => commit(version - 1).await?.number + 1,
        };
        let keep = self.retention.keep.filter(|_| span.name.is_some());
        let by_count = (span.newest.number + 1).saturating_sub(keep.unwrap_or(1).max(1));
        // The last version with the oldest commit as its head has it in the fewest files.
        let oldest = by_age.min(by_count);
        let is_newer = async |version| Ok(commit(version).await?.number > oldest);
        let version = first_past(all.start + 1..all.end, is_newer).await? - 1;
        Ok(Some(Floor {
            version,
            head: Some(commit(version).await?.head()?),
        }))
    }

    /// The first version that is kept for its age, by the store's own clock.
    async fn first_young(&self, span: &Span) -> Result<u64> {
        let (storage, all) = (
            &self.engine.storage,
            span.floor..span.newest.id.version() + 1,
        );
        let Some(age) = self.retention.older_than.filter(|age| !age.is_zero()) else {
            return Ok(all.end);
        };
        let is_young = async |version| {
            let path = catalog::slots(storage, span.life).path(version);
            Ok(storage
                .written_before(&path)
                .await?
                .ok_or_else(|| missing(&path))?
                > earlier(self.cutoff, age))
        };
        first_past(all, is_young).await
    }

    /// The newest registry version that is older than the safety window. It stays, so that a
    /// listing finds a real version however much is deleted while it runs.
    async fn oldest_registry(&self) -> Result<u64> {
        let (slots, safe) = (
            registry::slots(&self.engine.storage),
            earlier(self.cutoff, self.engine.safety_window),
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
