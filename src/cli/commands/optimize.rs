use std::process::ExitCode;

use ferryline::Result;

use crate::cli::context::{Context, closing};
use crate::cli::output::print;

/// Compact a branch's tables fully, and drop their deleted rows and columns
///
/// The space comes back once `cleanup` expires the commits that name the old files.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferryline optimize --branch main")]
pub struct Optimize {}

impl Optimize {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let store = context.open().await?;
        let optimized = closing(&store, store.branch(context.branch()).optimize()).await?;
        print(context, &optimized, |done| {
            let (before, after) = (done.fragments_before, done.fragments_after);
            Ok(format!(
                "rewrote {} fragments; {before} became {after}",
                done.rewritten
            ))
        })
    }
}
