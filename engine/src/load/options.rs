//! What to load, and how.

use std::io::Read;
use std::path::{Path, PathBuf};

use ferryline_protocol::text::quoted;
use ferryline_protocol::{CommitId, Error, ErrorCode, Mode, Result, Terms, TypeDef};

use super::source::Source;

/// How a file is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Comma-separated values, with a header line that names the columns.
    Csv,
    /// One JSON object on each line.
    Jsonl,
    /// Arrow IPC, uncompressed. An export is a stream; a load may also be an IPC file.
    Arrow,
    /// Parquet. A load of it takes a temporary copy, since the file is read from its end.
    Parquet,
}

impl Format {
    /// The format that a file's extension stands for.
    pub fn of_file(name: impl AsRef<Path>) -> Option<Self> {
        name.as_ref().extension()?.to_str()?.parse().ok()
    }
}

impl std::str::FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "csv" => Ok(Self::Csv),
            "jsonl" | "ndjson" => Ok(Self::Jsonl),
            "arrow" | "arrows" => Ok(Self::Arrow),
            "parquet" => Ok(Self::Parquet),
            _ => {
                Err(Error::invalid(format!("{} is not a format", quoted(name))).with_hint(FORMATS))
            }
        }
    }
}

const FORMATS: &str = "give the format as csv, jsonl, parquet or arrow";

enum Input {
    File(PathBuf),
    Reader(Box<dyn Read + Send>),
}

#[derive(Default)]
pub(super) struct Options {
    pub type_name: String,
    pub name: Option<String>,
    pub mode: Mode,
    pub null: Option<String>,
    pub set_aside: bool,
    pub fill_missing: bool,
    pub terms: Terms,
}

/// The rows of one file, which go into one type in one commit.
#[must_use = "a load does nothing until a branch is given it"]
pub struct Load {
    input: Input,
    format: Option<Format>,
    options: Options,
}

impl Load {
    /// Loads a file. Its extension gives the format.
    pub fn file(type_name: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let name = path.display().to_string();
        Self::new(type_name.into(), Input::File(path)).name(name)
    }

    /// Loads what a reader yields, on a blocking thread. It needs a [`format`](Self::format), or
    /// a [`name`](Self::name) whose extension gives one.
    pub fn reader(type_name: impl Into<String>, reader: impl Read + Send + 'static) -> Self {
        Self::new(type_name.into(), Input::Reader(Box::new(reader)))
    }

    fn new(type_name: String, input: Input) -> Self {
        let options = Options {
            type_name,
            ..Options::default()
        };
        Self {
            input,
            format: None,
            options,
        }
    }

    /// What errors call the file.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.options.name = Some(name.into());
        self
    }

    /// Sets the format, whatever the extension says.
    pub fn format(mut self, format: Format) -> Self {
        self.format = Some(format);
        self
    }

    /// Inserts, which is the default, upserts or overwrites.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.options.mode = mode;
        self
    }

    /// The unquoted CSV cell that means null. The default is the empty cell.
    pub fn null(mut self, text: impl Into<String>) -> Self {
        self.options.null = Some(text.into());
        self
    }

    /// Sets bad rows aside and loads the rest. By default one bad row fails the load.
    pub fn rejects(mut self, set_aside: bool) -> Self {
        self.options.set_aside = set_aside;
        self
    }

    /// Lets an upsert set to null the columns that the file lacks. By default it is refused.
    pub fn fill_missing(mut self, fill: bool) -> Self {
        self.options.fill_missing = fill;
        self
    }

    /// Names the person or service behind the load.
    pub fn author(mut self, author: impl Into<String>) -> Self {
        self.options.terms.author = Some(author.into());
        self
    }

    /// Adds a note that the log shows with the commit.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.options.terms.message = Some(message.into());
        self
    }

    /// Makes the load safe to send again, as [`Write::idempotency_key`] does for a write. A replay
    /// has the first receipt, and lists no rejects.
    ///
    /// [`Write::idempotency_key`]: ferryline_protocol::Write::idempotency_key
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.options.terms.idempotency_key = Some(key.into());
        self
    }

    /// Commits only as the very next commit after `head`, and otherwise fails with `head_moved`.
    pub fn expected_head(mut self, head: CommitId) -> Self {
        self.options.terms.expected_head = Some(head);
        self
    }

    pub(super) fn open(self) -> Result<(Options, Source)> {
        let options = self.options;
        options.terms.check()?;
        let bytes = match self.input {
            Input::Reader(reader) => reader,
            Input::File(path) => {
                let file = std::fs::File::open(path);
                Box::new(file.map_err(|fault| options.unreadable(&fault))?)
            }
        };
        let by_name = || Format::of_file(options.name.as_ref()?);
        let format = self.format.or_else(by_name).ok_or_else(|| {
            Error::invalid(format!("the format of {} is unknown", options.shown_name()))
                .with_hint(FORMATS)
        })?;
        let source = Source::new(format, bytes, &options);
        Ok((options, source))
    }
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
            return own.clone();
        }
        Error::invalid(format!("cannot read {}: {fault}", self.shown_name()))
            .with_hint("check the path and its permissions")
    }

    /// Adds a place in the file to an error.
    pub fn at_line(&self, line: u64, error: Error) -> Error {
        let error = error.with("line", line);
        (self.name.iter()).fold(error, |error, name| error.with("file", &**name))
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
        if !matches!(error.code(), ErrorCode::Invalid | ErrorCode::Constraint) {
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
