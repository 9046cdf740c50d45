//! A life's catalog: one version for each commit, which holds its rows and its deltas.

mod cache;
mod format_1;
mod load;
mod rows;
mod spans;
mod stored;
mod tails;
mod version;
mod walk;

use std::sync::Arc;

use bytes::Bytes;
use ferryline_protocol::{CatalogRow, Commit, CommitId, LifeId, Projection};

pub use cache::{Catalogs, KnownCommit};
pub use spans::{Span, assume_listed, retained_lives, span, spans};
pub use stored::StoredVersion;
pub use tails::Tails;
pub use version::{Authorship, Forwarded, Puts, Version, WrittenKeys};
pub use walk::{Step, Walk};

use crate::error::{Error, Result};
use crate::store::folders;
use crate::store::storage::{Object, Slots, Storage};

pub fn slots(storage: &Storage, life: LifeId) -> Slots<'_> {
    Slots {
        storage,
        folder: folders::of_life(life).join("_versions"),
        extension: "manifest",
    }
}

/// Every life that has a folder.
pub async fn stored_lives(storage: &Storage) -> Result<Vec<LifeId>> {
    let names = storage.names_in(Some(&folders::CATALOGS.into())).await?;
    Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
}

/// A life's newest commit, without the state that it leads to.
pub async fn newest_commit(storage: &Storage, life: LifeId, floor: u64) -> Result<Commit> {
    let newest = slots(storage, life).newest_since(floor).await?;
    StoredVersion::decode(storage, life, newest)?.commit().await
}

/// Binary search for the first version in `range` for which `past` holds. It must hold for all
/// later ones too.
pub async fn first_past<F: Future<Output = Result<bool>>>(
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

/// The commit of a version that exists.
pub async fn commit_at(storage: &Storage, life: LifeId, version: u64) -> Result<Commit> {
    StoredVersion::read(storage, life, version)
        .await?
        .commit()
        .await
}

/// The name that a life was created with, if it is a fork.
pub async fn name_of(storage: &Storage, life: LifeId) -> Result<Option<String>> {
    match slots(storage, life).get(1).await? {
        Some(bytes) => {
            StoredVersion::decode(storage, life, (1, bytes))?
                .name()
                .await
        }
        None => Ok(None),
    }
}

/// Makes sure that a commit which another process made survives a power loss.
pub async fn make_durable(storage: &Storage, commit: CommitId) -> Result<()> {
    let version = slots(storage, commit.life()).path(commit.version());
    storage.sync_folders([&version]).await
}

/// The state at one catalog version.
#[derive(Clone)]
pub struct Catalog {
    pub projection: Arc<Projection>,
    /// Absent if it was folded from a cached state, which has none.
    pub tails: Option<Tails>,
    /// The objects that a version of format 1 has a copy of.
    pub carried: Arc<[Object]>,
}

/// What a commit adds to its branch.
#[derive(Default)]
pub struct Addition {
    pub rows: Vec<CatalogRow>,
    /// Those of all the tables afterwards.
    pub tails: Tails,
    pub authorship: Vec<Authorship>,
    pub forwarded: Vec<Forwarded>,
    /// Present if it lands a checkpoint, which was cut at that version.
    pub cut: Option<u64>,
}

/// A catalog version that is ready to be sent, and the state that it gives.
pub struct Encoded {
    pub catalog: Catalog,
    pub version: Arc<Version>,
    pub bytes: Bytes,
}

impl Catalog {
    /// The one rule for a version, at its publisher and at every reader. `None` if it does not
    /// follow `before`.
    fn follow(before: Option<&Self>, version: &Version) -> Option<Self> {
        let previous = before.map(|before| before.projection.commit().id.nonce());
        if previous.is_some_and(|previous| previous != version.previous) {
            return None;
        }
        let before = before.filter(|_| !version.is_a_checkpoint());
        let state = Projection::reduce(before.map(|before| &*before.projection), &version.rows);
        let state = state
            .ok()
            .filter(|state| state.checkpoint() == version.checkpoint)?;
        let tails = match before.map(|before| &before.tails) {
            None => Some(Tails::default().then(&state, &version.deltas)?),
            Some(Some(tails)) => Some(tails.then(&state, &version.deltas)?),
            Some(None) => None,
        };
        Some(Self {
            projection: Arc::new(state.stored_in(version.bytes)),
            tails,
            carried: Arc::default(),
        })
    }

    /// The version after `before`, or version 1. The first of format 2 is a checkpoint too, and so is
    /// one that swaps tables and leaves no tail: none would follow it and let their old files go.
    pub fn encode_next(
        before: Option<(&Arc<Projection>, &Tails)>,
        addition: Addition,
    ) -> Result<Encoded> {
        let Addition {
            mut rows,
            tails,
            authorship,
            forwarded,
            cut,
        } = addition;
        let state = Projection::reduce(before.map(|(state, _)| &**state), &rows)?;
        let swaps_tables = |(before, _): (&Arc<Projection>, _)| !before.pins().eq(state.pins());
        let is_plain = !state.has_a_tail() && before.is_some_and(swaps_tables);
        let cut = cut.or(is_plain.then(|| state.version()));
        let starts_afresh = cut.is_some() || state.checkpoint() == 0 || before.is_none();
        if starts_afresh && !state.is_a_checkpoint() {
            rows = state.checkpoint_rows(cut.unwrap_or(state.version() - 1));
        }
        let known = before
            .filter(|_| !starts_afresh)
            .map(|(state, tails)| (&**state, tails));
        let mut version = Version {
            commit: state.commit().id,
            checkpoint: known.map_or(state.version(), |_| state.checkpoint()),
            previous: before.map_or(0, |(state, _)| state.commit().id.nonce()),
            deltas: tails.since(&state, known),
            rows,
            authorship,
            forwarded,
            bytes: 0,
        };
        let bytes = version.encode()?;
        let before = before.map(|(state, tails)| Self {
            projection: state.clone(),
            tails: Some(tails.clone()),
            carried: Arc::default(),
        });
        let catalog = Self::follow(before.as_ref(), &version);
        Ok(Encoded {
            catalog: catalog.ok_or_else(|| Error::internal("a commit does not follow its head"))?,
            version: Arc::new(version),
            bytes,
        })
    }
}
