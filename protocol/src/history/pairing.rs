//! The part of a merge that the catalogs decide: which types there will be, with what definitions,
//! and where the rows of each come from.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use super::{Conflict, ConflictReason, OnConflict};
use crate::{Column, ColumnIds, Projection, Schema, SchemaId, TableDef, TableId, Tables, TypeDef};

/// Where a merged type's rows come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Take {
    /// The source left them alone.
    Target,
    /// The sides have the same rows.
    Either,
    /// The target left them alone, so it adopts the source's pin.
    Source,
    /// They are merged key by key.
    Both,
}

/// One type of the merged schema, with its table on each side.
#[derive(Debug, Clone)]
pub struct TypePair {
    /// Its table afterwards.
    pub id: TableId,
    /// Where its rows come from.
    pub take: Take,
    /// Its table in the source.
    pub source: Option<TableId>,
    /// Its table in the target.
    pub target: Option<TableId>,
    /// Its table in each merge base.
    pub bases: Vec<Option<TableId>>,
    /// The columns of the source, and those of the target, that the merged type lacks.
    pub dropped: [Vec<Column>; 2],
}

/// Types that get one side's definition whatever the other did to it, by their tables in the target.
#[derive(Debug, Default)]
pub struct Overrides {
    /// The side.
    pub winner: OnConflict,
    /// The types.
    pub tables: Vec<TableId>,
}

/// The merged schema, and its types.
#[derive(Debug)]
pub struct Pairing {
    /// The target's own, unless that cannot stay.
    pub tables: Arc<Tables>,
    /// In no particular order.
    pub types: Vec<TypePair>,
}

/// One type at one commit.
#[derive(Clone, Copy)]
struct Side<'a> {
    at: &'a Projection,
    table: &'a TableDef,
}

/// One type wherever it exists.
struct Sides<'a> {
    source: Option<Side<'a>>,
    target: Option<Side<'a>>,
    bases: Vec<Option<Side<'a>>>,
}

/// A type that the merge keeps.
struct Kept<'a> {
    pair: TypePair,
    name: &'a str,
    /// The side whose definition it gets.
    shaped_by: Side<'a>,
    aliases: BTreeSet<TableId>,
    column_ids: BTreeMap<String, ColumnIds>,
}

impl Pairing {
    /// `revision` is for a schema that is neither side's. A table's column ids must be spelled out,
    /// unless it has the same content and the same ids in every commit.
    pub fn of(
        bases: &[&Projection],
        source: &Projection,
        target: &Projection,
        revision: SchemaId,
        overrides: &Overrides,
    ) -> Result<Self, Vec<Conflict>> {
        let (mut kept, mut conflicts) = (Vec::new(), Vec::new());
        for sides in pair_up(bases, source, target) {
            match sides.decide(overrides) {
                Ok(decided) => kept.extend(decided),
                Err(conflict) => conflicts.push(*conflict),
            }
        }
        if !conflicts.is_empty() {
            return Err(conflicts);
        }
        let tables = bind(&kept, revision).map_err(|conflict| vec![*conflict])?;
        // An adopted table may number its columns otherwise, which files that are staged for the
        // target must not meet. Only one revision promises that it does not.
        let adopts = kept.iter().any(|kept| kept.pair.take == Take::Source);
        let stays = tables.iter().eq(target.tables().iter())
            && (!adopts || source.tables().same_as(target.tables()));
        Ok(Self {
            tables: if stays {
                target.tables().clone()
            } else {
                Arc::new(tables)
            },
            types: kept.into_iter().map(|kept| kept.pair).collect(),
        })
    }
}

/// A commit's types by each table that they are known as.
struct Known<'a>(HashMap<TableId, Side<'a>>);

impl<'a> Known<'a> {
    fn at(at: &'a Projection) -> Self {
        let sides = at.tables().iter().map(|table| Side { at, table });
        Self(
            sides
                .flat_map(|side| side.table.identities().map(move |id| (id, side)))
                .collect(),
        )
    }

    fn find(&self, table: &TableDef) -> Option<Side<'a>> {
        table.identities().find_map(|id| self.0.get(&id).copied())
    }
}

/// Types are matched by table. Two that the sides have each added are matched by name.
fn pair_up<'a>(
    bases: &[&'a Projection],
    source: &'a Projection,
    target: &'a Projection,
) -> Vec<Sides<'a>> {
    let (bases, in_source, in_target) = (
        Vec::from_iter(bases.iter().map(|base| Known::at(base))),
        Known::at(source),
        Known::at(target),
    );
    let is_new = |table: &TableDef, other: &Known<'_>| {
        bases
            .iter()
            .chain([other])
            .all(|known| known.find(table).is_none())
    };
    // By the source's table. Nodes come before edges, so an edge finds its ends paired.
    let (mut partners, mut pairs) = (HashMap::new(), Vec::new());
    for ours in target.tables().iter() {
        let is_twin = |theirs: &&Arc<TableDef>| {
            let ends = theirs
                .endpoints()
                .map(|(_, node)| partners.get(&node).copied());
            is_new(ours, &in_source)
                && is_new(theirs, &in_target)
                && theirs.def.key().eq(ours.def.key())
                && ends.eq(ours.endpoints().map(|(_, node)| Some(node)))
        };
        let twin = source.tables().named(ours.name()).ok().filter(is_twin);
        let theirs = in_source
            .find(ours)
            .or(twin.map(|table| Side { at: source, table }));
        let theirs = theirs.filter(|theirs| !partners.contains_key(&theirs.table.id));
        partners.extend(theirs.map(|theirs| (theirs.table.id, ours.id)));
        pairs.push([
            theirs,
            Some(Side {
                at: target,
                table: ours,
            }),
        ]);
    }
    let unpaired = source
        .tables()
        .iter()
        .filter(|table| !partners.contains_key(&table.id));
    pairs.extend(unpaired.map(|table| [Some(Side { at: source, table }), None]));
    let with_bases = |pair @ [source, target]: [Option<Side<'a>>; 2]| {
        let in_base =
            |base: &Known<'a>| pair.iter().flatten().find_map(|side| base.find(side.table));
        Sides {
            source,
            target,
            bases: bases.iter().map(in_base).collect(),
        }
    };
    pairs.into_iter().map(with_bases).collect()
}

impl<'a> Sides<'a> {
    /// Whether every base has the type, and agrees with `side` on this aspect of it.
    fn is_unchanged<T: PartialEq>(&self, side: Side<'a>, aspect: impl Fn(Side<'a>) -> T) -> bool {
        (self.bases.iter()).all(|base| base.is_some_and(|base| aspect(base) == aspect(side)))
    }

    /// The side that has its way in one aspect.
    fn winner<T: PartialEq>(
        &self,
        [source, target]: [Side<'a>; 2],
        aspect: fn(Side<'a>) -> T,
    ) -> Option<Side<'a>> {
        match aspect(source) == aspect(target) || self.is_unchanged(source, aspect) {
            true => Some(target),
            false => self.is_unchanged(target, aspect).then_some(source),
        }
    }

    /// `None` if the type is dropped.
    fn decide(&self, overrides: &Overrides) -> Result<Option<Kept<'a>>, Box<Conflict>> {
        let (only, take, dropper) = match (self.source, self.target) {
            (Some(source), Some(target)) => {
                return self.combine(source, target, overrides).map(Some);
            }
            (Some(source), None) => (source, Take::Source, "target"),
            (None, Some(target)) => (target, Take::Target, "source"),
            (None, None) => return Ok(None),
        };
        if self.bases.iter().all(Option::is_none) {
            return Ok(Some(self.keep(
                only,
                take,
                only,
                only,
                only.table.column_ids.clone(),
            )));
        }
        match self.is_unchanged(only, |side| (side.name(), side.shape(), side.content())) {
            true => Ok(None),
            false => Err(conflict(
                only.name(),
                &format!("is dropped in the {dropper} and changed on the other side"),
            )),
        }
    }

    fn combine(
        &self,
        source: Side<'a>,
        target: Side<'a>,
        overrides: &Overrides,
    ) -> Result<Kept<'a>, Box<Conflict>> {
        let differs = |what| conflict(target.name(), &format!("has another {what} on each side"));
        let named_by = self
            .winner([source, target], Side::name)
            .ok_or_else(|| differs("name"))?;
        let is_overridden = overrides.tables.contains(&target.table.id);
        let shaped_by = match overrides.winner {
            OnConflict::Source if is_overridden => Some(source),
            OnConflict::Target if is_overridden => Some(target),
            _ => self.winner([source, target], Side::shape),
        };
        let shaped_by = shaped_by.ok_or_else(|| differs("definition"))?;
        let other = if std::ptr::eq(shaped_by.at, source.at) {
            target
        } else {
            source
        };
        let column_ids = self.column_ids(shaped_by, other, is_overridden);
        let (same_rows, same_shape) = (
            source.content() == target.content(),
            source.shape() == target.shape(),
        );
        // Two columns that have traded names leave the definition as it was.
        let is_named_alike = |(name, ids): (&String, &ColumnIds)| {
            source
                .column_with(ids)
                .is_none_or(|column| column.name == *name)
        };
        let can_adopt = shaped_by.shape() == source.shape()
            && column_ids.iter().all(is_named_alike)
            && (same_rows || self.is_unchanged(target, Side::content));
        let take = if can_adopt && !(same_rows && same_shape) {
            Take::Source
        } else if self.is_unchanged(source, Side::content) {
            Take::Target
        } else if same_rows {
            Take::Either
        } else {
            Take::Both
        };
        let holder = if take == Take::Source { source } else { target };
        Ok(self.keep(holder, take, named_by, shaped_by, column_ids))
    }

    /// Which column each of the merged type's is. Equal definitions can hide one that was dropped
    /// and added again, and columns that both sides added alike are one.
    fn column_ids(
        &self,
        own: Side<'a>,
        other: Side<'a>,
        insists: bool,
    ) -> BTreeMap<String, ColumnIds> {
        let merge = |column: &Column| {
            let ours = own.ids_of(column)?;
            let is_new = |ids| {
                self.bases
                    .iter()
                    .flatten()
                    .all(|base| base.column_with(ids).is_none())
            };
            let namesake = || {
                other
                    .ids_of(column)
                    .filter(|theirs| own.column_with(theirs).is_none())
            };
            let ids = match other
                .column_with(ours)
                .and_then(|same| other.ids_of(same))
                .or_else(namesake)
            {
                Some(theirs) if !ours.is_disjoint(theirs) || (is_new(ours) && is_new(theirs)) => {
                    ours | theirs
                }
                Some(theirs) if is_new(theirs) && !insists => theirs.clone(),
                _ => ours.clone(),
            };
            Some((column.name.clone(), ids))
        };
        own.table.def.columns().iter().filter_map(merge).collect()
    }

    fn keep(
        &self,
        holder: Side<'a>,
        take: Take,
        named_by: Side<'a>,
        shaped_by: Side<'a>,
        column_ids: BTreeMap<String, ColumnIds>,
    ) -> Kept<'a> {
        let dropped = |side: Option<Side<'a>>| {
            let stays = |column: &&Column| {
                let ids = side.and_then(|side| side.ids_of(column));
                let is_it = |kept: &Column| match (ids, column_ids.get(&kept.name)) {
                    (Some(ids), Some(others)) => !ids.is_disjoint(others),
                    _ => kept.name == column.name,
                };
                (shaped_by.table.def.columns().iter())
                    .any(|kept| is_it(kept) && column.kind.fits_in(&kept.kind))
            };
            let columns = side.iter().flat_map(|side| side.table.def.columns());
            Vec::from_iter(columns.filter(|column| !stays(column)).cloned())
        };
        let id = |side: &Option<Side<'_>>| side.map(|side| side.table.id);
        let pair = TypePair {
            id: holder.table.id,
            take,
            source: id(&self.source),
            target: id(&self.target),
            bases: self.bases.iter().map(id).collect(),
            dropped: [self.source, self.target].map(dropped),
        };
        let known_as = self
            .source
            .iter()
            .chain(&self.target)
            .flat_map(|side| side.table.identities());
        Kept {
            aliases: known_as.filter(|id| *id != pair.id).collect(),
            pair,
            name: named_by.name(),
            shaped_by,
            column_ids,
        }
    }
}

impl<'a> Side<'a> {
    fn name(self) -> &'a str {
        self.table.name()
    }

    fn shape(self) -> (Option<crate::Checksum>, bool) {
        self.at.shape(self.table)
    }

    /// Those of its column of this name and type.
    fn ids_of(self, column: &Column) -> Option<&'a ColumnIds> {
        let own = self.table.def.column(&column.name);
        own.filter(|own| own.matches(column))?;
        self.table.column_ids.get(&column.name)
    }

    /// Its column that has one of these ids, under any name.
    fn column_with(self, ids: &ColumnIds) -> Option<&'a Column> {
        let mut all = self.table.column_ids.iter();
        let (name, _) = all.find(|(_, own)| !own.is_disjoint(ids))?;
        self.table.def.column(name)
    }

    fn content(self) -> Option<crate::ContentId> {
        self.at.content(self.table.id)
    }
}

/// Points each edge at its nodes' merged names, and checks the whole as any schema is checked.
fn bind(kept: &[Kept<'_>], revision: SchemaId) -> Result<Tables, Box<Conflict>> {
    let (mut names, mut taken) = (HashMap::new(), HashSet::new());
    for Kept { pair, name, .. } in kept {
        if !taken.insert(name) {
            return Err(conflict(name, "is another type on each side"));
        }
        names.extend(
            pair.source
                .iter()
                .chain(&pair.target)
                .map(|id| (*id, *name)),
        );
    }
    let define = |kept: &Kept<'_>| -> Result<TypeDef, Box<Conflict>> {
        let ends = kept
            .shaped_by
            .table
            .endpoints()
            .map(|(_, node)| names.get(&node).copied());
        let ends: Option<Vec<&str>> = ends.collect();
        let ends =
            ends.ok_or_else(|| conflict(kept.name, "connects a type that the other side dropped"))?;
        Ok(kept.shaped_by.table.def.renamed(kept.name, &ends))
    };
    let refused = |error: crate::Error| {
        let name = error
            .detail("type")
            .and_then(Value::as_str)
            .unwrap_or_default();
        let message = format!("the two schemas do not add up to one: {}", error.message());
        Box::new(Conflict::new(
            name,
            Value::Null,
            ConflictReason::Schema,
            message,
        ))
    };
    let schema =
        Schema::of_types(kept.iter().map(define).collect::<Result<_, _>>()?).map_err(refused)?;
    let ids: HashMap<&str, TableId> = kept.iter().map(|kept| (kept.name, kept.pair.id)).collect();
    let ids: Vec<TableId> = schema
        .types()
        .filter_map(|def| ids.get(def.name()).copied())
        .collect();
    let by_id: HashMap<_, _> = kept.iter().map(|kept| (kept.pair.id, kept)).collect();
    let tables = Tables::new(schema, &ids, revision).map_err(refused)?;
    Ok(tables.identified(|table| {
        table.aliases = by_id[&table.id].aliases.clone();
        table.column_ids = by_id[&table.id].column_ids.clone();
        table.fills = by_id[&table.id].shaped_by.table.fills.clone();
    }))
}

fn conflict(name: &str, fault: &str) -> Box<Conflict> {
    let message = format!("type {name} {fault}");
    Box::new(Conflict::new(
        name,
        Value::Null,
        ConflictReason::Schema,
        message,
    ))
}
