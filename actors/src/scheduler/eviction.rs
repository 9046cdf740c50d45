//! Why an actor stops.

use ferryline_protocol::{Error, ErrorCode};

/// The reason is also the label of `ferryline_evictions_total`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Eviction {
    Closed,
    Idle,
    /// It made room for another branch's.
    Capacity,
    Tombstone,
    /// There is no such branch.
    NotFound,
    FailedRefresh,
    InDoubt,
    Panic,
}

impl Eviction {
    pub(super) fn after_failed_probe(error: &Error) -> Self {
        match error.code() {
            ErrorCode::NotFound => Self::NotFound,
            ErrorCode::Internal => Self::Panic,
            _ => Self::FailedRefresh,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Idle => "idle",
            Self::Capacity => "capacity",
            Self::Tombstone => "tombstone",
            Self::NotFound => "not_found",
            Self::FailedRefresh => "failed_refresh",
            Self::InDoubt => "in_doubt",
            Self::Panic => "panic",
        }
    }

    /// Whether the next actor may well meet the same trouble.
    pub fn is_a_failure(self) -> bool {
        matches!(self, Self::FailedRefresh | Self::InDoubt | Self::Panic)
    }
}
