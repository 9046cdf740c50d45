//! What a revert does, row by row.

use std::collections::{BTreeMap, BTreeSet};

use ferryline_protocol::OnConflict;

use super::model::{Cell, Delta, Key, State};

/// What one commit did to one row.
pub struct RowWrite {
    pub before: Option<Cell>,
    pub after: Option<Cell>,
    pub authors: BTreeSet<Option<u32>>,
}

/// The rows that it changes in `state`. `None` if it must be declined.
pub fn revert(
    state: &State,
    written: &BTreeMap<Key, RowWrite>,
    only: Option<u32>,
    on_conflict: OnConflict,
) -> Option<Delta> {
    let mut delta = Delta::new();
    for (key, write) in written
        .iter()
        .filter(|(_, write)| only.is_none() || write.authors.contains(&only))
    {
        let now = state.get(*key);
        let undone = match on_conflict {
            OnConflict::Source => undone(write, now, true),
            _ if only.is_some() && write.authors.len() > 1 => now,
            _ => undone(write, now, false),
        };
        if on_conflict == OnConflict::Fail && undone != self::undone(write, now, true) {
            return None;
        }
        delta.extend((undone != now).then_some((*key, undone)));
    }
    let mut after = state.clone();
    after.apply(&delta);
    after.is_sound().then_some(delta)
}

/// A row without what the commit did to it. `overrides` says whether that goes for what was changed again.
fn undone(write: &RowWrite, now: Option<Cell>, overrides: bool) -> Option<Cell> {
    fn value<T: PartialEq>([before, after, now]: [T; 3], overrides: bool) -> T {
        if before != after && (overrides || now == after) {
            before
        } else {
            now
        }
    }
    match (write.before, write.after, now) {
        (Some(before), Some(after), Some(now)) => Some(Cell {
            value: value([before.value, after.value, now.value], overrides),
            stamp: value([before.stamp, after.stamp, now.stamp], overrides),
        }),
        (before, after, now) => value([before, after, now], overrides),
    }
}
