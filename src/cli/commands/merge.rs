use std::process::ExitCode;

use ferryline::{CommitId, MergeOutcome, Merged, OnConflict, Result};

use crate::cli::context::{Conditions, Context, closing, named};
use crate::cli::output::{print, printable};
use crate::maybe::Maybe;

/// Take another branch's changes into the --branch, in one commit
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferryline merge team/fix --branch main --delete-source")]
pub struct Merge {
    /// A REF: a branch, a tag, a commit id, or a time such as `main@{2h}`
    source: String,
    /// Show the outcome or the conflicts, but commit nothing
    #[arg(long)]
    dry_run: bool,
    /// Which side has its way in a row that both changed; it never overrides a constraint
    #[arg(long, default_value = "fail", value_name = "fail|source|target", value_parser = named::<OnConflict>)]
    on_conflict: OnConflict,
    /// Merge only if this is still the source's head
    #[arg(long, value_name = "COMMIT")]
    expected_source_head: Option<CommitId>,
    /// Delete the source afterwards, unless it has moved on
    #[arg(long)]
    delete_source: bool,
    /// A note for the log
    #[arg(long, value_name = "TEXT")]
    message: Option<String>,
    #[command(flatten)]
    conditions: Conditions,
}

impl Merge {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        use ferryline::Merge;
        let store = context.open().await?;
        let merge = (store.branch(context.branch()).merge(&self.source))
            .dry_run(self.dry_run)
            .on_conflict(self.on_conflict)
            .delete_source(self.delete_source)
            .maybe(self.expected_source_head, Merge::expected_source_head)
            .maybe(&context.author, Merge::author)
            .maybe(&self.message, Merge::message)
            .maybe(&self.conditions.idempotency_key, Merge::idempotency_key)
            .maybe(self.conditions.expected_head, Merge::expected_head);
        print(context, &closing(&store, merge).await?, |merged| {
            Ok(self.describe(merged))
        })
    }

    fn describe(&self, merged: &Merged) -> String {
        let (commit, source) = (merged.commit, printable(&self.source));
        let mut text = match (merged.outcome, self.dry_run) {
            (MergeOutcome::UpToDate, _) => format!("already up to date at {commit}"),
            (MergeOutcome::FastForward, true) => format!("{source} would fast-forward"),
            (MergeOutcome::FastForward, false) => format!("fast-forwarded to {source} at {commit}"),
            (_, true) => format!("{source} would merge cleanly"),
            (_, false) => format!("merged {source} at {commit}"),
        };
        if merged.replayed {
            text += " (replayed)";
        }
        if !merged.types.is_empty() {
            text += &format!(", changing {}", merged.types.join(", "));
        }
        match (self.delete_source && !self.dry_run, merged.source_deleted) {
            (true, true) => format!("{text}\ndeleted branch {source}"),
            (true, false) => {
                format!(
                    "{text}\nbranch {source} has moved on, or its delete was not confirmed; see `ferryline branch list`"
                )
            }
            _ => text,
        }
    }
}
