//! Notices when keeping authors apart is what limits a branch.

use std::sync::{Arc, Once};

use ferryline_engine::telemetry::AUTHOR_CUTS;

/// After this many batches in a row, it is the workload and no coincidence.
const CUTS_BEFORE_ADVICE: u32 = 16;

pub struct AuthorCuts {
    in_a_row: u32,
    /// Shared by a store's actors, since the advice is about its settings.
    advice: Arc<Once>,
}

impl AuthorCuts {
    pub fn new(advice: Arc<Once>) -> Self {
        let in_a_row = 0;
        Self { in_a_row, advice }
    }

    /// Takes note of one batch.
    pub fn note(&mut self, is_cut: bool, branch: &str) {
        if !is_cut {
            self.in_a_row = 0;
            return;
        }
        metrics::counter!(AUTHOR_CUTS).increment(1);
        self.in_a_row = self.in_a_row.saturating_add(1);
        if self.in_a_row >= CUTS_BEFORE_ADVICE {
            self.advice.call_once(|| {
                tracing::warn!(
                    ?branch,
                    "writes keep waiting because each commit takes only one author's; \
                     set mix_authors = true to let authors share commits"
                );
            });
        }
    }
}
