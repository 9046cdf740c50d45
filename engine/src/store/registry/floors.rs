//! Reading while a cleanup runs. A cleanup deletes what is below the floors, which frees those slots.
//!
//! A missing object or an empty slot therefore proves nothing by itself, and a full slot may hold a
//! stale version that a paused writer put there after it was freed. The current floors tell these
//! cases apart.

use ferryline_protocol::{CommitId, ErrorCode, Refs};

use super::Registry;
use crate::error::{Error, PublicError, Result};

/// How often one call starts again because of a cleanup.
pub const MAX_CLEANUPS: usize = 16;

impl Registry {
    /// Decides what a missing object means. If the current floors no longer keep what was being
    /// read, `require_retained` gives the `expired` error. Otherwise the store is damaged.
    pub async fn judge<T>(
        &self,
        result: Result<T>,
        require_retained: impl FnOnce(&Refs) -> Result<(), PublicError>,
    ) -> Result<T> {
        if result.as_ref().is_err_and(Error::is_missing) {
            require_retained(&Box::pin(self.current()).await?.refs)?;
        }
        result
    }

    /// Runs `read` at a `place` that is computed from the known floors, and again if the current
    /// floors give another place afterwards. It costs one request more than the read.
    pub async fn read_under_floors<P: PartialEq + Clone, T, F: Future<Output = Result<T>>>(
        &self,
        place: impl Fn(&Refs) -> P,
        read: impl Fn(P) -> F,
    ) -> Result<T> {
        let is_away = |error: &Error| {
            matches!(
                error.code(),
                ErrorCode::Unavailable | ErrorCode::Misconfigured
            )
        };
        let mut before = place(&self.known().refs);
        for _ in 0..MAX_CLEANUPS {
            let result = read(before.clone()).await;
            if result.as_ref().is_err_and(is_away) {
                return result;
            }
            let after = place(&self.current().await?.refs);
            if after == before {
                return result;
            }
            before = after;
        }
        Err(too_many_cleanups())
    }

    /// Fails unless a commit's slot has never been freed.
    pub async fn require_above_floor(&self, id: CommitId) -> Result<()> {
        let registry = self
            .current()
            .await
            .map_err(|cause| Error::in_doubt(id, cause))?;
        match (registry.refs.floor_version(id.life())).is_some_and(|floor| floor <= id.version()) {
            true => Ok(()),
            false => Err(Error::in_doubt(
                id,
                "its writer was paused while cleanup passed its place",
            )
            .with_hint("send the write again with the same idempotency key, or read the rows")),
        }
    }
}

/// Decides whether a failed call starts again, because a concurrent cleanup may have deleted what
/// it needed.
pub struct CleanupRetries<'a> {
    registry: &'a Registry,
    /// How many cleanups had begun before the current attempt.
    seen: u64,
    left: usize,
}

impl<'a> CleanupRetries<'a> {
    pub(crate) fn new(registry: &'a Registry) -> Self {
        Self {
            registry,
            seen: registry.known().refs.floors.cleanups,
            left: MAX_CLEANUPS,
        }
    }

    /// For a call that has begun a cleanup itself.
    pub fn note_own_cleanup(&mut self) {
        self.seen += 1;
    }

    /// Returns `Ok` if the call should start again, and otherwise the error.
    pub async fn allow(&mut self, error: Error) -> Result<()> {
        if error.is_missing() || error.code() == ErrorCode::Expired {
            Box::pin(self.registry.current()).await?;
            if self.after_a_new_cleanup()? {
                return Ok(());
            }
        }
        Err(error)
    }

    /// Whether a cleanup is known to have begun during the last attempt.
    pub(crate) fn after_a_new_cleanup(&mut self) -> Result<bool> {
        let begun = self.registry.known().refs.floors.cleanups;
        if std::mem::replace(&mut self.seen, begun) == begun {
            return Ok(false);
        }
        self.left = self.left.checked_sub(1).ok_or_else(too_many_cleanups)?;
        Ok(true)
    }
}

fn too_many_cleanups() -> Error {
    Error::unavailable("cleanups kept beginning during the call")
}
