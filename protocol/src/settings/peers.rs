//! How a process shares commits with the other processes on its store.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{HOUR, require};
use crate::text::quoted;
use crate::{Error, Result};

/// The longest name of a host, with a port.
const MAX_ADDRESS_BYTES: usize = 260;

/// The `[peers]` table of a settings file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PeerSettings {
    /// Where to take the writes of other processes, such as `0.0.0.0:7422`. Port 0 picks a free
    /// one. Without it, or with `off`, this process only forwards.
    pub listen: Option<String>,
    /// The host and port at which the others reach that listener, if it is not the same address.
    /// Port 0 stands for the listener's.
    pub advertise: Option<String>,
    /// How long a publisher may be silent before this process publishes for itself.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
}

impl Default for PeerSettings {
    fn default() -> Self {
        Self {
            listen: None,
            advertise: None,
            timeout: Duration::from_secs(1),
        }
    }
}

impl PeerSettings {
    /// Where to listen, if anywhere.
    pub fn listener(&self) -> Option<&str> {
        self.listen.as_deref().filter(|address| *address != "off")
    }

    pub(super) fn check(&self) -> Result<()> {
        require_address("peers.listen", self.listener())?;
        require_address("peers.advertise", self.advertise.as_deref())?;
        require(
            "peers.timeout",
            &self.timeout,
            &(Duration::from_millis(10)..=HOUR),
        )
    }
}

fn require_address(setting: &str, address: Option<&str>) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._:[]%".contains(c);
    let is_usable = |address: &&str| {
        address.len() <= MAX_ADDRESS_BYTES
            && address.chars().all(is_plain)
            && (address.rsplit_once(':'))
                .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
    };
    match address.filter(|address| !is_usable(address)) {
        None => Ok(()),
        Some(address) => Err(Error::invalid(format!(
            "the setting {setting} cannot be {}",
            quoted(address)
        ))
        .with_hint("give a host and a port, such as 10.0.0.7:7422, or 10.0.0.7:0 for a free port")
        .with("setting", setting)),
    }
}
