use std::path::PathBuf;
use std::process::ExitCode;

use ferryline::Result;

use crate::cli::context::{Conditions, Context, closing, parse_file};
use crate::cli::output::{describe_receipt, print};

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
        let mut write = parse_file(&self.file, ferryline::Write::from_json)?;
        if let Some(author) = &context.author {
            write = write.author(author);
        }
        if let Some(key) = &self.conditions.idempotency_key {
            write = write.idempotency_key(key);
        }
        if let Some(head) = self.conditions.expected_head {
            write = write.expected_head(head);
        }
        let store = context.open().await?;
        let branch = store.branch(context.branch());
        let writing = async { print(context, &branch.write(write).await?, describe_receipt) };
        closing(&store, writing).await
    }
}
