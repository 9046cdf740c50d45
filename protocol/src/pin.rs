//! Pins, and the numbers of table versions.
//!
//! ```text
//! 1 1  tick (42 bits)  random (18 bits)  slot (2 bits)
//! ```
//!
//! The top bit makes a version detached for Lance, and the next puts it above all of format 1's.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::{Checksum, CommitId, ContentId, TableId};

const FIRST_NUMBER: u64 = 0b11 << 62;
const TICK_SHIFT: u32 = 20;
/// Lance adds 1 to a version.
const LAST_TICK: u64 = (1 << 42) - 2;
/// However wrong a clock is, it leaves room for this many commits.
const SPARE_TICKS: u64 = 1 << 36;
/// The numbers that a table version may be stored under: its own, and those just above.
pub const NUMBER_SLOTS: u64 = 4;

/// Names one version of one table: a stored Lance version, its *base*, and the deltas since.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    /// The table.
    pub table: TableId,
    /// The base's detached Lance version, or 0 if there is no base.
    pub version: u64,
    /// The size of that version's manifest.
    pub manifest_size: u64,
    /// The checksum of that manifest.
    pub manifest_checksum: Checksum,
    /// Live rows.
    pub rows: u64,
    /// Lance fragments, once it is materialized.
    pub fragments: u64,
    /// The fingerprint of the type's definition.
    pub schema: Checksum,
    /// Changes when the rows or the set of columns do, and not through compaction.
    pub content: ContentId,
    /// Absent if the base is all of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tail: Option<TailRef>,
}

/// What lies between a table's base and the Lance version that it would be handed out as.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TailRef {
    /// The commit that made the pin.
    pub commit: CommitId,
    /// The number of that Lance version.
    pub version: u64,
    /// How many of the table's newest deltas apply to the base.
    pub deltas: u32,
}

impl Pin {
    /// A table with no base, no tail and no rows.
    pub fn empty(table: TableId, schema: Checksum, content: ContentId) -> Self {
        Self {
            table,
            version: 0,
            manifest_size: 0,
            manifest_checksum: Checksum(0),
            rows: 0,
            fragments: 0,
            schema,
            content,
            tail: None,
        }
    }

    /// The number that stock Lance knows it by.
    pub fn number(&self) -> u64 {
        self.tail.map_or(self.version, |tail| tail.version)
    }

    /// The length of its tail.
    pub fn deltas(&self) -> usize {
        self.tail.map_or(0, |tail| tail.deltas as usize)
    }

    /// Whether Lance clients would take it for newer than the version with this number.
    pub fn is_above(&self, number: u64) -> bool {
        self.number() > number.max(FIRST_NUMBER)
    }
}

/// A number that is above `highest` in all its slots. Its tick follows the clock where it can,
/// since branches share a table's folder and would otherwise count through the same ticks.
pub fn next_table_number(highest: u64, now: DateTime<Utc>, random: u64) -> u64 {
    let after = (highest.saturating_sub(FIRST_NUMBER) >> TICK_SHIFT) + 1;
    let by_the_clock = u64::try_from(now.timestamp_millis()).unwrap_or(0);
    let tick = after.max(by_the_clock.min(LAST_TICK - SPARE_TICKS));
    let low = random % (1 << TICK_SHIFT) / NUMBER_SLOTS * NUMBER_SLOTS;
    FIRST_NUMBER | tick.min(LAST_TICK) << TICK_SHIFT | low
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_rise_whatever_the_clock_says() {
        let (early, late) = (DateTime::<Utc>::MIN_UTC, DateTime::<Utc>::MAX_UTC);
        let mut highest = u64::MAX - (1 << 62);
        for (now, random) in [
            (early, u64::MAX),
            (early, 0),
            (late, u64::MAX),
            (late, 0),
            (early, 7),
        ] {
            let next = next_table_number(highest, now, random);
            assert!(
                next > highest && next.is_multiple_of(NUMBER_SLOTS),
                "{next:x}"
            );
            highest = next + NUMBER_SLOTS - 1;
        }
        assert!(next_table_number(u64::MAX, late, u64::MAX) + NUMBER_SLOTS < u64::MAX);
    }
}
