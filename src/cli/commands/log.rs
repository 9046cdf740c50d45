use std::process::ExitCode;

use ferryline::{Commit, CommitId, Result, When};
use serde_json::{Value, json};

use crate::cli::context::{At, Context, named};
use crate::cli::output::{TIME, print, table};
use crate::maybe::Maybe;

/// List a branch's commits, newest first
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  ferryline log --limit 5\n  ferryline log --since 2h --author importer --type Person"
)]
pub struct Log {
    /// The most commits to list
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: usize,
    /// List the commits older than this one, such as the last of the previous page
    #[arg(long, value_name = "COMMIT")]
    before: Option<CommitId>,
    /// Only the commits from this time on: 2026-01-31T12:00:00Z, a date, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = named::<When>)]
    since: Option<When>,
    /// Only the commits up to this time
    #[arg(long, value_name = "TIME", value_parser = named::<When>)]
    until: Option<When>,
    /// Only the commits that changed this type
    #[arg(long = "type", value_name = "TYPE")]
    type_name: Option<String>,
    #[command(flatten)]
    at: At,
}

impl Log {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        use ferryline::Log;
        let log = context.snapshot(&self.at).await?.log();
        let commits = log
            .limit(self.limit)
            .maybe(self.before, Log::before)
            .maybe(self.since, Log::since)
            .maybe(self.until, Log::until)
            .maybe(&context.author, Log::author)
            .maybe(&self.type_name, Log::type_name)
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
        commit.time.format(TIME).to_string().into(),
        commit.kind.as_str().into(),
        commit.writes.into(),
        authors.join(", ").into(),
        commit.types.join(", ").into(),
        message.into(),
    ]
}
