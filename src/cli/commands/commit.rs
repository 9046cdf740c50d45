use std::process::ExitCode;

use ferryline::{Credit, Result};

use super::log::describe;
use crate::cli::context::Context;
use crate::cli::output::{print, table};

/// Show one commit, and so settle a write that is in doubt
///
/// `not_found` means that the commit was not made and never will be.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferryline commit 3f6c0e1d9a7b5c42-17-8d2e4b6a1c0f9e73")]
pub struct Commit {
    /// The commit's id, from a receipt, the log or an in_doubt error
    id: String,
}

impl Commit {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let id = self.id.parse()?;
        let commit = context.open().await?.commit(id).await?;
        print(context, &commit, |commit| {
            let mut summary = describe(std::slice::from_ref(commit));
            if !commit.parents.is_empty() {
                let parents = Vec::from_iter(commit.parents.iter().map(ToString::to_string));
                summary += &format!("\nparents {}", parents.join(" "));
            }
            let write = |by: &Credit| {
                vec![
                    by.writes.into(),
                    by.author.clone().into(),
                    by.message.clone().unwrap_or_default().into(),
                ]
            };
            Ok(match commit.by.len() {
                0 | 1 => summary,
                _ => format!(
                    "{summary}\n\n{}",
                    table(
                        &["writes", "author", "message"],
                        commit.by.iter().map(write)
                    )
                ),
            })
        })
    }
}
