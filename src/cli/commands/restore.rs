use std::process::ExitCode;

use ferryline::{CommitId, Result};
use serde_json::json;

use crate::cli::context::{Context, closing};
use crate::cli::output::{print, printable};
use crate::maybe::Maybe;

/// Make a new commit with the schema and the rows of another
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferryline restore --to v1.0")]
pub struct Restore {
    /// A REF: a branch, a tag, a commit id, or a time such as `main@{2h}`
    #[arg(long, value_name = "REF")]
    to: String,
    /// A note for the log
    #[arg(long, value_name = "TEXT")]
    message: Option<String>,
    /// Commit only if this is still the branch's head
    #[arg(long, value_name = "COMMIT")]
    expected_head: Option<CommitId>,
}

impl Restore {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        use ferryline::Restore;
        let store = context.open().await?;
        let restore = store
            .branch(context.branch())
            .restore(&self.to)
            .maybe(&context.author, Restore::author)
            .maybe(&self.message, Restore::message)
            .maybe(self.expected_head, Restore::expected_head);
        let commit = closing(&store, restore).await?;
        print(context, &json!({ "commit": commit }), |_| {
            Ok(format!("restored {} at {commit}", printable(&self.to)))
        })
    }
}
