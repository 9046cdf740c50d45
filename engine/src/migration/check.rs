//! Holds the stored rows against the constraints that a type is about to get.

use std::collections::HashMap;
use std::sync::Arc;

use ferryline_protocol::text::excerpt;
use ferryline_protocol::{Error, ErrorCode, Group, GroupId, Key, Result, TableDef};
use futures::TryStreamExt;

use crate::Snapshot;
use crate::table::{Address, Files, Stamp, Table};
use crate::values::value_to_json;
use crate::write::{Draft, column_names, over_limit, pace};

/// If there is anything to check, `draft` has read the whole table.
pub async fn new_constraints(at: &Snapshot, new: &Arc<TableDef>, draft: &mut Draft) -> Result<()> {
    let Some(old) = at.projection().tables().get(new.id) else {
        return Ok(());
    };
    let (groups, columns) = (tightened_groups(old, new), newly_required(old, new));
    if groups.is_empty() && columns.is_empty() {
        return Ok(());
    }
    draft.read_table(new.id);
    let stamp = Stamp::next(at);
    let (table, _) = (at
        .table(new.id)
        .await?
        .altered(at.engine(), new.clone(), stamp))
    .await?;
    let table = Arc::new(table);
    for (group, limit) in groups {
        check_limit(&table, at.files(), group, limit).await?;
    }
    for column in columns {
        check_required(&table, at.files(), column).await?;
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
    let was_nullable = |name| old.def.column(name).is_some_and(|was| was.nullable);
    let columns = new.def.columns().iter().enumerate();
    let required = columns.filter(|(_, column)| !column.nullable && was_nullable(&column.name));
    required.map(|(position, _)| position).collect()
}

async fn check_limit(table: &Arc<Table>, files: &Files, group: GroupId, limit: u32) -> Result<()> {
    let (def, by_value) = (&table.layout.def, table.lookup(files, group).await?);
    let mut holders: HashMap<Key<'_>, u32> = HashMap::new();
    for (position, row) in by_value.live_rows().enumerate() {
        if let Some(value) = by_value.value(row) {
            let count = holders.entry(value).or_default();
            *count += 1;
            if *count > limit {
                let fault = over_limit(def, group, value);
                return violation(table, files, row, &fault, column_names(def, group)).await;
            }
        }
        pace(position).await;
    }
    Ok(())
}

async fn check_required(table: &Arc<Table>, files: &Files, column: usize) -> Result<()> {
    let name = &table.layout.def.def.columns()[column].name;
    let by_key = table.lookup(files, GroupId::KEY).await?;
    for (fragment, stored) in table.fragments.iter().enumerate() {
        let mut batches = files
            .columns(&table.layout, &stored.file, &[column])
            .await?;
        let mut rows = (0..).map(|offset| Address { fragment, offset });
        while let Some(batch) = batches.try_next().await? {
            let values = batch.column(0);
            let null = ((0..values.len()).zip(&mut rows))
                .find(|(at, row)| values.is_null(*at) && by_key.is_live(*row));
            if let Some((_, row)) = null {
                let fault = format!("has null in {name}");
                return violation(table, files, row, &fault, name.clone()).await;
            }
        }
    }
    Ok(())
}

async fn violation(
    table: &Arc<Table>,
    files: &Files,
    row: Address,
    fault: &str,
    column: String,
) -> Result<()> {
    let (def, by_key) = (&table.layout.def, table.lookup(files, GroupId::KEY).await?);
    let key = value_to_json(def, GroupId::KEY, by_key.key(row));
    let message = format!("the stored {} {} {fault}", def.name(), excerpt(&key));
    Err(Error::new(ErrorCode::Constraint, message)
        .with_hint("change or delete such rows, and apply the schema again")
        .with("type", def.name())
        .with("key", key)
        .with("column", column))
}
