//! From a REF, which is a branch, a tag, a commit id or a branch at a time, to its state.

use std::time::Duration;

use ferryline_engine::{self as engine, Snapshot};
use ferryline_protocol::{CommitId, ErrorCode, When};
use futures::FutureExt;

use super::Store;

impl Store {
    /// The current state of a REF that a change is to rest on.
    pub(super) async fn resolve_to_build_on(&self, reference: &str) -> engine::Result<Snapshot> {
        let resolved = self.resolve(reference, Duration::ZERO).boxed().await;
        resolved.map_err(engine::not_there_yet)
    }

    pub(super) async fn resolve(
        &self,
        reference: &str,
        max_age: Duration,
    ) -> engine::Result<Snapshot> {
        self.resolve_for(Need::Files, reference, max_age).await
    }

    /// As in git, a commit comes before a name that is spelt like its id.
    pub(super) async fn resolve_for(
        &self,
        need: Need,
        reference: &str,
        max_age: Duration,
    ) -> engine::Result<Snapshot> {
        if let Some((branch, when)) = When::of_ref(reference)? {
            return engine::at_time(&self.branch(branch).read().await?, when)
                .boxed()
                .await;
        }
        let Ok(commit) = reference.parse::<CommitId>() else {
            return self.resolve_name(reference, max_age).await;
        };
        let opened = match need {
            Need::Pins => engine::open_commit(self.engine(), commit).await,
            Need::Files => engine::open_retained(self.engine(), commit).await,
        };
        match opened {
            Err(error) if matches!(error.code(), ErrorCode::NotFound | ErrorCode::Expired) => {
                (self.resolve_name(reference, max_age).await).map_err(|_| error)
            }
            found => found,
        }
    }

    async fn resolve_name(&self, name: &str, max_age: Duration) -> engine::Result<Snapshot> {
        let engine = self.engine();
        if engine::was_a_tag(engine, name)
            && let Some(commit) = engine::find_tag(engine, name).await?
        {
            return engine::open_commit(engine, commit).await;
        }
        match self.branch(name).client().read(max_age).await {
            // Looking for the branch has brought the registry up to date.
            Err(error)
                if error.code() == ErrorCode::NotFound && engine::was_a_tag(engine, name) =>
            {
                engine::open_commit(engine, engine::find_tag(engine, name).await?.ok_or(error)?)
                    .await
            }
            found => found,
        }
    }
}

/// What a caller wants of a commit.
#[derive(Clone, Copy)]
pub(super) enum Need {
    /// To compare it with another, which no cleanup can change the result of.
    Pins,
    Files,
}
