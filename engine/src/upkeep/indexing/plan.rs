//! Choosing what to index: the fragments that no segment covers, together with those of any smaller
//! segments. An index thus has few segments, and a row is indexed only a few times in its life.

use ferryline_protocol::{ColumnType, IndexDef, IndexKind};

use crate::tables::segment_build::Input;
use crate::tables::table::{Segment, Table, covers};

/// A segment is built in memory, so these bound its input.
const MAX_SEGMENT_ROWS: u64 = 2 << 20;
const MAX_SEGMENT_BYTES: u64 = 1 << 30;
/// Fewer vectors train no useful index, and cost next to nothing to scan.
const MIN_VECTOR_ROWS: u64 = 256;

fn rows(inputs: &[Input]) -> u64 {
    inputs
        .iter()
        .map(|(_, fragment)| u64::from(fragment.live_rows))
        .sum()
}

/// The inputs of each segment to build, if `lag` rows or more are unindexed.
pub fn plan(table: &Table, index: &IndexDef, lag: u64) -> Vec<Vec<Input>> {
    let least = if index.kind == IndexKind::Vector {
        MIN_VECTOR_ROWS
    } else {
        1
    };
    let (most, mut groups) = (max_rows(table, index), vec![Vec::new()]);
    if table.unindexed_rows(index) < lag.max(least) {
        return Vec::new();
    }
    for (id, fragment) in table.unindexed_fragments(index) {
        match groups.last_mut().filter(|group| rows(group) < most) {
            Some(group) => group.push((id, fragment.clone())),
            None => groups.push(vec![(id, fragment.clone())]),
        }
    }
    let covered = |segment: &Segment| {
        let fragments = table
            .numbered_fragments()
            .filter(|(id, _)| covers(segment, *id));
        Vec::from_iter(fragments.map(|(id, fragment)| (id, fragment.clone())))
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
        Some(ColumnType::Vector(length)) => 4 * u64::from(*length),
        Some(ColumnType::String | ColumnType::Binary) => stored / table.pin.rows.max(1),
        _ => 8,
    };
    MAX_SEGMENT_ROWS
        .min(MAX_SEGMENT_BYTES / row_bytes.max(1))
        .max(1)
}
