//! Deleting a branch: a tombstone ends its life, and then its name is freed.

use ferryline_protocol::{CommitId, Error, ErrorCode, LifeId, MAIN, Result, Terms};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::Branch;
use super::life::OneLife;
use super::submission::Submission;

/// Options for deleting a branch. Await it to do so; that gives the head that the branch had.
///
/// The writes that are admitted before it commit. The others get `not_found`, or
/// `branch_replaced` if the name has a new branch by then.
#[must_use = "await it"]
pub struct DeleteBranch {
    branch: Branch,
    terms: Terms,
    life: OneLife,
}

impl DeleteBranch {
    pub(super) fn new(branch: Branch) -> Self {
        Self {
            branch,
            terms: Terms::default(),
            life: OneLife::default(),
        }
    }

    /// Any other life of the name is left alone, with `branch_replaced`.
    pub(super) fn only(self, life: LifeId) -> Self {
        let life = OneLife::of(life);
        Self { life, ..self }
    }

    /// Names the person or service behind the delete.
    pub fn author(mut self, author: impl Into<String>) -> Self {
        self.terms.author = Some(author.into());
        self
    }

    /// Deletes only if this is the head, and otherwise fails with `head_moved`.
    pub fn expected_head(mut self, head: CommitId) -> Self {
        self.terms.expected_head = Some(head);
        self
    }

    #[tracing::instrument(name = "delete", level = "debug", skip_all, fields(branch = ?self.branch.name()))]
    async fn run(&self) -> Result<CommitId> {
        let (name, engine) = (self.branch.name(), &self.branch.store().0.engine);
        if name == MAIN {
            let error = Error::invalid("the branch main cannot be deleted");
            return Err(error.with_hint("to empty it, overwrite its types with no rows"));
        }
        self.terms.check()?;
        let ended = self.publish_tombstone().await;
        // A delete that was interrupted earlier is finished here too.
        if ended
            .as_ref()
            .err()
            .is_none_or(|e| e.code() == ErrorCode::NotFound)
            && let Err(error) = engine.finish_delete(name).await
        {
            tracing::warn!(%error, "the branch is deleted; whoever next takes its name frees it");
        }
        ended
    }

    async fn publish_tombstone(&self) -> Result<CommitId> {
        let mut submission = Submission::new(&self.branch, None).held_to(&self.life);
        loop {
            let prepared = submission
                .capture()
                .await?
                .prepare_delete(self.terms.clone())?;
            if let Some(receipt) = submission.send(prepared).await? {
                return Ok(receipt.commit);
            }
        }
    }
}

impl IntoFuture for DeleteBranch {
    type Output = Result<CommitId>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        async move { self.branch.counted(self.run(), |_| "ok").await }.boxed()
    }
}
