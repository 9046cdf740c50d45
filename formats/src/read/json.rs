//! The rows of a JSON file, matched to the type's columns by name.

use ferryline_protocol::digits::long_number;
use ferryline_protocol::text::{quoted, suggest};
use ferryline_protocol::{Column, Error, Result};
use indexmap::IndexMap;
use serde_json::Value;

use super::columns::{check_renames, check_width};
use super::filter::Filter;
use super::json_rows::{Fields, JsonRows, is_bare_nan};
use super::parse::{Job, Rows};
use super::spelling::{Convention, Conventions, Readings, is_round, is_time, readings};
use super::unpack::Unpacked;
use crate::read::Reserve;
use crate::values::{Cell, Dialect};

pub fn parse<'a>(file: Unpacked<'a>, rows: &mut Rows<'a>, reserve: Reserve<'a>) -> Result<()> {
    let job = rows.job;
    let is_flat = |name: &str| {
        job.columns()
            .known(name)
            .is_some_and(|at| job.columns().def.columns()[at].kind.is_scalar())
    };
    let (mut file, mut objects) = (
        JsonRows::new(file, job.options, reserve)?,
        Objects::new(job)?,
    );
    while let Some((line, fields)) = file.next(is_flat)? {
        let (mut fields, added) = match fields {
            Ok(Fields(fields)) => (fields, Ok(())),
            Err(malformed) => (Vec::new(), Err(malformed)),
        };
        objects.respell_times(line, &mut fields, &mut file)?;
        match added.and_then(|()| objects.add(line, &fields, rows)) {
            Ok(()) => rows.send_if_full()?,
            Err(error) => rows.reject(
                line,
                error,
                |target| objects.cell_of(&fields, target),
                || file.original(),
            )?,
        }
    }
    rows.findings
        .reliances
        .extend(std::mem::take(&mut objects.conventions).finish()?);
    objects.finish()
}

/// The columns of a file whose rows each name their own.
struct Objects<'a> {
    job: &'a Job<'a>,
    /// Every name so far, with its target.
    seen: IndexMap<String, Option<usize>>,
    filter: Option<Filter<'a>>,
    /// The words of the filter, any of which may name a column.
    words: Vec<(String, Option<usize>)>,
    conventions: Conventions,
}

impl<'a> Objects<'a> {
    fn new(job: &'a Job<'a>) -> Result<Self> {
        let condition = job.options.filter.as_deref().unwrap_or_default();
        let words = condition
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .chain(condition.split('"').skip(1).step_by(2));
        let words: Vec<String> = words
            .filter(|word| !word.is_empty())
            .map(str::to_owned)
            .collect();
        let targets: Vec<_> = words.iter().map(|word| job.columns().known(word)).collect();
        let filter = Filter::of_text(job, &words, &targets)?;
        Ok(Self {
            job,
            seen: IndexMap::new(),
            conventions: Conventions::new(job.options, b',', job.settings.max_rejects),
            filter,
            words: words.into_iter().zip(targets).collect(),
        })
    }

    fn target(&mut self, name: &str) -> Result<Option<usize>> {
        if let Some(target) = self.seen.get(name) {
            return Ok(*target);
        }
        check_width(self.seen.len() + 1)?;
        let target = self.job.columns().target(name)?;
        self.seen.insert(name.to_owned(), target);
        Ok(target)
    }

    fn add(&mut self, line: u64, fields: &[(String, Value)], rows: &mut Rows<'a>) -> Result<()> {
        let targets: Vec<_> = fields
            .iter()
            .map(|(name, _)| self.target(name))
            .collect::<Result<_>>()?;
        match self.keeps(fields, &targets)? {
            true => rows.add_cells(line, &targets, None, |at| {
                self.cell(&fields[at].1, targets[at])
            }),
            false => Ok(()),
        }
    }

    fn keeps(&self, fields: &[(String, Value)], targets: &[Option<usize>]) -> Result<bool> {
        let of_word = |at: usize| {
            let found = fields
                .iter()
                .zip(targets)
                .find(|((name, _), target)| self.is_word(at, name, **target));
            found.map_or(Cell::Absent, |((_, value), target)| {
                self.cell(value, *target)
            })
        };
        self.filter
            .as_ref()
            .map_or(Ok(true), |filter| filter.keeps(of_word))
    }

    /// What a row has for one of the type's columns, unless it names that twice.
    fn cell_of<'v>(&self, fields: &'v [(String, Value)], target: usize) -> Cell<'v> {
        let columns = self.job.columns();
        let mut named = fields
            .iter()
            .filter(|(name, _)| columns.known(name) == Some(target));
        match (named.next(), named.next()) {
            (Some((_, value)), None) => self.cell(value, Some(target)),
            _ => Cell::Absent,
        }
    }

    /// Databases put numbers in quotes, so that no reader takes them for doubles.
    fn cell<'v>(&self, value: &'v Value, target: Option<usize>) -> Cell<'v> {
        match (
            value,
            target.map(|target| &self.job.row_schema.def.def.columns()[target].kind),
        ) {
            (Value::String(text), Some(kind)) if kind.is_number() && !is_round(text, kind) => {
                Cell::Text(text)
            }
            // Data frames mark a missing value of any type so.
            (_, Some(kind)) if !kind.is_float() && is_bare_nan(value) => Cell::Null,
            (_, None) if let Some(digits) = long_number(value) => Cell::Text(digits),
            _ => Cell::of_json(value, Dialect::Json),
        }
    }

    fn is_word(&self, word: usize, name: &str, target: Option<usize>) -> bool {
        self.words[word].0 == name || (target.is_some() && self.words[word].1 == target)
    }

    /// The times of a row that are not in the standard spelling.
    fn readings(&mut self, fields: &[(String, Value)]) -> Vec<(usize, &'a Column, Readings)> {
        let (columns, options) = (self.job.row_schema.def.def.columns(), self.job.options);
        let of_field = |(at, (name, value)): (usize, &(String, Value))| {
            let (text, column) = (value.as_str()?, &columns[self.target(name).ok()??]);
            let found = is_time(&column.kind).then(|| readings(text, &column.kind, options))?;
            found
                .iter()
                .any(Option::is_some)
                .then_some((at, column, found))
        };
        fields.iter().enumerate().filter_map(of_field).collect()
    }

    /// Notes whether a row shows that days or months come first. Only one that is loaded counts.
    fn witness(
        &mut self,
        line: u64,
        fields: &[(String, Value)],
        found: &[(usize, &Column, Readings)],
    ) {
        let shown = found
            .iter()
            .find_map(|(_, column, found)| Convention::shown_by(&column.kind, found));
        let Some(shown) = shown.filter(|shown| self.conventions.wants_witness(*shown)) else {
            return;
        };
        let mut respelt = fields.to_vec();
        for (at, _, found) in found {
            respelt[*at].1 = found[shown.side]
                .clone()
                .or_else(|| found[1 - shown.side].clone())
                .into();
        }
        let Ok(targets) = fields
            .iter()
            .map(|(name, _)| self.target(name))
            .collect::<Result<Vec<_>>>()
        else {
            return;
        };
        if self
            .job
            .would_load(&targets, None, |at| self.cell(&respelt[at].1, targets[at]))
            && self.keeps(&respelt, &targets) == Ok(true)
        {
            self.conventions.note(shown, line);
        }
    }

    fn respell_times(
        &mut self,
        line: u64,
        fields: &mut [(String, Value)],
        file: &mut JsonRows<'_>,
    ) -> Result<()> {
        let found = self.readings(fields);
        self.witness(line, fields, &found);
        if found
            .iter()
            .any(|(_, column, found)| self.conventions.needs_more("", &column.kind, found))
        {
            file.look_ahead(|line, fields| {
                let found = self.readings(fields);
                self.witness(line, fields, &found);
            })?;
            self.conventions.is_complete = true;
        }
        for (at, column, found) in found {
            let place = |error: Error| {
                self.job
                    .options
                    .at_line(line, error.with("column", &*column.name))
            };
            let text = fields[at].1.as_str().unwrap_or_default();
            if let Some(standard) = self.conventions.choose(text, &column.kind, found, place)? {
                fields[at].1 = standard.into();
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<()> {
        let (columns, in_file) = (self.job.columns(), |error| self.job.options.in_file(error));
        if self.seen.is_empty() {
            return Ok(());
        }
        check_renames(self.job.options, self.seen.keys().map(String::as_str)).map_err(in_file)?;
        let is_absent = |word: &usize| {
            !self
                .seen
                .iter()
                .any(|(name, target)| self.is_word(*word, name, *target))
        };
        if let Some(word) = self.filter.iter().flat_map(Filter::needs).find(is_absent) {
            let error = Error::invalid(format!(
                "no row has the column {} of the condition",
                quoted(&self.words[word].0)
            ));
            return Err(in_file(error.with_hint(suggest(
                &self.words[word].0,
                self.seen.keys().map(String::as_str),
            ))));
        }
        columns
            .require(|position| self.seen.values().any(|target| *target == Some(position)))
            .map_err(in_file)
    }
}
