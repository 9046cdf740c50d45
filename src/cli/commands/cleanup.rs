use std::process::ExitCode;
use std::time::Duration;

use ferryline::{Cleaned, Result};
use indicatif::HumanBytes;

use crate::cli::context::{Context, closing};
use crate::cli::output::{pass_progress, print, printable};
use crate::maybe::Maybe;

/// Remove old commits, deleted branches, and files that no commit names
///
/// A commit stays if either option keeps it. With neither, the [retention] of --config applies, and
/// without that all history stays. Every branch is trimmed, unless --branch names one. It is safe
/// beside writers, and safe to interrupt.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferryline cleanup --keep 100 --older-than 7d --dry-run")]
pub struct Cleanup {
    /// Keep this many of each branch's newest commits
    #[arg(long, value_name = "N")]
    keep: Option<u64>,
    /// Keep whatever was a branch's head within this time
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
    /// Show what would go, but change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Cleanup {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let store = context.open().await?;
        let (keep, older_than) = match (self.keep, self.older_than, context.settings()?.retention) {
            (None, None, retention) => (retention.keep, retention.older_than),
            (keep, older_than, _) => (keep, older_than),
        };
        let cleanup = store
            .cleanup()
            .dry_run(self.dry_run)
            .on_progress(pass_progress(context, "removed"))
            .maybe(&context.branch, ferryline::Cleanup::branch)
            .maybe(keep, ferryline::Cleanup::keep)
            .maybe(older_than, ferryline::Cleanup::older_than);
        print(context, &closing(&store, cleanup).await?, |cleaned| {
            Ok(describe(cleaned))
        })
    }
}

fn describe(
    Cleaned {
        dry_run,
        commits,
        branches,
        objects,
        bytes,
        deferred_bytes,
        expired_consumers,
        ..
    }: &Cleaned,
) -> String {
    let (verb, size) = (
        if *dry_run { "would remove" } else { "removed" },
        HumanBytes(*bytes),
    );
    let mut text = format!(
        "{verb} {commits} commits, {branches} deleted branches and {objects} objects ({size})"
    );
    text.extend(expired_consumers.iter().map(|name| {
        format!(
            "\nconsumer {} is too far behind, and expires",
            printable(name)
        )
    }));
    match deferred_bytes {
        0 => text,
        bytes => format!(
            "{text}\n{} more can go once the store's safety window has passed",
            HumanBytes(*bytes)
        ),
    }
}
