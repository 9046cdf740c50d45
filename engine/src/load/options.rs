//! A load's options, and the errors that point at its file.

use ferryline_protocol::text::quoted;
use ferryline_protocol::{Error, ErrorCode, Mode, Result, Terms, TypeDef};
use serde::Serialize;

use super::Decimal;
use crate::Format;

/// Those that serialize decide which rows a file gives, and so go into its digest.
#[derive(Default, Serialize)]
pub struct Options {
    pub type_name: String,
    #[serde(skip)]
    pub name: Option<String>,
    #[serde(skip)]
    pub mode: Mode,
    pub null: String,
    pub delimiter: Option<char>,
    pub no_quotes: bool,
    pub skip_lines: u64,
    pub encoding: Option<String>,
    pub date_format: Option<String>,
    pub decimal: Option<Decimal>,
    /// The columns of a file that has no header.
    pub columns: Option<Vec<String>>,
    pub renames: Vec<(String, String)>,
    pub ignore_extra: bool,
    pub filter: Option<String>,
    /// Whether a `'` before a formula is part of its cell.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep_escapes: bool,
    #[serde(skip)]
    pub allow_empty: bool,
    #[serde(skip)]
    pub set_aside: bool,
    #[serde(skip)]
    pub fill_missing: bool,
    #[serde(skip)]
    pub terms: Terms,
}

/// A fault of the whole file, which `option` settles and no row is set aside for.
pub fn needs_option(option: &str, message: String, hint: impl Into<String>) -> Error {
    Error::invalid(message)
        .with_hint(hint)
        .with("option", option)
}

impl Options {
    fn shown_name(&self) -> String {
        self.name.as_deref().map_or("the input".to_owned(), quoted)
    }

    /// A reader may fail with an [`Error`] of its own, which is then the load's.
    pub fn unreadable(&self, fault: &std::io::Error) -> Error {
        if let Some(own) = fault
            .get_ref()
            .and_then(|cause| cause.downcast_ref::<Error>())
        {
            return match own.detail("line") {
                Some(_) => self.in_file(own.clone()),
                None => own.clone(),
            };
        }
        Error::invalid(format!("cannot read {}: {fault}", self.shown_name()))
            .with_hint("check the path and its permissions, and that the file is whole")
    }

    /// Adds a place in the file to an error.
    pub fn at_line(&self, line: u64, error: Error) -> Error {
        self.in_file(error.with("line", line))
    }

    pub fn in_file(&self, error: Error) -> Error {
        (self.name.iter()).fold(error, |error, name| error.with("file", &**name))
    }

    /// Refuses an option that the format has no use for: its sender expects other values.
    pub fn check_suits(&self, format: Format) -> Result<()> {
        let is_csv = matches!(format, Format::Csv | Format::Tsv);
        let is_text = !matches!(format, Format::Arrow | Format::Parquet);
        let given = [
            ("null", !self.null.is_empty(), is_csv),
            ("delimiter", self.delimiter.is_some(), is_csv),
            ("no_quotes", self.no_quotes, is_csv),
            ("skip_lines", self.skip_lines > 0, is_csv),
            ("columns", self.columns.is_some(), is_csv),
            ("decimal", self.decimal.is_some(), is_csv),
            ("encoding", self.encoding.is_some(), is_text),
            ("date_format", self.date_format.is_some(), is_text),
        ];
        let Some((option, ..)) = given
            .iter()
            .find(|(_, is_given, suits)| *is_given && !suits)
        else {
            return Ok(());
        };
        let message = format!("the option {option} does not apply to {format:?}").to_lowercase();
        Err(self.in_file(needs_option(
            option,
            message,
            "leave it out, or check the file's format",
        )))
    }

    /// Refuses a file that lacks a column, if that would fail every row or erase stored values.
    pub fn require_columns(&self, def: &TypeDef, has: impl Fn(usize) -> bool) -> Result<()> {
        let would_erase = self.mode == Mode::Upsert && !self.fill_missing;
        for (position, column) in def.columns().iter().enumerate() {
            let hint = match column.nullable {
                _ if has(position) || def.generates(position) => continue,
                false => "add it to the file; only a column whose type ends in ? may be left out",
                true if would_erase => {
                    "an upsert replaces whole rows; add the column, or pass --fill-missing to \
                     set it to null"
                }
                true => continue,
            };
            let message = format!("the file lacks column {} of {}", column.name, def.name());
            let error = Error::invalid(message).with_hint(hint);
            let error = error.with("type", def.name()).with("column", &*column.name);
            return Err(self.at_line(1, error));
        }
        Ok(())
    }

    /// Says how the load could go on, for the bad row that ends it.
    pub fn advise(&self, error: Error) -> Error {
        if !matches!(error.code(), ErrorCode::Invalid | ErrorCode::Constraint)
            || error.detail("option").is_some()
        {
            return error;
        }
        let hint = error.hint();
        let hint = match self.set_aside {
            true => format!("{hint}; the file has too many bad rows to set aside (max_rejects)"),
            false => format!("{hint}; or pass --rejects FILE to set such rows aside"),
        };
        error.with_hint(hint)
    }
}
