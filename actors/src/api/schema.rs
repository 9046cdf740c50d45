//! Applying a schema to a branch.

use ferryline_engine::{self as engine, Load, LoadPlan, SchemaEdit, SchemaPlan, WritePlan};
use ferryline_protocol::{CommitId, Result, SchemaChange, Terms, Write};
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
    /// Whether the schema was changed. It is not on a dry run, or if the branch has this schema.
    pub applied: bool,
    /// How the schema differs from the one before.
    pub changes: Vec<SchemaChange>,
}

/// Options for applying a schema. Await it to do so.
#[must_use = "await it"]
pub struct ApplySchema {
    branch: Branch,
    edit: SchemaEdit,
    loads: Vec<Load>,
    writes: Vec<Write>,
    allow_drop: bool,
    dry_run: bool,
    terms: Terms,
}

impl ApplySchema {
    pub(super) fn new(branch: Branch, edit: SchemaEdit) -> Self {
        Self {
            branch,
            edit,
            loads: Vec::new(),
            writes: Vec::new(),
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

    /// Loads rows under the new schema, in the same commit. Only the load's rows and how they are read count.
    pub fn load(mut self, load: Load) -> Self {
        self.loads.push(load);
        self
    }

    /// The same for a write's operations, which come after the loads.
    pub fn write(mut self, write: Write) -> Self {
        self.writes.push(write);
        self
    }

    terms_options!();

    #[tracing::instrument(name = "apply_schema", level = "debug", skip_all, fields(branch = ?self.branch.name()))]
    async fn run(self) -> Result<Applied> {
        let Self {
            branch,
            edit,
            loads,
            writes,
            allow_drop,
            dry_run,
            terms,
        } = self;
        let applying = async {
            if !loads.is_empty() {
                // A file is read once, so read it with the current schema.
                branch.read().await?;
            }

            let mut plan = SchemaPlan {
                edit,
                loads: loads
                    .into_iter()
                    .map(LoadPlan::beside_others)
                    .collect::<engine::Result<_>>()?,
                writes: writes
                    .into_iter()
                    .map(WritePlan::new)
                    .collect::<engine::Result<_>>()?,
                allow_drop,
                dry_run,
                terms,
                rewrites: Default::default(),
            };
            submit(branch.client(), &mut plan).await
        };
        let (receipt, changes) = branch.counted(applying, |_| "ok").await?;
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
