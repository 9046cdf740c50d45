//! A file of rows that a command reads, and the options that say how it is written.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use ferryline::{Decimal, Format, Load, Result};
use indicatif::{ProgressBar, ProgressFinish};

use super::context::{Context, is_stdin, named, unreadable};
use super::output::progress_bar;
use crate::maybe::Maybe;

const TICK: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct InputFile {
    /// Files, which may be gzipped, folders of them or Lance datasets, by path or URI; or - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// csv, tsv, jsonl, json, parquet or arrow [default: by the extension, or else the first bytes]
    #[arg(long)]
    format: Option<Format>,
    /// The unquoted CSV cell that means null [default: the empty cell]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Option<String>,
    /// The character between CSV cells, or `tab` [default: as in the header]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    delimiter: Option<char>,
    /// Take every quote in a CSV file as text
    #[arg(long)]
    no_quotes: bool,
    /// Take \" in a quoted CSV cell for a quote, as Spark writes it
    #[arg(long, conflicts_with = "no_quotes")]
    backslash_quotes: bool,
    /// Pass over this many lines at the start of a CSV file
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    skip_lines: u64,
    /// The CSV file has no header
    #[arg(long, requires = "columns")]
    no_header: bool,
    /// Its columns in order; _ leaves one out
    #[arg(
        long,
        value_name = "A,B,_",
        value_delimiter = ',',
        requires = "no_header"
    )]
    columns: Vec<String>,
    /// Such as windows-1251 [default: UTF-8, or as a byte-order mark says]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// How dates are written, such as %d/%m/%Y [default: as the file shows]
    #[arg(long, value_name = "PATTERN")]
    date_format: Option<String>,
    /// What starts a fraction [default: as the file shows]
    #[arg(long, value_name = "point|comma", value_parser = named::<Decimal>)]
    decimal: Option<Decimal>,
    /// Take away the ' that a CSV export puts before a formula [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    spreadsheet_safe: Option<bool>,
    /// Call the file's column OLD by the name NEW, or leave it out if that is _
    #[arg(long, value_name = "OLD=NEW", value_parser = rename)]
    rename: Vec<(String, String)>,
}

fn rename(pair: &str) -> Result<(String, String), &'static str> {
    let (old, new) = pair.rsplit_once('=').ok_or("it has no =")?;
    Ok((old.to_owned(), new.to_owned()))
}

fn delimiter(text: &str) -> Result<char, std::char::ParseCharError> {
    if ["tab", "\\t"].contains(&text) {
        Ok('\t')
    } else {
        text.parse()
    }
}

impl InputFile {
    pub fn paths(&self) -> &[PathBuf] {
        &self.files
    }

    /// A load of it, and the bar that shows how far that has read.
    pub fn open(&self, type_name: &str, context: &Context) -> Result<(Load, ProgressBar)> {
        let (load, bar) = self.source(type_name, context)?;
        bar.enable_steady_tick(TICK);
        let load = (self.rename.iter())
            .fold(load, |load, (old, new)| load.rename(old, new))
            .skip_lines(self.skip_lines)
            .no_quotes(self.no_quotes)
            .backslash_quotes(self.backslash_quotes)
            .maybe(self.format, Load::format)
            .maybe(self.spreadsheet_safe, Load::spreadsheet_safe)
            .maybe(&self.null, Load::null)
            .maybe(self.delimiter, Load::delimiter)
            .maybe(self.no_header.then_some(&self.columns), Load::columns)
            .maybe(&self.encoding, Load::encoding)
            .maybe(&self.date_format, Load::date_format)
            .maybe(self.decimal, Load::decimal);
        Ok((load, bar))
    }

    fn source(&self, type_name: &str, context: &Context) -> Result<(Load, ProgressBar)> {
        let bar = |size, template| {
            progress_bar(context, size, template).with_finish(ProgressFinish::AndClear)
        };
        let path = match &self.files[..] {
            [path] if is_stdin(path) => {
                let bar = bar(None, "{spinner} {elapsed} {bytes}");
                return Ok((
                    Load::reader(type_name, bar.wrap_read(std::io::stdin())),
                    bar,
                ));
            }
            [path]
                if !path.is_dir() && !ferryline_engine::is_cloud_uri(&path.to_string_lossy()) =>
            {
                path
            }
            paths => {
                return Ok((
                    Load::files(type_name, paths),
                    bar(None, "{spinner} {elapsed}"),
                ));
            }
        };
        let (file, name) = (
            File::open(path).map_err(|fault| unreadable(path, &fault))?,
            path.display().to_string(),
        );
        let size = file.metadata().ok().map(|metadata| metadata.len());
        let bar = bar(size, "{spinner} {elapsed} {wide_bar} {bytes}/{total_bytes}");
        Ok((Load::reader(type_name, bar.wrap_read(file)).name(name), bar))
    }
}
