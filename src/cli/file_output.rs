//! The options of the commands that write rows as a file, and the writing itself.

use std::io::{ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use ferryline::{CommitId, Error, Export, ExportOptions, Format, Result};
use futures::TryStreamExt;
use serde_json::json;

use super::context::Context;
use super::output::{print, printable};
use super::output_file::OutputFile;
use crate::maybe::Maybe;

#[derive(clap::Args)]
pub struct FileOutput {
    /// csv, tsv, jsonl, json, parquet or arrow [default: by the file's extension, or else jsonl]
    #[arg(long)]
    format: Option<Format>,
    /// The file [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Compress it [default: if the file's name ends in .gz]
    #[arg(long)]
    gzip: bool,
    /// Put a ' before each CSV cell that a spreadsheet would run as a formula [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    spreadsheet_safe: Option<bool>,
}

impl FileOutput {
    pub fn is_given(&self) -> bool {
        self.format.is_some()
            || self.output.is_some()
            || self.gzip
            || self.spreadsheet_safe.is_some()
    }

    pub fn options(&self) -> ExportOptions {
        let by_name = || Format::of_file(self.output.as_ref()?);
        let format = self.format.or_else(by_name).unwrap_or(Format::Jsonl);
        let extension = self.output.as_ref().and_then(|path| path.extension());
        let is_named_gz = extension.is_some_and(|end| end.eq_ignore_ascii_case("gz"));
        ExportOptions::from(format)
            .gzip(self.gzip || is_named_gz)
            .maybe(self.spreadsheet_safe, ExportOptions::spreadsheet_safe)
    }

    /// Writes the rows, and says which commit they are of.
    pub async fn write(
        &self,
        context: &Context,
        rows: Export,
        commit: CommitId,
    ) -> Result<ExitCode> {
        let Some(path) = &self.output else {
            if to_standard_output(rows).await? {
                writeln!(std::io::stderr(), "exported at {commit}").ok();
            }
            return Ok(ExitCode::SUCCESS);
        };
        to_file(rows, path).await?;
        print(context, &json!({ "commit": commit }), |_| {
            Ok(format!("exported at {commit}"))
        })
    }
}

async fn to_file(mut export: Export, path: &Path) -> Result<()> {
    let mut file = OutputFile::new(path)?;
    while let Some(piece) = export.try_next().await? {
        file.write_all(&piece)
            .map_err(|fault| file.failed(&fault))?;
    }
    file.finish()
}

/// Returns whether it was read to its end.
async fn to_standard_output(mut export: Export) -> Result<bool> {
    let mut out = std::io::stdout();
    while let Some(piece) = export.try_next().await? {
        let written = match out.is_terminal() {
            true => (String::from_utf8_lossy(&piece).lines())
                .try_for_each(|line| writeln!(out, "{}", printable(line))),
            false => out.write_all(&piece).and_then(|()| out.flush()),
        };
        match written {
            Err(fault) if fault.kind() == ErrorKind::BrokenPipe => return Ok(false),
            Err(fault) => return Err(Error::invalid(format!("cannot print the rows: {fault}"))),
            Ok(()) => {}
        }
    }
    Ok(true)
}
