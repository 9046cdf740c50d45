use std::process::ExitCode;

use ferryline::{Commit, CommitId, Result};
use serde_json::{Value, json};

use crate::cli::context::{At, Context};
use crate::cli::output::{print, table};

/// List a branch's commits, newest first
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferryline log --limit 5")]
pub struct Log {
    /// The most commits to list
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: usize,
    /// List the commits older than this one, such as the last of the previous page
    #[arg(long, value_name = "COMMIT")]
    before: Option<CommitId>,
    #[command(flatten)]
    at: At,
}

impl Log {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let log = context.snapshot(&self.at).await?.log().limit(self.limit);
        let commits = self
            .before
            .into_iter()
            .fold(log, ferryline::Log::before)
            .await?;
        let answer = json!({ "commits": commits });
        print(context, &answer, |_| Ok(describe(&commits)))
    }
}

pub fn describe(commits: &[Commit]) -> String {
    let header = [
        "commit", "time", "kind", "writes", "authors", "types", "message",
    ];
    table(&header, commits.iter().map(row))
}

fn row(commit: &Commit) -> Vec<Value> {
    let authors: Vec<&str> = commit.authors.keys().map(String::as_str).collect();
    let message = match &commit.messages[..] {
        [] => String::new(),
        [only] => only.clone(),
        [first, rest @ ..] => format!("{first} (and {} more)", rest.len()),
    };
    vec![
        commit.id.to_string().into(),
        commit.time.format("%Y-%m-%d %H:%M:%SZ").to_string().into(),
        commit.kind.as_str().into(),
        commit.writes.into(),
        authors.join(", ").into(),
        commit.types.join(", ").into(),
        message.into(),
    ]
}
