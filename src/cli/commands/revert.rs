use std::process::ExitCode;

use ferryline::{CommitId, OnConflict, Result, Reverted};

use crate::cli::context::{Conditions, Context, closing, named};
use crate::cli::output::print;
use crate::maybe::Maybe;

/// Undo a commit's rows, and keep what was written since
///
/// Writers share commits, so a commit of several writes needs --only-author or --all.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferryline revert COMMIT --only-author importer --dry-run")]
pub struct Revert {
    /// A commit id from `log` or `history`
    commit: CommitId,
    /// Undo only this author's writes in it
    #[arg(long, value_name = "NAME", conflicts_with = "all")]
    only_author: Option<String>,
    /// Undo every write in it, whoever made it
    #[arg(long)]
    all: bool,
    /// Show the outcome or the conflicts, but commit nothing
    #[arg(long)]
    dry_run: bool,
    /// In a row that someone has also changed, `source` undoes it all the same and `target` leaves it
    #[arg(long, default_value = "fail", value_name = "fail|source|target", value_parser = named::<OnConflict>)]
    on_conflict: OnConflict,
    /// A note for the log [default: revert COMMIT]
    #[arg(long, value_name = "TEXT")]
    message: Option<String>,
    #[command(flatten)]
    conditions: Conditions,
}

impl Revert {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        use ferryline::Revert;
        let store = context.open().await?;
        let mut revert = store
            .branch(context.branch())
            .revert(self.commit)
            .dry_run(self.dry_run)
            .on_conflict(self.on_conflict)
            .maybe(&self.only_author, Revert::only_author)
            .maybe(&context.author, Revert::author)
            .maybe(&self.message, Revert::message)
            .maybe(&self.conditions.idempotency_key, Revert::idempotency_key)
            .maybe(self.conditions.expected_head, Revert::expected_head);
        if self.all {
            revert = revert.all();
        }
        print(context, &closing(&store, revert).await?, |reverted| {
            Ok(self.describe(reverted))
        })
    }

    fn describe(
        &self,
        Reverted {
            commit,
            types,
            rows,
            replayed,
            ..
        }: &Reverted,
    ) -> String {
        let what = format!(
            "{rows} {} of {}",
            if *rows == 1 { "row" } else { "rows" },
            types.join(", ")
        );
        let replay = if *replayed { " (replayed)" } else { "" };
        match (rows, self.dry_run) {
            (0, _) => format!("nothing to undo at {commit}{replay}"),
            (_, true) => format!("would undo {what}"),
            (_, false) => format!("undid {what} at {commit}{replay}"),
        }
    }
}
