//! The limits of the HTTP front.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{DAY, MIB, require};
use crate::Result;

/// What the HTTP front takes from its clients: the `[http]` table of a settings file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct HttpSettings {
    /// Most bytes in a request's body, unless it is a load.
    pub max_body_bytes: usize,
    /// Most bytes of such bodies that are held at once. Further requests get `overloaded`.
    pub max_held_bytes: usize,
    /// Most bytes in a load, which streams.
    pub max_load_bytes: u64,
    /// Most loads and exports at once. Further ones get `overloaded`.
    pub max_streams: usize,
    /// Most rows and keys that a request lists, and most commits in a page.
    pub max_rows: usize,
    /// Most operations in a write.
    pub max_operations: usize,
    /// Most open connections. A further one gets `overloaded`.
    pub max_connections: usize,
    /// How long a client may keep the server waiting.
    #[serde(with = "humantime_serde")]
    pub client_timeout: Duration,
    /// How long a server that is stopping waits for open requests.
    #[serde(with = "humantime_serde")]
    pub drain_timeout: Duration,
}

impl Default for HttpSettings {
    fn default() -> Self {
        Self {
            max_body_bytes: 64 * MIB,
            max_held_bytes: 512 * MIB,
            max_load_bytes: 64 << 30,
            max_streams: 64,
            max_rows: 1_000_000,
            max_operations: 10_000,
            max_connections: 20_000,
            client_timeout: Duration::from_secs(30),
            drain_timeout: Duration::from_secs(25),
        }
    }
}

impl HttpSettings {
    pub(super) fn check(&self) -> Result<()> {
        for (name, value, range) in [
            ("http.max_body_bytes", self.max_body_bytes, 1..=2047 * MIB),
            (
                "http.max_held_bytes",
                self.max_held_bytes,
                self.max_body_bytes..=1 << 40,
            ),
            ("http.max_streams", self.max_streams, 1..=256),
            ("http.max_rows", self.max_rows, 1..=1 << 30),
            ("http.max_operations", self.max_operations, 1..=1 << 30),
            ("http.max_connections", self.max_connections, 1..=1 << 24),
        ] {
            require(name, &value, &range)?;
        }
        require("http.max_load_bytes", &self.max_load_bytes, &(1..=u64::MAX))?;
        let times = Duration::from_millis(1)..=DAY;
        require("http.client_timeout", &self.client_timeout, &times)?;
        require("http.drain_timeout", &self.drain_timeout, &times)
    }
}
