//! Updates: the matched rows are read, changed, and put again whole.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{ArrayRef, RecordBatch};

use chrono::{DateTime, Utc};
use ferryline_formats::values::{
    Cell, Dialect, bare_if_single, cell_to_json, conform_stored, repeated, single_cell,
};
use ferryline_protocol::{Assignment, ColumnSet, GroupId, Mode, TableDef, column_bit};
use futures::TryStreamExt;
use serde_json::Value;

use super::rows::RowLocation;
use super::{Draft, Origin, RunBuilder};
use crate::error::{Error, Result};
use crate::query::sql::Expression;
use crate::state::engine::Engine;
use crate::tables::layout::Layout;

/// What an update does to a row.
pub struct Assignments {
    /// For each of the type's columns. `None` keeps it.
    sources: Vec<Option<Source>>,
    /// False if a constraint looks at a column that it sets, or after a redo has failed.
    may_be_redone: AtomicBool,
}

enum Source {
    /// An array of one.
    Value(ArrayRef),
    Expression(Expression),
}

impl Assignments {
    /// Refuses what could suit no row, so that the error does not wait for one to match.
    pub fn new(
        engine: &Engine,
        layout: &Layout,
        (assigned, dialect): (&[(String, Assignment)], Dialect),
        now: DateTime<Utc>,
    ) -> Result<Self> {
        let def = &layout.def;
        if assigned.is_empty() {
            return Err(Error::invalid("the update sets no column")
                .with_hint(r#"give "set" or "set_expr""#));
        }
        let mut sources: Vec<_> = def.def.stored_columns().iter().map(|_| None).collect();
        for (name, assignment) in assigned {
            let position = def.def.position(name)?;
            let in_column = |error: Error| error.with("type", def.name()).with("column", &**name);
            if def.group(GroupId::KEY).columns.contains(&position) {
                let error = Error::invalid(format!("an update cannot change key column {name}"));
                return Err(in_column(
                    error.with_hint("delete the row and insert another"),
                ));
            }
            let source = match assignment {
                Assignment::Value(value) => {
                    single_cell(&def.def, position, Cell::of_json(value, dialect))
                        .map(Source::Value)
                        .map_err(Error::from)
                }
                Assignment::Expression(sql) => {
                    Expression::new(engine, layout, sql, now).map(Source::Expression)
                }
            };
            if sources[position]
                .replace(source.map_err(in_column)?)
                .is_some()
            {
                return Err(in_column(Error::invalid(format!(
                    "the update sets {name} twice"
                ))));
            }
        }
        let mut grouped = def.groups.iter().flat_map(|group| &group.columns);
        let may_be_redone = grouped.all(|column| sources[*column].is_none()).into();
        let assignments = Self {
            sources,
            may_be_redone,
        };
        let no_rows = assignments.apply(&RecordBatch::new_empty(layout.shape.arrow.clone()))?;
        conform_stored(&no_rows, &layout.rows, &engine.random, 0).map(drop)?;
        Ok(assignments)
    }

    pub(super) fn may_be_redone(&self) -> bool {
        self.may_be_redone.load(Ordering::Relaxed)
    }

    /// The columns that it sets.
    pub(super) fn columns(&self) -> ColumnSet {
        let set = self
            .sources
            .iter()
            .enumerate()
            .filter(|(_, source)| source.is_some());
        set.fold(0, |columns, (at, _)| columns | column_bit(at))
    }

    pub(super) fn forbid_redo(&self) {
        self.may_be_redone.store(false, Ordering::Relaxed);
    }

    /// The rows with their new values, which have yet to be checked against the columns' types.
    pub(super) fn apply(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = Vec::with_capacity(self.sources.len());
        for ((source, old), field) in self
            .sources
            .iter()
            .zip(rows.columns())
            .zip(rows.schema_ref().fields())
        {
            let new = match source {
                None => old.clone(),
                Some(Source::Value(value)) => repeated(value, rows.num_rows())?,
                Some(Source::Expression(expression)) => {
                    let values = expression.evaluate(&expression.project(rows)?);
                    values.map_err(|error| error.with("column", &**field.name()))?
                }
            };
            columns.push((field.name(), new, true));
        }
        RecordBatch::try_from_iter_with_nullable(columns).map_err(Error::internal)
    }

    /// How many rows to change at once, so that copies of a large value still fit in a batch.
    fn rows_at_once(&self) -> usize {
        const COPIES_BYTES: usize = 8 << 20;
        let size = |source: &Source| match source {
            Source::Value(value) => value.get_buffer_memory_size(),
            Source::Expression(_) => 1,
        };
        (COPIES_BYTES
            / self
                .sources
                .iter()
                .flatten()
                .map(size)
                .sum::<usize>()
                .max(1))
        .max(1)
    }
}

impl Draft {
    /// Updates the rows at ascending locations, as the `operation`th operation.
    pub(super) async fn update(
        &mut self,
        table: usize,
        locations: &[RowLocation],
        assignments: &Assignments,
        operation: usize,
    ) -> Result<()> {
        let (table, engine) = (&self.tables[table], self.snapshot.engine());
        let layout = &table.stored.layout;
        let mut run = RunBuilder::new(engine, layout);
        let mut batches = table.rows(self.snapshot.files(), locations);
        let at_once = assignments.rows_at_once();
        while let Some((_, rows)) = batches.try_next().await? {
            for start in (0..rows.num_rows()).step_by(at_once) {
                let changed =
                    assignments.apply(&rows.slice(start, at_once.min(rows.num_rows() - start)))?;
                for piece in conform_stored(&changed, &layout.rows, &engine.random, 0)? {
                    run.push(piece.map_err(|error| by_key(error.into(), &layout.def, &changed))?)
                        .await?;
                }
            }
        }
        drop(batches);
        let run = Arc::new(run.finish(Origin::Update(operation)).await?);
        self.put(Mode::Upsert, &run, |_| true).await
    }
}

/// A row's position means nothing to the caller of an update, so its key takes that place.
fn by_key(error: Error, def: &TableDef, rows: &RecordBatch) -> Error {
    let row = error
        .detail("row")
        .and_then(Value::as_u64)
        .map(|row| row as usize);
    let Some(row) = row.filter(|row| *row < rows.num_rows()) else {
        return error;
    };
    if def.def.is_keyless() {
        return error.without("row");
    }
    let columns = def.group(GroupId::KEY).columns.iter();
    let key = columns.map(|at| cell_to_json(rows.column(*at), row).unwrap_or_default());
    error
        .without("row")
        .with("key", bare_if_single(key.collect()))
}
