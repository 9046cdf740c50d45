use std::process::ExitCode;
use std::time::Duration;

use ferryline::{FeedCursor, Result};
use serde_json::{Value, json};

use crate::cli::context::Context;
use crate::cli::output::{print, printable, table};

/// List, move and delete the feed's named consumers, for which cleanups wait
#[derive(clap::Subcommand)]
pub enum Consumer {
    /// List the consumers of every branch, or of --branch, with how far behind each is
    #[command(after_help = "Example:\n  ferryline consumer list")]
    List,
    /// Store how far a consumer has got, or create it there
    #[command(after_help = "Example:\n  ferryline consumer commit indexer CURSOR")]
    Commit {
        /// The consumer
        name: String,
        /// The `next` of the last page that it has dealt with
        cursor: FeedCursor,
    },
    /// Forget a consumer
    #[command(after_help = "Example:\n  ferryline consumer delete indexer")]
    Delete {
        /// The consumer
        name: String,
    },
}

impl Consumer {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let store = context.open().await?;
        let branch = store.branch(context.branch());
        match self {
            Self::List => {
                let consumers = store
                    .consumers(|name| context.branch.as_deref().is_none_or(|only| only == name))
                    .await?;
                let header = ["consumer", "branch", "unread", "lag"];
                print(context, &json!({ "consumers": consumers }), |_| {
                    Ok(table(&header, consumers.iter().map(row)))
                })
            }
            Self::Commit { name, cursor } => {
                branch.commit_consumer(name, *cursor).await?;
                print(context, &json!({ "name": name, "cursor": cursor }), |_| {
                    Ok(format!("moved consumer {}", printable(name)))
                })
            }
            Self::Delete { name } => {
                branch.delete_consumer(name).await?;
                print(
                    context,
                    &json!({ "name": name, "branch": branch.name() }),
                    |_| Ok(format!("deleted consumer {}", printable(name))),
                )
            }
        }
    }
}

fn row(consumer: &ferryline::Consumer) -> Vec<Value> {
    let lag = consumer
        .lag_ms
        .map(|lag| humantime::format_duration(Duration::from_secs(lag / 1000)).to_string());
    vec![
        json!(consumer.name),
        json!(consumer.branch),
        json!(consumer.lag_commits),
        json!(lag.as_deref().or(consumer.error)),
    ]
}
