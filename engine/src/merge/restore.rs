//! Restoring: a new commit that adopts every pin of an earlier one.

use ferryline_protocol::{CommitKind, Result, Terms};

use crate::table::Stamp;
use crate::write::{Draft, Overlay};
use crate::{Prepared, Snapshot};

impl Snapshot {
    /// Prepares the commit that gives this branch the schema and rows of `to`. It reads nothing
    /// here, so no writer can make it run again.
    pub async fn prepare_restore(&self, to: &Self, terms: Terms) -> Result<Prepared> {
        let mut draft = Draft::new(self.clone(), terms);
        if let Err(error) = draft.check_head() {
            return draft.fail(error);
        }
        to.complete().await?;
        let overlay = Overlay::of_all(CommitKind::Restore, to.projection());
        draft.lay(overlay, Stamp::next(self)).await?;
        draft.into_prepared(None)
    }
}
