//! What to load, and how.

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatchReader;
use ferryline_formats::Format;
use ferryline_formats::read::{Decimal, Inference, Options};
use ferryline_protocol::{CommitId, Error, Mode, Result, Schema, Terms, Upsert, UpsertRule};

use super::batches::of_reader;
use super::inputs::{Content, Input};
use super::source::Source;

/// The rows of some files, which go into one type in one commit.
#[must_use = "a load does nothing until a branch is given it"]
pub struct Load {
    inputs: Vec<Input>,
    terms: Terms,
    options: Options,
    pub(super) listener: Option<Listener>,
}

pub(super) type Listener = Arc<dyn Fn(u64) + Send + Sync>;

impl std::fmt::Debug for Load {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Load").finish_non_exhaustive()
    }
}

impl Load {
    /// Loads a file, which may be gzipped. Its extension gives the format, or else its first bytes.
    pub fn file(type_name: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        Self::files(type_name, [path])
    }

    /// Loads each of some files, folders and Lance datasets, by its path or its `s3://`, `az://` or
    /// `gs://` URI. A folder stands for all the files under it but those whose names start with `_` or `.`,
    /// and one that is named `year=2024` gives their rows that column.
    pub fn files(
        type_name: impl Into<String>,
        locations: impl IntoIterator<Item = impl Into<PathBuf>>,
    ) -> Self {
        Self::new(
            type_name.into(),
            locations
                .into_iter()
                .map(|location| Input::Location(location.into()))
                .collect(),
        )
    }

    /// Loads the newest version of a Lance dataset, from a folder or an `s3://`, `az://` or
    /// `gs://` URI.
    pub fn dataset(type_name: impl Into<String>, uri: impl Into<String>) -> Self {
        Self::new(type_name.into(), vec![Input::Dataset(uri.into())])
    }

    /// Loads what a reader yields, on a blocking thread, like a [`file`](Self::file) of that
    /// [`name`](Self::name).
    pub fn reader(type_name: impl Into<String>, reader: impl Read + Send + 'static) -> Self {
        Self::new(
            type_name.into(),
            vec![Input::Given(Content::Bytes(Box::new(reader)))],
        )
    }

    /// Loads Arrow batches as they come, on a blocking thread.
    pub fn batches(
        type_name: impl Into<String>,
        batches: impl RecordBatchReader + Send + 'static,
    ) -> Self {
        Self::new(
            type_name.into(),
            vec![Input::Given(Content::Batches(of_reader(batches)))],
        )
    }

    fn new(type_name: String, inputs: Vec<Input>) -> Self {
        let options = Options {
            type_name,
            ..Options::default()
        };
        Self {
            inputs,
            terms: Terms::default(),
            options,
            listener: None,
        }
    }

    /// Calls `listener` with the number of rows that have been read so far.
    pub fn on_progress(mut self, listener: impl Fn(u64) + Send + Sync + 'static) -> Self {
        self.listener = Some(Arc::new(listener));
        self
    }

    /// What errors call the file.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.options.name = Some(name.into());
        self
    }

    /// Sets the format, whatever the extension says.
    pub fn format(mut self, format: Format) -> Self {
        self.options.format = Some(format);
        self
    }

    /// Inserts, which is the default, upserts or overwrites.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.options.mode = mode;
        self
    }

    /// Upserts, with these options.
    pub fn upsert(mut self, options: Upsert) -> Self {
        self.options.rule = UpsertRule::of(options);
        self.mode(Mode::Upsert)
    }

    /// The unquoted CSV cell that means null. The default is the empty cell.
    pub fn null(mut self, text: impl Into<String>) -> Self {
        self.options.null = text.into();
        self
    }

    /// The character between CSV cells. By default the header shows it.
    pub fn delimiter(mut self, delimiter: char) -> Self {
        self.options.delimiter = Some(delimiter);
        self
    }

    /// Takes every quote in a CSV file as text, as databases write TSV.
    pub fn no_quotes(mut self, no_quotes: bool) -> Self {
        self.options.no_quotes = no_quotes;
        self
    }

    /// Takes `\"` inside a quoted CSV cell for a quote, as Spark writes it.
    pub fn backslash_quotes(mut self, backslash_quotes: bool) -> Self {
        self.options.backslash_quotes = backslash_quotes;
        self
    }

    /// Passes over this many lines at the start of a CSV file. A title is found without it.
    pub fn skip_lines(mut self, lines: u64) -> Self {
        self.options.skip_lines = lines;
        self
    }

    /// The encoding of a text file, such as `windows-1251`. The default is UTF-8, and a
    /// byte-order mark overrules either.
    pub fn encoding(mut self, label: impl Into<String>) -> Self {
        self.options.encoding = Some(label.into());
        self
    }

    /// How the file writes dates, as a `strftime` pattern such as `%d/%m/%Y`. A time may follow.
    pub fn date_format(mut self, pattern: impl Into<String>) -> Self {
        self.options.date_format = Some(pattern.into());
        self
    }

    /// What starts a fraction, for a file in which `1,234` could be either of two numbers.
    pub fn decimal(mut self, decimal: Decimal) -> Self {
        self.options.decimal = Some(decimal);
        self
    }

    /// Says that a CSV file has no header, and names its columns in order. `_` leaves one out.
    pub fn columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.columns = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Loads the file's column `old` into the column `new`, or leaves it out if that is `_`.
    pub fn rename(mut self, old: impl Into<String>, new: impl Into<String>) -> Self {
        self.options.renames.push((old.into(), new.into()));
        self
    }

    /// Leaves out the columns that the type lacks. By default they are refused.
    pub fn ignore_extra(mut self, ignore: bool) -> Self {
        self.options.ignore_extra = ignore;
        self
    }

    /// Loads only the rows for which this SQL condition on the file's columns is true.
    pub fn filter(mut self, condition: impl Into<String>) -> Self {
        self.options.filter = Some(condition.into());
        self
    }

    /// Sets bad rows aside and loads the rest. By default one bad row fails the load.
    pub fn rejects(mut self, set_aside: bool) -> Self {
        self.options.set_aside = set_aside;
        self
    }

    /// Lets an upsert set the columns that the file lacks to null, or to their defaults. By default it is refused.
    pub fn fill_missing(mut self, fill: bool) -> Self {
        self.options.fill_missing = fill;
        self
    }

    /// Lets an overwrite load no rows, and so empty the type. By default that is refused.
    pub fn allow_empty(mut self, allow: bool) -> Self {
        self.options.allow_empty = allow;
        self
    }

    /// Takes away the `'` that a CSV export puts before a formula, which is the default.
    pub fn spreadsheet_safe(mut self, spreadsheet_safe: bool) -> Self {
        self.options.keep_escapes = !spreadsheet_safe;
        self
    }

    /// Names the person or service behind the load.
    pub fn author(mut self, author: impl Into<String>) -> Self {
        self.terms.author = Some(author.into());
        self
    }

    /// Adds a note that the log shows with the commit.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.terms.message = Some(message.into());
        self
    }

    /// Makes the load safe to send again, as [`Write::idempotency_key`] does for a write. A replay
    /// has the first receipt, and lists no rejects.
    ///
    /// [`Write::idempotency_key`]: ferryline_protocol::Write::idempotency_key
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.terms.idempotency_key = Some(key.into());
        self
    }

    /// Commits only as the very next commit after `head`, and otherwise fails with `head_moved`.
    pub fn expected_head(mut self, head: CommitId) -> Self {
        self.terms.expected_head = Some(head);
        self
    }

    /// Reads the whole file, and returns a schema with one node type that it can be loaded into.
    ///
    /// A column `id` becomes the key if its values are distinct. The options that count are those that
    /// say how the file is written, and those that rename its columns or leave them out.
    pub async fn infer_schema(self) -> Result<Schema> {
        let (options, _, mut source) = self.open()?;
        let inferring = tokio::task::spawn_blocking(move || {
            let mut inference = Inference::default();
            while let Some(own) = source.next_part(&options)? {
                inference.add(&mut source, &own)?;
            }
            inference
                .schema(&options)
                .map_err(|error| options.in_file(error))
        });
        inferring.await.map_err(Error::internal)?
    }

    pub(super) fn open(self) -> Result<(Options, Terms, Source)> {
        let options = self.options;
        self.terms.check()?;
        options.check_dialect()?;
        if options.rule.is_some() && options.mode != Mode::Upsert {
            return Err(Error::invalid(format!(
                "an {} takes none of the options of an upsert",
                options.mode.as_str()
            ))
            .with_hint("pass `mode` upsert, or leave them out"));
        }
        if self.inputs.is_empty() {
            return Err(Error::invalid("the load has no file").with_hint("give at least one"));
        }
        let source = Source::new(self.inputs, &options, &self.terms)?;
        Ok((options, self.terms, source))
    }
}
