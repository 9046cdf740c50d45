//! Choosing what to index: the fragments that no segment covers, together with those of any smaller
//! segments. An index thus has few segments, and a row is indexed only a few times in its life.

use std::sync::Arc;

use ferryline_protocol::{ColumnType, IndexDef, IndexKind};

use crate::tables::table::{Fragment, Segment, Table, covers};

pub type Input = Arc<Fragment>;

/// A segment is built in memory, so these bound its input.
const MAX_SEGMENT_ROWS: u64 = 2 << 20;
const MAX_SEGMENT_BYTES: u64 = 1 << 30;
/// Fewer vectors train no useful index, and cost next to nothing to scan.
const MIN_VECTOR_ROWS: u64 = 256;

fn rows(inputs: &[Input]) -> u64 {
    inputs
        .iter()
        .map(|fragment| u64::from(fragment.live_rows))
        .sum()
}

/// The inputs of each segment to build, if `lag` rows or more are unindexed. Inline rows wait for
/// their checkpoint.
pub fn plan(table: &Table, index: &IndexDef, lag: u64) -> Vec<Vec<Input>> {
    let least = if index.kind == IndexKind::Vector {
        MIN_VECTOR_ROWS
    } else {
        1
    };
    let (most, mut groups) = (max_rows(table, index), vec![Vec::new()]);
    let unindexed = table
        .unindexed_fragments(index)
        .filter(|f| !f.file.is_inline());
    let unindexed = Vec::from_iter(unindexed.cloned());
    if rows(&unindexed) < lag.max(least) {
        return Vec::new();
    }
    for fragment in unindexed {
        match groups.last_mut().filter(|group| rows(group) < most) {
            Some(group) => group.push(fragment),
            None => groups.push(vec![fragment]),
        }
    }
    let covered = |segment: &Segment| {
        Vec::from_iter(
            table
                .fragments
                .iter()
                .filter(|f| covers(segment, f.id))
                .cloned(),
        )
    };
    let mut segments: Vec<_> = table.segments_of(index).map(covered).collect();
    segments.sort_by_key(|inputs| rows(inputs));
    if let Some(group) = groups.last_mut() {
        for inputs in segments {
            if rows(&inputs) <= rows(group) && rows(&inputs) + rows(group) <= most {
                group.extend(inputs);
            }
        }
    }
    groups.retain(|group| rows(group) >= least);
    groups
}

fn max_rows(table: &Table, index: &IndexDef) -> u64 {
    let stored: u64 = table
        .fragments
        .iter()
        .map(|fragment| fragment.file.size)
        .sum();
    let row_bytes = match table
        .layout
        .def
        .def
        .column(&index.column)
        .map(|column| &column.kind)
    {
        Some(ColumnType::Vector(length) | ColumnType::HalfVector(length)) => 4 * u64::from(*length),
        Some(ColumnType::String | ColumnType::Binary) => stored / table.pin.rows.max(1),
        _ => 8,
    };
    MAX_SEGMENT_ROWS
        .min(MAX_SEGMENT_BYTES / row_bytes.max(1))
        .max(1)
}
