//! An operation that is bound to a schema, and can be applied to any draft with that schema.

use std::sync::Arc;

use ferryline_formats::values::{Dialect, KeyList};
use ferryline_protocol::{Action, ErrorCode, Mode, Operation, TableDef, TableId, Target};

use super::redo::Redoable;
use super::rows::RowLocation;
use super::update::Assignments;
use super::{Draft, Patch, Run, match_columns};
use crate::error::{Error, Result};
use crate::query::read::distinct;
use crate::query::sql::Expression;
use crate::state::snapshot::Snapshot;
use crate::tables::layout::Layout;

pub struct Step {
    /// Its position among the operations, from 1.
    number: usize,
    table: TableId,
    work: Work,
    /// How many rows it must match.
    expect: Option<u64>,
}

enum Work {
    Put(Mode, Arc<Run>),
    Patch(Arc<Patch>, Arc<Run>),
    Update(Rows, Arc<Assignments>),
    Delete(Rows),
}

enum Rows {
    Keys(KeyList),
    Matching(Expression),
}

impl Step {
    /// Converts the rows, staging them if they are many, and compiles the expressions.
    pub async fn new(operation: &Operation, number: usize, snapshot: &Snapshot) -> Result<Self> {
        let converted = async {
            let layout = &snapshot.table_named(&operation.type_name).await?.layout;
            let work = Work::new(operation, number, layout, snapshot).await?;
            Ok(Self {
                number,
                table: layout.def.id,
                work,
                expect: operation.expect,
            })
        };
        (converted.await).map_err(|error: Error| error.with("operation", number))
    }

    /// Whether it may read or write a row of `table`.
    pub(super) fn reaches(&self, table: &TableDef) -> bool {
        let cascades = match &self.work {
            Work::Delete(_) | Work::Put(Mode::Overwrite, _) => true,
            Work::Patch(patch, _) => patch.on.is_some() || patch.delete_missing.is_some(),
            Work::Put(..) | Work::Update(..) => false,
        };
        self.table == table.id
            || (cascades && table.endpoints().any(|(_, node)| node == self.table))
    }

    /// The keys that it is about and what it does there, if that can be done again at the commit.
    pub(crate) fn as_redoable(&self) -> Option<(&KeyList, Redoable)> {
        match &self.work {
            Work::Update(Rows::Keys(keys), set) if set.may_be_redone() => {
                Some((keys, Redoable::Update(set.clone())))
            }
            Work::Patch(patch, given) if patch.may_be_redone() => {
                Some((given.keys(), Redoable::Upsert(patch.clone())))
            }
            _ => None,
        }
    }

    pub(super) fn table(&self) -> TableId {
        self.table
    }

    /// The keys that it will look up, and whether it reads their rows.
    pub(super) fn keys(&self) -> Option<(&KeyList, bool)> {
        match &self.work {
            Work::Put(mode, run)
                if *mode != Mode::Overwrite && !run.layout.def.def.is_keyless() =>
            {
                Some((run.keys(), false))
            }
            Work::Patch(patch, given) if patch.on.is_none() => Some((given.keys(), true)),
            Work::Update(Rows::Keys(keys), _) => Some((keys, true)),
            Work::Delete(Rows::Keys(keys)) => Some((keys, false)),
            _ => None,
        }
    }

    /// The rows that it puts as they are.
    pub(super) fn put_rows(&self) -> Option<&Run> {
        match &self.work {
            Work::Put(_, run) => Some(run),
            _ => None,
        }
    }

    pub(super) async fn apply(&self, draft: &mut Draft) -> Result<()> {
        match &self.work {
            Work::Put(mode, run) => draft.put(*mode, run, |_| true).await,
            Work::Patch(patch, given) => {
                Box::pin(draft.upsert(patch, given, |_| true, &KeyList::default())).await
            }
            Work::Update(rows, set) => Box::pin(self.update(draft, rows, set)).await,
            Work::Delete(rows) => Box::pin(self.delete(draft, rows)).await,
        }
        .map_err(|error| error.with("operation", self.number))
    }

    async fn update(&self, draft: &mut Draft, rows: &Rows, set: &Assignments) -> Result<()> {
        let table = draft.open(self.table).await?;
        let locations = self.find(draft, table, rows).await?;
        draft.update(table, &locations, set, self.number).await
    }

    async fn delete(&self, draft: &mut Draft, rows: &Rows) -> Result<()> {
        let table = draft.open(self.table).await?;
        if let (Rows::Keys(keys), None) = (rows, self.expect) {
            return draft.delete(table, keys).await;
        }
        let locations = self.find(draft, table, rows).await?;
        let keys = draft.tables[table]
            .keys_at(draft.snapshot.files(), &locations)
            .await?;
        draft.delete(table, &keys).await
    }

    /// The rows that it is about, ascending.
    async fn find(&self, draft: &mut Draft, table: usize, rows: &Rows) -> Result<Vec<RowLocation>> {
        let locations = match rows {
            Rows::Keys(keys) => distinct(&draft.locate(table, keys).await?),
            Rows::Matching(condition) => draft.matching(table, condition).await?,
        };
        match self
            .expect
            .filter(|expected| *expected != locations.len() as u64)
        {
            Some(expected) => Err(unexpected(
                draft.tables[table].def(),
                expected,
                locations.len(),
            )),
            None => Ok(locations),
        }
    }
}

fn unexpected(table: &TableDef, expected: u64, matched: usize) -> Error {
    let message = format!(
        "the operation expects to match {expected} of the rows of {}, and matches {matched}",
        table.name()
    );
    Error::new(ErrorCode::Constraint, message)
        .with_hint("nothing was committed; check its keys or its condition")
        .with("type", table.name())
        .with("constraint", "expect")
        .with("matched", matched)
}

impl Work {
    async fn new(
        operation: &Operation,
        number: usize,
        layout: &Arc<Layout>,
        snapshot: &Snapshot,
    ) -> Result<Self> {
        let engine = snapshot.engine();
        let rows = |target: &Target, now| match target {
            Target::Keys(keys) => Ok(Rows::Keys(KeyList::from_json(&layout.def, keys)?)),
            Target::Where(sql) => {
                Expression::condition(engine, layout, sql, now).map(Rows::Matching)
            }
        };
        let dialect = if operation.is_native {
            Dialect::Rust
        } else {
            Dialect::Json
        };
        Ok(match &operation.action {
            Action::Put(_, rows) if let Some(rule) = &operation.rule => {
                let (patch, layout) = (
                    Patch::new(engine, layout, rule)?,
                    layout.patch(rule.partial)?,
                );
                Self::Patch(
                    patch.into(),
                    Run::of(engine, &layout, (rows, dialect), number)
                        .await?
                        .into(),
                )
            }
            Action::Put(mode, rows) => {
                if *mode == Mode::Upsert {
                    match_columns(&layout.def, None)?;
                }
                Self::Put(
                    *mode,
                    Run::of(engine, layout, (rows, dialect), number)
                        .await?
                        .into(),
                )
            }
            Action::Update(target, set) => {
                let now = engine.clock.now();
                Self::Update(
                    rows(target, now)?,
                    Arc::new(Assignments::new(engine, layout, (set, dialect), now)?),
                )
            }
            Action::Delete(target) => Self::Delete(rows(target, engine.clock.now())?),
        })
    }
}
