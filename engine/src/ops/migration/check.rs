//! Checks the stored rows against the constraints that a schema change adds.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use ferryline_protocol::{Column, Group, GroupId, Key, TableDef, TableId, Terms};
use futures::TryStreamExt;

use crate::error::{Error, Result};
use crate::query::sql::Expression;
use crate::resources::pacing::pace;
use crate::state::snapshot::Snapshot;
use crate::tables::layout::Layout;
use crate::tables::table::{Address, Files, Lookup, Table};
use crate::write::prepare::{Checks, Draft, about_row, failed_check, in_group, over_limit};

/// Checks the stored rows that `draft` leaves alone against what its schema demands and that of
/// `before` did not. If there is anything to check, the draft has read the whole table.
pub async fn check_new_constraints(
    before: &Snapshot,
    id: TableId,
    draft: &mut Draft,
) -> Result<()> {
    let overlaid = draft.state().clone();
    let (Some(old), Some(new)) = (
        before.projection().tables().get(id),
        overlaid.projection().tables().get(id),
    ) else {
        return Ok(());
    };
    if old == new {
        return Ok(());
    }
    let (table, files) = (overlaid.table(id).await?, overlaid.files());
    let lineage = before.table(id).await?.layout.predecessors(new);
    let (groups, columns) = (
        tightened_groups(old, new, &lineage),
        newly_required(old, &table.layout, &lineage),
    );
    let mut checks = Vec::from_iter(
        Checks::of(overlaid.engine(), &table.layout)?
            .0
            .into_iter()
            .enumerate(),
    );
    checks.retain(|(at, check)| !has_held(old, new, &lineage, *at, check));
    if groups.is_empty() && columns.is_empty() && checks.is_empty() {
        return Ok(());
    }
    draft.read_table(id);
    let rows = StoredRows {
        by_key: table.lookup(files, GroupId::KEY).await?,
        table,
        files,
        draft,
    };
    for (group, limit) in groups {
        rows.check_limit(group, limit).await?;
    }
    for column in columns {
        rows.check_required(column).await?;
    }
    for (position, check) in &checks {
        rows.check_condition(*position, check).await?;
    }
    Ok(())
}

/// Checks a stored table against its row count, its key and all its constraints.
pub async fn check_all_constraints(at: &Snapshot, id: TableId) -> Result<()> {
    let (table, files, mut draft) = (
        at.table(id).await?,
        at.files(),
        Draft::new(at.clone(), Terms::default()),
    );
    let (def, by_key) = (&table.layout.def, table.lookup(files, GroupId::KEY).await?);
    if by_key.live_rows().count() as u64 != table.pin.rows {
        return Err(Error::corrupt(
            Table::name_of(&table.pin),
            "its row count is wrong",
        ));
    }
    for (end, nodes) in def.endpoints() {
        draft
            .check_stored_edges(id, end, nodes, by_key.live_rows())
            .await?;
    }
    let rows = StoredRows {
        table,
        files,
        by_key,
        draft: &draft,
    };
    rows.check_limit(GroupId::KEY, 1).await?;
    for (group, limit) in def
        .groups
        .iter()
        .filter_map(|group| Some((group.id, group.role.limit()?)))
    {
        rows.check_limit(group, limit).await?;
    }
    let columns = def
        .def
        .columns()
        .iter()
        .zip(table.layout.shape.arrow.fields());
    for (position, _) in columns
        .enumerate()
        .filter(|(_, (column, field))| !column.nullable && field.is_nullable())
    {
        rows.check_required(position).await?;
    }
    for (position, check) in Checks::of(at.engine(), &table.layout)?.0.iter().enumerate() {
        rows.check_condition(position, check).await?;
    }
    Ok(())
}

/// The groups that allow fewer rows for each value than they did, with that number.
fn tightened_groups(old: &TableDef, new: &TableDef, lineage: &Lineage) -> Vec<(GroupId, u32)> {
    let tightened = |group: &Group| {
        let limit = group.role.limit()?;
        let implies_it = |before: &Group| {
            before.role.limit().is_some_and(|was| was <= limit)
                && group.columns.iter().map(|at| lineage[*at]).eq(before
                    .columns
                    .iter()
                    .copied()
                    .map(Some))
        };
        (!old.groups.iter().any(implies_it)).then_some((group.id, limit))
    };
    new.groups.iter().filter_map(tightened).collect()
}

/// For each new column, its position in the old definition.
type Lineage = [Option<usize>];

/// The required columns in which a stored row may have null.
fn newly_required(old: &TableDef, new: &Layout, lineage: &Lineage) -> Vec<usize> {
    let may_hold_null = |(at, column): &(usize, &Column)| match lineage[*at] {
        Some(before) => old.def.columns()[before].nullable,
        None => !new.def.fills.contains_key(&column.name),
    };
    let required = new
        .def
        .def
        .columns()
        .iter()
        .enumerate()
        .filter(|(_, column)| !column.nullable);
    required
        .filter(may_hold_null)
        .map(|(position, _)| position)
        .collect()
}

/// Whether the old definition had the same condition on the same columns.
fn has_held(
    old: &TableDef,
    new: &TableDef,
    lineage: &Lineage,
    position: usize,
    check: &Expression,
) -> bool {
    let sql = new.def.checks().nth(position).map(|(_, sql)| sql);
    let is_the_same = |at: &usize| {
        lineage[*at]
            .is_some_and(|before| old.def.columns()[before].matches(&new.def.columns()[*at]))
    };
    old.def.checks().any(|(_, was)| Some(was) == sql) && check.columns().iter().all(is_the_same)
}

struct StoredRows<'a> {
    table: &'a Arc<Table>,
    files: &'a Files,
    by_key: Lookup,
    draft: &'a Draft,
}

impl StoredRows<'_> {
    fn stays(&self, row: Address) -> bool {
        self.by_key.is_live(row)
            && !self
                .draft
                .touches(self.table.pin.table, self.by_key.key(row))
    }

    async fn check_limit(&self, group: GroupId, limit: u32) -> Result<()> {
        let (def, by_value) = (
            &self.table.layout.def,
            self.table.lookup(self.files, group).await?,
        );
        let mut holders: HashMap<Key<'_>, u32> = HashMap::new();
        for (position, row) in by_value.live_rows().enumerate() {
            if let Some(value) = by_value.value(row).filter(|_| self.stays(row)) {
                let count = holders.entry(value).or_default();
                *count += 1;
                if *count > limit {
                    let error = self.violation(row, &over_limit(def, group, value));
                    return Err(in_group(error, def, group));
                }
            }
            pace(position).await;
        }
        Ok(())
    }

    async fn check_required(&self, column: usize) -> Result<()> {
        let name = &self.table.layout.def.def.columns()[column].name;
        let has_value = |rows: &RecordBatch| {
            arrow::compute::is_not_null(rows.column(0)).map_err(Error::internal)
        };
        match self.first_failing(&[column], has_value).await? {
            Some(row) => Err(self
                .violation(row, &format!("has null in {name}"))
                .with("column", &**name)
                .with("constraint", "required")),
            None => Ok(()),
        }
    }

    async fn check_condition(&self, position: usize, check: &Expression) -> Result<()> {
        let (fault, name) = failed_check(&self.table.layout.def, position);
        let holds = |rows: &RecordBatch| {
            check.renew_time();
            check.holds(rows)
        };
        match self.first_failing(check.columns(), holds).await? {
            Some(row) => Err(self
                .violation(row, &fault)
                .with("constraint", "check")
                .with("check", name)),
            None => Ok(()),
        }
    }

    /// A row that stays, and for which `holds` is false. That sees no other rows, and only `columns`.
    async fn first_failing(
        &self,
        columns: &[usize],
        holds: impl Fn(&RecordBatch) -> Result<BooleanArray>,
    ) -> Result<Option<Address>> {
        for (fragment, stored) in self.table.fragments.iter().enumerate() {
            let mut batches = self
                .files
                .columns(&self.table.layout, &stored.file, columns)
                .await?;
            let mut addresses = (0..).map(|offset| Address { fragment, offset });
            while let Some(batch) = batches.try_next().await? {
                let rows = Vec::from_iter(addresses.by_ref().take(batch.num_rows()));
                let stays = BooleanArray::from_iter(rows.iter().map(|row| Some(self.stays(*row))));
                let holds = holds(&filter_record_batch(&batch, &stays).map_err(Error::internal)?)?;
                let mut staying = stays.values().set_indices().zip(&holds);
                if let Some((at, _)) = staying.find(|(_, holds)| *holds == Some(false)) {
                    return Ok(Some(rows[at]));
                }
            }
        }
        Ok(None)
    }

    fn violation(&self, row: Address, fault: &str) -> Error {
        let def = &self.table.layout.def;
        let before = if def.def.is_keyless() {
            ""
        } else {
            "the stored "
        };
        about_row(def, self.by_key.key(row), before, fault)
            .with_hint("change or delete such rows, and apply the schema again")
    }
}
