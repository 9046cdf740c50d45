//! Finding the rows nearest to a vector.
//!
//! The unindexed rows are scanned. The partitions of all segments are then looked through, nearest
//! centre first, for as long as that keeps bringing nearer rows. So the query, the data and the filter
//! decide how far a search goes. Every row whose bytes leave it a chance is measured exactly at the end.

mod distance;
mod nearest;
mod segment;

use std::sync::Arc;

use arrow::array::Array;
use ferryline_protocol::IndexDef;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use distance::{Probe, ScaledProbe};
use nearest::Nearest;
use segment::{Partition, VectorSegment};

use super::rows::Run;
use super::scope::Scope;
use super::{Hit, Search, keep_top, lowest_first};
use crate::error::Result;
use crate::query::sql::require_running;
use crate::tables::segment_build::{EXTREME, floats};
use crate::tables::table::Address;

/// A search ends once it has seen this many times the rows that it had when the last nearer one came.
const PATIENCE: f64 = 2.5;
/// It sees at least this many rows, and measures them all if a filter leaves no more.
const LEAST_ROWS: u64 = 1024;
const LEAST_PARTITIONS: usize = 8;
/// Partitions that are read before it is known whether they are wanted.
const READ_AHEAD: usize = 32;
/// Finalists that are read at a time.
const MEASURED_AT_ONCE: usize = 1024;

struct Finder<'a> {
    scope: &'a Scope<'a>,
    column: usize,
    probe: Probe<'a>,
    nearest: Nearest,
}

/// The `k` nearest rows, nearest first. `index` is the one that would serve the search.
pub async fn nearest_rows(
    scope: &Scope<'_>,
    index: &IndexDef,
    vector: &[f32],
    search: &Search,
    k: usize,
) -> Result<Vec<Hit>> {
    let (table, probe) = (
        scope.rows.table,
        Probe::new(
            index.metric.unwrap_or_default(),
            vector,
            search.min_distance,
        ),
    );
    let mut finder = Finder {
        scope,
        column: table.layout.def.def.position(&index.column)?,
        probe,
        nearest: Nearest::new(k),
    };
    if let Some(all) = scope.if_few(LEAST_ROWS) {
        return finder
            .measure(all.into_iter().map(|row| (f32::MIN, row)).collect(), k)
            .await;
    }
    let is_exact = search.exact
        || search.min_distance.is_some()
        || finder
            .probe
            .indexed
            .iter()
            .any(|number| number.abs() > EXTREME);
    let segments = Vec::from_iter(table.segments_of(index).filter(|_| !is_exact));
    let mut scanned = table.uncovered_by(&segments);
    scanned.retain(|at| scope.count(*at) > 0);
    let opening =
        try_join_all(Vec::from_iter(segments.iter().map(|segment| {
            VectorSegment::open(scope.rows, &index.column, segment)
        })));
    let (segments, ()) = futures::try_join!(opening, finder.scan(&scanned))?;
    finder
        .look_through(&segments, search.probes.unwrap_or(0))
        .await?;
    let extreme = segments
        .iter()
        .flat_map(|segment| &segment.extreme)
        .filter_map(|id| scope.live(*id));
    let mut finalists = Vec::from_iter(
        extreme
            .filter(|row| scope.admits(*row))
            .map(|row| (f32::MIN, row)),
    );
    finalists.extend(std::mem::replace(&mut finder.nearest, Nearest::new(k)).finalists());
    finder.measure(finalists, k).await
}

impl Finder<'_> {
    async fn scan(&mut self, fragments: &[usize]) -> Result<()> {
        let (rows, columns) = (self.scope.rows, [self.column]);
        let visit = |Run {
                         fragment,
                         offsets,
                         columns,
                     }| {
            let numbers = floats(&columns[0])?;
            for (at, (offset, vector)) in offsets
                .zip(numbers.values().chunks_exact(self.probe.vector.len()))
                .enumerate()
            {
                let row = Address { fragment, offset };
                if columns[0].is_valid(at) && self.scope.admits(row) {
                    self.nearest.add_exactly(row, self.probe.distance(vector));
                }
            }
            Ok(())
        };
        rows.scan(
            fragments,
            &columns,
            rows.can_keep(rows.stored_bytes(fragments.iter().copied())),
            visit,
        )
        .await
    }

    /// Looks in `least` partitions of each segment at least.
    async fn look_through(&mut self, segments: &[Arc<VectorSegment>], least: usize) -> Result<()> {
        let mut order = Vec::new();
        for (at, segment) in segments.iter().enumerate() {
            let centres = segment
                .centres
                .chunks_exact(self.probe.vector.len())
                .enumerate();
            let start = order.len();
            order.extend(
                centres
                    .filter(|(number, _)| segment.rows_in(*number) > 0)
                    .map(|(number, centre)| {
                        (false, self.probe.distance_to_centre(centre), at, number)
                    }),
            );
            order[start..].sort_unstable_by(|one, other| one.1.total_cmp(&other.1));
            // A segment's centres may be coarser than the others', so each has its nearest looked in.
            order[start..]
                .iter_mut()
                .skip(least.max(1))
                .for_each(|partition| partition.0 = true);
        }
        order.sort_by(|one, other| one.0.cmp(&other.0).then(one.1.total_cmp(&other.1)));
        let least = order
            .iter()
            .filter(|partition| !partition.0)
            .count()
            .max(LEAST_PARTITIONS);
        let (scaled, rows) = (
            Vec::from_iter(
                segments
                    .iter()
                    .map(|segment| ScaledProbe::new(&self.probe, segment.scale)),
            ),
            self.scope.rows,
        );
        let (mut looked, mut seen, mut last_gain) = (0, 0, 0);
        // A wave is read to its end, so that the same search again finds all that it wants in the cache.
        for wave in order.chunks(READ_AHEAD) {
            let reads = Vec::from_iter(
                wave.iter()
                    .map(|(.., at, number)| segments[*at].partition(rows.cache(), *number)),
            );
            let partitions: Vec<_> = stream::iter(reads)
                .buffered(READ_AHEAD)
                .try_collect()
                .await?;
            for (partition, (.., at, _)) in partitions.iter().zip(wave) {
                let (admitted, has_gained) = self.look_in(partition, &scaled[*at]);
                (looked, seen) = (looked + 1, seen + admitted);
                last_gain = if has_gained { seen } else { last_gain };
                if looked >= least
                    && seen >= LEAST_ROWS
                    && seen as f64 >= PATIENCE * last_gain as f64
                {
                    return Ok(());
                }
            }
            require_running()?;
        }
        Ok(())
    }

    /// Returns how many of its rows the search may return, and whether any is near.
    fn look_in(&mut self, partition: &Partition, scaled: &ScaledProbe) -> (u64, bool) {
        let (length, mut admitted, mut has_gained) = (self.probe.vector.len(), 0, false);
        for (at, id) in partition.ids.iter().enumerate() {
            let Some(row) = self.scope.live(*id).filter(|row| self.scope.admits(*row)) else {
                continue;
            };
            let place = at * length..(at + 1) * length;
            has_gained |= match (
                partition.bytes.get(place.clone()),
                partition.numbers.get(place),
            ) {
                (Some(bytes), _) => self.nearest.add(row, scaled.bounds(bytes)),
                (_, Some(vector)) => self.nearest.add_exactly(row, self.probe.distance(vector)),
                (None, None) => false,
            };
            admitted += 1;
        }
        (admitted, has_gained)
    }

    /// The `k` nearest of some rows, which come with ascending lower bounds, by their stored vectors.
    async fn measure(&self, finalists: Vec<(f32, Address)>, k: usize) -> Result<Vec<Hit>> {
        let mut hits: Vec<Hit> = Vec::new();
        for some in finalists.chunks(MEASURED_AT_ONCE) {
            if hits.get(k - 1).is_some_and(|(last, _)| *last <= some[0].0) {
                break;
            }
            let rows = Vec::from_iter(some.iter().map(|(_, row)| *row));
            let column = self.scope.rows.take(&rows, &[self.column]).await?.remove(0);
            let numbers = floats(&column)?;
            let vectors = numbers
                .values()
                .chunks_exact(self.probe.vector.len())
                .zip(rows)
                .enumerate();
            let measured = vectors
                .filter(|(at, _)| column.is_valid(*at))
                .map(|(_, (vector, row))| (self.probe.distance(vector), row));
            hits.extend(measured.filter(|(distance, _)| !distance.is_nan()));
            keep_top(&mut hits, k, lowest_first);
            require_running()?;
        }
        Ok(hits)
    }
}
