//! Cleaning up by itself, under the `[retention]` settings.

use std::sync::{Arc, Weak};
use std::time::Duration;

use ferryline_engine as engine;
use ferryline_protocol::{Result, When};

use super::store::Shared;
use super::{Cleanup, Store};

/// A process that lives less than this, such as a command, never starts a cleanup.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

impl Store {
    pub(super) fn start_retention(&self, io: &tokio::runtime::Handle) {
        let retention = &self.settings().retention;
        if !retention.keeps_everything() {
            let cleaning = clean_up_when_due(
                Arc::downgrade(&self.0),
                retention.interval.min(LONGEST_PAUSE),
            );
            io.spawn(self.0.closing.clone().run_until_cancelled_owned(cleaning));
        }
    }

    /// The registry says when any process last began one, so processes share the work, and restarts
    /// do not put it off.
    async fn clean_up_if_due(&self) -> Result<()> {
        let retention = &self.settings().retention;
        if self
            .call(engine::last_cleanup(self.engine()))
            .await?
            .is_none_or(|began| {
                began <= When::Ago(retention.interval).time(self.engine().clock.now())
            })
        {
            let cleanup = retention
                .keep
                .into_iter()
                .fold(self.cleanup(), Cleanup::keep);
            let cleaned = retention
                .older_than
                .into_iter()
                .fold(cleanup, Cleanup::older_than)
                .await?;
            tracing::info!(
                cleaned.commits,
                cleaned.objects,
                cleaned.bytes,
                "cleaned up"
            );
        }
        Ok(())
    }
}

async fn clean_up_when_due(store: Weak<Shared>, pause: Duration) {
    loop {
        tokio::time::sleep(pause).await;
        let Some(store) = store.upgrade().map(Store) else {
            return;
        };
        if let Err(error) = store.clean_up_if_due().await {
            tracing::warn!(%error, "a cleanup failed");
        }
    }
}
