//! One page of changed rows: those of a difference, joined by key, without the equal ones.

use arrow::datatypes::Field;
use ferryline_formats::values::{
    KeyEncoder, KeyList, array_bytes, arrow_field, bare_if_single, cell_to_json, field_to_json,
};
use ferryline_protocol::{Column, GroupId, Position, RowChange, RowRevision, Scope, TypeChange};
use futures::try_join;
use serde_json::{Map, Value};

use super::credits::credit;
use super::rows::RowKeys;
use super::{Comparison, Difference, Picked, Version};
use crate::error::{Error, Result};
use crate::resources::memory::Held;
use crate::state::engine::Engine;
use crate::state::snapshot::Snapshot;
use crate::tables::table::Address;

/// As JSON values, rows take many times their size as Arrow.
const RESULT_BYTES_PER_PAGE: usize = 16;
/// What a change takes besides its values.
const CHANGE_BYTES: usize = 512;

/// What a page still has room for.
pub struct Page {
    rows: usize,
    bytes: usize,
    memory: Held,
}

/// The changes to one type, and their keys.
#[derive(Default)]
struct Found {
    changes: Vec<RowChange>,
    keys: KeyList,
}

/// Where one key has its rows, before and after.
type Pair = [Option<Address>; 2];

impl Page {
    pub fn new(limit: usize, engine: &Engine) -> Result<Self> {
        if limit == 0 {
            return Err(Error::invalid("a page of 0 items never gets anywhere")
                .with_hint("give a limit of 1 or more"));
        }
        Ok(Self {
            rows: limit,
            bytes: (engine.settings.max_result_bytes / RESULT_BYTES_PER_PAGE).max(1),
            memory: engine.memory.reads.hold(),
        })
    }

    pub fn is_full(&self) -> bool {
        self.rows == 0 || self.bytes == 0
    }

    /// Makes room for one change to a row, unless the page is full.
    pub async fn take(&mut self, revision: &RowRevision) -> Result<bool> {
        let bytes = serde_json::to_vec(revision).map_err(Error::internal)?.len();
        let fits = self.make_room(bytes).await?;
        (self.rows, self.bytes) = (self.rows - 1, self.bytes.saturating_sub(bytes));
        Ok(fits)
    }

    /// Short of memory, a page ends early. Only its first change is waited for.
    async fn make_room(&mut self, row_bytes: usize) -> Result<bool> {
        let bytes = CHANGE_BYTES + RESULT_BYTES_PER_PAGE * row_bytes.min(self.bytes);
        if self.memory.bytes() == 0 {
            self.memory.grow(bytes).await?;
        } else if self.memory.try_grow(bytes).is_err() {
            self.bytes = 0;
        }
        Ok(!self.is_full())
    }

    /// The changes from `start` on that fit, and the place of the first that does not.
    /// `types` is the whole types.
    pub async fn fill(
        &mut self,
        [from, to]: [&Snapshot; 2],
        types: &[TypeChange],
        scope: &Scope,
        start: Position,
    ) -> Result<(Vec<RowChange>, Option<Position>)> {
        let mut changes = Vec::new();
        for (type_number, change) in types.iter().enumerate().skip(start.type_number) {
            let same_rows =
                from.projection().content(change.id) == to.projection().content(change.id);
            if same_rows || !scope.has(change) {
                continue;
            }
            let (old, new) = try_join!(
                Version::find(from, Some(change.id)),
                Version::find(to, Some(change.id))
            )?;
            let join = Join::new(&change.name, [old, new], scope);
            let start = start.max(Position {
                type_number,
                ..Position::default()
            });
            let mut found = Found::default();
            let next = self.fill_from(&join, start, &mut found).await?;
            if !found.changes.is_empty() {
                credit([from, to], change.id, &found.keys, &mut found.changes).await?;
            }
            changes.append(&mut found.changes);
            if next.is_some() {
                return Ok((changes, next));
            }
        }
        Ok((changes, None))
    }

    async fn fill_from(
        &mut self,
        join: &Join<'_>,
        start: Position,
        found: &mut Found,
    ) -> Result<Option<Position>> {
        let [old, new] = join.versions.each_ref().map(Option::as_ref);
        let difference = Difference::between(old, new, &join.columns).await?;
        let keys = match difference.before.is_empty() || difference.after.is_empty() {
            true => None,
            false => Some(try_join!(
                difference.before.keys(),
                difference.after.keys()
            )?),
        };
        let widest = old
            .into_iter()
            .chain(new)
            .map(Version::batch_rows)
            .min()
            .unwrap_or(1);
        // One more than fits tells whether there is a next page. Equal rows call for longer steps.
        let (mut next, mut step) = (Some(start), self.rows.saturating_add(1));
        while let Some(start) = next {
            let (places, pairs);
            (places, pairs, next) = candidates(&difference, keys.as_ref(), start, step.min(widest));
            if let Some(unfitting) = self.add(join, &pairs, found).await? {
                return Ok(Some(places[unfitting]));
            }
            step = step.saturating_mul(4);
            tokio::task::yield_now().await;
        }
        Ok(None)
    }

    /// Returns the first pair that differs and does not fit.
    async fn add(
        &mut self,
        join: &Join<'_>,
        pairs: &[Pair],
        found: &mut Found,
    ) -> Result<Option<usize>> {
        let (before, after) = try_join!(join.pick(0, pairs), join.pick(1, pairs))?;
        let comparison = Comparison::new(&before, &after)?;
        let arrays = before.columns.iter().chain(&after.columns);
        let row_bytes = arrays.map(|array| array_bytes(array)).sum::<usize>() / pairs.len().max(1);
        for pair in (0..pairs.len()).filter(|pair| !comparison.same_row(*pair)) {
            if self.is_full() || !self.make_room(row_bytes).await? {
                return Ok(Some(pair));
            }
            found.changes.push(join.change([&before, &after], pair)?);
            join.push_key([&before, &after], pair, &mut found.keys)?;
            (self.rows, self.bytes) = (self.rows - 1, self.bytes.saturating_sub(row_bytes));
        }
        Ok(None)
    }
}

/// The change between two versions of one row, unless they have the same values.
pub async fn change_of(
    name: &str,
    versions: [Option<Version>; 2],
    rows: Pair,
) -> Result<Option<RowChange>> {
    let (join, pairs) = (Join::new(name, versions, &Scope::default()), [rows]);
    let (before, after) = try_join!(join.pick(0, &pairs), join.pick(1, &pairs))?;
    let differs = !Comparison::new(&before, &after)?.same_row(0);
    differs
        .then(|| join.change([&before, &after], 0))
        .transpose()
}

/// The pairs among the next `count` rows of the difference, their places, and the place after them.
fn candidates(
    difference: &Difference,
    keys: Option<&(RowKeys<'_>, RowKeys<'_>)>,
    start: Position,
    count: usize,
) -> (Vec<Position>, Vec<Pair>, Option<Position>) {
    let Position {
        type_number,
        in_deletes,
        fragment,
        offset,
    } = start;
    let place = |Address { fragment, offset }| Position {
        fragment,
        offset,
        ..start
    };
    let pair = |row| match in_deletes {
        false => Some([
            keys.and_then(|(old, new)| old.find(new.key(row))),
            Some(row),
        ]),
        true => (keys.is_none_or(|(old, new)| new.find(old.key(row)).is_none()))
            .then_some([Some(row), None]),
    };
    let side = if in_deletes {
        &difference.before
    } else {
        &difference.after
    };
    let mut rows = side.addresses_from(Address { fragment, offset });
    let (places, pairs) = rows
        .by_ref()
        .take(count)
        .filter_map(|row| Some((place(row), pair(row)?)))
        .unzip();
    let deletes = Position {
        type_number,
        in_deletes: true,
        ..Position::default()
    };
    (
        places,
        pairs,
        rows.next().map(place).or((!in_deletes).then_some(deletes)),
    )
}

/// The two versions of one type, aligned by column. A column that one lacks is null there.
struct Join<'a> {
    name: &'a str,
    versions: [Option<Version>; 2],
    /// The key's come first.
    columns: Vec<Column>,
    key_width: usize,
    /// For each version, which of `columns` its rows are shown with, and what it calls them.
    shown: [Vec<(usize, Field)>; 2],
}

impl<'a> Join<'a> {
    fn new(name: &'a str, versions: [Option<Version>; 2], scope: &Scope) -> Self {
        let versions = match versions {
            [Some(old), Some(new)] => Version::joined(old, new).map(Some),
            one => one,
        };
        let any = versions.iter().flatten().take(1);
        let key = any.flat_map(|version| {
            version
                .table
                .layout
                .columns_of(GroupId::KEY)
                .iter()
                .map(|at| version.view[*at].clone())
        });
        let mut columns: Vec<Column> = key.flatten().collect();
        let key_width = columns.len();
        let declared = |version: &'_ Option<Version>| {
            let own = version.iter().flat_map(|version| {
                version
                    .def()
                    .def
                    .columns()
                    .iter()
                    .zip(version.view.iter().flatten())
            });
            Vec::from_iter(
                own.map(|(own, joint)| (arrow_field(&own.name, &joint.kind, true), joint.clone())),
            )
        };
        let declared = versions.each_ref().map(declared);
        // A renamed column is in scope by either name.
        let in_scope = declared
            .iter()
            .flatten()
            .filter(|(own, _)| scope.has_column(own.name()));
        for (_, joint) in in_scope.clone() {
            if !columns.iter().any(|known| known.matches(joint)) {
                columns.push(joint.clone());
            }
        }
        let place = |(own, joint): &(Field, Column)| {
            in_scope.clone().find(|(_, wanted)| wanted.matches(joint))?;
            Some((
                columns.iter().position(|known| known.matches(joint))?,
                own.clone(),
            ))
        };
        let shown = declared
            .each_ref()
            .map(|own| own.iter().filter_map(place).collect());
        Self {
            name,
            versions,
            columns,
            key_width,
            shown,
        }
    }

    async fn pick(&self, side: usize, pairs: &[Pair]) -> Result<Picked> {
        let wanted: Vec<_> = pairs.iter().map(|pair| pair[side]).collect();
        Version::pick(self.versions[side].as_ref(), &wanted, &self.columns).await
    }

    fn push_key(&self, sides: [&Picked; 2], pair: usize, keys: &mut KeyList) -> Result<()> {
        let holder = sides.iter().find_map(|side| Some((side, side.rows[pair]?)));
        let (side, row) = holder.ok_or_else(|| Error::internal("a change has no row"))?;
        let (encoder, mut key) = (
            KeyEncoder::new(side.columns[..self.key_width].iter()),
            Vec::new(),
        );
        Ok(keys.push(encoder.encode(row, &mut key)?)?)
    }

    fn change(&self, sides: [&Picked; 2], pair: usize) -> Result<RowChange> {
        let (mut key, mut images) = (Value::Null, [None, None]);
        for ((picked, shown), image) in sides.iter().zip(&self.shown).zip(&mut images) {
            let Some(row) = picked.rows[pair] else {
                continue;
            };
            let cell = |column: usize| cell_to_json(&picked.columns[column], row);
            let named = |(column, field): &(usize, Field)| {
                Ok((
                    field.name().clone(),
                    field_to_json(field, &picked.columns[*column], row)?,
                ))
            };
            if !self
                .versions
                .iter()
                .flatten()
                .any(|version| version.def().def.is_keyless())
            {
                key = bare_if_single((0..self.key_width).map(cell).collect::<Result<_, _>>()?);
            }
            *image = Some(
                shown
                    .iter()
                    .map(named)
                    .collect::<Result<Map<_, _>>>()?
                    .into(),
            );
        }
        let [before, after] = images;
        Ok(RowChange::new(self.name.to_owned(), key, before, after))
    }
}
