//! What becomes of one key, given its row in each base, in the source and in the target.

use ferryline_protocol::{ConflictReason, OnConflict};

use crate::error::Result;
use crate::query::history::{Comparison, Picked};

pub enum Decision {
    /// The source did not change the row, so the target's does not matter.
    Untouched,
    Keep,
    /// The source's row, or its absence.
    Take,
    /// The target's row, with these columns of the source's.
    Blend(Vec<usize>),
    Conflict(ConflictReason, Vec<usize>),
}

pub struct Judge<'a> {
    bases: &'a [Picked],
    source: &'a Picked,
    target: &'a Picked,
    /// The first base against each other.
    among_bases: Vec<Comparison<'a>>,
    base_source: Comparison<'a>,
    base_target: Comparison<'a>,
    source_target: Comparison<'a>,
    on_conflict: OnConflict,
}

impl<'a> Judge<'a> {
    pub fn new(
        bases: &'a [Picked],
        source: &'a Picked,
        target: &'a Picked,
        on_conflict: OnConflict,
    ) -> Result<Self> {
        let others = bases[1..]
            .iter()
            .map(|other| Comparison::new(&bases[0], other));
        Ok(Self {
            among_bases: others.collect::<Result<_>>()?,
            base_source: Comparison::new(&bases[0], source)?,
            base_target: Comparison::new(&bases[0], target)?,
            source_target: Comparison::new(source, target)?,
            bases,
            source,
            target,
            on_conflict,
        })
    }

    pub fn decide(&self, key: usize) -> Decision {
        let bases_agree = self.among_bases.iter().all(|bases| bases.same_row(key));
        if bases_agree && self.base_source.same_row(key) {
            return Decision::Untouched;
        }
        if self.source_target.same_row(key) {
            return Decision::Keep;
        }
        let has_row = |side: &Picked| side.rows[key].is_some();
        self.settle(
            match [&self.bases[0], self.source, self.target].map(has_row) {
                _ if !bases_agree => ConflictReason::BasesDisagree,
                _ if self.base_target.same_row(key) => return Decision::Take,
                [false, ..] => ConflictReason::BothInserted,
                [_, false, _] => ConflictReason::DeletedInSource,
                [_, _, false] => ConflictReason::DeletedInTarget,
                _ => return self.by_column(key),
            },
        )
    }

    /// What becomes of a row that a revert would change as `alone` says, but for another author's part in it.
    pub fn settle_shared(&self, alone: Decision) -> Decision {
        match self.on_conflict {
            OnConflict::Source => alone,
            _ => self.settle(ConflictReason::SharedRow),
        }
    }

    fn settle(&self, reason: ConflictReason) -> Decision {
        match self.on_conflict {
            OnConflict::Source => Decision::Take,
            OnConflict::Target => Decision::Keep,
            _ => Decision::Conflict(reason, Vec::new()),
        }
    }

    fn by_column(&self, key: usize) -> Decision {
        let brings_news = |column: &usize| {
            !self.base_source.same_cell(key, *column) && !self.source_target.same_cell(key, *column)
        };
        let news = (0..self.source.columns.len()).filter(brings_news);
        let (mut taken, contested): (Vec<_>, Vec<_>) =
            news.partition(|column| self.base_target.same_cell(key, *column));
        match self.on_conflict {
            OnConflict::Source => taken.extend(contested),
            OnConflict::Target => {}
            _ if contested.is_empty() => {}
            _ => return Decision::Conflict(ConflictReason::BothUpdated, contested),
        }
        if taken.is_empty() {
            Decision::Keep
        } else {
            Decision::Blend(taken)
        }
    }
}
