use std::process::ExitCode;

use ferryline::{CommitId, DeleteBranch, Ref, Result};
use serde_json::json;

use super::diff::DiffOptions;
use crate::cli::context::{Context, closing};
use crate::cli::output::{print, printable, table};
use crate::maybe::Maybe;

/// Create, delete, list and compare branches
#[derive(clap::Subcommand)]
pub enum Branch {
    /// Start a branch at a commit, without copying a row
    #[command(after_help = "Example:\n  ferryline branch create team/fix --from main")]
    Create(NewRef),
    /// Delete a branch; its commits stay readable until a cleanup
    #[command(after_help = "Example:\n  ferryline branch delete team/fix")]
    Delete {
        /// The branch
        name: String,
        /// Delete only if this is still the branch's head
        #[arg(long, value_name = "COMMIT")]
        expected_head: Option<CommitId>,
    },
    /// List the branches with their heads
    #[command(after_help = "Example:\n  ferryline branch list --prefix team/")]
    List {
        #[command(flatten)]
        prefix: Prefix,
        /// Only the names after this one, which ended the page before
        #[arg(long, value_name = "NAME")]
        after: Option<String>,
        /// No more than this many [default: all]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Show what a branch has changed since its merge base with another
    #[command(after_help = "Example:\n  ferryline branch diff team/fix --into main")]
    Diff {
        /// The branch
        name: String,
        /// The branch that it would be merged into [default: the --branch]
        #[arg(long, value_name = "BRANCH")]
        into: Option<String>,
        #[command(flatten)]
        options: DiffOptions,
    },
}

#[derive(clap::Args)]
pub struct NewRef {
    /// Any name that git accepts
    pub name: String,
    /// A REF: a branch, a tag, a commit id, or a time such as `main@{2h}` [default: the --branch]
    #[arg(long, value_name = "REF")]
    from: Option<String>,
}

impl NewRef {
    pub fn source<'a>(&'a self, context: &'a Context) -> Result<&'a str> {
        context.instead_of_branch("from", self.from.as_deref())
    }
}

#[derive(clap::Args)]
pub struct Prefix {
    /// Only the names that start with this
    #[arg(
        long,
        default_value = "",
        hide_default_value = true,
        value_name = "TEXT"
    )]
    pub prefix: String,
}

impl Branch {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let store = context.open().await?;
        match self {
            Self::Create(new) => {
                let created = store.create_branch(&new.name, new.source(context)?).await?;
                print(context, &created, |created| {
                    Ok(describe("created branch", created))
                })
            }
            Self::Delete {
                name,
                expected_head,
            } => {
                let delete = store
                    .branch(name)
                    .delete()
                    .maybe(&context.author, DeleteBranch::author)
                    .maybe(*expected_head, DeleteBranch::expected_head);
                let deleted = Ref::new(name, closing(&store, delete).await?);
                print(context, &deleted, |deleted| {
                    Ok(describe("deleted branch", deleted))
                })
            }
            Self::Diff {
                name,
                into,
                options,
            } => {
                let into = context.instead_of_branch("into", into.as_deref())?;
                options.show(store.branch_diff(name, into), context).await
            }
            Self::List {
                prefix,
                after,
                limit,
            } => {
                let listing = store
                    .list_branches()
                    .prefix(&prefix.prefix)
                    .after(after.clone().unwrap_or_default());
                print(
                    context,
                    &listing.limit(limit.unwrap_or(usize::MAX)).await?,
                    |page| {
                        let more = page
                            .next
                            .iter()
                            .map(|next| format!("\nmore follow: pass --after {}", printable(next)));
                        Ok(list(&page.branches) + &more.collect::<String>())
                    },
                )
            }
        }
    }
}

pub fn describe(what: &str, Ref { name, head, .. }: &Ref) -> String {
    format!("{what} {} at {head}", printable(name))
}

pub fn list(refs: &[Ref]) -> String {
    let row = |named: &Ref| vec![json!(named.name), json!(named.head)];
    table(&["name", "head"], refs.iter().map(row))
}
