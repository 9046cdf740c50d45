//! Cleanups by another process, and the check that they have left the store whole.

use std::time::Duration;

use ferryline::Cleaned;

use super::{Handle, Site};

/// Twice the default safety window.
pub const A_LONG_TIME: Duration = Duration::from_secs(2 * 3600);

impl Site {
    /// Another process cleans up to the heads, from start to end.
    pub async fn clean_up(&self) -> Cleaned {
        self.open().await.store.cleanup().keep(1).await.unwrap()
    }

    /// The same twice, so far apart that the second frees the slots of old versions too.
    pub async fn clean_up_for_good(&self) {
        for _ in 0..2 {
            self.clean_up().await;
            self.time.skip(A_LONG_TIME).await;
        }
        self.clean_up().await;
    }

    /// A fresh handle, after checking that no retained commit names a missing file.
    pub async fn whole(&self) -> Handle {
        let fresh = self.open().await;
        assert_eq!(fresh.store.verify().await.unwrap().damaged, []);
        fresh
    }
}
