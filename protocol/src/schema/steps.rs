//! How one type differs between two schemas.

use indexmap::IndexMap;

use super::{Column, SchemaStep, TypeDef};
use crate::text::{quoted, suggest};
use crate::{Error, Result, TableDef};

/// For each column of a new definition, its position in the old one.
pub struct Lineage(Vec<Option<usize>>);

impl Lineage {
    /// `renames` maps new names to old ones. One that has been applied means nothing.
    pub fn of(
        old: &TypeDef,
        new: &TypeDef,
        renames: Option<&IndexMap<String, String>>,
    ) -> Result<Self> {
        let position = |name: &str| old.position(name).ok();
        let mut renamed: IndexMap<&str, usize> = IndexMap::new();
        for (name, was) in renames.into_iter().flatten() {
            match (position(name), position(was)) {
                (None, Some(at)) if renamed.values().any(|other| *other == at) => {
                    return Err(Error::invalid(format!(
                        "two columns are renamed from {was}"
                    )));
                }
                (None, Some(at)) => drop(renamed.insert(name, at)),
                (Some(_), None) => {}
                // The old name is a new column's by now.
                (Some(_), Some(_))
                    if new.column(was).is_some() && !is_renamed_from(renames, name) => {}
                (Some(_), Some(_)) => return Err(both_exist(name, was)),
                (None, None) => return Err(no_such_column(old, was)),
            }
        }
        let before = |column: &Column| {
            let namesake =
                position(&column.name).filter(|at| renamed.values().all(|taken| taken != at));
            renamed.get(&*column.name).copied().or(namesake)
        };
        Ok(Self(new.columns().iter().map(before).collect()))
    }

    pub fn before(&self, position: usize) -> Option<usize> {
        self.0.get(position).copied().flatten()
    }

    /// Whether two groups, an old and a new one, have the same columns.
    fn is_same(&self, old: &[usize], new: &[usize]) -> bool {
        new.iter()
            .map(|at| self.before(*at))
            .eq(old.iter().copied().map(Some))
    }
}

fn is_renamed_from(renames: Option<&IndexMap<String, String>>, name: &str) -> bool {
    renames
        .into_iter()
        .flatten()
        .any(|(new, old)| old == name && new != name)
}

fn both_exist(name: &str, was: &str) -> Error {
    Error::invalid(format!("both columns {was} and {name} exist")).with_hint(format!(
        "if this rename is done, remove it from renamed_columns; if not, first free the name {name} in a change of its own"
    ))
}

fn no_such_column(old: &TypeDef, was: &str) -> Error {
    let names = old.columns().iter().map(|column| column.name.as_str());
    Error::invalid(format!(
        "renamed_columns names {}, which is no column",
        quoted(was)
    ))
    .with_hint(suggest(was, names))
}

pub fn steps(old: &TableDef, new: &TableDef, lineage: &Lineage) -> Result<Vec<SchemaStep>> {
    require_same_identity(old, new, lineage)?;
    let (old, new) = (&old.def, &new.def);
    let mut steps = Vec::new();
    if old.name != new.name {
        let from = old.name.clone();
        steps.push(SchemaStep::RenameType { from });
    }
    for (position, column) in new.columns().iter().enumerate() {
        let was = lineage.before(position).map(|at| &old.columns[at]);
        column_steps([old, new], was, column, &mut steps)
            .map_err(|error| error.with("column", &*column.name))?;
    }
    let kept = Vec::from_iter(lineage.0.iter().flatten());
    for (_, dropped) in old
        .columns()
        .iter()
        .enumerate()
        .filter(|(at, _)| !kept.contains(&at))
    {
        let column = dropped.name.clone();
        steps.push(SchemaStep::DropColumn { column });
    }
    steps.extend((!kept.is_sorted()).then_some(SchemaStep::ReorderColumns));
    unique_steps(old, new, lineage, &mut steps);
    rule_steps(old, new, &mut steps);
    Ok(steps)
}

/// Keys and endpoints say which row is which, so they stay for as long as the table does.
fn require_same_identity(old: &TableDef, new: &TableDef, lineage: &Lineage) -> Result<()> {
    let ends = |table: &TableDef| Vec::from_iter(table.endpoints().map(|(_, node)| node));
    let are_keyless = old.def.is_keyless() && new.def.is_keyless();
    let what = if old.def.kind() != new.def.kind() {
        "whether it is a node or an edge"
    } else if ends(old) != ends(new) {
        "the types that it connects"
    } else if !are_keyless && !lineage.is_same(&old.def.key, &new.def.key) {
        "its key"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("{what} cannot change"))
        .with_hint("add a type under another name, load the rows into it, and drop this one"))
}

fn column_steps(
    [old, new]: [&TypeDef; 2],
    was: Option<&Column>,
    is: &Column,
    steps: &mut Vec<SchemaStep>,
) -> Result<()> {
    let (column, default) = (|| is.name.clone(), new.default_of(&is.name));
    match was {
        None if is.nullable || default.is_some() => {
            steps.push(SchemaStep::AddColumn { column: column() })
        }
        None => {
            return Err(Error::invalid(format!(
                "column {} is new, so it must be nullable or have a default",
                is.name
            ))
            .with_hint("add it with a ?, or name it in defaults"));
        }
        Some(was) if !was.kind.fits_in(&is.kind) => {
            return Err(Error::invalid(format!(
                "column {} cannot change from {} to {}",
                is.name, was.kind, is.kind
            ))
            .with_hint(
                "a type can only widen; add a column, fill it with an update, and drop this one",
            ));
        }
        Some(was) => {
            let (from, to) = (was.name.clone(), is.kind.to_string());
            let changes = [
                (
                    was.name != is.name,
                    SchemaStep::RenameColumn {
                        column: column(),
                        from,
                    },
                ),
                (
                    was.kind != is.kind,
                    SchemaStep::WidenColumn {
                        column: column(),
                        to,
                    },
                ),
                (
                    !was.nullable && is.nullable,
                    SchemaStep::AllowNull { column: column() },
                ),
                (
                    was.nullable && !is.nullable,
                    SchemaStep::RequireColumn { column: column() },
                ),
            ];
            steps.extend(
                changes
                    .into_iter()
                    .filter_map(|(applies, step)| applies.then_some(step)),
            );
        }
    }
    if was.and_then(|was| old.default_of(&was.name)) != default {
        steps.push(SchemaStep::SetDefault {
            column: column(),
            default: default.cloned(),
        });
    }
    Ok(())
}

fn unique_steps(old: &TypeDef, new: &TypeDef, lineage: &Lineage, steps: &mut Vec<SchemaStep>) {
    let added = new
        .unique
        .iter()
        .filter(|is| !old.unique.iter().any(|was| lineage.is_same(was, is)));
    steps.extend(added.map(|group| SchemaStep::AddUnique {
        columns: new.names(group),
    }));
    let dropped = old
        .unique
        .iter()
        .filter(|was| !new.unique.iter().any(|is| lineage.is_same(was, is)));
    steps.extend(dropped.map(|group| SchemaStep::DropUnique {
        columns: old.names(group),
    }));
}

fn rule_steps(old: &TypeDef, new: &TypeDef, steps: &mut Vec<SchemaStep>) {
    let added = new
        .checks
        .iter()
        .filter(|(name, sql)| old.checks.get(*name) != Some(sql));
    steps.extend(added.map(|(name, _)| SchemaStep::AddCheck {
        check: name.clone(),
    }));
    let dropped = old
        .checks
        .keys()
        .filter(|name| !new.checks.contains_key(*name));
    steps.extend(dropped.map(|name| SchemaStep::DropCheck {
        check: name.clone(),
    }));
    if let (Some(was), Some(is)) = (old.edge(), new.edge()) {
        let (max_out, on_delete) = (is.max_out, is.on_delete);
        steps.extend((was.max_out != max_out).then_some(SchemaStep::SetMaxOut { max_out }));
        steps.extend((was.on_delete != on_delete).then_some(SchemaStep::SetOnDelete { on_delete }));
    }
    steps.extend((old.metadata != new.metadata).then_some(SchemaStep::SetMetadata));
    let generates = new.generates_key;
    steps.extend((old.generates_key != generates).then_some(SchemaStep::GenerateKey { generates }));
}
