//! Applying a schema to a branch.

use ferryline_engine::SchemaPlan;
use ferryline_protocol::{CommitId, Result, Schema, SchemaChange, Terms};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Serialize;

use super::Branch;
use super::options::terms_options;
use crate::submit::submit;

/// What applying a schema did, or on a dry run would do.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Applied {
    /// The schema's commit, or the head if none was made.
    pub commit: CommitId,
    /// Whether a commit was made. It is not on a dry run, or if the branch has this schema.
    pub applied: bool,
    /// How the schema differs from the one before.
    pub changes: Vec<SchemaChange>,
}

/// Options for applying a schema. Await it to do so.
#[must_use = "await it"]
pub struct ApplySchema {
    branch: Branch,
    schema: Schema,
    allow_drop: bool,
    dry_run: bool,
    terms: Terms,
}

impl ApplySchema {
    pub(super) fn new(branch: Branch, schema: Schema) -> Self {
        Self {
            branch,
            schema,
            allow_drop: false,
            dry_run: false,
            terms: Terms::default(),
        }
    }

    /// Lets it drop the types and columns that the schema lacks. By default that is refused.
    pub fn allow_drop(mut self, allow: bool) -> Self {
        self.allow_drop = allow;
        self
    }

    /// Works out the changes, drops included, and checks the rows, but commits nothing.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.dry_run = dry_run;
        self
    }

    terms_options!();

    #[tracing::instrument(name = "apply_schema", level = "debug", skip_all, fields(branch = ?self.branch.name()))]
    async fn run(self) -> Result<Applied> {
        let Self {
            branch,
            schema,
            allow_drop,
            dry_run,
            terms,
        } = self;
        let mut plan = SchemaPlan {
            schema,
            allow_drop,
            dry_run,
            terms,
            rewrites: Default::default(),
        };
        let (receipt, changes) = branch
            .counted(submit(branch.client(), &mut plan), |_| "ok")
            .await?;
        Ok(Applied {
            commit: receipt.commit,
            applied: !dry_run && !changes.is_empty(),
            changes,
        })
    }
}

impl IntoFuture for ApplySchema {
    type Output = Result<Applied>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.run().boxed()
    }
}
