//! The rows that may yet be among the nearest, and whether looking further still brings any.

use std::collections::BinaryHeap;

use super::distance::Bounds;
use crate::query::search::{keep_top, lowest_first};
use crate::tables::table::Address;

/// How many more than `k` rows are watched. The last few of them are the ones that get missed.
const SPARE_WATCHED: usize = 20;
/// Many rows can be too alike for their bytes to tell apart. No more than this many others are read.
const SPARE_FINALISTS: usize = 2048;

#[derive(PartialEq)]
struct Distance(f32);

impl Eq for Distance {}

impl PartialOrd for Distance {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Distance {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.total_cmp(&other.0)
    }
}

/// The lowest of the distances that it has been given.
struct Lowest {
    count: usize,
    heap: BinaryHeap<Distance>,
}

impl Lowest {
    /// The highest of them, once they are enough.
    fn limit(&self) -> Option<f32> {
        self.heap
            .peek()
            .filter(|_| self.heap.len() == self.count)
            .map(|highest| highest.0)
    }

    fn add(&mut self, distance: f32) -> bool {
        let is_added = self.limit().is_none_or(|limit| distance < limit);
        if is_added {
            self.heap.push(Distance(distance));
            if self.heap.len() > self.count {
                self.heap.pop();
            }
        }
        is_added
    }
}

pub struct Nearest {
    /// Of the upper bounds.
    best: Lowest,
    watched: Lowest,
    /// With their lower bounds.
    candidates: Vec<(f32, Address)>,
}

impl Nearest {
    pub fn new(k: usize) -> Self {
        let lowest = |count| Lowest {
            count,
            heap: BinaryHeap::new(),
        };
        Self {
            best: lowest(k),
            watched: lowest(k + k.max(SPARE_WATCHED)),
            candidates: Vec::new(),
        }
    }

    /// Returns whether the row is among those that are watched.
    pub fn add(&mut self, row: Address, Bounds { low, high }: Bounds) -> bool {
        if high.is_nan() {
            return false;
        }
        if self.best.limit().is_none_or(|limit| low <= limit) {
            self.candidates.push((low, row));
            self.best.add(high);
            if self.candidates.len() > 2 * (self.best.count + SPARE_FINALISTS) {
                self.prune();
            }
        }
        self.watched.add(high)
    }

    pub fn add_exactly(&mut self, row: Address, distance: f32) -> bool {
        self.add(
            row,
            Bounds {
                low: distance,
                high: distance,
            },
        )
    }

    fn prune(&mut self) {
        let limit = self.best.limit();
        self.candidates
            .retain(|(low, _)| limit.is_none_or(|limit| *low <= limit));
        let most = self.best.count + SPARE_FINALISTS;
        keep_top(&mut self.candidates, most, lowest_first);
    }

    /// With their lower bounds, lowest first.
    pub fn finalists(mut self) -> Vec<(f32, Address)> {
        self.prune();
        self.candidates
    }
}
