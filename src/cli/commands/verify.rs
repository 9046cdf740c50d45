use std::process::ExitCode;

use ferryline::{Error, ErrorCode, Result, Verified};
use serde_json::json;

use crate::cli::context::Context;
use crate::cli::output::{pass_progress, print, printable};

/// Read everything that is retained, and name each damaged object
///
/// It exits 0 only if the store is whole.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferryline verify --store s3://bucket/backup")]
pub struct Verify {}

impl Verify {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let verified = context
            .open()
            .await?
            .verify()
            .on_progress(pass_progress(context, "checked"))
            .await?;
        let Verified {
            commits,
            objects,
            damaged,
            ..
        } = &verified;
        if damaged.is_empty() {
            return print(context, &verified, |_| {
                Ok(format!(
                    "the store is whole: {commits} commits and {objects} objects"
                ))
            });
        }
        let lines: Vec<String> = damaged
            .iter()
            .map(|damage| printable(&damage.message))
            .collect();
        Err(Error::new(
            ErrorCode::Corrupt,
            format!("the store is not whole:\n{}", lines.join("\n")),
        )
        .with_hint("restore those objects from a backup")
        .with("damaged", json!(damaged)))
    }
}
