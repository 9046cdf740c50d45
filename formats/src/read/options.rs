//! A load's options, and the errors that point at its file.

use encoding_rs::Encoding;
use ferryline_protocol::text::quoted;
use ferryline_protocol::{Error, ErrorCode, Mode, Result, TypeDef, UpsertRule};
use serde::Serialize;

use super::Decimal;
use super::spelling::check_date_format;
use crate::Format;

/// A column, and the value that a folder's name gives it, as in `year=2024`.
pub type Partition = (String, Option<String>);

/// Those that serialize decide which rows a file gives, and so go into its digest.
#[derive(Default, Clone, Serialize)]
pub struct Options {
    /// The type that gets the rows.
    pub type_name: String,
    /// What errors call the file.
    #[serde(skip)]
    pub name: Option<String>,
    /// Without one, the first bytes decide.
    #[serde(skip)]
    pub format: Option<Format>,
    /// What becomes of the stored rows.
    #[serde(skip)]
    pub mode: Mode,
    /// The unquoted CSV cell that means null.
    pub null: String,
    /// The character between CSV cells.
    pub delimiter: Option<char>,
    /// Whether every quote in a CSV file is text.
    pub no_quotes: bool,
    /// The lines to pass over at the start of a CSV file.
    pub skip_lines: u64,
    /// The label of a text file's encoding.
    pub encoding: Option<String>,
    /// A `strftime` pattern.
    pub date_format: Option<String>,
    /// What starts a fraction.
    pub decimal: Option<Decimal>,
    /// The columns of a file that has no header.
    pub columns: Option<Vec<String>>,
    /// Columns of the file, each with the column that it goes into.
    pub renames: Vec<(String, String)>,
    /// Whether to leave out the columns that the type lacks.
    pub ignore_extra: bool,
    /// A SQL condition that each loaded row meets.
    pub filter: Option<String>,
    /// Whether a `'` before a formula is part of its cell.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep_escapes: bool,
    /// Whether a quote inside a CSV cell is written `\"`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub backslash_quotes: bool,
    /// What an upsert does besides replacing whole rows by key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<UpsertRule>,
    /// The columns that the file has by where it lies.
    #[serde(skip)]
    pub partitions: Vec<Partition>,
    /// Whether an overwrite may have no rows.
    #[serde(skip)]
    pub allow_empty: bool,
    /// Whether bad rows are set aside.
    #[serde(skip)]
    pub set_aside: bool,
    /// Whether an upsert may set to null the columns that the file lacks.
    #[serde(skip)]
    pub fill_missing: bool,
}

/// A fault of the whole file, which `option` settles and no row is set aside for.
pub fn needs_option(option: &str, message: String, hint: impl Into<String>) -> Error {
    Error::invalid(message)
        .with_hint(hint)
        .with("option", option)
}

impl Options {
    /// Refuses options that suit no file.
    pub fn check_dialect(&self) -> Result<()> {
        if self
            .delimiter
            .is_some_and(|c| !c.is_ascii() || "\"\r\n".contains(c))
        {
            return Err(Error::invalid("that cannot be the delimiter")
                .with_hint("give one ASCII character that is no quote or line break"));
        }
        if let Some(label) = &self.encoding
            && Encoding::for_label_no_replacement(label.as_bytes()).is_none()
        {
            return Err(
                Error::invalid(format!("{} is not an encoding", quoted(label)))
                    .with_hint("give one such as utf-8, utf-16le, windows-1251 or shift_jis"),
            );
        }
        self.date_format
            .as_deref()
            .map_or(Ok(()), check_date_format)
    }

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

    /// Adds the file's name to an error.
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
            ("backslash_quotes", self.backslash_quotes, is_csv),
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
        let is_matched_by = |name| {
            self.rule
                .iter()
                .flat_map(|rule| rule.on.iter().flatten())
                .any(|on| on == name)
        };
        let would_erase = self.mode == Mode::Upsert && !self.fill_missing;
        for (position, column) in def.columns().iter().enumerate() {
            let hint = match def.may_omit(position) {
                _ if !has(position) && is_matched_by(&column.name) => {
                    "the upsert matches rows by it, so add it to the file"
                }
                _ if has(position) || def.is_partial() || def.generated(position).is_some() => {
                    continue;
                }
                false => "add it to the file; only a column whose type ends in ? may be left out",
                true if would_erase => {
                    "an upsert replaces whole rows; add the column, or pass `partial` to keep its values, \
                     or `fill_missing` to set it to null or its default"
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
            false => format!("{hint}; or pass `rejects` to set such rows aside"),
        };
        error.with_hint(hint)
    }
}
