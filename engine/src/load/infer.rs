//! A schema to start from: for each of a file's columns, the narrowest type that holds all its values.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::DataType;
use ferryline_protocol::ColumnType::{self, *};
use ferryline_protocol::{Error, Result, Schema, Settings};
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::columns::{check_width, is_of_a_name};
use super::csv::Score;
use super::options::Options;
use super::source::Source;
use super::spelling::{Conventions, readings};
use super::unpack::{Unpacked, unpack};
use super::{Load, batches, csv, json};
use crate::Format;
use crate::values::{fits_json, fits_text};

type Text = std::string::String;

/// A list of numbers is taken for a vector from this length on.
const VECTOR_FROM: usize = 16;

impl Load {
    /// Reads the whole file, and returns a schema with one node type that it can be loaded into.
    ///
    /// A column `id` becomes the key. Only the options that say how the file is written count.
    pub async fn infer_schema(self) -> Result<Schema> {
        let (options, source) = self.open()?;
        let inferring = tokio::task::spawn_blocking(move || infer(&options, source));
        inferring.await.map_err(Error::internal)?
    }
}

/// What is known of one column.
#[derive(Default)]
struct Guess {
    /// The types that hold every value so far, narrowest first. `None` before the first value.
    kinds: Option<Vec<ColumnType>>,
    values: u64,
}

#[derive(Default)]
struct Guesses {
    columns: IndexMap<Text, Guess>,
    rows: u64,
}

impl Guess {
    fn narrow(
        &mut self,
        first: impl FnOnce() -> Vec<ColumnType>,
        holds: impl FnMut(&ColumnType) -> bool,
    ) {
        self.kinds.get_or_insert_with(first).retain(holds);
        self.values += 1;
    }
}

fn candidates(list: Option<&Value>) -> Vec<ColumnType> {
    let scalars = [Int64, Float64, Bool, Date, Timestamp, String];
    let Some(Value::Array(items)) = list else {
        return scalars.into();
    };
    let lists = scalars.into_iter().map(|item| List(Box::new(item)));
    let vector = (items.len() >= VECTOR_FROM).then_some(Vector(items.len() as u32));
    vector.into_iter().chain(lists).chain([String]).collect()
}

fn infer(options: &Options, mut source: Source) -> Result<Schema> {
    let max_bytes = Settings::default().max_decompressed_bytes;
    let (file, mut guesses) = (unpack(&mut source, options, max_bytes)?, Guesses::default());
    match file.format {
        Format::Csv | Format::Tsv => guesses.read_csv(file, options)?,
        Format::Jsonl | Format::Json => json::read(file, options, |line, fields, _| {
            fields
                .and_then(|fields| guesses.add_object(fields, options))
                .map_err(|error| options.at_line(line, error))
        })?,
        Format::Arrow | Format::Parquet => {
            batches::read(file, options, max_bytes, |batch| guesses.add_batch(batch))?
        }
    }
    guesses
        .schema(&options.type_name)
        .map_err(|error| options.in_file(error))
}

/// The header is the first line of several cells that is mostly filled, and as wide as the next.
fn as_header(cells: &[Text], next: Option<&[Text]>) -> Score {
    let width = |cells: &[Text]| {
        cells
            .iter()
            .rposition(|cell| !cell.trim().is_empty())
            .map_or(0, |last| last + 1)
    };
    let fits = |next: &[Text]| {
        (next.len() == cells.len() || width(next) == width(cells)) && 2 * width(cells) > width(next)
    };
    ((width(cells) > 1 && next.is_none_or(fits)).into(), false)
}

fn holds_text(text: &str, kind: &ColumnType, options: &Options) -> bool {
    let digits = text.trim().trim_start_matches(['-', '+']).as_bytes();
    // Postal codes and phone numbers would lose their first characters as numbers.
    let is_code = matches!(digits, [b'0', b'0'..=b'9', ..]) || text.trim().starts_with('+');
    let (found, is_number) = (
        readings(text, kind, options),
        matches!(kind, Int64 | Float64),
    );
    let is_fraction = *kind == Int64
        && found
            .iter()
            .flatten()
            .any(|standard| standard.contains('.'));
    let fits = fits_text(text, kind)
        || found
            .iter()
            .flatten()
            .any(|standard| fits_text(standard, kind));
    fits && !is_fraction && !(is_number && is_code)
}

impl Guesses {
    fn read_csv<'a>(&mut self, file: Unpacked<'a>, options: &'a Options) -> Result<()> {
        let (mut records, names) = csv::open(file, options, as_header)?;
        self.columns = names
            .iter()
            .map(|name| (name.clone(), Guess::default()))
            .collect();
        while records.advance()? {
            if records.record.is_blank() {
                continue;
            }
            self.rows += 1;
            for (field, name) in records.record.fields().zip(&names) {
                if field.quoted || field.text != options.null {
                    let first = || candidates(serde_json::from_str(field.text).ok().as_ref());
                    self.columns[name].narrow(first, |kind| holds_text(field.text, kind, options));
                }
            }
        }
        Ok(())
    }

    fn add_object(&mut self, fields: json::Fields, options: &Options) -> Result<()> {
        self.rows += 1;
        for (name, value) in fields.0 {
            let respelt = |kind: &ColumnType| match (&value, kind) {
                (Value::String(text), Date | Timestamp) => {
                    let standard = Conventions::default().choose(
                        text,
                        kind,
                        readings(text, kind, options),
                        |error| error,
                    );
                    !matches!(standard, Ok(None)) && text.contains(|c: char| !c.is_ascii_digit())
                }
                _ => false,
            };
            let is_fraction = |kind: &ColumnType| *kind == Int64 && value.is_f64();
            let guess = self.columns.entry(name).or_default();
            if !value.is_null() {
                guess.narrow(
                    || candidates(Some(&value)),
                    |kind| (fits_json(&value, kind) && !is_fraction(kind)) || respelt(kind),
                );
            }
        }
        check_width(self.columns.len())
    }

    fn add_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rows += batch.num_rows() as u64;
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let guess = self.columns.entry(field.name().clone()).or_default();
            guess.kinds = Some(Vec::from_iter(kind_of(field.data_type())));
            guess.values += (array.len() - array.logical_null_count()) as u64;
        }
        check_width(self.columns.len())
    }

    fn schema(self, type_name: &str) -> Result<Schema> {
        let (mut columns, mut key) = (serde_json::Map::new(), None);
        for (name, guess) in self
            .columns
            .iter()
            .filter(|(name, _)| name.contains(is_of_a_name))
        {
            let kinds = guess.kinds.as_deref().unwrap_or(&[String]);
            let kind = kinds.first().ok_or_else(|| {
                Error::invalid("no column type holds all of a column's values")
                    .with("column", &**name)
                    .with_hint("flatten it, or write it as text")
            })?;
            let (name, mark) = (
                identifier(name),
                if guess.values < self.rows { "?" } else { "" },
            );
            let spelling = match name.eq_ignore_ascii_case("id") {
                true => key
                    .insert((
                        name.clone(),
                        if matches!(kind, Int32 | Int64) {
                            kind
                        } else {
                            &String
                        },
                    ))
                    .1
                    .to_string(),
                false => format!("{kind}{mark}"),
            };
            if columns.insert(name.clone(), spelling.into()).is_some() {
                let error =
                    Error::invalid(format!("two of the file's columns would be named {name}"));
                return Err(error.with_hint("rename one in the file"));
            }
        }
        let node = json!({"key": key.map(|(name, _)| [name]), "columns": columns});
        serde_json::from_value(
            json!({"node": {identifier(type_name).trim_start_matches('_'): node}}),
        )
        .map_err(|fault| {
            Error::invalid(fault.to_string()).with_hint(
                "give --type, or name the columns with --skip-lines 1 --no-header --columns",
            )
        })
    }
}

/// A name that SQL takes without quotes, and that a load still matches with the file's.
fn identifier(name: &str) -> Text {
    if name.starts_with('_') && name.chars().all(|c| is_of_a_name(c) || c == '_') {
        return name.to_owned();
    }
    let words: Vec<&str> = name
        .split(|c| !is_of_a_name(c))
        .filter(|word| !word.is_empty())
        .collect();
    let joined = words.join("_");
    if joined.starts_with(char::is_alphabetic) {
        joined
    } else {
        format!("_{joined}")
    }
}

fn kind_of(data_type: &DataType) -> Option<ColumnType> {
    Some(match data_type {
        DataType::Boolean => Bool,
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::UInt8 | DataType::UInt16 => {
            Int32
        }
        DataType::Float16 | DataType::Float32 => Float32,
        DataType::Date32 | DataType::Date64 => Date,
        DataType::Timestamp(..) => Timestamp,
        DataType::Dictionary(_, values) => kind_of(values)?,
        DataType::FixedSizeList(item, length) if item.data_type().is_floating() => {
            Vector(*length as u32)
        }
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            List(Box::new(kind_of(item.data_type())?))
        }
        DataType::Binary
        | DataType::LargeBinary
        | DataType::BinaryView
        | DataType::FixedSizeBinary(_) => Binary,
        other if other.is_integer() => Int64,
        other if other.is_numeric() => Float64,
        other if other.is_string() || other.is_null() => String,
        _ => return None,
    })
}
