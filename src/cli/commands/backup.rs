use std::process::ExitCode;

use ferryline::Result;
use indicatif::HumanBytes;

use crate::cli::context::Context;
use crate::cli::output::{pass_progress, print, printable};

/// Copy the store, or bring its copy up to date; the copy opens as a store
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferryline backup s3://bucket/backup")]
pub struct Backup {
    /// An empty folder or prefix in a cloud, or an earlier backup of this store
    #[arg(value_name = "DEST")]
    destination: String,
}

impl Backup {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let backup = context.open().await?.backup(&self.destination);
        print(
            context,
            &backup.on_progress(pass_progress(context, "copied")).await?,
            |done| {
                let (size, store) = (HumanBytes(done.bytes), printable(&done.store));
                Ok(format!(
                    "copied {} objects ({size}) to {store}, whose main is at {}",
                    done.objects, done.commit
                ))
            },
        )
    }
}
