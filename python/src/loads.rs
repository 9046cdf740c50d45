//! Loads, of files or of an Arrow stream.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ferryline::{CommitId, Decimal, Load, Mode, Result};
use pyo3::prelude::*;

use crate::arguments::{Arguments, with};
use crate::boundary::stream_of;
use crate::call::Progress;
use crate::writes::upsert;

#[derive(FromPyObject)]
pub enum Source<'py> {
    Files(Vec<PathBuf>),
    Batches(Bound<'py, pyo3::types::PyCapsule>),
}

pub fn load(source: Source<'_>, arguments: &str, progress: Progress) -> Result<Load> {
    let arguments = Arguments::parse(arguments)?;
    let name = arguments.text("type")?;
    let load = match source {
        Source::Files(paths) => Load::files(name, paths),
        Source::Batches(capsule) => Load::batches(name, stream_of(&capsule)?),
    };
    let load = if arguments.get("is_an_upsert")? {
        load.upsert(upsert(&arguments)?)
    } else {
        load
    };
    let load = with!(
        dialect(load, &arguments)?, arguments,
        name: String, mode: Mode, ignore_extra: bool, filter: String, rejects: bool, fill_missing: bool, allow_empty: bool,
        author: String, message: String, idempotency_key: String, expected_head: CommitId,
    );
    Ok(load.on_progress(move |rows| progress.set(rows)))
}

/// How its files are written.
pub fn dialect(load: Load, arguments: &Arguments) -> Result<Load> {
    let format = arguments
        .get::<Option<String>>("format")?
        .map(|name| name.parse())
        .transpose()?;
    let renames = arguments
        .get::<Option<BTreeMap<String, String>>>("rename")?
        .into_iter()
        .flatten();
    let load = renames.fold(
        format.into_iter().fold(load, Load::format),
        |load, (old, new)| load.rename(old, new),
    );
    Ok(with!(
        load, arguments,
        null: String, delimiter: char, no_quotes: bool, backslash_quotes: bool, skip_lines: u64, encoding: String,
        date_format: String, decimal: Decimal, columns: Vec<String>, spreadsheet_safe: bool,
    ))
}
