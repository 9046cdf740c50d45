//! When a checkpoint is cut. Only a scheduler that has committed cuts one, so a process that only
//! reads never writes.

use std::time::{Duration, Instant};

use ferryline_protocol::{Projection, Settings};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub struct Checkpoints {
    /// The time of its oldest commit that no checkpoint of its own has been cut after.
    since: Option<Instant>,
    is_running: bool,
    rests_until: Instant,
}

impl Checkpoints {
    pub fn new(now: Instant) -> Self {
        Self {
            since: None,
            is_running: false,
            rests_until: now,
        }
    }

    pub fn is_running(&self) -> bool {
        self.is_running
    }

    pub fn note_commit(&mut self, state: &Projection, settings: &Settings, now: Instant) {
        self.since = Self::is_needed(state, settings).then(|| self.since.unwrap_or(now));
    }

    /// When to cut the next, if the last has landed. `is_last_work` says that the scheduler would
    /// otherwise stop.
    pub fn due_at(
        &self,
        head: &Projection,
        settings: &Settings,
        is_last_work: bool,
    ) -> Option<Instant> {
        let since = self
            .since
            .filter(|_| !self.is_running && Self::is_needed(head, settings))?;
        Some(match head.backlog().reaches(1, settings) {
            _ if is_last_work => since,
            true => since.max(self.rests_until),
            false => self.rests_until.max(since + settings.checkpoint_delay),
        })
    }

    pub fn start(&mut self) {
        (self.since, self.is_running) = (None, true);
    }

    pub fn ended(&mut self) {
        self.is_running = false;
    }

    /// One could not be made, or could not be committed.
    pub fn try_again(&mut self, now: Instant) {
        self.since.get_or_insert(now);
        self.rests_until = now + PAUSE_AFTER_FAILURE;
    }

    fn is_needed(state: &Projection, settings: &Settings) -> bool {
        !state.is_deleted() && (state.has_a_tail() || state.backlog().reaches(1, settings))
    }
}
