use std::process::ExitCode;

use ferryline::{CommitId, DiffCursor, Result, TypeChange, TypeKind, View};

use crate::cli::context::{Context, named};
use crate::cli::output::{print, print_lines};
use crate::cli::patch;
use crate::cli::style::{HEADING, Painter};
use crate::maybe::Maybe;

/// Show what differs between two commits, of any branches
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ferryline diff v1.0 main --view types
  ferryline diff main team/fix --type Person --columns age,email")]
pub struct Diff {
    /// A REF: a branch, a tag, a commit id, or a time such as `main@{2h}`
    from: String,
    /// Another
    to: String,
    #[command(flatten)]
    options: DiffOptions,
}

/// What a diff or the feed is to show.
#[derive(clap::Args)]
pub struct Filters {
    /// Changed rows, or only changed types, which opens no table
    #[arg(long, default_value = "rows", value_name = "rows|types", value_parser = named::<View>)]
    pub view: View,
    /// Only these types
    #[arg(long = "type", value_name = "TYPE,…", value_delimiter = ',')]
    pub types: Vec<String>,
    /// Only nodes, or only edges
    #[arg(long, value_name = "node|edge", value_parser = named::<TypeKind>)]
    pub kind: Option<TypeKind>,
    /// Compare and show rows by these columns alone
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    pub columns: Vec<String>,
    /// Stop after one page of this many rows [default: with --json 1000, or else go on to the end]
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

#[derive(clap::Args)]
pub struct DiffOptions {
    #[command(flatten)]
    filters: Filters,
    /// Go on where a page ended
    #[arg(long)]
    cursor: Option<DiffCursor>,
}

impl Diff {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let diff = context.open().await?.diff(&self.from, &self.to);
        self.options.show(diff, context).await
    }
}

impl DiffOptions {
    pub async fn show(&self, mut diff: ferryline::Diff, context: &Context) -> Result<ExitCode> {
        let Filters {
            view,
            types,
            kind,
            columns,
            limit,
        } = &self.filters;
        diff = types.iter().fold(diff, ferryline::Diff::type_name);
        diff = columns.iter().fold(diff, ferryline::Diff::column);
        diff = diff
            .maybe(*kind, ferryline::Diff::kind)
            .maybe(*limit, ferryline::Diff::limit)
            .maybe(self.cursor, ferryline::Diff::cursor);
        let painter = Painter::of(&std::io::stdout());
        if *view == View::Types {
            return print(context, &diff.types().await?, |found| {
                Ok(heading(
                    painter,
                    found.from_commit_id,
                    found.to_commit_id,
                    &found.types,
                )
                .join("\n"))
            });
        }
        let mut page = diff.rows().await?;
        if context.json {
            return print(context, &page, |_| Ok(String::new()));
        }
        print_lines(heading(
            painter,
            page.from_commit_id,
            page.to_commit_id,
            &page.types,
        ))?;
        while print_lines(patch::rows(painter, &page.changes))?
            && let Some(next) = page.next
        {
            if limit.is_some() {
                print_lines([format!("more with --cursor {next}")])?;
                break;
            }
            page = diff.clone().cursor(next).rows().await?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn heading(painter: Painter, from: CommitId, to: CommitId, types: &[TypeChange]) -> Vec<String> {
    let commits = [format!("--- {from}"), format!("+++ {to}")];
    let commits = commits.into_iter().map(|line| painter.paint(HEADING, line));
    commits.chain(patch::types(painter, types)).collect()
}
