use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use ferryline::{Error, Loaded, Mode, Result, Store, Upsert};

use crate::cli::context::{Conditions, Context, closing};
use crate::cli::input_file::InputFile;
use crate::cli::output::{describe_receipt, print};
use crate::cli::output_file::OutputFile;
use crate::maybe::Maybe;

/// Load CSV, JSON, Parquet or Arrow files, or a Lance dataset, into one type, in one commit
#[derive(clap::Args)]
#[command(after_help = "Example:
  ferryline load Route routes.csv --null '\\N' --rejects rejects.jsonl")]
pub struct Load {
    /// The node or edge type
    #[arg(value_name = "TYPE")]
    type_name: String,
    #[command(flatten)]
    input: InputFile,
    /// Leave out the columns that the type lacks
    #[arg(long)]
    ignore_extra: bool,
    /// Load only the rows that meet this SQL condition on the file's columns
    #[arg(long = "where", value_name = "EXPR")]
    filter: Option<String>,
    /// What to do with the rows that are there [default: insert, or upsert with one of the next four]
    #[arg(long)]
    mode: Option<ModeArg>,
    /// Let a column that the file lacks keep its stored value
    #[arg(long)]
    partial: bool,
    /// Replace a stored row only where this holds, as in 'new.version > old.version'
    #[arg(long = "if", value_name = "EXPR")]
    condition: Option<String>,
    /// Match rows by these columns, and not by the key
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    on: Option<Vec<String>>,
    /// Delete the stored rows that meet this condition, and that no row of the file matched
    #[arg(long, value_name = "EXPR")]
    delete_missing: Option<String>,
    /// Set bad rows aside in this file, as JSON Lines with their reasons, and load the rest
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
    /// Let an upsert set the columns that the file lacks to null, or to their defaults
    #[arg(long)]
    fill_missing: bool,
    /// Let an overwrite, or --delete-missing, load no rows
    #[arg(long)]
    allow_empty: bool,
    /// A note for the log
    #[arg(long, value_name = "TEXT")]
    message: Option<String>,
    #[command(flatten)]
    conditions: Conditions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ModeArg {
    /// Fail if a key exists
    Insert,
    /// Replace the rows whose keys exist
    Upsert,
    /// Replace all of the type's rows; a node that is left out loses its edges
    Overwrite,
}

impl Load {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let store = context.open().await?;
        closing(&store, self.load(&store, context)).await
    }

    async fn load(&self, store: &Store, context: &Context) -> Result<ExitCode> {
        let (load, bar) = self.input.open(&self.type_name, context)?;
        let rejects = self.rejects.as_ref();
        let rejects = rejects.map(|path| rejects_file(path, self.input.paths()));
        let rejects = rejects.transpose()?;
        let load = self.describe(load, context);
        let loaded = store.branch(context.branch()).load(load).await;
        bar.finish_and_clear();
        let loaded = loaded?;
        let status = print(context, &loaded.receipt, describe_receipt)?;
        // A replay knows no rejects, and must not wipe out the file that the first run wrote.
        let rejects = rejects.filter(|_| !loaded.receipt.replayed);
        rejects.map_or(Ok(()), |file| save_rejects(file, &loaded))?;
        Ok(status)
    }

    fn describe(&self, load: ferryline::Load, context: &Context) -> ferryline::Load {
        use ferryline::Load;

        let is_upsert = self.partial
            || self.condition.is_some()
            || self.on.is_some()
            || self.delete_missing.is_some();
        let upsert = Upsert::new()
            .partial(self.partial)
            .maybe(&self.on, Upsert::on)
            .maybe(&self.condition, Upsert::only_if)
            .maybe(&self.delete_missing, Upsert::delete_missing);
        let mode = self.mode.map(|mode| match mode {
            ModeArg::Insert => Mode::Insert,
            ModeArg::Upsert => Mode::Upsert,
            ModeArg::Overwrite => Mode::Overwrite,
        });
        load.ignore_extra(self.ignore_extra)
            .rejects(self.rejects.is_some())
            .fill_missing(self.fill_missing)
            .allow_empty(self.allow_empty)
            .maybe(is_upsert.then_some(upsert), Load::upsert)
            .maybe(mode, Load::mode)
            .maybe(&self.filter, Load::filter)
            .maybe(&context.author, Load::author)
            .maybe(&self.message, Load::message)
            .maybe(&self.conditions.idempotency_key, Load::idempotency_key)
            .maybe(self.conditions.expected_head, Load::expected_head)
    }
}

/// Made before the load, so that a bad path stops it, and put in place only after it.
fn rejects_file<'a>(path: &'a Path, inputs: &[PathBuf]) -> Result<OutputFile<'a>> {
    if (path.canonicalize().ok()).is_some_and(|real| {
        inputs
            .iter()
            .any(|input| input.canonicalize().ok().as_ref() == Some(&real))
    }) {
        let message = format!(
            "cannot write {}: it is the file being loaded",
            path.display()
        );
        return Err(Error::invalid(message).with_hint("give --rejects a file of its own"));
    }
    OutputFile::new(path)
}

fn save_rejects(mut file: OutputFile<'_>, loaded: &Loaded) -> Result<()> {
    let written = loaded.rejects.iter().try_for_each(|reject| {
        let mut reject = reject.clone();
        reject.error = crate::cli::spelling::spell(reject.error);
        serde_json::to_writer(&mut file, &reject)?;
        writeln!(file)
    });
    let saved = written
        .map_err(|fault| file.failed(&fault))
        .and_then(|()| file.finish());
    saved.map_err(|error| {
        let commit = loaded.receipt.commit;
        Error::internal(error.message())
            .with_hint(format!("the other rows are loaded, in commit {commit}"))
    })
}
