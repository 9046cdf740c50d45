//! Checks the stored rows against the constraints that a schema change adds.

use std::collections::HashMap;
use std::sync::Arc;

use ferryline_formats::values::value_to_json;
use ferryline_protocol::text::excerpt;
use ferryline_protocol::{Column, ErrorCode, Group, GroupId, Key, TableDef, TableId, Terms};
use futures::TryStreamExt;

use crate::error::{Error, Result};
use crate::resources::pacing::pace;
use crate::state::snapshot::Snapshot;
use crate::tables::table::{Address, Files, Lookup, Table};
use crate::write::prepare::{Draft, column_names, in_group, over_limit};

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
    let (groups, mut columns) = (tightened_groups(old, new), newly_required(old, new));
    if !columns.is_empty() {
        let stored = &overlaid.table(id).await?.layout.shape.arrow;
        columns.retain(|column| stored.field(*column).is_nullable());
    }
    if groups.is_empty() && columns.is_empty() {
        return Ok(());
    }
    draft.read_table(id);
    let (table, files) = (overlaid.table(id).await?, overlaid.files());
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
    Ok(())
}

/// The groups that allow fewer rows for each value than they did, with that number.
fn tightened_groups(old: &TableDef, new: &TableDef) -> Vec<(GroupId, u32)> {
    let tightened = |group: &Group| {
        let (limit, names) = (group.role.limit()?, column_names(new, group.id));
        let implies_it = |before: &Group| {
            before.role.limit().is_some_and(|was| was <= limit)
                && column_names(old, before.id) == names
        };
        (!old.groups.iter().any(implies_it)).then_some((group.id, limit))
    };
    new.groups.iter().filter_map(tightened).collect()
}

fn newly_required(old: &TableDef, new: &TableDef) -> Vec<usize> {
    let was_required = |column: &Column| {
        (old.def.columns().iter()).any(|was| was.matches(column) && !was.nullable)
            && old.column_ids.get(&column.name) == new.column_ids.get(&column.name)
    };
    let columns = new.def.columns().iter().enumerate();
    let required = columns.filter(|(_, column)| !column.nullable && !was_required(column));
    required.map(|(position, _)| position).collect()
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
        let layout = &self.table.layout;
        let name = &layout.def.def.columns()[column].name;
        for (fragment, stored) in self.table.fragments.iter().enumerate() {
            let mut batches = self.files.columns(layout, &stored.file, &[column]).await?;
            let mut rows = (0..).map(|offset| Address { fragment, offset });
            while let Some(batch) = batches.try_next().await? {
                let values = batch.column(0);
                let mut cells = (0..values.len()).zip(&mut rows);
                if let Some((_, row)) =
                    cells.find(|(at, row)| values.is_null(*at) && self.stays(*row))
                {
                    let error = self.violation(row, &format!("has null in {name}"));
                    return Err(error.with("column", &**name).with("constraint", "required"));
                }
            }
        }
        Ok(())
    }

    fn violation(&self, row: Address, fault: &str) -> Error {
        let def = &self.table.layout.def;
        let key = value_to_json(def, GroupId::KEY, self.by_key.key(row));
        let message = format!("the stored {} {} {fault}", def.name(), excerpt(&key));
        Error::new(ErrorCode::Constraint, message)
            .with_hint("change or delete such rows, and apply the schema again")
            .with("type", def.name())
            .with("key", key)
    }
}
