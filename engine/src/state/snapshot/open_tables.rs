//! The tables that have been opened at one commit.

use std::collections::HashMap;
use std::sync::Arc;

use ferryline_protocol::{Projection, TableId};
use futures::FutureExt;
use tokio::sync::OnceCell;

use crate::error::{Error, Result};
use crate::tables::table::{Files, Table};

/// The next commit inherits each cell whose pin is unchanged, so a table version is opened once.
pub struct OpenTables(HashMap<TableId, Arc<OnceCell<Arc<Table>>>>);

impl OpenTables {
    /// Keeps what it can of an `earlier` commit's, and has the `written` ones open already.
    pub fn new(
        state: &Projection,
        earlier: Option<(&Projection, &Self)>,
        written: &[Arc<Table>],
    ) -> Self {
        let inherited = |id| {
            let (was, open) = earlier?;
            // A table knows its type, and the edge types that point at it.
            let same_type = || was.tables().get(id) == state.tables().get(id);
            let unchanged = was.pin(id) == state.pin(id)
                && (was.tables().same_as(state.tables()) || same_type());
            open.0.get(&id).filter(|_| unchanged).cloned()
        };
        let ids = state.pins().map(|pin| pin.table);
        let mut cells = HashMap::from_iter(ids.map(|id| (id, inherited(id).unwrap_or_default())));
        for table in written {
            cells.insert(table.pin.table, Arc::new(OnceCell::from(table.clone())));
        }
        Self(cells)
    }

    pub fn get(&self, id: TableId) -> Option<&Arc<Table>> {
        self.0.get(&id)?.get()
    }

    pub async fn open(
        &self,
        id: TableId,
        state: &Projection,
        files: &Files,
    ) -> Result<&Arc<Table>> {
        let (Some(cell), Some(pin), Some(def)) =
            (self.0.get(&id), state.pin(id), state.tables().get(id))
        else {
            return Err(Error::internal(format!("table {id} is not in the schema")));
        };
        let (shared, own_files, def, pin) = (cell.clone(), files.clone(), def.clone(), *pin);
        let key = (id, pin.version, state.tables().revision());
        let opening = async move {
            let open = async { Table::open(&own_files, &def, pin).await.map(Arc::new) };
            let cached = || own_files.store.caches.tables.get_or_load(&key, open);
            shared.get_or_try_init(cached).await.map(drop)
        };
        files.store.runtimes.shared(opening.boxed()).await?;
        cell.get()
            .ok_or_else(|| Error::internal("an opened table is not there"))
    }
}
