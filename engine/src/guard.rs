//! Reading beside cleanup. It frees the slots of old versions, so an empty slot proves nothing by
//! itself, and a full one may hold what a paused writer put there long after its time.

use std::sync::Arc;

use ferryline_protocol::{CommitId, Error, ErrorCode, LifeId, Refs, Result};

use crate::ambient::Moment;
use crate::{Engine, Snapshot, catalog, folders};

/// How many cleanups one call outlasts before it gives up.
pub const MAX_CLEANUPS: usize = 16;

impl Engine {
    /// Reads under the floors as they are known, and again if what that rests on has changed
    /// by the time it is done. It costs one request more than the read.
    pub(crate) async fn undisturbed<B: PartialEq + Clone, T, F: Future<Output = Result<T>>>(
        &self,
        basis: impl Fn(&Refs) -> B,
        read: impl Fn(B) -> F,
    ) -> Result<T> {
        let mut before = basis(&self.registry.known().refs);
        for _ in 0..MAX_CLEANUPS {
            let result = read(before.clone()).await;
            if result.as_ref().is_err_and(|error| {
                matches!(
                    error.code(),
                    ErrorCode::Unavailable | ErrorCode::Misconfigured
                )
            }) {
                return result;
            }
            let after = basis(&self.current_registry().await?.refs);
            if after == before {
                return result;
            }
            before = after;
        }
        Err(Error::unavailable(
            "cleanups kept beginning during the read",
        ))
    }

    /// The newest state of a life, which `known` may help to find. `branch_replaced` if the life
    /// is gone, since its name may have another.
    pub(crate) async fn newest_state(
        self: &Arc<Self>,
        life: LifeId,
        known: Option<&Snapshot>,
    ) -> Result<Snapshot> {
        let read = async |floor: Option<u64>| {
            let floor = floor
                .ok_or_else(|| Error::new(ErrorCode::BranchReplaced, "the branch was deleted"))?;
            self.search_newest(life, floor, known).await
        };
        let (found, asked) = self.undisturbed(|refs| floor_of(refs, life), read).await?;
        found.confirm(asked);
        Ok(found)
    }

    /// Its result holds only if the floor is still the same afterwards.
    pub(crate) async fn search_newest(
        self: &Arc<Self>,
        life: LifeId,
        floor: u64,
        known: Option<&Snapshot>,
    ) -> Result<(Snapshot, Moment)> {
        let asked = self.ambient.moment();
        let found = match known.filter(|known| known.projection().version() >= floor) {
            Some(known) => known.probe().await?,
            None => {
                let newest = catalog::slots(&self.storage, life)
                    .newest_since(floor)
                    .await?;
                Snapshot::load(self, life, newest, None).await?
            }
        };
        Ok((found, asked))
    }

    /// Fails unless a commit's slot has never been freed.
    pub(crate) async fn require_above_floor(&self, id: CommitId) -> Result<()> {
        let registry = self
            .current_registry()
            .await
            .map_err(|cause| Error::in_doubt(id, cause))?;
        match floor_of(&registry.refs, id.life()).is_some_and(|floor| floor <= id.version()) {
            true => Ok(()),
            false => Err(Error::in_doubt(
                id,
                "its writer was paused while cleanup passed its place",
            )
            .with_hint("send the write again with the same idempotency key, or read the rows")),
        }
    }

    /// If such a file is at fault though it is there, cleanup is not to blame.
    pub(crate) async fn has_table_file(&self, object: Option<&str>) -> Result<bool> {
        match object.filter(|object| object.starts_with(folders::TABLES) && object.contains('.')) {
            Some(object) => self.storage.exists(&object.into()).await,
            None => Ok(false),
        }
    }

    /// How many cleanups have begun.
    pub async fn current_cleanups(&self) -> Result<u64> {
        Ok(self.current_registry().await?.refs.floors.cleanups)
    }

    /// How many cleanups this handle knows to have begun.
    pub fn known_cleanups(&self) -> u64 {
        self.registry.known().refs.floors.cleanups
    }
}

pub fn floor_of(refs: &Refs, life: LifeId) -> Option<u64> {
    refs.floors.of(life).map(|floor| floor.version)
}

impl Snapshot {
    /// The branch's state at some moment of this call. It costs one probe while this one is recent.
    #[tracing::instrument(level = "debug", skip_all)]
    pub async fn refresh(&self) -> Result<Self> {
        if self.is_recent() {
            let asked = self.engine().ambient.moment();
            if let Some(found) = self.vouches_for(self.probe().await, asked)? {
                return Ok(found);
            }
        }
        Box::pin(
            self.engine()
                .newest_state(self.projection().life(), Some(self)),
        )
        .await
    }

    /// What a search from this state found, unless the floors must be looked at first.
    pub(crate) fn vouches_for(&self, found: Result<Self>, asked: Moment) -> Result<Option<Self>> {
        match found {
            Err(error) if error.code() != ErrorCode::Corrupt => Err(error),
            // After a fence, the floors are worth knowing even if nothing depends on them yet.
            Ok(found)
                if self.is_recent() && found.projection().fence() == self.projection().fence() =>
            {
                found.confirm(asked);
                Ok(Some(found))
            }
            _ => Ok(None),
        }
    }

    /// Fails if cleanup may remove this state's files.
    pub(crate) async fn require_retained(&self) -> Result<()> {
        let registry = self.engine().current_registry().await?;
        registry.refs.require_retained(self.projection().footing())
    }

    /// A file that this state lacks is no damage if the state has expired.
    pub async fn explain<T>(&self, result: Result<T>) -> Result<T> {
        if let Err(error) = &result
            && error.code() == ErrorCode::Corrupt
            && let Err(expired) = Box::pin(self.require_retained()).await
            && expired.code() == ErrorCode::Expired
            && !Box::pin(
                self.engine()
                    .has_table_file(error.detail("object").and_then(|object| object.as_str())),
            )
            .await?
        {
            return Err(expired);
        }
        result
    }
}
