//! Undoing a commit's rows.

use ferryline_engine::{
    self as engine, Change, Digest, Draft, MergeOptions, Record, RevertPlan, Undo,
};
use ferryline_protocol::{CommitId, MergeOutcome, OnConflict, Result, Schema, Terms};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Serialize;
use serde_json::{Value, json};
use tracing::Instrument;

use super::Branch;
use super::example::example;
use super::options::terms_options;
use crate::submit::submit;

/// What a revert did, or on a dry run would do.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Reverted {
    /// The commit that holds the revert, or the head if none was made.
    pub commit: CommitId,
    /// `merged`, or `up_to_date` if there was nothing left to undo.
    pub outcome: MergeOutcome,
    /// The commit that was undone.
    pub reverted: CommitId,
    /// The types that it changes.
    pub types: Vec<String>,
    /// How many rows it puts back or deletes.
    pub rows: u64,
    /// Whether this repeats the answer to an earlier request.
    pub replayed: bool,
}

/// Options for a revert. Await it to do so.
#[must_use = "await it"]
pub struct Revert {
    branch: Branch,
    commit: CommitId,
    undo: Undo,
    terms: Terms,
    options: MergeOptions,
    /// Set by `begin`. An error waits until the idempotency key has been looked up, since the commit
    /// may have expired after the first request.
    plan: Option<engine::Result<RevertPlan>>,
}

impl Branch {
    /// Undoes the rows of a commit in the branch's history, and keeps what was written since. It is a
    /// merge of the commit before that one, and has the same conflicts.
    ///
    /// Writers share commits, so one of several writes needs [`only_author`](Revert::only_author) or
    /// [`all`](Revert::all), and a merge or a restore needs `all`.
    #[doc = example!()]
    /// let mistake = main.write(Write::new().delete("Person", ["bo"])).await?;
    /// assert_eq!(main.revert(mistake.commit).await?.rows, 1);
    #[doc = example!(end)]
    pub fn revert(&self, commit: CommitId) -> Revert {
        Revert {
            branch: self.clone(),
            commit,
            undo: Undo::default(),
            terms: Terms {
                message: Some(format!("revert {commit}")),
                ..Terms::default()
            },
            options: MergeOptions::default(),
            plan: None,
        }
    }
}

impl Revert {
    terms_options!();

    /// Makes the revert safe to send again.
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.terms.idempotency_key = Some(key.into());
        self
    }

    /// Undoes only this author's writes in the commit.
    pub fn only_author(self, author: impl Into<String>) -> Self {
        Self {
            undo: Undo::Author(author.into()),
            ..self
        }
    }

    /// Undoes every write in the commit, whoever made it.
    pub fn all(self) -> Self {
        Self {
            undo: Undo::All,
            ..self
        }
    }

    /// What to do with a row that someone has also changed: `Source` undoes it all the same, and
    /// `Target` leaves it. It never overrides a constraint.
    pub fn on_conflict(mut self, on_conflict: OnConflict) -> Self {
        self.options.on_conflict = on_conflict;
        self
    }

    /// Finds the outcome or the conflicts, but commits nothing.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.options.dry_run = dry_run;
        self
    }
}

impl Change for Revert {
    /// The rows of each type.
    type Output = Vec<(String, u64)>;

    fn terms(&self) -> &Terms {
        &self.terms
    }

    async fn begin(&mut self) -> engine::Result<()> {
        self.plan = Some(
            RevertPlan::new(
                self.branch.store().engine(),
                self.commit,
                &self.undo,
                self.options,
            )
            .boxed()
            .await,
        );
        Ok(())
    }

    async fn prepare(&mut self, draft: &mut Draft) -> engine::Result<Self::Output> {
        let plan = self
            .plan
            .as_mut()
            .ok_or_else(|| engine::Error::internal("a revert has not begun"))?;
        let plan = plan.as_mut().map_err(|error| error.clone())?;
        plan.prepare(draft).boxed().await
    }

    async fn digest(&mut self, _: &Schema) -> engine::Result<Digest> {
        Ok(Digest::of_request(
            "revert",
            &json!([self.commit, self.undo, self.options.on_conflict]),
        ))
    }

    fn save(&self, output: &Self::Output) -> engine::Result<Option<Value>> {
        Ok(Some(json!(output)))
    }

    fn replay(&self, record: &Record) -> engine::Result<Self::Output> {
        record.value()
    }
}

impl IntoFuture for Revert {
    type Output = Result<Reverted>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(mut self) -> Self::IntoFuture {
        let (branch, dry_run) = (self.branch.clone(), self.options.dry_run);
        let span = tracing::debug_span!("revert", branch = ?branch.name());
        let reverting = async move {
            self.terms.check()?;
            self.terms.idempotency_key.take_if(|_| dry_run);
            let (receipt, changed) = branch
                .counted(submit(branch.client(), &mut self), |_| "ok")
                .await?;
            Ok(Reverted {
                commit: receipt.commit,
                outcome: if changed.is_empty() {
                    MergeOutcome::UpToDate
                } else {
                    MergeOutcome::Merged
                },
                reverted: self.commit,
                rows: changed.iter().map(|(_, rows)| rows).sum(),
                types: changed.into_iter().map(|(name, _)| name).collect(),
                replayed: receipt.replayed,
            })
        };
        reverting.instrument(span).boxed()
    }
}
