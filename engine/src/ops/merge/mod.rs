//! A three-way merge, prepared and admitted like a write. A revert is one too.

mod adopted;
mod columns;
mod conflicts;
mod decide;
mod indexes;
mod revert;
mod rows;

use std::collections::HashMap;
use std::sync::Arc;

use ferryline_protocol::{
    Combining, CommitKind, Conflict, ErrorCode, MergeOutcome, OnConflict, Overrides, Pairing,
    Projection, SchemaId, TableId, Take, TypePair, type_changes,
};

use columns::Loss;
use conflicts::Conflicts;
pub use revert::{RevertPlan, Undo};
use rows::{MergedRows, Rules, Sides};

use crate::error::{Error, Result};
use crate::ops::migration;
use crate::query::history::merge_bases;
use crate::state::snapshot::Snapshot;
use crate::upkeep::compaction::Rewrites;
use crate::write::prepare::{Draft, Overlay};

/// How to merge.
#[derive(Debug, Clone, Copy, Default)]
pub struct MergeOptions {
    /// Which side wins a conflict.
    pub on_conflict: OnConflict,
    /// Whether to stop short of the commit.
    pub dry_run: bool,
    /// Whether a merge that would change the target's schema is forbidden.
    pub keep_schema: bool,
}

/// A merge that can be prepared at one state of its target after another.
pub struct MergePlan {
    source: Snapshot,
    options: MergeOptions,
    rows: RowMerge,
    /// The target's files that it has written anew for the merged schema.
    rewrites: Rewrites,
}

/// The tables that are merged key by key, over all the preparations of a merge or a revert.
#[derive(Default)]
struct RowMerge {
    /// Each table's result from the last preparation. A busy target seldom changes the same keys,
    /// so the next preparation reuses these and is quick enough to be admitted.
    merged: HashMap<TableId, MergedRows>,
    /// The target's fence when those rows were staged. After a newer one they must be staged again.
    fence: u64,
}

/// The result of one preparation of a merge.
#[derive(Clone)]
pub struct MergeSummary {
    /// How it ends.
    pub outcome: MergeOutcome,
    /// The types that it changes in the target.
    pub types: Vec<String>,
}

/// The commits that one preparation works with.
struct Commits<'a> {
    bases: Vec<Snapshot>,
    source: &'a Snapshot,
    target: &'a Snapshot,
    rules: Rules<'a>,
}

impl MergePlan {
    /// A merge of exactly this state of the source.
    pub fn new(source: Snapshot, options: MergeOptions) -> Self {
        Self {
            source,
            options,
            rows: RowMerge::default(),
            rewrites: Rewrites::default(),
        }
    }

    /// The state that it merges.
    pub fn source(&self) -> &Projection {
        self.source.projection()
    }

    /// Makes the merge in a draft of the target.
    #[tracing::instrument(level = "debug", skip_all)]
    pub async fn prepare(&mut self, draft: &mut Draft) -> Result<MergeSummary> {
        let target = &draft.snapshot.clone();
        draft.read_ancestry_and_indexes();
        let (ours, theirs) = (target.projection(), self.source.projection());
        let outcome = match (
            ours.descends_from(theirs.head()),
            theirs.descends_from(ours.head()),
        ) {
            (true, _) => MergeOutcome::UpToDate,
            (_, true) => MergeOutcome::FastForward,
            _ => MergeOutcome::Merged,
        };
        self.apply(outcome, target, draft).await?;
        let overlaid = type_changes(ours, draft.state().projection()).into_iter();
        let mut types = Vec::from_iter(
            overlaid
                .map(|change| change.name)
                .chain(draft.changed_types()),
        );
        types.sort_unstable();
        types.dedup();
        if self.options.dry_run {
            draft.skip_commit();
        }
        draft.stage_rewrites().await?;
        Ok(MergeSummary { outcome, types })
    }

    async fn apply(
        &mut self,
        outcome: MergeOutcome,
        target: &Snapshot,
        draft: &mut Draft,
    ) -> Result<()> {
        if outcome == MergeOutcome::UpToDate {
            return match self.options.keep_schema {
                true => Ok(()),
                false => self.bring_indexes(target, draft).await,
            };
        }
        self.source.make_adoptable().await?;
        if outcome == MergeOutcome::Merged {
            let source = self.source.clone();
            let commits = Commits {
                bases: merge_bases(target, &source).await?,
                source: &source,
                target,
                rules: Rules {
                    purpose: Combining::Merge,
                    options: self.options,
                    only: None,
                },
            };
            return commits.explain(self.three_way(&commits, draft).await).await;
        }
        // After a write and a restore, the same rows are no longer an ancestor of the source.
        draft.read_head();
        target
            .projection()
            .tables()
            .iter()
            .for_each(|def| draft.read_table(def.id));
        let source = self.source.projection();
        let overlay = Overlay {
            indexes: indexes::of_merge(&self.source, target, &[], source.tables()).await?,
            merged: Some(source.clone()),
            ..Overlay::of_all(CommitKind::Merge, &self.source)
        };
        self.apply_overlay(overlay, target, draft).await
    }

    /// Creating an index moves no head, so a source with nothing else that is new may have one.
    async fn bring_indexes(&self, target: &Snapshot, draft: &mut Draft) -> Result<()> {
        let tables = target.projection().tables();
        let overlay = Overlay {
            kind: CommitKind::Maintenance,
            indexes: indexes::of_merge(&self.source, target, &[], tables).await?,
            tables: tables.clone(),
            adopted: Vec::new(),
            source: None,
            merged: None,
            rewrites: Rewrites::default(),
        };
        match overlay.indexes.len() == target.projection().indexes().len() {
            true => Ok(()),
            false => draft.apply_overlay(overlay).await,
        }
    }

    async fn apply_overlay(
        &self,
        mut overlay: Overlay,
        target: &Snapshot,
        draft: &mut Draft,
    ) -> Result<()> {
        overlay.rewrites = self.rewrites.clone();
        if self.options.keep_schema {
            overlay.indexes = Vec::new();
        }
        draft.apply_overlay(overlay).await?;
        if self.options.keep_schema && !columns::same_schema(target, draft.state()).await? {
            return Err(
                Error::new(ErrorCode::Forbidden, "the merge would change the schema")
                    .with_hint("have it made by someone who may change the schema"),
            );
        }
        Ok(())
    }

    async fn three_way(&mut self, commits: &Commits<'_>, draft: &mut Draft) -> Result<()> {
        let pairing = commits
            .pair_without_loss(self.options.on_conflict, draft)
            .await?;
        self.apply_overlay(commits.overlay(&pairing).await?, commits.target, draft)
            .await?;
        self.rows.apply(commits, &pairing, draft).await
    }
}

impl RowMerge {
    /// Merges the rows of the tables that both sides changed, and checks the constraints of all.
    async fn apply(
        &mut self,
        commits: &Commits<'_>,
        pairing: &Pairing,
        draft: &mut Draft,
    ) -> Result<()> {
        if std::mem::replace(&mut self.fence, commits.target.projection().fence()) != self.fence {
            self.merged.clear();
        }
        let mut conflicts = Conflicts::new(commits, pairing);
        for pair in pairing.types.iter().filter(|pair| pair.take == Take::Both) {
            let rows = self.merge_rows(commits, pair, draft.state()).await?;
            conflicts.extend(rows.conflicts.iter().cloned());
            rows.apply(draft).await?;
        }
        // A row that is left undecided could break a constraint that no resolution of it would.
        if conflicts.is_empty() {
            draft.collect_violations(conflicts.limit() + 1);
            let checked = commits.check_constraints(pairing, draft).await;
            let found = draft
                .take_violations()
                .into_iter()
                .map(|violation| violation.error);
            let found: Result<Vec<_>> = found
                .chain(checked.err())
                .map(|error| Conflict::of_violation((*error).clone()).map_err(|_| error))
                .collect();
            conflicts.extend(found?);
        }
        conflicts.require_none().await
    }

    async fn merge_rows(
        &mut self,
        commits: &Commits<'_>,
        pair: &TypePair,
        overlaid: &Snapshot,
    ) -> Result<&MergedRows> {
        let sides = Sides::open(commits, pair, overlaid).await?;
        let rows = match self.merged.remove(&pair.id) {
            Some(earlier) if earlier.holds_for(&sides).await? => earlier.moved_to(sides),
            _ => MergedRows::of(overlaid.engine(), sides, commits.rules).await?,
        };
        Ok(self.merged.entry(pair.id).or_insert(rows))
    }
}

impl Commits<'_> {
    /// Turns a missing file into `expired`, if a cleanup has passed one of the commits.
    async fn explain(&self, mut result: Result<()>) -> Result<()> {
        for state in self.bases.iter().chain([self.source]) {
            result = state.explain(result).await;
        }
        result
    }

    /// Where a side has written in a column that the other dropped, the winner's definition holds.
    async fn pair_without_loss(&self, winner: OnConflict, draft: &mut Draft) -> Result<Pairing> {
        let states = Vec::from_iter([self.source, self.target].into_iter().chain(&self.bases));
        let states = columns::identified(&states).await?;
        let mut pairing = self.pair(&states, &Overrides::default(), draft)?;
        let mut losses = columns::losses(self, &pairing).await?;
        if winner != OnConflict::Fail {
            let (won, accepted): (Vec<Loss>, _) =
                losses.drain(..).partition(|loss| loss.writer == winner);
            if !won.is_empty() {
                let tables = won.iter().map(|loss| loss.table).collect();
                pairing = self.pair(&states, &Overrides { winner, tables }, draft)?;
                // Nobody has chosen to lose the values of a column that the loser added.
                losses = columns::losses(self, &pairing).await?;
                losses.retain(|loss| !accepted.iter().any(|accepted| accepted.covers(loss)));
            }
        }
        let mut conflicts = Conflicts::new(self, &pairing);
        conflicts.extend(losses.into_iter().flat_map(|loss| loss.conflicts));
        conflicts.require_none().await.map_err(|error| match winner {
            OnConflict::Fail => error,
            _ => error.with_hint("either side would lose values; give both a column for them, or choose the other side"),
        })?;
        Ok(pairing)
    }

    /// Decides the merge type by type. The result depends on the target's content of a type, unless
    /// only the target has changed it. `states` are the source's, the target's and the bases'.
    fn pair(
        &self,
        states: &[Projection],
        overrides: &Overrides,
        draft: &mut Draft,
    ) -> Result<Pairing> {
        let (source, target, bases) = (&states[0], &states[1], Vec::from_iter(&states[2..]));
        let revision = SchemaId(self.target.engine().random.next());
        let pairing =
            Pairing::of(&bases, source, target, revision, overrides).map(|mut pairing| {
                if pairing.tables.same_as(target.tables()) {
                    pairing.tables = self.target.projection().tables().clone();
                }
                pairing
            });
        for old in target.tables().iter() {
            let goes_by_key = |pairing: &Pairing| {
                let is_kept = |pair: &TypePair| {
                    pair.id == old.id
                        && matches!(pair.take, Take::Target | Take::Both)
                        && pair.dropped[1].is_empty()
                };
                // A footprint counts a table's groups and columns by position, which another definition moves.
                (pairing.tables.get(old.id)).is_some_and(|new| {
                    new.groups == old.groups && new.def.columns() == old.def.columns()
                }) && pairing.types.iter().any(is_kept)
            };
            if !pairing.as_ref().is_ok_and(goes_by_key) {
                draft.read_table(old.id);
            }
        }
        pairing.map_err(|conflicts| Conflict::error(&conflicts, false, Combining::Merge).into())
    }

    async fn overlay(&self, pairing: &Pairing) -> Result<Overlay> {
        let adopted = pairing
            .types
            .iter()
            .filter(|pair| pair.take == Take::Source);
        let source = self.source.projection();
        Ok(Overlay {
            kind: CommitKind::Merge,
            indexes: indexes::of_merge(self.source, self.target, &self.bases, &pairing.tables)
                .await?,
            tables: pairing.tables.clone(),
            adopted: adopted
                .filter_map(|pair| source.pin(pair.id))
                .copied()
                .collect(),
            source: Some(self.source.clone()),
            merged: Some(Arc::clone(source)),
            rewrites: Rewrites::default(),
        })
    }

    async fn check_constraints(&self, pairing: &Pairing, draft: &mut Draft) -> Result<()> {
        draft.check_constraints().await?;
        adopted::check_endpoints(self, pairing, draft).await?;
        for pair in pairing
            .types
            .iter()
            .filter(|pair| pair.take != Take::Source)
        {
            migration::check_new_constraints(self.target, pair.id, draft).await?;
        }
        Ok(())
    }
}
