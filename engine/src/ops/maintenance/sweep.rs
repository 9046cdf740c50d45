//! Lists a store's objects, and tells which of them nothing needs.

use std::collections::HashSet;

use chrono::{DateTime, TimeDelta, Utc};
use ferryline_protocol::{Fingerprint, LifeId, Refs, TableId};
use futures::stream::{self, BoxStream, StreamExt};
use object_store::ObjectMeta;
use object_store::path::Path;

use super::{PathHash, marks_of};
use crate::error::Result;
use crate::state::catalog;
use crate::store::folders;
use crate::store::registry::slots as registry_slots;
use crate::store::storage::{CHECK_PREFIX, INDEX_FOLDER, Storage};

/// What an object is, by its name. An object with a name that Ferryline never gives is left alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A table's file or a catalog fragment.
    File,
    CatalogVersion(LifeId, u64),
    RegistryVersion(u64),
    /// A trace, the note of a hand-out, a reading of the clock or a marker for a turn.
    Auxiliary,
    /// A peer's entry, or the object of a create-if-absent check. Its owner removes it, unless it
    /// crashes. Deleting the latter during the check would let a second create succeed.
    Owned,
}

impl Kind {
    pub fn of(storage: &Storage, path: &Path) -> Option<Self> {
        let parts: Vec<&str> = path.as_ref().split('/').collect();
        let is_ours = |folder, extension| {
            let pairs = [
                ("data", "lance"),
                ("_versions", "manifest"),
                ("_deletions", "bin"),
                ("_keys", "keys"),
                ("_keys", "index"),
                ("_origins", "origins"),
                ("_sums", "sums"),
            ];
            pairs.contains(&(folder, extension))
        };
        match parts[..] {
            [folders::TABLES, id, folder, _] if is_ours(folder, path.extension()?) => {
                id.parse::<TableId>().ok().map(|_| Self::File)
            }
            [folders::TABLES, id, INDEX_FOLDER, _, _, ..] => {
                id.parse::<TableId>().ok().map(|_| Self::File)
            }
            [folders::CATALOGS, life, "data", _] => life.parse::<LifeId>().ok().map(|_| Self::File),
            [folders::CATALOGS, life, "_versions", _] => {
                let life = life.parse().ok()?;
                Some(Self::CatalogVersion(
                    life,
                    catalog::slots(storage, life).version_of(path)?,
                ))
            }
            [folders::CLEANUP, name] if name.starts_with(CHECK_PREFIX) => Some(Self::Owned),
            [folders::PEERS, key] => key.parse::<Fingerprint>().ok().map(|_| Self::Owned),
            [folders::CATALOGS, _, "_turns", _]
            | [folders::REGISTRY, "_turns", _]
            | [folders::CLEANUP, ..] => Some(Self::Auxiliary),
            [folders::REGISTRY, _] => registry_slots(storage)
                .version_of(path)
                .map(Self::RegistryVersion),
            _ => None,
        }
    }
}

/// Every object of the store.
pub fn list(storage: &Storage) -> BoxStream<'_, Result<(Kind, ObjectMeta)>> {
    let folders = [
        folders::TABLES,
        folders::CATALOGS,
        folders::CLEANUP,
        folders::PEERS,
        folders::REGISTRY,
    ];
    let objects = stream::iter(folders).flat_map(|folder| storage.list(&folder.into()));
    let known = |object: ObjectMeta| Some((Kind::of(storage, &object.location)?, object));
    objects
        .filter_map(move |object| std::future::ready(object.map(known).transpose()))
        .boxed()
}

pub struct Judge<'a> {
    pub refs: &'a Refs,
    pub marks: HashSet<PathHash>,
    pub cutoff: DateTime<Utc>,
    /// The cutoff, less the safety window.
    pub safe: DateTime<Utc>,
}

#[derive(PartialEq)]
pub enum Verdict {
    Keep,
    /// Nothing needs it, but deleting it now would free a slot that a paused writer might fill.
    Wait,
    Remove,
}

impl Judge<'_> {
    pub fn judge(&self, kind: Kind, object: &ObjectMeta) -> Verdict {
        let is_retained = match kind {
            Kind::CatalogVersion(life, version) => self
                .refs
                .floor_version(life)
                .is_some_and(|floor| version >= floor),
            Kind::RegistryVersion(version) => version >= self.refs.floors.oldest_registry,
            Kind::Owned => self.cutoff - object.last_modified < TimeDelta::days(1),
            Kind::File | Kind::Auxiliary => false,
        };
        if is_retained
            || object.last_modified >= self.cutoff
            || marks_of(&object.location).any(|mark| self.marks.contains(&mark))
        {
            Verdict::Keep
        } else if kind == Kind::File || object.last_modified < self.safe {
            Verdict::Remove
        } else {
            Verdict::Wait
        }
    }
}
