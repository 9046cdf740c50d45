//! Choosing what to index. Fresh rows come first, and take small segments in with them. Large segments
//! are merged when no rows are waiting. An index thus has few segments, and a row is indexed only a few
//! times in its life.

use std::collections::HashSet;
use std::sync::Arc;

use ferryline_protocol::{ColumnType, IndexDef, IndexKind, Settings};

use crate::store::storage::FileId;
use crate::tables::table::{Fragment, Segment, Table, covers};

pub type Input = Arc<Fragment>;

/// A segment is built in memory, so these bound its input.
const MAX_SEGMENT_ROWS: u64 = 2 << 20;
const MAX_SEGMENT_BYTES: u64 = 512 << 20;
/// Fewer vectors train no useful index, and cost next to nothing to scan.
const MIN_VECTOR_ROWS: u64 = 256;
/// How many segments of about one size are merged.
const FAN_IN: usize = 4;
/// How many full fragments may arrive unindexed before a commit waits. One compaction brings two.
const OVERDUE_FRAGMENTS: u64 = 3;

fn rows(inputs: &[Input]) -> u64 {
    inputs
        .iter()
        .map(|fragment| u64::from(fragment.live_rows))
        .sum()
}

fn bytes(inputs: &[Input]) -> u64 {
    inputs.iter().map(|fragment| fragment.file.size).sum()
}

pub struct Planner<'a> {
    pub table: &'a Table,
    pub index: &'a IndexDef,
    pub settings: &'a Settings,
    /// The files to leave to other builds.
    pub taken: HashSet<FileId>,
}

impl Planner<'_> {
    /// Inline rows wait for their checkpoint.
    fn unindexed(&self) -> Vec<Input> {
        let is_free = |fragment: &&Input| {
            !fragment.file.is_inline() && !self.taken.contains(&fragment.file.id)
        };
        self.table
            .unindexed_fragments(self.index)
            .filter(is_free)
            .cloned()
            .collect()
    }

    fn least_rows(&self) -> u64 {
        if self.index.kind == IndexKind::Vector {
            MIN_VECTOR_ROWS
        } else {
            1
        }
    }

    /// The inputs of segments for all the unindexed rows.
    pub fn all(&self) -> Vec<Vec<Input>> {
        let (most, mut groups) = (max_rows(self.table, self.index), vec![Vec::new()]);
        for fragment in self.unindexed() {
            match groups.last_mut().filter(|group| rows(group) < most) {
                Some(group) => group.push(fragment),
                None => groups.push(vec![fragment]),
            }
        }
        groups.retain(|group| rows(group) >= self.least_rows());
        groups
    }

    /// The inputs of the segment to build next, if any.
    pub fn next(&self) -> Option<Vec<Input>> {
        let covered = |segment: &Segment| {
            Vec::from_iter(
                self.table
                    .fragments
                    .iter()
                    .filter(|f| covers(segment, f.id))
                    .cloned(),
            )
        };
        let mut segments: Vec<_> = self.table.segments_of(self.index).map(covered).collect();
        segments.retain(|inputs| {
            inputs
                .iter()
                .all(|input| !self.taken.contains(&input.file.id))
        });
        segments.sort_by_key(|inputs| rows(inputs));
        let most = max_rows(self.table, self.index);
        // Stock Lance cannot search text at all without a segment.
        let is_due = rows(&self.unindexed()) >= self.settings.index_lag_rows as u64
            || self.table.segments_of(self.index).next().is_none();
        let Some(mut group) = self.all().into_iter().next().filter(|_| is_due) else {
            let is_worth_it = |all: &Vec<Input>, largest| {
                (2 * rows(largest)).max(self.least_rows()) <= rows(all) && rows(all) <= most
            };
            return segments.windows(FAN_IN).find_map(|some| {
                Some(some.concat()).filter(|all| is_worth_it(all, &some[FAN_IN - 1]))
            });
        };
        for inputs in segments {
            let is_quick = bytes(&inputs) + bytes(&group) <= self.settings.fragment_bytes as u64;
            if is_quick && rows(&inputs) <= rows(&group) && rows(&inputs) + rows(&group) <= most {
                group.extend(inputs);
            }
        }
        Some(group)
    }

    /// The newest rows, if too many have come since the last build that has landed began. Older ones,
    /// as of one huge load, are left to the background, so they hold up no more than one commit.
    pub fn overdue(&self) -> Option<Vec<Input>> {
        let seen = self
            .table
            .segments_of(self.index)
            .map(|segment| segment.dataset_version)
            .max();
        let (limit, mut newest) = (
            OVERDUE_FRAGMENTS * self.settings.fragment_bytes as u64,
            Vec::new(),
        );
        for fragment in self
            .unindexed()
            .into_iter()
            .rev()
            .filter(|fragment| Some(fragment.id.into()) > seen)
        {
            newest.insert(0, fragment);
            if bytes(&newest) >= limit
                && rows(&newest) >= self.least_rows().max(self.settings.index_lag_rows as u64)
            {
                return Some(newest);
            }
        }
        None
    }
}

fn max_rows(table: &Table, index: &IndexDef) -> u64 {
    let row_bytes = match table
        .layout
        .def
        .def
        .column(&index.column)
        .map(|column| &column.kind)
    {
        Some(ColumnType::Vector(length) | ColumnType::HalfVector(length)) => 4 * u64::from(*length),
        Some(ColumnType::String | ColumnType::Binary) => table.file_bytes() / table.pin.rows.max(1),
        _ => 8,
    };
    MAX_SEGMENT_ROWS
        .min(MAX_SEGMENT_BYTES / row_bytes.max(1))
        .max(1)
}
