use std::path::PathBuf;
use std::process::ExitCode;

use ferryline::{MAIN, Result, Schema, StoreBuilder};
use serde_json::json;

use crate::cli::context::{Context, parse_file};
use crate::cli::output::{print, printable};
use crate::maybe::Maybe;

/// Create a store in an empty location
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferryline init --store graph --schema schema.toml")]
pub struct Init {
    /// The TOML schema [default: no types yet]
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
}

impl Init {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let schema = self
            .schema
            .as_ref()
            .map(|file| parse_file(file, Schema::from_toml))
            .transpose()?
            .unwrap_or_default();
        let types: Vec<String> = schema.types().map(|def| def.name().to_owned()).collect();
        let builder = context
            .builder()?
            .maybe(&context.author, StoreBuilder::author);
        let store = builder.create(schema).await?;
        let commit = store.snapshot(MAIN).await?.commit();
        let created = json!({"store": store.uri(), "commit": commit, "types": types});
        print(context, &created, |_| {
            let store = printable(store.uri());
            let types = if types.is_empty() {
                "no types".to_owned()
            } else {
                types.join(", ")
            };
            Ok(format!("created {store} with {types}"))
        })
    }
}
