//! Giving a branch the content of another commit.

use std::fmt;

use ferryline_engine::{self as engine, Change, Draft, Snapshot};
use ferryline_protocol::{CommitId, Result, Terms};
use futures::FutureExt;
use futures::future::BoxFuture;
use tracing::Instrument;

use super::Branch;
use super::example::example;
use super::options::terms_options;
use crate::submit::submit;

/// Options for a restore. Await it for the new commit.
#[must_use = "await it"]
pub struct Restore {
    branch: Branch,
    to: String,
    only: Option<String>,
    terms: Terms,
    /// The state that `to` resolves to. `begin` sets it.
    state: Option<Snapshot>,
}

impl Branch {
    /// Makes a new commit with the schema and the rows of a branch, a tag or a commit id. No row is
    /// copied, and the commits in between stay in the log.
    #[doc = example!()]
    /// store.create_tag("v1", "main").await?;
    /// main.write(Write::new().delete("Person", ["ada", "bo"])).await?;
    /// main.restore("v1").await?;
    /// assert_eq!(main.snapshot().await?.tables().await?[0].rows, 2);
    #[doc = example!(end)]
    pub fn restore(&self, to: impl fmt::Display) -> Restore {
        Restore {
            branch: self.clone(),
            to: to.to_string(),
            only: None,
            terms: Terms::default(),
            state: None,
        }
    }
}

impl Restore {
    /// Restores this one type, and leaves the others as they are. It must have no edges.
    pub fn only(self, type_name: impl Into<String>) -> Self {
        Self {
            only: Some(type_name.into()),
            ..self
        }
    }

    terms_options!();
}

impl Change for Restore {
    type Output = ();

    fn terms(&self) -> &Terms {
        &self.terms
    }

    async fn begin(&mut self) -> engine::Result<()> {
        self.state = Some(self.branch.store().resolve_to_build_on(&self.to).await?);
        Ok(())
    }

    async fn prepare(&mut self, draft: &mut Draft) -> engine::Result<()> {
        let to = (self.state.as_ref())
            .ok_or_else(|| engine::Error::internal("a restore has not begun"))?;
        engine::prepare_restore(draft, to, self.only.as_deref())
            .boxed()
            .await
    }
}

impl IntoFuture for Restore {
    type Output = Result<CommitId>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(mut self) -> Self::IntoFuture {
        let branch = self.branch.clone();
        let span = tracing::debug_span!("restore", branch = ?branch.name());
        let restoring = async move {
            let (receipt, ()) = branch
                .counted(submit(branch.client(), &mut self), |_| "ok")
                .await?;
            Ok(receipt.commit)
        };
        restoring.instrument(span).boxed()
    }
}
