use std::process::ExitCode;

use ferryline::{CommitId, DeleteTag, Result};
use serde_json::json;

use super::branch::{NewRef, Prefix, describe, list};
use crate::cli::context::Context;
use crate::cli::output::{print, printable};
use crate::maybe::Maybe;

/// Create, delete and list tags, which are names that never move
#[derive(clap::Subcommand)]
pub enum Tag {
    /// Name a commit
    #[command(after_help = "Example:\n  ferryline tag create v1.0 --from main")]
    Create(NewRef),
    /// Free a tag's name
    #[command(after_help = "Example:\n  ferryline tag delete v1.0")]
    Delete {
        /// The tag
        name: String,
        /// Delete it only if it names this commit
        #[arg(long, value_name = "COMMIT")]
        expected_head: Option<CommitId>,
    },
    /// List the tags with their commits
    #[command(after_help = "Example:\n  ferryline tag list --prefix v1.")]
    List(Prefix),
}

impl Tag {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let store = context.open().await?;
        match self {
            Self::Create(new) => {
                let created = store.create_tag(&new.name, new.source(context)?).await?;
                print(context, &created, |created| {
                    Ok(describe("created tag", created))
                })
            }
            Self::Delete {
                name,
                expected_head,
            } => {
                store
                    .delete_tag(name)
                    .maybe(*expected_head, DeleteTag::expected_head)
                    .await?;
                let for_people = format!("deleted tag {}", printable(name));
                print(context, &json!({ "name": name }), |_| Ok(for_people))
            }
            Self::List(Prefix { prefix }) => {
                let tags = store.tags(prefix).await?;
                print(context, &json!({ "tags": tags }), |_| Ok(list(&tags)))
            }
        }
    }
}
