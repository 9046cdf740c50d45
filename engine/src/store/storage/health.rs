//! Tells the metrics and the log when a store stops taking writes, and when it takes them again.

use std::fmt::{self, Display};

use parking_lot::Mutex;

use crate::telemetry::{STORE_UNWRITABLE, Share};

/// One or two failures are a cloud's everyday noise.
const FAILURES_IN_A_ROW: u32 = 3;

#[derive(Default)]
pub struct Health(Mutex<State>);

#[derive(Default)]
struct State {
    failures: u32,
    unwritable: Option<Share>,
}

impl Health {
    pub fn note_written(&self) {
        if std::mem::take(&mut *self.0.lock()).unwritable.is_some() {
            tracing::info!("the store takes writes again");
        }
    }

    pub fn note_unwritten(&self, cause: &dyn Display, is_lasting: bool) {
        let mut state = self.0.lock();
        state.failures = state.failures.saturating_add(1);
        if state.unwritable.is_none() && (is_lasting || state.failures >= FAILURES_IN_A_ROW) {
            tracing::warn!(%cause, "the store takes no writes");
            state.unwritable = Some(Share::of(metrics::gauge!(STORE_UNWRITABLE), 1));
        }
    }
}

impl fmt::Debug for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Health").finish_non_exhaustive()
    }
}
