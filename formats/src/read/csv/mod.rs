//! CSV and TSV: the header is matched to the type's columns by name.

mod header;
mod records;

use ferryline_protocol::{Column, ColumnType, Error, Result, TypeDef};
use serde_json::Value;

pub use header::{Score, filled};
pub use records::{Field, Record, Records};

use super::filter::Filter;
use super::options::Options;
use super::parse::{Job, Rows};
use super::spelling::{Convention, Conventions, Readings, is_time, readings};
use super::unpack::Unpacked;
use crate::Format;
use crate::values::Cell;

/// Cells that other programs write for null.
const NULL_MARKS: [&str; 8] = ["NULL", "null", "NA", "N/A", "n/a", "\\N", "None", "#N/A"];

/// The file's records, and its columns' names. Unless the options name them, the header is the
/// current record.
pub fn open<'a>(
    file: Unpacked<'a>,
    options: &'a Options,
    score: impl Fn(&[String], Option<&[String]>) -> Score,
) -> Result<(Records<'a>, Vec<String>)> {
    let usual = if file.format == Format::Tsv {
        b'\t'
    } else {
        b','
    };
    let score = |cells: &[String], next: Option<&[String]>| match &options.columns {
        Some(_) if filled(cells) == 0 => (0, false),
        Some(names) => (usize::from(cells.len() == names.len()), true),
        None => score(cells, next),
    };
    let start = header::find(file.input, options, usual, score)
        .map_err(|fault| options.unreadable(&fault))?;
    let mut records = Records::new(start, options);
    if let Some(names) = &options.columns {
        return Ok((records, names.clone()));
    }
    while records.advance()? {
        let header = &records.record;
        if !header.is_blank() {
            let names = header
                .fields()
                .map(|field| field.text.trim().to_owned())
                .collect();
            return Ok((records, names));
        }
    }
    Err(options.at_line(
        1,
        Error::invalid("the file is empty").with_hint("start it with a line of column names"),
    ))
}

pub fn parse<'a>(file: Unpacked<'a>, rows: &mut Rows<'a>) -> Result<()> {
    let (job, options) = (rows.job, rows.job.options);
    let score = |cells: &[String], _: Option<&[String]>| {
        let known = cells
            .iter()
            .filter(|name| job.columns().known(name).is_some())
            .count();
        (known, known > 1)
    };
    let (mut records, names) = open(file, options, score)?;
    let sheet = Sheet::new(job, names, records.record.clone())?;
    let mut conventions = Conventions::new(options, records.delimiter, job.settings.max_rejects);
    while records.advance()? {
        if sheet.is_spacing(&records.record) {
            continue;
        }
        let respelt = sheet.respell(&mut records, &mut conventions)?;
        sheet.add(&records.record, &respelt, rows)?;
    }
    rows.findings.reliances.extend(conventions.finish()?);
    Ok(())
}

/// One file's columns, and where they go.
struct Sheet<'a> {
    job: &'a Job<'a>,
    header: Record,
    names: Vec<String>,
    targets: Vec<Option<usize>>,
    filter: Option<Filter<'a>>,
    /// Whether a line of nothing but delimiters could be a row.
    may_be_all_empty: bool,
}

impl<'a> Sheet<'a> {
    fn new(job: &'a Job<'a>, names: Vec<String>, header: Record) -> Result<Self> {
        let (options, columns) = (job.options, job.columns());
        let explain = |error: Error| {
            match options.columns.is_none() && names.iter().all(|name| columns.known(name).is_none()) {
            true => error.with_hint("the line names none of the type's columns; pass `columns` a,b if it is a row, or else `skip_lines`, `delimiter` or `rename`"),
            false => error,
        }
        };
        let targets = columns
            .targets(&names)
            .map_err(|error| options.at_line(header.line.max(1), explain(error)))?;
        Ok(Self {
            filter: Filter::of_text(job, &names, &targets)?,
            // With another spelling of null, empty cells are empty strings.
            may_be_all_empty: !options.null.is_empty() || names.len() == 1,
            job,
            header,
            names,
            targets,
        })
    }

    fn is_spacing(&self, record: &Record) -> bool {
        record.is_blank() && !(self.may_be_all_empty && record.width() == self.names.len())
    }

    fn column(&self, position: usize) -> Option<&'a Column> {
        Some(&self.job.row_schema.def.def.columns()[(*self.targets.get(position)?)?])
    }

    /// The cells that are not in the standard spelling, or may not be.
    fn readings(&self, record: &Record) -> Vec<(usize, &'a Column, Readings)> {
        let of_field = |(position, field): (usize, Field<'_>)| {
            let column = self
                .column(position)
                .filter(|_| field.text != self.job.options.null)?;
            let found = readings(field.text, &column.kind, self.job.options);
            found
                .iter()
                .any(Option::is_some)
                .then_some((position, column, found))
        };
        match self.check_width(record) {
            Ok(()) => record.fields().enumerate().filter_map(of_field).collect(),
            Err(_) => Vec::new(),
        }
    }

    /// Notes the conventions that a record shows. Only a row that is loaded counts.
    fn witness(
        &self,
        record: &Record,
        found: &[(usize, &Column, Readings)],
        conventions: &mut Conventions,
    ) {
        let shown = found
            .iter()
            .filter_map(|(_, column, found)| Convention::shown_by(&column.kind, found));
        let shown = Vec::from_iter(shown);
        if !shown.iter().any(|shown| conventions.wants_witness(*shown)) {
            return;
        }
        let respell = |(at, column, found): &(usize, &Column, Readings)| {
            let own = shown
                .iter()
                .find(|shown| shown.of_times == is_time(&column.kind));
            let preferred = found[own.map_or(0, |shown| shown.side)].iter();
            let standard = preferred.chain(found.iter().flatten()).next()?;
            Some((*at, standard.clone()))
        };
        let respelt = Vec::from_iter(found.iter().filter_map(respell));
        let cell_at = |position| self.cell_at(record, &respelt, position);
        if self.check(record).is_ok()
            && self
                .job
                .would_load(&self.targets, self.filter.as_ref(), cell_at)
        {
            (shown.into_iter()).for_each(|shown| conventions.note(shown, record.line));
        }
    }

    /// The standard spellings of those of the current record's cells that need one.
    fn respell(
        &self,
        records: &mut Records<'_>,
        conventions: &mut Conventions,
    ) -> Result<Vec<(usize, String)>> {
        let found = self.readings(&records.record);
        self.witness(&records.record, &found, conventions);
        if found.iter().any(|(at, column, found)| {
            conventions.needs_more(records.record.field(*at).text, &column.kind, found)
        }) {
            records
                .look_ahead(|record| self.witness(record, &self.readings(record), conventions))?;
            conventions.is_complete = true;
        }
        let (record, mut respelt) = (&records.record, Vec::new());
        for (at, column, found) in found {
            let place = |error: Error| {
                self.job
                    .options
                    .at_line(record.line, error.with("column", &*column.name))
            };
            let standard = conventions.choose(record.field(at).text, &column.kind, found, place)?;
            respelt.extend(standard.map(|standard| (at, standard)));
        }
        Ok(respelt)
    }

    fn add(&self, record: &Record, respelt: &[(usize, String)], rows: &mut Rows<'_>) -> Result<()> {
        let cell_at = |position| self.cell_at(record, respelt, position);
        let added = self.check(record).and_then(|()| {
            rows.add_cells(record.line, &self.targets, self.filter.as_ref(), cell_at)
        });
        let Err(error) = added else {
            return rows.send_if_full();
        };
        // In a row of another width, any cell may have slipped into the key's place.
        let position = |target| {
            let position = self.targets.iter().position(|t| *t == Some(target));
            position.filter(|_| self.check_width(record).is_ok())
        };
        let error = suggest_option(error, &self.job.row_schema.def.def);
        let cell_of = |target| position(target).map_or(Cell::Absent, cell_at);
        rows.reject(record.line, error, cell_of, || self.original(record))
    }

    fn cell_at<'r>(
        &self,
        record: &'r Record,
        respelt: &'r [(usize, String)],
        position: usize,
    ) -> Cell<'r> {
        match respelt.iter().find(|(at, _)| *at == position) {
            Some((_, standard)) => Cell::Text(standard),
            None if position >= record.width() => Cell::Absent,
            None => self.cell(position, record.field(position)),
        }
    }

    fn cell<'r>(&self, position: usize, field: Field<'r>) -> Cell<'r> {
        let null = &self.job.options.null;
        // Quotes and spaces are part of the value only where the value can be any text.
        let is_null = match self.column(position).map(|column| &column.kind) {
            None | Some(ColumnType::String | ColumnType::Binary) => {
                !field.quoted && field.text == null
            }
            Some(_) => field.text.trim_ascii() == null,
        };
        if is_null {
            Cell::Null
        } else {
            Cell::Text(field.text)
        }
    }

    fn check(&self, record: &Record) -> Result<()> {
        self.check_width(record)?;
        let is_named = |(field, name): (Field<'_>, &String)| {
            name == "_" || (!field.quoted && field.text == name)
        };
        let is_header = match self.job.options.columns {
            Some(_) => record.fields().zip(&self.names).all(is_named),
            None => record.repeats(&self.header),
        };
        if is_header && self.names.len() > 1 {
            return Err(Error::invalid("the row holds the columns' names")
                .with_hint("remove it, or put quotes around a cell if it is data"));
        }
        let is_stray = |(at, (field, name)): (usize, (Field<'_>, &String))| {
            name.is_empty() && self.targets[at].is_none() && !field.text.trim().is_empty()
        };
        match record
            .fields()
            .zip(&self.names)
            .enumerate()
            .position(is_stray)
            .filter(|_| !self.job.options.ignore_extra)
        {
            Some(at) => Err(Error::invalid(format!(
                "cell {} has a value, and its column has no name",
                at + 1
            ))
            .with_hint("name the column, or pass `ignore_extra`")),
            None => Ok(()),
        }
    }

    /// Empty cells may follow the last column, in the header or in a row.
    fn check_width(&self, record: &Record) -> Result<()> {
        let (found, wanted) = (record.width(), self.names.len());
        if record.fields().skip(wanted).all(|field| field.is_blank())
            && self.names.iter().skip(found).all(String::is_empty)
        {
            return Ok(());
        }
        let message = format!("the row has {found} cells and the header {wanted}");
        Err(Error::invalid(message).with_hint(
            "give each row every cell, and put quotes around a cell that holds the delimiter",
        ))
    }

    fn original(&self, record: &Record) -> Value {
        let texts = record.fields().map(|field| Value::from(field.text));
        match record.width() == self.names.len() {
            true => Value::Object(self.names.iter().cloned().zip(texts).collect()),
            false => texts.collect(),
        }
    }
}

/// Names the option that a refused cell may call for.
fn suggest_option(error: Error, def: &TypeDef) -> Error {
    let value = error.detail("value").and_then(Value::as_str);
    let is_time = |name: &str| def.column(name).is_some_and(|column| is_time(&column.kind));
    let hint = match NULL_MARKS.into_iter().find(|mark| Some(*mark) == value) {
        Some(mark) => format!("if it means null, pass `null` '{mark}'"),
        None if value.is_some()
            && error
                .detail("column")
                .and_then(Value::as_str)
                .is_some_and(is_time) =>
        {
            format!("{}, or pass `date_format`", error.hint())
        }
        None => return error,
    };
    error.with_hint(hint)
}
