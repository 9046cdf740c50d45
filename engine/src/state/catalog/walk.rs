//! Reads a life's versions one after another, bypassing the caches.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use ferryline_protocol::{LifeId, Pin, Projection};
use futures::stream::{self, BoxStream, StreamExt};
use object_store::path::Path;

use super::{StoredVersion, slots};
use crate::error::{Error, Result};
use crate::store::storage::{Object, Storage};

const READAHEAD: usize = 32;

pub struct Walk<'a> {
    storage: &'a Storage,
    life: LifeId,
    fetches: BoxStream<'a, (u64, Result<Bytes>)>,
    /// The last state, and the fragments that gave it.
    before: Option<(Arc<Projection>, Vec<Path>)>,
}

/// One version.
pub struct Step {
    pub state: Arc<Projection>,
    /// Its own object, and the catalog fragments that it lists.
    pub objects: Vec<Path>,
    pub carried: Arc<[Object]>,
    /// The pins that the step before lacked.
    pub new_pins: Vec<Pin>,
}

impl<'a> Walk<'a> {
    pub fn new(storage: &'a Storage, life: LifeId, versions: RangeInclusive<u64>) -> Self {
        let fetch =
            move |version| async move { (version, slots(storage, life).read(version).await) };
        let fetches = stream::iter(versions)
            .map(fetch)
            .buffered(READAHEAD)
            .boxed();
        Self {
            storage,
            life,
            fetches,
            before: None,
        }
    }

    /// It can go on after an error.
    pub async fn next(&mut self) -> Option<Result<Step>> {
        let (version, bytes) = self.fetches.next().await?;
        Some(self.step(version, bytes).await)
    }

    async fn step(&mut self, version: u64, bytes: Result<Bytes>) -> Result<Step> {
        let (before, folded) = self.before.take().unzip();
        let stored = StoredVersion::decode(self.storage, self.life, &(version, bytes?))?;
        let objects = stored.objects()?;
        if let (Some(folded), [_, kept @ .., _]) = (folded, &objects[..])
            && !kept.is_empty()
            && kept != folded
        {
            return Err(
                Error::corrupt(&objects[0], "it does not follow the version before it")
                    .or_missing(),
            );
        }
        let state = match &before {
            Some(before) => stored.follow(before).await?.newest,
            None => stored.reduce(None).await?.newest,
        };
        let is_new = |pin: &&Pin| {
            before
                .as_ref()
                .is_none_or(|before| before.pin(pin.table) != Some(pin))
        };
        self.before = Some((state.clone(), objects[1..].to_vec()));
        Ok(Step {
            new_pins: state.pins().filter(is_new).copied().collect(),
            objects,
            carried: stored.carried(),
            state,
        })
    }
}

/// One version's own object and its catalog fragments, without reading those.
pub async fn objects_of(storage: &Storage, life: LifeId, version: u64) -> Result<Vec<Path>> {
    let bytes = slots(storage, life).read(version).await?;
    StoredVersion::decode(storage, life, &(version, bytes))?.objects()
}
