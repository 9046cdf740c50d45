//! Deleting a branch: a tombstone ends its life, and then its name is freed.

use ferryline_engine::{self as engine, Change, Draft, Intent};
use ferryline_protocol::{CommitId, ErrorCode, LifeId, MAIN, Result, Terms};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::Branch;
use crate::submit::submit;

/// Options for deleting a branch. Await it to do so; that gives the head that the branch had.
///
/// The writes that are admitted before it commit. The others get `not_found`, or
/// `branch_replaced` if the name has a new branch by then.
#[must_use = "await it"]
pub struct DeleteBranch {
    branch: Branch,
    terms: Terms,
    life: Option<LifeId>,
}

impl DeleteBranch {
    pub(super) fn new(branch: Branch) -> Self {
        Self {
            branch,
            terms: Terms::default(),
            life: None,
        }
    }

    /// Any other life of the name is left alone, with `branch_replaced`.
    pub(super) fn only(self, life: LifeId) -> Self {
        let life = Some(life);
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
    async fn run(&mut self, branch: &Branch) -> engine::Result<CommitId> {
        let (name, engine) = (branch.name(), branch.store().engine());
        if name == MAIN {
            let error = engine::Error::invalid("the branch main cannot be deleted");
            return Err(error.with_hint("to empty it, overwrite its types with no rows"));
        }
        let ended = submit(branch.client(), self).await;
        // A delete that was interrupted earlier is finished here too.
        if ended
            .as_ref()
            .err()
            .is_none_or(|e| e.code() == ErrorCode::NotFound)
            && let Err(error) = engine::finish_delete(engine, name).await
        {
            tracing::warn!(%error, "the branch is deleted; whoever next takes its name frees it");
        }
        Ok(ended?.0.commit)
    }
}

impl Change for DeleteBranch {
    type Output = ();

    fn terms(&self) -> &Terms {
        &self.terms
    }

    fn life(&self) -> Option<LifeId> {
        self.life
    }

    async fn prepare(&mut self, draft: &mut Draft) -> engine::Result<()> {
        draft.set_intent(Intent::Delete);
        Ok(())
    }
}

impl IntoFuture for DeleteBranch {
    type Output = Result<CommitId>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(mut self) -> Self::IntoFuture {
        let branch = self.branch.clone();
        async move { branch.counted(self.run(&branch), |_| "ok").await }.boxed()
    }
}
