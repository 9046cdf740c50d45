use std::process::ExitCode;
use std::time::Duration;

use ferryline::{ChangePage, CommitId, FeedCursor, Result};

use super::diff::Filters;
use crate::cli::context::Context;
use crate::cli::output::{TIME, print_lines, printable, to_json};
use crate::cli::patch;
use crate::cli::style::{COMMIT, Painter};
use crate::maybe::Maybe;

/// List a branch's commits, oldest first, each with what it changed
///
/// With none of --after, --cursor and --consumer, the feed starts now.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferryline changes --type Person --follow --json")]
pub struct Changes {
    /// Start after this commit
    #[arg(long, value_name = "COMMIT", conflicts_with = "cursor")]
    after: Option<CommitId>,
    /// Go on where a page ended
    #[arg(long)]
    cursor: Option<FeedCursor>,
    /// Start at this consumer's stored cursor, or create it; `consumer commit` moves it
    #[arg(long, value_name = "NAME", conflicts_with = "cursor")]
    consumer: Option<String>,
    /// Keep waiting for commits; with --json, each page is one line
    #[arg(long)]
    follow: bool,
    /// Wait this long for a commit before giving an empty page
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, conflicts_with = "follow")]
    wait: Option<Duration>,
    #[command(flatten)]
    filters: Filters,
}

impl Changes {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let mut feed = self.feed(context).await?;
        loop {
            let page = feed.clone().await?;
            let is_last =
                !self.follow && (page.caught_up || context.json || self.filters.limit.is_some());
            let mut lines = match context.json {
                true => vec![to_json(&page)?],
                false => describe(&page),
            };
            lines.extend((is_last && !context.json).then(|| self.how_to_go_on(&page)));
            if !print_lines(lines)? || is_last {
                return Ok(ExitCode::SUCCESS);
            }
            feed = feed.cursor(page.next).wait(if self.follow {
                Duration::MAX
            } else {
                Duration::ZERO
            });
        }
    }

    fn how_to_go_on(&self, page: &ChangePage) -> String {
        match &self.consumer {
            Some(name) => format!(
                "once that is dealt with: consumer commit {} {}",
                printable(name),
                page.next
            ),
            None => format!("go on with --cursor {}", page.next),
        }
    }

    async fn feed(&self, context: &Context) -> Result<ferryline::Changes> {
        use ferryline::Changes as Feed;
        let Filters {
            view,
            types,
            kind,
            columns,
            limit,
        } = &self.filters;
        let feed = context.open().await?.branch(context.branch()).changes();
        let feed = types.iter().fold(feed, Feed::type_name);
        let feed = columns.iter().fold(feed, Feed::column);
        Ok(feed
            .view(*view)
            .maybe(*kind, Feed::kind)
            .maybe(*limit, Feed::limit)
            .maybe(self.after, Feed::after)
            .maybe(&self.consumer, Feed::consumer)
            .maybe(self.cursor, Feed::cursor)
            .maybe(self.wait, Feed::wait))
    }
}

fn describe(page: &ChangePage) -> Vec<String> {
    let (painter, mut lines) = (Painter::of(&std::io::stdout()), Vec::new());
    for commit in &page.commits {
        let (kind, time) = (commit.kind.as_str(), commit.time.format(TIME));
        lines.push(painter.paint(COMMIT, format!("commit {} ({kind}, {time})", commit.id)));
        lines.extend(patch::types(painter, &commit.types));
        lines.extend(patch::rows(painter, &commit.changes));
    }
    lines
}
