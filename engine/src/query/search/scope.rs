//! The rows that a search may return: those that are live and meet its filter.

use std::panic::AssertUnwindSafe;

use arrow::array::{AsArray, BooleanArray};
use arrow::compute::prep_null_mask_filter;
use arrow::datatypes::UInt64Type;
use futures::future::try_join_all;
use futures::{FutureExt, TryStreamExt};
use lance_core::ROW_ID;
use roaring::RoaringBitmap;

use super::rows::{Rows, Run};
use crate::error::{Error, Result};
use crate::query::sql::{Expression, limit_read_ahead};
use crate::tables::format::cause_of;
use crate::tables::segment_build::place_of;
use crate::tables::table::{Address, live_rows};

/// What a value of a filter's column is taken to need in the cache.
const VALUE_BYTES: u64 = 64;

pub struct Scope<'a> {
    pub rows: Rows<'a>,
    /// Both are by the fragment's position.
    pub dead: Vec<&'a RoaringBitmap>,
    matching: Option<Vec<RoaringBitmap>>,
}

impl<'a> Scope<'a> {
    pub async fn new(rows: Rows<'a>, filter: Option<Expression>) -> Result<Self> {
        let dead = try_join_all(Vec::from_iter(
            rows.table
                .fragments
                .iter()
                .map(|fragment| fragment.deletions(rows.files)),
        ))
        .await?;
        let mut scope = Self {
            rows,
            dead,
            matching: None,
        };
        if let Some(filter) = filter {
            let is_small =
                rows.can_keep(rows.table.pin.rows * VALUE_BYTES * filter.columns().len() as u64);
            let cached = (0..scope.dead.len())
                .filter(|at| is_small || rows.table.fragments[*at].file.is_inline());
            let mut matching = scope.evaluate(&filter, &Vec::from_iter(cached)).await?;
            if !is_small {
                Box::pin(scope.ask_lance(filter, &mut matching)).await?;
            }
            scope.matching = Some(matching);
        }
        Ok(scope)
    }

    /// The live row that an index calls this.
    pub fn live(&self, row_id: u64) -> Option<Address> {
        let (id, offset) = place_of(row_id);
        let fragment = self.rows.table.position(id)?;
        (offset < self.rows.table.fragments[fragment].file.rows
            && !self.dead[fragment].contains(offset))
        .then_some(Address { fragment, offset })
    }

    pub fn admits(&self, Address { fragment, offset }: Address) -> bool {
        match &self.matching {
            Some(matching) => matching[fragment].contains(offset),
            None => !self.dead[fragment].contains(offset),
        }
    }

    /// How many rows of a fragment it admits.
    pub fn count(&self, fragment: usize) -> u64 {
        self.matching.as_ref().map_or(
            self.rows.table.fragments[fragment].live_rows.into(),
            |matching| matching[fragment].len(),
        )
    }

    /// All its rows, if a filter leaves no more than this many.
    pub fn if_few(&self, most: u64) -> Option<Vec<Address>> {
        let matching = self
            .matching
            .as_ref()
            .filter(|all| all.iter().map(RoaringBitmap::len).sum::<u64>() <= most)?;
        Some(
            matching
                .iter()
                .enumerate()
                .flat_map(|(fragment, offsets)| {
                    offsets
                        .iter()
                        .map(move |offset| Address { fragment, offset })
                })
                .collect(),
        )
    }

    async fn evaluate(
        &self,
        filter: &Expression,
        fragments: &[usize],
    ) -> Result<Vec<RoaringBitmap>> {
        let mut matching = vec![RoaringBitmap::new(); self.dead.len()];
        let note = |run: Run| {
            matching[run.fragment] |= self.matching_in(&run, filter)?;
            Ok(())
        };
        self.rows
            .scan(fragments, filter.columns(), true, note)
            .await?;
        Ok(matching)
    }

    /// A dead row is left out before the filter sees it, or it could still cause a division by zero.
    fn matching_in(&self, run: &Run, filter: &Expression) -> Result<RoaringBitmap> {
        let (dead, start) = (self.dead[run.fragment], run.offsets.start);
        let holds: BooleanArray = filter.holds(&live_rows(
            &self.rows.batch_of(run, filter.columns())?,
            start,
            dead,
        )?)?;
        let holds = if arrow::array::Array::null_count(&holds) > 0 {
            prep_null_mask_filter(&holds)
        } else {
            holds
        };
        Ok(match holds.len() == run.offsets.len() {
            true => holds
                .values()
                .set_indices_u32()
                .map(|row| start + row)
                .collect(),
            false => run
                .offsets
                .clone()
                .filter(|offset| !dead.contains(*offset))
                .zip(holds.values())
                .filter_map(|(offset, holds)| holds.then_some(offset))
                .collect(),
        })
    }

    /// For the data files of a table too large to cache: Lance streams it, or goes through a BTree.
    async fn ask_lance(&self, filter: Expression, matching: &mut [RoaringBitmap]) -> Result<()> {
        let (Rows { files, table, .. }, reader) = (self.rows, self.rows.files.reader());
        let mut scanner = table.dataset(files, &reader).await?.scan();
        limit_read_ahead(
            scanner
                .filter_expr(filter.into_filter(&table.layout.shape.arrow)?)
                .with_row_id(),
        );
        let is_stored = |row: &Address| !table.fragments[row.fragment].file.is_inline();
        let scanning = async {
            let mut batches = scanner.project::<&str>(&[])?.try_into_stream().await?;
            while let Some(batch) = batches.try_next().await? {
                let ids = batch[ROW_ID].as_primitive::<UInt64Type>().values().iter();
                for row in ids.filter_map(|id| self.live(*id)).filter(is_stored) {
                    matching[row.fragment].insert(row.offset);
                }
            }
            Ok::<_, lance_core::Error>(())
        };
        match AssertUnwindSafe(scanning).catch_unwind().await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(fault)) => Err(reader.failure_behind(&fault).unwrap_or_else(|| {
                Error::invalid(format!("the filter failed: {}", cause_of(&fault)))
                    .with_hint("check it against the stored values")
            })),
            Err(_) => Err(reader
                .failure()
                .unwrap_or_else(|| Error::internal("the filter made Lance panic"))),
        }
    }
}
