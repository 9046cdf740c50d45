//! Merging into a branch.

use std::fmt;

use ferryline_engine::{
    self as engine, Change, Digest, Draft, MergeOptions, MergePlan, MergeSummary, Record, Snapshot,
};
use ferryline_protocol::text::quoted;
use ferryline_protocol::{
    CommitId, ErrorCode, LifeId, MAIN, MergeOutcome, OnConflict, Result, Schema, Terms,
};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tracing::Instrument;

use super::Branch;
use super::example::example;
use super::options::terms_options;
use crate::submit::submit;

/// What a merge did, or on a dry run would do.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Merged {
    /// The merge's commit, or the target's head if none was made.
    pub commit: CommitId,
    /// How it ended.
    pub outcome: MergeOutcome,
    /// The commit that was merged.
    pub source_head: CommitId,
    /// The types that it changes in the target. A replay lists none.
    pub types: Vec<String>,
    /// Whether this repeats the answer to an earlier request.
    pub replayed: bool,
    /// Whether the source is known to be gone, as was asked. One that has moved on meanwhile stays.
    pub source_deleted: bool,
}

/// Options for a merge. Await it to do so.
#[must_use = "await it"]
pub struct Merge {
    target: Branch,
    source: String,
    terms: Terms,
    options: MergeOptions,
    expected_source_head: Option<CommitId>,
    delete_source: bool,
    only_a_branch: bool,
    /// Set by `begin`. An error about the source waits until the idempotency key has been looked up,
    /// since the first request may have deleted the source.
    plan: Option<engine::Result<MergePlan>>,
}

/// What a merge leaves under its idempotency key.
#[derive(Serialize, Deserialize)]
pub struct Ending {
    outcome: MergeOutcome,
    source_head: CommitId,
    /// A later life of the source's name can have the same head.
    source_life: LifeId,
    #[serde(skip)]
    types: Vec<String>,
}

impl Branch {
    /// Takes in the changes of a branch, a tag or a commit id, in one commit: by key, and then by
    /// column. After `merge_conflict`, [`Error::conflicts`](ferryline_protocol::Error::conflicts) says what is in the way.
    #[doc = example!()]
    /// store.create_branch("team/fix", "main").await?;
    /// store.branch("team/fix").write(Write::new().delete("Person", ["bo"])).await?;
    /// let merged = main.merge("team/fix").delete_source(true).await?;
    /// assert_eq!(merged.outcome, MergeOutcome::FastForward);
    #[doc = example!(end)]
    pub fn merge(&self, source: impl fmt::Display) -> Merge {
        Merge {
            target: self.clone(),
            source: source.to_string(),
            terms: Terms::default(),
            options: MergeOptions::default(),
            expected_source_head: None,
            delete_source: false,
            only_a_branch: false,
            plan: None,
        }
    }
}

impl Merge {
    terms_options!();

    /// Makes the merge safe to send again, even once its source has moved on or is gone.
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.terms.idempotency_key = Some(key.into());
        self
    }

    /// Which side has its way in a row that both changed, or over a column that one dropped and the
    /// other wrote in. It never overrides a constraint.
    pub fn on_conflict(mut self, on_conflict: OnConflict) -> Self {
        self.options.on_conflict = on_conflict;
        self
    }

    /// Fails with `forbidden` if the merge would change the target's schema, and leaves the source's
    /// indexes behind.
    pub fn keep_schema(mut self, keep_schema: bool) -> Self {
        self.options.keep_schema = keep_schema;
        self
    }

    /// Merges only if this is the source's head, and otherwise fails with `head_moved`.
    pub fn expected_source_head(self, head: CommitId) -> Self {
        let expected_source_head = Some(head);
        Self {
            expected_source_head,
            ..self
        }
    }

    /// Finds the outcome or the conflicts, but commits and deletes nothing.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.options.dry_run = dry_run;
        self
    }

    /// Deletes the source branch afterwards, unless it has commits that were not merged.
    pub fn delete_source(self, delete_source: bool) -> Self {
        Self {
            delete_source,
            ..self
        }
    }

    /// Takes the source as a branch's name, even if that passes to a tag meanwhile.
    pub fn only_a_branch(self) -> Self {
        Self {
            only_a_branch: true,
            ..self
        }
    }

    async fn source(&self) -> engine::Result<Snapshot> {
        let (store, name) = (self.target.store(), &self.source);
        if self.delete_source && (name == MAIN || name == self.target.name()) {
            return Err(engine::Error::invalid(format!(
                "this merge cannot delete {}",
                quoted(name)
            ))
            .with_hint("main and the target always stay; merge without deleting the source"));
        }
        let source = match self.delete_source || self.only_a_branch {
            true => store.branch(name).read().await?,
            false => store.resolve_to_build_on(name).await?,
        };
        match self
            .expected_source_head
            .filter(|head| *head != source.projection().head())
        {
            None => Ok(source),
            Some(expected) => Err(engine::Error::new(
                ErrorCode::HeadMoved,
                format!("the head of {} is not {expected}", quoted(name)),
            )
            .with_hint("review the source again, and merge with its new head")
            .with("expected_source_head", expected.to_string())),
        }
    }

    /// The merge is committed by now, so no failure here may pass for its own.
    async fn delete(&self, merged: &Ending) -> bool {
        let source = self.target.store().branch(&self.source);
        let delete = (source.delete().only(merged.source_life)).expected_head(merged.source_head);
        let authors = self.terms.author.iter();
        let Err(error) = authors.fold(delete, super::DeleteBranch::author).await else {
            return true;
        };
        let is_gone = matches!(
            error.code(),
            ErrorCode::NotFound | ErrorCode::BranchReplaced
        );
        if !is_gone {
            tracing::warn!(source = ?self.source, %error, "a merged branch is not deleted");
        }
        is_gone
    }
}

impl Change for Merge {
    type Output = Ending;

    fn terms(&self) -> &Terms {
        &self.terms
    }

    async fn begin(&mut self) -> engine::Result<()> {
        let source = self.source().await;
        self.plan = Some(source.map(|source| MergePlan::new(source, self.options)));
        Ok(())
    }

    async fn prepare(&mut self, draft: &mut Draft) -> engine::Result<Ending> {
        let plan = self
            .plan
            .as_mut()
            .ok_or_else(|| engine::Error::internal("a merge has not begun"))?;
        let plan = plan.as_mut().map_err(|error| error.clone())?;
        let MergeSummary { outcome, types } = plan.prepare(draft).boxed().await?;
        Ok(Ending {
            outcome,
            source_head: plan.source().head(),
            source_life: plan.source().life(),
            types,
        })
    }

    async fn digest(&mut self, _: &Schema) -> engine::Result<Digest> {
        Ok(Digest::of_request(
            "merge",
            &json!([self.source, self.options.on_conflict]),
        ))
    }

    fn save(&self, ending: &Ending) -> engine::Result<Option<Value>> {
        Ok(Some(json!(ending)))
    }

    fn replay(&self, record: &Record) -> engine::Result<Ending> {
        record.value()
    }
}

impl IntoFuture for Merge {
    type Output = Result<Merged>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(mut self) -> Self::IntoFuture {
        let (target, dry_run) = (self.target.clone(), self.options.dry_run);
        let span = tracing::debug_span!("merge", branch = ?target.name());
        let merging = async move {
            self.terms.check()?;
            self.terms.idempotency_key.take_if(|_| dry_run);
            let (receipt, ending) = target
                .counted(submit(target.client(), &mut self), |_| "ok")
                .await?;
            Ok(Merged {
                source_deleted: self.delete_source && !dry_run && self.delete(&ending).await,
                commit: receipt.commit,
                outcome: ending.outcome,
                source_head: ending.source_head,
                types: ending.types,
                replayed: receipt.replayed,
            })
        };
        merging.instrument(span).boxed()
    }
}
