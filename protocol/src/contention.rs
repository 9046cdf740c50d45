//! When a process that races others for numbered slots should ask for a turn, or look whether
//! another has asked.

use std::time::{Duration, Instant};

/// A look also waits for this many wins, so that a quiet publisher hardly ever makes one.
const WINS_PER_LOOK: u32 = 4;
/// One loss may only mean that the head was stale.
const LOSSES_BEFORE_ASKING: u32 = 2;

/// One process's recent wins and losses.
#[derive(Debug, Clone)]
pub struct Contention {
    losses_in_a_row: u32,
    wins_since_look: u32,
    looked_at: Instant,
    /// Whether it has waited for a turn, and not won since.
    has_new_turn: bool,
}

impl Contention {
    /// Nothing won or lost yet.
    pub fn new(now: Instant) -> Self {
        Self {
            losses_in_a_row: 0,
            wins_since_look: 0,
            looked_at: now,
            has_new_turn: false,
        }
    }

    /// Notes a slot that this process got. A turn's time runs from its first win.
    pub fn won(&mut self, now: Instant) {
        self.losses_in_a_row = 0;
        self.wins_since_look = WINS_PER_LOOK.min(self.wins_since_look + 1);
        if std::mem::take(&mut self.has_new_turn) {
            self.looked_at = now;
        }
    }

    /// Notes a lost race. Returns whether to wait for a turn before the next.
    pub fn lost(&mut self) -> bool {
        self.losses_in_a_row = LOSSES_BEFORE_ASKING.min(self.losses_in_a_row + 1);
        self.losses_in_a_row == LOSSES_BEFORE_ASKING
    }

    /// Notes that it waits for a turn.
    pub fn waited(&mut self) {
        self.has_new_turn = true;
    }

    /// Whether it has published enough to be in someone's way. If so, it counts as having looked.
    pub fn take_look(&mut self, interval: Duration, now: Instant) -> bool {
        let is_due = self.wins_since_look == WINS_PER_LOOK && now >= self.looked_at + interval;
        if is_due {
            (self.wins_since_look, self.looked_at) = (0, now);
        }
        is_due
    }
}
