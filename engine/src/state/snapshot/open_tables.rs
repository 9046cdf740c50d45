//! The tables that have been opened at one commit.

use std::collections::HashMap;
use std::sync::Arc;

use ferryline_protocol::{Projection, TableId};
use tokio::sync::OnceCell;

use crate::error::{Error, Result};
use crate::tables::format::Tail;
use crate::tables::table::{Contents, Files, Table};

/// The next commit inherits each cell whose pin is unchanged, so a table version is opened once.
pub struct OpenTables(HashMap<TableId, Arc<Cell>>);

#[derive(Default)]
struct Cell {
    table: OnceCell<Arc<Table>>,
    /// The last version that was open, to which only the deltas since need be applied.
    earlier: Option<Arc<Table>>,
}

impl OpenTables {
    /// Keeps what it can of an `earlier` commit's, and has the `written` ones open already.
    pub fn new(
        state: &Projection,
        earlier: Option<(&Projection, &Self)>,
        written: &[Arc<Table>],
    ) -> Self {
        let inherited = |id| {
            let (was, open) = earlier?;
            let (cell, pin) = (open.0.get(&id)?, state.pin(id)?);
            // A table knows its type, and the edge types that point at it.
            let same_type = || was.tables().get(id) == state.tables().get(id);
            if was.pin(id) == Some(pin) && (was.tables().same_as(state.tables()) || same_type()) {
                return Some(cell.clone());
            }
            let last = cell.table.get().or(cell.earlier.as_ref());
            Some(Arc::new(Cell {
                table: OnceCell::new(),
                earlier: last.filter(|last| last.pin.version == pin.version).cloned(),
            }))
        };
        let ids = state.pins().map(|pin| pin.table);
        let mut cells = HashMap::from_iter(ids.map(|id| (id, inherited(id).unwrap_or_default())));
        for table in written {
            let cell = Cell {
                table: OnceCell::from(table.clone()),
                earlier: None,
            };
            cells.insert(table.pin.table, Arc::new(cell));
        }
        Self(cells)
    }

    pub fn get(&self, id: TableId) -> Option<&Arc<Table>> {
        self.0.get(&id)?.table.get()
    }

    pub async fn open(
        &self,
        id: TableId,
        state: &Projection,
        tail: Tail,
        files: &Files,
    ) -> Result<&Arc<Table>> {
        let (Some(cell), Some(pin), Some(def)) =
            (self.0.get(&id), state.pin(id), state.tables().get(id))
        else {
            return Err(Error::internal(format!("table {id} is not in the schema")));
        };
        let needs_no_read =
            (cell.earlier.as_ref()).is_some_and(|earlier| earlier.leads_to(pin, &tail));
        let (shared, own_files, def, pin) = (cell.clone(), files.clone(), def.clone(), *pin);
        let opening = Box::pin(async move {
            let (key, read) = ((id, pin.version), Contents::read(&own_files, &pin));
            let base = own_files.store.caches.bases.get_or_load(&key, read);
            let open = Table::open(&def, (pin, tail), shared.earlier.as_deref(), base);
            let open = async || open.await.map(Arc::new);
            shared.table.get_or_try_init(open).await.map(drop)
        });
        match needs_no_read {
            true => opening.await?,
            false => files.store.runtimes.shared(opening).await?,
        }
        (cell.table.get()).ok_or_else(|| Error::internal("an opened table is not there"))
    }
}
