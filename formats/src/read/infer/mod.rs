//! A schema to start from: for each of a file's columns, the narrowest type that holds all its values.

mod guess;
mod key;
mod typed;

pub use typed::column_of;

use std::collections::HashSet;
use std::io::Read;

use arrow::array::{Array, RecordBatch};
use ferryline_protocol::{ColumnType, Error, Result, Schema, Settings, is_plain_column_name};
use indexmap::IndexMap;
use serde_json::{Value, json};

use guess::Guess;
use key::Distinct;

use super::columns::{LEFT_OUT, check_renames, check_width, identifier, numbered, renamed};
use super::csv::Score;
use super::json_rows::{JsonRows, is_bare_nan};
use super::options::Options;
use super::unpack::{Unpacked, unpack};
use super::{batches, csv};
use crate::Format;
use crate::values::cell_to_json;

/// What some files have shown of their columns.
#[derive(Default)]
pub struct Inference {
    /// By name. One that is empty or repeats has its position too.
    columns: IndexMap<(String, Option<usize>), Column>,
    rows: u64,
}

#[derive(Default)]
struct Column {
    guess: Guess,
    /// Where it is in a file that lists its columns.
    position: Option<usize>,
    /// The type that a file states, for as long as it has no value.
    stated: Option<ColumnType>,
    /// Present if its name is `id`.
    distinct: Option<Distinct>,
}

impl Inference {
    /// Reads one whole file.
    pub fn add(&mut self, file: &mut dyn Read, options: &Options) -> Result<()> {
        let (max_bytes, before) = (Settings::default().max_decompressed_bytes, self.rows);
        let (file, reserve) = (unpack(file, options, max_bytes)?, |_| Ok(()));
        let own = match file.format {
            Format::Csv | Format::Tsv => self.read_csv(file, options)?,
            Format::Jsonl | Format::Json => {
                self.read_json(JsonRows::new(file, options, &reserve)?, options)?
            }
            Format::Arrow | Format::Parquet => {
                let mut own = Vec::new();
                batches::read(file, options, max_bytes, &reserve, |batch| {
                    self.add_batch(batch, options).map(|places| own = places)
                })?;
                own
            }
        };
        self.add_partitions(&own, self.rows - before, options);
        check_renames(options, self.columns.keys().map(|(name, _)| name.as_str()))
            .map_err(|error| options.in_file(error))
    }

    /// The column's place in `columns`.
    fn place(&mut self, name: &str, repeat: Option<usize>) -> usize {
        let entry = self.columns.entry((name.to_owned(), repeat));
        let place = entry.index();
        entry.or_default();
        place
    }

    fn places<'n>(&mut self, names: impl Iterator<Item = &'n String>) -> Result<Vec<usize>> {
        let (mut seen, mut places) = (HashSet::new(), Vec::new());
        for (at, name) in names.enumerate() {
            places.push(self.place(
                name,
                (name.trim().is_empty() || !seen.insert(name)).then_some(at),
            ));
            self.columns[places[at]].position = Some(at);
        }
        check_width(self.columns.len()).map(|()| places)
    }

    fn read_csv<'a>(&mut self, file: Unpacked<'a>, options: &'a Options) -> Result<Vec<usize>> {
        let (mut records, names) = csv::open(file, options, as_header)?;
        let places = self.places(names.iter())?;
        while records.advance()? {
            if records.record.is_blank() && names.len() > 1 {
                continue;
            }
            self.rows += 1;
            for (field, place) in records.record.fields().zip(&places) {
                if field.quoted || field.text != options.null {
                    self.columns[*place]
                        .guess
                        .add_text(field.text, records.delimiter, options);
                    self.note_key(*place, options, || field.text.into());
                }
            }
        }
        Ok(places)
    }

    fn read_json(&mut self, mut file: JsonRows<'_>, options: &Options) -> Result<Vec<usize>> {
        let mut places = HashSet::new();
        while let Some((line, fields)) = file.next(|_| true)? {
            self.rows += 1;
            for (name, value) in fields.map_err(|error| options.at_line(line, error))?.0 {
                let place = self.place(&name, None);
                places.insert(place);
                if !value.is_null() && !is_bare_nan(&value) {
                    self.columns[place].guess.add_json(&value, options);
                    self.note_key(place, options, || value);
                }
            }
            check_width(self.columns.len()).map_err(|error| options.at_line(line, error))?;
        }
        Ok(places.into_iter().collect())
    }

    fn add_batch(&mut self, batch: &RecordBatch, options: &Options) -> Result<Vec<usize>> {
        let fields = batch.schema_ref().fields();
        let places = self.places(fields.iter().map(|field| field.name()))?;
        self.rows += batch.num_rows() as u64;
        for ((field, array), place) in fields.iter().zip(batch.columns()).zip(&places) {
            let (column, kinds) = (&mut self.columns[*place], || typed::kinds_of(field, array));
            match array.len() - array.logical_null_count() {
                0 => column.stated = kinds().into_iter().next(),
                count => column
                    .guess
                    .add_typed(count, kinds, |kind| typed::keeps_all(field, array, kind)),
            }
            (0..array.len()).for_each(|row| {
                self.note_key(*place, options, || {
                    cell_to_json(array, row).unwrap_or_default()
                })
            });
        }
        Ok(places)
    }

    /// `own` are the places of the columns that the file has itself.
    fn add_partitions(&mut self, own: &[usize], rows: u64, options: &Options) {
        for (name, value) in &options.partitions {
            let place = self.place(name, None);
            if let Some(text) = value
                .as_deref()
                .filter(|_| !own.contains(&place) && rows > 0)
            {
                let guess = &mut self.columns[place].guess;
                guess.add_text(text, b',', options);
                guess.values += rows - 1;
                (0..rows.min(2)).for_each(|_| self.note_key(place, options, || text.into()));
            }
        }
    }

    fn note_key(&mut self, place: usize, options: &Options, value: impl FnOnce() -> Value) {
        if let Some(((name, None), column)) = self.columns.get_index_mut(place)
            && is_id(renamed(options, name))
        {
            match value() {
                Value::String(text) => column.distinct.get_or_insert_default().add(&text),
                other => column
                    .distinct
                    .get_or_insert_default()
                    .add(&other.to_string()),
            }
        }
    }

    /// A schema with one node type, which the files can be loaded into with the same options.
    pub fn schema(mut self, options: &Options) -> Result<Schema> {
        // Spreadsheets end their rows with empty cells.
        self.columns.retain(|(name, _), column| {
            renamed(options, name) != LEFT_OUT
                && (!name.trim().is_empty() || column.guess.values > 0)
        });
        // Where a column could be read in both ways, it shows neither.
        let shown = Vec::from_iter(
            self.columns
                .values()
                .filter_map(|column| column.guess.remaining().next()?.convention()),
        );
        let (mut columns, mut key) = (serde_json::Map::new(), None);
        for (name, column) in self.names(options)?.into_iter().zip(self.columns.values()) {
            let best = column
                .guess
                .remaining()
                .find(|candidate| candidate.is_certain(&shown));
            let kind = match (best, &column.guess.candidates) {
                (Some(best), _) => &best.kind,
                (None, None) => column.stated.as_ref().unwrap_or(&ColumnType::String),
                (None, Some(_)) => return Err(fits_no_type(&name)),
            };
            let is_full = column.guess.values >= self.rows;
            if name.eq_ignore_ascii_case("id") {
                let is_distinct = column
                    .distinct
                    .as_ref()
                    .map_or(kind.suits_a_key(), |values| values.suits(kind));
                key = Some(Vec::from_iter(
                    (is_full && is_distinct).then(|| name.clone()),
                ));
            }
            columns.insert(
                name,
                format!("{kind}{}", if is_full { "" } else { "?" }).into(),
            );
        }
        let (name, node) = (
            identifier(&options.type_name),
            json!({"key": key, "columns": columns}),
        );
        serde_json::from_value(json!({"node": {name.trim_start_matches('_'): node}})).map_err(
            |fault| {
                Error::invalid(fault.to_string()).with_hint(
                    "give a `type_name`, or name the columns with `skip_lines` 1 `columns`",
                )
            },
        )
    }

    /// A name for each column, by which a load finds it. Those that can keep their own choose first.
    fn names(&self, options: &Options) -> Result<Vec<String>> {
        let (mut names, mut taken) = (vec![String::new(); self.columns.len()], HashSet::new());
        let mut order = Vec::from_iter(self.columns.iter().enumerate());
        order.sort_by_key(|(_, ((name, repeat), _))| {
            repeat.is_some() || !is_plain_column_name(renamed(options, name))
        });
        for (place, ((name, repeat), column)) in order {
            let own = identifier(renamed(options, name));
            let choices = repeat
                .is_none()
                .then(|| [format!("{own}_"), own])
                .into_iter()
                .flatten()
                .rev();
            let mut choices = choices.chain(column.position.map(numbered));
            let chosen = choices
                .find(|name| is_plain_column_name(name) && taken.insert(name.to_lowercase()));
            names[place] = chosen.ok_or_else(|| {
                Error::invalid("a column has no name that a schema can use")
                    .with("column", &**name)
                    .with_hint("give it one with `rename` OLD=NEW")
            })?;
        }
        Ok(names)
    }
}

fn is_id(name: &str) -> bool {
    name.trim_matches(|c: char| !c.is_alphanumeric())
        .eq_ignore_ascii_case("id")
}

fn fits_no_type(column: &str) -> Error {
    Error::invalid("no column type holds all of a column's values")
        .with("column", column)
        .with_hint("write it as text, or leave it out with `rename` NAME=_")
}

/// The header is the first line of several cells that is mostly filled, and as wide as the next.
fn as_header(cells: &[String], next: Option<&[String]>) -> Score {
    let width = |cells: &[String]| {
        cells
            .iter()
            .rposition(|cell| !cell.trim().is_empty())
            .map_or(0, |last| last + 1)
    };
    let fits = |next: &[String]| {
        (next.len() == cells.len() || width(next) == width(cells)) && 2 * width(cells) > width(next)
    };
    ((width(cells) > 1 && next.is_none_or(fits)).into(), false)
}
