//! An operation that is bound to a schema, and can be applied to any draft with that schema.

use std::sync::Arc;

use ferryline_formats::values::KeyList;
use ferryline_protocol::{Action, Mode, Operation, TableDef, TableId, Target};

use super::rows::RowLocation;
use super::update::Assignments;
use super::{Draft, Run};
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
}

enum Work {
    Put(Mode, Arc<Run>),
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
            let table = snapshot
                .projection()
                .tables()
                .named(&operation.type_name)?
                .id;
            let layout = &snapshot.table(table).await?.layout;
            let work = Work::new(&operation.action, number, layout, snapshot).await?;
            Ok(Self {
                number,
                table,
                work,
            })
        };
        (converted.await).map_err(|error: Error| error.with("operation", number))
    }

    /// Whether it may read or write a row of `table`.
    pub(super) fn reaches(&self, table: &TableDef) -> bool {
        let cascades = matches!(self.work, Work::Delete(_) | Work::Put(Mode::Overwrite, _));
        self.table == table.id
            || (cascades && table.endpoints().any(|(_, node)| node == self.table))
    }

    pub(crate) fn as_update_by_key(&self) -> Option<(&KeyList, &Arc<Assignments>)> {
        match &self.work {
            Work::Update(Rows::Keys(keys), set) => Some((keys, set)),
            _ => None,
        }
    }

    pub async fn apply(&self, draft: &mut Draft) -> Result<()> {
        match &self.work {
            Work::Put(mode, run) => draft.put(*mode, run, |_| true).await,
            Work::Update(rows, set) => Box::pin(self.update(draft, rows, set)).await,
            Work::Delete(rows) => Box::pin(self.delete(draft, rows)).await,
        }
        .map_err(|error| error.with("operation", self.number))
    }

    async fn update(&self, draft: &mut Draft, rows: &Rows, set: &Assignments) -> Result<()> {
        let table = draft.open(self.table).await?;
        let locations: Vec<RowLocation> = match rows {
            Rows::Keys(keys) => distinct(&draft.locate(table, keys).await?),
            Rows::Matching(condition) => draft.matching(table, condition).await?,
        };
        draft.update(table, &locations, set, self.number).await
    }

    async fn delete(&self, draft: &mut Draft, rows: &Rows) -> Result<()> {
        let table = draft.open(self.table).await?;
        match rows {
            Rows::Keys(keys) => draft.delete(table, keys).await,
            Rows::Matching(condition) => {
                let locations = draft.matching(table, condition).await?;
                let keys = draft.tables[table]
                    .keys_at(draft.snapshot.files(), &locations)
                    .await?;
                draft.delete(table, &keys).await
            }
        }
    }
}

impl Work {
    async fn new(
        action: &Action,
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
        Ok(match action {
            Action::Put(mode, rows) => Self::Put(
                *mode,
                Arc::new(Run::of(engine, layout, rows, number).await?),
            ),
            Action::Update(target, set) => {
                let now = engine.clock.now();
                Self::Update(
                    rows(target, now)?,
                    Arc::new(Assignments::new(engine, layout, set, now)?),
                )
            }
            Action::Delete(target) => Self::Delete(rows(target, engine.clock.now())?),
        })
    }
}
