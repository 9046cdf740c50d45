//! Where stock Lance finds each table.

use ferryline_protocol::{TableId, TypeKind};
use lance::dataset::scanner::Scanner;
use serde::{Serialize, Serializer};

use crate::error::Result;
use crate::state::snapshot::Snapshot;
use crate::store::folders;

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
}

fn as_text<S: Serializer>(version: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(version)
}

/// Every table. Stock Lance knows nothing of carried copies, so the commit is completed first.
pub async fn describe_tables(snapshot: &Snapshot) -> Result<Vec<TableInfo>> {
    snapshot.complete().await?;
    let projection = snapshot.projection();
    let tables = projection.tables().iter().filter_map(|def| {
        let pin = projection.pin(def.id)?;
        Some(TableInfo {
            name: def.name().to_owned(),
            kind: def.def.kind(),
            id: def.id,
            rows: pin.rows,
            fragments: pin.fragments,
            uri: format!("{}/{}", snapshot.engine().uri(), folders::of_table(def.id)),
            version: pin.version,
        })
    });
    Ok(tables.collect())
}

/// Lance's own scanner of a type, which reads through a view that checks what it fetches.
pub async fn open_scanner(snapshot: &Snapshot, type_name: &str) -> Result<Scanner> {
    let table = snapshot
        .table(snapshot.projection().tables().named(type_name)?.id)
        .await?;
    let dataset = table.dataset(
        &snapshot.engine().tables,
        table.manifest.clone(),
        snapshot.files().reader(),
    );
    Ok(dataset.await?.scan())
}
