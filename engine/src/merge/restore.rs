//! Restoring: a new commit that adopts every pin of an earlier one.

use ferryline_protocol::{CommitKind, Result, Terms};

use crate::write::{Draft, Overlay};
use crate::{Prepared, Snapshot};

impl Snapshot {
    /// Sees that this state's files are in place, and that no cleanup which has begun removes them.
    /// One that begins later fences the adopting branch first.
    pub(super) async fn make_adoptable(&self) -> Result<()> {
        futures::try_join!(self.require_retained(), self.complete()).map(drop)
    }

    /// Prepares the commit that gives this branch the schema and rows of `to`. It reads nothing
    /// here, so no writer can make it run again.
    pub async fn prepare_restore(&self, to: &Self, terms: Terms) -> Result<Prepared> {
        let mut draft = Draft::new(self.clone(), terms);
        if let Err(error) = draft.check_head() {
            return draft.fail(error);
        }
        to.make_adoptable().await?;
        let overlay = Overlay::of_all(CommitKind::Restore, to.projection());
        draft.lay(overlay, self.next_stamp()).await?;
        draft.into_prepared(None)
    }
}
