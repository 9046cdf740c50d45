//! Merging one table that both sides changed. Only the keys that the source touched are looked at,
//! a batch at a time, and the resulting rows stream to storage like a load's.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave;
use ferryline_formats::values::{KeyList, value_to_json};

use ferryline_protocol::{
    Column, Combining, Conflict, ConflictReason, GroupId, Key, Mode, TypePair,
};
use futures::future::try_join_all;
use futures::try_join;

use super::decide::{Decision, Judge};
use super::revert::{Authored, Share};
use super::{Commits, MergeOptions};
use crate::error::{Error, Result};
use crate::query::history::{Difference, Picked, Version};
use crate::resources::pacing::pace;
use crate::state::engine::Engine;
use crate::state::snapshot::Snapshot;
use crate::tables::table::{Address, KeyIndex, Lookup};
use crate::write::prepare::{Draft, Origin, Run, RunBuilder};

/// What decides a row, besides its versions.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub purpose: Combining,
    pub options: MergeOptions,
    /// The only author whose rows a revert is to undo.
    pub only: Option<&'a str>,
}

/// One table as each commit of the merge has it. The target's has the merged definition.
pub struct Sides {
    bases: Vec<Option<Version>>,
    source: Version,
    target: Version,
    /// The positions of the columns that stay though the source, or the target, dropped them. That
    /// side then counts as having left their values alone.
    revived: [Vec<usize>; 2],
    /// Present if only one author's rows in the base count.
    authored: Option<Authored>,
}

/// What a merge does to one table.
pub struct MergedRows {
    sides: Sides,
    /// The keys whose row in the target decided something.
    read: KeyIndex,
    puts: Arc<Run>,
    deletes: KeyList,
    pub conflicts: Vec<Conflict>,
    changed: u64,
}

impl Sides {
    pub(super) async fn open(
        commits: &Commits<'_>,
        pair: &TypePair,
        overlaid: &Snapshot,
    ) -> Result<Self> {
        let bases: Vec<_> = (commits.bases.iter().zip(&pair.bases))
            .map(|(at, id)| Version::find(at, *id))
            .collect();
        let source = pair
            .source
            .ok_or_else(|| Error::internal("a merged table is not in the source"))?;
        let (bases, source, target) = try_join!(
            try_join_all(bases),
            Version::open(commits.source, source),
            Version::open(overlaid, pair.id)
        )?;
        let align = |version: Version| version.aligned_with(&target);
        let bases = Vec::from_iter(bases.into_iter().map(|base| base.map(align)));
        let (source, unlaid) = (
            align(source),
            Version::find(commits.target, pair.target).await?,
        );
        let revived = [Some(source.clone()), unlaid.map(align)].map(|side| {
            let is_revived = |(_, column): &(usize, &Column)| {
                bases[0].as_ref().is_some_and(|base| base.has(column))
                    && side.as_ref().is_some_and(|side| !side.has(column))
            };
            let columns = target.def().def.columns().iter().enumerate();
            Vec::from_iter(columns.filter(is_revived).map(|(at, _)| at))
        });
        let authored = match commits.rules.only.zip(pair.bases[0]) {
            Some((author, table)) => Some(Authored::of(&commits.bases[0], table, author).await?),
            None => None,
        };
        Ok(Self {
            bases,
            source,
            target,
            revived,
            authored,
        })
    }

    /// Whether the target's rows lack values that they are to have, and so must all be put again.
    fn refills_target(&self) -> bool {
        !self.revived[1].is_empty()
    }

    fn share_of(&self, key: Key<'_>) -> Share {
        self.authored
            .as_ref()
            .map_or(Share::All, |authored| authored.share_of(key))
    }

    fn columns(&self) -> &[Column] {
        self.target.def().def.stored_columns()
    }

    /// The keys whose rows may differ between any of `others` and `version`.
    async fn touched(&self, others: &[Option<Version>], version: &Version) -> Result<KeyIndex> {
        let mut touched = KeyIndex::default();
        for other in others {
            let difference =
                Difference::between(other.as_ref(), Some(version), self.columns()).await?;
            for (rows, owner) in [
                (&difference.after, Some(version)),
                (&difference.before, other.as_ref()),
            ] {
                let Some(owner) = owner.filter(|_| !rows.is_empty()) else {
                    continue;
                };
                let by_key = owner.by_key().await?;
                for (position, row) in rows.addresses().enumerate() {
                    if touched.first(by_key.key(row)).is_none() {
                        touched.push(Some(by_key.key(row)))?;
                    }
                    pace(position).await;
                }
            }
        }
        Ok(touched)
    }
}

impl MergedRows {
    /// On a dry run, the rows are not kept.
    pub async fn of(engine: &Arc<Engine>, sides: Sides, rules: Rules<'_>) -> Result<Self> {
        let nothing = sides.refills_target().then_some(None);
        let others = Vec::from_iter(sides.bases.iter().cloned().chain(nothing));
        let keys = sides.touched(&others, &sides.source).await?;
        let mut merger = Merger {
            lookups: Lookups::of(&sides).await?,
            sides: &sides,
            keys: keys.list(),
            rules,
            read: KeyIndex::default(),
            puts: RunBuilder::new(engine, &sides.target.table.layout),
            deletes: KeyList::default(),
            conflicts: Vec::new(),
            put: 0,
        };
        if rules.options.dry_run {
            merger.puts.keep_no_rows();
        }
        let step = sides.source.batch_rows().min(sides.target.batch_rows());
        for start in (0..keys.list().len()).step_by(step) {
            merger
                .merge(start..keys.list().len().min(start + step as u32))
                .await?;
            if merger.conflicts.len() > engine.settings.max_conflicts {
                break;
            }
        }
        let Merger {
            read,
            puts,
            deletes,
            conflicts,
            put,
            ..
        } = merger;
        let puts = Arc::new(puts.finish(Origin::Derived).await?);
        Ok(Self {
            changed: put + u64::from(deletes.len()),
            sides,
            read,
            puts,
            deletes,
            conflicts,
        })
    }

    /// Whether it is still the result, now that the target has moved on.
    pub async fn holds_for(&self, now: &Sides) -> Result<bool> {
        let versions = |sides: &Sides| {
            Vec::from_iter(
                sides
                    .bases
                    .iter()
                    .map(|base| Some(base.as_ref()?.table.pin)),
            )
        };
        let (was, is) = (&self.sides.target.table.layout, &now.target.table.layout);
        if versions(&self.sides) != versions(now)
            || was.def != is.def
            || !was.has_the_columns_of(is)
        {
            return Ok(false);
        }
        let written = now
            .touched(&[Some(self.sides.target.clone())], &now.target)
            .await?;
        Ok(written
            .list()
            .keys()
            .all(|key| self.read.first(key).is_none()))
    }

    /// How many rows it puts or deletes.
    pub fn len(&self) -> u64 {
        self.changed
    }

    pub fn moved_to(self, sides: Sides) -> Self {
        Self { sides, ..self }
    }

    /// A delete does not cascade: the source's own cascades are among its changes.
    pub async fn apply(&self, draft: &mut Draft) -> Result<()> {
        let table = self.sides.target.def().id;
        draft.read_keys(table, self.read.list()).await;
        draft.put(Mode::Upsert, &self.puts, |_| true).await?;
        draft.delete_without_edges(table, &self.deletes).await
    }
}

struct Lookups {
    bases: Vec<Option<Lookup>>,
    source: Lookup,
    target: Lookup,
}

impl Lookups {
    async fn of(sides: &Sides) -> Result<Self> {
        let (source, target) = try_join!(sides.source.by_key(), sides.target.by_key())?;
        let mut bases = Vec::new();
        for base in &sides.bases {
            bases.push(match base {
                Some(base) => Some(base.by_key().await?),
                None => None,
            });
        }
        Ok(Self {
            bases,
            source,
            target,
        })
    }
}

/// The rows of one batch of keys.
struct Rows {
    bases: Vec<Picked>,
    source: Picked,
    target: Picked,
    /// For each key, whether the source's row is taken with no need to compare.
    is_plain: Vec<bool>,
}

struct Merger<'a> {
    sides: &'a Sides,
    lookups: Lookups,
    keys: &'a KeyList,
    rules: Rules<'a>,
    read: KeyIndex,
    puts: RunBuilder<'a>,
    /// Counted here, since a dry run keeps none.
    put: u64,
    deletes: KeyList,
    conflicts: Vec<Conflict>,
}

impl Merger<'_> {
    async fn merge(&mut self, batch: Range<u32>) -> Result<()> {
        let keys = Vec::from_iter(
            batch
                .map(|key| self.keys.key(key))
                .filter(|key| self.sides.share_of(*key) != Share::None),
        );
        let rows = fetch(self.sides, &self.lookups, &keys, self.rules.purpose).await?;
        let puts = self.decide(&keys, &rows)?;
        if !self.conflicts.is_empty() {
            self.puts.keep_no_rows();
        }
        self.put += puts.num_rows() as u64;
        self.puts.push(puts).await?;
        tokio::task::yield_now().await;
        Ok(())
    }

    /// The rows to put.
    fn decide(&mut self, keys: &[Key<'_>], rows: &Rows) -> Result<RecordBatch> {
        let (columns, sides) = (self.sides.columns(), [&rows.source, &rows.target]);
        let judge = Judge::new(
            &rows.bases,
            &rows.source,
            &rows.target,
            self.rules.options.on_conflict,
        )?;
        let mut cells: Vec<Vec<(usize, usize)>> = vec![Vec::new(); columns.len()];
        for (position, key) in keys.iter().enumerate() {
            let decision = match rows.is_plain[position] {
                true => Decision::Take,
                false => match judge.decide(position) {
                    Decision::Untouched | Decision::Keep if self.sides.refills_target() => {
                        Decision::Blend(Vec::new())
                    }
                    decided => decided,
                },
            };
            let decision = match decision {
                Decision::Untouched | Decision::Keep => decision,
                _ if self.sides.share_of(*key) == Share::Part => judge.settle_shared(decision),
                _ => decision,
            };
            if !matches!(decision, Decision::Untouched) {
                self.read.push(Some(*key))?;
            }
            let side_of = |column| {
                usize::from(matches!(&decision, Decision::Blend(taken) if !taken.contains(&column)))
            };
            let cell = |column| Some((side_of(column), sides[side_of(column)].rows[position]?));
            match (
                &decision,
                (0..columns.len()).map(cell).collect::<Option<Vec<_>>>(),
            ) {
                (Decision::Untouched | Decision::Keep, _) => {}
                (Decision::Conflict(reason, at), _) => self.conflict(*key, *reason, at),
                (_, None) => self.deletes.push(Some(key.bytes()))?,
                (_, Some(row)) => {
                    let lacks = |at: &usize| {
                        !columns[*at].nullable && sides[row[*at].0].columns[*at].is_null(row[*at].1)
                    };
                    match Vec::from_iter((0..columns.len()).filter(lacks)) {
                        nulls if nulls.is_empty() => cells
                            .iter_mut()
                            .zip(row)
                            .for_each(|(column, cell)| column.push(cell)),
                        nulls => self.conflict(*key, ConflictReason::Required, &nulls),
                    }
                }
            }
        }
        let array = |(at, cells): (usize, &Vec<_>)| {
            interleave(&sides.map(|side| &*side.columns[at]), cells)
        };
        let arrays: Result<Vec<_>, _> = cells.iter().enumerate().map(array).collect();
        let schema = self.sides.target.table.layout.shape.arrow.clone();
        arrays
            .and_then(|arrays| RecordBatch::try_new(schema, arrays))
            .map_err(Error::internal)
    }

    fn conflict(&mut self, key: Key<'_>, reason: ConflictReason, columns: &[usize]) {
        let def = self.sides.target.def();
        let key = value_to_json(def, GroupId::KEY, key);
        let names: Vec<String> = columns
            .iter()
            .map(|at| self.sides.columns()[*at].name.clone())
            .collect();
        let fault = describe(self.rules.purpose, reason, &names.join(", "));
        let message = format!("{} {fault}", def.name_row(&key));
        let mut conflict = Conflict::new(def.name(), key, reason, message);
        conflict.columns = names;
        self.conflicts.push(conflict);
    }
}

/// What is wrong with a row, to follow its name.
fn describe(purpose: Combining, reason: ConflictReason, columns: &str) -> String {
    use Combining::*;
    use ConflictReason::*;
    match (purpose, reason) {
        (Merge, BothInserted) => "is inserted on both sides, with other values".to_owned(),
        (Merge, BothUpdated) => format!("has another {columns} on each side"),
        (Merge, DeletedInSource) => "is deleted in the source and changed in the target".to_owned(),
        (Merge, DeletedInTarget) => "is changed in the source and deleted in the target".to_owned(),
        (Revert, BothInserted) => "was deleted by that commit, and inserted again since".to_owned(),
        (Revert, BothUpdated) => format!("has had its {columns} changed again since that commit"),
        (Revert, DeletedInSource) => "was inserted by that commit, and changed since".to_owned(),
        (Revert, DeletedInTarget) => "was changed by that commit, and deleted since".to_owned(),
        (_, SharedRow) => "was also written by another author in that commit".to_owned(),
        (_, Required) => format!("would have null in {columns}"),
        _ => "differs between the sides, and between their merge bases".to_owned(),
    }
}

/// Where the target still has the bases' very row, neither is read: the cost of a merge then does
/// not depend on the size of the file that holds it. A revert compares all, to count only real changes.
async fn fetch(
    sides: &Sides,
    lookups: &Lookups,
    keys: &[Key<'_>],
    purpose: Combining,
) -> Result<Rows> {
    let locate =
        |lookup: Option<&Lookup>| Vec::from_iter(keys.iter().map(|key| lookup?.find(*key)));
    let (source, mut target) = (locate(Some(&lookups.source)), locate(Some(&lookups.target)));
    let mut bases: Vec<_> = lookups
        .bases
        .iter()
        .map(|base| locate(base.as_ref()))
        .collect();
    let mut is_plain = Vec::with_capacity(keys.len());
    for key in 0..keys.len() {
        // A compaction's copy may be no change at all, which only its values can tell.
        let is_written = source[key].is_none_or(|row| sides.source.file(row).id.is_original());
        let mut in_bases = sides.bases.iter().zip(&bases);
        is_plain.push(
            is_written
                && purpose == Combining::Merge
                && sides.revived.iter().all(Vec::is_empty)
                && in_bases.all(|(base, rows)| {
                    is_same_row(sides, base.as_ref().zip(rows[key]), target[key])
                }),
        );
        if is_plain[key] {
            bases
                .iter_mut()
                .chain([&mut target])
                .for_each(|rows| rows[key] = None);
        }
    }
    let columns = sides.columns();
    let picks: Vec<_> = (sides.bases.iter().zip(&bases))
        .map(|(base, rows)| Version::pick(base.as_ref(), rows, columns))
        .collect();
    let (bases, mut source, mut target) = try_join!(
        try_join_all(picks),
        Version::pick(Some(&sides.source), &source, columns),
        Version::pick(Some(&sides.target), &target, columns)
    )?;
    for (side, revived) in [&mut source, &mut target].into_iter().zip(&sides.revived) {
        (revived.iter()).try_for_each(|column| side.copy_column(&bases[0], *column))?;
    }
    Ok(Rows {
        bases,
        source,
        target,
        is_plain,
    })
}

fn is_same_row(
    sides: &Sides,
    in_base: Option<(&Version, Address)>,
    in_target: Option<Address>,
) -> bool {
    let (Some((base, theirs)), Some(ours)) = (in_base, in_target) else {
        return in_base.is_none() && in_target.is_none();
    };
    let file = base.file(theirs);
    (file.id, theirs.offset) == (sides.target.file(ours).id, ours.offset)
        && base.reads_like(&sides.target, Some(file), sides.columns())
}
