//! Giving a branch the content of another commit.

use std::fmt;

use ferryline_protocol::{CommitId, Result, Terms};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::Branch;
use super::example::example;
use super::life::OneLife;
use super::options::terms_options;
use super::submission::Submission;

/// Options for a restore. Await it for the new commit.
#[must_use = "await it"]
pub struct Restore {
    branch: Branch,
    to: String,
    terms: Terms,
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
            terms: Terms::default(),
        }
    }
}

impl Restore {
    terms_options!();

    #[tracing::instrument(name = "restore", level = "debug", skip_all, fields(branch = ?self.branch.name()))]
    async fn run(&self, life: &OneLife) -> Result<CommitId> {
        self.terms.check()?;
        let to = self.branch.store().resolve_to_build_on(&self.to).await?;
        let mut submission = Submission::new(&self.branch, None).held_to(life);
        loop {
            let head = submission.capture().await?;
            let prepared = head.prepare_restore(&to, self.terms.clone()).await?;
            if let Some(receipt) = submission.send(prepared).await? {
                return Ok(receipt.commit);
            }
        }
    }
}

impl IntoFuture for Restore {
    type Output = Result<CommitId>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        async move {
            let life = OneLife::default();
            let restoring = self
                .branch
                .store()
                .outlast_cleanups(|| self.run(&life).boxed());
            self.branch.counted(restoring, |_| "ok").await
        }
        .boxed()
    }
}
