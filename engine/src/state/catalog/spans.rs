//! The versions that each life retains.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use ferryline_protocol::{Commit, CommitKind, LifeId, Refs};
use futures::{StreamExt, TryStreamExt, stream};

use super::{newest_commit, slots, stored_lives};
use crate::error::Result;
use crate::store::folders;
use crate::store::storage::Storage;

const PARALLEL_LIVES: usize = 64;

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

/// Every life that `refs` retain, with the name that leads to it.
pub async fn retained_lives(
    storage: &Storage,
    refs: &Refs,
) -> Result<BTreeMap<LifeId, Option<String>>> {
    let unnamed = match refs.floors.cleanups {
        0 => stored_lives(storage).await?,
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
    storage: &Storage,
    refs: &Refs,
    life: LifeId,
    name: Option<String>,
) -> Result<Option<Span>> {
    let (floor, slots) = (refs.floor_version(life).unwrap_or(1), slots(storage, life));
    let may_be_stray = name.is_none() && refs.floors.cleanups == 0;
    if may_be_stray && slots.highest_listed().await? < 2 {
        return Ok(None);
    }
    let newest = newest_commit(storage, life, floor).await?;
    let has_ended = newest.kind == CommitKind::Tombstone;
    Ok((has_ended || name.is_some()).then(|| Span {
        life,
        floor,
        name: name.filter(|_| !has_ended),
        newest,
    }))
}

/// Each life goes up to a version that was its newest during this call.
pub async fn spans(storage: &Storage, refs: &Refs) -> Result<Vec<Span>> {
    let lives = retained_lives(storage, refs).await?.into_iter();
    let spans = Vec::from_iter(lives.map(|(life, name)| span(storage, refs, life, name)));
    let spans: Vec<_> = stream::iter(spans)
        .buffered(PARALLEL_LIVES)
        .try_collect()
        .await?;
    Ok(spans.into_iter().flatten().collect())
}

/// Has a view take the newest version of every named life from one listing of all the catalogs.
pub async fn assume_listed(storage: &Storage, refs: &Refs) -> Result<()> {
    let named = refs
        .branches("")
        .into_iter()
        .map(|(_, life)| slots(storage, life.id));
    let mut newest: HashMap<String, _> = named
        .map(|slots| (slots.folder.to_string(), (slots, 0)))
        .collect();
    let mut listing = storage.list(&folders::CATALOGS.into());
    while let Some(object) = listing.try_next().await? {
        let folder = object
            .location
            .as_ref()
            .rsplit_once('/')
            .unwrap_or_default()
            .0;
        if let Some((slots, highest)) = newest.get_mut(folder) {
            *highest = slots
                .version_of(&object.location)
                .unwrap_or(0)
                .max(*highest);
        }
    }
    storage.assume_newest(
        newest
            .into_values()
            .map(|(slots, highest)| (slots.folder, highest))
            .collect(),
    );
    Ok(())
}
