//! A schema to start from: for each of a file's columns, the narrowest type that holds all its values.

mod guess;

use std::io::Read;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::DataType;
use ferryline_protocol::ColumnType::{self, *};
use ferryline_protocol::{Error, Result, Schema, Settings};
use indexmap::IndexMap;
use serde_json::{Value, json};

use guess::{Guess, decimal_survives, survives};

use super::columns::{check_width, is_of_a_name};
use super::csv::Score;
use super::options::Options;
use super::unpack::{Unpacked, unpack};
use super::{batches, csv, json};
use crate::Format;
use crate::values::{arrow_type, cell_to_json};

type Text = std::string::String;

#[derive(Default)]
struct Guesses {
    columns: IndexMap<Text, Guess>,
    rows: u64,
}

/// Reads the whole file, and returns a schema with one node type that it can be loaded into.
pub fn infer_schema(file: &mut dyn Read, options: &Options) -> Result<Schema> {
    let max_bytes = Settings::default().max_decompressed_bytes;
    let (file, mut guesses) = (unpack(file, options, max_bytes)?, Guesses::default());
    let reserve = |_| Ok(());
    match file.format {
        Format::Csv | Format::Tsv => guesses.read_csv(file, options)?,
        Format::Jsonl | Format::Json => json::read(file, options, &reserve, |line, fields, _| {
            fields
                .and_then(|fields| guesses.add_object(fields, options))
                .map_err(|error| options.at_line(line, error))
        })?,
        Format::Arrow | Format::Parquet => {
            batches::read(file, options, max_bytes, &reserve, |batch| {
                guesses.add_batch(batch)
            })?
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
                    self.columns[name].add_text(field.text, records.delimiter, options);
                }
            }
        }
        Ok(())
    }

    fn add_object(&mut self, fields: json::Fields, options: &Options) -> Result<()> {
        self.rows += 1;
        for (name, value) in fields.0 {
            let guess = self.columns.entry(name).or_default();
            if !value.is_null() {
                guess.add_json(&value, options);
            }
        }
        check_width(self.columns.len())
    }

    fn add_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rows += batch.num_rows() as u64;
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let guess = self.columns.entry(field.name().clone()).or_default();
            let candidates = guess.declare(kinds_of(field.data_type()));
            candidates.retain(|candidate| holds_all(array, &candidate.kind));
            guess.values += (array.len() - array.logical_null_count()) as u64;
        }
        check_width(self.columns.len())
    }

    fn schema(self, type_name: &str) -> Result<Schema> {
        let (mut columns, mut key) = (serde_json::Map::new(), None);
        // Where a column could be read in both ways, it shows neither.
        let shown = self
            .columns
            .values()
            .filter_map(|guess| guess.remaining().next()?.convention());
        let shown = Vec::from_iter(shown);
        for (name, guess) in self
            .columns
            .iter()
            .filter(|(name, _)| name.contains(is_of_a_name))
        {
            let best = guess
                .remaining()
                .find(|candidate| candidate.is_certain(&shown));
            let kind = best.map(|candidate| &candidate.kind);
            let kind = kind
                .or(guess.candidates.is_none().then_some(&String))
                .ok_or_else(|| {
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
            Error::invalid(fault.to_string())
                .with_hint("give a `type_name`, or name the columns with `skip_lines` 1 `columns`")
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

/// The types to try for an Arrow column.
fn kinds_of(data_type: &DataType) -> Vec<ColumnType> {
    match kind_of(data_type) {
        Some(vector @ Vector(_)) => vec![vector, List(Box::new(Float64))],
        Some(Float64) if data_type.is_decimal() => vec![Float64, Int64],
        other => Vec::from_iter(other),
    }
}

fn holds_all(array: &dyn Array, kind: &ColumnType) -> bool {
    let from = array.data_type();
    let is_nested = from.is_nested() && !matches!(kind, Vector(_));
    let holds = |row| match cell_to_json(array, row) {
        Ok(Value::Null) => true,
        Ok(Value::String(digits)) if from.is_decimal() => decimal_survives(&digits, kind),
        value => value.is_ok_and(|value| survives(&value, kind)),
    };
    let needs_no_check =
        matches!(kind, String | Binary) || (*from == arrow_type(kind) && !is_nested);
    needs_no_check || (0..array.len()).all(holds)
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
