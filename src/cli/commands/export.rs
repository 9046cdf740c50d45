use std::process::ExitCode;

use ferryline::Result;

use crate::cli::context::{At, Context};
use crate::cli::file_output::FileOutput;

/// Write all of a type's rows as a file that loads to the same rows
#[derive(clap::Args)]
#[command(after_help = "Example:
  ferryline export Person --at v1.0 -o people.csv")]
pub struct Export {
    /// The node or edge type
    #[arg(value_name = "TYPE")]
    type_name: String,
    #[command(flatten)]
    file: FileOutput,
    #[command(flatten)]
    at: At,
}

impl Export {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let snapshot = context.snapshot(&self.at).await?;
        let rows = snapshot
            .export(&self.type_name, self.file.options())
            .await?;
        self.file.write(context, rows, snapshot.commit()).await
    }
}
