//! Named consumers of the feed. Their cursors are in the registry, beside the floors, so one edit
//! orders a cursor and a cleanup.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::text::{quoted, suggest};
use crate::{
    Error, ErrorCode, FeedCursor, FeedPlace, Floors, LifeId, Refs, Result, check_ref_name,
};

const MAX_CONSUMERS: usize = 1024;
const MAX_NAME_BYTES: usize = 256;

/// Each consumer's cursor, by its branch and its name.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Cursors(BTreeMap<String, BTreeMap<String, FeedCursor>>);

/// Names one consumer.
#[derive(Debug, Clone)]
pub struct ConsumerName {
    /// The branch that it reads.
    pub branch: String,
    /// Its own name.
    pub name: String,
}

/// A named reader of a branch's feed, and how far behind it is.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Consumer {
    /// Its name, which is one of its own on each branch.
    pub name: String,
    /// The branch that it reads.
    pub branch: String,
    /// Where it goes on.
    pub cursor: FeedCursor,
    /// How many commits it has not read. Null if it cannot go on.
    pub lag_commits: Option<u64>,
    /// The age of the oldest of them, or 0. Null if it cannot go on.
    pub lag_ms: Option<u64>,
    /// The code that its next page would fail with: `expired`, `not_found` or `branch_replaced`.
    pub error: Option<&'static str>,
}

impl Consumer {
    /// `lag` is in commits and in milliseconds.
    pub fn new(id: ConsumerName, cursor: FeedCursor, lag: Result<(u64, u64), ErrorCode>) -> Self {
        let (lag_commits, lag_ms) = lag.ok().unzip();
        Self {
            name: id.name,
            branch: id.branch,
            cursor,
            lag_commits,
            lag_ms,
            error: lag.err().map(ErrorCode::as_str),
        }
    }
}

impl ConsumerName {
    /// Refuses a name that no branch could have, or a long one.
    pub fn new(branch: &str, name: &str) -> Result<Self> {
        if name.len() > MAX_NAME_BYTES {
            let message = format!("a consumer's name is longer than {MAX_NAME_BYTES} bytes");
            return Err(Error::new(ErrorCode::TooLarge, message).with_hint("shorten it"));
        }
        check_ref_name(name).map(|()| Self {
            branch: branch.to_owned(),
            name: name.to_owned(),
        })
    }
}

impl Cursors {
    /// Whether there is no consumer.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One consumer's cursor.
    pub fn get(&self, id: &ConsumerName) -> Result<FeedCursor> {
        let of_branch = self.0.get(&id.branch);
        of_branch
            .and_then(|all| all.get(&id.name))
            .copied()
            .ok_or_else(|| {
                let message = format!(
                    "the branch {} has no consumer {}",
                    quoted(&id.branch),
                    quoted(&id.name)
                );
                let others = of_branch
                    .into_iter()
                    .flat_map(BTreeMap::keys)
                    .map(String::as_str);
                Error::new(ErrorCode::NotFound, message)
                    .with_hint(suggest(&id.name, others))
                    .with("consumer", &*id.name)
            })
    }

    /// All of them, by branch and name.
    pub fn iter(&self) -> impl Iterator<Item = (ConsumerName, FeedCursor)> {
        self.0.iter().flat_map(|(branch, all)| {
            all.iter().map(|(name, cursor)| {
                (
                    ConsumerName {
                        branch: branch.clone(),
                        name: name.clone(),
                    },
                    *cursor,
                )
            })
        })
    }

    pub(crate) fn remove(&mut self, id: &ConsumerName) -> Result<()> {
        self.get(id)?;
        self.0
            .entry(id.branch.clone())
            .or_default()
            .remove(&id.name);
        self.0.retain(|_, all| !all.is_empty());
        Ok(())
    }
}

impl Refs {
    /// For each life, the version of its slowest consumer that can still go on.
    pub fn consumed_versions(&self) -> BTreeMap<LifeId, u64> {
        let mut slowest = BTreeMap::new();
        for (id, cursor) in self.consumers.iter() {
            let FeedPlace { life, version, .. } = cursor.into();
            if let Some(version) = self.floors.resumed_at(life, version)
                && self.life(&id.branch) == Some(life)
            {
                let known = slowest.entry(life).or_insert(version);
                *known = version.min(*known);
            }
        }
        slowest
    }

    /// The consumers that could go on under the floors of `before`, and cannot under these.
    pub fn expired_consumers(&self, before: &Floors) -> Vec<String> {
        let has_expired = |(id, cursor): &(ConsumerName, FeedCursor)| {
            let FeedPlace { life, version, .. } = (*cursor).into();
            self.life(&id.branch) == Some(life)
                && before.resumed_at(life, version).is_some()
                && self.floors.resumed_at(life, version).is_none()
        };
        self.consumers
            .iter()
            .filter(has_expired)
            .map(|(id, _)| id.name)
            .collect()
    }

    /// Returns whether anything differs.
    pub(crate) fn set_cursor(
        &mut self,
        id: &ConsumerName,
        cursor: FeedCursor,
        only_if_new: bool,
    ) -> Result<bool> {
        let FeedPlace { life, version, .. } = cursor.into();
        match self.consumers.get(id) {
            Ok(stored) if only_if_new || stored == cursor => return Ok(false),
            Err(_) if self.consumers.iter().count() >= MAX_CONSUMERS => {
                let message = format!("the store has {MAX_CONSUMERS} consumers already");
                return Err(Error::new(ErrorCode::TooLarge, message).with_hint("delete some"));
            }
            _ => {}
        }
        self.floors
            .resumed_at(life, version)
            .ok_or_else(|| self.floors.expired(life, "that place in the feed"))?;
        self.consumers
            .0
            .entry(id.branch.clone())
            .or_default()
            .insert(id.name.clone(), cursor);
        Ok(true)
    }
}
