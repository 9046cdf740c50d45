//! Where stock Lance finds each table.

use ferryline_protocol::{Result, TableId, TypeKind};
use lance::dataset::scanner::Scanner;
use serde::{Serialize, Serializer};

use crate::{Snapshot, folders};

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

impl Snapshot {
    /// Every table. Stock Lance knows nothing of carried copies, so the commit is completed first.
    pub async fn tables(&self) -> Result<Vec<TableInfo>> {
        self.complete().await?;
        let projection = self.projection();
        let tables = projection.tables().iter().filter_map(|def| {
            let pin = projection.pin(def.id)?;
            Some(TableInfo {
                name: def.name().to_owned(),
                kind: def.def.kind(),
                id: def.id,
                rows: pin.rows,
                fragments: pin.fragments,
                uri: format!("{}/{}", self.engine().uri(), folders::of_table(def.id)),
                version: pin.version,
            })
        });
        Ok(tables.collect())
    }

    /// Lance's own scanner of a type, which reads through a view that checks what it fetches.
    pub async fn scanner(&self, type_name: &str) -> Result<Scanner> {
        let table = self
            .table(self.projection().tables().named(type_name)?.id)
            .await?;
        let dataset = table.dataset(self.engine(), table.manifest.clone(), self.files().reader());
        Ok(dataset.await?.scan())
    }
}
