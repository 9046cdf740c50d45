//! The memory that decoding a file takes, before its rows are in batches of the usual size.

use ferryline_protocol::Result;
use tokio::runtime::Handle;

use crate::Held;

/// Without a share there is no budget, as when a schema is inferred.
pub struct Decoding(pub Option<Held>);

impl Decoding {
    /// Makes room for the largest part so far. It blocks.
    pub fn need(&self, bytes: usize) -> Result<()> {
        match self.0.as_ref().filter(|held| held.bytes() < bytes) {
            Some(held) => Handle::current().block_on(held.reach(bytes)),
            None => Ok(()),
        }
    }
}
