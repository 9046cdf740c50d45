//! A call belongs to the first life that it meets under its branch's name.

use std::sync::OnceLock;

use ferryline_engine::Snapshot;
use ferryline_protocol::{Error, ErrorCode, LifeId, Result};

/// Holds a call to one life, however often it starts again.
#[derive(Clone, Default)]
pub struct OneLife(OnceLock<LifeId>);

impl OneLife {
    pub fn of(life: LifeId) -> Self {
        Self(life.into())
    }

    /// The snapshot, unless it is of another life than the first that was shown here.
    pub fn require(&self, snapshot: Snapshot) -> Result<Snapshot> {
        let life = snapshot.projection().life();
        match *self.0.get_or_init(|| life) == life {
            true => Ok(snapshot),
            false => Err(branch_replaced()),
        }
    }
}

pub fn branch_replaced() -> Error {
    let message = "the branch was deleted and created again during the write";
    Error::new(ErrorCode::BranchReplaced, message)
}
