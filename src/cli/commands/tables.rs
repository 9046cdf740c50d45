use std::process::ExitCode;

use ferryline::Result;
use serde_json::{Value, json};

use crate::cli::context::{At, Context};
use crate::cli::output::{print, table};

/// List the tables, with the URI and version at which stock Lance opens each
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferryline tables --json")]
pub struct Tables {
    #[command(flatten)]
    at: At,
}

impl Tables {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let snapshot = context.snapshot(&self.at).await?;
        let tables = snapshot.tables().await?;
        let commit = tables
            .first()
            .map_or(snapshot.commit(), |table| table.commit);
        let listing = json!({"commit": commit, "tables": tables});
        print(context, &listing, |_| {
            let header = ["name", "kind", "rows", "fragments", "uri", "version"];
            let row = |info| header.map(|name| json!(info)[name].take()).to_vec();
            let rows: Vec<Vec<Value>> = tables.iter().map(row).collect();
            Ok(table(&header, rows))
        })
    }
}
