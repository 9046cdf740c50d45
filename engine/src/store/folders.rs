//! The folders of a store.

use ferryline_protocol::{LifeId, TableId};
use object_store::path::Path;

pub const REGISTRY: &str = "_refs";
pub const CATALOGS: &str = "__manifest";
pub const TABLES: &str = "tables";
pub const CLEANUP: &str = "_cleanup";
pub const PEERS: &str = "_peers";

pub fn of_life(life: LifeId) -> Path {
    Path::from(CATALOGS).join(life.to_string())
}

pub fn of_table(table: TableId) -> Path {
    Path::from(TABLES).join(table.to_string())
}
