use std::process::ExitCode;

use ferryline::{Error, Result, RowHistory, RowRevision, When};
use serde_json::json;

use super::get::parse_keys;
use crate::cli::context::{At, Context, named};
use crate::cli::output::{TIME, cell, print};
use crate::cli::patch;
use crate::cli::style::{COMMIT, Painter};
use crate::maybe::Maybe;

/// Show who changed one row, and how, newest first
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  ferryline history Person ada\n  ferryline history Knows ada bo --limit 1"
)]
pub struct History {
    /// The node or edge type
    #[arg(value_name = "TYPE")]
    type_name: String,
    /// A key of several columns is a JSON array, or one argument for each column
    #[arg(value_name = "KEY", required = true, allow_negative_numbers = true)]
    key: Vec<String>,
    /// The most changes to list
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: usize,
    /// Look no further back than this time: 2026-01-31T12:00:00Z, a date, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = named::<When>)]
    since: Option<When>,
    #[command(flatten)]
    at: At,
}

impl History {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let snapshot = context.snapshot(&self.at).await?;
        let [key] = &parse_keys(&snapshot, &self.type_name, &self.key)?[..] else {
            return Err(
                Error::invalid("there are several keys").with_hint("a history is of one row")
            );
        };
        let history = snapshot.history(&self.type_name, key).limit(self.limit);
        let history = history.maybe(self.since, ferryline::History::since).await?;
        print(
            context,
            &history,
            |history| Ok(describe(history).join("\n")),
        )
    }
}

fn describe(history: &RowHistory) -> Vec<String> {
    let (painter, mut lines) = (Painter::of(&std::io::stdout()), Vec::new());
    for change in &history.changes {
        let (commit, kind, time) = (
            change.commit,
            change.kind.as_str(),
            change.time.format(TIME),
        );
        lines.push(painter.paint(COMMIT, format!("commit {commit} ({kind}, {time})")));
        lines.push(credit(change));
        lines.extend(patch::hunk(
            painter,
            change.before.as_ref(),
            change.after.as_ref(),
        ));
    }
    let notes = [
        (
            history.changes.is_empty(),
            "no change to that row was found",
        ),
        (
            history.more,
            "there may be older changes: raise --limit, or read --at an older commit",
        ),
        (history.expired, "cleanup has removed older commits"),
    ];
    lines.extend(
        notes
            .iter()
            .filter(|(holds, _)| *holds)
            .map(|(_, note)| note.to_string()),
    );
    lines
}

fn credit(change: &RowRevision) -> String {
    let mut text = format!(
        "{} by {}",
        cell(&json!(change.op)),
        change.author.as_deref().unwrap_or("one of its authors")
    );
    if !change.shared_with.is_empty() {
        text += &format!(
            " (after {} in the same commit)",
            change.shared_with.join(", ")
        );
    }
    text.extend(change.message.iter().map(|message| format!(": {message}")));
    cell(&text.into())
}
