//! A type's `checks`, and whether a definition can be used at all.

use std::sync::Arc;

use arrow::array::RecordBatch;
use ferryline_formats::values::{Cell, single_cell};
use ferryline_protocol::TableDef;
use ferryline_protocol::text::quoted;
use roaring::RoaringBitmap;

use crate::error::{Error, Result};
use crate::query::sql::Expression;
use crate::state::engine::Engine;
use crate::tables::layout::Layout;

/// In the order of the type's.
pub struct Checks(pub Vec<Expression>);

impl Checks {
    pub fn of(engine: &Engine, layout: &Layout) -> Result<Self> {
        let plan = |(name, sql): (&str, &str)| {
            let check = Expression::condition(engine, layout, &sql.into(), engine.clock.now());
            let check =
                check.and_then(|check| check.is_immutable().then_some(check).ok_or_else(unstable));
            check.map_err(|error| error.with("type", layout.def.name()).with("check", name))
        };
        layout
            .def
            .def
            .checks()
            .map(plan)
            .collect::<Result<_>>()
            .map(Self)
    }

    /// Adds to each check's `failures` the rows for which it is false, counting from `first_row`.
    pub fn note_failures(
        &self,
        rows: &RecordBatch,
        first_row: u32,
        failures: &mut Vec<RoaringBitmap>,
    ) -> Result<()> {
        failures.resize(self.0.len(), RoaringBitmap::new());
        for (check, failures) in self.0.iter().zip(failures) {
            // A load may be of any length, so the time limit is on each step.
            check.renew_time();
            let holds = check.holds(&check.project(rows)?)?;
            failures.extend(
                (first_row..)
                    .zip(&holds)
                    .filter_map(|(row, holds)| (holds == Some(false)).then_some(row)),
            );
        }
        Ok(())
    }

    pub fn hold_for(&self, rows: &RecordBatch) -> bool {
        let mut failures = Vec::new();
        self.note_failures(rows, 0, &mut failures).is_ok()
            && failures.iter().all(RoaringBitmap::is_empty)
    }
}

fn unstable() -> Error {
    Error::invalid("a check depends on the time or on chance")
        .with_hint("a row must pass or fail it for good, so leave out now() and random()")
}

/// Refuses a type whose checks cannot be planned, or whose defaults do not fit their columns.
pub fn check_definition(engine: &Engine, table: &Arc<TableDef>) -> Result<()> {
    let def = &table.def;
    for (position, column) in def.columns().iter().enumerate() {
        if def.default_of(&column.name).is_some() {
            single_cell(def, position, Cell::Absent)?;
        }
    }
    match def.checks().len() {
        0 => Ok(()),
        _ => Checks::of(engine, &Layout::new(table.clone())?).map(drop),
    }
}

/// What a row does wrong when it fails the check at this position, and the check's name.
pub fn failed_check(table: &TableDef, position: usize) -> (String, &str) {
    let (name, sql) = table.def.checks().nth(position).unwrap_or_default();
    (format!("fails the check {name}: {}", quoted(sql)), name)
}
