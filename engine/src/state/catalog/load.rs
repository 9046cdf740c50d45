//! Reads the state at a stored catalog version, in one of two ways: a *fold* applies only the new
//! fragments to a known state, and a *scan* reads them all.

use std::sync::Arc;

use bytes::Bytes;
use ferryline_protocol::{ErrorCode, LifeId, Projection};

use super::cache::Catalogs;
use super::{Catalog, StoredVersion, slots};
use crate::error::{Error, Result};
use crate::store::storage::Object;
use crate::telemetry::REFRESHES;

/// A catalog, with the copy that its version carries.
type Loaded = (Catalog, Arc<[Object]>);

impl Catalog {
    /// Folds if the version only appends to `known`. In any doubt it falls back to a scan.
    pub async fn load(
        catalogs: &Catalogs,
        life: LifeId,
        mut slot: (u64, Bytes),
        known: Option<&Self>,
    ) -> Result<Loaded> {
        let storage = &catalogs.storage;
        if let Some(known) = known {
            match known.fold(catalogs, life, &slot).await {
                Ok(Some(folded)) => return check_fold(catalogs, life, &slot, folded).await,
                Ok(None) => {}
                Err(error) if error.code() == ErrorCode::Corrupt => {
                    tracing::warn!(%error, "a refresh falls back to the full scan");
                    // The bytes may have been damaged in transit, so read them again.
                    slot.1 = slots(storage, life).read(slot.0).await?;
                }
                Err(error) => return Err(error),
            }
        }
        metrics::counter!(REFRESHES, "path" => "full").increment(1);
        let stored = StoredVersion::decode(storage, life, &slot)?;
        let reduced = stored.reduce(None).await?;
        Ok(stored.into_catalog(reduced, catalogs))
    }

    /// The version after `before`, which costs no request if it carries its own fragment.
    pub async fn load_next(
        catalogs: &Catalogs,
        before: &Arc<Projection>,
        bytes: Bytes,
    ) -> Result<Loaded> {
        let stored = StoredVersion::decode(
            &catalogs.storage,
            before.life(),
            &(before.version() + 1, bytes),
        )?;
        let reduced = stored.follow(before).await?;
        Ok(stored.into_catalog(reduced, catalogs))
    }

    async fn fold(
        &self,
        catalogs: &Catalogs,
        life: LifeId,
        slot: &(u64, Bytes),
    ) -> Result<Option<Loaded>> {
        let stored = StoredVersion::decode(&catalogs.storage, life, slot)?;
        if !stored.appends_to(self) {
            return Ok(None);
        }
        let reduced = stored.reduce(Some(self)).await?;
        metrics::counter!(REFRESHES, "path" => "incremental").increment(1);
        Ok(Some(stored.into_catalog(reduced, catalogs)))
    }
}

/// Under `check_folds`, a scan of what is stored must give the same state.
async fn check_fold(
    catalogs: &Catalogs,
    life: LifeId,
    slot: &(u64, Bytes),
    folded: Loaded,
) -> Result<Loaded> {
    if catalogs.settings.check_folds {
        let stored = StoredVersion::decode(&catalogs.storage, life, slot)?;
        if stored.reduce(None).await?.newest != folded.0.projection {
            let commit = folded.0.projection.commit().id;
            return Err(Error::internal(format!(
                "a fold and a scan disagree at {commit}"
            )));
        }
    }
    Ok(folded)
}
