use std::path::PathBuf;
use std::process::ExitCode;

use ferryline::{Applied, ApplySchema, CommitId, Result, SchemaChange};
use serde_json::json;

use crate::cli::context::{At, Context, closing, parse_file};
use crate::cli::input_file::InputFile;
use crate::cli::output::print;
use crate::maybe::Maybe;

/// Show or change a branch's schema, or infer one from a file
#[derive(clap::Subcommand)]
pub enum Schema {
    /// Print the schema as a file that `schema apply` takes
    #[command(after_help = "Example:\n  ferryline schema show > schema.toml")]
    Show(At),
    /// Change the schema to a file's, in a commit of its own
    #[command(after_help = "Example:\n  ferryline schema apply schema.toml --dry-run")]
    Apply(Apply),
    /// Print a schema to start from, which a file of rows can be loaded into
    #[command(
        after_help = "Example:\n  ferryline schema infer people.csv --type Person > schema.toml"
    )]
    Infer(Infer),
}

#[derive(clap::Args)]
pub struct Infer {
    #[command(flatten)]
    input: InputFile,
    /// The type's name [default: the file's]
    #[arg(long = "type", value_name = "NAME")]
    type_name: Option<String>,
}

impl Infer {
    async fn run(&self, context: &Context) -> Result<ExitCode> {
        let stem = self.input.paths()[0]
            .file_prefix()
            .and_then(|stem| stem.to_str());
        let stem = stem.filter(|stem| stem.starts_with(char::is_alphabetic));
        let (load, bar) = self
            .input
            .open(self.type_name.as_deref().or(stem).unwrap_or("Row"), context)?;
        let schema = load.infer_schema().await;
        bar.finish_and_clear();
        let schema = schema?;
        print(context, &json!({ "schema": schema }), |_| {
            Ok(schema.to_toml()?.trim_end().to_owned())
        })
    }
}

#[derive(clap::Args)]
pub struct Apply {
    /// The whole TOML schema, or - for standard input
    file: PathBuf,
    /// Show the changes and check the rows, but commit nothing
    #[arg(long)]
    dry_run: bool,
    /// Drop the types and columns that the file lacks
    #[arg(long)]
    allow_drop: bool,
    /// A note for the log
    #[arg(long, value_name = "TEXT")]
    message: Option<String>,
    /// Commit only if this is still the branch's head
    #[arg(long, value_name = "COMMIT")]
    expected_head: Option<CommitId>,
}

impl Schema {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Apply(apply) => apply.run(context).await,
            Self::Infer(infer) => infer.run(context).await,
            Self::Show(at) => {
                let snapshot = context.snapshot(at).await?;
                let shown = json!({"commit": snapshot.commit(), "schema": snapshot.schema()});
                print(context, &shown, |_| {
                    Ok(snapshot.schema().to_toml()?.trim_end().to_owned())
                })
            }
        }
    }
}

impl Apply {
    async fn run(&self, context: &Context) -> Result<ExitCode> {
        let schema = parse_file(&self.file, ferryline::Schema::from_toml)?;
        let store = context.open().await?;
        let apply = (store.branch(context.branch()).apply_schema(schema))
            .dry_run(self.dry_run)
            .allow_drop(self.allow_drop)
            .maybe(&context.author, ApplySchema::author)
            .maybe(&self.message, ApplySchema::message)
            .maybe(self.expected_head, ApplySchema::expected_head);
        let applied = closing(&store, apply).await?;
        print(context, &applied, |applied| Ok(self.describe(applied)))
    }

    fn describe(
        &self,
        Applied {
            commit,
            applied,
            changes,
            ..
        }: &Applied,
    ) -> String {
        let needs_leave = !self.allow_drop && changes.iter().any(SchemaChange::drops_data);
        let outcome = match (changes.is_empty(), applied) {
            (true, _) => format!("the schema is already this one at {commit}"),
            (_, true) => format!("applied at {commit}"),
            _ if needs_leave => "nothing was committed; applying it needs --allow-drop".to_owned(),
            _ => "nothing was committed".to_owned(),
        };
        let lines = changes.iter().map(ToString::to_string).chain([outcome]);
        lines.collect::<Vec<_>>().join("\n")
    }
}
