//! What a partial or conditional upsert makes of the rows that it meets. It reads nothing itself,
//! so preparing a write and redoing it at its commit share it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::interleave;
use ferryline_formats::values::is_given;
use ferryline_protocol::{Clause, GroupId, TableDef, UpsertRule};

use crate::error::{Error, Result};
use crate::query::sql::Expression;
use crate::state::engine::Engine;
use crate::tables::layout::Layout;

/// An upsert's options, bound to a table.
pub struct Patch {
    pub layout: Arc<Layout>,
    pub is_partial: bool,
    only_existing: bool,
    condition: Option<Expression>,
    /// The columns that rows are matched by, unless they are the key.
    pub on: Option<Vec<usize>>,
    pub delete_missing: Option<Expression>,
    may_be_redone: AtomicBool,
}

/// One row that may result: the stored row that it starts as, if any, and the given rows that are
/// applied to it, in order.
pub struct Slot {
    pub stored: Option<usize>,
    pub given: Vec<usize>,
}

/// What came of some slots.
pub struct Patched {
    /// For each slot, the given rows that took effect.
    pub applied: Vec<Vec<usize>>,
    /// The new row of each slot in which any did.
    pub rows: RecordBatch,
    /// The given rows that met no row and lack a required column, with that column.
    pub incomplete: Vec<(usize, usize)>,
}

const STORED: usize = 0;
const GIVEN: usize = 1;

/// For each column, the batch and the row that its value is from.
type Cells = Vec<(usize, usize)>;

impl Patch {
    pub fn new(engine: &Engine, layout: &Arc<Layout>, rule: &UpsertRule) -> Result<Self> {
        let (now, on) = (
            engine.clock.now(),
            match_columns(&layout.def, rule.on.as_deref())?,
        );
        let condition = rule
            .condition
            .as_ref()
            .map(|Clause(sql)| Expression::comparison(engine, layout, sql, now));
        let missing = rule
            .delete_missing
            .as_ref()
            .map(|Clause(sql)| Expression::condition(engine, layout, sql, now));
        Ok(Self {
            may_be_redone: (on.is_none() && missing.is_none() && !rule.only_existing).into(),
            only_existing: rule.only_existing,
            layout: layout.clone(),
            is_partial: rule.partial,
            condition: condition.transpose()?,
            delete_missing: missing.transpose()?,
            on,
        })
    }

    pub fn may_be_redone(&self) -> bool {
        self.may_be_redone.load(Ordering::Relaxed)
    }

    pub fn forbid_redo(&self) {
        self.may_be_redone.store(false, Ordering::Relaxed);
    }

    /// Whether a given row replaces the value that a stored row has in a column.
    pub fn replaces(&self, given: &RecordBatch, row: usize, column: usize) -> bool {
        let gave = given
            .column(given.num_columns() - 1)
            .as_binary::<i32>()
            .value(row);
        is_given(gave, column)
            || (!self.is_partial && self.layout.def.def.generated(column).is_none())
    }

    /// It goes in rounds, so that the condition is evaluated once for the nth rows of all slots.
    pub fn apply(
        &self,
        stored: &RecordBatch,
        given: &RecordBatch,
        slots: &[Slot],
    ) -> Result<Patched> {
        let (sources, width) = ([stored, given], stored.num_columns());
        let mut current: Vec<Option<Cells>> = slots
            .iter()
            .map(|slot| Some(vec![(STORED, slot.stored?); width]))
            .collect();
        let (mut applied, mut incomplete) = (vec![Vec::new(); slots.len()], Vec::new());
        let mut open = Vec::from_iter(0..slots.len());
        for round in 0..slots.iter().map(|slot| slot.given.len()).max().unwrap_or(0) {
            open.retain(|slot| round < slots[*slot].given.len());
            let mut contested = Vec::new();
            for (slot, row) in open.iter().map(|slot| (*slot, slots[*slot].given[round])) {
                match current[slot].take() {
                    Some(old) => {
                        contested.push((slot, row, [self.replaced(&old, given, row), old]))
                    }
                    None if self.only_existing => {}
                    None if let Some(column) = self.lacking(given, row) => {
                        incomplete.push((row, column))
                    }
                    None => {
                        (current[slot], applied[slot]) =
                            (Some(vec![(GIVEN, row); width]), vec![row])
                    }
                }
            }
            let holds = self.holds(sources, &contested)?;
            for (at, (slot, row, [new, old])) in contested.into_iter().enumerate() {
                let holds = holds
                    .as_ref()
                    .is_none_or(|holds| holds.is_valid(at) && holds.value(at));
                current[slot] = Some(if holds { new } else { old });
                applied[slot].extend(holds.then_some(row));
            }
        }
        let changed = current
            .iter()
            .zip(&applied)
            .filter_map(|(cells, rows)| cells.as_ref().filter(|_| !rows.is_empty()));
        let columns = (0..width).map(|column| gather(sources, column, changed.clone()));
        let rows = RecordBatch::try_new(
            self.layout.shape.arrow.clone(),
            columns.collect::<Result<_>>()?,
        );
        Ok(Patched {
            rows: rows.map_err(Error::internal)?,
            applied,
            incomplete,
        })
    }

    fn replaced(&self, old: &Cells, given: &RecordBatch, row: usize) -> Cells {
        let cell = |(column, kept): (usize, &(usize, usize))| {
            if self.replaces(given, row, column) {
                (GIVEN, row)
            } else {
                *kept
            }
        };
        old.iter().enumerate().map(cell).collect()
    }

    /// A required column that a given row has no value for.
    fn lacking(&self, given: &RecordBatch, row: usize) -> Option<usize> {
        let mut columns = self.layout.def.def.columns().iter().zip(given.columns());
        columns.position(|(column, values)| !column.nullable && values.is_null(row))
    }

    /// The condition for each pair of a new and an old row.
    fn holds(
        &self,
        sources: [&RecordBatch; 2],
        pairs: &[(usize, usize, [Cells; 2])],
    ) -> Result<Option<BooleanArray>> {
        let Some(condition) = self.condition.as_ref().filter(|_| !pairs.is_empty()) else {
            return Ok(None);
        };
        let width = self.layout.def.def.columns().len();
        let column = |at: &usize| {
            let rows = pairs
                .iter()
                .map(|(_, _, [new, old])| if *at < width { old } else { new });
            Ok(("", gather(sources, at % width, rows)?, true))
        };
        let columns: Vec<_> = condition
            .columns()
            .iter()
            .map(column)
            .collect::<Result<_>>()?;
        condition.renew_time();
        condition
            .holds(&RecordBatch::try_from_iter_with_nullable(columns).map_err(Error::internal)?)
            .map(Some)
    }
}

fn gather<'a>(
    sources: [&RecordBatch; 2],
    column: usize,
    rows: impl Iterator<Item = &'a Cells>,
) -> Result<ArrayRef> {
    let cells = Vec::from_iter(rows.map(|cells| cells[column]));
    interleave(&sources.map(|batch| &**batch.column(column)), &cells).map_err(Error::internal)
}

/// Refuses to match the rows of a keyless type by key.
pub fn match_columns(table: &TableDef, on: Option<&[String]>) -> Result<Option<Vec<usize>>> {
    let refuse = |message: String, hint: &str| {
        Err(Error::invalid(message)
            .with_hint(hint)
            .with("type", table.name()))
    };
    let names = match on {
        None if table.def.is_keyless() => {
            return refuse(
                format!("{} has no key to upsert by", table.name()),
                "insert the rows, or pass `on` the columns to match by",
            );
        }
        None => return Ok(None),
        Some([]) => {
            return refuse(
                "the upsert matches by no column".to_owned(),
                "name one, or leave `on` out",
            );
        }
        Some(names) => names,
    };
    let mut columns = names
        .iter()
        .map(|name| table.def.position(name))
        .collect::<Result<Vec<_>, _>>()?;
    if let Some(column) = columns
        .iter()
        .map(|at| &table.def.columns()[*at])
        .find(|column| !column.kind.is_scalar())
    {
        return refuse(
            format!(
                "the upsert matches by {}, which is {}",
                column.name, column.kind
            ),
            "match by columns whose values have no parts",
        );
    }
    let mut key = table.group(GroupId::KEY).columns.clone();
    [&mut columns, &mut key]
        .into_iter()
        .for_each(|columns| columns.sort_unstable());
    columns.dedup();
    Ok((columns != key).then_some(columns))
}
