//! What a store that cleans up by itself keeps.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::HOUR;

/// The `[retention]` table of a settings file. A commit stays if either rule keeps it. With
/// neither, a store never cleans up by itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Retention {
    /// Keeps this many of each branch's newest commits, not counting maintenance.
    pub keep: Option<u64>,
    /// Keeps whatever was a branch's head within this time.
    #[serde(with = "humantime_serde")]
    pub older_than: Option<Duration>,
    /// The time from one cleanup, of any process, to the next.
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    /// How long a commit stays for a named consumer that has not read it, whatever starts the cleanup.
    #[serde(with = "humantime_serde")]
    pub max_consumer_lag: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            keep: None,
            older_than: None,
            interval: HOUR,
            max_consumer_lag: 7 * 24 * HOUR,
        }
    }
}

impl Retention {
    /// Whether neither limit is set.
    pub fn keeps_everything(&self) -> bool {
        self.keep.is_none() && self.older_than.is_none()
    }
}
