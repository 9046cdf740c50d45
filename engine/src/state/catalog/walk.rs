//! Reads a life's versions one after another, bypassing the caches.

use std::ops::RangeInclusive;

use ferryline_protocol::{LifeId, Pin};
use futures::stream::{self, BoxStream, StreamExt};
use object_store::path::Path;

use super::load::Source;
use super::{Catalog, StoredVersion};
use crate::error::{Error, Result};
use crate::store::storage::Storage;
use crate::tables::table::{Contents, Files, Table};

const READAHEAD: usize = 32;

pub struct Walk<'a> {
    storage: &'a Storage,
    fetches: BoxStream<'a, Result<StoredVersion>>,
    /// The last state, and the catalog fragments that gave it.
    before: Option<(Catalog, Vec<Path>)>,
}

/// One version.
pub struct Step {
    pub catalog: Catalog,
    /// Its own object, and in format 1 the catalog fragments that it lists.
    pub objects: Vec<Path>,
    /// The pins that the step before lacked.
    pub new_pins: Vec<Pin>,
}

impl<'a> Walk<'a> {
    pub fn new(storage: &'a Storage, life: LifeId, versions: RangeInclusive<u64>) -> Self {
        let fetch = move |version| StoredVersion::read(storage, life, version);
        Self {
            storage,
            fetches: stream::iter(versions)
                .map(fetch)
                .buffered(READAHEAD)
                .boxed(),
            before: None,
        }
    }

    /// It can go on after an error.
    pub async fn next(&mut self) -> Option<Result<Step>> {
        let stored = self.fetches.next().await?;
        Some(self.step(stored).await)
    }

    async fn step(&mut self, stored: Result<StoredVersion>) -> Result<Step> {
        let ((before, folded), stored) = (self.before.take().unzip(), stored?);
        let objects = stored.objects();
        if let (Some(folded), [_, kept @ .., _]) = (folded, &objects[..])
            && !kept.is_empty()
            && kept != folded
        {
            let fault = "it does not follow the version before it";
            return Err(Error::corrupt(&stored.path, fault).or_missing());
        }
        let (storage, cache) = (self.storage, None);
        let catalog = Source { storage, cache }
            .state(&stored, before.as_ref())
            .await?;
        let is_new = |pin: &&Pin| {
            (before.as_ref()).is_none_or(|before| before.projection.pin(pin.table) != Some(pin))
        };
        self.before = Some((catalog.clone(), objects[1..].to_vec()));
        Ok(Step {
            new_pins: catalog.projection.pins().filter(is_new).copied().collect(),
            objects,
            catalog,
        })
    }
}

impl Step {
    /// One of its tables. The base is read from the store, unless an `earlier` version has it.
    pub async fn table(&self, files: &Files, pin: Pin, earlier: Option<&Table>) -> Result<Table> {
        let def = self.catalog.projection.tables().get(pin.table);
        let def = def.ok_or_else(|| Error::corrupt("the catalog", "a pin has no type"))?;
        let tail = self.catalog.tails.as_ref().map(|tails| tails.of(pin.table));
        let base = Contents::read(files, &pin);
        Table::open(def, (pin, tail.unwrap_or_default()), earlier, base).await
    }
}
