use std::process::ExitCode;

use ferryline::{Holder, Result};
use indicatif::HumanBytes;
use serde_json::json;

use crate::cli::context::Context;
use crate::cli::output::{pass_progress, print, table};

/// Show the live, history and reclaimable bytes, and what holds them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferryline usage --json")]
pub struct Usage {}

impl Usage {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let usage = context
            .open()
            .await?
            .usage()
            .on_progress(pass_progress(context, "seen"))
            .await?;
        print(context, &usage, |usage| {
            let [live, history, reclaimable] = [
                usage.live_bytes,
                usage.history_bytes,
                usage.reclaimable_bytes,
            ]
            .map(HumanBytes);
            let row = |holder: &Holder| {
                let sizes = [
                    holder.live_bytes,
                    holder.history_bytes,
                    holder.exclusive_bytes,
                ];
                let sizes = sizes.map(|bytes| json!(HumanBytes(bytes).to_string()));
                [json!(holder.kind), json!(holder.name)]
                    .into_iter()
                    .chain(sizes)
                    .collect()
            };
            let refs = table(
                &["held by", "name", "live", "history", "by it alone"],
                usage.refs.iter().map(row),
            );
            Ok(format!(
                "{live} live, {history} of history, {reclaimable} reclaimable\n\n{refs}"
            ))
        })
    }
}
