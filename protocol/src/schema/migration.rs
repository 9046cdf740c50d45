//! From a branch's schema to another: which table each type keeps, and what changes in it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::file::in_type;
use super::{Schema, SchemaChange, SchemaStep, TypeDef};
use crate::text::{quoted, suggest};
use crate::{ColumnId, Error, Result, SchemaId, TableDef, TableId, Tables};

/// A schema change that needs no stored row rewritten.
#[derive(Debug)]
pub struct Migration {
    /// The schema afterwards.
    pub tables: Arc<Tables>,
    /// How it differs, in its own order, with the dropped types last.
    pub changes: Vec<SchemaChange>,
}

impl Migration {
    /// Compares the schemas, and looks at no row. `random` makes the new ids.
    pub fn plan(from: &Tables, to: &Schema, mut random: impl FnMut() -> u64) -> Result<Self> {
        let kept = kept_tables(from, to)?;
        let id = |def: &TypeDef| kept.get(def.name()).copied().unwrap_or(TableId(random()));
        let ids: Vec<TableId> = to.types().map(id).collect();
        let tables = Tables::new(to.clone(), &ids, SchemaId(random()))?;
        let tables = tables.identified(|new| {
            if let Some(old) = from.get(new.id) {
                inherit_ids(old, new, &mut random);
            }
        });
        let mut changes = Vec::new();
        for new in tables.iter() {
            let steps = match from.get(new.id) {
                Some(old) => steps(old, new).map_err(|error| in_type(new.name(), error))?,
                None => vec![SchemaStep::AddType],
            };
            changes.extend(steps.into_iter().map(|step| change(new, step)));
        }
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
            .with_hint("pass `allow_drop` to do that, or give a renamed type its renamed_from")
            .with("type", &*first.type_name))
    }
}

fn inherit_ids(old: &TableDef, new: &mut TableDef, mut random: impl FnMut() -> u64) {
    new.aliases = old.aliases.clone();
    for name in new.def.columns().iter().map(|column| &column.name) {
        let ids = match old.def.column(name) {
            Some(_) => old.column_ids.get(name).cloned(),
            None => Some([ColumnId(random())].into()),
        };
        new.column_ids.extend(ids.map(|ids| (name.clone(), ids)));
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
    for old in from.iter().filter(|old| !renamed.contains(old.name())) {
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

fn steps(old: &TableDef, new: &TableDef) -> Result<Vec<SchemaStep>> {
    require_same_identity(old, new)?;
    let (old, new) = (&old.def, &new.def);
    let mut steps = Vec::new();
    if old.name != new.name {
        let from = old.name.clone();
        steps.push(SchemaStep::RenameType { from });
    }
    column_steps(old, new, &mut steps)?;
    let only_in = |one: &TypeDef, other: &TypeDef| {
        let groups = |def: &TypeDef| def.unique.iter().map(|g| def.names(g)).collect::<Vec<_>>();
        let others = groups(other);
        groups(one).into_iter().filter(move |g| !others.contains(g))
    };
    steps.extend(only_in(new, old).map(|columns| SchemaStep::AddUnique { columns }));
    steps.extend(only_in(old, new).map(|columns| SchemaStep::DropUnique { columns }));
    let [before, max_out] = [old, new].map(|def| def.edge().and_then(|edge| edge.max_out));
    steps.extend((before != max_out).then_some(SchemaStep::SetMaxOut { max_out }));
    let generates = new.generates_key;
    steps.extend((old.generates_key != generates).then_some(SchemaStep::GenerateKey { generates }));
    Ok(steps)
}

/// Keys and endpoints say which row is which, so they stay for as long as the table does.
fn require_same_identity(old: &TableDef, new: &TableDef) -> Result<()> {
    let ends = |table: &TableDef| Vec::from_iter(table.endpoints().map(|(_, node)| node));
    let what = if old.def.kind() != new.def.kind() {
        "whether it is a node or an edge"
    } else if ends(old) != ends(new) {
        "the types that it connects"
    } else if old.def.names(&old.def.key) != new.def.names(&new.def.key) {
        "its key"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("{what} cannot change"))
        .with_hint("add a type under another name, load the rows into it, and drop this one"))
}

fn column_steps(old: &TypeDef, new: &TypeDef, steps: &mut Vec<SchemaStep>) -> Result<()> {
    for wanted in &new.columns {
        let column = wanted.name.clone();
        let refuse = |fault: String, hint: &str| {
            let error = Error::invalid(format!("column {column} {fault}"));
            Err(error.with_hint(hint).with("column", &*column))
        };
        match old.column(&column) {
            None if wanted.nullable => steps.push(SchemaStep::AddColumn { column }),
            None => {
                let hint = "add it with a ?, fill it with an update, and then take the ? away";
                return refuse("is new, so it must be nullable".to_owned(), hint);
            }
            Some(was) if was.kind != wanted.kind => {
                let fault = format!("cannot change from {} to {}", was.kind, wanted.kind);
                return refuse(
                    fault,
                    "add a column, fill it with an update, and drop this one",
                );
            }
            Some(was) if was.nullable == wanted.nullable => {}
            Some(_) if wanted.nullable => steps.push(SchemaStep::AllowNull { column }),
            Some(_) => steps.push(SchemaStep::RequireColumn { column }),
        }
    }
    let names = |def: &TypeDef| {
        def.columns
            .iter()
            .map(|c| c.name.clone())
            .collect::<Vec<_>>()
    };
    let (kept, dropped): (Vec<_>, Vec<_>) =
        (names(old).into_iter()).partition(|name| new.column(name).is_some());
    steps.extend(
        dropped
            .into_iter()
            .map(|column| SchemaStep::DropColumn { column }),
    );
    if !names(new)
        .iter()
        .filter(|name| kept.contains(name))
        .eq(&kept)
    {
        steps.push(SchemaStep::ReorderColumns);
    }
    Ok(())
}

#[cfg(test)]
mod tests;
