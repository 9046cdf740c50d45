//! From a branch's schema to another: which table each type keeps, and what changes in it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::file::in_type;
use super::steps::{Lineage, steps};
use super::{Schema, SchemaChange, SchemaStep, TypeDef};
use crate::text::{quoted, suggest};
use crate::{ColumnId, Error, Result, SchemaId, TableDef, TableId, Tables};

/// A change from one schema to another.
#[derive(Debug)]
pub struct Migration {
    /// The schema afterwards.
    pub tables: Arc<Tables>,
    /// How it differs, in its own order, with the dropped types last.
    pub changes: Vec<SchemaChange>,
}

impl Migration {
    /// Compares the schemas, and looks at no row. `random` makes the new ids. The ids of the
    /// columns that it renames must be spelled out in `from`.
    pub fn plan(from: &Tables, to: &Schema, mut random: impl FnMut() -> u64) -> Result<Self> {
        let kept = kept_tables(from, to)?;
        let id = |def: &TypeDef| kept.get(def.name()).copied().unwrap_or(TableId(random()));
        let ids: Vec<TableId> = to.types().map(id).collect();
        let tables = Tables::new(to.clone(), &ids, SchemaId(random()))?;
        let (mut changes, mut lineages) = (Vec::new(), HashMap::new());
        for new in tables.iter() {
            let Some(old) = from.get(new.id) else {
                changes.push(change(new, SchemaStep::AddType));
                continue;
            };
            let named = |error| in_type(new.name(), error);
            let lineage = Lineage::of(&old.def, &new.def, to.column_renames.get(new.name()))
                .map_err(named)?;
            let steps = steps(old, new, &lineage).map_err(named)?;
            changes.extend(steps.into_iter().map(|step| change(new, step)));
            lineages.insert(new.id, (old, lineage));
        }
        let tables = tables.identified(|new| {
            if let Some((old, lineage)) = lineages.get(&new.id) {
                inherit(old, new, lineage, &mut random);
            }
        });
        let dropped = from.iter().filter(|old| tables.get(old.id).is_none());
        changes.extend(dropped.map(|old| change(old, SchemaStep::DropType)));
        let tables = Arc::new(tables);
        Ok(Self { tables, changes })
    }

    /// Refuses a migration that takes stored values away.
    pub fn require_no_drop(&self) -> Result<()> {
        let mut drops = self.changes.iter().filter(|change| change.drops_data());
        let Some(first) = drops.next() else {
            return Ok(());
        };
        let message = match drops.count() {
            0 => format!("the new schema would {first}"),
            more => format!("the new schema would {first}, and {more} more"),
        };
        Err(Error::invalid(message)
            .with_hint("pass `allow_drop` to do that, or say what was renamed with renamed_from or renamed_columns")
            .with("type", &*first.type_name))
    }
}

fn inherit(old: &TableDef, new: &mut TableDef, lineage: &Lineage, mut random: impl FnMut() -> u64) {
    new.aliases = old.aliases.clone();
    for (position, column) in new.def.columns().iter().enumerate() {
        let (ids, fill) = match lineage
            .before(position)
            .map(|at| &old.def.columns()[at].name)
        {
            Some(was) => (old.column_ids.get(was).cloned(), old.fills.get(was)),
            None => (
                Some([ColumnId(random())].into()),
                new.def.default_of(&column.name),
            ),
        };
        new.column_ids
            .extend(ids.map(|ids| (column.name.clone(), ids)));
        new.fills
            .extend(fill.map(|fill| (column.name.clone(), fill.clone())));
    }
}

fn change(table: &TableDef, step: SchemaStep) -> SchemaChange {
    let type_name = table.name().to_owned();
    SchemaChange { step, type_name }
}

/// The table of each new type that has one already.
fn kept_tables<'a>(from: &Tables, to: &'a Schema) -> Result<HashMap<&'a str, TableId>> {
    let (mut kept, mut renamed) = (HashMap::new(), HashSet::new());
    for (name, old) in &to.renames {
        if is_pending_rename(from.schema(), to, name, old).map_err(|e| in_type(name, e))? {
            if !renamed.insert(old.as_str()) {
                return Err(Error::invalid(format!("two types are renamed from {old}")));
            }
            kept.insert(name.as_str(), from.named(old)?.id);
        }
    }
    for old in from
        .iter()
        .filter(|old| !renamed.contains(old.name()) && !to.replaced.contains(old.name()))
    {
        kept.extend(to.get(old.name()).map(|new| (new.name(), old.id)));
    }
    Ok(kept)
}

/// A `renamed_from` that has been applied may stay in the file, and then means nothing.
fn is_pending_rename(from: &Schema, to: &Schema, name: &str, old: &str) -> Result<bool> {
    let exists = |name: &str| from.get(name).is_some();
    // Unless it is itself being renamed to, a type that is still declared is a new use of the name.
    let is_reused = to.get(old).is_some() && !to.renames.get(old).is_some_and(|o| exists(o));
    let is_renamed_away = to
        .renames
        .iter()
        .any(|(new, from)| from == name && !exists(new));
    match (exists(name), exists(old)) {
        (false, true) => Ok(true),
        (true, false) => Ok(false),
        (true, true) if (is_reused && !is_renamed_away) || name == old => Ok(false),
        (true, true) => Err(
            Error::invalid(format!("both {old} and {name} exist")).with_hint(format!(
                "if this rename is done, remove its renamed_from; if not, first free the name \
                 {name} in a change of its own"
            )),
        ),
        (false, false) => {
            let message = format!("renamed_from names {}, which is no type", quoted(old));
            Err(Error::invalid(message).with_hint(suggest(old, from.types().map(TypeDef::name))))
        }
    }
}

#[cfg(test)]
mod tests;
