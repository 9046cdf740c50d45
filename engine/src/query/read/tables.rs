//! Where stock Lance finds each table.

use std::sync::Arc;
use std::time::Duration;

use ferryline_protocol::{CommitId, ErrorCode, Pin, TableDef, TableId, TypeKind};
use lance::dataset::scanner::Scanner;
use serde::{Serialize, Serializer};
use tokio::time::Instant;

use crate::error::{Error, Result};
use crate::state::snapshot::Snapshot;
use crate::store::folders;

/// A checkpoint that has been cut already may have to land before the one that is waited for is due.
const DELAYS_TO_WAIT: u32 = 3;
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// One table at one commit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct TableInfo {
    /// The type's name.
    pub name: String,
    /// Node or edge.
    pub kind: TypeKind,
    /// The table's id.
    pub id: TableId,
    /// Live rows.
    pub rows: u64,
    /// Lance fragments.
    pub fragments: u64,
    /// The Lance dataset.
    pub uri: String,
    /// The version to open it at. It is a string in JSON, since a double cannot hold it.
    #[serde(serialize_with = "as_text")]
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub version: u64,
    /// The commit that this version is of. It is later than the snapshot's only where a process
    /// that cannot write had to wait for a checkpoint.
    pub commit: CommitId,
}

fn as_text<S: Serializer>(version: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(version)
}

/// Every table, materialized. Where that takes a write which the store refuses, the head of a branch
/// gives way to the next state that its publisher materializes.
pub async fn describe_tables(snapshot: &Snapshot) -> Result<Vec<TableInfo>> {
    match hand_out(snapshot).await {
        Err(refusal)
            if refusal.code() == ErrorCode::Misconfigured && snapshot.projection().has_a_tail() =>
        {
            let waited = match snapshot.was_the_head() {
                true => at_the_next_checkpoint(snapshot).await?,
                false => None,
            };
            waited.ok_or_else(|| not_materialized(snapshot, &refusal))
        }
        described => described,
    }
}

async fn hand_out(snapshot: &Snapshot) -> Result<Vec<TableInfo>> {
    let (state, pins) = (snapshot.projection(), snapshot.hand_out().await?);
    let describe = |(def, pin): (&Arc<TableDef>, Pin)| TableInfo {
        name: def.name().to_owned(),
        kind: def.def.kind(),
        id: def.id,
        rows: pin.rows,
        fragments: pin.fragments,
        uri: format!("{}/{}", snapshot.engine().uri(), folders::of_table(def.id)),
        version: pin.version,
        commit: state.head(),
    };
    Ok(state.tables().iter().zip(pins).map(describe).collect())
}

/// The next checkpoint to land may have been cut before `probed`, and would then lack its writes.
async fn at_the_next_checkpoint(probed: &Snapshot) -> Result<Option<Vec<TableInfo>>> {
    let engine = probed.engine();
    let deadline = Instant::now() + DELAYS_TO_WAIT * engine.settings.checkpoint_delay;
    let (mut head, mut pauses) = (probed.clone(), engine.storage.pauses(LONGEST_PAUSE));
    loop {
        head = head.refresh().await?;
        if head.projection().cut() >= probed.projection().version() {
            let cut = head.earlier(head.projection().cut()).await?;
            return cut.explain(hand_out(&cut).await).await.map(Some);
        }
        if Instant::now() >= deadline {
            return Ok(None);
        }
        pauses.wait().await;
    }
}

fn not_materialized(snapshot: &Snapshot, refusal: &Error) -> Error {
    let (commit, cause) = (snapshot.projection().head(), refusal.message());
    let message = format!(
        "commit {commit} is not stored as plain Lance yet, and this process cannot store it: {cause}"
    );
    Error::new(refusal.code(), message).with_hint("ask once with write access, or tag the commit")
}

/// Lance's own scanner of a type, which reads through a view that checks what it fetches.
pub async fn open_scanner(snapshot: &Snapshot, type_name: &str) -> Result<Scanner> {
    let table = snapshot.table_named(type_name).await?;
    let files = snapshot.files();
    Ok(table.dataset(files, &files.reader()).await?.scan())
}
