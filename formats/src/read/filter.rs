//! A load's filter: a condition on the file's own columns, which a row must meet before it is checked.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray, new_null_array};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use ferryline_protocol::{Error, Result, TypeDef};
use serde_json::Value;

use super::Condition;
use super::options::needs_option;
use super::parse::Job;
use super::spelling::is_time;
use crate::values::{Cell, arrow_type, repeated, single_cell, strict_cast};

pub struct Filter<'a> {
    def: &'a TypeDef,
    condition: Box<dyn Condition>,
    schema: SchemaRef,
    /// For each column that it needs, the position in the file and the type's column, if any.
    sources: Vec<(usize, Option<usize>)>,
    /// How many columns the file has. Its partitions count from there.
    width: usize,
    partitions: Vec<Cell<'a>>,
}

impl<'a> Filter<'a> {
    /// For a text file. A column that is loaded has its type, and any other is text.
    pub fn of_text(
        job: &'a Job<'a>,
        names: &[String],
        targets: &[Option<usize>],
    ) -> Result<Option<Self>> {
        let data_type = |at: usize| text_type(&job.row_schema.def.def, targets[at]);
        Self::new(job, names, targets, data_type, true)
    }

    /// For a file whose columns have types. Text that is loaded as a time is compared as one.
    pub fn of_arrow(
        job: &'a Job<'a>,
        names: &[String],
        targets: &[Option<usize>],
        fields: &Fields,
    ) -> Result<Option<Self>> {
        let columns = job.row_schema.def.def.columns();
        let data_type = |at: usize| match targets[at].map(|target| &columns[target].kind) {
            Some(kind) if is_time(kind) && fields[at].data_type().is_string() => arrow_type(kind),
            _ => fields[at].data_type().clone(),
        };
        Self::new(job, names, targets, data_type, false)
    }

    /// A column goes by its name in the file, and by the one that it is loaded into.
    fn new(
        job: &'a Job<'a>,
        names: &[String],
        targets: &[Option<usize>],
        data_type: impl Fn(usize) -> DataType,
        is_text: bool,
    ) -> Result<Option<Self>> {
        let (Some(text), def) = (&job.options.filter, &job.row_schema.def.def) else {
            return Ok(None);
        };
        let (width, (more_targets, partitions)): (_, (Vec<_>, Vec<_>)) =
            (names.len(), job.columns().partitions()?.into_iter().unzip());
        let targets = [targets, &more_targets].concat();
        let data_type = |at: usize| {
            if at < width {
                data_type(at)
            } else {
                text_type(def, targets[at])
            }
        };
        let of_partitions = job
            .options
            .partitions
            .iter()
            .map(|(name, _)| name.as_str())
            .zip(width..);
        let own = of_partitions.chain(names.iter().map(|name| name.trim()).zip(0..));
        let loaded = (targets.iter().zip(0..))
            .filter_map(|(target, at)| Some((def.columns()[(*target)?].name.as_str(), at)));
        let mut offered = indexmap::IndexMap::new();
        own.chain(loaded)
            .for_each(|(name, at)| _ = offered.entry(name).or_insert(at));
        let fields = offered
            .iter()
            .map(|(name, at)| Field::new(*name, data_type(*at), true));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let left_out = offered
            .iter()
            .filter(|(_, at)| (is_text || **at >= width) && targets[**at].is_none());
        let untyped = Vec::from_iter(left_out.map(|(name, _)| *name));
        let condition = job.host.condition(text, &schema).map_err(|error| {
            error.with_hint("give `filter` a SQL condition on the file's columns; a name with spaces needs \"quotes\"")
        })?;
        if let Some(name) = condition.compared_as_text(&untyped, &schema) {
            let message =
                format!("the condition compares {name}, which is left out and so has no type");
            let hint =
                format!("write CAST({name} AS DOUBLE) for its number, or AS TIMESTAMP, or AS TEXT");
            return Err(needs_option("where", message, hint));
        }
        Ok(Some(Self {
            def,
            width,
            partitions,
            schema: Arc::new(
                schema
                    .project(condition.columns())
                    .map_err(Error::internal)?,
            ),
            sources: condition
                .columns()
                .iter()
                .map(|at| (offered[*at], targets[offered[*at]]))
                .collect(),
            condition,
        }))
    }

    /// The positions in the file of the columns that it needs.
    pub fn needs(&self) -> impl Iterator<Item = usize> {
        self.sources
            .iter()
            .map(|(at, _)| *at)
            .filter(|at| *at < self.width)
    }

    pub fn keeps<'c>(&self, cell_at: impl Fn(usize) -> Cell<'c>) -> Result<bool> {
        let column =
            |(&(at, target), field): (&(usize, _), &Arc<Field>)| match at.checked_sub(self.width) {
                Some(partition) => self.single(self.partitions[partition], target, field),
                None => self.single(cell_at(at), target, field),
            };
        let columns = self.sources.iter().zip(self.schema.fields()).map(column);
        Ok(self.holds(columns.collect::<Result<_>>()?)?.true_count() > 0)
    }

    fn single(&self, cell: Cell<'_>, target: Option<usize>, field: &Field) -> Result<ArrayRef> {
        let text = |text: &str| Arc::new(StringArray::from(vec![text]));
        Ok(match (cell, target) {
            (Cell::Absent | Cell::Null, _) => new_null_array(field.data_type(), 1),
            (cell, Some(target)) => single_cell(self.def, target, cell)?,
            (Cell::Text(value), None) => text(value),
            (Cell::Json(Value::String(value), _), None) => text(value),
            (Cell::Json(value, _), None) => text(&value.to_string()),
        })
    }

    pub fn kept_of(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        let column = |(&(at, target), field): (&(usize, _), &Arc<Field>)| {
            if let Some(partition) = at.checked_sub(self.width) {
                return repeated(
                    &self.single(self.partitions[partition], target, field)?,
                    batch.num_rows(),
                );
            }
            let values = strict_cast(batch.column(at), field.data_type());
            values.map_err(|fault| {
                needs_option(
                    "where",
                    fault.to_string(),
                    "write times as 2024-12-31T23:59:59Z",
                )
            })
        };
        self.holds(
            self.sources
                .iter()
                .zip(self.schema.fields())
                .map(column)
                .collect::<Result<_>>()?,
        )
    }

    fn holds(&self, columns: Vec<ArrayRef>) -> Result<BooleanArray> {
        let rows = RecordBatch::try_new(self.schema.clone(), columns).map_err(Error::internal)?;
        // The row may well be one that is wanted, so it is not set aside.
        self.condition.holds(&rows).map_err(|error| {
            error.with("option", "where").with_hint(
                "a column that is left out is text; write CAST(name AS DOUBLE) for its number",
            )
        })
    }
}

/// The type of a column of text: that of the column which it is loaded into, if any.
fn text_type(def: &TypeDef, target: Option<usize>) -> DataType {
    target.map_or(DataType::Utf8, |target| {
        arrow_type(&def.columns()[target].kind)
    })
}
