//! Reads ahead of time what a process needs to publish a branch's commits.

use futures::future::try_join_all;

use crate::error::Result;
use crate::state::snapshot::Snapshot;

/// Opens the tables that have been written lately, with what finds their keys.
pub async fn warm_up(head: &Snapshot) -> Result<()> {
    let open = async |table| {
        let finder = head.table(table).await?.finder(head.files());
        finder.prefetch([&[][..]].into_iter()).await
    };
    let written = head.projection().pins().filter(|pin| pin.deltas() > 0);
    let tables = try_join_all(Vec::from_iter(written.map(|pin| open(pin.table))));
    futures::try_join!(head.engine().require_writable(), tables).map(drop)
}
