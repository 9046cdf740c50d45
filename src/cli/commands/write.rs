use std::path::PathBuf;
use std::process::ExitCode;

use ferryline::Result;

use crate::cli::context::{Conditions, Context, closing, parse_file};
use crate::cli::output::{describe_receipt, print};
use crate::maybe::Maybe;

/// Commit a JSON write request atomically
#[derive(clap::Args)]
#[command(after_help = r#"Example:
  echo '{"ops": [{"op": "insert", "type": "Person", "rows": [{"id": "ada"}]}]}' | ferryline write -"#)]
pub struct Write {
    /// The request, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    conditions: Conditions,
}

impl Write {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        use ferryline::Write;

        let write = parse_file(&self.file, Write::from_json)?
            .maybe(&context.author, Write::author)
            .maybe(&self.conditions.idempotency_key, Write::idempotency_key)
            .maybe(self.conditions.expected_head, Write::expected_head);
        let store = context.open().await?;
        let branch = store.branch(context.branch());
        let writing = async { print(context, &branch.write(write).await?, describe_receipt) };
        closing(&store, writing).await
    }
}
