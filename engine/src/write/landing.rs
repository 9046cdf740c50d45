//! Finished maintenance goes through admission like any write.

use std::sync::Arc;

use ferryline_protocol::{Result, Terms};

use super::{Draft, Intent, Prepared};
use crate::{Snapshot, Upkeep};

impl Snapshot {
    /// Prepares the maintenance commit that lands `done`, as far as it still applies by then.
    pub fn prepare_landing(&self, done: Arc<Upkeep>) -> Result<Prepared> {
        Draft::new(self.clone(), Terms::default())
            .with_intent(Intent::Land(done))
            .into_prepared(None)
    }
}
