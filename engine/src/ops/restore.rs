//! Restoring: a new commit that adopts every pin of an earlier one.

use ferryline_protocol::{CommitKind, SchemaId};

use crate::error::Result;
use crate::query::history::last_with_this_head;
use crate::state::snapshot::Snapshot;
use crate::write::prepare::{Draft, Overlay};

/// Gives a draft the schema and rows of `to`, or those of `only` one type there. It reads nothing of
/// the branch, so no writer can make it run again.
pub async fn prepare_restore(draft: &mut Draft, to: &Snapshot, only: Option<&str>) -> Result<()> {
    to.make_adoptable().await?;
    let mut to = to.clone();
    // An index that went with its column was created after the last commit that had it.
    if !to
        .projection()
        .tables()
        .same_as(draft.snapshot.projection().tables())
    {
        to = to.explain(last_with_this_head(&to).await).await?;
        to.make_adoptable().await?;
    }
    let mut overlay = Overlay::of_all(CommitKind::Restore, &to);
    if let Some(name) = only {
        let (own, table) = (
            draft.snapshot.projection().tables(),
            to.projection().tables().named(name)?,
        );
        let tables = own.with_table(table, SchemaId(to.engine().random.next()))?;
        if !overlay.tables.same_as(own) {
            overlay.tables = tables.into();
        }
        overlay.adopted.retain(|pin| pin.table == table.id);
        overlay.indexes.retain(|index| index.table == table.id);
    }
    draft.apply_overlay(overlay).await
}
