use std::process::ExitCode;

use ferryline::Result;

use crate::cli::context::{Context, closing};
use crate::cli::output::{print, printable};

/// Bring in every table of a LanceDB database, with its indexes, in one commit
///
/// The database is only read.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferryline import s3://bucket/lancedb")]
pub struct Import {
    /// The folder or prefix that holds NAME.lance for each table
    #[arg(value_name = "FOLDER|URI")]
    location: String,
}

impl Import {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let store = context.open().await?;
        let branch = store.branch(context.branch());
        let imported = closing(
            &store,
            ferryline::lancedb::import(&branch, &self.location, context.author.as_deref()),
        )
        .await?;
        print(context, &imported, |imported| {
            let left_out = imported
                .indexes_left_out
                .iter()
                .map(|index| format!("\nleft out the index {}", printable(index)));
            Ok(format!(
                "imported {} in commit {}{}",
                imported.types.join(", "),
                imported.commit,
                String::from_iter(left_out)
            ))
        })
    }
}
